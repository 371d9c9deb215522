use polars::prelude::PolarsResult;
use unstall_ingest::NONE;

use super::{Find, Rule, SPIN_AND_HANG, stuck};
use crate::candidate::{Candidate, Example, Worth};
use crate::report::Confidence;
use crate::scope::Scope;
use crate::units::{MS, time};

pub(super) const RULE: Rule = Rule {
    id: "hung-call",
    family: SPIN_AND_HANG,
    summary: "A thread sat in a CUDA call until the capture ended, and the GPU records are lost.",
    explanation: "A call that never returns has no row, and while a thread is blocked in `cudaMemcpy` the profiler \
        cannot save its GPU records either. What remains is the CPU samples. unstall reports a thread whose samples \
        all show one CUDA call, for the last second of the capture or more.",
    fix: "Find the kernel that the call waits for. Stop the capture before that call, or put a `cudaDeviceSynchronize` \
        ahead of it, and the launches are kept.",
    ignore_when: "The program was merely killed while a loop spent nearly all its time in one call. Samples cannot \
        tell one long call from many.",
    find: Find::Whole(find),
};

/// What a user sees of a kernel that never ends.
pub(super) const SYMPTOMS: &str = "device printf prints nothing meanwhile, as it is flushed only at a sync; and near 100% \"GPU utilization\" \
    means only that some kernel is running, not that the SMs are full";

const MIN_STUCK: i64 = 1000 * MS;

fn find(scope: &Scope) -> PolarsResult<Vec<Candidate>> {
    let (timeline, end) = (scope.timeline, scope.timeline.trace.capture.end);
    // Where unfinished launches were recorded, they tell more, and `hung-kernel` judges.
    let has_launches = |process: u32| {
        timeline.trace.processes[process as usize].unfinished > 0
            && timeline.rare.unfinished.iter().any(|&call| timeline.process(call) == process)
    };
    let is_hung = |stuck: &stuck::Stuck| {
        end - stuck.since >= MIN_STUCK && !has_launches(timeline.trace.threads[stuck.thread as usize].process)
    };
    let describe = |stuck: stuck::Stuck| {
        Candidate {
        title: format!("{} never returned", stuck.call),
        evidence: vec![
            format!("{}, and was {} later, when the capture ended", stuck.sentence(timeline), time(end - stuck.since)),
            "the GPU records are lost, but such a call waits for the work queued before it: most likely a kernel never ends, and \
             all that follows it on the default stream, other kernels and this call too, queues behind it"
                .to_owned(),
            SYMPTOMS.to_owned(),
        ],
        fix: "if the kernel waits for this copy or for a later kernel, put each on its own non-blocking stream, copy with cudaMemcpyAsync, and load \
            the kernels beforehand (cudaFuncGetAttributes); to see the launches, record again with a --timeout that ends before this call"
            .to_owned(),
        assumes: vec!["the samples show one call, not many in a loop, and it would not have returned later: a trace cannot tell endless from very long".to_owned()],
        confidence: Confidence::Medium,
        count: 1,
        worth: Worth::Hung { since: stuck.since },
        function: stuck.caller.clone(),
        example: Some(Example { call: NONE, stretch: (stuck.since - (end - stuck.since) / 4, end), arrow: None, open: vec![stuck.bar()] }),
        ..Candidate::default()
    }
    };
    Ok(stuck::threads(timeline).into_iter().filter(is_hung).map(describe).collect())
}
