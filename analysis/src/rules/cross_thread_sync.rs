use polars::prelude::{DataType, LazyFrame, PolarsResult, col, lit};

use super::{EXPLICIT_SYNC, Find, Rule};
use crate::api::Class;
use crate::candidate::{Candidate, Group};
use crate::report::Confidence;
use crate::scope::{Scope, class_in, is};
use crate::timeline::Framework::PyTorch;
use crate::units::time;

pub(super) const RULE: Rule = Rule {
    id: "cross-thread-sync",
    family: EXPLICIT_SYNC,
    summary: "One thread's sync delays another thread's launches.",
    explanation: "A thread syncs and only then signals another, so the other's kernels cannot overlap the first's. \
        The sync is not needed to keep the first thread's kernels going: a launched kernel runs on while its thread \
        sleeps or waits on a lock. unstall infers the signal from the second thread resuming, time after time, just \
        after the sync returns.",
    fix: "Signal first. If the second thread's kernels need the result, pass it an event for `cudaStreamWaitEvent`.",
    ignore_when: "The second thread reads the result on the host.",
    find: Find::Waits { query, describe },
};

/// Threads that take turns each wake the other, and freeing either ends that. A device sync is the likelier culprit.
fn query(scope: &Scope) -> PolarsResult<LazyFrame> {
    let syncs = class_in(&[Class::DeviceSync, Class::StreamSync, Class::EventSync]);
    let is_wide = class_in(&[Class::DeviceSync]);
    let wide_ones = is_wide.clone().cast(DataType::UInt32).sum();
    let waking = scope.waits().filter(syncs.and(is("wakes")).and(is("reads").not()).and(col("blocked").gt(lit(0))));
    Ok(waking.filter(is_wide.or(wide_ones.lt(lit(3)))))
}

fn describe(group: &Group) -> Candidate {
    let (timeline, call) = (group.timeline, group.call());
    let woken = timeline.wakeups.iter().filter(|(_, wakeup)| wakeup.by == call).map(|(&woken, _)| woken).min();
    let awaited = timeline.blockings[group.row()].awaited;
    let mut evidence = vec![format!(
        "{} in {} typically waits {}, for {} on {}",
        group.name(),
        timeline.thread_of(call),
        time(timeline.waits.blocked[group.row()]),
        timeline.op_name(awaited),
        timeline.stream_of(awaited)
    )];
    if let Some((woken, op)) = woken.and_then(|woken| {
        Some((woken, [woken].into_iter().chain(timeline.calls_after(woken)).find_map(|call| timeline.op_of(call))?))
    }) {
        evidence.push(format!(
            "{} resumes only then, so {} on {} cannot overlap it",
            timeline.thread_of(woken),
            timeline.op_name(op),
            timeline.stream_of(op)
        ));
    }
    evidence.push(
        "kernels keep running while the thread that launched them sleeps, so they do not need this sync".to_owned(),
    );
    Candidate {
        title: format!("{} in one thread holds up another", group.name()),
        evidence,
        fix: group.scope.advice(
            "remove the sync before the signal; if the other thread's kernels need the result, record an event and use cudaStreamWaitEvent",
            &[(PyTorch, "remove the synchronize() before the signal; if the other thread needs the result, hand it a torch.cuda.Event for wait_event")],
        ),
        assumes: vec!["the two threads' kernels are independent".to_owned(), "the second thread waits for the first: it resumes just after each sync".to_owned()],
        confidence: Confidence::Medium,
        ..group.candidate()
    }
}
