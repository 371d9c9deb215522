//! Ranks that are stuck in a collective, and those that they wait for.

use unstall_ingest::Verb;

use super::meetings::{Key, Meetings, groups, key};
use super::{Party, words};
use crate::base::{distinct, list};
use crate::report::{AbsentRank, RanksHang, Who};

/// Further ranks are only named.
const MOST_DESCRIBED: usize = 8;

pub(super) struct Stuck {
    pub headline: String,
    pub evidence: Vec<String>,
    pub fix: String,
    pub facts: RanksHang,
}

pub(super) fn find(parties: &[Party], meetings: &Meetings, missing: &[u32]) -> Option<Stuck> {
    let stuck_in = |place: usize| {
        parties[place].ledger.unfinished.first().map(|&kind| &parties[place].ledger.kinds[kind as usize])
    };
    let first =
        (0..parties.len()).find(|&place| parties[place].ledger.hung_since.is_some() && stuck_in(place).is_some())?;
    let (groups, all) = (groups(parties), || 0..parties.len());
    let inside: Vec<usize> = all().filter(|&place| stuck_in(place).is_some()).collect();
    let key_of = |place: usize| stuck_in(place).map(|kind| key(parties, &groups, place, kind));
    let awaited = distinct(inside.iter().filter_map(|&place| key_of(place)));
    // A rank that has used a group belongs to it. Where groups are not known, all that met belong together.
    let is_awaited = |&place: &usize| {
        let own = parties[place].ledger.kinds.iter().filter(|kind| !kind.is_lookalike);
        let is_member =
            own.map(|kind| key(parties, &groups, place, kind)).any(|key| awaited.binary_search(&key).is_ok());
        let is_unknown = awaited.iter().any(|key| matches!(key, Key::Stream(_))) || meetings.is_empty();
        stuck_in(place).is_none()
            && (is_member || is_unknown && (meetings.is_empty() || meetings.circles[place] == meetings.circles[first]))
    };
    let absent: Vec<usize> = all().filter(is_awaited).collect();
    let who = |places: &[usize]| places.iter().map(|&place| parties[place].who.clone()).collect::<Vec<Who>>();
    let names = distinct(inside.iter().filter_map(|&place| Some(stuck_in(place)?.name.clone())));
    let (collective, waiting) = (list(&names), words::ranks(&who(&inside)));
    let hang = if inside.len() == 1 { "hangs" } else { "hang" };
    let all_do = |verb: Verb| {
        inside.len() > 1 && inside.iter().all(|&place| stuck_in(place).is_some_and(|kind| kind.verb == verb))
    };
    let mut evidence: Vec<String> = absent
        .iter()
        .take(MOST_DESCRIBED)
        .map(|&place| format!("{}: {}", parties[place].who.label, parties[place].ledger.last))
        .collect();
    let sizes = distinct(inside.iter().filter_map(|&place| Some(stuck_in(place)?.bytes)).filter(|&bytes| bytes > 0));
    let (headline, fix) = if !absent.is_empty() {
        let culprits = words::ranks(&who(&absent));
        (
            format!("Look at {culprits}, which never entered the {collective} in which {waiting} {hang}."),
            format!(
                "find why {culprits} did not get there: a branch or an early exit that only it takes, a batch fewer \
                 than the others, an exception, or a read that blocks. The others only wait"
            ),
        )
    } else if all_do(Verb::Send) || all_do(Verb::Receive) {
        let (does, other) = if all_do(Verb::Send) { ("send", "receive") } else { ("receive", "send") };
        (
            format!(
                "Each of {waiting} does its {does} before its {other}, so each {collective} waits for a peer that \
                 waits too."
            ),
            format!(
                "put each rank's send and receive between ncclGroupStart and ncclGroupEnd (in PyTorch, \
                 batch_isend_irecv), or let every other rank {other} first"
            ),
        )
    } else if names.len() > 1 || awaited.len() > 1 || sizes.len() > 1 {
        let line = |&place: &usize| {
            stuck_in(place)
                .map(|kind| format!("{} is in {}{}", parties[place].who.label, kind.name, words::size(kind.bytes)))
        };
        evidence.extend(inside.iter().take(MOST_DESCRIBED).filter_map(line));
        (
            format!("The ranks wait for each other in different collectives: {waiting} {hang} in {collective}."),
            "make every rank call the same collectives, with the same sizes, and the groups in the same order"
                .to_owned(),
        )
    } else if !missing.is_empty() {
        let others = super::number_ranges(missing);
        (
            format!("Look at the ranks without a trace ({others}): {waiting} {hang} in {collective}, and only wait."),
            "record those ranks too, and analyse all traces together".to_owned(),
        )
    } else {
        (
            format!("Every rank that was recorded is in the same {collective}, and it never ends."),
            "if the job has no other ranks, look at the network and the GPUs: NCCL_DEBUG=WARN, and Xid messages in \
             dmesg"
                .to_owned(),
        )
    };
    let absent = absent
        .iter()
        .map(|&place| AbsentRank { who: parties[place].who.clone(), last: parties[place].ledger.last.clone() });
    Some(Stuck {
        headline,
        evidence,
        fix,
        facts: RanksHang { collective, inside: who(&inside), absent: absent.collect() },
    })
}
