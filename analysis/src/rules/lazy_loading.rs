use polars::prelude::{PolarsResult, col, lit};

use super::{Find, IMPLICIT_SYNC, Rule};
use crate::candidate::{Anchor, Candidate, Example, Worth};
use crate::report::Confidence;
use crate::scope::{Scope, select};
use crate::timeline::Cause;
use crate::timeline::Framework::PyTorch;
use crate::units::{MS, time};

pub(super) const RULE: Rule = Rule {
    id: "lazy-loading",
    family: IMPLICIT_SYNC,
    summary: "On its first launch a kernel starts only after the running ones, which may be waiting for it.",
    explanation: "CUDA loads a kernel when it is first launched, and loading waits for all running kernels, on every \
        stream. If one of those waits for the new kernel, the program deadlocks, or stalls until a time-out. No \
        saving is given, because the running kernel's length may be an effect of the delay.",
    fix: "Load the kernel beforehand, with `cudaFuncGetAttributes` or a warm-up launch, or set `CUDA_MODULE_LOADING=EAGER`.",
    ignore_when: "It happens once in a long run, and the running kernel does not depend on the new one.",
    find: Find::Whole(find),
};

fn find(scope: &Scope) -> PolarsResult<Vec<Candidate>> {
    let timeline = scope.timeline;
    let late = select(scope.work(col("cause").eq(lit(Cause::KernelLoad as u32))), "op")?;
    let describe = |op: u32| {
        let (call, running) = (timeline.call_of(op)?, timeline.links.after[op as usize]);
        // Until its own stream had drained, it could not have started anyway.
        let stream = &timeline.trace.work.stream;
        let own = (0..op)
            .rev()
            .take(100_000)
            .find(|&other| stream[other as usize] == stream[op as usize])
            .map(|other| timeline.op_span(other).1);
        let (launched, started) = (timeline.call_span(call).0, timeline.op_span(op).0);
        let held = started - launched.max(own.unwrap_or(launched)).max(scope.window.from);
        let (name, other) = (timeline.op_name(op), timeline.op_name(running));
        (held >= MS).then(|| Candidate {
            title: format!("{name} could not load while {other} ran"),
            evidence: vec![
                format!("this was the first launch of {name}, on {}, and it started {} late: just after {other} ended on {}", timeline.stream_of(op), time(held), timeline.stream_of(running)),
                format!("loading a kernel waits for all running ones; if {other} waits for {name}, only a time-out ends that deadlock"),
            ],
            fix: scope.advice(
                &format!("load {name} before {other} is launched, with cudaFuncGetAttributes or a warm-up launch, or run with CUDA_MODULE_LOADING=EAGER"),
                &[(PyTorch, "run one warm-up step before the work that has to overlap, or run with CUDA_MODULE_LOADING=EAGER")],
            ),
            assumes: vec![format!("{name} was meant to run beside {other}")],
            confidence: Confidence::High,
            count: 1,
            worth: Worth::Held(held),
            calls: vec![call],
            ops: vec![running.min(op), running.max(op)],
            example: Some(Example::of_op(timeline, op, (launched.min(timeline.op_span(running).0), timeline.op_span(op).1), Some((Anchor::CallStart(call), Anchor::OpEnd(running))))),
            ..Candidate::default()
        })
    };
    Ok(late.into_iter().take(1000).filter_map(describe).collect())
}
