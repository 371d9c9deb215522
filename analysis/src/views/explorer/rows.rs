//! Which calls, work, ranges and sampled functions lie in a stretch.

use crate::base::{ActivityId, CallId, Id, MS, OpId, Span, ThreadId};
use crate::ranking::Scope;
use crate::timeline::Timeline;

/// A sample stands for the time halfway to its neighbours, but for no more than this on each side.
const REACH: i64 = 15 * MS;

/// Each by its start. Ranges go by their row.
pub(super) struct Rows {
    pub calls: Vec<CallId>,
    pub ops: Vec<OpId>,
    pub ranges: Vec<usize>,
    pub functions: Vec<(ThreadId, ActivityId, Span)>,
}

impl Rows {
    pub(super) fn of(scope: &Scope, span: Span) -> Self {
        let timeline = &*scope.timeline;
        let seen = [scope.model.reach.first_alive(span.start), timeline.op_reach.first_alive(span.start), 0];
        Sweep { seen, ..Sweep::new(timeline) }.advance(span)
    }
}

/// The samples of the threads that make CUDA calls.
fn sampled(timeline: &Timeline, span: Span) -> impl Iterator<Item = (ThreadId, &[(i64, ActivityId)])> {
    let threads = timeline.call_census.by_thread.entries().filter(|(_, made)| made.is_some());
    threads.filter(|_| !timeline.samples.is_empty()).map(move |(thread, _)| (thread, timeline.moments(thread, span)))
}

/// Runs of samples at one place, cut to a span.
fn functions(timeline: &Timeline, span: Span) -> Vec<(ThreadId, ActivityId, Span)> {
    let mut runs = Vec::new();
    for (thread, moments) in sampled(timeline, Span::new(span.start - 2 * REACH, span.end + 2 * REACH)) {
        for (at, &(time, activity)) in moments.iter().enumerate() {
            let towards = |other: usize| {
                moments.get(other).map_or(time, |&(then, _)| time + ((then - time) / 2).clamp(-REACH, REACH))
            };
            let own = Span::new(towards(at.wrapping_sub(1)).max(span.start), towards(at + 1).min(span.end));
            runs.extend(
                (own.length() > 0 && timeline.activity(activity).stack.is_some()).then_some((thread, activity, own)),
            );
        }
    }
    let place = |activity: ActivityId| (timeline.activity(activity).site, timeline.activity(activity).stage);
    runs.dedup_by(|next, run| {
        let joins = run.0 == next.0 && place(run.1) == place(next.1) && next.2.start <= run.2.end + 1;
        run.2.end = if joins { next.2.end } else { run.2.end };
        joins
    });
    runs
}

/// How many of each kind start before an instant.
fn started(timeline: &Timeline, time: i64) -> [usize; 3] {
    [
        timeline.calls.partition_point(|call| call.span.start < time),
        timeline.ops.partition_point(|op| op.span.start < time),
        timeline.ranges_before(time),
    ]
}

/// How many start in a span.
pub(super) fn count(timeline: &Timeline, span: Span) -> usize {
    let samples: usize = sampled(timeline, span).map(|(_, moments)| moments.len()).sum();
    samples + started(timeline, span.end).iter().sum::<usize>() - started(timeline, span.start).iter().sum::<usize>()
}

/// The ranges that can be seen with all of a span in view.
pub(super) fn long_ranges(timeline: &Timeline, span: Span) -> Rows {
    let long = timeline.ranges().enumerate().filter(|(_, range)| range.span.overlap(span) > span.length() / 300);
    Rows {
        calls: Vec::new(),
        ops: Vec::new(),
        ranges: long.map(|(row, _)| row).take(4000).collect(),
        functions: Vec::new(),
    }
}

/// A span's ends, and between them an instant after every `size` rows.
pub(super) fn cuts(timeline: &Timeline, span: Span, size: usize) -> Vec<i64> {
    let next = |&start: &i64| {
        let (mut low, mut high) = (start, span.end);
        while high - low > 1 {
            let middle = low.midpoint(high);
            *(if count(timeline, Span::new(start, middle)) < size { &mut low } else { &mut high }) = middle;
        }
        (start < span.end).then_some(high)
    };
    std::iter::successors(Some(span.start), next).collect()
}

/// Goes through spans in order, and looks at each row once.
pub(super) struct Sweep<'a> {
    timeline: &'a Timeline,
    seen: [usize; 3],
    alive: [Vec<usize>; 3],
}

impl<'a> Sweep<'a> {
    pub(super) fn new(timeline: &'a Timeline) -> Self {
        Self { timeline, seen: [0; 3], alive: Default::default() }
    }

    pub(super) fn advance(&mut self, span: Span) -> Rows {
        fn update(alive: &mut Vec<usize>, new: std::ops::Range<usize>, lasts: impl Fn(usize) -> bool) -> &[usize] {
            alive.retain(|&row| lasts(row));
            alive.extend(new.filter(|&row| lasts(row)));
            alive
        }
        let (timeline, to) = (self.timeline, started(self.timeline, span.end));
        let (from, [calls, ops, ranges]) = (std::mem::replace(&mut self.seen, to), &mut self.alive);
        let calls = update(calls, from[0]..to[0], |row| timeline.calls[CallId::new(row)].span.end > span.start);
        let ops = update(ops, from[1]..to[1], |row| timeline.ops[OpId::new(row)].span.end > span.start);
        let ranges = update(ranges, from[2]..to[2], |row| timeline.range(row).span.end > span.start);
        Rows {
            calls: calls.iter().copied().map(Id::new).collect(),
            ops: ops.iter().copied().map(Id::new).collect(),
            ranges: ranges.to_vec(),
            functions: functions(timeline, span),
        }
    }
}
