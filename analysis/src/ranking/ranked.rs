//! A candidate on its way to becoming a finding.

use crate::candidate::{Candidate, Standing, Worth};
use crate::ids::WaitId;
use crate::replay::{Edit, Times};
use crate::report::Severity;
use crate::rules::Rule;

/// Host-bound loops ran from 1.3 to 1.8 times as long under nsys as without it.
const LEAST_STRETCH: f64 = 1.3;
pub(super) const MOST_STRETCH: f64 = 1.8;

pub(crate) struct Ranked {
    pub rule: &'static Rule,
    pub candidate: Candidate,
    pub severity: Severity,
    pub saving: Option<i64>,
    pub cautious_saving: Option<i64>,
    /// The replay with its fix. It is large, so only the likeliest warning keeps it.
    pub(super) times: Option<Times>,
    pub mask: Option<Mask>,
    /// Another finding whose fix leaves this one nothing to save.
    pub covered_by: Option<&'static Rule>,
    /// For a rule about waits, the rows that it claims.
    pub(super) rows: Vec<WaitId>,
}

/// Another fix, and what this one adds to it.
pub(crate) struct Mask {
    pub rule: &'static Rule,
    pub edits: Vec<Edit>,
    pub adds: i64,
}

impl Ranked {
    pub(super) fn new(rule: &'static Rule, candidate: Candidate, rows: Vec<WaitId>) -> Self {
        Self {
            rule,
            candidate,
            severity: Severity::Note,
            saving: None,
            cautious_saving: None,
            times: None,
            mask: None,
            covered_by: None,
            rows,
        }
    }

    pub(crate) fn edits(&self) -> &[Edit] {
        if let Worth::Priced { edits, .. } = &self.candidate.worth { edits } else { &[] }
    }

    /// With those of the fault that hides it, without which its fix would change nothing.
    pub(crate) fn edits_with_mask(&self) -> Vec<&Edit> {
        self.edits().iter().chain(self.mask.iter().flat_map(|mask| &mask.edits)).collect()
    }

    /// A fix that saves under a thousandth of the window is nothing to act on.
    pub(crate) fn is_worth_a_word(&self, window: i64) -> bool {
        self.severity != Severity::Note || self.saving.is_none() || self.worth() >= (window / 1000).max(1)
    }

    pub(super) fn size(&self) -> i64 {
        if let Worth::Priced { size, .. } = self.candidate.worth { size } else { 0 }
    }

    pub(super) fn worth(&self) -> i64 {
        match self.candidate.worth {
            Worth::Priced { .. } => self.mask.as_ref().map_or(self.saving.unwrap_or(0), |mask| mask.adds),
            Worth::Held(time) => time,
            // A hang comes before a failed call, and a capture that cannot be trusted before all that it shows.
            Worth::Hung(stood) => i64::MAX - stood.map_or(0, |stood| stood.start).max(0),
            Worth::Unseen | Worth::Fixed(Severity::Warning) => i64::MAX,
            Worth::Fixed(_) | Worth::Leftover { .. } => -1,
        }
    }

    /// What it is worth for sure, if the profiler stretched the host as little as it ever does.
    pub(super) fn sure_worth(&self) -> i64 {
        self.worth() - self.profilers_part(LEAST_STRETCH)
    }

    /// What the profiler adds to its saving, if it stretches the host's dispatch so many times.
    pub(super) fn profilers_part(&self, stretch: f64) -> i64 {
        (self.candidate.dispatch as f64 * (1.0 - 1.0 / stretch)) as i64
    }

    /// Its place among findings of one severity. What must wait for another fix, or may be worth less, comes later.
    pub(super) fn weight(&self) -> i64 {
        let worth = if self.candidate.dispatch > 0 { self.cautious_saving.unwrap_or(0) } else { self.worth() };
        if self.candidate.standing == Standing::Blocked || self.mask.is_some() { worth / 2 } else { worth }
    }

    pub(super) fn may_warn(&self) -> bool {
        self.covered_by.is_none() && self.candidate.standing != Standing::Doubtful
    }

    /// Whether most of the calls of the smaller of two findings are the other's too.
    pub(super) fn shares_cause(&self, other: &Self) -> bool {
        let [mut few, mut many] = [&self.candidate.calls, &other.candidate.calls];
        if few.len() > many.len() {
            std::mem::swap(&mut few, &mut many);
        }
        2 * few.iter().filter(|call| many.binary_search(call).is_ok()).count() > few.len()
    }
}
