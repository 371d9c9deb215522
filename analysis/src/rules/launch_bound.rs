mod parts;

use std::cmp::Reverse;

use polars::prelude::{PolarsResult, col, lit};
use rayon::prelude::*;
use unstall_ingest::Kind;

use super::rule::{Find, Rule, SERIALIZATION};
use crate::bandwidth::bus_rate;
use crate::candidate::{Candidate, Example, Standing, Worth};
use crate::frame::{Row, rows};
use crate::ids::CallId;
use crate::intervals::Span;
use crate::items::{distinct, grouped};
use crate::replay::{Edit, Trim};
use crate::report::{Confidence, Role};
use crate::scope::Scope;
use crate::timeline::Framework::{CuPy, Jax, PyTorch};
use crate::timeline::Timeline;
use crate::timeline::frames::Frames;
use crate::units::{counted, number, percent, share, time};
use parts::Part;

pub(super) const RULE: Rule = Rule {
    id: "launch-bound",
    family: SERIALIZATION,
    summary: "The GPU finishes kernels faster than the host can launch them.",
    explanation: "A launch costs the host a few microseconds, and a framework's dispatch tens. Kernels shorter than \
                  that leave the GPU idle between them. unstall looks for runs of eight or more launches, with no \
                  wait and no long pause among them, in which the GPU mostly had nothing queued. It tells apart a \
                  PyTorch optimizer that goes through its parameters one by one, many small copies, and the rest. The \
                  saving is a range: from a program that the profiler has slowed 1.8 times, to the recorded one with \
                  its kernels back to back. Findings are ranked by the lower end, and lower still while readbacks \
                  inside the step rule a CUDA graph out.",
    fix: "Issue fewer, larger pieces of work: a fused optimizer, one copy for many, `jax.jit`, or a CUDA graph.",
    ignore_when: "Shapes or control flow change from step to step.",
    role: Role::Slowdown,
    find: Find::Whole(find),
};

const MIN_BURST: u32 = 8;

fn find(scope: &Scope, frames: &Frames) -> PolarsResult<Vec<Candidate>> {
    let starved = || col("found_gpu_idle");
    let starving = (frames.bursts.clone())
        .filter(starved().gt_eq(lit(MIN_BURST)).and(starved().gt_eq(col("launches") / lit(3u32))))
        .select([col("first"), col("calls")]);
    let calls = |burst: &Row| Ok(scope.timeline.calls_of_burst(burst.get("first")?, burst.get("calls")?));
    let bursts = rows(starving)?.par_iter().map(calls).collect::<PolarsResult<Vec<_>>>()?;
    let by_part = grouped(parts::split(&scope.timeline, &bursts), |&(part, _)| part);
    let of_part = |stretches: &Vec<(Part, &[CallId])>| {
        describe(scope, stretches[0].0, &stretches.iter().map(|&(_, calls)| calls).collect::<Vec<_>>())
    };
    Ok(by_part.par_iter().filter_map(of_part).collect())
}

/// The title and the fix, and whether that fix must wait for others.
fn advice(scope: &Scope, part: Part, ranges: &str) -> (&'static str, String, Standing) {
    const KERNELS: &str = "the GPU drains faster than the host launches";
    let waits = if part == Part::Rest { parts::waits_inside_a_step(scope) } else { 0 };
    match (part, scope.timeline.framework) {
        (Part::Optimizer, _) => (
            "the optimizer launches small kernels for one parameter after another",
            "create the optimizer with fused=True, or with foreach=True if it has no fused form".to_owned(),
            Standing::Usual,
        ),
        (Part::Copies, PyTorch) if ranges.contains("DistributedDataParallel") || ranges.contains("ddp.reducer") => (
            "DistributedDataParallel copies buffers and gradients one by one",
            "pass it gradient_as_bucket_view=True, and forward_sync_buffers=False (before PyTorch 2.13, \
             broadcast_buffers=False) if each rank may keep its own buffers"
                .to_owned(),
            Standing::Usual,
        ),
        (Part::Copies, _) => (
            "many small copies cost more in calls than in transfer",
            scope.advice(
                "gather the pieces in one pinned buffer, and copy that with one call",
                &[(PyTorch, "torch.stack or torch.cat the pieces first, and move them with one .to()")],
            ),
            Standing::Usual,
        ),
        (_, Jax) => (
            "JAX dispatches operations one by one",
            "put the whole step under one jax.jit, the optimizer's update too; or the loop itself, with lax.scan. \
             Python in it runs only once, so pass state and random keys as arguments"
                .to_owned(),
            Standing::Usual,
        ),
        _ if waits > 0 => {
            let meanwhile = scope.advice(
                "fuse the kernels",
                &[(PyTorch, "use larger batches, or torch.compile, which fuses the kernels between them")],
            );
            let waits = if waits == 1 {
                "readback or blocking copy".to_owned()
            } else {
                format!("{} readbacks or blocking copies", number(waits as u64))
            };
            (
                KERNELS,
                format!(
                    "first remove the {waits} in each step, as no CUDA graph can hold a wait; until then, {meanwhile}"
                ),
                Standing::Blocked,
            )
        }
        _ => {
            let others = [
                (
                    PyTorch,
                    "replay the step as a CUDA graph, with torch.compile(mode=\"reduce-overhead\") or \
                     torch.cuda.graph; that needs fixed shapes, so a decode loop needs a static KV cache. Each replay \
                     overwrites its outputs, so clone those that you keep. Or use larger batches",
                ),
                (
                    CuPy,
                    "fuse the operations with cupy.fuse, or capture them with Stream.begin_capture and keep the \
                        arrays that they use alive",
                ),
            ];
            let cuda =
                "capture the sequence in a CUDA graph (cudaStreamBeginCapture) and launch that, or fuse the kernels";
            (KERNELS, scope.advice(cuda, &others), Standing::Usual)
        }
    }
}

/// As one copy, many pieces take only the time of their bytes.
fn fixed_costs(timeline: &Timeline, part: Part, nodes: &[CallId]) -> Vec<Trim> {
    let trim = |&call: &CallId| {
        let op = timeline.calls[call].op.filter(|&op| timeline.shape(op).kind == Kind::Copy)?;
        let transfer = timeline.shape(op).bytes as f64 / bus_rate(timeline.device(op));
        Some(Trim { work: timeline.duration(op) - transfer as i64, ..Trim::of(call) })
    };
    nodes.iter().filter(|_| part == Part::Copies).filter_map(trim).collect()
}

fn describe(scope: &Scope, part: Part, runs: &[&[CallId]]) -> Option<Candidate> {
    let timeline = &*scope.timeline;
    let typical = runs.iter().skip(runs.len() / 2).take(100).max_by_key(|run| run.len())?;
    let ops = runs.iter().copied().flatten().filter_map(|&call| timeline.calls[call].op);
    let (nodes, (count, running)) = rayon::join(
        || distinct(runs.iter().map(|run| &run[1..]).collect::<Vec<_>>().concat()),
        || ops.fold((0, 0), |(count, sum), op| (count + 1, sum + timeline.duration(op))),
    );
    let span =
        |run: &[CallId]| Span::new(timeline.calls[run[0]].span.start, timeline.calls[run[run.len() - 1]].span.end);
    let launching: i64 = runs.iter().map(|run| span(run).length()).sum();
    let sampled = || nodes.iter().copied().step_by(nodes.len().div_ceil(10_000) | 1);
    let mut sites = grouped(sampled(), |&call| timeline.calls[call].site);
    sites.sort_by_key(|calls| Reverse(calls.len()));
    let noun = if part == Part::Copies { "copy" } else { "launch" };
    let mut evidence = vec![format!(
        "{} come one every {} on average, and their work takes {} each, so the GPU waits for the next",
        counted(count, noun),
        time(launching.checked_div(count as i64)?),
        time(running / count as i64)
    )];
    let backward =
        sampled().filter(|&call| timeline.threads[timeline.calls[call].thread].name.starts_with("pt_autograd")).count();
    evidence.extend((backward > 0).then(|| {
        format!("{} of them are the backward pass", percent(share(backward as i64, sampled().count() as i64)))
    }));
    let shown = &typical[typical.len().saturating_sub(24) / 2..][..typical.len().min(24)];
    let (title, fix, standing) = advice(scope, part, timeline.places[timeline.calls[sites[0][0]].site].path());
    let mut assumes = vec![
        "the profiler inflates this part, as it makes each launch slower; the range's lower end allows for that"
            .to_owned(),
    ];
    assumes.extend((part == Part::Rest).then(|| {
        "the sequence and its shapes are the same each time, and the host does nothing else between the launches"
            .to_owned()
    }));
    Some(Candidate {
        title: title.to_owned(),
        evidence,
        fix,
        assumes,
        confidence: Confidence::Medium,
        count,
        sites: sites.iter().map(|calls| timeline.calls[calls[0]].site).collect(),
        worth: Worth::Priced {
            size: launching - running,
            cautious: Some(vec![Edit::Graph { calls: nodes.clone(), back_to_back: part == Part::Copies }]),
            edits: vec![
                Edit::Trim(fixed_costs(timeline, part, &nodes)),
                Edit::Graph { calls: nodes, back_to_back: true },
            ],
            is_lower_bound: false,
        },
        standing,
        dispatch: launching,
        example: Some(Example::of_call(shown[0], span(shown))),
        ..Candidate::default()
    })
}

#[cfg(test)]
mod tests {
    use crate::testing::{check, rounds};

    /// 500 launches take 10 each, and their kernels 2.
    #[test]
    fn kernels_are_shorter_than_their_launches() {
        check!(rounds(500, |t, _| t.launch("step", 2)), @"
        slow, 5.0 ms
        warning[launch-bound] ×500, saves 4.0 ms
        ");
    }

    #[test]
    fn kernels_that_outlast_their_launches_keep_the_gpu_busy() {
        check!(rounds(500, |t, _| t.launch("step", 12)), @"healthy, 6.0 ms");
    }
}
