//! What the members' ledgers add to a job: who is late or absent, and what each fix is worth to all.

use std::cmp::Reverse;

use super::{Job, Ledger, Meetings, Member, Party, Shared, Straggler};
use crate::base::{MS, counted, distinct, grouped, list, median, time, worth_a_warning};
use crate::progress::LATE_RANK;
use crate::report::{Lateness, Ranks, Severity, Status, Who};
use crate::rules::EXPOSED_COMMUNICATION;
use crate::verdict::{self, Part};

/// Hosts' clocks align nothing, but they are not this far off.
const SAME_JOB: i64 = 3_600_000 * MS;
/// So many findings are priced for the job.
const MOST_PRICED: usize = 24;

fn names(members: &[Member]) -> Vec<Who> {
    let of = |(place, member): (usize, &Member)| -> Vec<Who> {
        let is_alone = member.ledgers.len() == 1;
        let who = |ledger: &Ledger| {
            let rank = ledger.rank.or(member.rank.filter(|_| is_alone));
            let unranked =
                || if is_alone { member.name.clone() } else { format!("process {} of {}", ledger.pid, member.name) };
            Who { label: rank.map_or_else(unranked, |rank| format!("rank {rank}")), rank, member: place }
        };
        member.ledgers.iter().map(who).collect()
    };
    members.iter().enumerate().flat_map(of).collect()
}

/// Why these cannot be the ranks of one job, if that is plain before any collective is matched.
fn mismatch(members: &[Member], parties: &[Party]) -> Option<String> {
    let ranked = parties.iter().filter(|party| party.who.rank.is_some());
    let twice = grouped(ranked, |party| party.who.rank)
        .into_iter()
        .find(|same| same[0].who.member != same[same.len() - 1].who.member);
    let sizes = distinct(parties.iter().filter_map(|party| party.ledger.ranks));
    let starts = || members.iter().filter(|member| member.collectives > 0).filter_map(|member| member.utc_start_ns);
    let apart = starts().max().zip(starts().min()).map_or(0, |(last, first)| last.saturating_sub(first));
    match twice {
        Some(same) => Some(format!(
            "{} is in {}",
            same[0].who.label,
            list(&same.iter().map(|party| members[party.who.member].name.clone()).collect::<Vec<_>>())
        )),
        None if sizes.len() > 1 => {
            Some(format!("their jobs have {} ranks", list(&sizes.iter().map(u32::to_string).collect::<Vec<_>>())))
        }
        None => (apart > SAME_JOB).then(|| format!("they were recorded {} apart", time(apart))),
    }
}

fn unlinked(parties: &[Party], meetings: &Meetings) -> Option<String> {
    let communicating = (0..parties.len()).filter(|&place| parties[place].ledger.communicates());
    let circles = grouped(communicating, |&place| meetings.circles[place]);
    let firsts: Vec<String> = circles.iter().map(|circle| parties[circle[0]].who.label.clone()).collect();
    (circles.len() > 1).then(|| {
        format!(
            "The traces form {} with no collective in common, those of {}: they are from different jobs, or the ranks \
             between them are missing.",
            counted(circles.len(), "set"),
            list(&firsts)
        )
    })
}

/// The finding that stands for the late or the absent ranks, if none of their own does.
fn own_finding(ranks: &Ranks, findings: &[Shared]) -> Option<Shared> {
    let (rule, severity, title, members) = match &ranks.hang {
        Some(hang) => {
            let rule = findings
                .iter()
                .find(|shared| shared.in_collective && shared.severity == Severity::Error)?
                .rule
                .as_str();
            (
                rule,
                Severity::Error,
                format!("{} waits for a peer that never comes", hang.collective),
                distinct(hang.inside.iter().map(|who| who.member)),
            )
        }
        None => {
            let who = if ranks.lateness == Lateness::OneRank {
                &ranks.late.first()?.who.label
            } else {
                ranks.late.first().map(|_| "one rank after another")?
            };
            (
                LATE_RANK,
                Severity::Warning,
                format!("{who} arrives late at the collectives"),
                distinct(ranks.late.iter().map(|late| late.who.member)),
            )
        }
    };
    let saving = ranks.hang.is_none().then_some(ranks.late_ns);
    let (site, fix) = (String::new(), ranks.fix.clone()?);
    Some(Shared {
        rule: rule.to_owned(),
        severity,
        title,
        site,
        fix,
        members,
        largest_saving_ns: saving,
        job_saving_ns: saving,
        is_first_cause: true,
        in_collective: false,
    })
}

/// Puts the cause first, and leaves out the waits that are only its effect.
fn arrange(parties: &[Party], meetings: &Meetings, ranks: &Ranks, findings: &mut Vec<Shared>) {
    // One rank's exposed collectives can only be hidden if all ranks' are, whatever their sites.
    let mut exposed =
        findings.extract_if(.., |shared| shared.rule == EXPOSED_COMMUNICATION).collect::<Vec<_>>().into_iter();
    let whole = exposed.next().map(|first| Shared {
        members: distinct(first.members.iter().copied().chain(exposed.flat_map(|other| other.members))),
        ..first
    });
    findings.splice(..0, whole);
    for shared in findings.iter_mut().take(MOST_PRICED) {
        shared.job_saving_ns = super::price(parties, meetings, &shared.rule, &shared.site);
    }
    let cause = ranks.late.first().and_then(|late| late.cause.as_ref()).filter(|_| ranks.hang.is_none());
    let is_cause = |shared: &Shared| cause.is_some_and(|[rule, site]| (&shared.rule, &shared.site) == (rule, site));
    let own = own_finding(ranks, findings).filter(|_| !findings.iter().any(is_cause));
    let least = worth_a_warning(ranks.window_ns);
    findings.retain(|shared| match ranks.hang {
        Some(_) => shared.severity == Severity::Error && !shared.in_collective,
        None if shared.rule == EXPOSED_COMMUNICATION => shared.job_saving_ns >= Some(least),
        None => shared.severity == Severity::Error || !shared.in_collective,
    });
    for shared in findings.iter_mut() {
        shared.is_first_cause = is_cause(shared);
        // That rank's lateness is measured, where its own replay can miss a wait for NCCL.
        let measured = ranks
            .late
            .first()
            .filter(|_| shared.is_first_cause && ranks.lateness == Lateness::OneRank)
            .map(|late| late.cost_ns);
        shared.job_saving_ns =
            measured.filter(|&cost| shared.job_saving_ns < Some(cost * 3 / 4)).or(shared.job_saving_ns);
        if shared.job_saving_ns.is_some_and(|saving| saving < least) {
            shared.severity = Severity::Note;
        }
    }
    findings.extend(own);
    // In a hang, an absent rank's own error comes before the waits for it.
    findings.sort_by_key(|shared| {
        Reverse((shared.severity, shared.is_first_cause != ranks.hang.is_some(), shared.job_saving_ns))
    });
}

fn straggler(ranks: &Ranks) -> Option<Straggler> {
    let worst = ranks.late.first().filter(|_| ranks.lateness == Lateness::OneRank && ranks.hang.is_none());
    worst.map(|late| Straggler { member: late.who.member, others_wait_ns: late.cost_ns })
}

/// Collectives can be matched only if all ranks that have them have ledgers. Their totals still tell who is late.
fn add_by_totals(members: &[Member], lacking: &[String], job: &mut Job) {
    let usual = median(members.iter().map(|member| member.collectives));
    let alike = members.iter().enumerate().filter(|(_, member)| job.is_ranked && Some(member.collectives) == usual);
    let totals = |(place, member): (usize, &Member)| {
        (Ledger::of_totals(member.collective_ns, member.window_ns), Who { member: place, ..Who::default() })
    };
    let totals: Vec<(Ledger, Who)> = alike.map(totals).collect();
    let parties: Vec<Party> = totals.iter().map(|(ledger, who)| Party { ledger, who }).collect();
    job.straggler = super::judge(&parties, &Meetings::find(&parties, true), &[]).as_ref().and_then(straggler);
    job.late_ns = job.straggler.as_ref().map_or(0, |late| late.others_wait_ns);
    job.caveats.extend((lacking.len() < members.len()).then(|| {
        format!("There is no collectives.json for {}, so the ranks are compared by their totals only; analyse the traces together again.", list(lacking))
    }));
}

pub(super) fn add(members: &[Member], has_one_clock: bool, job: &mut Job) {
    let (names, ledgers) = (names(members), members.iter().flat_map(|member| &member.ledgers));
    let mut parties: Vec<Party> = ledgers.zip(&names).map(|(ledger, who)| Party { ledger, who }).collect();
    parties.sort_by_key(|party| party.who.rank);
    let communicates = parties.iter().any(|party| party.ledger.communicates());
    if let Some(why) = mismatch(members, &parties) {
        job.hung_first = None;
        let caveat = format!("These traces are from different jobs, so their collectives are not matched: {why}.");
        return job.caveats.extend(communicates.then_some(caveat));
    }
    let lacking = members.iter().filter(|member| member.ledgers.is_empty() && member.collectives > 0);
    let lacking: Vec<String> = lacking.map(|member| member.name.clone()).collect();
    if !lacking.is_empty() {
        return add_by_totals(members, &lacking, job);
    }
    if parties.len() < 2 || !communicates && parties.iter().any(|party| party.who.rank.is_none()) {
        return;
    }
    let meetings = Meetings::find(&parties, has_one_clock);
    job.caveats.extend(unlinked(&parties, &meetings));
    let Some(ranks) = super::judge(&parties, &meetings, &job.missing_ranks) else { return };
    job.combined_saving_ns = super::price(&parties, &meetings, "", "");
    arrange(&parties, &meetings, &ranks, &mut job.findings);
    (job.straggler, job.late_ns) = (straggler(&ranks), ranks.late_ns);
    if let Some(hang) = &ranks.hang {
        job.absent_ranks = hang.absent.iter().filter_map(|absent| absent.who.rank).collect();
        job.hung_first = hang.absent.first().map(|absent| absent.who.member).filter(|_| job.is_ranked);
    }
    job.ranks = Some(ranks);
}

/// Gives each member the verdict of its part in the job, and the job's first finding that is about it.
pub(super) fn judge_members(job: &Job, members: &mut [Member]) {
    let (hang, late) =
        (job.ranks.as_ref().and_then(|ranks| ranks.hang.as_ref()), job.straggler.as_ref().map(|late| late.member));
    let is_in_turn = job.ranks.as_ref().is_some_and(|ranks| ranks.lateness == Lateness::InTurn);
    for (place, member) in members.iter_mut().enumerate().filter(|_| job.ranks.is_some() || late.is_some()) {
        let absent = hang.and_then(|hang| hang.absent.first()).map(|absent| absent.who.member);
        let part;
        (part, member.waits_for) = match hang {
            Some(hang) if hang.absent.iter().any(|absent| absent.who.member == place) => (Part::Absent, None),
            Some(hang) if hang.inside.iter().any(|who| who.member == place) => (Part::Stuck, absent),
            Some(_) => (Part::Aside, absent),
            None if is_in_turn => (Part::LateInTurn, None),
            None if late == Some(place) => (Part::Late, None),
            None => (if late.is_some() { Part::Waiting } else { Part::InStep }, late),
        };
        let first =
            job.findings.iter().find(|shared| shared.severity != Severity::Note && shared.members.contains(&place));
        // A finding that is ignored leaves the lists, and not the verdict.
        let has_warning = first.is_some() || member.status == Status::Slow && member.warnings == 0;
        let verdict = verdict::of_rank(member.status, (member.busy_ns, member.window_ns), part, has_warning);
        (member.status, member.verdict, member.first_rule) =
            (verdict.status, verdict.text, first.map(|shared| shared.rule.clone()));
    }
}
