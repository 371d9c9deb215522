use polars::prelude::{LazyFrame, PolarsResult, col, lit};

use super::pauses::Pauses;
use super::rule::{Find, HOST_WORK, Rule};
use crate::api::Class;
use crate::candidate::{Candidate, Worth};
use crate::frame::rows;
use crate::ids::CallId;
use crate::intervals::{Intervals, Span};
use crate::items::{distinct, grouped};
use crate::replay::{Edit, Trim};
use crate::report::{Confidence, Role};
use crate::scope::Scope;
use crate::timeline::Framework::{Jax, PyTorch};
use crate::timeline::frames::Frames;
use crate::units::{MS, list, time};

pub(super) const RULE: Rule = Rule {
    id: "late-compile",
    family: HOST_WORK,
    summary: "Steps after the warm-up stall for a compilation.",
    explanation: "`torch.compile`, `jax.jit`, Triton and NVRTC compile again when they meet a new shape or constant. \
                  unstall looks in the steady steps for a pause of 50 ms or more that ends with a module load, or \
                  with a kernel that has not run before. The saving is all that happens from such a step's first long \
                  pause to its last, autotuning included.",
    fix: "Pad inputs to a few fixed shapes, and run each of them once during the warm-up.",
    ignore_when: "The run is much longer than the capture, and soon has seen every shape.",
    role: Role::Slowdown,
    find: Find::Whole(find),
};

/// One row for each step that compiles, with all its long pauses.
pub(super) fn query(_: &Scope, frames: &Frames) -> LazyFrame {
    (frames.pauses.clone())
        .filter(col("step").is_not_null().and(col("idle").gt_eq(lit(10 * MS))))
        .group_by_stable([col("process"), col("step")])
        .agg([col("pause"), col("compiles").sum()])
        .filter(col("compiles").gt(lit(0)))
}

fn find(scope: &Scope, frames: &Frames) -> PolarsResult<Vec<Candidate>> {
    let steps =
        rows(query(scope, frames))?.iter().map(|step| Pauses::of(scope, step)).collect::<PolarsResult<Vec<_>>>()?;
    let by_process = grouped(steps, |pauses| scope.timeline.process(pauses.typical().call));
    Ok(by_process.iter().map(|steps| describe(scope, steps)).collect())
}

/// From a step's first long pause to its last, and through the loads that follow.
fn stall(scope: &Scope, pauses: &Pauses) -> Span {
    let (timeline, last) = (&*scope.timeline, pauses.iter().last().unwrap_or(pauses.typical()));
    let loads = [last.call]
        .into_iter()
        .chain(timeline.calls_after(last.call))
        .take_while(|&call| timeline.calls[call].op.is_none());
    let end = loads.take(64).filter(|&call| timeline.calls[call].class == Class::Module).last();
    // A thread of a pool may have slept since long before the GPU fell idle.
    let start = pauses
        .iter()
        .map(|pause| pause.span.start.max(pause.span.end - 2 * pause.idle))
        .min()
        .unwrap_or(last.span.start);
    Span::new(start, end.map_or(last.span.end, |call| timeline.calls[call].span.end))
}

fn describe(scope: &Scope, steps: &[Pauses]) -> Candidate {
    let timeline = &*scope.timeline;
    let stalls = Intervals::union(distinct(steps.iter().map(|pauses| stall(scope, pauses))), scope.window.span);
    // The compiler's own threads make calls too, and the program's other threads wait for it.
    let process = timeline.process(steps[0].typical().call);
    let own = || scope.window.calls.iter().filter(|&call| timeline.process(call) == process);
    let is_inside =
        |call: CallId| stalls.overlap(timeline.calls[call].span) >= timeline.calls[call].span.length().max(1);
    let trim = |call: CallId| Trim {
        pause: timeline.pause_before(call).map_or(0, |pause| stalls.overlap(pause)),
        work: if is_inside(call) { i64::MAX } else { 0 },
        ..Trim::of(call)
    };
    let calls: Vec<CallId> = own().filter(|&call| is_inside(call)).collect();
    let edits = vec![
        Edit::Trim(own().map(trim).filter(|trim| trim.pause > 0 || trim.work > 0).collect()),
        Edit::Drop(calls.clone()),
    ];
    let longest = steps.iter().max_by_key(|pauses| pauses.idle()).unwrap_or(&steps[0]);
    let numbers = steps.iter().filter_map(|pauses| scope.steps.as_ref()?.at(pauses.typical().span.end - 1));
    let new_kernels = steps.iter().filter_map(|pauses| {
        let later = timeline.calls.ids().starting_at(pauses.iter().last()?.call).iter().take(200);
        later.filter_map(|call| timeline.launched(call)).find(|&op| timeline.is_first_run(op))
    });
    let new_kernels = timeline.op_names(new_kernels);
    Candidate {
        title: "steps after the warm-up stall for a compilation".to_owned(),
        evidence: vec![format!(
            "{} {} for {} in all, and then {}; that is how a compiler shows in a trace",
            if steps.len() == 1 { "step" } else { "steps" },
            list(&numbers.map(|step| step.to_string()).collect::<Vec<_>>())
                + if steps.len() == 1 { " pauses" } else { " pause" },
            time(stalls.length()),
            if new_kernels.is_empty() {
                "a module is loaded".to_owned()
            } else {
                format!("new kernels run ({new_kernels})")
            }
        )],
        fix: scope.advice(
            "compile every variant before the loop, and keep the compiler's cache on disk; pad inputs to a few fixed \
             sizes, and mask the padding",
            &[
                (
                    PyTorch,
                    "run with TORCH_LOGS=recompiles to see what changed; pad inputs to a few fixed shapes (and mask \
                     the padding) or pass dynamic=True, and run each shape once in the warm-up",
                ),
                (
                    Jax,
                    "run with JAX_LOG_COMPILES=1 to see what changed; pad inputs to a few fixed shapes, mask the \
                     padding, and run each shape once in the warm-up",
                ),
            ],
        ),
        assumes: vec!["the pauses are compilation, and a longer run would keep meeting new variants".to_owned()],
        confidence: if steps.len() > 1 { Confidence::High } else { Confidence::Medium },
        count: steps.len(),
        worth: Worth::priced(stalls.length(), edits),
        calls,
        is_own_code: false,
        ..longest.candidate(Vec::new())
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::{check, rounds};

    /// The GPU works off its queue during the first 15,000 of the pause.
    #[test]
    fn a_steady_step_pauses_and_loads_a_module() {
        check!(rounds(30, |t, n| t.when(n == 15, |t| t.host(200_000).call("cuModuleLoadData", 1000)).launch("step", 1000)), @"
        slow, 216 ms
        warning[late-compile] ×1, saves 186 ms
        ");
    }

    #[test]
    fn compiling_in_the_first_step_is_warm_up() {
        check!(rounds(30, |t, n| t.launch("step", 1000).when(n == 0, |t| t.host(200_000).call("cuModuleLoadData", 1000))), @"
        host-bound, 230 ms
        note[gpu-idle] ×1
        ");
    }
}
