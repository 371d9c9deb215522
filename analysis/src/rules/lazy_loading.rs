use polars::prelude::{PolarsResult, col, lit};

use super::rule::{Find, IMPLICIT_SYNC, Rule};
use crate::candidate::{Anchor, Candidate, Example, Worth};
use crate::frame::{Row, is, rows};
use crate::ids::{CallId, OpId};
use crate::intervals::Span;
use crate::report::{Confidence, Role};
use crate::scope::Scope;
use crate::timeline::Cause;
use crate::timeline::Framework::PyTorch;
use crate::timeline::frames::Frames;
use crate::units::{MS, time};

pub(super) const RULE: Rule = Rule {
    id: "lazy-loading",
    family: IMPLICIT_SYNC,
    summary: "On its first launch a kernel starts only after the running ones, which may be waiting for it.",
    explanation: "CUDA loads a kernel when it is first launched, and loading waits for all running kernels, on every \
                  stream. If one of those waits for the new kernel, the program deadlocks, or stalls until a \
                  time-out. No saving is given, because the running kernel's length may be an effect of the delay.",
    fix: "Load the kernel beforehand, with `cudaFuncGetAttributes` or a warm-up launch, or set \
          `CUDA_MODULE_LOADING=EAGER`.",
    ignore_when: "It happens once in a long run, and the running kernel does not depend on the new one.",
    role: Role::Slowdown,
    find: Find::Whole(find),
};

fn find(scope: &Scope, frames: &Frames) -> PolarsResult<Vec<Candidate>> {
    // Until its own stream had drained, it could not have started anyway.
    let held = col("queued_in_window").clip_max(col("stream_idle")).alias("held");
    let late = (frames.held_back.clone())
        .filter(is(Cause::KernelLoad))
        .select([col("op"), col("call"), col("after"), held])
        .limit(1000)
        .filter(col("held").gt_eq(lit(MS)));
    rows(late)?.iter().map(|found| describe(scope, found)).collect()
}

fn describe(scope: &Scope, found: &Row) -> PolarsResult<Candidate> {
    let timeline = &*scope.timeline;
    let (op, running): (OpId, OpId) = (found.get("op")?, found.get("after")?);
    let (call, held): (CallId, i64) = (found.get("call")?, found.get("held")?);
    let (name, other) = (timeline.op_name(op), timeline.op_name(running));
    let stretch = Span::new(timeline.calls[call].span.start.min(timeline.ops[running].span.start), timeline.end_of(op));
    Ok(Candidate {
        title: format!("{name} could not load while {other} ran"),
        evidence: vec![
            format!(
                "this was the first launch of {name}, on {}, and it started {} late: just after {other} ended on {}",
                timeline.stream_of(op),
                time(held),
                timeline.stream_of(running)
            ),
            format!(
                "loading a kernel waits for all running ones; if {other} waits for {name}, only a time-out ends that \
                 deadlock"
            ),
        ],
        fix: scope.advice(
            &format!(
                "load {name} before {other} is launched, with cudaFuncGetAttributes or a warm-up launch, or run with \
                 CUDA_MODULE_LOADING=EAGER"
            ),
            &[(
                PyTorch,
                "run one warm-up step before the work that has to overlap, or run with CUDA_MODULE_LOADING=EAGER",
            )],
        ),
        assumes: vec![format!("{name} was meant to run beside {other}")],
        confidence: Confidence::High,
        count: 1,
        worth: Worth::Held(held),
        calls: vec![call],
        ops: vec![running.min(op), running.max(op)],
        example: Some(Example::of_op(timeline, op, stretch, Some((Anchor::CallStart(call), Anchor::OpEnd(running))))),
        ..Candidate::default()
    })
}

#[cfg(test)]
mod tests {
    use crate::testing::{check, once};

    #[test]
    fn a_first_launch_waits_for_a_running_kernel() {
        check!(once(|t| t.on(1).launch("receive", 5000).on(2).call("cuLibraryGetKernel", 1).launch_after_all("post", 10)), @"
        slow, 5.0 ms
        warning[lazy-loading] ×1, held 5.0 ms
        ");
    }

    #[test]
    fn a_first_launch_that_starts_at_once_is_fine() {
        check!(once(|t| t.on(1).launch("receive", 5000).on(2).call("cuLibraryGetKernel", 1).launch("post", 10)), @"healthy, 5.0 ms");
    }
}
