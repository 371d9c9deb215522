//! The flags that say where a report goes, and what it leaves out.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use unstall_analysis::job::Member;
use unstall_analysis::{Analysis, Error, Report};
use unstall_ingest::Source;

use super::accepted::Accepted;
use super::gates::Gates;
use super::input::{Input, load};
use super::print::{Format, Judged, print};
use crate::messages::tell;
use crate::values;
use crate::{files, render, report_files};

#[derive(clap::Args, Default)]
pub struct Output {
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
    /// Also write report.json, report.html and report.png into this folder; for several traces, a folder each and an index
    #[arg(long, short, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Leave a rule's findings out of the lists and the gates; the verdict stays (repeatable)
    #[arg(long, value_name = "RULE", value_delimiter = ',', value_parser = values::rule(), hide_possible_values = true)]
    pub ignore: Vec<String>,
    /// A TOML file of findings that are accepted, each at one site; they become notes
    #[arg(long, value_name = "FILE", value_parser = Accepted::read)]
    pub accept: Option<Accepted>,
    #[command(flatten)]
    pub gates: Gates,
}

pub struct Examined {
    pub report: Report,
    /// Which of the accepted entries matched.
    pub accepted: Option<Vec<bool>>,
}

impl Output {
    /// Where a recording goes. A long run must not be lost to a folder that cannot be written, so that is tried now.
    pub fn prepare_recording(&self, given: Option<&Path>, suffix: &str, source: Source) -> Result<PathBuf> {
        let dated = || format!("{}{suffix}", chrono::Utc::now().format("unstall-%Y%m%d-%H%M%S"));
        let trace = given.map_or_else(|| self.out.clone().unwrap_or_default().join(dated()), Path::to_owned);
        ensure!(!trace.is_dir(), "--trace must name a file, and {} is a folder", trace.display());
        files::create_folder(std::path::absolute(&trace)?.parent().context("--trace must name a file")?)?;
        files::claim_for_trace(&trace, source)?;
        files::Partial::new(&trace)?;
        self.out.iter().try_for_each(|folder| report_files::clear(folder))?;
        Ok(trace)
    }

    /// The report with its accepted findings.
    pub fn examine(&self, analysis: &Analysis) -> Result<Examined, Error> {
        let mut report = analysis.report()?;
        let accepted = self.accept.as_ref().map(|accepted| accepted.apply(&mut report));
        Ok(Examined { report, accepted })
    }

    fn write(&self, analysis: Analysis, report: &Report) -> Result<()> {
        // A large trace's memory takes a while to give back, in which the report can be written.
        let free = |analysis: Analysis| rayon::spawn(|| drop(analysis));
        match &self.out {
            Some(folder) => {
                let explorer = || {
                    let explorer = analysis.explorer(report);
                    free(analysis);
                    explorer
                };
                report_files::write(folder, report, explorer, None)
            }
            None => {
                free(analysis);
                Ok(())
            }
        }
    }

    /// Analyses one trace, which the report calls `name`, and writes its report's files.
    pub fn save(&self, input: &Input, name: String, trace: &Path) -> Result<Report> {
        let request = input.request(name, &self.ignore);
        let loaded = load(&request, trace, |analysis| {
            let examined = self.examine(&analysis)?;
            let written = self.write(analysis, &examined.report);
            Ok((examined, written))
        });
        let saved = loaded.and_then(|(Examined { report, accepted }, written)| {
            self.accept.iter().for_each(|entries| _ = entries.point_out(accepted.as_slice()));
            written.map(|()| report)
        });
        if let Some(folder) = self.out.as_ref().filter(|folder| saved.is_err() && folder.is_dir()) {
            let is_that_report =
                trace.canonicalize().ok() == folder.join(report_files::REPORT_JSON).canonicalize().ok();
            _ = (!is_that_report).then(|| report_files::clear(folder));
        }
        saved
    }

    /// Prints a report, and gates it.
    pub fn show(&self, report: &Report) -> Result<Judged> {
        print(&match self.format {
            Format::Text => render::text::report(report),
            Format::Json => render::json(report)?,
            Format::Markdown => render::markdown::report(report),
        })?;
        self.point_to_page();
        Ok(self.gates.check(&Member::new(String::new(), report)))
    }

    pub fn point_to_page(&self) {
        if let Some(folder) = self.out.as_deref().filter(|_| matches!(self.format, Format::Text)) {
            tell(&format!("Report: {}", Path::join(folder, report_files::REPORT_HTML).display()));
        }
    }

    pub fn diagnose(&self, input: &Input, name: String, trace: &Path) -> Result<Judged> {
        self.show(&self.save(input, name, trace)?)
    }
}
