//! What a set of edits saves, and whether that is worth a warning.

use std::sync::OnceLock;

use rayon::prelude::*;

use super::{Ranked, Scope};
use crate::base::{WORTH_A_SETTING, worth_a_warning};
use crate::diagnosis::Worth;
use crate::replay::{Edit, Replayer, Times};

/// From this many calls on, a replay takes long enough to be spared for a diagnosis of no consequence.
const LARGE_WINDOW: usize = 100_000;

pub(super) struct Pricer<'a> {
    pub scope: &'a Scope,
    replayer: Replayer<'a>,
    /// The window's length, replayed unchanged.
    baseline: OnceLock<i64>,
    /// What a warning is worth at least.
    pub threshold: i64,
}

impl<'a> Pricer<'a> {
    pub(super) fn new(scope: &'a Scope) -> Self {
        let replayer = Replayer::new(&scope.model, &scope.window);
        let judged = scope.window.length() - scope.account.cold_start(scope.window.length());
        Self { scope, replayer, baseline: OnceLock::new(), threshold: worth_a_warning(judged) }
    }

    fn length<'e>(&self, edits: impl IntoIterator<Item = &'e Edit>) -> i64 {
        self.scope.stop.check();
        self.replayer.length(edits)
    }

    pub(super) fn baseline(&self) -> i64 {
        *self.baseline.get_or_init(|| self.length([]))
    }

    fn saving_at(&self, length: i64) -> i64 {
        (self.baseline() - length).clamp(0, self.scope.window.length())
    }

    pub(super) fn saving<'e>(&self, edits: impl IntoIterator<Item = &'e Edit>) -> i64 {
        self.saving_at(self.length(edits))
    }

    pub(super) fn is_negligible(&self, found: &Ranked) -> bool {
        self.scope.window.calls.len() >= LARGE_WINDOW && found.size() < self.threshold / 50
    }

    /// What the edits save, and the replay with them.
    pub(super) fn replay<'e>(&self, edits: impl IntoIterator<Item = &'e Edit>) -> (i64, Times) {
        self.scope.stop.check();
        let times = self.replayer.times(edits);
        (self.saving_at(times.length(&self.scope.window)), times)
    }

    /// One replay for each finding that needs one: with its fix, or, if that is priced, for its range's cautious end.
    pub(super) fn price(&self, findings: &mut [Ranked], is_wanted: impl Fn(&Ranked) -> bool + Sync) {
        findings.par_iter_mut().for_each(|found| match (found.saving, &found.diagnosis.worth) {
            (None, _) if is_wanted(found) => found.saving = Some(self.saving(found.edits())),
            (Some(saving), Worth::Priced { cautious: Some(edits), .. }) if found.cautious_saving.is_none() => {
                found.cautious_saving =
                    Some((self.saving(edits) - found.profilers_part(self.scope.stretch()[1])).clamp(0, saving));
            }
            _ => {}
        });
    }

    /// Prices findings that come by size. The first is often the only warning, and then its replay is needed again.
    pub(super) fn price_largest(&self, findings: &mut [Ranked]) {
        let Some((first, rest)) = findings.split_first_mut() else { return };
        let largest = || (!self.is_negligible(first)).then(|| self.replay(first.edits()));
        (first.saving, first.times) =
            rayon::join(largest, || self.price(rest, |found| !self.is_negligible(found))).0.unzip();
        if !self.pays(first) {
            first.times = None;
        }
    }

    pub(super) fn pays(&self, found: &Ranked) -> bool {
        let least = if found.is_estimate() { (WORTH_A_SETTING * self.scope.window.length() as f64) as i64 } else { 0 };
        // What it is worth for sure, if the profiler stretched the host as little as it ever does.
        let sure = found.worth() - found.profilers_part(self.scope.stretch()[0]);
        found.may_warn() && sure >= self.threshold.max(least)
    }
}
