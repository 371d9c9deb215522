use polars::prelude::{PolarsResult, col, lit};
use unstall_ingest::{Direction, Kind};

use super::{Find, Rule, SERIALIZATION};
use crate::api::Class;
use crate::candidate::{Candidate, Example, REPEATED, Worth};
use crate::replay::{Edit, Split};
use crate::report::Confidence;
use crate::scope::{Scope, class_in, grouped, has, indexes, select};
use crate::timeline::Framework::PyTorch;
use crate::timeline::Timeline;
use crate::units::{counted, percent, share, time};

pub(super) const RULE: Rule = Rule {
    id: "single-stream",
    family: SERIALIZATION,
    summary: "Work that could overlap is queued on one stream.",
    explanation: "A GPU can upload, compute and download at once, and run small kernels side by side, but only from \
        different streams. unstall reports two cases: async copies of pinned memory that take a tenth or more of a \
        stream's time, between its kernels; and threads that launch into one stream at the same time. Threads that \
        take turns, such as PyTorch's forward and backward threads, are not reported. For copies, the replay keeps \
        the kernels in order and moves only the copies.",
    fix: "Give the copies streams of their own, tied to the kernels by events, or give each thread its own stream.",
    ignore_when: "Each upload depends on the download before it, or the threads' kernels depend on each other.",
    find: Find::Whole(|scope| Ok(copies_between_kernels(scope)?.into_iter().chain(threads_at_once(scope)?).collect())),
};

/// Copies, and kernels too, must take this share of a stream's time.
const REAL_SHARE: f64 = 0.1;

/// Work from the middle of a sorted list, so that the picture shows a few rounds.
fn example(timeline: &Timeline, ops: &[u32], rounds: usize) -> Example {
    let first = ops.len().saturating_sub(rounds) / 2;
    let last = ops[(first + rounds).min(ops.len()) - 1];
    Example::of_op(timeline, ops[first], (timeline.op_span(ops[first]).0, timeline.op_span(last).1), None)
}

fn copies_between_kernels(scope: &Scope) -> PolarsResult<Vec<Candidate>> {
    let timeline = scope.timeline;
    let is_movable = |&op: &u32| {
        let shape = timeline.shape(op);
        matches!(shape.direction, Direction::Upload | Direction::Download) && !shape.pageable
    };
    let mut copies = select(scope.calls().filter(class_in(&[Class::AsyncCopy]).and(has("op"))), "op")?;
    copies.retain(is_movable);
    copies.sort_unstable();
    let stream_of = |op: u32| timeline.trace.work.stream[op as usize];
    let mut computing = vec![0; timeline.trace.streams.len()];
    for op in scope.window.ops(timeline).filter(|&op| matches!(timeline.shape(op).kind, Kind::Kernel | Kind::Graph)) {
        computing[stream_of(op) as usize] += timeline.duration(op);
    }
    let describe = |copies: Vec<u32>| {
        let (stream, copying) = (stream_of(copies[0]), copies.iter().map(|&op| timeline.duration(op)).sum::<i64>());
        let part = share(copying, copying + computing[stream as usize]);
        let is_between = |pair: &[u32]| {
            (pair[0]..pair[1]).any(|op| stream_of(op) == stream && timeline.shape(op).kind != Kind::Copy)
        };
        let is_busy = copying + computing[stream as usize] >= scope.window.length() / 20;
        // A stream among several that already overlap is part of a pipeline.
        let is_alone = scope.breakdown.busy()
            < 3 * (copying + computing[stream as usize]) / 2 * timeline.trace.devices.len() as i64;
        let is_real = (REAL_SHARE..=1.0 - REAL_SHARE).contains(&part) && is_busy && is_alone;
        (is_real && copies.windows(2).filter(|pair| is_between(pair)).nth(REPEATED - 1).is_some()).then(|| Candidate {
            title: "copies and kernels take turns on one stream".to_owned(),
            evidence: vec![format!(
                "{} take {}, {} of the time of {}; its kernels wait meanwhile, although the GPU could do both",
                counted(copies.len(), "async copy"), time(copying), percent(part), timeline.stream_name(stream)
            )],
            fix: scope.advice(
                "spread the chunks over three or four streams, or give uploads and downloads streams of their own, tied by events",
                &[(PyTorch, "prefetch the next batch on a second torch.cuda.Stream, and join it with wait_stream")],
            ),
            assumes: vec!["the chunks are independent, and there is device memory for several at once".to_owned()],
            confidence: Confidence::Medium,
            count: copies.len(),
            worth: Worth::priced(copying, vec![Edit::Split(stream, Split::Copies)]),
            example: Some(example(timeline, &copies, 8)),
            ops: copies,
            ..Candidate::default()
        })
    };
    Ok(grouped(copies, stream_of).into_iter().filter_map(describe).collect())
}

fn threads_at_once(scope: &Scope) -> PolarsResult<Vec<Candidate>> {
    let timeline = scope.timeline;
    let thread_of = |call: u32| timeline.calls.thread[call as usize];
    if scope.window.calls.clone().all(|call| thread_of(call) == thread_of(scope.window.calls.start)) {
        return Ok(Vec::new());
    }
    let launches = scope.calls().filter(class_in(&[Class::Launch, Class::GraphLaunch]).and(has("op")));
    let by_thread =
        [col("call").min().alias("first"), col("call").max().alias("last"), col("call").len().alias("launches")];
    let feeders = launches
        .group_by([col("stream"), col("thread")])
        .agg(by_thread)
        .filter(col("launches").gt_eq(lit(REPEATED as u32)));
    let feeders = feeders.sort(["first"], Default::default()).collect()?;
    let (firsts, lasts) = (indexes(&feeders, "first")?, indexes(&feeders, "last")?);
    // A thread that another wakes, other than by starting it, takes turns with it.
    let mut in_turn = rustc_hash::FxHashSet::default();
    for (&woken, wakeup) in
        timeline.wakeups.iter().filter(|(call, _)| timeline.previous[**call as usize] != unstall_ingest::NONE)
    {
        in_turn.extend([(thread_of(woken), thread_of(wakeup.by)), (thread_of(wakeup.by), thread_of(woken))]);
    }
    let describe = |feeders: Vec<u32>| {
        let span = |feeder: u32| (firsts[feeder as usize], lasts[feeder as usize]);
        // The later thread starts while the earlier one's launches are still queued.
        let is_rival = |a: u32, b: u32| {
            let ((first, last), (other, _)) = (span(a.min(b)), span(a.max(b)));
            !in_turn.contains(&(thread_of(first), thread_of(other)))
                && timeline.work_span(last).is_some_and(|(start, _)| timeline.call_span(other).0 < start)
        };
        let rivals = feeders.iter().filter(|&&a| feeders.iter().any(|&b| a != b && is_rival(a, b))).count();
        if rivals < 2 {
            return None;
        }
        let stream = timeline.calls.stream[span(feeders[0]).0 as usize];
        let ops: Vec<u32> =
            scope.window.ops(timeline).filter(|&op| timeline.trace.work.stream[op as usize] == stream).collect();
        let name = timeline.stream_name(stream);
        (!ops.is_empty()).then(|| Candidate {
            title: format!("{rivals} threads launch into one stream"),
            evidence: vec![format!(
                "they feed {name} at the same time, and it runs their work ({}) one piece after another",
                timeline.op_names(ops.iter().copied())
            )],
            fix: scope.advice(
                "give each thread its own stream, or compile with --default-stream per-thread",
                &[(PyTorch, "run each thread's work under `with torch.cuda.stream(torch.cuda.Stream())`")],
            ),
            assumes: vec!["the threads' work is independent".to_owned()],
            count: ops.len(),
            worth: Worth::priced(
                ops.iter().map(|&op| timeline.duration(op)).sum(),
                vec![Edit::Split(stream, Split::Threads)],
            ),
            example: Some(example(timeline, &ops, 120)),
            ..Candidate::default()
        })
    };
    Ok(grouped(0..firsts.len() as u32, |feeder| timeline.calls.stream[firsts[feeder as usize] as usize])
        .into_iter()
        .filter_map(describe)
        .collect())
}
