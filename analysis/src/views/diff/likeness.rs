//! What makes two runs hard to compare.

use crate::base::{counted, distinct, list, number, share};
use crate::report::{Report, Steps, TraceSource};

/// Runs have hardly any work in common if less than this of either one's kernel time is in kernels of the other.
const COMMON: f64 = 0.2;

/// A fix for a wait may add or remove a kernel or two. Steps that differ by more than this share do other work.
const SAME_WORK: f64 = 0.15;

pub(super) fn of_work(before: &Steps, after: &Steps) -> Option<String> {
    let differ = |old: u64, new: u64| old.min(new) > 0 && old.abs_diff(new) as f64 > SAME_WORK * old.max(new) as f64;
    match () {
        () if differ(before.kernels, after.kernels) && before.kernels.abs_diff(after.kernels) > 2 => Some(format!(
            "a step had {}, and now has {}",
            counted(before.kernels as usize, "kernel"),
            number(after.kernels)
        )),
        () => differ(before.threads, after.threads).then(|| {
            format!(
                "a step's kernels have {:.2} times as many threads, as with another batch size",
                after.threads as f64 / before.threads as f64
            )
        }),
    }
}

fn profiler(report: &Report) -> String {
    match (report.trace.source, &report.trace.exporter) {
        (TraceSource::Nsight, Some(version)) => {
            format!("Nsight Systems {}", version.split('.').take(2).collect::<Vec<_>>().join("."))
        }
        (TraceSource::Nsight, None) => "Nsight Systems".to_owned(),
        (TraceSource::TorchProfiler, _) => "the PyTorch profiler".to_owned(),
        (TraceSource::Recorder, _) => "unstall run".to_owned(),
        (TraceSource::Attached, _) => "unstall attach".to_owned(),
        (TraceSource::CoreDump, _) => "a core dump".to_owned(),
    }
}

/// The share of a run's kernel time that is in kernels which the other has too. Profilers spell templates differently.
fn common(own: &Report, other: &Report) -> f64 {
    let bare = |name: &str| {
        name.replace("(anonymous namespace)", "")
            .replace("<unnamed>", "")
            .split(['<', '('])
            .next()
            .unwrap_or_default()
            .rsplit([':', ' '])
            .next()
            .unwrap_or_default()
            .to_owned()
    };
    let known = distinct(other.tables.kernels.iter().map(|row| bare(&row.name)));
    let time = |is_all: bool| {
        own.tables
            .kernels
            .iter()
            .filter(|row| is_all || known.contains(&bare(&row.name)))
            .fold(0, |sum: i64, row| sum.saturating_add(row.total_ns))
    };
    share(time(false), time(true))
}

pub(super) fn caveats(before: &Report, after: &Report) -> Vec<String> {
    let differ = |what: &str, [a, b]: [String; 2]| {
        (a != b).then(|| format!("The runs have different {what}: {a} before, and {b} after."))
    };
    let or_none = |items: &[String]| if items.is_empty() { "none".to_owned() } else { list(items) };
    let gpus = |report: &Report| match report.trace.gpus.len() {
        0 | 1 => or_none(&report.trace.gpus),
        count => format!("{count} × {}", list(&distinct(report.trace.gpus.clone()))),
    };
    let options = before
        .trace
        .options
        .as_ref()
        .zip(after.trace.options.as_ref())
        .filter(|_| before.trace.source == after.trace.source);
    // A whole graph does not show its kernels.
    let is_comparable = |report: &Report| {
        report.totals.kernels > 0 && report.tables.kernels.first().is_some_and(|row| !row.name.starts_with("graph "))
    };
    let are_strangers =
        is_comparable(before) && is_comparable(after) && common(before, after).max(common(after, before)) < COMMON;
    [
        differ("GPUs", [before, after].map(gpus)),
        differ("profilers", [before, after].map(profiler)),
        options.and_then(|(a, b)| differ("profiler options", [or_none(a), or_none(b)])),
        are_strangers.then(|| "The runs share hardly any kernels, so they may be different programs.".to_owned()),
    ]
    .into_iter()
    .flatten()
    .collect()
}
