//! Replays a job from collective to collective.
//!
//! What a rank does between two collectives keeps its length, unless a fix changes it. A collective ends when its last
//! rank has arrived and the transfer is over. Only each rank's lead over its recording is followed, so no clocks meet.

use super::Party;
use super::ledger::Shifts;
use super::meetings::{Meeting, Meetings, Seat};
use crate::base::{US, median};

/// A rank's last collective.
#[derive(Clone, Copy, Default)]
struct Progress {
    row: Option<usize>,
    /// How much earlier than recorded it started and ended.
    lead: [i64; 2],
}

/// A rank as it comes to a collective.
#[derive(Clone, Copy)]
pub(super) struct Arrival {
    pub seat: Seat,
    /// When it starts, counted from the recorded end of the collective.
    pub at: i64,
    /// For how long its GPU has run other work since its previous collective, and for how long it has idled.
    pub worked: i64,
    pub idled: i64,
    /// How much shorter its fix makes the kernel itself.
    trimmed: i64,
}

fn arrive(parties: &[Party], seat: Seat, last: Progress, shifts: Option<&Shifts>) -> Arrival {
    let (ledger, row) = (parties[seat.party()].ledger, seat.row());
    let shift = |row: usize| shifts.map_or([0; 2], |shifts| shifts[row].map(|time| i64::from(time) * US));
    let mut lead = last.lead[1] + shift(row)[0] - last.row.map_or(0, |last| shift(last)[1]);
    let (mut worked, mut idled) = (0, 0);
    if let Some(before) = last.row.filter(|&before| before < row) {
        let own = if ledger.kind_of(before).is_lookalike { ledger.length[before] } else { 0 };
        worked = (ledger.worked[row] - ledger.worked[before] - own).max(0);
        idled = (ledger.start[row] - ledger.end_of(before) - worked).max(0);
        // Work that ran beside a long wait still takes its time when the wait is gone.
        let slack = (ledger.start[row] - ledger.start[before] - worked).max(0);
        lead = lead.min(last.lead[0] + slack.max(shift(row)[0] - shift(before)[0]));
    }
    Arrival { seat, at: -ledger.length[row] - lead, worked, idled, trimmed: shift(row)[1] - shift(row)[0] }
}

/// Returns how much earlier the median rank ends. `release` is given the ranks in the order of their arrival, and
/// says when the transfer begins.
pub(super) fn run(
    parties: &[Party],
    meetings: &Meetings,
    shifts: &[Option<&Shifts>],
    mut release: impl FnMut(&Meeting, &[Arrival]) -> i64,
) -> i64 {
    let (mut progress, mut arrivals) = (vec![Progress::default(); parties.len()], Vec::new());
    for meeting in meetings.judged() {
        arrivals.clear();
        arrivals.extend(
            meeting.seats.iter().map(|&seat| {
                arrive(parties, seat, progress[seat.party()], shifts.get(seat.party()).copied().flatten())
            }),
        );
        arrivals.sort_unstable_by_key(|arrival| (arrival.at, arrival.seat.party()));
        let trimmed = arrivals.iter().map(|arrival| arrival.trimmed).min().unwrap_or(0).clamp(0, meeting.transfer);
        let end = release(meeting, &arrivals) + meeting.transfer - trimmed;
        for arrival in &arrivals {
            let lead = [-arrival.at.min(end) - arrival.seat.length(parties), -end];
            progress[arrival.seat.party()] = Progress { row: Some(arrival.seat.row()), lead };
        }
    }
    median(progress.iter().filter(|rank| rank.row.is_some()).map(|rank| rank.lead[1])).unwrap_or(0).max(0)
}

/// What the job gains if each rank's collectives move like this on its own.
pub(super) fn saving(parties: &[Party], meetings: &Meetings, shifts: &[Option<&Shifts>]) -> i64 {
    run(parties, meetings, shifts, |_, arrivals| arrivals[arrivals.len() - 1].at)
}
