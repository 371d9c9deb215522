//! The outcome of one replay.

use std::sync::Arc;

use crate::ids::{CallId, Id, Ids, OpId};
use crate::intervals::Span;
use crate::timeline::Timeline;
use crate::window::Window;

/// When each call and its work happened. What lies outside the replayed window is as recorded.
pub(crate) struct Times {
    timeline: Arc<Timeline>,
    calls: Ids<CallId>,
    /// One for each of `calls`.
    pub(super) host: Vec<Span>,
    pub(super) gpu: Vec<Span>,
}

impl Times {
    pub(super) fn new(timeline: &Arc<Timeline>, calls: Ids<CallId>) -> Self {
        let unset = || vec![Span::default(); calls.len()];
        Self { timeline: timeline.clone(), calls, host: unset(), gpu: unset() }
    }

    pub(crate) fn call(&self, call: CallId) -> Span {
        self.calls.offset(call).map_or_else(|| self.timeline.calls[call].span, |slot| self.host[slot])
    }

    /// All of a call's work, from its first start to its last end.
    pub(super) fn work(&self, call: CallId) -> Span {
        let recorded = || self.timeline.work_span(call).unwrap_or(self.timeline.calls[call].span);
        self.calls.offset(call).map_or_else(recorded, |slot| self.gpu[slot])
    }

    /// None for work that the replay did not place: a page migration, or work issued after the window.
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
        for (call, placed) in self.calls.iter().zip(&self.gpu) {
            if let Some(work) = timeline.work_span(call).filter(|work| work.meets(span)) {
                recorded = recorded.max(work.end.min(span.end));
                replayed = replayed.max(placed.end - (work.end - span.end).max(0));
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
                replayed.max(closing.time + last.map_or(0, |last| self.call(last).end - returned(last)))
            }
        };
        (end - span.start).max(0)
    }
}
