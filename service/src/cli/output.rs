//! The flags that say where a report goes, and the gates that it must pass.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use unstall_analysis::report::Status;
use unstall_analysis::units::{percent, share};
use unstall_analysis::views::job::Member;
use unstall_analysis::{Analysis, Error, Report};

use super::accepted::Accepted;
use super::input::{Input, load};
use super::print::{Format, Outcome, print};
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
    /// Leave a rule's findings out (repeatable)
    #[arg(long, value_name = "RULE", value_delimiter = ',', value_parser = values::rule(), hide_possible_values = true)]
    pub ignore: Vec<String>,
    /// A TOML file of findings that are accepted, each at one site; they become notes
    #[arg(long, value_name = "FILE", value_parser = Accepted::read)]
    pub accept: Option<Accepted>,
    #[command(flatten)]
    pub gates: Gates,
}

#[derive(clap::Args, Default)]
pub struct Gates {
    /// Exit with 1 if there is a finding this severe
    #[arg(long, value_enum, value_name = "SEVERITY")]
    fail_on: Option<Level>,
    /// Exit with 1 if the fixes together save more than this share of the window, such as 10%
    #[arg(long, value_name = "PERCENT", value_parser = values::percentage)]
    fail_over: Option<f64>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Level {
    Warning,
    Error,
}

impl Gates {
    pub fn are_set(&self) -> bool {
        self.fail_on.is_some() || self.fail_over.is_some()
    }

    /// Says on standard error why a gate fails.
    pub fn check(&self, trace: &Member) -> Outcome {
        let saving = share(trace.combined_saving_ns, trace.window_ns);
        let failure = match (self.fail_on, self.fail_over) {
            _ if !self.are_set() => return Outcome::Done,
            _ if trace.errors > 0 => "it has an error".to_owned(),
            (Some(Level::Warning), _) if trace.warnings > 0 => "it has a warning".to_owned(),
            (_, Some(limit)) if saving > limit => {
                format!("its fixes save {}, more than {}", percent(saving), percent(limit))
            }
            _ if trace.status == Status::CannotTell => {
                tell(&format!(
                    "error: {}: a gate cannot pass a run that was not judged. {}",
                    trace.name, trace.verdict
                ));
                return Outcome::CouldNot;
            }
            _ => return Outcome::Done,
        };
        tell(&format!("gate failed: {}: {failure}", trace.name));
        Outcome::GateFailed
    }
}

pub struct Examined {
    pub report: Report,
    /// Which of the accepted entries matched.
    pub accepted: Option<Vec<bool>>,
}

impl Output {
    /// Where a recording goes. A long run must not be lost to a folder that cannot be written, so that is tried now.
    pub fn trace_path(&self, given: Option<&Path>, ending: &str) -> Result<PathBuf> {
        let dated = || format!("{}{ending}", chrono::Utc::now().format("unstall-%Y%m%d-%H%M%S"));
        let trace = given.map_or_else(|| self.out.clone().unwrap_or_default().join(dated()), Path::to_owned);
        ensure!(!trace.is_dir(), "--trace must name a file, and {} is a folder", trace.display());
        files::create_folder(std::path::absolute(&trace)?.parent().context("--trace must name a file")?)?;
        let is_free = trace.metadata().map_or(true, |file| file.len() == 0) || unstall_ingest::is_trace(&trace);
        ensure!(is_free, files::not_ours(&trace));
        files::Partial::new(&trace)?;
        self.out.iter().try_for_each(|folder| report_files::claim(folder, false))?;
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

    /// Analyses one trace, which the report calls `name`, and writes, prints and gates its report.
    pub fn diagnose(&self, input: &Input, name: String, trace: &Path) -> Result<Outcome> {
        let request = input.request(name, &self.ignore);
        let (Examined { report, accepted }, written) = load(&request, trace, |analysis| {
            let examined = self.examine(&analysis)?;
            let written = self.write(analysis, &examined.report);
            Ok((examined, written))
        })?;
        self.accept.iter().for_each(|entries| _ = entries.point_out(accepted.as_slice()));
        written?;
        let report = &report;
        print(&match self.format {
            Format::Text => render::text::report(report),
            Format::Json => render::json(report)?,
            Format::Markdown => render::markdown::report(report),
        })?;
        if let Some(folder) = self.out.as_deref().filter(|_| matches!(self.format, Format::Text)) {
            tell(&format!("Report: {}", Path::join(folder, report_files::REPORT_HTML).display()));
        }
        Ok(self.gates.check(&Member::new(String::new(), report)))
    }
}
