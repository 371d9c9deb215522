//! A trace whose processes are the ranks of a job. Each is analysed as if it had a file of its own, and they are
//! merged as a folder's would be, so one file and many give the same answer.

use std::sync::OnceLock;

use unstall_ingest::Trace;

use super::books::{Books, ledgers, ranks_in};
use super::merge::merge_on_clock;
use super::{Job, Ledger, Meetings, Member, Party, Shared};
use crate::base::{Error, Id, Options, ProcessId, Selection, distinct, list, share, worth_a_warning};
use crate::libraries::is_collective;
use crate::ranking::{Changes, Prediction, Ranking, Scope};
use crate::report::{Confidence, Finding, Ranks, Report, Role, Severity, Status, Verdict, Who};
use crate::rules::EXPOSED_COMMUNICATION;
use crate::steps::Window;
use crate::summary::Study;
use crate::timeline::Timeline;

/// Each rank takes a pass over the trace.
const MOST_RANKS: usize = 64;

pub(crate) struct Team {
    trace: Trace,
    processes: Vec<ProcessId>,
    options: Options,
    /// It holds for the job's findings. Those of its ranks are all needed for the verdict.
    ignore: Vec<String>,
    /// Where ranks take turns on a GPU: the most that can be saved before their kernels fill it.
    room: Option<i64>,
    parts: OnceLock<Vec<(Report, Vec<Ledger>)>>,
}

fn room(timeline: &Timeline, window: &Window) -> Option<i64> {
    // A kernel's shortest run is one that no other rank's turn has stretched.
    let mut shortest = timeline.shapes.each_with(i64::MAX);
    timeline.ops.iter().for_each(|op| shortest[op.shape] = shortest[op.shape].min(op.span.length()));
    let mut loads = timeline.devices.each_with((0, None, false));
    for op in
        timeline.ops_in(window.span).filter(|&op| timeline.computes(op) && !is_collective(&timeline.shape(op).name))
    {
        let (stream, span) = (timeline.stream(op), timeline.ops[op].span);
        let (time, first, is_shared) = &mut loads[stream.device];
        *time += shortest[timeline.ops[op].shape].min(span.overlap(window.span));
        *is_shared |= *first.get_or_insert(stream.process) != stream.process;
    }
    loads.iter().filter(|(.., is_shared)| *is_shared).map(|(time, ..)| (window.length() - time).max(0)).min()
}

/// Without its ranks told apart, a wait in a collective has no known cause.
fn unmatched(study: &Study, why: &Error) -> Result<Report, Error> {
    let mut report = study.report()?;
    report.findings.retain(|found| found.severity == Severity::Error);
    (report.combined_saving_ns, report.combined_saving_range_ns) = (0, None);
    report.account.iter_mut().for_each(|portion| portion.rule = None);
    if report.findings.is_empty() {
        report.verdict = Verdict { status: Status::CannotTell, text: format!("This trace cannot tell: {why}.") };
    }
    Ok(report)
}

impl Team {
    pub(crate) fn is_possible(trace: &Trace) -> bool {
        let mut workers = trace.work.stream.iter().map(|&stream| trace.streams[stream as usize].process);
        trace.processes.len() > 1 && workers.next().is_some_and(|first| workers.any(|process| process != first))
    }

    pub(crate) fn find(trace: Trace, timeline: &Timeline, window: &Window, options: &Options) -> Option<Self> {
        let processes = ranks_in(timeline, window)?;
        let (ignore, mut options) = (options.ignore.clone(), Options { ignore: Vec::new(), ..options.clone() });
        if !matches!(options.window, Selection::Steady) {
            options.window = Selection::Between { from: Some(window.span.start), to: Some(window.span.end) };
        }
        Some(Self { trace, processes, options, ignore, room: room(timeline, window), parts: OnceLock::new() })
    }

    /// One at a time, so that the memory is that of one rank.
    fn each(&self) -> impl Iterator<Item = Result<Study, Error>> {
        self.processes.iter().map(|process| {
            if self.processes.len() > MOST_RANKS {
                return Err(Error::TooManyRanks { count: self.processes.len(), limit: MOST_RANKS });
            }
            let name = format!("process {}", self.trace.processes[process.index()].pid);
            Study::new(self.trace.of_process(process.index() as u32), &Options { name, ..self.options.clone() })
        })
    }

    fn parts(&self) -> Result<&[(Report, Vec<Ledger>)], Error> {
        if let Some(parts) = self.parts.get() {
            return Ok(parts);
        }
        let parts = self.each().map(|part| part.and_then(|part| Ok((part.report()?, ledgers(&part)?))));
        let parts = parts.collect::<Result<_, _>>()?;
        Ok(self.parts.get_or_init(|| parts))
    }

    pub(crate) fn ledgers(&self) -> Result<Vec<Ledger>, Error> {
        let parts = if self.processes.len() > MOST_RANKS { &[] } else { self.parts()? };
        Ok(parts.iter().flat_map(|(_, ledgers)| ledgers.clone()).collect())
    }

    /// A saving in the ranks' own windows, as one in the trace's.
    fn scaled(&self, scope: &Scope, saving: i64, ranks_window: i64) -> i64 {
        let scaled = (share(saving, ranks_window).min(1.0) * scope.window.length() as f64) as i64;
        scaled.min(self.room.unwrap_or(i64::MAX))
    }

    pub(crate) fn predict(&self, scope: &Scope, changes: Changes) -> Result<Prediction, Error> {
        let replay = Ranking::without_findings(scope).replay.ok_or(Error::NothingToReplay)?;
        let (mut ledgers, mut errors, mut window) = (Vec::new(), Vec::new(), 0);
        for part in self.each() {
            let part = part?;
            let (own, ranking) = (&part.scope, part.ranked()?);
            // A rank that lacks one of the findings still gets the other changes.
            let alone = |rule: &String| Changes { fixes: vec![rule.clone()], speedups: Vec::new() };
            let each = changes
                .fixes
                .iter()
                .map(alone)
                .chain([Changes { fixes: Vec::new(), speedups: changes.speedups.clone() }]);
            let mut edits = Vec::new();
            for (place, found) in each.map(|change| change.edits(&own.timeline, ranking)).enumerate() {
                found.map_or_else(|error| errors.push((place, error)), |found| edits.extend(found));
            }
            ledgers.extend(Books::open(&own.timeline, &own.window).with_edits(own, &edits));
            window = window.max(own.window.length());
        }
        let failures = |place: usize| errors.iter().filter(|(other, _)| *other == place).count();
        if let Some(everywhere) = errors.iter().position(|&(place, _)| failures(place) == self.processes.len()) {
            return Err(errors.swap_remove(everywhere).1);
        }
        let who = Who::default();
        let parties: Vec<Party> = ledgers.iter().map(|ledger| Party { ledger, who: &who }).collect();
        let saving = super::price(&parties, &Meetings::find(&parties, true), "", "").unwrap_or(0);
        Ok(Prediction::new(replay, self.scaled(scope, saving, window), changes))
    }

    /// The job's finding, in the words of the rank that it is about.
    fn finding(
        &self,
        scope: &Scope,
        job: &Job,
        ranks: &Ranks,
        shared: &Shared,
        parts: &[(Report, Vec<Ledger>)],
    ) -> Finding {
        let report_of =
            |place: usize| &parts[job.members[place].folder.parse::<usize>().expect("it is the part's place")].0;
        let is_it =
            |found: &&Finding| found.rule == shared.rule && (shared.site.is_empty() || found.site.label == shared.site);
        let own = shared
            .members
            .iter()
            .flat_map(|&place| report_of(place).alarms().find(is_it))
            .max_by_key(|found| found.saving_ns);
        let late = || Finding {
            confidence: Confidence::Medium,
            count: ranks.late.iter().map(|late| late.times).sum(),
            ..Finding::default()
        };
        let mut found = Finding {
            rule: shared.rule.clone(),
            severity: shared.severity,
            title: shared.title.clone(),
            fix: shared.fix.clone(),
            masked_by: None,
            otherwise: own.filter(|own| own.fix == shared.fix).and_then(|own| own.otherwise.clone()),
            ..own.cloned().unwrap_or_else(late)
        };
        let label = |&place: &usize| {
            job.members[place].rank.map_or(job.members[place].name.clone(), |rank| format!("rank {rank}"))
        };
        if shared.is_first_cause {
            found.evidence.splice(
                ..0,
                [ranks.headline.trim_end_matches('.').to_owned()].into_iter().chain(ranks.evidence.clone()),
            );
            found.in_collective |= own.is_none();
            found.waiting = ranks.hang.as_ref().map(|_| list(&shared.members.iter().map(label).collect::<Vec<_>>()));
        } else if shared.rule == EXPOSED_COMMUNICATION {
            let transfer = ranks.evidence.get(ranks.late.len()).filter(|_| ranks.hang.is_none());
            (found.evidence, found.excerpt) = (Vec::from_iter(transfer.cloned()), None);
            found.assumes.truncate(1);
        } else {
            found.evidence.push(format!("it is on {}", list(&shared.members.iter().map(label).collect::<Vec<_>>())));
        }
        if let Some(saving) = shared.job_saving_ns {
            (found.saving_ns, found.saving_range_ns) = (Some(self.scaled(scope, saving, ranks.window_ns)), None);
            let turns = "the ranks take turns on one GPU, which makes the saving rough; it is at most the time in \
                         which none of them computes";
            found.assumes.extend(self.room.map(|_| turns.to_owned()));
            if found.saving_ns < Some(worth_a_warning(scope.window.length())) {
                found.severity = Severity::Note;
            }
        }
        found
    }

    pub(crate) fn report(&self, study: &Study) -> Result<Report, Error> {
        let parts = match self.parts() {
            Err(limit @ Error::TooManyRanks { .. }) => return unmatched(study, &limit),
            parts => parts?,
        };
        let (scope, bare) = (&study.scope, Ranking::without_findings(&study.scope));
        let mut report = study.report_of(|| Ok(&bare))?;
        let member = |(place, (report, ledgers)): (usize, &(Report, Vec<Ledger>))| {
            let mut member = Member::new(place.to_string(), report);
            member.ledgers = ledgers.clone();
            member
        };
        let job = merge_on_clock(parts.iter().enumerate().map(member).collect(), true);
        let ranks = job.ranks.clone().unwrap_or_default();
        report.findings =
            job.findings.iter().take(24).map(|shared| self.finding(scope, &job, &ranks, shared, parts)).collect();
        let notes = parts
            .iter()
            .flat_map(|(part, _)| &part.findings)
            .filter(|found| found.role == Role::Capture && found.severity == Severity::Note);
        report.findings.extend(notes.take(1).cloned());
        report.findings.sort_by_key(|found| std::cmp::Reverse(found.severity));
        let mut ignored: Vec<Finding> =
            report.findings.extract_if(.., |found| self.ignore.contains(&found.rule)).collect();
        ignored.retain(|found| found.severity != Severity::Note);
        let savings = distinct(report.alarms().filter_map(|found| found.saving_ns));
        let together = self.scaled(scope, job.combined_saving_ns.unwrap_or(0), ranks.window_ns);
        report.combined_saving_ns = together.min(savings.iter().sum()).max(savings.last().copied().unwrap_or(0));
        report.ranks = job.ranks;
        study.judge(&mut report, &ignored);
        if ranks.hang.is_some() || !ranks.late.is_empty() {
            report.verdict.text = format!("{} {}", report.verdict.text, ranks.headline);
        }
        Ok(report)
    }
}
