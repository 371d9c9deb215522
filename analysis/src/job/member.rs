//! One report as a member of a job, and its rank.

use std::collections::BTreeSet;

use serde::Serialize;

use super::{Ledger, Shared};
use crate::base::grouped;
use crate::report::{Finding, Report, Severity, SiteKind, Status};
use crate::rules::is_estimate;

#[derive(Debug, Serialize)]
pub struct Member {
    /// Where its reports are.
    pub folder: String,
    pub name: String,
    pub rank: Option<u32>,
    /// Where the ranks' collectives are matched, these two and `first_rule` say its part in the job.
    pub status: Status,
    pub verdict: String,
    pub window_ns: i64,
    pub busy_ns: i64,
    pub collectives: u64,
    pub collective_ns: i64,
    pub combined_saving_ns: i64,
    /// Nanoseconds since 1970.
    pub hung_at_utc_ns: Option<i64>,
    pub errors: usize,
    pub warnings: usize,
    pub first_rule: Option<String>,
    /// It has a warning that fails a gate.
    #[serde(skip)]
    pub is_warned: bool,
    /// Its rank comes only from its file's name.
    #[serde(skip)]
    rank_is_guessed: bool,
    #[serde(skip)]
    pub(super) hung_in_collective: bool,
    #[serde(skip)]
    pub(super) alarms: Vec<Shared>,
    #[serde(skip)]
    pub(super) utc_start_ns: Option<i64>,
    #[serde(skip)]
    duration_ns: i64,
    #[serde(skip)]
    pub(super) ignored: Vec<String>,
    #[serde(skip)]
    pub(super) stands: Vec<Vec<String>>,
    /// The member that it waits for.
    #[serde(skip)]
    pub waits_for: Option<usize>,
    /// One for each of its processes.
    #[serde(skip)]
    pub ledgers: Vec<Ledger>,
}

/// `trace.rank12.sqlite` and `rank_12` are rank 12.
fn rank_in(name: &str) -> Option<u32> {
    let name = name.to_lowercase();
    let after = name.rsplit_once("rank")?.1.trim_start_matches(['_', '-', '.', '=']);
    after.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

impl Member {
    /// What the job view needs of a report, so that hundreds need not be held at once.
    pub fn new(folder: String, report: &Report) -> Self {
        let count = |severity: Severity| report.alarms().filter(|finding| finding.severity == severity).count();
        let since = report.findings.iter().filter_map(|finding| finding.since_ns).min();
        let shared = |finding: &Finding| Shared {
            rule: finding.rule.clone(),
            severity: finding.severity,
            title: finding.title.clone(),
            // A thread's number differs between ranks.
            site: if finding.site.kind == SiteKind::Thread { String::new() } else { finding.site.label.clone() },
            fix: finding.fix.clone(),
            members: Vec::new(),
            largest_saving_ns: finding.saving_ns,
            job_saving_ns: None,
            is_first_cause: false,
            in_collective: finding.in_collective,
        };
        Self {
            folder,
            name: report.trace.name.clone(),
            rank: report.trace.rank.or_else(|| rank_in(&report.trace.name)),
            rank_is_guessed: report.trace.rank.is_none(),
            is_warned: report.alarms().any(|found| found.severity == Severity::Warning && !is_estimate(&found.rule)),
            status: report.verdict.status,
            verdict: report.verdict.text.clone(),
            window_ns: report.window_ns(),
            busy_ns: report.gpu.busy_ns,
            collectives: report.trace.collectives,
            collective_ns: report.trace.collective_ns,
            combined_saving_ns: report.combined_saving_ns,
            hung_at_utc_ns: since.map(|since| since.saturating_add(report.trace.utc_start_ns.unwrap_or(0))),
            errors: count(Severity::Error),
            warnings: count(Severity::Warning),
            first_rule: report.alarms().next().map(|finding| finding.rule.clone()),
            hung_in_collective: report.alarms().next().is_some_and(|first| first.in_collective),
            alarms: report.alarms().map(shared).collect(),
            utc_start_ns: report.trace.utc_start_ns,
            duration_ns: report.trace.duration_ns,
            ignored: report.ignored.clone(),
            stands: super::stands::of_report(report),
            waits_for: None,
            ledgers: Vec::new(),
        }
    }
}

/// `lora_rank8` and `lora_rank64` are no ranks. Without collectives, names must count up as a job's ranks do.
pub(super) fn drop_unlikely_ranks(members: &mut [Member]) {
    let ranks: BTreeSet<u32> = members.iter().filter_map(|member| member.rank).collect();
    let (count, (first, last)) = (ranks.len() as u64, ranks.first().zip(ranks.last()).unwrap_or((&0, &0)));
    let counts_up = count > u64::from(last - first) || *first == 0 && 2 * count > u64::from(*last);
    let communicate = members.iter().any(|member| member.collectives > 0);
    for member in members.iter_mut().filter(|member| member.rank_is_guessed) {
        member.rank.take_if(|_| member.ledgers.len() > 1 || !counts_up && !communicate);
    }
}

/// The workers that one task of a launcher starts all inherit its rank. Different processes that claim one rank at
/// the same time are such workers, and then only the files' names can tell their ranks.
pub(super) fn drop_inherited_ranks(members: &mut [Member]) {
    let at_once = |a: &Member, b: &Member| {
        let (first, second) = (a.utc_start_ns.unwrap_or(0), b.utc_start_ns.unwrap_or(0));
        second < first.saturating_add(a.duration_ns) && first < second.saturating_add(b.duration_ns)
    };
    let claims = members.iter().flat_map(|member| member.ledgers.iter().map(move |ledger| (member, ledger)));
    let claimed =
        |(member, ledger): &(&Member, &Ledger)| ledger.rank.or(member.rank.filter(|_| !member.rank_is_guessed));
    let is_shared = |same: &Vec<(&Member, &Ledger)>| {
        let is_other = |(a, b): (&(&Member, &Ledger), &(&Member, &Ledger))| {
            a.1.pid != b.1.pid || a.0.utc_start_ns != b.0.utc_start_ns
        };
        claimed(&same[0]).is_some()
            && same.iter().zip(&same[1..]).any(|pair| at_once(pair.0.0, pair.1.0) && is_other(pair))
    };
    if grouped(claims, claimed).iter().any(is_shared) {
        for member in members {
            (member.rank, member.rank_is_guessed) = (rank_in(&member.name), true);
            member.ledgers.iter_mut().for_each(|ledger| (ledger.rank, ledger.ranks) = (None, None));
        }
    }
}
