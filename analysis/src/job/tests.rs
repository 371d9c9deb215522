//! Tiny jobs whose times can be checked by hand. Times are milliseconds.

use super::ledger::{Fix, Kind};
use super::*;
use crate::base::MS;
use crate::report::Lateness;

const STEPS: i64 = 20;

/// In each step a rank idles and works for so long, and then all meet in an all-reduce that transfers for 1.
fn job(ranks: usize, before: impl Fn(usize, i64) -> (i64, i64)) -> Vec<Ledger> {
    let kind = Kind { name: "ncclAllReduce".to_owned(), group: Some(7), ..Kind::default() };
    let ledger = |rank: usize| {
        let mut own = Ledger { kinds: vec![kind.clone()], steps: STEPS as u64, ..Ledger::default() };
        let clock = rank as i64 * 95 * MS;
        let (mut now, mut worked) = (clock, 0);
        for step in 0..STEPS {
            let arrival = |rank: usize| (before(rank, step).0 + before(rank, step).1) * MS;
            let end = now + (0..ranks).map(arrival).max().unwrap() + MS;
            worked += before(rank, step).1 * MS;
            own.kind.push(0);
            own.start.push(now + arrival(rank));
            own.length.push(end - now - arrival(rank));
            own.worked.push(worked);
            now = end;
        }
        Ledger { window: [clock, now], end: now, kernels: vec![("attention".to_owned(), worked)], ..own }
    };
    (0..ranks).map(ledger).collect()
}

fn with_parties<T>(ledgers: &[Ledger], ask: impl Fn(&[Party], &Meetings) -> T) -> T {
    let names: Vec<Who> = (0..ledgers.len())
        .map(|member| Who { label: format!("rank {member}"), rank: Some(member as u32), member })
        .collect();
    let parties: Vec<Party> = ledgers.iter().zip(&names).map(|(ledger, who)| Party { ledger, who }).collect();
    ask(&parties, &Meetings::find(&parties, false))
}

fn judged(ledgers: &[Ledger]) -> Ranks {
    with_parties(ledgers, |parties, meetings| judge(parties, meetings, &[]).unwrap())
}

#[test]
fn a_rank_with_slower_kernels_is_told_from_one_that_idles() {
    let slower = judged(&job(4, |rank, _| (0, if rank == 2 { 14 } else { 10 })));
    assert_eq!((slower.late_ns, slower.transfer_ns, slower.waiting_ns), (80 * MS, 20 * MS, 60 * MS));
    assert!(
        slower.headline.starts_with("Look at rank 2")
            && slower.headline.contains("longer than the others', most of all attention")
    );
    assert!(judged(&job(4, |rank, _| (4 * i64::from(rank == 2), 10))).headline.contains("waits for the host"));
}

#[test]
fn ranks_that_pause_in_turn_cost_every_pause_and_even_ranks_nothing() {
    let in_turn = judged(&job(4, |rank, step| (30 * i64::from(step == 3 * rank as i64 + 2), 10)));
    assert_eq!((in_turn.lateness, in_turn.late_ns, in_turn.late.len()), (Lateness::InTurn, 120 * MS, 4));
    let even = judged(&job(4, |_, _| (2, 10)));
    assert_eq!((even.lateness, even.late_ns, even.fix), (Lateness::Slight, 0, None));
}

/// Rank 0 idles for 8 a step, and rank 1 for 5.
#[test]
fn a_fix_saves_only_what_the_slowest_other_rank_allows() {
    let saving = |fixed: &[usize]| {
        let mut ledgers = job(3, |rank, _| ([8, 5, 0][rank], 10));
        for &rank in fixed {
            let shifts = (1..=STEPS as i32).map(|step| [step * [8000, 5000][rank]; 2]).collect();
            ledgers[rank].fixes.push(Fix { shifts, ..Fix::default() });
        }
        with_parties(&ledgers, |parties, meetings| price(parties, meetings, "", "").unwrap()) / MS / STEPS
    };
    assert_eq!([saving(&[0]), saving(&[1]), saving(&[0, 1])], [3, 0, 8]);
}

#[test]
fn a_rank_that_waits_in_another_group_is_not_the_absent_one() {
    let mut ledgers = job(4, |_, _| (0, 10));
    for (rank, group) in [(0, 1), (1, 1), (1, 2), (2, 2)] {
        ledgers[rank].kinds.push(Kind { name: "ncclAllGather".to_owned(), group: Some(group), ..Kind::default() });
    }
    // Rank 0 waits for rank 1, which waits for rank 2. Rank 3 is in neither group.
    (ledgers[0].unfinished, ledgers[1].unfinished, ledgers[0].hung_since) = (vec![1], vec![2], Some(0));
    let absent = |ledgers: &[Ledger]| {
        judged(ledgers).hang.unwrap().absent.iter().map(|absent| absent.who.member).collect::<Vec<_>>()
    };
    assert_eq!(absent(&ledgers), [2]);
    ledgers[2].unfinished = vec![0];
    ledgers[3].unfinished = vec![0];
    assert!(absent(&ledgers).is_empty() && judged(&ledgers).headline.contains("different collectives"));
}

#[test]
fn a_ledger_whose_columns_do_not_fit_is_refused() {
    let sound = job(2, |_, _| (0, 10)).remove(0);
    assert!(sound.clone().checked().is_some());
    assert!(Ledger { kinds: Vec::new(), ..sound.clone() }.checked().is_none());
    assert!(Ledger { length: vec![1], ..sound }.checked().is_none());
}
