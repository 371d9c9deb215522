//! One trace, set up once, and the questions that can be asked of it.

use unstall_ingest::Trace;

use crate::base::{Error, Options};
use crate::job::{LEDGER_VERSION, Ledgers, Team, ledgers};
use crate::ranking::{Changes, Prediction};
use crate::report::Report;
use crate::summary::Study;
use crate::views::events::{self, Event};
use crate::views::explorer::{self, Explorer, Stretch};
use crate::views::pulse::{Pulse, Slowdown};
use crate::views::query::{self, Answer};

pub struct Analysis {
    study: Study,
    /// Set if the trace's processes are the ranks of a job.
    team: Option<Team>,
}

impl Analysis {
    /// polars clears 8 MB when it first needs zeroes, a tenth of a small trace's time. Before a trace is read, a core is
    /// free for that.
    pub fn warm_up() {
        rayon::spawn(|| drop(polars_buffer::Buffer::<u8>::zeroed(1)));
    }

    pub fn new(trace: Trace, options: &Options) -> Result<Self, Error> {
        let copy = Team::is_possible(&trace).then(|| trace.clone());
        let study = Study::new(trace, options)?;
        let team = copy.and_then(|trace| Team::find(trace, &study.scope.timeline, &study.scope.window, options));
        Ok(Self { study, team })
    }

    pub fn report(&self) -> Result<Report, Error> {
        let mut report = self.team.as_ref().map_or_else(|| self.study.report(), |team| team.report(&self.study))?;
        crate::summary::give_ids(&mut report.findings);
        Ok(report)
    }

    /// Adds this trace's latest steps to those of a running program.
    pub fn look(&self, pulse: &mut Pulse) -> Option<Slowdown> {
        pulse.take(&self.study.scope)
    }

    /// How many launches of a hang have no GPU times, and are of kernels that have never been seen to end.
    pub fn untried_launches(&self) -> usize {
        crate::progress::untried_launches(&self.study.scope.scene())
    }

    /// For a trace that may no longer hold the steps from before a slowdown.
    pub fn of_slowdown(trace: Trace, options: &Options, slowdown: Slowdown) -> Result<Self, Error> {
        let mut study = Study::new(trace, &Options { window: slowdown.window, ..options.clone() })?;
        study.scope.earlier = Some(slowdown.earlier);
        Ok(Self { study, team: None })
    }

    /// The timeline for a report's page. The report is this analysis's, perhaps with its findings reordered.
    pub fn explorer(&self, report: &Report) -> Explorer {
        explorer::build(&self.study.scope, self.study.ranking.get(), report)
    }

    /// Every bar of that timeline, in the stretches between its `tiles`.
    pub fn tiles<'a>(&'a self, explorer: &'a Explorer) -> impl Iterator<Item = Stretch> + 'a {
        explorer::tiles(&self.study.scope, &explorer.tiles)
    }

    /// What a job's merge needs of this trace, beside its report.
    pub fn ledgers(&self) -> Result<Ledgers, Error> {
        let processes = self.team.as_ref().map_or_else(|| ledgers(&self.study), Team::ledgers)?;
        Ok(Ledgers { format_version: LEDGER_VERSION, processes })
    }

    /// The window's length with chosen fixes and faster kernels.
    pub fn predict(&self, changes: Changes) -> Result<Prediction, Error> {
        match &self.team {
            Some(team) => team.predict(&self.study.scope, changes),
            None => self.study.ranked()?.predict(&self.study.scope, changes),
        }
    }

    /// Visits the window's calls, work, ranges and findings, as recorded or as replayed with `changes`.
    pub fn events(&self, changes: &Changes, visit: &mut dyn FnMut(Event)) -> Result<(), Error> {
        events::walk(&self.study.scope, self.study.ranked()?, changes, visit)
    }

    /// Runs SQL on the tables of docs/query.md.
    pub fn query(&self, sql: &str) -> Result<Answer, Error> {
        let Study { scope, window_tables, .. } = &self.study;
        let findings = if query::may_read(sql, "findings") { self.report()?.findings } else { Vec::new() };
        let claims = if query::may_read(sql, "account") { Some(self.study.ranked()?.claims(scope)) } else { None };
        query::run(scope, window_tables.is_none(), &findings, claims.as_ref(), sql)
    }
}
