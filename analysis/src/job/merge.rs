//! Many reports as one job: each finding once, and priced for the job, with the rank that is late or absent.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::member::{drop_inherited_ranks, drop_unlikely_ranks};
use super::{Member, together};
use crate::base::share;
use crate::report::{Finding, Ranks, Report, SCHEMA_VERSION, Severity, Status};

#[derive(Debug, Serialize)]
pub struct Job {
    pub schema_version: u32,
    /// Whether the traces are the ranks of one run: each has its own rank.
    pub is_ranked: bool,
    /// By rank, cycle by cycle if the profiler had several; or else as given.
    pub members: Vec<Member>,
    /// The members' errors and warnings; one that saves the job too little is a note here.
    /// A late rank's cause comes first, then the most severe, valuable and widespread.
    pub findings: Vec<Shared>,
    pub straggler: Option<Straggler>,
    /// A place in `members`.
    pub hung_first: Option<usize>,
    /// Ranks of the job that have no report, so far as its size is known.
    pub missing_ranks: Vec<u32>,
    /// The ranks that never entered a collective in which others hang.
    pub absent_ranks: Vec<u32>,
    /// What the job loses because ranks arrive late at collectives.
    pub late_ns: i64,
    /// What the fixes of all members' warnings save the job. Null if their collectives are not matched.
    pub combined_saving_ns: Option<i64>,
    /// Null if the traces have no collectives in common, or an earlier release saved their reports.
    pub ranks: Option<Ranks>,
    /// Where the members' hosts stood, if they were ended in a hang or a silence.
    pub stands: Vec<super::Stand>,
    /// Why the traces are not simply all ranks of one job.
    pub caveats: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Shared {
    pub rule: String,
    pub severity: Severity,
    pub title: String,
    pub site: String,
    pub fix: String,
    /// Places in `members`.
    pub members: Vec<usize>,
    pub largest_saving_ns: Option<i64>,
    /// What the whole job saves if it is fixed on all those members. Null if their collectives are not matched.
    pub job_saving_ns: Option<i64>,
    /// It is why a rank is late, or the ranks hang.
    pub is_first_cause: bool,
    #[serde(skip)]
    pub(super) in_collective: bool,
}

#[derive(Debug, Serialize)]
pub struct Straggler {
    /// A place in `members`.
    pub member: usize,
    /// How much longer the others waited for it in collectives.
    pub others_wait_ns: i64,
}

/// A text without its counts, times and shares, which differ from run to run. Digits inside a name stay.
fn without_figures(text: &str) -> Vec<&str> {
    let is_figure = |word: &&str| word.starts_with(|c: char| c.is_ascii_digit());
    text.split(' ').filter(|word| !is_figure(word) && !["µs", "ms", "s"].contains(word)).collect()
}

/// Findings are one if they have one rule and site, and would read the same.
fn shared_findings(members: &[Member]) -> Vec<Shared> {
    let mut by_cause = BTreeMap::new();
    for (place, alarm) in
        members.iter().enumerate().flat_map(|(place, member)| member.alarms.iter().map(move |alarm| (place, alarm)))
    {
        let words = [&alarm.title, &alarm.fix].map(|text| without_figures(text));
        let cause = (&alarm.rule, &alarm.site, alarm.in_collective, words);
        let shared = by_cause.entry(cause).or_insert_with(|| alarm.clone());
        shared.members.extend((shared.members.last() != Some(&place)).then_some(place));
        shared.largest_saving_ns = shared.largest_saving_ns.max(alarm.largest_saving_ns);
    }
    by_cause.into_values().collect()
}

/// A rank that hangs in a collective waits for one that hangs elsewhere, whatever their clocks say.
fn hung_first(members: &[Member]) -> Option<usize> {
    let hung = members
        .iter()
        .enumerate()
        .filter_map(|(place, member)| Some((member.hung_in_collective, member.hung_at_utc_ns?, place)));
    hung.min().map(|(.., place)| place)
}

impl Job {
    /// What the fixes of its warnings save together.
    pub fn saving_ns(&self) -> i64 {
        let warnings = self.findings.iter().filter(|shared| shared.severity == Severity::Warning);
        let savings = || warnings.clone().filter_map(|shared| shared.job_saving_ns);
        self.combined_saving_ns.unwrap_or(0).min(savings().sum()).max(savings().max().unwrap_or(0))
    }

    /// How many ranks or traces it has.
    pub fn size(&self) -> usize {
        if self.is_ranked {
            crate::base::distinct(self.members.iter().map(|member| member.rank)).len()
        } else {
            self.members.len()
        }
    }

    /// The report of the member at `lead`, with the findings and the status of the job, so that jobs can be compared.
    pub fn as_report<'a>(&self, lead: usize, report_of: impl Fn(&Member) -> &'a Report) -> Report {
        let finding = |shared: &Shared| {
            let is_it = |found: &&Finding| found.rule == shared.rule && found.site.label == shared.site;
            let own = shared.members.iter().find_map(|&place| report_of(&self.members[place]).alarms().find(is_it));
            let Shared { rule, severity, title, fix, .. } = shared.clone();
            let saving_ns = shared.job_saving_ns.or(shared.largest_saving_ns);
            Finding {
                rule,
                severity,
                title,
                fix,
                saving_ns,
                ..own.cloned().unwrap_or(Finding { count: 1, ..Finding::default() })
            }
        };
        let mut report = report_of(&self.members[lead]).clone();
        report.findings = self.findings.iter().map(finding).collect();
        report.verdict.status = self.members.iter().map(|member| member.status).min().unwrap_or_default();
        report.combined_saving_ns = self.ranks.as_ref().map_or(report.combined_saving_ns, |_| self.saving_ns());
        report
    }

    /// The members' places: hangs first, then by status and by the share that their fixes save.
    pub fn worst_first(&self) -> Vec<usize> {
        let late = self.ranks.iter().flat_map(|ranks| ranks.late.first()).map(|late| late.who.member).next();
        let culprit = self.hung_first.or(late).or(self.straggler.as_ref().map(|late| late.member));
        let mut places: Vec<usize> = (0..self.members.len()).collect();
        places.sort_by_key(|&place| {
            let member = &self.members[place];
            let saved = (1e6 * share(member.combined_saving_ns, member.window_ns)) as i64;
            // A trace that tells nothing comes after those with something to fix.
            let urgency =
                if member.status == Status::CannotTell { (Status::HostBound, true) } else { (member.status, false) };
            (culprit != Some(place), urgency, if self.ranks.is_some() { 0 } else { -saved })
        });
        places
    }
}

pub fn merge(members: Vec<Member>) -> Job {
    if super::cycles::are_cycles(&members) {
        return super::cycles::merge(members);
    }
    let has_one_clock = members.len() == 1;
    merge_on_clock(members, has_one_clock)
}

pub(super) fn merge_on_clock(mut members: Vec<Member>, has_one_clock: bool) -> Job {
    drop_inherited_ranks(&mut members);
    drop_unlikely_ranks(&mut members);
    let ranks: BTreeSet<u32> = members.iter().filter_map(|member| member.rank).collect();
    let is_ranked = ranks.len() == members.len() && ranks.len() > 1;
    if is_ranked {
        members.sort_by_key(|member| member.rank);
    }
    let ledgers = || members.iter().flat_map(|member| &member.ledgers);
    let (stated, named) =
        (ledgers().filter_map(|ledger| ledger.ranks).max(), ledgers().filter_map(|ledger| ledger.rank));
    let present: BTreeSet<u32> = ranks.iter().copied().chain(named).collect();
    let is_one_job = is_ranked || present.len() == ledgers().count();
    let size = stated.filter(|_| is_one_job).max(ranks.last().copied().filter(|_| is_ranked));
    let mut job = Job {
        schema_version: SCHEMA_VERSION,
        is_ranked,
        findings: shared_findings(&members),
        straggler: None,
        hung_first: hung_first(&members).filter(|_| is_ranked),
        missing_ranks: (0..size.unwrap_or(0)).filter(|rank| !present.contains(rank)).take(10_000).collect(),
        absent_ranks: Vec::new(),
        late_ns: 0,
        combined_saving_ns: None,
        ranks: None,
        stands: super::stands::merge(&members),
        caveats: Vec::new(),
        members: Vec::new(),
    };
    job.findings
        .sort_by_key(|shared| std::cmp::Reverse((shared.severity, shared.members.len(), shared.largest_saving_ns)));
    together::add(&members, has_one_clock, &mut job);
    job.findings.retain(|shared| !members.iter().all(|member| member.ignored.contains(&shared.rule)));
    together::judge_members(&job, &mut members);
    Job { members, ..job }
}
