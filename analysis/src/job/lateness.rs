//! Who arrives late, what that costs, and why.
//!
//! The job is replayed as if each collective began when its median rank arrived. A rank that is late only because it
//! waited for another is on time in that replay, so the blame stays with the cause.

use std::cmp::Reverse;

use super::ledger::Fix;
use super::meetings::Meetings;
use super::{Party, price, replay, words};
use crate::base::{bytes, counted, median, percent, share};
use crate::report::{LateRank, Lateness, Ranks};

const MOST_LISTED: usize = 8;

#[derive(Clone, Default)]
struct Blame {
    /// By how much it was last, each time.
    delays: Vec<i64>,
    /// How much more than the median rank its GPU had worked and idled before those.
    worked: i64,
    idled: i64,
}

impl Blame {
    fn total(&self) -> i64 {
        self.delays.iter().sum()
    }
}

fn blame(parties: &[Party], meetings: &Meetings) -> (i64, Vec<Blame>) {
    let mut blames = vec![Blame::default(); parties.len()];
    let late = replay::run(parties, meetings, &[], |meeting, arrivals| {
        let (usual, last) = (arrivals[(arrivals.len() - 1) / 2], arrivals[arrivals.len() - 1]);
        // One stage of a pipeline rightly waits while another computes.
        let delay =
            (last.at - usual.at).min(if meeting.is_pair { (last.idled - usual.idled).max(0) } else { i64::MAX });
        let blame = &mut blames[last.seat.party()];
        blame.delays.push(delay);
        blame.worked += (last.worked - usual.worked).clamp(0, delay);
        blame.idled += (last.idled - usual.idled).clamp(0, delay);
        last.at - delay
    });
    (late, blames)
}

fn split(parties: &[Party], meetings: &Meetings, ranks: &mut Ranks) -> String {
    let (mut waiting, mut transfer, mut moved, mut sized) = (0i128, 0i128, 0u128, 0i128);
    for meeting in meetings.judged() {
        ranks.matched += 1;
        for seat in &meeting.seats {
            let size = parties[seat.party()].ledger.kind_of(seat.row()).bytes;
            waiting += i128::from(seat.length(parties) - meeting.transfer);
            transfer += i128::from(meeting.transfer);
            (moved, sized) =
                (moved + u128::from(size), sized + i128::from(if size > 0 { meeting.transfer } else { 0 }));
        }
    }
    let count = parties.len() as i128;
    (ranks.waiting_ns, ranks.transfer_ns, ranks.bytes) =
        ((waiting / count) as i64, (transfer / count) as i64, (moved / count as u128) as u64);
    let rate = (sized > 0).then(|| {
        format!(
            ", of {} at {}/s",
            bytes(ranks.bytes / ranks.steps.max(1)),
            bytes((moved as f64 * 1e9 / sized as f64) as u64)
        )
    });
    format!(
        "in {}, the mean rank waits for others for {}, and transfers for {}{}",
        counted(ranks.matched as usize, "collective"),
        words::each(ranks, ranks.waiting_ns),
        words::each(ranks, ranks.transfer_ns),
        rate.unwrap_or_default()
    )
}

struct Cause {
    why: String,
    fix: String,
    finding: Option<[String; 2]>,
}

fn cause(parties: &[Party], meetings: &Meetings, place: usize, blame: &Blame, ranks: &Ranks) -> Cause {
    let ledger = parties[place].ledger;
    let own = ledger.fixes.iter().filter(|fix| !["", crate::rules::EXPOSED_COMMUNICATION].contains(&fix.rule.as_str()));
    // A rank's own replay can hide the host's work behind a wait for NCCL that the trace does not show.
    let is_idle_for = |fix: &&Fix| fix.is_host_work && blame.idled > blame.worked;
    let explains = |fix: &&Fix| 3 * price(parties, meetings, &fix.rule, &fix.site).unwrap_or(0) >= blame.total();
    // Every rank has the readback that exposes the host's work, so that cannot be why this one is late.
    if let Some(fix) = own.clone().find(is_idle_for).or_else(|| own.clone().find(explains)) {
        return Cause {
            why: fix.title.clone(),
            fix: fix.advice.clone(),
            finding: Some([fix.rule.clone(), fix.site.clone()]),
        };
    }
    let (why, fix) = if blame.worked > blame.idled {
        let of = |party: &Party, name: &str| {
            party.ledger.kernels.iter().find(|(known, _)| known == name).map_or(0, |(_, time)| *time)
        };
        let others = |name: &str| {
            median(parties.iter().enumerate().filter(|&(other, _)| other != place).map(|(_, party)| of(party, name)))
                .unwrap_or(0)
        };
        let worst = ledger.kernels.iter().max_by_key(|(name, time)| time.saturating_sub(others(name)));
        let most = worst.map_or(String::new(), |(name, _)| format!(", most of all {name}"));
        (
            format!("its kernels take {} longer than the others'{most}", words::each(ranks, blame.worked)),
            "give the ranks equal work (batch by length, balance the experts); if it is equal, check that GPU's \
             clocks and temperature with nvidia-smi -q -d PERFORMANCE",
        )
    } else {
        (
            format!("its GPU waits for the host's own code{}", ledger.idles_at),
            "find what the host does in those pauses: logging or saving that only one rank does, a slow read, or \
             Python's garbage collector, which gc.disable() and a gc.collect() on all ranks in the same step take out \
             of the way",
        )
    };
    Cause { why, fix: fix.to_owned(), finding: None }
}

/// Fills in all that is about time. `least` is what a warning is worth.
pub(super) fn judge(parties: &[Party], meetings: &Meetings, least: i64, ranks: &mut Ranks) {
    let (split, (late, blames)) = (split(parties, meetings, ranks), blame(parties, meetings));
    let mut order: Vec<usize> = (0..parties.len()).filter(|&place| blames[place].total() > 0).collect();
    order.sort_by_cached_key(|&place| Reverse(blames[place].total()));
    let all: i64 = blames.iter().map(Blame::total).sum();
    ranks.late_ns = late;
    // Ranks that each lose a little in every collective differ by chance.
    let stands_out = |&delay: &i64| {
        delay >= crate::base::MS && 5 * delay >= ranks.window_ns / ranks.steps.max(1).min(ranks.matched.max(1)) as i64
    };
    let marked: i64 = blames.iter().flat_map(|blame| &blame.delays).filter(|delay| stands_out(delay)).sum();
    let is_one = order.first().is_some_and(|&worst| 4 * blames[worst].total() >= 3 * all);
    ranks.lateness = match () {
        () if late < least => Lateness::Slight,
        () if is_one => Lateness::OneRank,
        () if 2 * marked >= all || 4 * late >= ranks.window_ns => Lateness::InTurn,
        () => Lateness::Slight,
    };
    let Some(&worst) = order.first().filter(|_| ranks.lateness != Lateness::Slight) else {
        ranks.headline = format!(
            "No rank stands out as late: small differences in arrival cost {} of the time.",
            percent(share(late, ranks.window_ns))
        );
        return ranks.evidence = vec![split];
    };
    let causes: Vec<Cause> = order
        .iter()
        .take(if is_one { 1 } else { MOST_LISTED })
        .map(|&place| cause(parties, meetings, place, &blames[place], ranks))
        .collect();
    let listed = |(&place, cause): (&usize, &Cause)| {
        let (blame, longest) = (&blames[place], blames[place].delays.iter().copied().max().unwrap_or(0));
        let times = blame.delays.iter().filter(|&&delay| 5 * delay >= longest).count() as u64;
        let cost_ns = (late as f64 * share(blame.total(), all)) as i64;
        LateRank { who: parties[place].who.clone(), times, cost_ns, cause: cause.finding.clone() }
    };
    ranks.late = order.iter().zip(&causes).map(listed).collect();
    let cost = format!("{} ({})", words::each(ranks, late), percent(share(late, ranks.window_ns)));
    ranks.headline = match is_one {
        true => format!(
            "Look at {}: it arrives late because {}, which costs the job {cost}.",
            parties[worst].who.label, causes[0].why
        ),
        false => format!(
            "The ranks arrive late in turn, which costs the job {cost}. Look first at {}: {}.",
            parties[worst].who.label, causes[0].why
        ),
    };
    let line = |late: &LateRank| {
        format!(
            "{} arrives last {}, which costs {} in all",
            late.who.label,
            words::times(late.times),
            crate::base::time(late.cost_ns)
        )
    };
    ranks.evidence = ranks.late.iter().map(line).chain([split]).collect();
    let hint = "pauses that move from rank to rank are often Python's garbage collector, or batches of unequal size";
    ranks.evidence.extend((!is_one).then(|| hint.to_owned()));
    ranks.fix = Some(causes[0].fix.clone());
}
