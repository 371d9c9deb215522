//! What a rule reports, before it is priced and ranked.

use unstall_ingest::NONE;

use crate::intervals::Span;
use crate::replay::Edit;
use crate::report::{Confidence, Severity};
use crate::scope::{Scope, grouped};
use crate::timeline::Timeline;
use crate::units::{counted, time};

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
    pub calls: Vec<u32>,
    /// The work that it is about, in order.
    pub ops: Vec<u32>,
    pub blocked: Option<i64>,
    /// The sites that it covers, the weightiest first. Empty means that of the example's call.
    pub sites: Vec<u32>,
    /// Where it happened, if no call was recorded.
    pub function: Option<String>,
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
    /// [`NONE`] if the trace lacks it.
    pub call: u32,
    pub stretch: Span,
    /// What waited, and what for.
    pub arrow: Option<(Anchor, Anchor)>,
    /// What had not ended when the capture did.
    pub open: Vec<OpenBar>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Anchor {
    CallStart(u32),
    OpStart(u32),
    OpEnd(u32),
}

#[derive(Clone, Debug)]
pub(crate) struct OpenBar {
    pub place: OpenPlace,
    pub since: i64,
    pub label: String,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum OpenPlace {
    Thread(u32),
    /// [`NONE`] if the stream is not known.
    Stream(u32),
    Queue,
}

impl Example {
    /// Around one piece of work, with a margin.
    pub(crate) fn of_op(timeline: &Timeline, op: u32, stretch: Span, arrow: Option<(Anchor, Anchor)>) -> Self {
        let margin = (stretch.1 - stretch.0) / 20;
        Self {
            call: timeline.links.call[op as usize],
            stretch: (stretch.0 - margin, stretch.1 + margin),
            arrow,
            open: Vec::new(),
        }
    }
}

/// Rows of the timeline's waits that one rule claims at one site.
pub(crate) struct Group<'a> {
    pub scope: &'a Scope<'a>,
    pub timeline: &'a Timeline,
    pub rows: &'a [u32],
    /// The place in `rows` of a typical one.
    typical: usize,
}

impl<'a> Group<'a> {
    pub(crate) fn new(scope: &'a Scope<'a>, rows: &'a [u32]) -> Self {
        // The typical wait is the one in which the middle of all blocked time falls, by length.
        let blocked = |place: usize| scope.timeline.waits.blocked[rows[place] as usize];
        let mut places: Vec<usize> = (rows.len() / 4..rows.len()).take(2000).collect();
        places.sort_by_key(|&place| blocked(place));
        let mut left = places.iter().map(|&place| blocked(place)).sum::<i64>() / 2;
        let typical = places.into_iter().find(|&place| {
            left -= blocked(place);
            left <= 0
        });
        Self { scope, timeline: scope.timeline, rows, typical: typical.unwrap_or(0) }
    }

    pub(crate) fn calls(&self) -> Vec<u32> {
        self.rows.iter().map(|&row| self.timeline.waits.call[row as usize]).collect()
    }

    /// The copies that the waits are for.
    pub(crate) fn copies(&self) -> Vec<u32> {
        let mut copies: Vec<u32> =
            self.rows.iter().map(|&row| self.timeline.waits.copy[row as usize]).filter(|&copy| copy != NONE).collect();
        copies.sort_unstable();
        copies.dedup();
        copies
    }

    pub(crate) fn row(&self) -> usize {
        self.rows[self.typical] as usize
    }

    pub(crate) fn call(&self) -> u32 {
        self.timeline.waits.call[self.row()]
    }

    pub(crate) fn name(&self) -> &str {
        self.timeline.call_name(self.call())
    }

    pub(crate) fn blocked(&self) -> i64 {
        self.rows.iter().map(|&row| self.timeline.waits.blocked[row as usize]).sum()
    }

    /// The work that each wait covered last.
    pub(crate) fn awaited(&self) -> impl Iterator<Item = u32> {
        self.rows.iter().map(|&row| self.timeline.blockings[row as usize].awaited).filter(|&op| op != NONE)
    }

    /// The work that took most of the typical wait.
    fn culprit(&self) -> Option<u32> {
        let (timeline, span) = (self.timeline, self.timeline.call_span(self.call()));
        let chain = std::iter::successors(Some(timeline.blockings[self.row()].awaited), |&op| {
            timeline.links.after.get(op as usize).copied()
        });
        let waited = chain.take_while(|&op| op != NONE && timeline.op_span(op).1 > span.0).take(1000);
        waited.max_by_key(|&op| crate::intervals::overlap(timeline.op_span(op), span))
    }

    /// Which call waited for which work, and what that delayed.
    pub(crate) fn story(&self) -> String {
        let (timeline, call) = (self.timeline, self.call());
        let Some(culprit) = self.culprit() else {
            return format!("{} found the GPU idle, so for now it costs only its own time", self.name());
        };
        let waiter = if timeline.class(call) == crate::api::Class::OutsideWait { "the thread" } else { self.name() };
        let blocked = time(timeline.waits.blocked[self.row()]);
        let own =
            if timeline.call_of(culprit) == Some(call) && timeline.launched(call).is_none() { "its own " } else { "" };
        let mut story = format!(
            "{waiter} typically waits {blocked}, for {own}{} on {}",
            timeline.op_name(culprit),
            timeline.stream_of(culprit)
        );
        if let Some(next) = timeline.calls_after(call).take(1000).find_map(|call| timeline.launched(call)) {
            let drained = timeline.op_span(timeline.blockings[self.row()].awaited).1;
            let late = time((timeline.op_span(next).0 - drained).max(0));
            story += &format!(
                "; {} is launched only afterwards, and starts {late} after that work ended",
                timeline.op_name(next)
            );
        }
        story
    }

    /// A candidate with all that rules about waits have in common. Its fix is that the calls no longer wait.
    pub(crate) fn candidate(&self) -> Candidate {
        let (timeline, calls) = (self.timeline, self.calls());
        let mut sites = grouped(self.rows.iter().copied(), |row| timeline.waits.site[row as usize]);
        sites.sort_by_cached_key(|rows| {
            std::cmp::Reverse(rows.iter().map(|&row| timeline.waits.blocked[row as usize] + 1).sum::<i64>())
        });
        Candidate {
            evidence: vec![self.story()],
            count: calls.len(),
            worth: self.worth(vec![Edit::Unblock(calls.clone())]),
            blocked: Some(self.blocked()),
            sites: sites.iter().map(|rows| timeline.waits.site[rows[0] as usize]).collect(),
            example: Some(self.example()),
            calls,
            ..Candidate::default()
        }
    }

    pub(crate) fn time_in_calls(&self) -> i64 {
        self.calls().into_iter().map(|call| self.timeline.call_span(call)).map(|(start, end)| end - start).sum()
    }

    pub(crate) fn worth(&self, edits: Vec<Edit>) -> Worth {
        Worth::priced(self.time_in_calls(), edits)
    }

    /// `200 copies of 4 B`.
    pub(crate) fn copies_text(&self) -> String {
        let copies = self.copies();
        let sizes = copies.iter().filter_map(|&copy| self.timeline.op_of(copy)).map(|op| self.timeline.shape(op).bytes);
        let (least, most) = (sizes.clone().min().unwrap_or(0), sizes.max().unwrap_or(0));
        format!(
            "{} of {}{}",
            counted(copies.len(), "copy"),
            if least < most { "up to " } else { "" },
            crate::units::bytes(most)
        )
    }

    /// Three rounds of the loop, from the end of the round before the typical one.
    fn example(&self) -> Example {
        let (timeline, call) = (self.timeline, self.call());
        let round = |row: &u32| timeline.waits.round[*row as usize];
        let span = |row: &u32| timeline.call_span(timeline.waits.call[*row as usize]);
        let own = round(&self.rows[self.typical]);
        let (before, after) = self.rows.split_at(self.typical);
        let earlier: Vec<&[u32]> =
            before.chunk_by(|a, b| round(a) == round(b)).rev().filter(|rows| round(&rows[0]) != own).take(3).collect();
        let later: Vec<&[u32]> = after.chunk_by(|a, b| round(a) == round(b)).take(3).collect();
        let last_end = |rows: &[u32]| span(&rows[rows.len() - 1]).1;
        let from = earlier
            .get(3 - later.len())
            .map_or(self.scope.window.from.min(span(&self.rows[0]).0), |rows| last_end(rows));
        let arrow = self.culprit().map(|op| (Anchor::CallStart(call), Anchor::OpEnd(op)));
        Example { call, stretch: (from, later.last().map_or(from, |rows| last_end(rows))), arrow, open: Vec::new() }
    }
}
