//! The index of a batch, which `analyze` and `merge` both write.

use std::path::Path;

use anyhow::Result;
use serde::Serialize;
use unstall_analysis::views::job::Job;

use super::print::{Format, print};
use crate::batch::layout;
use crate::messages::tell;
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

/// Prints the job, and writes its index. `problems` are the inputs without a report, each with the cause.
pub fn deliver(job: &Job, problems: &[(String, String)], out: Option<&Path>, format: Format) -> Result<()> {
    let json = render::json(&JobFile {
        job,
        without_report: problems.iter().map(|(name, cause)| Problem { name, cause }).collect(),
    })?;
    if let Some(out) = out {
        files::write(&out.join(layout::JOB), json.as_bytes())?;
        files::write(&out.join(layout::SUMMARY), &render::tabular::summary(job, problems)?)?;
        files::write(
            &out.join(layout::INDEX),
            render::html::job(job, problems, render::job_words::report_link)?.as_bytes(),
        )?;
    }
    print(&match format {
        Format::Text => render::text::job(job),
        Format::Json => json,
        Format::Markdown => render::markdown::job(job),
    })?;
    if let Some(out) = out {
        tell(&format!("Index: {}", out.join(layout::INDEX).display()));
    }
    Ok(())
}
