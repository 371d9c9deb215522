use polars::prelude::{DataType, LazyFrame, PolarsResult, col, lit};
use unstall_ingest::Class;

use crate::base::{OpId, is, is_any, time};
use crate::diagnosis::{Diagnosis, EXPLICIT_SYNC, Method, Rule, Waits, Words};
use crate::report::{Confidence, Role};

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
    methods: &[Method::Waits(query, diagnose)],
};

/// Threads that take turns each wake the other, and freeing either ends that. A device sync is the likelier culprit.
fn query(waits: LazyFrame) -> PolarsResult<LazyFrame> {
    let wakes = is_any(Class::SYNCS).and(col("wakes")).and(col("reads").or(col("for_copy")).not());
    let wide_ones = is(Class::DeviceSync).cast(DataType::UInt32).sum();
    Ok(waits.filter(wakes.and(col("blocked").gt(lit(0)))).filter(is(Class::DeviceSync).or(wide_ones.lt(lit(3)))))
}

fn diagnose(waits: &Waits) -> Diagnosis {
    Diagnosis { confidence: Confidence::Medium, ..waits.diagnosis(tell) }
}

fn tell(waits: &Waits) -> Words {
    let (timeline, call, name) = (waits.timeline, waits.call(), waits.name());
    let work = |op: OpId| format!("{} on {}", timeline.op_name(op), timeline.stream_of(op));
    let woken = timeline.wakeups.iter().filter(|(_, wakeup)| wakeup.by == call).map(|(&woken, _)| woken).min();
    let resumes = woken.and_then(|woken| {
        let op = [woken].into_iter().chain(timeline.calls_after(woken)).find_map(|call| timeline.calls[call].op)?;
        Some(format!("{} resumes only then, so {} cannot overlap it", timeline.thread_of(woken), work(op)))
    });
    let (thread, blocked) = (timeline.thread_of(call), time(waits.typical().blocked));
    Words::titled(format!("{name} in one thread holds up another"))
        .because(
            waits.typical().awaited.map(|op| format!("{name} in {thread} typically waits {blocked}, for {}", work(op))),
        )
        .because(resumes)
        .because(
            "kernels keep running while the thread that launched them sleeps, so they do not need this sync".to_owned(),
        )
        .assuming("the two threads' kernels are independent")
        .assuming("the second thread waits for the first: it resumes just after each sync")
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
