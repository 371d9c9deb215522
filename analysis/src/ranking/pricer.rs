//! What a set of edits saves, and whether that is worth a warning.

use std::sync::OnceLock;

use rayon::prelude::*;

use super::ranked::Ranked;
use crate::replay::{Edit, Replayer};
use crate::scope::Scope;
use crate::units::MS;

/// From this many calls on, a replay takes long enough to be spared for a candidate of no consequence.
const LARGE_WINDOW: usize = 100_000;

pub(super) struct Pricer<'a> {
    pub scope: &'a Scope,
    pub replayer: Replayer<'a>,
    /// The window's length, replayed unchanged.
    baseline: OnceLock<i64>,
    /// What a warning is worth at least.
    pub threshold: i64,
}

impl<'a> Pricer<'a> {
    pub(super) fn new(scope: &'a Scope) -> Self {
        let replayer = Replayer::new(&scope.model, &scope.window);
        Self { scope, replayer, baseline: OnceLock::new(), threshold: MS.max(scope.window.length() / 20) }
    }

    pub(super) fn length<'e>(&self, edits: impl IntoIterator<Item = &'e Edit>) -> i64 {
        self.scope.stop.check();
        self.replayer.length(edits)
    }

    pub(super) fn baseline(&self) -> i64 {
        *self.baseline.get_or_init(|| self.length([]))
    }

    pub(super) fn saving_at(&self, length: i64) -> i64 {
        (self.baseline() - length).clamp(0, self.scope.window.length())
    }

    pub(super) fn saving<'e>(&self, edits: impl IntoIterator<Item = &'e Edit>) -> i64 {
        self.saving_at(self.length(edits))
    }

    pub(super) fn is_negligible(&self, found: &Ranked) -> bool {
        self.scope.window.calls.len() >= LARGE_WINDOW && found.size() < self.threshold / 50
    }

    pub(super) fn price(&self, findings: &mut [Ranked], is_wanted: impl Fn(&Ranked) -> bool + Sync) {
        let unpriced = findings.par_iter_mut().filter(|found| found.saving.is_none() && is_wanted(found));
        unpriced.for_each(|found| found.saving = Some(self.saving(found.edits())));
    }

    pub(super) fn pays(&self, found: &Ranked) -> bool {
        found.may_warn() && found.sure_worth() >= self.threshold
    }
}
