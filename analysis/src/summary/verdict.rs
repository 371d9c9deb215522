//! The report's answer in a sentence or two.

use std::cmp::Reverse;

use rustc_hash::{FxBuildHasher, FxHashMap};
use unstall_ingest::Damage;

use crate::candidate::REPEATED;
use crate::ids::{CallId, OpId};
use crate::intervals::Intervals;
use crate::items::{grouped, split_first};
use crate::report::{Finding, Report, Role, Status, Verdict};
use crate::scope::Scope;
use crate::timeline::Framework;
use crate::units::{MS, counted, list, percent, share, shorten, time};

/// A GPU that works for less of the window than this is said to idle, and below the second share it is host-bound.
const BUSY: f64 = 0.85;
const MOSTLY_BUSY: f64 = 0.67;

/// `ignored` are the errors and warnings that the report does not list.
pub(crate) fn judge(scope: &Scope, report: &Report, ignored: &[Finding]) -> Verdict {
    let window = report.window_ns();
    let (status, text) = match report.alarms().chain(ignored).min_by_key(|alarm| alarm.role.status()) {
        Some(first @ Finding { since_ns: Some(since), .. }) => {
            (Status::Hung, format!("The program hung at {}: {}.", time(*since), first.title))
        }
        Some(first) if first.role == Role::Hang => (Status::Hung, format!("The program hung: {}.", first.title)),
        Some(first) if first.role == Role::Failure && scope.timeline.dump.is_some() => {
            (Status::Failed, format!("The program failed: {}.", first.title))
        }
        Some(first) if first.role == Role::Failure => (Status::Failed, format!("A CUDA call failed: {}.", first.title)),
        Some(first) if first.role == Role::Capture => {
            (Status::CannotTell, format!("This trace cannot tell: {}.", first.evidence[0]))
        }
        Some(first) if report.alarms().next().is_none() => {
            (Status::Slow, format!("The main cause is one that --ignore leaves out: {}.", first.title))
        }
        Some(first) => {
            let fixes = counted(report.alarms().filter(|finding| finding.saving_ns.is_some()).count(), "fix");
            let gain = report.predicted_ns().map_or(String::new(), |predicted| {
                format!(" With {fixes}, {} would become about {}.", report.per_step(window), report.per_step(predicted))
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
        None => without_alarms(scope, report),
    };
    Verdict { status, text }
}

/// "Nothing worth fixing" needs a replay that matches and a busy GPU.
fn without_alarms(scope: &Scope, report: &Report) -> (Status, String) {
    let (window, busy) = (report.window_ns(), share(report.gpu.busy_ns, report.window_ns()));
    // In less than a millisecond, no fix is worth a warning, and the model's own small delays show.
    let is_long = window >= MS;
    // A fault or a hang may lie in just what could not be read.
    if [Damage::OtherTables, Damage::CallNames].iter().any(|kind| scope.timeline.damage.contains_key(kind)) {
        let text = "This trace cannot tell: no rule found a fault, but a part of the file is corrupt.";
        return (Status::CannotTell, text.to_owned());
    }
    if let Some(replay) = report.replay.filter(|replay| replay.is_off()) {
        let error = percent(replay.error());
        return (
            Status::CannotTell,
            format!(
                "This trace cannot tell: no rule found a fault, but the replay misses the recording by {error}, so \
                 the run has waits that the trace does not explain."
            ),
        );
    }
    if is_long && busy < BUSY {
        let status = if busy < MOSTLY_BUSY { Status::HostBound } else { Status::Healthy };
        return (
            status,
            format!("No fix found, but the GPU idles for {} of the time, {}.", percent(1.0 - busy), idle_cause(scope)),
        );
    }
    let unattended = runs_unattended(scope).unwrap_or_default();
    (
        Status::Healthy,
        format!("Nothing worth fixing.{}{unattended}", main_work(scope).filter(|_| is_long).unwrap_or_default()),
    )
}

/// What the GPU idles for, with the place and the length of the gaps.
fn idle_cause(scope: &Scope) -> String {
    let (timeline, cause) = (&*scope.timeline, scope.breakdown.main_idle_cause());
    let mut reached = scope.window.span.start;
    let gap_before = |op: OpId| {
        let gap = timeline.ops[op].span.start - reached;
        reached = reached.max(timeline.end_of(op));
        Some((timeline.ops[op].call?, gap)).filter(|_| gap > 0)
    };
    let gaps = timeline.ops_in(scope.window.span).filter_map(gap_before);
    let place = |call: CallId| (timeline.calls[call].site, timeline.calls[call].op.map(|op| &timeline.shape(op).name));
    let total = |gaps: &[(CallId, i64)]| gaps.iter().map(|&(_, gap)| gap).sum::<i64>();
    let worst = grouped(gaps, |&(call, _)| place(call)).into_iter().max_by_key(|gaps| total(gaps)).map(|gaps| {
        let each = time(total(&gaps) / gaps.len() as i64);
        format!("; the most is lost in {} of {each} {}", counted(gaps.len(), "gap"), timeline.whereabouts(gaps[0].0))
    });
    let needed =
        scope.window.calls.iter().filter(|&call| timeline.wait_of(call).is_some_and(|wait| wait.signs.needed)).count();
    let remark = match timeline.framework {
        _ if needed >= REPEATED => ". The trace shows that the host uses what it waits for, so those waits must stay",
        Framework::Cuda => "",
        _ => ". A profiler slows the host down, so it idles less without one",
    };
    format!("mostly while {cause}{}{remark}", worst.unwrap_or_default())
}

/// The work that takes the time of a busy GPU.
fn main_work(scope: &Scope) -> Option<String> {
    let (timeline, window) = (&*scope.timeline, scope.window.span);
    let mut by_shape = timeline.shapes.each_with(0);
    timeline.ops_in(window).for_each(|op| by_shape[timeline.ops[op].shape] += timeline.ops[op].span.overlap(window));
    let mut by_name = FxHashMap::<&String, i64>::with_capacity_and_hasher(by_shape.len(), FxBuildHasher);
    timeline.shapes.entries().for_each(|(id, shape)| *by_name.entry(&shape.name).or_default() += by_shape[id]);
    let mut times: Vec<(i64, &String)> = by_name.into_iter().map(|(name, time)| (time, name)).collect();
    let (times, _) = split_first(&mut times, 3, |&entry| Reverse(entry));
    let (all, most) = (by_shape.iter().sum(), times.first()?.0);
    let top = times.iter().filter(|&&(time, _)| 5 * time >= most && time > 0);
    let top: Vec<String> =
        top.map(|&(time, name)| format!("{} ({})", shorten(name, 60), percent(share(time, all)))).collect();
    (!top.is_empty()).then(|| format!(" The GPU is busy, most of all with {}.", list(&top)))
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

#[cfg(test)]
mod tests {
    use crate::report::Status;
    use crate::testing::once;

    #[test]
    fn a_wait_that_nothing_explains_rules_out_healthy_once_it_is_worth_a_warning() {
        let status = |wait: i64| {
            let program = once(|t| t.launch("first", 50_000).launch_at("second", 50_000, 50_000 + wait));
            program.report().verdict.status
        };
        assert_eq!([2_000, 8_000].map(status), [Status::Healthy, Status::CannotTell]);
    }
}
