//! The ranks of a job, whether they are the processes of one trace or come from many.
//!
//! Each rank is reduced to a [`Ledger`] of bounded size. Everything else here works from ledgers alone: `meetings`
//! matches their collectives, `replay` prices a change across ranks, and `lateness` and `hang` find who is at fault.
//! `merge` makes a [`Job`] of many reports, and `team` does the same for the processes of one trace.

mod align;
mod books;
mod cycles;
mod hang;
mod lanes;
mod lateness;
mod ledger;
mod lookalikes;
mod meetings;
mod member;
mod merge;
mod replay;
mod stands;
mod team;
#[cfg(test)]
mod tests;
mod together;
mod words;

use crate::base::{median, worth_a_warning};
use crate::report::{Ranks, Who};
pub(crate) use books::ledgers;
pub use ledger::{LEDGER_VERSION, Ledger, Ledgers};
use meetings::Meetings;

pub use member::Member;
pub use merge::{Job, Shared, Straggler, merge};
pub use stands::Stand;
pub(crate) use team::Team;
pub use words::number_ranges;

/// Fewer collectives say too little of the window to price a fix.
const FEWEST_MEETINGS: usize = 3;

/// One rank.
#[derive(Clone, Copy)]
struct Party<'a> {
    pub ledger: &'a Ledger,
    pub who: &'a Who,
}

/// What one finding's fix saves the job, if it is made on every rank that has that finding. With an empty rule and
/// site, what all warnings' fixes save.
fn price(parties: &[Party], meetings: &Meetings, rule: &str, site: &str) -> Option<i64> {
    let fixes: Vec<_> = parties
        .iter()
        .map(|party| {
            party
                .ledger
                .fixes
                .iter()
                .find(|fix| fix.rule == rule && (fix.site == site || rule == crate::rules::EXPOSED_COMMUNICATION))
        })
        .collect();
    let shifts: Vec<_> = fixes.iter().map(|fix| fix.map(|fix| &fix.shifts)).collect();
    (meetings.judged().nth(FEWEST_MEETINGS - 1).is_some() && shifts.iter().any(Option::is_some))
        .then(|| replay::saving(parties, meetings, &shifts))
}

/// None if the ranks have no collective in common. `missing` are the job's ranks that have no trace.
fn judge(parties: &[Party], meetings: &Meetings, missing: &[u32]) -> Option<Ranks> {
    let stuck = hang::find(parties, meetings, missing);
    if meetings.is_empty() && stuck.is_none() {
        return None;
    }
    let mut ranks = Ranks {
        count: parties.len() as u64,
        window_ns: median(parties.iter().map(|party| party.ledger.window[1] - party.ledger.window[0])).unwrap_or(0),
        steps: median(parties.iter().map(|party| party.ledger.steps)).unwrap_or(0),
        ..Ranks::default()
    };
    let least = worth_a_warning(ranks.window_ns);
    lateness::judge(parties, meetings, least, &mut ranks);
    if let Some(stuck) = stuck {
        (ranks.headline, ranks.evidence, ranks.fix, ranks.hang) =
            (stuck.headline, stuck.evidence, Some(stuck.fix), Some(stuck.facts));
    }
    lanes::draw(parties, meetings, &mut ranks);
    Some(ranks)
}
