//! The outcome of one replay.

use std::sync::Arc;

use crate::base::{CallId, Id, Ids, OpId, Span};
use crate::steps::Window;
use crate::timeline::Timeline;

/// When each call and its work happened. What lies outside the replayed window is as recorded.
pub(crate) struct Times {
    timeline: Arc<Timeline>,
    calls: Ids<CallId>,
    /// One for each of `calls`.
    pub(super) ends: Vec<Instants>,
    /// The same, or none if the replay is only asked for its length.
    pub(super) starts: Vec<Instants>,
}

/// Of a call, and of its work.
#[derive(Clone, Copy, Default)]
pub(super) struct Instants {
    pub host: i64,
    pub gpu: i64,
}

impl Times {
    /// `ends` only lends its memory.
    pub(super) fn new(timeline: &Arc<Timeline>, calls: Ids<CallId>, mut ends: Vec<Instants>, has_starts: bool) -> Self {
        ends.clear();
        ends.resize(calls.len(), Instants::default());
        let starts = if has_starts { ends.clone() } else { Vec::new() };
        Self { timeline: timeline.clone(), calls, ends, starts }
    }

    #[inline(always)]
    pub(super) fn enter(&mut self, slot: usize, time: i64) {
        self.starts.get_mut(slot).into_iter().for_each(|starts| starts.host = time);
    }

    #[inline(always)]
    pub(super) fn start_work(&mut self, slot: usize, time: i64) {
        self.starts.get_mut(slot).into_iter().for_each(|starts| starts.gpu = time);
    }

    #[inline(always)]
    pub(super) fn place_work(&mut self, slot: usize, work: Span) {
        self.start_work(slot, work.start);
        self.ends[slot].gpu = work.end;
    }

    #[inline(always)]
    pub(super) fn returned(&self, call: CallId) -> i64 {
        self.calls.offset(call).map_or_else(|| self.timeline.calls[call].span.end, |slot| self.ends[slot].host)
    }

    pub(super) fn done(&self, call: CallId) -> i64 {
        self.calls.offset(call).map_or_else(|| self.work(call).end, |slot| self.ends[slot].gpu)
    }

    #[inline]
    pub(crate) fn call(&self, call: CallId) -> Span {
        let replayed = |slot: usize| Span::new(self.starts[slot].host, self.ends[slot].host);
        self.calls.offset(call).map_or_else(|| self.timeline.calls[call].span, replayed)
    }

    /// All of a call's work, from its first start to its last end.
    #[inline]
    pub(super) fn work(&self, call: CallId) -> Span {
        let recorded = || self.timeline.work_span(call).unwrap_or(self.timeline.calls[call].span);
        self.calls.offset(call).map_or_else(recorded, |slot| Span::new(self.starts[slot].gpu, self.ends[slot].gpu))
    }

    /// None for work that the replay did not place: a page migration, or work issued after the window.
    #[inline]
    pub(crate) fn op(&self, op: OpId) -> Option<Span> {
        let op = &self.timeline.ops[op];
        let call = op.call.filter(|call| call.index() < self.calls.indexes().end)?;
        let replayed = self.work(call);
        if !self.timeline.rare.last_op.contains_key(&call) {
            return Some(replayed);
        }
        // The nodes of a graph keep their places within it.
        let recorded = self.timeline.work_span(call)?;
        let place = |time: i64| {
            let scaled = (time - recorded.start) as f64 * replayed.length() as f64 / recorded.length().max(1) as f64;
            replayed.start + scaled as i64
        };
        Some(Span::new(place(op.span.start), place(op.span.end)))
    }

    /// How long the window lasted.
    pub(crate) fn length(&self, window: &Window) -> i64 {
        let (timeline, span) = (&*self.timeline, window.span);
        let (mut recorded, mut replayed) = (span.start, span.start);
        // From the back, few calls can still change either.
        for (call, placed) in self.calls.iter().zip(&self.ends).rev() {
            if (placed.gpu > replayed || recorded < span.end)
                && let Some(work) = timeline.work_span(call).filter(|work| work.meets(span))
            {
                recorded = recorded.max(work.end.min(span.end));
                replayed = replayed.max(placed.gpu - (work.end - span.end).max(0));
            }
        }
        // What follows the last work is the host's, or is not replayed, and keeps its length.
        let end = match window.closing {
            None => replayed + span.end - recorded,
            Some(closing) => {
                let returned = |call: CallId| timeline.calls[call].span.end;
                let is_before =
                    |&call: &CallId| timeline.process(call) == closing.process && returned(call) <= closing.time;
                let last = self.calls.iter().rev().filter(is_before).take(256).max_by_key(|&call| returned(call));
                replayed.max(closing.time + last.map_or(0, |last| self.returned(last) - returned(last)))
            }
        };
        (end - span.start).max(0)
    }
}
