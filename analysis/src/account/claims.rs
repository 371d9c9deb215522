//! Which rows belong to which diagnosis.

use super::{Account, Entry, Subject};
use crate::base::{ById, CallId, Id, OpId, PauseId, WaitId, distinct};
use crate::timeline::Timeline;

/// The rows of the account that are spent in this work, in these calls or pauses, or idle behind these waits. Each list
/// is in order.
#[derive(Clone, Default)]
pub(crate) struct Claim {
    pub ops: Vec<OpId>,
    pub calls: Vec<CallId>,
    pub pauses: Vec<PauseId>,
    pub waits: Vec<WaitId>,
}

impl Claim {
    /// With their work, and the idle time behind those that wait.
    pub(crate) fn of_calls(timeline: &Timeline, calls: Vec<CallId>) -> Self {
        let ops = distinct(calls.iter().filter_map(|&call| timeline.calls[call].op));
        let waits = calls.iter().filter_map(|&call| timeline.calls[call].wait).collect();
        Self { ops, calls, waits, pauses: Vec::new() }
    }

    /// The same, and the pauses that they end.
    pub(crate) fn with_pauses(account: &Account, calls: Vec<CallId>) -> Self {
        let ended = account.pauses.entries().filter(|(_, pause)| calls.binary_search(&pause.call).is_ok());
        Self { pauses: ended.map(|(id, _)| id).collect(), ..Self::of_calls(&account.timeline, calls) }
    }

    pub(crate) fn add(&mut self, other: Self) {
        fn add<I: Ord>(own: &mut Vec<I>, other: Vec<I>) {
            *own = distinct(own.drain(..).chain(other));
        }
        add(&mut self.ops, other.ops);
        add(&mut self.calls, other.calls);
        add(&mut self.pauses, other.pauses);
        add(&mut self.waits, other.waits);
    }

    /// Whether most of its calls are another's too.
    pub(crate) fn lies_in(&self, other: &Self) -> bool {
        2 * self.calls.iter().filter(|call| other.calls.binary_search(call).is_ok()).count() > self.calls.len()
    }
}

/// The first of several claims on each row. They count from 1.
pub(crate) struct Claims {
    rules: Vec<&'static str>,
    ops: ById<OpId, u8>,
    calls: ById<CallId, u8>,
    pauses: ById<PauseId, u8>,
    waits: ById<WaitId, u8>,
}

impl Claims {
    pub(crate) fn new<'a>(account: &Account, all: impl IntoIterator<Item = (&'static str, &'a Claim)>) -> Self {
        fn mark<I: Id>(marks: &mut ById<I, u8>, ids: &[I], number: u8) {
            ids.iter().for_each(|&id| marks[id] = if marks[id] == 0 { number } else { marks[id] });
        }
        let Timeline { ops, calls, waits, .. } = &*account.timeline;
        let (ops, calls, waits) = (ops.each_with(0), calls.each_with(0), waits.each_with(0));
        let mut claims = Self { rules: Vec::new(), ops, calls, waits, pauses: account.pauses.each_with(0) };
        for (number, (rule, claim)) in (1..64).zip(all) {
            claims.rules.push(rule);
            mark(&mut claims.ops, &claim.ops, number);
            mark(&mut claims.calls, &claim.calls, number);
            mark(&mut claims.pauses, &claim.pauses, number);
            mark(&mut claims.waits, &claim.waits, number);
        }
        claims
    }

    fn direct(&self, row: &Entry) -> u8 {
        match row.subject {
            Subject::Work(op) => self.ops[op],
            Subject::Call(call) => self.calls[call],
            Subject::Pause(pause, _) => self.pauses[pause],
            Subject::Nothing => 0,
        }
    }

    /// A claim on what the host did comes before one on the wait that exposed it.
    pub(super) fn number(&self, row: &Entry) -> u8 {
        let own = self.direct(row);
        row.wait.filter(|_| own == 0).map_or(own, |wait| self.waits[wait])
    }

    pub(crate) fn rule(&self, row: &Entry) -> Option<&'static str> {
        Some(self.rules[usize::from(self.number(row).checked_sub(1)?)])
    }
}

impl Account {
    /// The time that a claim explains. What a wait only exposes does not count.
    pub(crate) fn covered_by(&self, claim: &Claim) -> i64 {
        let claims = Claims::new(self, [("", claim)]);
        self.mean(self.rows.iter().filter(|row| claims.direct(row) > 0).map(|row| row.span.length()).sum())
    }
}
