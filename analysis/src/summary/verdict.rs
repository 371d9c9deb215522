//! The report's answer in a sentence or two.

use crate::report::{Finding, Report, Severity, Status, Verdict};
use crate::scope::Scope;
use crate::units::{MS, counted, percent, share, time};

pub(super) fn judge(scope: &Scope, report: &Report) -> Verdict {
    let window = report.window_ns();
    let (status, text) = match report.alarms().next() {
        Some(first @ Finding { since_ns: Some(since), .. }) => {
            (Status::Hung, format!("The program hung at {}: {}.", time(*since), first.title))
        }
        Some(first) if first.severity == Severity::Error => {
            (Status::Failed, format!("A CUDA call failed: {}.", first.title))
        }
        Some(first) if first.rule == "incomplete-capture" => {
            (Status::CannotTell, format!("This trace cannot tell: {}.", first.evidence[0]))
        }
        Some(first) => {
            let fixes = counted(report.alarms().filter(|finding| finding.saving_ns.is_some()).count(), "fix");
            let gain = report.predicted_ns().map_or(String::new(), |predicted| {
                format!(" With {fixes}, {} would become about {}.", time(window), time(predicted))
            });
            let left = scope.breakdown.host_code() - report.combined_saving_ns;
            let host = if 2 * left > window - report.combined_saving_ns {
                " Most of the rest is the GPU waiting for the host's own code."
            } else {
                ""
            };
            (Status::Slow, format!("The main cause: {}.{gain}{host}", first.title))
        }
        None if report.replay.is_none() => {
            (Status::CannotTell, "This trace cannot tell: the window holds no GPU work.".to_owned())
        }
        None if 2 * scope.breakdown.host_code() > window && window >= MS => {
            let idle = percent(share(scope.breakdown.host_code(), window));
            (
                Status::HostBound,
                format!(
                    "No CUDA call is worth fixing, but the GPU waits for the host's own code for {idle} of the time."
                ),
            )
        }
        None if report.replay.is_some_and(|replay| replay.error() > 0.1) => (
            Status::Healthy,
            "No fault found, but the replay does not reproduce this run: it has waits that the trace does not explain."
                .to_owned(),
        ),
        None => (Status::Healthy, format!("Nothing worth fixing.{}", runs_unattended(scope).unwrap_or_default())),
    };
    Verdict { status, text }
}

/// Beginners fear that kernels stop while their thread sleeps. Where the trace shows that they do not, say so.
fn runs_unattended(scope: &Scope) -> Option<String> {
    let timeline = scope.timeline;
    let pause = |call: u32| {
        timeline.calls.end.get(timeline.previous[call as usize] as usize).map(|&end| (end, timeline.call_span(call).0))
    };
    let (from, to) = scope
        .window
        .calls
        .clone()
        .filter_map(pause)
        .max_by_key(|(from, to)| to - from)
        .filter(|(from, to)| to - from >= MS.max(scope.window.length() / 4))?;
    let busy =
        crate::intervals::Intervals::union(scope.window.ops(timeline).map(|op| timeline.op_span(op)), (from, to))
            .overlap((from, to));
    (2 * busy > to - from).then(|| format!(" The GPU ran for {} of the {} in which the host slept or worked elsewhere: kernels do not need their thread.", time(busy), time(to - from)))
}
