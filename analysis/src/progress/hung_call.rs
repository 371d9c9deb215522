use unstall_ingest::{Class, Process};

use super::stuck::{self, OWN_STREAMS, SYMPTOMS, Stuck};
use crate::base::{CallId, MIN_SET_UP, MIN_STUCK, ProcessId, Span, time};
use crate::diagnosis::{Example, Rule, SPIN_AND_HANG, Worth};
use crate::progress::{Alarm, Scene};
use crate::report::{Confidence, Role};

pub(super) const RULE: Rule = Rule {
    id: "hung-call",
    family: SPIN_AND_HANG,
    summary: "A thread sat in a CUDA call until the capture ended, and no unfinished kernel is known.",
    explanation: "A call that never returns has no row, and while a thread is blocked in `cudaMemcpy` the profiler \
                  cannot save its GPU records either. What remains is the CPU samples. unstall reports a thread whose \
                  samples all show one CUDA call, for the last second of the capture or more. `unstall run` records \
                  the call itself, and it is reported here only if no kernel explains it.",
    fix: "Find the kernel that the call waits for: `unstall run --timeout 30s -- PROGRAM` keeps the launches. With \
          nsys, stop the capture before that call, or put a `cudaDeviceSynchronize` ahead of it.",
    ignore_when: "The program was merely killed while a loop spent nearly all its time in one call. Samples cannot \
                  tell one long call from many.",
    role: Role::Hang,
    methods: &[],
};

pub(super) fn find(scene: &Scene) -> Vec<Alarm> {
    // Where unfinished launches were recorded, they tell more, and `hung-kernel` judges.
    let has_launches = |process: ProcessId| {
        let is_launch = |call: CallId| scene.process(call) == process && scene.calls[call].class.launches();
        match scene.processes[process] {
            Process { last_seen: Some(_), .. } => scene.remains.pending.iter().any(|work| is_launch(work.call)),
            Process { unfinished: 0, .. } => false,
            _ => scene.remains.unfinished.iter().any(|&call| scene.process(call) == process),
        }
    };
    let is_hung = |stuck: &Stuck| {
        let is_set_up =
            matches!(Class::of(&stuck.call), Class::Other | Class::Module | Class::Alloc | Class::HostAlloc);
        let least = if is_set_up && stuck.samples.is_none() { MIN_SET_UP } else { MIN_STUCK };
        stuck.span(scene).length() >= least && !has_launches(scene.threads[stuck.thread].process)
    };
    let tell = |stuck: Stuck| if stuck.samples.is_some() { describe(scene, &stuck) } else { recorded(scene, &stuck) };
    stuck::threads(scene).into_iter().filter(is_hung).map(tell).collect()
}

/// No launch of its process is unfinished, so the call waits for something else.
fn recorded(scene: &Scene, stuck: &Stuck) -> Alarm {
    let mut found = describe(scene, stuck);
    found.evidence.truncate(1);
    found.evidence.push(
        "no kernel of this process is known to be unfinished, so it most likely waits for a host function, a value in \
         memory, another process, or a graph whose times are lost"
            .to_owned(),
    );
    found.fix = format!("look at what was queued before it; if that is a graph, {}", stuck::TAKE_A_DUMP);
    found.otherwise = None;
    found.assumes = vec!["it would not have returned later: a trace cannot tell endless from very long".to_owned()];
    found
}

fn describe(scene: &Scene, stuck: &Stuck) -> Alarm {
    let end = stuck.span(scene).end;
    Alarm {
        title: format!("{} never returned", stuck.call),
        evidence: vec![
            format!("{}, and was {} later, when the capture ended", stuck.sentence(scene), time(end - stuck.since)),
            "the GPU records are lost, but such a call waits for the work queued before it: most likely a kernel \
             never ends, and all that follows it on the default stream, other kernels and this call too, queues \
             behind it"
                .to_owned(),
            SYMPTOMS.to_owned(),
        ],
        waiting: Some(stuck.who(scene)),
        fix: "the kernel is unknown, as the GPU records are lost: `unstall run --timeout 30s -- PROGRAM` names it"
            .to_owned(),
        otherwise: Some(OWN_STREAMS.to_owned()),
        assumes: vec![
            "the samples show one call, not many in a loop, and it would not have returned later: a trace cannot tell \
             endless from very long"
                .to_owned(),
        ],
        confidence: Confidence::Medium,
        count: 1,
        worth: Worth::Hung(Some(stuck.span(scene))),
        place: stuck.caller.clone(),
        example: Some(Example {
            call: None,
            stretch: Span::new(stuck.since - (end - stuck.since) / 4, end),
            arrow: None,
            open: vec![stuck.bar()],
        }),
        ..Alarm::default()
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
    fn ranges_that_go_on_without_their_calls_show_that_only_the_records_stopped() {
        let tiny = once(|t| {
            t.times(4, |t| t.range("iteration", |t| t.launch("step", 1000).sync().host(10)));
            t.times(20, |t| t.range("iteration", |t| t.sampled_in(&["cudaMemcpy", "main"], 100_000))).stop(0)
        });
        let report = tiny.report();
        assert!(
            report.alarms().next().is_none() && format!("{:?}", report.findings).contains("records stop"),
            "{:?}",
            report.findings
        );
    }

    #[test]
    fn a_thread_in_its_own_code_is_not_stuck_in_cuda() {
        check!(once(|t| t.launch("step", 1000).sampled_in(&["solve", "main"], 2_000_000).stop(0)), @"healthy, 1.0 ms");
    }
}
