//! `unstall diff`.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use unstall_analysis::report::{Status, WindowKind};
use unstall_analysis::units::percent;
use unstall_analysis::views::diff::{compare, have_like_windows};
use unstall_analysis::{Report, Selection};

use super::input::Input;
use super::print::{Format, Outcome, print};
use super::values;
use crate::messages::tell;
use crate::saved::read_report;
use crate::{files, render};

#[derive(clap::Args)]
pub struct Args {
    /// A trace, a report.json, or the folder that holds one
    before: PathBuf,
    after: PathBuf,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// Exit with 1 if AFTER is slower by more than this, such as 5%, or newly hangs or fails
    #[arg(long, value_name = "PERCENT", value_parser = values::percentage)]
    fail_over: Option<f64>,
    #[command(flatten)]
    input: Input,
}

fn load(path: &Path, input: &Input) -> Result<Report> {
    let path = if path.is_dir() { path.join(files::REPORT_JSON) } else { path.to_owned() };
    let mut head = Vec::new();
    _ = std::fs::File::open(&path).and_then(|file| file.take(64).read_to_end(&mut head));
    let is_json = String::from_utf8_lossy(&head).trim_start_matches('\u{feff}').trim_start().starts_with('{');
    if !is_json || unstall_ingest::is_trace(&path) {
        return input.analyze(&path, &[]);
    }
    let report = read_report(&path)?;
    let is_same_window = match input.selection() {
        Selection::Nvtx(name) => report.window.range == Some(name),
        Selection::Between { from, .. } => from.is_none_or(|from| from == report.window.from_ns),
        Selection::Steps { from, to } => report.window_steps().is_some_and(|steps| {
            from.is_none_or(|from| from as u64 == steps.first)
                && to.is_none_or(|to| (to as u64).min(steps.total) == steps.first + steps.count)
        }),
        Selection::Work => report.window.kind == WindowKind::Whole,
        _ => true,
    };
    ensure!(
        is_same_window,
        "{}: this report's window is {}, and a saved report cannot be cut anew; give its trace",
        path.display(),
        report.window.label
    );
    Ok(report)
}

/// The runs' steps if they have the same loop. Otherwise the whole runs, which is also what a report of the first
/// release covers.
fn load_both(args: &Args) -> Result<[Report; 2]> {
    let reports = [load(&args.before, &args.input)?, load(&args.after, &args.input)?];
    if have_like_windows(&reports[0], &reports[1]) {
        return Ok(reports);
    }
    let whole = |path: &Path, report: Report| match report.window.kind {
        WindowKind::Steps => load(path, &args.input.or_whole())
            .context("the two runs do not have the same steps, so they can only be compared whole"),
        _ => Ok(report),
    };
    let [before, after] = reports;
    Ok([whole(&args.before, before)?, whole(&args.after, after)?])
}

pub fn run(args: &Args) -> Result<Outcome> {
    let [before, after] = load_both(args)?;
    let diff = compare(&before, &after);
    print(&match args.format {
        Format::Text => render::text::diff(&diff),
        Format::Json => render::json(&diff)?,
        Format::Markdown => render::markdown::diff(&diff),
    })?;
    let Some(limit) = args.fail_over else { return Ok(Outcome::Done) };
    let failure = match (diff.before.status, diff.after.status, diff.slowdown()) {
        (before, after @ (Status::Hung | Status::Failed), _) if before != after => {
            format!("{} {}", diff.after.name, after.name())
        }
        (Status::CannotTell, ..) | (_, Status::CannotTell, _) => {
            bail!("--fail-over cannot judge a capture that is too incomplete to time")
        }
        (.., Some(slowdown)) if slowdown > limit => {
            format!("{} slower, more than {}", percent(slowdown), percent(limit))
        }
        _ => return Ok(Outcome::Done),
    };
    tell(&format!("gate failed: {failure}"));
    Ok(Outcome::GateFailed)
}
