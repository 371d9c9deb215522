//! What a rule reports, before it is priced and ranked.

use crate::ids::{CallId, OpId, SiteId, StreamId, ThreadId};
use crate::intervals::Span;
use crate::replay::Edit;
use crate::report::{Confidence, Severity};
use crate::scope::Scope;
use crate::timeline::{Place, Timeline};

/// A wait that happens fewer times than this is part of a program's set-up or its end, and is needed.
pub(crate) const REPEATED: usize = 3;

#[derive(Clone, Debug, Default)]
pub(crate) struct Candidate {
    pub title: String,
    pub evidence: Vec<String>,
    pub fix: String,
    /// For a hang: what waits for it, and what to try second.
    pub waiting: Option<String>,
    pub otherwise: Option<String>,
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
    /// Where it happened, if no recorded call tells.
    pub place: Option<Place>,
    pub in_collective: bool,
    /// It is about time in the program's own code, and not in CUDA calls.
    pub is_own_code: bool,
    pub standing: Standing,
    /// Host time in the fix that the profiler has stretched.
    pub dispatch: i64,
    pub example: Option<Example>,
}

/// What sets a candidate's place among the findings, beside its worth.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Standing {
    #[default]
    Usual,
    /// Its fix cannot be made until other things have been changed.
    Blocked,
    /// The trace fits a healthy program as well, so it is never more than a note.
    Doubtful,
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
    Leftover {
        idle: i64,
        /// Takes away the pauses that are as long as several steps.
        stalls: Vec<Edit>,
    },
    /// From when it stood still until it was last seen. A core dump cannot tell.
    Hung(Option<Span>),
    /// What was recorded is sound, but the program may have hung afterwards.
    Unseen,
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

    /// Three steps from the one that a call is in; where there are no steps, the calls on both sides of it.
    pub(crate) fn around(scope: &Scope, call: CallId) -> Self {
        let (timeline, span) = (&*scope.timeline, scope.timeline.calls[call].span);
        let steps = scope
            .steps
            .as_ref()
            .and_then(|found| found.at(span.start).map(|step| found.span_of(step..(step + 3).min(found.len()))));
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
