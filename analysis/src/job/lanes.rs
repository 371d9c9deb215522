//! Each rank's waiting and transfer against time.

use super::Party;
use super::meetings::Meetings;
use crate::base::{Span, median};
use crate::report::{Lateness, RankLane, Ranks};

const MOST_LANES: usize = 48;
const SLICES: usize = 400;
/// More steps than this would blur.
const MOST_STEPS: u64 = 40;

pub(super) fn draw(parties: &[Party], meetings: &Meetings, ranks: &mut Ranks) {
    let aligned = |time: fn(&Party) -> i64| {
        median(parties.iter().zip(&meetings.offsets).map(|(party, offset)| time(party) + offset)).unwrap_or(0)
    };
    let from = aligned(|party| party.ledger.window[0]);
    let length = match ranks.hang {
        Some(_) => aligned(|party| party.ledger.end) - from,
        None if ranks.steps > MOST_STEPS && ranks.lateness != Lateness::InTurn => {
            ranks.window_ns / ranks.steps as i64 * MOST_STEPS as i64
        }
        None => ranks.window_ns,
    };
    let slice = (length / SLICES as i64).max(1);
    let is_marked = |party: &Party| match &ranks.hang {
        Some(hang) => hang.absent.iter().any(|absent| absent.who == *party.who),
        None => ranks.lateness == Lateness::OneRank && ranks.late[0].who == *party.who,
    };
    let marked = (0..parties.len()).filter(|&place| is_marked(&parties[place])).take(MOST_LANES / 2);
    let shown = crate::base::distinct(marked.chain((0..parties.len()).step_by(if parties.len() <= MOST_LANES {
        1
    } else {
        parties.len().div_ceil(MOST_LANES / 2)
    })));
    let mut times = vec![[[0; SLICES]; 2]; shown.len()];
    let mut add = |party: usize, part: usize, start: i64, end: i64| {
        let Ok(lane) = shown.binary_search(&party) else { return };
        let span = Span::new(start + meetings.offsets[party] - from, end + meetings.offsets[party] - from);
        for at in (span.start / slice).max(0)..=(span.end / slice).min(SLICES as i64 - 1) {
            times[lane][part][at as usize] += span.overlap(Span::new(at * slice, (at + 1) * slice));
        }
    };
    for (seat, transfer) in
        meetings.iter().flat_map(|meeting| meeting.seats.iter().map(|seat| (seat, meeting.transfer)))
    {
        let ledger = parties[seat.party()].ledger;
        let (start, end) = (ledger.start[seat.row()], ledger.end_of(seat.row()));
        add(seat.party(), 0, start, end - transfer);
        add(seat.party(), 1, end - transfer, end);
    }
    for (place, party) in parties.iter().enumerate() {
        party.ledger.hung_since.into_iter().for_each(|since| add(place, 0, since, party.ledger.end));
    }
    let lane = |(&place, times): (&usize, [[i64; SLICES]; 2])| {
        let [waiting, transfer] = times.map(|part| {
            part.iter().map(|&time| (100.0 * time as f64 / slice as f64).round().min(100.0) as u8).collect()
        });
        RankLane { who: parties[place].who.clone(), marked: is_marked(&parties[place]), waiting, transfer }
    };
    let lanes = shown.iter().zip(times).map(lane).collect();
    (ranks.lanes, ranks.lanes_ns) = (lanes, slice * SLICES as i64);
}
