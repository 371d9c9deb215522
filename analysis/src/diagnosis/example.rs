//! One typical occurrence of a fault, for a picture.

use crate::base::{CallId, OpId, Span, StreamId, ThreadId};
use crate::diagnosis::View;
use crate::timeline::Timeline;

#[derive(Clone)]
pub(crate) struct Example {
    /// None if the trace lacks it.
    pub call: Option<CallId>,
    pub stretch: Span,
    /// What waited, and what for.
    pub arrow: Option<(Anchor, Anchor)>,
    /// What had not ended when the capture did.
    pub open: Vec<OpenBar>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Anchor {
    CallStart(CallId),
    OpStart(OpId),
    OpEnd(OpId),
}

#[derive(Clone, Debug)]
pub(crate) struct OpenBar {
    pub place: OpenPlace,
    pub since: i64,
    pub label: String,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum OpenPlace {
    Thread(ThreadId),
    /// None if the stream is not known.
    Stream(Option<StreamId>),
    Queue,
}

impl Example {
    pub(crate) fn of_call(call: CallId, stretch: Span) -> Self {
        Self { call: Some(call), stretch, arrow: None, open: Vec::new() }
    }

    /// Three steps from the one that a call is in; where there are no steps, the calls on both sides of it.
    pub(crate) fn around(view: &View, call: CallId) -> Self {
        let (timeline, span) = (view.timeline, view.timeline.calls[call].span);
        // A host that runs ahead may have made the call in the warm-up.
        let steps = view.steps.and_then(|found| {
            found
                .at(span.start.max(view.window.span.start))
                .map(|step| found.span_of(step..(step + 3).min(found.len())))
        });
        let near = |calls: &mut dyn Iterator<Item = CallId>| {
            calls.take(12).last().map_or(span, |call| timeline.calls[call].span)
        };
        let stretch = steps.unwrap_or_else(|| {
            Span::new(near(&mut timeline.calls_before(call)).start, near(&mut timeline.calls_after(call)).end)
        });
        Self::of_call(call, Span { end: stretch.end.max(span.end), ..stretch })
    }

    /// Around one piece of work, with a margin.
    pub(crate) fn of_op(timeline: &Timeline, op: OpId, stretch: Span, arrow: Option<(Anchor, Anchor)>) -> Self {
        let margin = stretch.length() / 20;
        Self {
            call: timeline.ops[op].call,
            stretch: Span::new(stretch.start - margin, stretch.end + margin),
            arrow,
            open: Vec::new(),
        }
    }
}
