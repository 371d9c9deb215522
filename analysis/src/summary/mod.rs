//! Studies one trace, and puts its report together.

mod excerpt;
mod facts;
mod finding;
mod lacks;
pub(crate) mod overview;
mod parts;
pub(crate) mod preview;
mod remarks;
mod steps;
mod tables;
pub(crate) mod tracks;

use std::sync::OnceLock;

use rayon::prelude::*;
use unstall_ingest::{Damage, Trace};

use crate::account::Sums;
use crate::base::{Error, Options, Selection, Span};
use crate::ranking::{Ranked, Ranking, Scope, rank};
use crate::report::{Finding, Report, Role, SCHEMA_VERSION, Status, Tables, Totals};
use crate::timeline::Timeline;
use crate::verdict;
use overview::Lanes;

pub(crate) use finding::give_ids;

/// Only this many findings carry an excerpt, which bounds the report's size.
const EXCERPTS: usize = 8;

/// Leaves out all that rests on when the GPU worked.
fn without_times(mut report: Report) -> Report {
    report.steps.iter_mut().for_each(|steps| (steps.kernel_ns, steps.slow, steps.slowest) = (0, 0, Vec::new()));
    let Report { schema_version, unstall_version, trace, window, steps, findings, ignored, lacks, tables, .. } = report;
    let tables = Tables { calls: tables.calls, ..Tables::default() };
    Report {
        schema_version,
        unstall_version,
        trace,
        window,
        steps,
        findings,
        ignored,
        lacks,
        tables,
        ..Report::default()
    }
}

pub(crate) struct Study {
    pub scope: Scope,
    pub options: Options,
    tables: Tables,
    /// Set if a window was chosen.
    pub window_tables: Option<Tables>,
    /// It waits for the first question that needs it, which a query does not.
    pub ranking: OnceLock<Ranking>,
}

impl Study {
    pub(crate) fn new(trace: Trace, options: &Options) -> Result<Self, Error> {
        // The copy shares its rows with the trace.
        let (copy, is_chosen) = (trace.clone(), !matches!(options.window, Selection::Steady | Selection::Work));
        let totals = move || (tables::tables(&copy, Span::ALL), is_chosen.then_some(copy));
        let (timeline, (tables, copy)) = rayon::join(|| Timeline::new(trace), totals);
        let scope = Scope::new(timeline, options)?;
        let window_tables = copy.map(|trace| tables::tables(&trace, scope.window.span));
        let tables = window_tables.clone().filter(|_| scope.timeline.capture.part.is_some()).unwrap_or(tables);
        Ok(Self { scope, options: options.clone(), tables, window_tables, ranking: OnceLock::new() })
    }

    pub(crate) fn ranked(&self) -> Result<&Ranking, Error> {
        if let Some(ranking) = self.ranking.get() {
            return Ok(ranking);
        }
        let ranking = rank(&self.scope, &self.options.ignore)?;
        Ok(self.ranking.get_or_init(|| ranking))
    }

    /// The parts of the report that do not depend on the findings.
    fn describe(&self) -> Report {
        let (scope, Scope { timeline, window, .. }) = (&self.scope, &self.scope);
        Report {
            schema_version: SCHEMA_VERSION,
            unstall_version: env!("CARGO_PKG_VERSION").to_owned(),
            trace: facts::describe(scope, &self.options.name),
            window: window.facts(timeline),
            steps: steps::describe(scope),
            parts: parts::describe(scope),
            communication: scope.account.communication(window),
            totals: Totals {
                kernels: timeline.totals.kernels,
                kernel_ns: timeline.totals.kernel_ns,
                copies: timeline.totals.copies,
            },
            gpu: overview::gpu_use(scope),
            lacks: lacks::lacks(timeline, window),
            ignored: self.options.ignore.clone(),
            tables: self.tables.clone(),
            window_tables: self.window_tables.clone(),
            ..Report::default()
        }
    }

    pub(crate) fn report(&self) -> Result<Report, Error> {
        self.report_of(|| self.ranked())
    }

    pub(crate) fn report_of<'a>(
        &self,
        ranked: impl FnOnce() -> Result<&'a Ranking, Error> + Send,
    ) -> Result<Report, Error> {
        let (ranking, (mut report, lanes)) = rayon::join(ranked, || (self.describe(), Lanes::new(&self.scope)));
        let (scope, ranking) = (&self.scope, ranking?);
        let describe = |(place, ranked)| finding::describe(scope, ranked, ranking.replay, place < EXCERPTS);
        let findings = || ranking.listed(scope.window.length()).into_par_iter().enumerate().map(describe).collect();
        let predicted = ranking.combined.as_ref().filter(|(saving, _)| *saving > 0).map(|(_, times)| times);
        let (sums, pictured) = (
            || Sums::of(&scope.account, ranking.claims(scope), &scope.window),
            || rayon::join(findings, || lanes.finish(predicted)),
        );
        let summed;
        (summed, (report.findings, report.overview)) = rayon::join(sums, pictured);
        Sums {
            account: report.account,
            breakdown: report.breakdown,
            critical_path: report.critical_path,
            host_stacks: report.host_stacks,
        } = summed?;
        // A hang is why its capture is incomplete, so one piece of advice serves both.
        if let Some((hang, rest)) = report.findings.split_first_mut().filter(|(first, _)| first.role == Role::Hang) {
            rest.iter_mut().filter(|found| found.role == Role::Capture).for_each(|found| found.fix = hang.fix.clone());
        }
        let saving = ranking.combined.as_ref().map_or(0, |(saving, _)| *saving);
        (report.replay, report.combined_saving_ns) = (ranking.replay, saving);
        report.combined_saving_range_ns = ranking.cautious.filter(|&low| low < saving).map(|low| [low, saving]);
        if scope.timeline.is_untimed() {
            report = without_times(report);
        }
        self.judge(&mut report, &self.bare(&ranking.ignored));
        Ok(report)
    }

    /// `ignored` are the errors and warnings that the report does not list.
    pub(crate) fn judge(&self, report: &mut Report, ignored: &[Finding]) {
        let is_corrupt =
            [Damage::OtherTables, Damage::CallNames].iter().any(|kind| self.scope.remains.damage.contains_key(kind));
        report.verdict = verdict::judge(report, ignored, "--ignore leaves out", is_corrupt);
        if let Some(found) = self.scope.steps.as_deref().filter(|found| self.scope.window.cuts_short(found)) {
            verdict::of_short_window(
                &mut report.verdict,
                2 * self.scope.window.length() >= found.usual(found.steady()),
            );
        }
        let is_silent = matches!(report.verdict.status, Status::Hung | Status::CannotTell)
            || crate::progress::is_silent(&self.scope.scene());
        if is_silent && self.scope.timeline.was_stopped() {
            report.threads = crate::progress::threads(&self.scope.timeline);
        }
        report.verdict.text += &remarks::on(&self.scope, report.verdict.status).unwrap_or_default();
    }

    /// Findings without their pictures.
    pub(crate) fn bare(&self, findings: &[Ranked]) -> Vec<Finding> {
        findings.iter().map(|found| finding::describe(&self.scope, found, None, false)).collect()
    }
}
