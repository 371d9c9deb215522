use polars::prelude::{PolarsResult, col, lit};
use unstall_ingest::NONE;

use super::{Find, Rule, SERIALIZATION};
use crate::api::Class;
use crate::candidate::{Candidate, Example, Worth};
use crate::replay::Edit;
use crate::report::Confidence;
use crate::scope::{Scope, grouped, indexes};
use crate::timeline::Cause;
use crate::timeline::Framework::{CuPy, Jax, PyTorch};
use crate::units::{counted, time};

pub(super) const RULE: Rule = Rule {
    id: "launch-bound",
    family: SERIALIZATION,
    summary: "The GPU finishes kernels faster than the host can launch them.",
    explanation: "A launch costs the host a few microseconds, and a framework's dispatch tens. Kernels shorter than \
        that leave the GPU idle between them. unstall looks for runs of eight or more launches, with no wait and no \
        long pause among them, in which the GPU mostly had nothing queued. The saving is that of launching each run \
        as one CUDA graph; it is a range because the gaps between a graph's kernels are not known beforehand.",
    fix: "Capture the run in a CUDA graph, fuse the kernels, or give each more work.",
    ignore_when: "Shapes or control flow change from step to step. The profiler also makes each launch slower, so \
        the gain without it is smaller.",
    find: Find::Whole(find),
};

const MIN_RUN: usize = 8;

/// Runs of launches from one thread that starved the GPU.
fn starved_runs(scope: &Scope) -> Vec<Vec<u32>> {
    let timeline = scope.timeline;
    let longest_pause = timeline.framework.longest_dispatch();
    let mut open: Vec<Vec<u32>> = vec![Vec::new(); timeline.trace.threads.len()];
    let mut runs = Vec::new();
    let mut close = |run: &mut Vec<u32>| {
        let ops = run.iter().filter_map(|&call| timeline.op_of(call));
        if run.len() >= MIN_RUN
            && ops.filter(|&op| timeline.caused_by(op, Cause::Launch)).count() >= MIN_RUN.max(run.len() / 3)
        {
            runs.push(run.clone());
        }
        run.clear();
    };
    let mut waits = timeline.waits.call.iter().skip_while(|&&call| call < scope.window.calls.start).peekable();
    for call in scope.window.calls.clone() {
        let (run, class) = (&mut open[timeline.calls.thread[call as usize] as usize], timeline.class(call));
        let is_plain = waits.next_if_eq(&&call).is_none() && !timeline.rare.loads.contains(&call);
        let is_node = matches!(class, Class::Launch | Class::AsyncCopy | Class::Memset)
            && timeline.calls.op[call as usize] != NONE;
        let fits = is_plain && (is_node || matches!(class, Class::Record | Class::WaitEvent));
        if !fits
            || run.last().is_some_and(|&last| timeline.call_span(call).0 - timeline.call_span(last).1 > longest_pause)
        {
            close(run);
        }
        run.extend(fits.then_some(call));
    }
    open.iter_mut().for_each(close);
    runs.sort_unstable_by_key(|run| run[0]);
    runs
}

fn find(scope: &Scope) -> PolarsResult<Vec<Candidate>> {
    let timeline = scope.timeline;
    let starved =
        scope.work(col("cause").eq(lit(Cause::Launch as u32))).select([col("cause").len().alias("count")]).collect()?;
    if indexes(&starved, "count")?.iter().all(|&count| (count as usize) < MIN_RUN) {
        return Ok(Vec::new());
    }
    let runs = starved_runs(scope);
    let Some(typical) = runs.iter().skip(runs.len() / 2).take(100).max_by_key(|run| run.len()) else {
        return Ok(Vec::new());
    };
    let mut nodes: Vec<u32> = runs.iter().flat_map(|run| &run[1..]).copied().collect();
    nodes.sort_unstable();
    let span = |run: &[u32]| (timeline.call_span(run[0]).0, timeline.call_span(run[run.len() - 1]).1);
    let launching: i64 = runs.iter().map(|run| span(run).1 - span(run).0).sum();
    let (count, running) = runs
        .iter()
        .flatten()
        .filter_map(|&call| timeline.op_of(call))
        .fold((0, 0), |(count, sum), op| (count + 1, sum + timeline.duration(op)));
    let mut sites =
        grouped(nodes.iter().copied().step_by(nodes.len().div_ceil(10_000)), |call| timeline.calls.site[call as usize]);
    sites.sort_by_key(|calls| std::cmp::Reverse(calls.len()));
    let shown = &typical[typical.len().saturating_sub(24) / 2..][..typical.len().min(24)];
    Ok(vec![Candidate {
        title: "the GPU drains faster than the host launches".to_owned(),
        evidence: vec![format!(
            "{} come one every {} on average, and their work takes {} each, so the GPU waits for the next",
            counted(count, "launch"), time(launching / count as i64), time(running / count as i64)
        )],
        fix: scope.advice(
            "capture the sequence in a CUDA graph (cudaStreamBeginCapture) and launch that, or fuse the kernels",
            &[
                (PyTorch, "use torch.compile(mode=\"reduce-overhead\") or torch.cuda.graph with static shapes, or larger batches"),
                (Jax, "put the whole step, or the loop itself (lax.scan), under one jax.jit"),
                (CuPy, "fuse the operations with cupy.fuse, or capture them with Stream.begin_capture"),
            ],
        ),
        assumes: vec![
            "the sequence and its shapes are the same each time, and the host does nothing else between the launches".to_owned(),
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
        sites: sites.iter().map(|calls| timeline.calls.site[calls[0] as usize]).collect(),
        example: Some(Example { call: shown[0], stretch: span(shown), arrow: None, open: Vec::new() }),
        ..Candidate::default()
    }])
}
