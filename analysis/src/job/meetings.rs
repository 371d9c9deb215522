//! Matches the ranks' collectives, by group and order.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use rayon::prelude::*;
use rustc_hash::FxBuildHasher;
use unstall_ingest::Verb;

use super::align::{Alignment, align};
use super::ledger::Kind;
use super::{Party, lookalikes};

/// A rank, and a row of its ledger.
#[derive(Clone, Copy)]
pub(super) struct Seat(u32, u32);

impl Seat {
    pub(super) fn party(self) -> usize {
        self.0 as usize
    }

    pub(super) fn row(self) -> usize {
        self.1 as usize
    }

    pub(super) fn length(self, parties: &[Party]) -> i64 {
        parties[self.party()].ledger.length[self.row()]
    }
}

/// One collective, or a send and its receive.
pub(super) struct Meeting {
    pub seats: Vec<Seat>,
    /// It ends for all at once, so the last rank to arrive has the shortest kernel, and that is all transfer.
    pub transfer: i64,
    pub is_pair: bool,
    /// It lies in the window of most of its ranks.
    pub is_judged: bool,
}

/// What the same ranks do in the same order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Key<'a> {
    Group(u64),
    /// Two ranks within a group, the lower first.
    Pair(u64, u32, u32),
    /// Kernels that each send and receive, within a group.
    Exchanges(u64),
    /// NCCL's kernels on a rank's nth stream for them.
    Stream(u32),
    Lookalike(&'a str),
}

/// One key's rows of each rank that could be lined up with the first.
pub(super) struct Channel<'a> {
    pub name: &'a str,
    /// The worst of its ranks.
    pub jitter: i64,
    is_pair: bool,
    members: Vec<(usize, Vec<u32>, Alignment)>,
}

impl Channel<'_> {
    pub(super) fn ranks(&self) -> usize {
        self.members.len()
    }

    pub(super) fn runs(&self) -> usize {
        self.members[0].1.len()
    }

    pub(super) fn offsets(&self) -> impl Iterator<Item = (usize, i64)> {
        let mut offsets: Vec<_> = self.members.iter().map(|(party, _, found)| (*party, found.offset)).collect();
        offsets.sort_unstable();
        offsets.into_iter()
    }

    pub(super) fn seats(&self, run: usize) -> impl Iterator<Item = Seat> {
        self.members.iter().filter_map(move |(party, rows, found)| {
            Some(Seat(*party as u32, *rows.get(usize::try_from(run as i64 - found.shift).ok()?)?))
        })
    }
}

/// The ranks that use each group, in order.
pub(super) fn groups(parties: &[Party]) -> BTreeMap<u64, Vec<usize>> {
    let mut groups: BTreeMap<u64, Vec<usize>> = BTreeMap::new();
    for (place, party) in parties.iter().enumerate() {
        for group in crate::base::distinct(party.ledger.kinds.iter().filter_map(|kind| kind.group)) {
            groups.entry(group).or_default().push(place);
        }
    }
    groups
}

pub(super) fn key<'a>(parties: &[Party], groups: &BTreeMap<u64, Vec<usize>>, place: usize, kind: &'a Kind) -> Key<'a> {
    match (kind.group, kind.verb, kind.peer) {
        _ if kind.is_lookalike => Key::Lookalike(&kind.name),
        (None, ..) => Key::Stream(kind.stream),
        (Some(group), Verb::Collective, _) => Key::Group(group),
        (Some(group), _, None) => Key::Exchanges(group),
        (Some(group), _, Some(peer)) if groups[&group].len() == 2 && (peer < 2 || parties.len() > 2) => {
            Key::Pair(group, 0, 1)
        }
        (Some(group), _, Some(peer)) => {
            // A group numbers its ranks in order. If a peer lies beyond those that have a trace, it is the whole job.
            let members = &groups[&group];
            let within = members.binary_search(&place).unwrap_or(0) as u32;
            let has_all = parties[members[0]].ledger.ranks.is_none_or(|ranks| ranks as usize == parties.len());
            let own = parties[place].who.rank.filter(|_| !has_all).unwrap_or(within);
            Key::Pair(group, own.min(peer), own.max(peer))
        }
    }
}

/// Ranks that fit no other are left out. Without group ids, several groups can share a key, and each is a channel.
fn channels<'a>(
    parties: &[Party],
    key: Key<'a>,
    mut rest: Vec<(usize, Vec<u32>)>,
    has_one_clock: bool,
) -> Vec<Channel<'a>> {
    const MOST_GROUPS: usize = 16;
    let series = |(party, rows): &(usize, Vec<u32>)| -> Vec<(i64, u64)> {
        let ledger = parties[*party].ledger;
        // The two sides of a pair have different names, and a gather's ranks different sizes.
        let mark = |kind: &Kind| if kind.verb == Verb::Collective { FxBuildHasher.hash_one(&kind.name) } else { 0 };
        let marks: Vec<u64> = ledger.kinds.iter().map(mark).collect();
        rows.iter().map(|&row| (ledger.end_of(row as usize), marks[ledger.kind[row as usize] as usize])).collect()
    };
    rest.sort_by_key(|(_, rows)| std::cmp::Reverse(rows.len()));
    let mut found = Vec::new();
    while rest.len() > 1 && found.len() < MOST_GROUPS {
        let model = series(&rest[0]);
        let fits: Vec<_> = rest.par_iter().map(|member| align(&model, &series(member), has_one_clock)).collect();
        let (mut members, mut others) = (Vec::new(), Vec::new());
        for (place, ((party, rows), fit)) in rest.into_iter().zip(fits).enumerate() {
            match fit {
                _ if place == 0 => members.push((party, rows, Alignment { shift: 0, offset: 0, jitter: 0 })),
                Some(fit) => members.push((party, rows, fit)),
                None => others.push((party, rows)),
            }
        }
        rest = others;
        let (name, jitter) = (
            if let Key::Lookalike(name) = key { name } else { "" },
            members.iter().map(|member| member.2.jitter).max().unwrap_or(0),
        );
        found.push(Channel { name, jitter, is_pair: matches!(key, Key::Pair(..)), members });
    }
    found.retain(|channel| channel.ranks() > 1);
    found
}

#[derive(Default)]
pub(super) struct Meetings {
    /// In the order of their ends.
    all: Vec<Meeting>,
    /// What puts each rank's times on the clock of the first in its circle.
    pub(super) offsets: Vec<i64>,
    /// For each rank, the first that it is linked to by collectives, however indirectly.
    pub circles: Vec<usize>,
}

impl Meetings {
    pub(super) fn find(parties: &[Party], has_one_clock: bool) -> Self {
        let (groups, mut by_key) = (groups(parties), BTreeMap::<Key, Vec<(usize, Vec<u32>)>>::new());
        for (place, party) in parties.iter().enumerate() {
            let keys: Vec<Key> = party.ledger.kinds.iter().map(|kind| key(parties, &groups, place, kind)).collect();
            let mut own = BTreeMap::<Key, Vec<u32>>::new();
            (0..)
                .zip(&party.ledger.kind)
                .for_each(|(row, &kind)| own.entry(keys[kind as usize]).or_default().push(row));
            own.into_iter().for_each(|(key, rows)| by_key.entry(key).or_default().push((place, rows)));
        }
        let lined_up: Vec<Channel> = by_key
            .into_par_iter()
            .flat_map_iter(|(key, members)| channels(parties, key, members, has_one_clock))
            .collect();
        let (mut known, others): (Vec<_>, Vec<_>) = lined_up.into_iter().partition(|channel| channel.name.is_empty());
        let mut meetings =
            Self { all: Vec::new(), offsets: vec![0; parties.len()], circles: (0..parties.len()).collect() };
        // The longest series give the best clocks.
        known.sort_by_key(|channel| std::cmp::Reverse(channel.runs()));
        known.iter().for_each(|channel| meetings.link(channel));
        let has_clocks = has_one_clock || meetings.circles.iter().all(|&circle| circle == 0);
        let others = lookalikes::select(parties, others, has_clocks.then(|| meetings.offsets.clone()));
        others.iter().for_each(|channel| meetings.link(channel));
        for channel in known.iter().chain(&others) {
            let meeting = |seats: Vec<Seat>| Meeting {
                transfer: seats.iter().map(|seat| seat.length(parties)).min().unwrap_or(0),
                is_pair: channel.is_pair,
                is_judged: 2 * seats
                    .iter()
                    .filter(|seat| parties[seat.party()].ledger.is_in_window(seat.row()))
                    .count()
                    >= seats.len(),
                seats,
            };
            let whole = (0..channel.runs())
                .map(|run| channel.seats(run).collect::<Vec<_>>())
                .filter(|seats| seats.len() == channel.ranks());
            meetings.all.extend(whole.map(meeting));
        }
        let end = |seat: Seat| parties[seat.party()].ledger.end_of(seat.row()) + meetings.offsets[seat.party()];
        meetings.all.sort_by_cached_key(|meeting| end(meeting.seats[0]));
        meetings
    }

    /// Joins the circles of a channel's ranks, and their clocks.
    fn link(&mut self, channel: &Channel) {
        let mut members = channel.offsets();
        let Some((first, first_offset)) = members.next() else { return };
        for (party, offset) in members {
            let (own, joined) = (self.circles[party], self.circles[first]);
            let change = self.offsets[first] + offset - first_offset - self.offsets[party];
            if own == joined {
                continue;
            }
            for other in 0..self.circles.len() {
                self.offsets[other] += if self.circles[other] == own { change } else { 0 };
                self.circles[other] =
                    if [own, joined].contains(&self.circles[other]) { own.min(joined) } else { self.circles[other] };
            }
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Meeting> {
        self.all.iter()
    }

    pub(super) fn judged(&self) -> impl Iterator<Item = &Meeting> {
        self.all.iter().filter(|meeting| meeting.is_judged)
    }
}
