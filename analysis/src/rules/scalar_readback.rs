use polars::prelude::{LazyFrame, PolarsResult, col};
use unstall_ingest::Class;

use crate::base::{CallId, IN_A_LOOP, SURE_SAMPLE, US, distinct};
use crate::diagnosis::{Diagnosis, IMPLICIT_SYNC, Method, Rule, Waits, Words, Worth};
use crate::libraries::{CUDA, Habit, JAX, NO_ANOMALIES};
use crate::replay::{Edit, Trim};
use crate::report::{Confidence, Role};
use crate::timeline::Timeline;

pub(super) const RULE: Rule = Rule {
    id: "scalar-readback",
    family: IMPLICIT_SYNC,
    summary: "A few bytes come back to the host, and the host waits for them.",
    explanation: "`.item()`, `if tensor:`, indexing with a boolean mask, `float(loss)` in JAX, a convergence test, \
                  `thrust::reduce` and cuBLAS in host pointer mode all copy one value to the host. The copy is tiny, \
                  but it waits for all work queued before it, and the GPU then stands idle while the host prepares \
                  more. unstall looks for downloads of at most 128 bytes that block, or that have a sync straight \
                  before or after them. It leaves out those after which the next launch's grid changes, since the \
                  host needs them.",
    fix: "Keep the value on the GPU and read it every so many steps, or copy it asynchronously into pinned memory and \
          use it one step late, after waiting for an event behind the copy.",
    ignore_when: "The very next launch depends on the value, and the decision cannot move to the GPU.",
    role: Role::Slowdown,
    methods: &[Method::Waits(query, diagnose)],
};

/// About how long PyTorch takes between two launches, when it keeps no stacks.
const DISPATCH: i64 = 10 * US;

fn query(waits: LazyFrame) -> PolarsResult<LazyFrame> {
    Ok(waits.filter(col("scalar").and(col("needed").not())))
}

#[derive(PartialEq)]
enum Read {
    Value,
    /// One after another, many times a step.
    Loop,
    /// How many elements a mask selects.
    Count,
}

fn read(waits: &Waits) -> Read {
    match waits.view.window.steps.len() {
        _ if 2 * waits.iter().filter(|wait| wait.signs.counts).count() > waits.iter().len() => Read::Count,
        steps @ 1.. if waits.copies().len() >= IN_A_LOOP * steps => Read::Loop,
        _ => Read::Value,
    }
}

/// Takes away all that lies between two readbacks with no more than so many other calls between them.
fn whole_loop(timeline: &Timeline, copies: &[CallId], others: usize) -> Edit {
    let body = |pair: &[CallId]| {
        // The next copy, the others, the sync, and the first copy.
        let calls: Vec<CallId> = [pair[1]].into_iter().chain(timeline.calls_before(pair[1])).take(others + 3).collect();
        let length = calls.iter().position(|&call| call == pair[0]).unwrap_or(0);
        calls.into_iter().take(length)
    };
    Edit::Graph { calls: distinct(copies.windows(2).flat_map(body)), back_to_back: true }
}

/// With anomaly detection go the kernels that test each gradient, and the stack that it keeps for each operator.
fn anomaly_checks(waits: &Waits) -> Vec<Edit> {
    let timeline = waits.timeline;
    let checks = |habit: &Habit| habit.fix("", "loop") == Some(NO_ANOMALIES);
    if read(waits) != Read::Loop || !timeline.habits_of(&waits.calls()).into_iter().any(checks) {
        return Vec::new();
    }
    // The test for NaN is the last elementwise kernel before the reduction.
    let test = |copy: CallId| {
        let calls: Vec<CallId> = timeline.calls_before(copy).take(4).collect();
        let is_first =
            |&call: &CallId| timeline.launched(call).is_some_and(|op| !timeline.shape(op).name.starts_with("reduce"));
        let length = calls.iter().position(is_first).map_or(0, |at| at + 1);
        [copy].into_iter().chain(calls.into_iter().take(length))
    };
    let calls = distinct(waits.copies().into_iter().flat_map(test));
    // Most of these pauses are too short to be sampled, but each operator of such a line has one.
    let seen = timeline.activities.all.iter().filter(|activity| activity.habit.is_some_and(checks));
    let lines = distinct(seen.map(|activity| activity.site));
    let stack = |call: CallId| {
        let pause = timeline.pause_before(call).filter(|_| lines.contains(&timeline.calls[call].site))?.length();
        (DISPATCH..SURE_SAMPLE).contains(&pause).then_some(Trim { pause: pause - DISPATCH, ..Trim::of(call) })
    };
    let stacks = waits.view.window.calls.iter().filter_map(stack);
    let stacks = stacks.chain(waits.view.trims_of(|activity| activity.habit.is_some_and(checks)));
    let trims = calls.iter().map(|&call| Trim::gone(call)).chain(stacks).collect();
    vec![Edit::Trim(trims), Edit::Drop(calls)]
}

fn diagnose(waits: &Waits) -> Diagnosis {
    let (timeline, copies, size) = (waits.timeline, waits.copies(), waits.time_in_calls());
    // In a framework the fix removes the copy as well, and the Python around it, which the trace does not show.
    let is_framework = timeline.framework != CUDA;
    let mut edits = waits.unblocked();
    edits.extend(is_framework.then(|| Edit::Drop(copies.clone())));
    edits.extend(anomaly_checks(waits));
    // A loop that only reads goes altogether. One that also launches something may, or may keep its launches.
    let with = |others: usize| [edits.clone(), vec![whole_loop(timeline, &copies, others)]].concat();
    let worth = match is_framework && read(waits) == Read::Loop {
        true => Worth::range(size, with(0), with(2)),
        false => Worth::Priced {
            size,
            edits,
            cautious: None,
            is_lower_bound: is_framework && waits.blocked() < size * 3 / 4,
        },
    };
    let confidence = if waits.class() == Class::OutsideWait { Confidence::Medium } else { Confidence::High };
    Diagnosis { confidence, count: copies.len(), worth, ..waits.diagnosis(tell) }
}

fn tell(waits: &Waits) -> Words {
    let (case, title) = match read(waits) {
        Read::Count => ("mask", "the host waits to learn how many elements a mask selects"),
        // XLA's own copies go through the driver API.
        _ if waits.timeline.framework == JAX && waits.name().starts_with("cudaMemcpy") => {
            ("callback", "a callback to the host waits for a value from the GPU")
        }
        Read::Loop => ("loop", "the host reads values from the GPU one by one"),
        Read::Value => ("value", "the host waits for a value from the GPU"),
    };
    let outside = "the thread's pause is a wait for this copy: it happens outside CUDA, so the trace only implies it";
    let words = Words::titled(title)
        .because(waits.story())
        .because(format!(
            "it is for {} to the host, by {}",
            waits.copies_text(),
            waits.timeline.names_of_calls(waits.copies())
        ))
        .case(case)
        .assuming("the host does not need the value before its next launches")
        .assuming_if(waits.class() == Class::OutsideWait, outside);
    waits.unless_a_librarys(words)
}

#[cfg(test)]
mod tests {
    use unstall_ingest::Direction::Download;

    use crate::testing::{check, rounds};

    /// Nine of the ten pauses of 500 could run beside a kernel.
    #[test]
    fn host_work_cannot_overlap_the_kernel() {
        check!(rounds(10, |t, _| t.host(500).launch("step", 1000).copy(Download, 4, 2)), @"
        slow, 15 ms
        warning[scalar-readback] ×10, saves 4.6 ms
        ");
    }

    #[test]
    fn a_value_that_is_fetched_asynchronously_is_no_wait() {
        check!(rounds(10, |t, _| t.host(500).launch("step", 1000).copy_async(Download, 4, 2)), @"healthy, 10 ms");
    }
}
