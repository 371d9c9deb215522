//! A candidate on its way to becoming a finding.

use crate::candidate::{Candidate, Worth};
use crate::ids::WaitId;
use crate::replay::Edit;
use crate::report::Severity;
use crate::rules::Rule;

pub(crate) struct Ranked {
    pub rule: &'static Rule,
    pub candidate: Candidate,
    pub severity: Severity,
    pub saving: Option<i64>,
    pub cautious_saving: Option<i64>,
    pub mask: Option<Mask>,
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
        Self { rule, candidate, severity: Severity::Note, saving: None, cautious_saving: None, mask: None, rows }
    }

    pub(crate) fn edits(&self) -> &[Edit] {
        if let Worth::Priced { edits, .. } = &self.candidate.worth { edits } else { &[] }
    }

    pub(super) fn size(&self) -> i64 {
        if let Worth::Priced { size, .. } = self.candidate.worth { size } else { 0 }
    }

    pub(super) fn worth(&self) -> i64 {
        match self.candidate.worth {
            Worth::Priced { .. } => self.mask.as_ref().map_or(self.saving.unwrap_or(0), |mask| mask.adds),
            Worth::Held(time) => time,
            // A hang comes before a failed call, and a capture that cannot be trusted before all that it shows.
            Worth::Hung { since } => i64::MAX - since.max(0),
            Worth::Fixed(Severity::Warning) => i64::MAX,
            Worth::Fixed(_) | Worth::Leftover(_) => -1,
        }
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
