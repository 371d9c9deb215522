//! Fills the account: work first, and then each gap, by walking back through what the host did in it.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use unstall_ingest::{Class, Kind, OverheadKind};

use super::{Account, Entry, Subject};
use crate::base::{ActivityId, ById, CallId, Ids, Intervals, OpId, PauseId, ShapeId, Span};
use crate::libraries::is_collective;
use crate::report::{Cause, PortionKind};
use crate::steps::{Loop, Window};
use crate::timeline::{FirstUse, Pause, Stage, Timeline, Trigger};

/// Where work overlaps, the time goes to what computes, then to a collective, then to a copy; among equals, to the one
/// that began first.
fn busy(timeline: &Timeline, ops: &[OpId], causes: &ById<ShapeId, Cause>, window: Span) -> Vec<(Span, OpId)> {
    let mut placed: Vec<(Span, OpId)> = Vec::new();
    for level in [Cause::Kernel..=Cause::Graph, Cause::Collective..=Cause::Collective, Cause::Copy..=Cause::Copy] {
        let (mut earlier, mut reached) = (std::mem::take(&mut placed).into_iter().peekable(), window.start);
        for &op in ops.iter().filter(|&&op| level.contains(&causes[timeline.ops[op].shape])) {
            let span = timeline.ops[op].span.clip(window);
            while reached.max(span.start) < span.end {
                let start = reached.max(span.start);
                let piece = earlier.next_if(|(next, _)| next.start <= start).unwrap_or_else(|| {
                    (Span::new(start, earlier.peek().map_or(span.end, |(next, _)| next.start.min(span.end))), op)
                });
                reached = piece.0.end;
                placed.push(piece);
            }
        }
        placed.extend(earlier);
    }
    placed
}

struct Builder<'a> {
    timeline: &'a Timeline,
    profiler: Intervals,
    /// The instants between steps that this GPU has not passed.
    bounds: &'a [i64],
    rows: Vec<Entry>,
    pauses: ById<PauseId, Pause>,
    spent: Vec<(PauseId, ActivityId, i64)>,
    /// The start of each piece of a pause. One pause can span several gaps.
    known: FxHashMap<(CallId, i64), Vec<(i64, Subject)>>,
    lender: super::pieces::Lender,
    window: Span,
    first_use: &'a FirstUse,
    /// What comes in the steady steps is not paid just once.
    steady: Span,
    /// The part of the gap at hand that has no row yet, and the rows after it, latest first.
    left: Span,
    behind: Vec<Entry>,
}

impl Builder<'_> {
    fn push(&mut self, mut row: Entry) {
        while let Some((&bound, later)) = self.bounds.split_first().filter(|&(&bound, _)| bound < row.span.end) {
            self.rows
                .extend((bound > row.span.start).then_some(Entry { span: Span { end: bound, ..row.span }, ..row }));
            (row.span.start, self.bounds) = (row.span.start.max(bound), later);
        }
        self.rows.push(row);
    }

    fn back_to(&mut self, time: i64, cause: Cause, subject: Subject) {
        let span = Span::new(self.left.nearest(time), self.left.end);
        self.left.end = span.start;
        match self.behind.last_mut() {
            Some(next) if (next.cause, next.subject) == (cause, subject) => next.span.start = span.start,
            _ => self.behind.extend((span.length() > 0).then_some(Entry { span, cause, subject, wait: None })),
        }
    }

    fn pause(&mut self, call: CallId, span: Span) {
        if span.length() <= self.timeline.framework.longest_dispatch || span.overlap(self.left) == 0 {
            return self.back_to(span.start, Cause::Launching, Subject::Call(call));
        }
        let pieces = self.known.remove(&(call, span.start)).unwrap_or_else(|| self.cut(call, span));
        let from = pieces.partition_point(|&(start, _)| start <= self.left.start).saturating_sub(1);
        let until = pieces.partition_point(|&(start, _)| start < self.left.end).max(from);
        for &(start, subject) in pieces[from..until].iter().rev() {
            let is_unasked = matches!(subject, Subject::Pause(_, Some(activity)) if *self.timeline.stage(activity) == Stage::Requests);
            let cause = if is_unasked { Cause::Requests } else { Cause::HostCode };
            for flush in self.profiler.meeting(Span { start, ..span }.clip(self.left)).to_vec().into_iter().rev() {
                self.back_to(flush.end, cause, subject);
                self.back_to(flush.start.max(start), Cause::Profiler, Subject::Nothing);
            }
            self.back_to(start, cause, subject);
        }
        self.known.insert((call, span.start), pieces);
    }

    /// Adds a pause for each stage.
    fn cut(&mut self, call: CallId, span: Span) -> Vec<(i64, Subject)> {
        let (timeline, span) = (
            self.timeline,
            if span.start == Span::ALL.start { Span { start: self.window.start.min(span.end), ..span } } else { span },
        );
        let (pieces, mut stages) = (self.lender.cut(timeline, call, span), FxHashMap::default());
        let ends = pieces.iter().skip(1).map(|&(start, _)| start).chain([span.end]);
        let place = |(&(start, activity), end): (&(i64, Option<ActivityId>), i64)| {
            let stage = activity.map(|activity| timeline.activity(activity).stage);
            let new = || self.pauses.push(Pause { call, span, all_idle: 0, stage, length: 0, idle: 0 });
            let pause = *stages.entry(stage).or_insert_with(new);
            self.pauses[pause].length += end - start;
            (start, Subject::Pause(pause, activity))
        };
        pieces.iter().zip(ends).map(place).collect()
    }

    fn in_call(&mut self, id: CallId) {
        let call = &self.timeline.calls[id];
        let cause = match call.class {
            class if class.is_allocator() => Cause::Allocating,
            Class::Other | Class::Module | Class::BeginCapture | Class::EndCapture => Cause::OtherCall,
            _ if call.wait.is_some() => Cause::Returning,
            _ => Cause::Launching,
        };
        self.back_to(call.span.start, cause, Subject::Call(id));
    }

    /// Walks back from a call's start, through what its thread, or the thread that woke it, did.
    fn host(&mut self, mut call: CallId) {
        let timeline = self.timeline;
        let mut until = timeline.calls[call].span.start;
        while self.left.length() > 0 {
            let waker = timeline.wakeups.get(&call).filter(|wakeup| !wakeup.on_gpu).map(|wakeup| wakeup.by);
            let Some(before) = waker.or(timeline.calls[call].previous) else {
                return self.pause(call, Span::new(Span::ALL.start, until));
            };
            self.pause(call, Span::new(timeline.calls[before].span.end.min(until), until));
            self.in_call(before);
            (call, until) = (before, timeline.calls[before].span.start.min(until));
        }
    }

    /// The gap that the start of `op` ended.
    fn before(&mut self, op: OpId) {
        let (timeline, trigger) = (self.timeline, self.timeline.ops[op].cause);
        if let Some(call) = timeline.ops[op].call.filter(|&call| timeline.calls[call].class != Class::Unrecorded) {
            let cause = match trigger {
                Trigger::Unexplained => Cause::Unexplained,
                Trigger::Launch if timeline.calls[call].op == Some(op) => Cause::Launching,
                _ => Cause::Queued,
            };
            self.back_to(timeline.calls[call].span.start, cause, Subject::Call(call));
            self.host(call);
        }
    }

    /// The gap at the window's end, after `last`.
    fn after(&mut self, window: &Window, last: Option<OpId>) {
        let timeline = self.timeline;
        let is_own = |&call: &CallId| last.is_none_or(|last| timeline.stream(last).process == timeline.process(call));
        if let Some(call) = Ids::<CallId>::new(0..window.calls.indexes().end).iter().rfind(is_own) {
            self.pause(call, Span::new(timeline.calls[call].span.end, window.span.end));
            self.in_call(call);
            self.host(call);
        }
    }

    fn gap(&mut self, span: Span, explain: impl FnOnce(&mut Self)) {
        self.left = span;
        if span.length() > 0 {
            explain(self);
        }
        self.back_to(span.start, Cause::NotRecorded, Subject::Nothing);
        let mut wait = None;
        while let Some(mut row) = self.behind.pop() {
            let may_be_first = row.cause.kind() != PortionKind::Gap && self.steady.overlap(row.span) == 0;
            if may_be_first && super::first_use(self.timeline, self.first_use, &self.pauses, &row).is_some() {
                row.cause = Cause::FirstUse;
            }
            match (row.subject, row.cause) {
                (Subject::Call(call), Cause::Returning | Cause::Allocating) => {
                    wait = self.timeline.calls[call].wait.or(wait)
                }
                (Subject::Pause(pause, activity), Cause::HostCode) => {
                    self.pauses[pause].idle += row.span.length();
                    self.spent.extend(activity.map(|activity| (pause, activity, row.span.length())));
                }
                _ => {}
            }
            self.push(Entry { wait, ..row });
        }
    }
}

impl Account {
    pub(crate) fn new(timeline: &Arc<Timeline>, steps: Option<&Loop>, window: &Window) -> Self {
        let flushes = timeline.overheads.iter().filter(|overhead| overhead.kind == OverheadKind::Profiler);
        let first_use = FirstUse::new(timeline);
        let mut builder = Builder {
            timeline,
            first_use: &first_use,
            steady: steps.map_or(Span::default(), |found| found.span_of(found.steady())),
            profiler: Intervals::union(flushes.map(|overhead| Span::new(overhead.start, overhead.end)), window.span),
            bounds: &[],
            rows: Vec::new(),
            pauses: ById::default(),
            spent: Vec::new(),
            known: FxHashMap::default(),
            lender: super::pieces::Lender::new(timeline, window),
            window: window.span,
            left: Span::default(),
            behind: Vec::new(),
        };
        let causes = timeline.shapes.map(|shape| match shape.kind {
            Kind::Kernel if is_collective(&shape.name) => Cause::Collective,
            Kind::Kernel => Cause::Kernel,
            Kind::Graph => Cause::Graph,
            Kind::Copy | Kind::Memset => Cause::Copy,
        });
        let mut by_gpu = timeline.devices.each_with(Vec::new());
        timeline.ops_in(window.span).for_each(|op| by_gpu[timeline.stream(op).device].push(op));
        let mut used: Vec<&[OpId]> = by_gpu.iter().filter(|ops| !ops.is_empty()).map(Vec::as_slice).collect();
        used.resize(used.len().max(1), &[]);
        let mut gpus = Vec::new();
        for ops in used {
            let (first, mut reached) = (builder.rows.len(), window.span.start);
            builder.bounds = steps.map_or(&[], Loop::bounds);
            for (span, op) in busy(timeline, ops, &causes, window.span) {
                builder.gap(Span::new(reached, span.start), |builder| builder.before(op));
                builder.push(Entry {
                    span,
                    cause: causes[timeline.ops[op].shape],
                    subject: Subject::Work(op),
                    wait: None,
                });
                reached = span.end;
            }
            builder.gap(Span::new(reached, window.span.end), |builder| builder.after(window, ops.last().copied()));
            gpus.push((ops.first().map(|&op| timeline.stream(op).device), first..builder.rows.len()));
        }
        for stages in builder.pauses.iter_mut().into_slice().chunk_by_mut(|a, b| (a.call, a.span) == (b.call, b.span)) {
            let all_idle = stages.iter().map(|pause| pause.idle).sum();
            stages.iter_mut().for_each(|pause| pause.all_idle = all_idle);
        }
        builder.spent.sort_by_key(|&(pause, ..)| pause);
        let mut times = BTreeMap::new();
        builder.rows.iter().for_each(|row| *times.entry(row.cause).or_default() += row.span.length());
        Self {
            timeline: timeline.clone(),
            rows: builder.rows,
            gpus,
            pauses: builder.pauses,
            spent: builder.spent,
            first_use,
            times,
        }
    }
}
