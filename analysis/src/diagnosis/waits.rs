//! The waits that one rule claims at one site, and what all rules about waits say of them.

use std::cmp::Reverse;

use unstall_ingest::{Class, Direction};

use crate::account::Claim;
use crate::base::{BUSY_ENOUGH, CallId, OpId, Span, WaitId, bytes, counted, distinct, grouped, share, time};
use crate::diagnosis::{Anchor, Diagnosis, Example, Standing, View, Words, Worth};
use crate::libraries::{Duty, owner_of_wait};
use crate::replay::Edit;
use crate::timeline::{Timeline, Wait};

pub(crate) struct Waits<'a> {
    pub view: &'a View<'a>,
    pub timeline: &'a Timeline,
    rows: &'a [WaitId],
    /// The place in `rows` of a typical one.
    typical: usize,
}

impl<'a> Waits<'a> {
    pub(crate) fn new(view: &'a View<'a>, rows: &'a [WaitId]) -> Self {
        // The typical wait is the one in which the middle of all blocked time falls, by length.
        let blocked = |place: usize| view.timeline.waits[rows[place]].blocked;
        let mut places: Vec<usize> = (rows.len() / 4..rows.len()).take(2000).collect();
        places.sort_by_key(|&place| blocked(place));
        let mut left = places.iter().map(|&place| blocked(place)).sum::<i64>() / 2;
        let typical = places.into_iter().find(|&place| {
            left -= blocked(place);
            left <= 0
        });
        Self { view, timeline: view.timeline, rows, typical: typical.unwrap_or(0) }
    }

    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = &Wait> + Clone {
        self.rows.iter().map(|&row| &self.timeline.waits[row])
    }

    pub(crate) fn calls(&self) -> Vec<CallId> {
        self.iter().map(|wait| wait.call).collect()
    }

    /// The copies that the waits are for.
    pub(crate) fn copies(&self) -> Vec<CallId> {
        distinct(self.iter().filter_map(|wait| wait.copy))
    }

    pub(crate) fn typical(&self) -> &Wait {
        &self.timeline.waits[self.rows[self.typical]]
    }

    /// The typical wait's call, and that call's class and name.
    pub(crate) fn call(&self) -> CallId {
        self.typical().call
    }

    pub(crate) fn class(&self) -> Class {
        self.timeline.calls[self.call()].class
    }

    pub(crate) fn name(&self) -> &str {
        self.timeline.call_name(self.call())
    }

    /// The typical wait's copy, for a rule that claims only waits for copies.
    pub(crate) fn copy(&self) -> (CallId, OpId) {
        let copy = self.typical().copy.and_then(|copy| Some((copy, self.timeline.calls[copy].op?)));
        copy.expect("the rule selects waits for copies")
    }

    pub(crate) fn blocked(&self) -> i64 {
        self.iter().map(|wait| wait.blocked).sum()
    }

    pub(crate) fn time_in_calls(&self) -> i64 {
        self.iter().map(|wait| self.timeline.calls[wait.call].span.length()).sum()
    }

    /// The work that each wait covered last.
    pub(crate) fn awaited(&self) -> impl Iterator<Item = OpId> {
        self.iter().filter_map(|wait| wait.awaited)
    }

    /// The work that took most of the typical wait.
    fn culprit(&self) -> Option<OpId> {
        let (ops, span) = (&self.timeline.ops, self.timeline.calls[self.call()].span);
        let chain = std::iter::successors(self.typical().awaited, |&op| ops[op].after);
        chain.take_while(|&op| ops[op].span.end > span.start).take(1000).max_by_key(|&op| ops[op].span.overlap(span))
    }

    /// Which call waited for which work, and what that delayed.
    pub(crate) fn story(&self) -> String {
        let (timeline, wait) = (self.timeline, self.typical());
        let Some(culprit) = self.culprit() else {
            return format!("{} found the GPU idle, so for now it costs only its own time", self.name());
        };
        let waiter = if self.class() == Class::OutsideWait { "the thread" } else { self.name() };
        let is_own = timeline.ops[culprit].call == Some(wait.call) && timeline.launched(wait.call).is_none();
        let mut story = format!(
            "{waiter} typically waits {}, for {}{} on {}",
            time(wait.blocked),
            if is_own { "its own " } else { "" },
            timeline.op_name(culprit),
            timeline.stream_of(culprit)
        );
        if let Some(next) = timeline.calls_after(wait.call).take(1000).find_map(|call| timeline.launched(call)) {
            let late = time((timeline.ops[next].span.start - timeline.end_of(wait.awaited)).max(0));
            let next = timeline.op_name(next);
            story += &format!("; {next} is launched only afterwards, and starts {late} after that work ended");
        }
        story
    }

    /// A diagnosis that claims them, and whose fix is that the calls no longer wait.
    pub(crate) fn diagnosis(&self, tell: fn(&Waits) -> Words) -> Diagnosis {
        let mut sites = grouped(self.iter(), |wait| wait.site);
        sites.sort_by_cached_key(|waits| Reverse(waits.iter().map(|wait| wait.blocked + 1).sum::<i64>()));
        Diagnosis {
            claim: Claim { calls: self.calls(), waits: self.rows.to_vec(), ..Claim::default() },
            count: self.rows.len(),
            standing: if self.may_be_needed() { Standing::Doubtful } else { Standing::Usual },
            worth: self.worth(self.unblocked()),
            sites: sites.iter().map(|waits| waits[0].site).collect(),
            example: Some(self.example()),
            ..Diagnosis::of(move |view: &View, claim: &Claim| tell(&Waits::new(view, &claim.waits)))
        }
    }

    /// A thread that sleeps outside CUDA wakes long after the work has ended. That time goes with its wait.
    pub(crate) fn unblocked(&self) -> Vec<Edit> {
        let site = self.typical().site;
        let waking = (self.class() == Class::OutsideWait && self.timeline.places[site].is_exact())
            .then(|| Edit::Trim(self.view.trims_of(|activity| activity.site == site)));
        [Edit::Unblock(self.calls())].into_iter().chain(waking).collect()
    }

    /// A server must wait for each reply, and an algorithm for what it decides by. That is no fault while it keeps up.
    fn may_be_needed(&self) -> bool {
        let (account, window) = (self.view.account, self.view.window.length());
        let decides = || self.timeline.habits_of(&self.calls()).iter().any(|habit| habit.duty == Duty::Decides);
        self.view.keeps_up_with_requests() || share(account.busy(), window) >= BUSY_ENOUGH && decides()
    }

    fn owner(&self) -> Option<String> {
        owner_of_wait(self.timeline.frames(self.timeline.any_stack(self.call())))
    }

    /// The user can pin the data that a library uploads, and give options to a method that only moves its tensors.
    /// What else it copies, its constants and its results, is its own affair.
    pub(crate) fn unless_a_librarys_copy(&self, words: Words) -> Words {
        let shapes = self.copies().into_iter().filter_map(|copy| self.timeline.calls[copy].op);
        let is_input = (shapes.map(|op| self.timeline.shape(op)))
            .any(|copy| copy.direction == Direction::Upload && copy.bytes > size_of::<f64>() as u64);
        let only_moves = |owner: String| owner.split(['.', ' ']).any(|name| ["to", "cpu", "cuda"].contains(&name));
        if is_input || self.owner().is_some_and(only_moves) { words } else { self.unless_a_librarys(words) }
    }

    /// Where a library makes the waits by itself, the user cannot be told to remove them.
    pub(crate) fn unless_a_librarys(&self, words: Words) -> Words {
        match self.owner() {
            Some(owner) => {
                words.because(format!("the wait is made inside {owner}")).case("library").naming("owner", owner)
            }
            None => words,
        }
    }

    pub(crate) fn worth(&self, edits: Vec<Edit>) -> Worth {
        Worth::priced(self.time_in_calls(), edits)
    }

    /// `200 copies of 4 B`.
    pub(crate) fn copies_text(&self) -> String {
        let (timeline, copies) = (self.timeline, self.copies());
        let sizes = copies.iter().filter_map(|&copy| timeline.calls[copy].op).map(|op| timeline.shape(op).bytes);
        let (least, most) = (sizes.clone().min().unwrap_or(0), sizes.max().unwrap_or(0));
        format!("{} of {}{}", counted(copies.len(), "copy"), if least < most { "up to " } else { "" }, bytes(most))
    }

    /// Three rounds of the loop, from the end of the round before the typical one.
    fn example(&self) -> Example {
        let round = |row: &WaitId| self.timeline.waits[*row].round;
        let span = |row: &WaitId| self.timeline.calls[self.timeline.waits[*row].call].span;
        let last_end = |rows: &&[WaitId]| span(&rows[rows.len() - 1]).end;
        let (before, after) = self.rows.split_at(self.typical);
        let later: Vec<&[WaitId]> = after.chunk_by(|a, b| round(a) == round(b)).take(3).collect();
        let earlier = before.chunk_by(|a, b| round(a) == round(b)).rev();
        let opening = earlier.filter(|rows| round(&rows[0]) != self.typical().round).nth(3 - later.len());
        let from = opening.as_ref().map_or(self.view.window.span.start.min(span(&self.rows[0]).start), last_end);
        Example {
            arrow: self.culprit().map(|op| (Anchor::CallStart(self.call()), Anchor::OpEnd(op))),
            ..Example::of_call(self.call(), Span::new(from, later.last().map_or(from, last_end)))
        }
    }
}
