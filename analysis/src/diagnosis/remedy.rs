//! The ways to take host work out of the GPU's way, each with the edit that it amounts to.

use super::{Culprit, Diagnosis, Pauses, Way, Words, Worth};
use crate::account::Claim;
use crate::base::{CallId, HIDDEN_ENOUGH, grouped};
use crate::libraries::Duty;
use crate::replay::{Edit, Trim};
use crate::timeline::Pause;

/// Words in the names that people give to work whose result the next step does not need.
const REPORTING: [&str; 14] = [
    "log",
    "metric",
    "eval",
    "valid",
    "save",
    "checkpoint",
    "snapshot",
    "print",
    "plot",
    "report",
    "write",
    "dump",
    "monitor",
    "stats",
];

impl Culprit {
    pub(crate) fn reports(&self) -> bool {
        let name = self.name.rsplit(['.', ':']).next().unwrap_or_default().to_lowercase();
        let is_word = |word: &str| REPORTING.iter().any(|start| word.starts_with(start) && !word.starts_with("logit"));
        matches!(self.duty(), Some(Duty::Saves | Duty::Reports))
            || self.duty() != Some(Duty::Loads) && name.split(['_', ' ']).any(is_word)
    }
}

/// Host work, and what is known of it.
pub(crate) struct Labour<'a> {
    pub pauses: &'a Pauses<'a>,
    pub culprit: Option<Culprit>,
    /// The downloads that feed it, and what they become if another thread takes it over.
    pub fetches: Vec<CallId>,
    pub pinned: Option<Edit>,
    /// The next launches need its result.
    pub is_needed: bool,
}

impl Labour<'_> {
    /// How often it is advised to do it, and the share of its time that then remains.
    fn rarely(&self) -> (&'static str, f64) {
        let (window, times) = (
            self.pauses.view.window,
            grouped(self.pauses.iter(), |pause| self.pauses.view.steps?.at(pause.span.end - 1)).len(),
        );
        let in_ten_minutes = window.length() as f64 / 6e11 / times as f64;
        match self.culprit.as_ref().and_then(Culprit::duty) {
            Some(Duty::Saves) if in_ten_minutes < 0.1 => ("about every ten minutes", in_ten_minutes),
            _ if 2 * times > window.steps.len() && times > 2 => ("every 50 steps", 0.02),
            _ => ("a tenth as often", 0.1),
        }
    }

    /// Its pauses and its copies go, but for a share of their time.
    fn without(&self, kept: f64) -> Vec<Edit> {
        let timeline = self.pauses.view.timeline;
        let shorter = |&call: &CallId| {
            Some(Trim {
                work: (timeline.duration(timeline.calls[call].op?) as f64 * (1.0 - kept)) as i64,
                ..Trim::of(call)
            })
        };
        let trims = self.pauses.trims(1.0 - kept).into_iter().chain(self.fetches.iter().filter_map(shorter));
        vec![Edit::Trim(trims.collect()), Edit::Drop(self.fetches.clone())]
    }

    /// The CUDA calls on the work's own line, as when it logs its result. Those of a line that runs much else stay.
    fn calls_on_its_line(&self) -> Vec<CallId> {
        let (timeline, calls) = (self.pauses.view.timeline, self.pauses.view.window.calls);
        let own = self.culprit.as_ref().filter(|culprit| !culprit.is_librarys && culprit.awaited.is_none());
        let Some(line) = own.and_then(|culprit| culprit.place.source()) else { return Vec::new() };
        let is_there = timeline.places.map(|place| place.source().as_ref() == Some(&line));
        let found: Vec<CallId> = calls.iter().filter(|&call| is_there[timeline.calls[call].site]).collect();
        let work: i64 = found.iter().filter_map(|&call| timeline.launched(call)).map(|op| timeline.duration(op)).sum();
        let is_small = 4 * found.len() <= calls.len() && 20 * work <= self.pauses.view.account.busy();
        if is_small { found } else { Vec::new() }
    }

    /// A thread can do no more than fits beside the loop, and Python runs one thread at a time.
    fn hideable(&self) -> i64 {
        // A library's helper threads pause too, but mostly asleep while the GPU works.
        let thread = |pause: &Pause| self.pauses.view.timeline.calls[pause.call].thread;
        let main = thread(self.pauses.typical());
        let work: i64 = self.pauses.iter().filter(|pause| thread(pause) == main).map(|pause| pause.length).sum();
        let gil = self.culprit.as_ref().map_or(0.0, |culprit| culprit.gil);
        ((self.pauses.view.window.length() - work).max(0) as f64 * (1.0 - gil)) as i64
    }

    /// From the one to lead with.
    fn ways(&self) -> Vec<Way> {
        let gone = || Edit::Trim(self.pauses.trims(1.0));
        let way = |case: &'static str, edits: Vec<Edit>| Way { case, edits, at_most: i64::MAX };
        let on_gpu = way("on-gpu", self.without(0.0));
        let beside = if self.pinned.is_some() { "thread" } else { "beside" };
        let thread =
            Way { at_most: self.hideable(), ..way(beside, [gone()].into_iter().chain(self.pinned.clone()).collect()) };
        let (duty, reports) =
            (self.culprit.as_ref().and_then(Culprit::duty), self.culprit.as_ref().is_some_and(Culprit::reports));
        let has = |case: &str| self.culprit.as_ref().and_then(|culprit| culprit.habit?.fix("", case));
        let is_possible = !self.is_needed && duty != Some(Duty::Unasked) && has("thread") != Some("");
        let hides = is_possible && thread.at_most as f64 >= HIDDEN_ENOUGH * self.pauses.idle() as f64;
        let (rarer, thread) = (way("rarer", self.without(self.rarely().1)), is_possible.then_some(thread));
        let is_librarys = duty.is_none() && self.culprit.as_ref().is_some_and(|culprit| culprit.is_librarys);
        let ways = match duty {
            Some(Duty::Formats) => [Some(way("binary", vec![gone()])), Some(rarer), thread],
            Some(Duty::Computes) if !reports => [Some(on_gpu), thread, None],
            _ if reports => {
                [Some(rarer), (duty == Some(Duty::Computes) || has("on-gpu").is_some()).then_some(on_gpu), thread]
            }
            _ if is_librarys => [Some(way("its-loop", vec![gone()])), None, None],
            _ if hides && self.pinned.is_some() => [thread, None, None],
            _ => [Some(way("cheaper", vec![gone()])), thread, None],
        };
        ways.into_iter().flatten().collect()
    }

    /// A diagnosis that claims the pauses, at the price of the first way.
    pub(crate) fn diagnosis(self, words: Words) -> Diagnosis {
        let mut ways = self.ways();
        let Way { case, mut edits, .. } = ways.remove(0);
        let skipped = if case == "rarer" { self.calls_on_its_line() } else { Vec::new() };
        edits.push(Edit::Drop(skipped.clone()));
        let is_futile = |way: &&mut Way| way.at_most < self.pauses.idle() / 2;
        ways.iter_mut().filter(is_futile).for_each(|way| way.case = "futile");
        let assumption = match case {
            "rarer" => "fewer results are enough, and the next step does not need them",
            "on-gpu" => "on the GPU it takes a small part of that time",
            "binary" => "nearly all of that time goes into formatting, and not into the disk",
            "thread" => "the next step does not depend on what the host does with the results",
            _ => "",
        };
        let words = words.case(case).naming("often", self.rarely().0).assuming_if(!assumption.is_empty(), assumption);
        let has_no_fix = |culprit: &Culprit| culprit.habit.and_then(|habit| habit.fix("host-work", case)).is_none();
        let is_vague = matches!(case, "cheaper" | "its-loop") && self.culprit.as_ref().is_some_and(has_no_fix);
        let mut found = self.pauses.named(self.culprit, words);
        found.claim.add(Claim::of_calls(self.pauses.view.timeline, skipped));
        Diagnosis { worth: Worth::priced(self.pauses.idle(), edits), ways, is_vague, ..found }
    }
}
