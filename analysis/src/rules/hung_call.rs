use super::rule::{Find, Rule, SPIN_AND_HANG};
use super::stuck::{self, SYMPTOMS, Stuck};
use crate::candidate::{Candidate, Example, Worth};
use crate::ids::ProcessId;
use crate::intervals::Span;
use crate::report::{Confidence, Role};
use crate::scope::Scope;
use crate::timeline::Timeline;
use crate::units::{MS, time};

pub(super) const RULE: Rule = Rule {
    id: "hung-call",
    family: SPIN_AND_HANG,
    summary: "A thread sat in a CUDA call until the capture ended, and the GPU records are lost.",
    explanation: "A call that never returns has no row, and while a thread is blocked in `cudaMemcpy` the profiler \
                  cannot save its GPU records either. What remains is the CPU samples. unstall reports a thread whose \
                  samples all show one CUDA call, for the last second of the capture or more.",
    fix: "Find the kernel that the call waits for. Stop the capture before that call, or put a \
          `cudaDeviceSynchronize` ahead of it, and the launches are kept.",
    ignore_when: "The program was merely killed while a loop spent nearly all its time in one call. Samples cannot \
                  tell one long call from many.",
    role: Role::Hang,
    find: Find::Plain(find),
};

const MIN_STUCK: i64 = 1000 * MS;

fn find(scope: &Scope) -> Vec<Candidate> {
    let timeline = &*scope.timeline;
    // Where unfinished launches were recorded, they tell more, and `hung-kernel` judges.
    let has_launches = |process: ProcessId| {
        timeline.processes[process].unfinished > 0
            && timeline.rare.unfinished.iter().any(|&call| timeline.process(call) == process)
    };
    let is_hung = |stuck: &Stuck| {
        timeline.capture.end - stuck.since >= MIN_STUCK && !has_launches(timeline.threads[stuck.thread].process)
    };
    stuck::threads(timeline).into_iter().filter(is_hung).map(|stuck| describe(timeline, &stuck)).collect()
}

fn describe(timeline: &Timeline, stuck: &Stuck) -> Candidate {
    let end = timeline.capture.end;
    Candidate {
        title: format!("{} never returned", stuck.call),
        evidence: vec![
            format!("{}, and was {} later, when the capture ended", stuck.sentence(timeline), time(end - stuck.since)),
            "the GPU records are lost, but such a call waits for the work queued before it: most likely a kernel \
             never ends, and all that follows it on the default stream, other kernels and this call too, queues \
             behind it"
                .to_owned(),
            SYMPTOMS.to_owned(),
        ],
        fix: format!(
            "if the kernel waits for this copy or for a later kernel, put each on its own non-blocking stream, copy \
             with cudaMemcpyAsync, and load the kernels beforehand (cudaFuncGetAttributes); to see the launches, {}",
            timeline.advice().stop_earlier
        ),
        assumes: vec![
            "the samples show one call, not many in a loop, and it would not have returned later: a trace cannot tell \
             endless from very long"
                .to_owned(),
        ],
        confidence: Confidence::Medium,
        count: 1,
        worth: Worth::Hung { since: stuck.since },
        function: stuck.caller.clone(),
        example: Some(Example {
            call: None,
            stretch: Span::new(stuck.since - (end - stuck.since) / 4, end),
            arrow: None,
            open: vec![stuck.bar()],
        }),
        ..Candidate::default()
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::{check, once};

    #[test]
    fn a_thread_sits_in_a_copy() {
        check!(once(|t| t.launch("step", 1000).sampled_in(&["cudaMemcpy", "main"], 2_000_000).stop(0)), @"
        hung, 1.0 ms
        error[hung-call] ×1, held 2.00 s
        ");
    }

    #[test]
    fn a_thread_in_its_own_code_is_not_stuck_in_cuda() {
        check!(once(|t| t.launch("step", 1000).sampled_in(&["solve", "main"], 2_000_000).stop(0)), @"healthy, 1.0 ms");
    }
}
