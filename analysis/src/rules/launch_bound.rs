use polars::prelude::{PolarsResult, col, len, lit};

use super::rule::{Find, Rule, SERIALIZATION};
use crate::candidate::{Candidate, Example, Worth};
use crate::frame::rows;
use crate::ids::{CallId, distinct, grouped};
use crate::intervals::Span;
use crate::replay::Edit;
use crate::report::{Confidence, Role};
use crate::scope::Scope;
use crate::timeline::Framework::{CuPy, Jax, PyTorch};
use crate::timeline::frames::Frames;
use crate::units::{counted, time};

pub(super) const RULE: Rule = Rule {
    id: "launch-bound",
    family: SERIALIZATION,
    summary: "The GPU finishes kernels faster than the host can launch them.",
    explanation: "A launch costs the host a few microseconds, and a framework's dispatch tens. Kernels shorter than \
                  that leave the GPU idle between them. unstall looks for runs of eight or more launches, with no \
                  wait and no long pause among them, in which the GPU mostly had nothing queued. The saving is that \
                  of launching each run as one CUDA graph; it is a range because the gaps between a graph's kernels \
                  are not known beforehand.",
    fix: "Capture the run in a CUDA graph, fuse the kernels, or give each more work.",
    ignore_when: "Shapes or control flow change from step to step. The profiler also makes each launch slower, so the \
                  gain without it is smaller.",
    role: Role::Slowdown,
    find: Find::Whole(find),
};

const MIN_BURST: u32 = 8;

fn find(scope: &Scope, frames: &Frames) -> PolarsResult<Vec<Candidate>> {
    let starved = col("found_gpu_idle").sum();
    let starving = (frames.calls.clone())
        .group_by([col("burst")])
        .agg([col("call"), len().alias("calls"), starved.alias("starved")])
        .filter(col("burst").is_not_null().and(col("starved").gt_eq(lit(MIN_BURST))))
        .filter(col("starved").gt_eq(col("calls") / lit(3u32)))
        .sort(["burst"], Default::default());
    let bursts = rows(starving)?.iter().map(|burst| burst.get("call")).collect::<PolarsResult<Vec<_>>>()?;
    Ok(describe(scope, &bursts).into_iter().collect())
}

fn describe(scope: &Scope, bursts: &[Vec<CallId>]) -> Option<Candidate> {
    let timeline = &*scope.timeline;
    let typical = bursts.iter().skip(bursts.len() / 2).take(100).max_by_key(|burst| burst.len())?;
    let nodes = distinct(bursts.iter().flat_map(|burst| &burst[1..]).copied());
    let start = |call: CallId| timeline.calls[call].span.start;
    let span = |burst: &[CallId]| Span::new(start(burst[0]), timeline.calls[burst[burst.len() - 1]].span.end);
    let launching: i64 = bursts.iter().map(|burst| span(burst).length()).sum();
    let ops = bursts.iter().flatten().filter_map(|&call| timeline.calls[call].op);
    let (count, running) = ops.fold((0, 0), |(count, sum), op| (count + 1, sum + timeline.duration(op)));
    let sampled = nodes.iter().copied().step_by(nodes.len().div_ceil(10_000));
    let mut sites = grouped(sampled, |&call| timeline.calls[call].site);
    sites.sort_by_key(|calls| std::cmp::Reverse(calls.len()));
    let shown = &typical[typical.len().saturating_sub(24) / 2..][..typical.len().min(24)];
    Some(Candidate {
        title: "the GPU drains faster than the host launches".to_owned(),
        evidence: vec![format!(
            "{} come one every {} on average, and their work takes {} each, so the GPU waits for the next",
            counted(count, "launch"),
            time(launching / count as i64),
            time(running / count as i64)
        )],
        fix: scope.advice(
            "capture the sequence in a CUDA graph (cudaStreamBeginCapture) and launch that, or fuse the kernels",
            &[
                (
                    PyTorch,
                    "use torch.compile(mode=\"reduce-overhead\") or torch.cuda.graph with static shapes, or larger \
                     batches",
                ),
                (Jax, "put the whole step, or the loop itself (lax.scan), under one jax.jit"),
                (CuPy, "fuse the operations with cupy.fuse, or capture them with Stream.begin_capture"),
            ],
        ),
        assumes: vec![
            "the sequence and its shapes are the same each time, and the host does nothing else between the launches"
                .to_owned(),
            "launches cost as much without the profiler; they are usually cheaper, and the gain smaller".to_owned(),
        ],
        confidence: Confidence::Medium,
        count,
        worth: Worth::Priced {
            size: launching - running,
            cautious: Some(vec![Edit::Graph { calls: nodes.clone(), back_to_back: false }]),
            edits: vec![Edit::Graph { calls: nodes, back_to_back: true }],
            is_lower_bound: false,
        },
        sites: sites.iter().map(|calls| timeline.calls[calls[0]].site).collect(),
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
