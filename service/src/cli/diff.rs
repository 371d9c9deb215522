//! `unstall diff`.

mod jobs;

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use unstall_analysis::report::{Status, WindowKind};
use unstall_analysis::views::diff::{Diff, compare_with_many, have_like_windows};
use unstall_analysis::{Report, Selection};

use super::accepted::Accepted;
use super::input::Input;
use super::print::{Format, Outcome, print};
use crate::messages::tell;
use crate::saved::read_report;
use crate::values;
use crate::{render, report_files};

#[derive(clap::Args)]
pub struct Args {
    /// A trace, a report.json, the folder that holds one, or a job's folder of traces or reports
    before: PathBuf,
    after: PathBuf,
    /// A further run like BEFORE (repeatable). AFTER is compared with their median, and their differences are noise
    #[arg(long, value_name = "RUN")]
    baseline: Vec<PathBuf>,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// Exit with 1 if AFTER is slower by more than this, such as 5%, and by more than noise; or has a new hang or failure
    #[arg(long, value_name = "PERCENT", value_parser = values::percentage)]
    fail_over: Option<f64>,
    /// Exit with 1 if AFTER has a warning or an error that BEFORE lacks
    #[arg(long, value_enum, value_name = "WHAT")]
    fail_on: Option<FailOn>,
    /// Leave a rule's findings out (repeatable)
    #[arg(long, value_name = "RULE", value_delimiter = ',', value_parser = values::rule(), hide_possible_values = true)]
    ignore: Vec<String>,
    /// A TOML file of findings that are accepted, each at one site; they become notes
    #[arg(long, value_name = "FILE", value_parser = Accepted::read)]
    accept: Option<Accepted>,
    #[command(flatten)]
    pub(super) input: Input,
}

#[derive(Clone, Copy, ValueEnum)]
enum FailOn {
    NewWarning,
}

/// None for a trace.
fn saved(path: &Path) -> Result<Option<Report>> {
    let path = if path.is_dir() { path.join(report_files::REPORT_JSON) } else { path.to_owned() };
    ensure!(path.is_file() || !path.exists(), "{}: {}", path.display(), unstall_ingest::Cause::NotAFile);
    let mut head = Vec::new();
    std::fs::File::open(&path)
        .and_then(|file| file.take(64).read_to_end(&mut head))
        .with_context(|| path.display().to_string())?;
    let is_json = String::from_utf8_lossy(&head).trim_start_matches('\u{feff}').trim_start().starts_with('{');
    (is_json && !unstall_ingest::is_trace(&path)).then(|| read_report(&path)).transpose()
}

/// The flags that a saved report was made with.
fn window_of(report: &Report, input: &Input) -> Input {
    let mut input = Input { whole: false, steps: None, nvtx: None, from: None, to: None, ..input.clone() };
    match (report.window.kind, report.window_steps()) {
        (WindowKind::Steps, Some(steps))
            if (steps.first, steps.first + steps.count) != (steps.warm_up, steps.total) =>
        {
            let (from, to) = (Some(steps.first as usize), Some((steps.first + steps.count) as usize));
            input.steps = Some(Selection::Steps { from, to });
        }
        (WindowKind::Steps, _) => {}
        (WindowKind::Range, _) => input.nvtx = report.window.range.clone(),
        (WindowKind::Times, _) => (input.from, input.to) = (Some(report.window.from_ns), Some(report.window.to_ns)),
        _ => input.whole = true,
    }
    input
}

fn has_window(report: &Report, selection: Selection) -> bool {
    match selection {
        Selection::Nvtx(name) => report.window.range == Some(name),
        Selection::Between { from, to } => {
            let ends = |to: i64| to.min(report.trace.duration_ns) == report.window.to_ns;
            report.window.kind == WindowKind::Times
                && from.is_none_or(|from| from == report.window.from_ns)
                && to.is_none_or(ends)
        }
        Selection::Steps { from, to } => report.window_steps().is_some_and(|steps| {
            from.is_none_or(|from| from as u64 == steps.first)
                && to.is_none_or(|to| (to as u64).min(steps.total) == steps.first + steps.count)
        }),
        Selection::Work => report.window.kind == WindowKind::Whole,
        _ => matches!(report.window.kind, WindowKind::Steps | WindowKind::Whole),
    }
}

/// All runs with one window and the same rules. With no flag that is the window of a saved report; else the steps,
/// if all have the same loop; else the whole runs.
fn load(args: &Args, paths: &[&PathBuf]) -> Result<Vec<Report>> {
    let folders = paths.iter().map(|path| jobs::Folder::read(path, &args.input)).collect::<Result<Vec<_>>>()?;
    let lead = folders.iter().flatten().rev().find_map(jobs::Folder::late_rank);
    let store = |(path, folder): (&&PathBuf, &Option<jobs::Folder>)| match folder {
        Some(folder) => Ok(Some(folder.report(lead))),
        None => saved(path),
    };
    let stored = paths.iter().zip(&folders).map(store).collect::<Result<Vec<_>>>()?;
    let model = stored.iter().flatten().next().filter(|_| matches!(args.input.selection(), Selection::Steady));
    let input = model.map_or_else(|| args.input.clone(), |model| window_of(model, &args.input));
    let ignore: Vec<String> =
        stored.iter().flatten().flat_map(|report| &report.ignored).chain(&args.ignore).cloned().collect();
    let all = |input: &Input| -> Result<Vec<Report>> {
        let one = |(path, stored): (&&PathBuf, &Option<Report>)| {
            let Some(mut report) = stored.clone() else { return input.analyze(path, &ignore) };
            ensure!(
                has_window(&report, input.selection()),
                "{}: this report's window is {}, and a saved report cannot be cut anew; give its trace",
                path.display(),
                report.window.label
            );
            report.findings.retain(|finding| !ignore.contains(&finding.rule));
            Ok(report)
        };
        paths.iter().zip(&stored).map(one).collect()
    };
    let reports = all(&input)?;
    // A run that hung may never have reached its loop, and is not timed anyway.
    let is_timed = |report: &&Report| report.verdict.status != Status::Hung;
    let timed: Vec<&Report> = reports.iter().filter(is_timed).collect();
    let are_alike = |pair: &[&Report]| have_like_windows(pair[0], pair[1]);
    if timed.windows(2).all(are_alike) {
        return Ok(reports);
    }
    all(&input.or_whole()).context("the runs do not have the same steps, so they can only be compared whole")
}

impl Args {
    fn wants_gate(&self) -> bool {
        self.fail_over.is_some() || self.fail_on.is_some()
    }
}

/// It has no gate if none was asked for, or if one would pass a run that was not judged.
pub(super) fn compare(args: &Args) -> Result<Diff> {
    let paths: Vec<&PathBuf> = [&args.before].into_iter().chain(&args.baseline).chain([&args.after]).collect();
    let mut reports = load(args, &paths)?;
    let unused = args.accept.as_ref().map(|accepted| {
        accepted.point_out(&reports.iter_mut().map(|report| accepted.apply(report)).collect::<Vec<_>>())
    });
    let (after, baselines) = reports.split_last().expect("there are two runs at least");
    let mut diff = compare_with_many(baselines, after);
    diff.caveats.extend(unused.into_iter().flatten());
    if args.wants_gate() {
        diff.judge(args.fail_over, args.fail_on.is_some());
    }
    Ok(diff)
}

pub fn run(args: &Args) -> Result<Outcome> {
    let diff = compare(args)?;
    print(&match args.format {
        Format::Text => render::text::diff(&diff),
        Format::Json => render::json(&diff)?,
        Format::Markdown => render::markdown::diff(&diff),
    })?;
    outcome(&diff, args.wants_gate())
}

pub(super) fn outcome(diff: &Diff, wants_gate: bool) -> Result<Outcome> {
    ensure!(!wants_gate || diff.gate.is_some(), "a gate cannot pass runs that could not be judged and timed");
    let reasons =
        diff.gate.iter().flat_map(|gate| &gate.reasons).inspect(|reason| tell(&format!("gate failed: {reason}")));
    Ok(if reasons.count() == 0 { Outcome::Done } else { Outcome::GateFailed })
}

/// One side by itself.
pub(super) fn side(path: &Path, input: &Input, ignore: &[String]) -> Result<Report> {
    let stored = match jobs::Folder::read(path, input)? {
        Some(folder) => Some(folder.report(folder.late_rank())),
        None => saved(path)?,
    };
    let mut report = stored.map_or_else(|| input.analyze(path, ignore), Ok)?;
    report.findings.retain(|finding| !ignore.contains(&finding.rule));
    Ok(report)
}
