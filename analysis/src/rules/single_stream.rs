use polars::prelude::{DataType, IntoLazy, PolarsResult, col, len, lit};
use rustc_hash::FxHashSet;
use unstall_ingest::{Class, Kind};

use crate::account::Claim;
use crate::base::{
    CallId, Id, Ids, OpId, REAL_SHARE, REPEATED, Row, Span, StreamId, counted, grouped, ids_in, is, is_any, percent,
    rows, time,
};
use crate::diagnosis::{Diagnosis, Example, Fault, Method, Rule, SERIALIZATION, View, Words, Worth};
use crate::replay::{Edit, Split};
use crate::report::{Confidence, Role};
use crate::timeline::{ENGINE_BYTES, Timeline, Trigger};

pub(super) const RULE: Rule = Rule {
    id: "single-stream",
    family: SERIALIZATION,
    summary: "Work that could overlap is queued on one stream.",
    explanation: "A GPU can upload, compute and download at once, and run small kernels side by side, but only from \
                  different streams. unstall reports two cases: async copies of pinned memory that take a tenth or \
                  more of a stream's time, between its kernels; and threads that launch into one stream at the same \
                  time. Threads that take turns, such as PyTorch's forward and backward threads, are not reported. \
                  For copies, the replay keeps the kernels in order and moves only the copies.",
    fix: "Give the copies streams of their own, tied to the kernels by events, or give each thread its own stream.",
    ignore_when: "Each upload depends on the download before it, or the threads' kernels depend on each other.",
    role: Role::Slowdown,
    methods: &[Method::Rows(copies_between_kernels), Method::Rows(threads_at_once)],
};

enum Shared {
    /// Their time, and its share of the stream's.
    ByCopies(i64, f64),
    ByThreads(usize),
}

/// Work from the middle of a sorted list, so that the picture shows a few rounds.
fn example(timeline: &Timeline, ops: &[OpId], rounds: usize) -> Example {
    let first = ops.len().saturating_sub(rounds) / 2;
    let last = ops[(first + rounds).min(ops.len()) - 1];
    Example::of_op(
        timeline,
        ops[first],
        Span::new(timeline.ops[ops[first]].span.start, timeline.ops[last].span.end),
        None,
    )
}

fn copies_between_kernels(view: &View) -> PolarsResult<Vec<Diagnosis>> {
    let movable = (view.frames.transfers.clone())
        .filter(col("bytes").gt(lit(ENGINE_BYTES as i64)))
        .filter(is(Class::AsyncCopy).and(col("pageable").or(col("in_exchange")).not()))
        .sort(["op"], Default::default())
        .group_by_stable([col("stream")])
        .agg([col("op"), col("gpu_time").sum().alias("copying")])
        .collect()?;
    if movable.height() == 0 {
        return Ok(Vec::new());
    }
    let kernels = view.frames.work.clone().filter(is_any([Kind::Kernel, Kind::Graph]));
    let computing = kernels.group_by([col("stream")]).agg([col("duration").sum().alias("computing")]);
    let busy = || col("copying") + col("computing");
    let part = || col("copying").cast(DataType::Float64) / busy();
    // A stream among several that already overlap is part of a pipeline.
    let is_alone = (lit(3) * busy() / lit(2)).gt(lit(view.account.busy()));
    let streams = (movable.lazy())
        .inner_join(computing, col("stream"), col("stream"))
        .filter(part().gt_eq(lit(REAL_SHARE)).and(part().lt_eq(lit(1.0 - REAL_SHARE))))
        .filter(is_alone.and(busy().gt_eq(lit(view.window.length() / 20))))
        .with_column(part().alias("part"));
    let found = rows(streams)?.iter().map(|stream| diagnose_copies(view, stream)).collect::<PolarsResult<Vec<_>>>()?;
    let mut found: Vec<Diagnosis> =
        found.into_iter().filter(|found| alternates(view.timeline, &found.claim.ops)).collect();
    found.sort_by_key(|found| found.claim.ops[0]);
    Ok(found)
}

/// Whether other work comes between the copies of a stream, time after time.
fn alternates(timeline: &Timeline, copies: &[OpId]) -> bool {
    let stream = timeline.ops[copies[0]].stream;
    let is_other_work = |op: OpId| timeline.ops[op].stream == stream && timeline.shape(op).kind != Kind::Copy;
    let has_work_between = |pair: &&[OpId]| Ids::new(pair[0].index()..pair[1].index()).iter().any(is_other_work);
    copies.windows(2).filter(has_work_between).nth(REPEATED - 1).is_some()
}

fn diagnose_copies(view: &View, found: &Row) -> PolarsResult<Diagnosis> {
    let (copies, copying): (Vec<OpId>, i64) = (found.get("op")?, found.get("copying")?);
    Ok(Diagnosis {
        confidence: Confidence::Medium,
        worth: Worth::priced(copying, vec![Edit::Split(found.get("stream")?, Split::Copies)]),
        example: Some(example(view.timeline, &copies, 8)),
        ..Diagnosis::of_work(view, copies, Shared::ByCopies(copying, found.get("part")?))
    })
}

const NEIGHBOURS: usize = 64;

/// One thread's launches into one stream.
struct Feeder {
    stream: StreamId,
    first: CallId,
    last: CallId,
}

fn threads_at_once(view: &View) -> PolarsResult<Vec<Diagnosis>> {
    let timeline = view.timeline;
    let thread_of = |call: CallId| timeline.calls[call].thread;
    if timeline.threads_during(view.window.calls) < 2 {
        return Ok(Vec::new());
    }
    let feeders = (view.frames.calls.clone())
        .filter(is_any([Class::Launch, Class::GraphLaunch]).and(col("stream").is_not_null()))
        .group_by([col("stream"), col("thread")])
        .agg([col("call").min().alias("first"), col("call").max().alias("last"), len().alias("launches")])
        .filter(col("launches").gt_eq(lit(REPEATED as u32)))
        .sort(["first"], Default::default());
    let read = |row: &Row| Ok(Feeder { stream: row.get("stream")?, first: row.get("first")?, last: row.get("last")? });
    let feeders = rows(feeders)?.iter().map(read).collect::<PolarsResult<Vec<_>>>()?;

    // The workers of a pool run one line, and seem to wake each other, as they start together or share Python's lock.
    let by_line = grouped(&feeders, |feeder| (feeder.stream, timeline.calls[feeder.last].site));
    let is_pool = |alike: &&Vec<&Feeder>| {
        alike.len() >= REPEATED && timeline.places[timeline.calls[alike[0].last].site].is_exact()
    };
    let pooled: FxHashSet<_> = by_line.iter().filter(is_pool).flatten().map(|feeder| thread_of(feeder.first)).collect();
    // Any other thread that another wakes, other than by starting it, takes turns with it.
    let woken = timeline.wakeups.iter().filter(|(call, _)| timeline.calls[**call].previous.is_some());
    let pairs = woken.map(|(&call, wakeup)| (thread_of(call), thread_of(wakeup.by)));
    let pairs = pairs.filter(|(a, b)| !pooled.contains(a) || !pooled.contains(b));
    let in_turn: FxHashSet<_> = pairs.flat_map(|(a, b)| [(a, b), (b, a)]).collect();
    // The later thread starts while the earlier one's launches are still queued.
    let are_rivals = |a: &Feeder, b: &Feeder| {
        let (earlier, later) = if a.first < b.first { (a, b) } else { (b, a) };
        a.first != b.first
            && !in_turn.contains(&(thread_of(a.first), thread_of(b.first)))
            && timeline.work_span(earlier.last).is_some_and(|work| timeline.calls[later.first].span.start < work.start)
    };
    // Where the shared stream is the default one and fences the threads' own, that is the cause.
    let fenced: Vec<StreamId> =
        ids_in(view.frames.held_back.clone().filter(is(Trigger::Fence).and(col("on_default_stream"))), "stream")?;
    let diagnose = |feeders: Vec<Feeder>| {
        if fenced.iter().filter(|&&stream| stream == feeders[0].stream).count() >= REPEATED {
            return None;
        }
        // They are sorted by their first launches, and a stream runs its work in order, so rivals lie close together.
        let near = |at: usize| &feeders[at.saturating_sub(NEIGHBOURS)..feeders.len().min(at + NEIGHBOURS)];
        let has_rival = |&at: &usize| near(at).iter().any(|other| are_rivals(&feeders[at], other));
        let rivals: Vec<&Feeder> = (0..feeders.len()).filter(has_rival).map(|at| &feeders[at]).collect();
        // Threads may be started anew in each step.
        let middle = *rivals.get(rivals.len() / 2)?;
        let at_once = 1 + rivals.iter().filter(|other| are_rivals(middle, other)).count();
        diagnose_threads(view, feeders[0].stream, at_once.max(2))
    };
    Ok(grouped(feeders, |feeder| feeder.stream).into_iter().filter_map(diagnose).collect())
}

fn diagnose_threads(view: &View, stream: StreamId, rivals: usize) -> Option<Diagnosis> {
    let timeline = view.timeline;
    let ops: Vec<OpId> = timeline.ops_in(view.window.span).filter(|&op| timeline.ops[op].stream == stream).collect();

    (!ops.is_empty()).then(|| Diagnosis {
        worth: Worth::priced(
            ops.iter().map(|&op| timeline.duration(op)).sum(),
            vec![Edit::Split(stream, Split::Threads)],
        ),
        example: Some(example(timeline, &ops, 120)),
        ..Diagnosis::of_work(view, ops, Shared::ByThreads(rivals))
    })
}

impl Fault for Shared {
    fn tell(&self, &View { timeline, .. }: &View, Claim { ops, .. }: &Claim) -> Words {
        let (stream, copies) = (timeline.stream_of(ops[0]), counted(ops.len(), "async copy"));
        match *self {
            Self::ByCopies(copying, part) => Words::titled("copies and kernels take turns on one stream")
                .because(format!("{copies} take {}, {} of the time of {stream}; its kernels wait meanwhile, although the GPU could do both", time(copying), percent(part)))
                .case("copies")
                .assuming("the chunks are independent, and there is device memory for several at once"),
            Self::ByThreads(rivals) => Words::titled(format!("{rivals} threads launch into one stream"))
                .because(format!("they feed {stream} at the same time, and it runs their work ({}) one piece after another", timeline.op_names(ops.clone())))
                .case("threads")
                .assuming("the threads' work is independent"),
        }
    }
}

#[cfg(test)]
mod tests {
    use unstall_ingest::Direction::Upload;

    use crate::testing::{check, rounds};

    /// Nine of the ten uploads of 500 could.
    #[test]
    fn uploads_could_run_beside_the_kernels() {
        check!(rounds(10, |t, _| t.copy_async(Upload, 1 << 24, 500).launch("step", 1000)), @"
        slow, 15 ms
        warning[single-stream] ×10, saves 4.5 ms
        ");
    }

    #[test]
    fn short_uploads_are_not_worth_a_stream() {
        check!(rounds(10, |t, _| t.copy_async(Upload, 1 << 20, 50).launch("step", 1000)), @"healthy, 10 ms");
    }
}
