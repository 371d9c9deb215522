//! A folder as one side of a comparison: a job's traces, or the reports that were made of them.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use unstall_analysis::Report;
use unstall_analysis::job::{self, Job, Member};

use crate::cli::input::Input;
use crate::cli::merge;
use crate::report_files::REPORT_JSON;
use crate::saved::read_report;

pub struct Folder {
    name: String,
    job: Job,
    /// By each member's `folder`.
    reports: HashMap<String, Report>,
}

fn members(folder: &Path, input: &Input) -> Result<Vec<(Member, Report)>> {
    if let Ok(manifest) = merge::expected(folder) {
        let saved =
            |entry| Ok((merge::load(folder, entry)?, read_report(&folder.join(&entry.folder).join(REPORT_JSON))?));
        return manifest.inputs.iter().map(saved).collect();
    }
    let listing = crate::batch::list(&[folder.to_owned()]);
    if let Some((name, cause)) = listing.problems.first() {
        bail!("{name}: {cause}");
    }
    let analysed = |entry: &crate::batch::Entry| {
        let (report, ledgers) =
            input.with_analysis(&entry.path, |analysis| Ok((analysis.report()?, analysis.ledgers()?)))?;
        let mut member = Member::new(entry.folder.clone(), &report);
        member.ledgers = ledgers.processes;
        Ok((member, report))
    };
    listing.inputs.iter().map(analysed).collect()
}

impl Folder {
    /// None for a file, and for the folder of one report.
    pub fn read(path: &Path, input: &Input) -> Result<Option<Self>> {
        if !path.is_dir() || path.join(REPORT_JSON).exists() {
            return Ok(None);
        }
        let (members, reports): (Vec<Member>, Vec<Report>) = members(path, input)?.into_iter().unzip();
        let reports = members.iter().map(|member| member.folder.clone()).zip(reports).collect();
        let (job, shown) = (job::merge(members), path.display());
        ensure!(
            job.is_ranked || job.ranks.is_some() || job.members.len() == 1,
            "{shown}: its {} traces are not the ranks of one job; give one of them",
            job.members.len()
        );
        Ok(Some(Self { name: crate::load::file_name(path), job, reports }))
    }

    /// The rank that the others wait for.
    pub fn late_rank(&self) -> Option<u32> {
        self.job.members[self.job.hung_first.or(self.job.straggler.as_ref().map(|late| late.member))?].rank
    }

    /// Ranks keep one pace, so one of them gives the times.
    pub fn report(&self, lead: Option<u32>) -> Report {
        let place = self.job.members.iter().position(|member| member.rank == lead).unwrap_or(0);
        if self.job.members.len() == 1 {
            return self.reports[&self.job.members[0].folder].clone();
        }
        let mut report = self.job.as_report(place, |member| &self.reports[&member.folder]);
        let rank = self.job.members[place].rank.map_or(String::new(), |rank| format!(", timed on rank {rank}"));
        report.trace.name = format!("{} ({} ranks{rank})", self.name, self.job.size());
        report
    }
}
