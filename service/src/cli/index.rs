//! The index of a batch, which `analyze` and `merge` both write.

use std::path::Path;

use anyhow::Result;
use rayon::prelude::*;
use serde::Serialize;
use unstall_analysis::job::{self, Job, Member};
use unstall_ingest::without_home;

use super::print::{Format, print};
use super::progress;
use crate::batch::layout;
use crate::files::Partial;
use crate::messages::tell;
use crate::render::job_words::report_link;
use crate::{files, render};

#[derive(Serialize)]
struct JobFile<'a> {
    #[serde(flatten)]
    job: &'a Job,
    without_report: Vec<Problem<'a>>,
}

#[derive(Serialize)]
struct Problem<'a> {
    name: &'a str,
    cause: &'a str,
}

/// Tells a member's page its part in the job. A folder that was put together by hand may lack the page.
fn link_back(job: &Job, place: usize, out: &Path) -> Result<()> {
    let path = out.join(&job.members[place].folder).join(crate::report_files::REPORT_HTML);
    let Ok(page) = std::fs::read_to_string(&path) else { return Ok(()) };
    let link = |member: &Member| format!("../{}", report_link(member));
    let part = render::html::part_in_job(job, place, &format!("../{}", layout::INDEX), &link);
    let linked = render::html::with_context(&page, &maud::html! { nav #context { (part) } });
    if linked == page || !files::is_free(&path, files::PAGE) { Ok(()) } else { files::write(&path, linked.as_bytes()) }
}

/// Prints the members' job, and writes its index. `problems` are the inputs without a report, each with the cause.
pub fn deliver(members: Vec<Member>, problems: &[(String, String)], out: Option<&Path>, format: Format) -> Result<Job> {
    let merged = progress::during("matching collectives", |_| job::merge(members));
    let problems: Vec<_> = problems.iter().map(|(name, cause)| (without_home(name), without_home(cause))).collect();
    let (job, problems) = (&merged, &problems);
    let json = render::json(&JobFile {
        job,
        without_report: problems.iter().map(|(name, cause)| Problem { name, cause }).collect(),
    })?;
    if let Some(out) = out {
        let page = render::html::job(job, problems, &|member| format!("./{}", report_link(member)))?;
        files::put_in_place(&[
            Partial::with(&out.join(layout::JOB), json.as_bytes())?,
            Partial::with(&out.join(layout::SUMMARY), &render::tabular::summary(job, problems)?)?,
            Partial::with(&out.join(layout::INDEX), page.as_bytes())?,
        ])?;
        (0..job.members.len()).into_par_iter().try_for_each(|place| link_back(job, place, out))?;
    }
    print(&match format {
        Format::Text => render::text::job(job),
        Format::Json => json,
        Format::Markdown => render::markdown::job(job),
    })?;
    if let Some(out) = out {
        tell(&format!("Index: {}", out.join(layout::INDEX).display()));
    }
    Ok(merged)
}
