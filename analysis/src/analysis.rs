//! One trace, set up once, and the questions that can be asked of it.

mod team;

use std::sync::{Arc, OnceLock};

use unstall_ingest::Trace;

use crate::breakdown::Breakdown;
use crate::intervals::Span;
use crate::job::{Books, LEDGER_VERSION, Ledgers};
use crate::ranking::{Ranking, rank};
use crate::replay::Model;
use crate::report::{Report, Tables};
use crate::scope::Scope;
use crate::steps::Loop;
use crate::summary::overview::Lanes;
use crate::timeline::Timeline;
use crate::views::events::{self, Event};
use crate::views::explorer::{self, Explorer, Stretch};
use crate::views::query::{self, Answer};
use crate::views::what_if::{self, Changes, Prediction};
use crate::window::Window;
use crate::{Error, Options, Selection, summary};
use team::Team;

pub struct Analysis {
    options: Options,
    tables: Tables,
    window_tables: Option<Tables>,
    scope: Scope,
    /// It waits for the first question that needs it, which a query does not.
    ranking: OnceLock<Ranking>,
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
        let (is_chosen, may_be_team) =
            (!matches!(options.window, Selection::Steady | Selection::Work), Team::is_possible(&trace));
        // The copy shares its rows with the trace.
        let copy = trace.clone();
        let totals = move || (summary::tables(&copy, Span::ALL), (is_chosen || may_be_team).then_some(copy));
        let (timeline, (tables, copy)) = rayon::join(|| Arc::new(Timeline::new(trace)), totals);
        options.stop.check();
        let survey = || -> Result<_, Error> {
            let steps = Loop::find(&timeline).map(Arc::new);
            let window = Window::select(&timeline, steps.as_deref(), &options.window)?;
            Ok((Breakdown::new(&timeline, &window), steps, window))
        };
        let (surveyed, model) = rayon::join(survey, || Model::new(&timeline));
        let (breakdown, steps, window) = surveyed?;
        let window_tables = copy.as_ref().filter(|_| is_chosen).map(|trace| summary::tables(trace, window.span));
        let tables = window_tables.clone().filter(|_| timeline.capture.part.is_some()).unwrap_or(tables);
        let team = copy.filter(|_| may_be_team).and_then(|trace| Team::find(trace, &timeline, &window, options));
        let scope = Scope { timeline, steps, window, model, breakdown, stop: options.stop.clone() };
        Ok(Self { options: options.clone(), tables, window_tables, scope, ranking: OnceLock::new(), team })
    }

    fn ranked(&self) -> Result<(&Scope, &Ranking), Error> {
        if let Some(ranking) = self.ranking.get() {
            return Ok((&self.scope, ranking));
        }
        let ranking = rank(&self.scope, &self.options.ignore)?;
        Ok((&self.scope, self.ranking.get_or_init(|| ranking)))
    }

    pub fn report(&self) -> Result<Report, Error> {
        let describe = || Report {
            ignored: self.options.ignore.clone(),
            tables: self.tables.clone(),
            window_tables: self.window_tables.clone(),
            ..summary::describe(&self.scope, &self.options.name)
        };
        if let Some(team) = &self.team {
            return team.report(&self.scope, describe());
        }
        let (ranked, (report, lanes)) = rayon::join(|| self.ranked(), || (describe(), Lanes::new(&self.scope)));
        Ok(summary::judge(&self.scope, ranked?.1, report, lanes))
    }

    /// The timeline for a report's page. The report is this analysis's, perhaps with its findings reordered.
    pub fn explorer(&self, report: &Report) -> Explorer {
        explorer::build(&self.scope, self.ranking.get(), report)
    }

    /// Every bar of that timeline, in the stretches between its `tiles`.
    pub fn tiles<'a>(&'a self, explorer: &'a Explorer) -> impl Iterator<Item = Stretch> + 'a {
        explorer::tiles(&self.scope.timeline, &explorer.tiles)
    }

    /// What a job's merge needs of this trace, beside its report.
    pub fn ledgers(&self) -> Result<Ledgers, Error> {
        let own = || {
            let (scope, ranking) = self.ranked()?;
            Ok(Books::open(&scope.timeline, &scope.window).close(
                scope,
                ranking,
                &summary::bare_findings(scope, ranking),
            ))
        };
        let processes = self.team.as_ref().map_or_else(own, Team::ledgers)?;
        Ok(Ledgers { format_version: LEDGER_VERSION, processes })
    }

    /// The window's length with chosen fixes and faster kernels.
    pub fn predict(&self, changes: Changes) -> Result<Prediction, Error> {
        if let Some(team) = &self.team {
            return team.predict(&self.scope, changes);
        }
        let (scope, ranking) = self.ranked()?;
        what_if::predict(scope, ranking, changes)
    }

    /// Visits the window's calls, work, ranges and findings, as recorded or as replayed with `changes`.
    pub fn events(&self, changes: &Changes, visit: &mut dyn FnMut(Event)) -> Result<(), Error> {
        let (scope, ranking) = self.ranked()?;
        events::walk(scope, ranking, changes, visit)
    }

    /// Runs SQL on the tables `calls`, `work`, `ranges`, `steps`, `gaps` and `findings`. Unless a window was chosen,
    /// their rows are those of the whole capture.
    pub fn query(&self, sql: &str) -> Result<Answer, Error> {
        let findings = if query::may_read(sql, "findings") { self.report()?.findings } else { Vec::new() };
        query::run(&self.scope, self.window_tables.is_none(), &findings, sql)
    }
}
