//! What a rule reports, before it is priced and ranked.

use crate::ids::{CallId, OpId, SiteId, StreamId, ThreadId};
use crate::intervals::Span;
use crate::replay::Edit;
use crate::report::{Confidence, Severity};
use crate::timeline::Timeline;

/// A wait that happens fewer times than this is part of a program's set-up or its end, and is needed.
pub(crate) const REPEATED: usize = 3;

#[derive(Clone, Debug, Default)]
pub(crate) struct Candidate {
    pub title: String,
    pub evidence: Vec<String>,
    pub fix: String,
    pub assumes: Vec<String>,
    pub confidence: Confidence,
    pub count: usize,
    pub worth: Worth,
    /// The calls that it is about, in order. Two candidates with the same calls have one cause.
    pub calls: Vec<CallId>,
    /// The work that it is about, in order.
    pub ops: Vec<OpId>,
    pub blocked: Option<i64>,
    /// The sites that it covers, the weightiest first. Empty means that of the example's call.
    pub sites: Vec<SiteId>,
    /// Where it happened, if no call was recorded.
    pub function: Option<String>,
    pub in_collective: bool,
    pub example: Option<Example>,
}

#[derive(Clone, Debug)]
pub(crate) enum Worth {
    /// By replay. `size` is a cheap guess, which decides what gets replayed at all.
    Priced {
        size: i64,
        edits: Vec<Edit>,
        cautious: Option<Vec<Edit>>,
        is_lower_bound: bool,
    },
    /// By how long a kernel held its stream, or was held. Waits that end with `Candidate::ops` are its effect.
    Held(i64),
    /// Idle time, which is worth a note only so far as the other fixes leave it.
    Leftover(i64),
    Hung {
        since: i64,
    },
    Fixed(Severity),
}

impl Default for Worth {
    fn default() -> Self {
        Self::Fixed(Severity::Note)
    }
}

impl Worth {
    pub(crate) fn priced(size: i64, edits: Vec<Edit>) -> Self {
        Self::Priced { size, edits, cautious: None, is_lower_bound: false }
    }
}

/// One typical occurrence.
#[derive(Clone, Debug)]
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
