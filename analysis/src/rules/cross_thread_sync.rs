use polars::prelude::{DataType, LazyFrame, PolarsResult, col, lit};

use super::group::Group;
use super::rule::{EXPLICIT_SYNC, Find, Rule};
use crate::api::Class;
use crate::candidate::Candidate;
use crate::frame::{is, is_any};
use crate::ids::OpId;
use crate::report::{Confidence, Role};
use crate::timeline::Framework::PyTorch;
use crate::units::time;

pub(super) const RULE: Rule = Rule {
    id: "cross-thread-sync",
    family: EXPLICIT_SYNC,
    summary: "One thread's sync delays another thread's launches.",
    explanation: "A thread syncs and only then signals another, so the other's kernels cannot overlap the first's. \
                  The sync is not needed to keep the first thread's kernels going: a launched kernel runs on while \
                  its thread sleeps or waits on a lock. unstall infers the signal from the second thread resuming, \
                  time after time, just after the sync returns.",
    fix: "Signal first. If the second thread's kernels need the result, pass it an event for `cudaStreamWaitEvent`.",
    ignore_when: "The second thread reads the result on the host.",
    role: Role::Slowdown,
    find: Find::Waits { query, describe },
};

/// Threads that take turns each wake the other, and freeing either ends that. A device sync is the likelier culprit.
fn query(waits: LazyFrame) -> PolarsResult<LazyFrame> {
    let syncs = is_any(Class::SYNCS);
    let is_wide = is(Class::DeviceSync);
    let wide_ones = is_wide.clone().cast(DataType::UInt32).sum();
    let waking = waits.filter(syncs.and(col("wakes")).and(col("reads").not()).and(col("blocked").gt(lit(0))));
    Ok(waking.filter(is_wide.or(wide_ones.lt(lit(3)))))
}

fn describe(group: &Group) -> Candidate {
    let (timeline, call) = (group.timeline, group.call());
    let woken = timeline.wakeups.iter().filter(|(_, wakeup)| wakeup.by == call).map(|(&woken, _)| woken).min();
    let wait = |awaited: OpId| {
        let (thread, blocked) = (timeline.thread_of(call), time(group.typical().blocked));
        let (work, stream) = (timeline.op_name(awaited), timeline.stream_of(awaited));
        format!("{} in {thread} typically waits {blocked}, for {work} on {stream}", group.name())
    };
    let mut evidence = Vec::from_iter(group.typical().awaited.map(wait));
    if let Some(woken) = woken
        && let Some(op) =
            [woken].into_iter().chain(timeline.calls_after(woken)).find_map(|call| timeline.calls[call].op)
    {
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
            "remove the sync before the signal; if the other thread's kernels need the result, record an event and \
             use cudaStreamWaitEvent",
            &[(
                PyTorch,
                "remove the synchronize() before the signal; if the other thread needs the result, hand it a \
                 torch.cuda.Event for wait_event, and call record_stream on the tensor",
            )],
        ),
        assumes: vec![
            "the two threads' kernels are independent".to_owned(),
            "the second thread waits for the first: it resumes just after each sync".to_owned(),
        ],
        confidence: Confidence::Medium,
        ..group.candidate()
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::{check, rounds};

    /// The two threads' kernels could run side by side, in half the time.
    #[test]
    fn two_threads_take_turns_through_their_syncs() {
        check!(rounds(10, |t, _| t.wake(0).on(1).launch("left", 1000).drain("cudaDeviceSynchronize").wake(1).on(2).launch("right", 1000).sync()), @"
        slow, 20 ms
        warning[cross-thread-sync] ×10, saves 10 ms
        ");
    }

    #[test]
    fn threads_that_run_side_by_side_wake_nobody() {
        check!(rounds(10, |t, _| t.thread(0).on(1).launch("left", 1000).sync().thread(1).on(2).launch("right", 1000).sync()), @"
        healthy, 10 ms
        note[excess-sync] ×18, saves 80 µs
        ");
    }
}
