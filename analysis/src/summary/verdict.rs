//! The report's answer in a sentence or two.

use crate::intervals::Intervals;
use crate::report::{Finding, Report, Role, Status, Verdict};
use crate::scope::Scope;
use crate::units::{MS, counted, percent, share, time};

pub(super) fn judge(scope: &Scope, report: &Report) -> Verdict {
    let window = report.window_ns();
    let (status, text) = match report.alarms().next() {
        Some(first @ Finding { since_ns: Some(since), .. }) => {
            (Status::Hung, format!("The program hung at {}: {}.", time(*since), first.title))
        }
        Some(first) if first.role == Role::Failure => (Status::Failed, format!("A CUDA call failed: {}.", first.title)),
        Some(first) if first.role == Role::Capture => {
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
    let timeline = &*scope.timeline;
    let pauses = scope.window.calls.iter().filter_map(|call| timeline.pause_before(call));
    let pause = pauses
        .max_by_key(|pause| pause.length())
        .filter(|pause| pause.length() >= MS.max(scope.window.length() / 4))?;
    let busy = Intervals::union(timeline.ops_in(scope.window.span).map(|op| timeline.ops[op].span), pause).length();
    (2 * busy > pause.length()).then(|| {
        format!(
            " The GPU ran for {} of the {} in which the host slept or worked elsewhere: kernels do not need their \
             thread.",
            time(busy),
            time(pause.length())
        )
    })
}
