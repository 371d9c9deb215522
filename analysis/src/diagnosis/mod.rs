//! What a rule is, what it is given, and what it returns.

mod culprit;
mod example;
mod pauses;
mod remedy;
mod rule;
mod waits;
mod words;

use crate::account::Claim;
use crate::base::{OpId, SiteId, Span, StackId};
use crate::replay::Edit;
use crate::report::{Confidence, Severity};
use crate::timeline::{Place, Timeline};
pub(crate) use culprit::Culprit;
pub(crate) use example::{Anchor, Example, OpenBar, OpenPlace};
pub(crate) use pauses::{Pauses, unless_named};
pub(crate) use remedy::Labour;
pub use rule::Rule;
pub(crate) use rule::{
    EXPLICIT_SYNC, HOST_WORK, IMPLICIT_SYNC, KERNELS, Method, SERIALIZATION, SPIN_AND_HANG, TRUST, View,
};
pub(crate) use waits::Waits;
pub(crate) use words::{Fault, Words};

/// A fault in ids and figures. It is put into words only if it becomes a finding.
pub(crate) struct Diagnosis {
    pub fault: Box<dyn Fault>,
    pub claim: Claim,
    pub worth: Worth,
    pub count: usize,
    pub confidence: Confidence,
    pub standing: Standing,
    /// The sites that it covers, the weightiest first. Empty means that of the example's call.
    pub sites: Vec<SiteId>,
    /// Where it happened, if that is not where its calls were made.
    pub place: Option<Place>,
    pub stack: Option<StackId>,
    /// The other ways to fix it.
    pub ways: Vec<Way>,
    pub in_collective: bool,
    /// It is about time in the program's own code, and not in CUDA calls.
    pub is_own_code: bool,
    /// All that can be advised is to make the work cheaper, so any fix that saves as much is better.
    pub is_vague: bool,
    /// Host time in the fix that the profiler has stretched.
    pub dispatch: i64,
    pub example: Option<Example>,
}

impl Diagnosis {
    /// A note of something that happened once.
    pub(crate) fn of(fault: impl Fault + 'static) -> Self {
        Self {
            fault: Box::new(fault),
            claim: Claim::default(),
            worth: Worth::default(),
            count: 1,
            confidence: Confidence::High,
            standing: Standing::Usual,
            sites: Vec::new(),
            place: None,
            stack: None,
            ways: Vec::new(),
            in_collective: false,
            is_own_code: false,
            is_vague: false,
            dispatch: 0,
            example: None,
        }
    }

    pub(crate) fn main_place<'a>(&'a self, timeline: &'a Timeline) -> Option<&'a Place> {
        self.place.as_ref().or(self.sites.first().map(|&site| &timeline.places[site]))
    }

    /// Of some work, with the middle of it as the example.
    pub(crate) fn of_work(view: &View, ops: Vec<OpId>, fault: impl Fault + 'static) -> Self {
        let shown = ops[ops.len() / 2];
        let example = Some(Example::of_op(view.timeline, shown, view.timeline.ops[shown].span, None));
        Self { count: ops.len(), claim: Claim { ops, ..Claim::default() }, example, ..Self::of(fault) }
    }
}

/// A way to fix a fault.
pub(crate) struct Way {
    /// Of the libraries' advice.
    pub case: &'static str,
    pub edits: Vec<Edit>,
    /// What limits it, and the replay does not know.
    pub at_most: i64,
}

/// What sets a diagnosis's place among the findings, beside its worth.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    Usual,
    /// Its fix cannot be made, or is best not made, until other things have been changed.
    Blocked,
    /// The trace fits a healthy program as well, so it is never more than a note.
    Doubtful,
    /// Its price rests on measurements elsewhere, so it must be large, and is not added to any other.
    Estimate,
    /// Where a wait exposes it, removing that wait is the simpler fix.
    Hideable,
    /// It says more than any other finding about the same time.
    Leading,
    /// It says less than any other finding about the same time.
    Trailing,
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
    /// By how long a kernel held its stream, or was held. Waits that end with the claimed work are its effect.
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

    pub(crate) fn range(size: i64, cautious: Vec<Edit>, edits: Vec<Edit>) -> Self {
        Self::Priced { size, edits, cautious: Some(cautious), is_lower_bound: false }
    }
}
