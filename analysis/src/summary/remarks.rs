//! What is worth adding to a verdict that has no fix.

use crate::base::{MS, REPEATED, time};
use crate::libraries::CUDA;
use crate::ranking::Scope;
use crate::report::Status;

pub(super) fn on(scope: &Scope, status: Status) -> Option<String> {
    let timeline = &*scope.timeline;
    let needed = timeline.waits.iter().filter(|wait| wait.signs.needed && scope.window.calls.contains(wait.call));
    match status {
        Status::Healthy => runs_unattended(scope),
        _ if scope.account.cold_start(scope.window.length()) > 0 => None,
        Status::HostBound if (1..REPEATED).contains(&scope.window.steps.len()) => {
            Some(" The capture is too short to judge what recurs: record ten steps or more.".to_owned())
        }
        Status::HostBound if needed.count() >= REPEATED => {
            Some(" The trace shows that the host uses what it waits for, so those waits must stay.".to_owned())
        }
        Status::HostBound => (timeline.framework != CUDA && !scope.model.knows_its_cost())
            .then(|| " A profiler slows the host down, so it idles less without one.".to_owned()),
        _ => None,
    }
}

/// Beginners fear that kernels stop while their thread sleeps. Where the trace shows that they do not, say so.
fn runs_unattended(scope: &Scope) -> Option<String> {
    let pauses = scope.window.calls.iter().filter_map(|call| scope.timeline.pause_before(call));
    let pause = pauses
        .max_by_key(|pause| pause.length())
        .filter(|pause| pause.length() >= MS.max(scope.window.length() / 4))?;
    let busy = scope
        .account
        .mean(scope.account.rows.iter().filter(|row| !row.cause.is_idle()).map(|row| row.span.overlap(pause)).sum());
    let [ran, all] = [busy, pause.length()].map(time);
    (2 * busy > pause.length()).then(|| {
        format!(
            " The GPU ran for {ran} of the {all} in which the host slept or worked elsewhere: kernels do not need \
                 their thread."
        )
    })
}
