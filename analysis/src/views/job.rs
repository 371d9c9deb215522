//! Many reports as one job: each finding once, and priced for the job, with the rank that is late or absent.

mod together;

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::items::grouped;
use crate::job::Ledger;
use crate::report::{Ranks, Report, SCHEMA_VERSION, Severity, SiteKind, Status};
use crate::units::{MS, list, share};

#[derive(Debug, Serialize)]
pub struct Job {
    pub schema_version: u32,
    /// Whether the traces are the ranks of one run: each has its own rank.
    pub is_ranked: bool,
    /// By rank, or else as given.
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
    /// Why the traces are not simply all ranks of one job.
    pub caveats: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Member {
    /// Where its reports are.
    pub folder: String,
    pub name: String,
    pub rank: Option<u32>,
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
    /// Its rank comes only from its file's name.
    #[serde(skip)]
    rank_is_guessed: bool,
    #[serde(skip)]
    hung_in_collective: bool,
    #[serde(skip)]
    alarms: Vec<Shared>,
    #[serde(skip)]
    utc_start_ns: Option<i64>,
    #[serde(skip)]
    duration_ns: i64,
    #[serde(skip)]
    ignored: Vec<String>,
    /// One for each of its processes.
    #[serde(skip)]
    pub ledgers: Vec<Ledger>,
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
    in_collective: bool,
}

#[derive(Debug, Serialize)]
pub struct Straggler {
    /// A place in `members`.
    pub member: usize,
    /// How much longer the others waited for it in collectives.
    pub others_wait_ns: i64,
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
        let shared = |finding: &crate::report::Finding| Shared {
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
            ledgers: Vec::new(),
        }
    }
}

/// For reports without ledgers. A collective ends for all ranks at once, so the rank that arrives last spends the least
/// time in it. That needs no common clock. Only ranks that ran equally many collectives are compared.
fn straggler(members: &[Member]) -> Option<Straggler> {
    let mut counts: Vec<u64> = members.iter().map(|member| member.collectives).collect();
    counts.sort_unstable();
    let usual = *counts.get(counts.len() / 2).filter(|&&count| count > 0)?;
    let mut peers: Vec<usize> = (0..members.len()).filter(|&at| members[at].collectives == usual).collect();
    peers.sort_by_key(|&at| members[at].collective_ns);
    let (member, median) = (peers[0], &members[peers[peers.len() / 2]]);
    let others_wait_ns = median.collective_ns - members[member].collective_ns;
    (others_wait_ns >= MS.max(median.window_ns / 20)).then_some(Straggler { member, others_wait_ns })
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

/// `lora_rank8` and `lora_rank64` are no ranks. Without collectives, names must count up as a job's ranks do.
fn drop_unlikely_ranks(members: &mut [Member]) {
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
fn drop_inherited_ranks(members: &mut [Member]) {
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

/// Collectives can be matched only among all ranks that have them. Returns why they are not, if so.
fn drop_partial_ledgers(members: &mut [Member]) -> Option<String> {
    let lacking = members.iter().filter(|member| member.ledgers.is_empty() && member.collectives > 0);
    let names: Vec<String> = lacking.map(|member| member.name.clone()).collect();
    (!names.is_empty() && members.iter().any(|member| !member.ledgers.is_empty())).then(|| {
        members.iter_mut().for_each(|member| member.ledgers.clear());
        format!(
            "There is no collectives.json for {}, so the ranks are compared by their totals only; analyse the traces \
             together again.",
            list(&names)
        )
    })
}

impl Job {
    /// What the fixes of its warnings save together.
    pub fn saving_ns(&self) -> i64 {
        let warnings = self.findings.iter().filter(|shared| shared.severity == Severity::Warning);
        let savings = || warnings.clone().filter_map(|shared| shared.job_saving_ns);
        self.combined_saving_ns.unwrap_or(0).min(savings().sum()).max(savings().max().unwrap_or(0))
    }

    /// The members' places: hangs first, then by status and by the share that their fixes save.
    pub fn worst_first(&self) -> Vec<usize> {
        let late = self.ranks.iter().flat_map(|ranks| ranks.late.first()).map(|late| late.who.member).next();
        let culprit = self.hung_first.or(late).or(self.straggler.as_ref().map(|late| late.member));
        let mut places: Vec<usize> = (0..self.members.len()).collect();
        places.sort_by_key(|&place| {
            let member = &self.members[place];
            let saved = (1e6 * share(member.combined_saving_ns, member.window_ns)) as i64;
            (culprit != Some(place), member.status as u8, if self.ranks.is_some() { 0 } else { -saved })
        });
        places
    }
}

pub fn merge(members: Vec<Member>) -> Job {
    let has_one_clock = members.len() == 1;
    merge_on_clock(members, has_one_clock)
}

pub(crate) fn merge_on_clock(mut members: Vec<Member>, has_one_clock: bool) -> Job {
    drop_inherited_ranks(&mut members);
    drop_unlikely_ranks(&mut members);
    let partial = drop_partial_ledgers(&mut members);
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
        straggler: straggler(&members).filter(|_| is_ranked),
        hung_first: hung_first(&members).filter(|_| is_ranked),
        missing_ranks: (0..size.unwrap_or(0)).filter(|rank| !present.contains(rank)).take(10_000).collect(),
        absent_ranks: Vec::new(),
        late_ns: 0,
        combined_saving_ns: None,
        ranks: None,
        caveats: Vec::from_iter(partial),
        members: Vec::new(),
    };
    job.findings
        .sort_by_key(|shared| std::cmp::Reverse((shared.severity, shared.members.len(), shared.largest_saving_ns)));
    together::add(&members, has_one_clock, &mut job);
    job.findings.retain(|shared| !members.iter().all(|member| member.ignored.contains(&shared.rule)));
    job.late_ns = job
        .ranks
        .as_ref()
        .map(|ranks| ranks.late_ns)
        .or(job.straggler.as_ref().map(|late| late.others_wait_ns))
        .unwrap_or(0);
    Job { members, ..job }
}
