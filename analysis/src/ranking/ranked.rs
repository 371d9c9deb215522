//! A diagnosis on its way to becoming a finding.

use crate::base::WaitId;
use crate::diagnosis::{Diagnosis, Rule, Standing, View, Words, Worth};
use crate::replay::{Edit, Times};
use crate::report::{Alternative, Severity};

pub(crate) struct Ranked {
    pub rule: &'static Rule,
    pub diagnosis: Diagnosis,
    /// Empty until it is known to be a finding.
    pub words: Words,
    pub alternatives: Vec<Alternative>,
    pub severity: Severity,
    pub saving: Option<i64>,
    pub cautious_saving: Option<i64>,
    /// The replay with its fix. It is large, so only the likeliest warning keeps it.
    pub(super) times: Option<Times>,
    pub mask: Option<Mask>,
    /// Another finding whose fix leaves this one nothing to save.
    pub covered_by: Option<&'static Rule>,
    /// It is about the waits at one site, and may be joined with those at others.
    is_of_site: bool,
}

/// Another fix, and what this one adds to it.
pub(crate) struct Mask {
    pub rule: &'static Rule,
    pub edits: Vec<Edit>,
    pub adds: i64,
}

impl Ranked {
    pub(super) fn new(rule: &'static Rule, diagnosis: Diagnosis) -> Self {
        Self {
            rule,
            diagnosis,
            words: Words::default(),
            alternatives: Vec::new(),
            severity: Severity::Note,
            saving: None,
            cautious_saving: None,
            times: None,
            mask: None,
            covered_by: None,
            is_of_site: false,
        }
    }

    pub(super) fn of_site(rule: &'static Rule, diagnosis: Diagnosis) -> Self {
        Self { is_of_site: true, ..Self::new(rule, diagnosis) }
    }

    /// Empty unless it is about the waits at a site.
    pub(super) fn waits(&self) -> &[WaitId] {
        if self.is_of_site { &self.diagnosis.claim.waits } else { &[] }
    }

    pub(crate) fn edits(&self) -> &[Edit] {
        if let Worth::Priced { edits, .. } = &self.diagnosis.worth { edits } else { &[] }
    }

    pub(super) fn cautious_edits(&self) -> &[Edit] {
        if let Worth::Priced { cautious: Some(edits), .. } = &self.diagnosis.worth { edits } else { self.edits() }
    }

    /// Words that it has already stay.
    pub(super) fn put_into_words(&mut self, view: &View) {
        let Diagnosis { fault, claim, .. } = &self.diagnosis;
        if self.words.title.is_empty() {
            self.words = fault.tell(view, claim).advised(self.rule, view.timeline, &claim.calls);
        }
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
        if let Worth::Priced { size, .. } = self.diagnosis.worth { size } else { 0 }
    }

    pub(super) fn worth(&self) -> i64 {
        match self.diagnosis.worth {
            Worth::Priced { .. } => self.mask.as_ref().map_or(self.saving.unwrap_or(0), |mask| mask.adds),
            Worth::Held(time) => time,
            // A hang comes before a failed call, and a capture that cannot be trusted before all that it shows.
            Worth::Hung(stood) => i64::MAX - stood.map_or(0, |stood| stood.start).max(0),
            Worth::Unseen | Worth::Fixed(Severity::Warning) => i64::MAX,
            Worth::Fixed(_) | Worth::Leftover { .. } => -1,
        }
    }

    /// What the profiler adds to its saving, if it stretches the host's dispatch so many times.
    pub(super) fn profilers_part(&self, stretch: f64) -> i64 {
        (self.diagnosis.dispatch as f64 * (1.0 - 1.0 / stretch)) as i64
    }

    /// Its place among findings of one severity. What must wait for another fix, or may be worth less, comes later.
    pub(super) fn weight(&self) -> i64 {
        let worth = if self.diagnosis.dispatch > 0 || self.is_estimate() {
            self.cautious_saving.unwrap_or(0)
        } else {
            self.worth()
        };
        if self.diagnosis.standing == Standing::Leading {
            i64::MAX / 2
        } else if self.diagnosis.standing == Standing::Blocked || self.mask.is_some() || self.is_estimate() {
            worth / 2
        } else {
            worth
        }
    }

    pub(super) fn is_estimate(&self) -> bool {
        self.diagnosis.standing == Standing::Estimate
    }

    pub(super) fn may_warn(&self) -> bool {
        self.covered_by.is_none() && self.diagnosis.standing != Standing::Doubtful
    }

    /// The cautious and the optimistic end of its saving. A range narrower than the model's own error says nothing.
    pub(crate) fn range(&self, window: i64) -> Option<(i64, i64)> {
        self.cautious_saving.zip(self.saving).filter(|(low, high)| high - low > window / 100)
    }
}
