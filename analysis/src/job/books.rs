//! Makes the ledgers of a trace's processes.

use std::cell::LazyCell;
use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use unstall_ingest::Kind as Work;

use super::ledger::{Fix, Kind, Ledger, MOST_COLLECTIVES, MOST_FIXES, MOST_LOOKALIKES, Shifts};
use super::{Meetings, Party};
use crate::base::{ById, CallId, Error, Intervals, OpId, ProcessId, Span, StreamId, US, grouped, shorten, time};
use crate::libraries::is_collective;
use crate::progress::Stance;
use crate::ranking::{Ranked, Ranking, Scope};
use crate::replay::{Edit, Times};
use crate::report::{Finding, Role, Severity, SiteKind, Who, WindowKind};
use crate::steps::Window;
use crate::summary::Study;
use crate::timeline::{Collective, Timeline, fill};

/// So many kernels are kept as lookalikes, each with at most so many of its runs in the window.
const LOOKALIKE_KERNELS: usize = 16;
const LOOKALIKE_RUNS: usize = 1024;
const FEWEST_RUNS: usize = 8;

/// A process's ledger, and the work of each of its rows.
struct Book {
    process: ProcessId,
    ledger: Ledger,
    ops: Vec<OpId>,
}

pub(super) struct Books(Vec<Book>);

/// Kernels that recur, and could wait for other GPUs: first by their names, then those that leave the GPU nearly empty.
fn lookalikes(timeline: &Timeline, kernels: &[Vec<OpId>]) -> Vec<OpId> {
    let mut recurring: Vec<&Vec<OpId>> = kernels.iter().filter(|runs| runs.len() >= FEWEST_RUNS).collect();
    recurring.sort_by_cached_key(|runs| {
        let shape = timeline.shape(runs[0]);
        let is_narrow = fill(shape, timeline.device(runs[0])).is_some_and(|fill| fill <= 0.5);
        Reverse((
            super::lookalikes::sounds_collective(&shape.name),
            is_narrow,
            runs.iter().map(|&op| timeline.duration(op)).sum::<i64>(),
        ))
    });
    let mut kept = Vec::new();
    for runs in recurring.into_iter().take(LOOKALIKE_KERNELS) {
        let runs = &runs[..runs.len().min(LOOKALIKE_RUNS)];
        kept.extend(if kept.len() + runs.len() <= MOST_LOOKALIKES { runs } else { &[] });
    }
    kept
}

fn last_deed(timeline: &Timeline, process: ProcessId, call: Option<CallId>) -> String {
    let end = timeline.end_of_process(process);
    call.map_or("it made no CUDA call".to_owned(), |call| {
        let place = timeline.places[timeline.calls[call].site].label();
        let at = if place.is_empty() {
            timeline.neighbours(call).map_or(String::new(), |near| format!(", {near}"))
        } else {
            format!(" at {place}")
        };
        let silence = time(end - timeline.calls[call].span.end);
        let is_own =
            |stance: &&Stance| timeline.threads[stance.thread].process == process && stance.user_frame().is_some();
        let all = Stance::all(timeline);
        let host = all
            .iter()
            .filter(is_own)
            .min_by_key(|stance| (stance.thread != timeline.calls[call].thread, timeline.threads[stance.thread].tid));
        let host = host.map_or(String::new(), |stance| format!("; its host {}", stance.deed()));
        format!("its last call was {}{at}, and it then issued nothing for {silence}{host}", timeline.call_name(call))
    })
}

fn book(timeline: &Timeline, window: &Window, process: ProcessId, own: &[OpId], collectives: &[Collective]) -> Book {
    let is_nccl = |op: OpId| is_collective(&timeline.shape(op).name);
    let in_window = own.iter().copied().filter(|&op| timeline.ops[op].span.meets(window.span));
    let kernels = grouped(in_window.filter(|&op| timeline.shape(op).kind == Work::Kernel && !is_nccl(op)), |&op| {
        &timeline.shape(op).name
    });
    let (mut kinds, mut indexes, mut streams) = (Vec::new(), FxHashMap::default(), Vec::<StreamId>::new());
    let mut index = |kind: Kind| {
        *indexes.entry(kind).or_insert_with_key(|kind| {
            kinds.push(kind.clone());
            kinds.len() as u32 - 1
        })
    };
    let mut kind_of = |collective: &Collective| {
        let own = collective.op.map(|op| timeline.ops[op].stream).filter(|_| collective.request.group.is_none());
        streams.extend(own.filter(|stream| !streams.contains(stream)));
        let stream = own.and_then(|own| streams.iter().position(|&known| known == own)).unwrap_or(0) as u32;
        let unstall_ingest::Request { group, verb, peer, bytes, .. } = collective.request;
        Kind { name: collective.name(timeline), is_lookalike: false, group, stream, verb, peer, bytes }
    };
    let (finished, unfinished): (Vec<&Collective>, Vec<_>) =
        collectives.iter().partition(|collective| collective.op.is_some());
    let first_judged = finished.partition_point(|collective| timeline.end_of(collective.op) < window.span.start);
    let kept =
        finished.iter().skip(first_judged.min(finished.len().saturating_sub(MOST_COLLECTIVES))).take(MOST_COLLECTIVES);
    let mut rows: Vec<(OpId, u32)> =
        kept.filter_map(|collective| Some((collective.op?, index(kind_of(collective))))).collect();
    let unfinished = unfinished.into_iter().take(8).map(|collective| index(kind_of(collective))).collect();
    let lookalike =
        |op: OpId| Kind { name: shorten(&timeline.shape(op).name, 60), is_lookalike: true, ..Kind::default() };
    rows.extend(lookalikes(timeline, &kernels).into_iter().map(|op| (op, index(lookalike(op)))));
    rows.sort_unstable();

    let working = Intervals::union(own.iter().filter(|&&op| !is_nccl(op)).map(|&op| timeline.ops[op].span), Span::ALL);
    let start: Vec<i64> = rows.iter().map(|&(op, _)| timeline.ops[op].span.start).collect();
    let so_far = |(from, sum): &mut (i64, i64), &until: &i64| {
        *sum += working.overlap(Span::new(std::mem::replace(from, until), until));
        Some(*sum)
    };
    let total =
        |runs: &Vec<OpId>| (timeline.op_name(runs[0]), runs.iter().map(|&op| timeline.duration(op)).sum::<i64>());
    let mut largest: Vec<(String, i64)> = kernels.iter().map(total).collect();
    largest.sort_by_key(|(_, time)| Reverse(*time));
    largest.truncate(LOOKALIKE_KERNELS);
    let ledger = Ledger {
        pid: timeline.processes[process].pid,
        rank: timeline.processes[process].rank,
        ranks: timeline.capture.ranks,
        window: [window.span.start, window.span.end],
        steps: if window.kind == WindowKind::Steps { window.steps.len() as u64 } else { 0 },
        end: timeline.end_of_process(process),
        kinds,
        kind: rows.iter().map(|&(_, kind)| kind).collect(),
        length: rows.iter().map(|&(op, _)| timeline.duration(op)).collect(),
        worked: start.iter().scan((start.first().copied().unwrap_or(0), 0), so_far).collect(),
        start,
        unfinished,
        kernels: largest,
        ..Ledger::default()
    };
    Book { process, ledger, ops: rows.into_iter().map(|(op, _)| op).collect() }
}

impl Book {
    fn shifts(&self, plain: &Times, fixed: &Times) -> Shifts {
        let shift = |(plain, fixed): (Span, Span)| {
            [plain.start - fixed.start, plain.end - fixed.end].map(|time| (time / US) as i32)
        };
        // What was issued after the window is not replayed, and moves with what came before it.
        let next = |last: &mut [i32; 2], &op: &OpId| {
            *last = plain.op(op).zip(fixed.op(op)).map_or([last[1]; 2], shift);
            Some(*last)
        };
        self.ops.iter().scan([0; 2], next).collect()
    }

    fn has(&self, timeline: &Timeline, found: &Ranked) -> bool {
        let shown = found.diagnosis.example.as_ref().and_then(|example| example.call);
        found.diagnosis.claim.calls.iter().copied().chain(shown).any(|call| timeline.process(call) == self.process)
    }
}

impl Books {
    /// One for each process with GPU work. The findings are added later.
    pub(super) fn open(timeline: &Timeline, window: &Window) -> Self {
        let mut ops: ById<ProcessId, Vec<OpId>> = timeline.processes.each_with(Vec::new());
        timeline.ops.ids().iter().for_each(|op| ops[timeline.stream(op).process].push(op));
        let mut collectives = timeline.processes.each_with(Vec::new());
        timeline
            .collectives
            .iter()
            .for_each(|&collective| collectives[timeline.process(collective.call)].push(collective));
        let used = ops.entries().filter(|&(process, own)| !own.is_empty() || !collectives[process].is_empty());
        let mut books: Vec<Book> =
            used.map(|(process, own)| book(timeline, window, process, own, &collectives[process])).collect();
        // A watchdog's thread polls to the end, so only work and syncs count.
        let deeds = timeline.calls.entries().filter(|(_, call)| call.op.is_some() || call.class.is_sync());
        let mut last = timeline.processes.each_with(None);
        deeds.for_each(|(call, _)| last[timeline.process(call)] = Some(call));
        books.iter_mut().for_each(|book| book.ledger.last = last_deed(timeline, book.process, last[book.process]));
        books.sort_by_key(|book| (book.ledger.rank, book.ledger.pid));
        Self(books)
    }

    /// Adds one fix that stands for some edits.
    pub(super) fn with_edits(mut self, scope: &Scope, edits: &[Edit]) -> Vec<Ledger> {
        let (plain, fixed) = (scope.model.replay(&scope.window, []), scope.model.replay(&scope.window, edits));
        for book in &mut self.0 {
            book.ledger.fixes.push(Fix { shifts: book.shifts(&plain, &fixed), ..Fix::default() });
        }
        self.0.into_iter().map(|book| book.ledger).collect()
    }

    /// Adds each process's hang, and how its largest fixes move its collectives. `shown` are the ranking's findings.
    pub(super) fn close(mut self, scope: &Scope, ranking: &Ranking, shown: &[Finding]) -> Vec<Ledger> {
        let (timeline, plain) = (&*scope.timeline, LazyCell::new(|| scope.model.replay(&scope.window, [])));
        // A trace that does not look like a rank's is spared the replays of its notes.
        let is_rank = timeline.capture.rank.is_some()
            || !timeline.collectives.is_empty()
            || self.0.len() < timeline.processes.len();
        for (found, shown) in ranking.findings.iter().zip(shown) {
            let fixed = LazyCell::new(|| scope.model.replay(&scope.window, found.edits()));
            // A thread's number differs between ranks.
            let site = if shown.site.kind == SiteKind::Thread { "" } else { &shown.site.label };
            let place = if matches!(shown.site.kind, SiteKind::Line | SiteKind::Function) {
                format!(" ({site})")
            } else {
                String::new()
            };
            for book in self.0.iter_mut().filter(|book| book.has(timeline, found)) {
                match shown.role {
                    Role::Hang => book.ledger.hang(shown),
                    Role::Failure if shown.severity == Severity::Error => book.ledger.last = shown.title.clone(),
                    Role::HostTime => book.ledger.idles_at = place.clone(),
                    _ if (is_rank || shown.severity == Severity::Warning)
                        && shown.saving_ns > Some(0)
                        && book.ledger.fixes.len() < MOST_FIXES
                        && !book.ops.is_empty() =>
                    {
                        let (rule, site, title) =
                            (shown.rule.clone(), site.to_owned(), format!("{}{place}", shown.title));
                        let (advice, is_host_work) = (shown.fix.clone(), found.rule.is_about_host_work());
                        book.ledger.fixes.push(Fix {
                            rule,
                            site,
                            title,
                            advice,
                            is_host_work,
                            shifts: book.shifts(&plain, &fixed),
                        });
                    }
                    _ => {}
                }
            }
        }
        for (book, (_, times)) in
            self.0.iter_mut().filter(|_| is_rank).filter_map(|book| Some((book, ranking.combined.as_ref()?)))
        {
            book.ledger.fixes.push(Fix { shifts: book.shifts(&plain, times), ..Fix::default() });
        }
        self.0.into_iter().map(|book| book.ledger).collect()
    }
}

/// One for each process of a trace.
pub(crate) fn ledgers(study: &Study) -> Result<Vec<Ledger>, Error> {
    let (scope, ranking) = (&study.scope, study.ranked()?);
    Ok(Books::open(&scope.timeline, &scope.window).close(scope, ranking, &study.bare(&ranking.findings)))
}

/// Whether a trace's processes are ranks: they have collectives in common, or hang in them.
pub(super) fn ranks_in(timeline: &Timeline, window: &Window) -> Option<Vec<ProcessId>> {
    let (books, who) = (Books::open(timeline, window).0, Who::default());
    let parties: Vec<Party> = books.iter().map(|book| Party { ledger: &book.ledger, who: &who }).collect();
    let hangs = || timeline.collectives.iter().any(|collective| collective.op.is_none());
    (books.len() > 1 && (!Meetings::find(&parties, true).is_empty() || hangs()))
        .then(|| books.iter().map(|book| book.process).collect())
}
