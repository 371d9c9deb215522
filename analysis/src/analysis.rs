//! One trace, set up once, and the questions that can be asked of it.

use std::sync::{Arc, OnceLock};

use unstall_ingest::Trace;

use crate::ranking::{Ranking, rank};
use crate::report::{Report, Tables};
use crate::scope::Scope;
use crate::steps::Loop;
use crate::timeline::Timeline;
use crate::views::events::{self, Event};
use crate::views::query::{self, Answer};
use crate::views::what_if::{self, Changes, Prediction};
use crate::window::Window;
use crate::{Error, Options, summary};

pub struct Analysis {
    options: Options,
    tables: Tables,
    timeline: Arc<Timeline>,
    steps: Option<Arc<Loop>>,
    window: Window,
    /// These two wait for the first question that needs them, which a query does not.
    scope: OnceLock<Scope>,
    ranking: OnceLock<Ranking>,
}

impl Analysis {
    pub fn new(trace: Trace, options: &Options) -> Result<Self, Error> {
        let tables = summary::tables(&trace);
        let timeline = Arc::new(Timeline::new(trace));
        let steps = Loop::find(&timeline).map(Arc::new);
        let window = Window::select(&timeline, steps.as_deref(), &options.window)?;
        Ok(Self {
            options: options.clone(),
            tables,
            timeline,
            steps,
            window,
            scope: OnceLock::new(),
            ranking: OnceLock::new(),
        })
    }

    fn ranked(&self) -> Result<(&Scope, &Ranking), Error> {
        let scope = self.scope.get_or_init(|| Scope::new(&self.timeline, self.steps.clone(), self.window.clone()));
        if let Some(ranking) = self.ranking.get() {
            return Ok((scope, ranking));
        }
        let ranking = rank(scope, &self.options.ignore)?;
        Ok((scope, self.ranking.get_or_init(|| ranking)))
    }

    pub fn report(&self) -> Result<Report, Error> {
        let (scope, ranking) = self.ranked()?;
        Ok(summary::report(scope, ranking, self.tables.clone(), &self.options.name))
    }

    /// The window's length with chosen fixes and faster kernels.
    pub fn predict(&self, changes: Changes) -> Result<Prediction, Error> {
        let (scope, ranking) = self.ranked()?;
        what_if::predict(scope, ranking, changes)
    }

    /// Visits the window's calls, work, ranges and findings, as recorded or as replayed with `changes`.
    pub fn events(&self, changes: &Changes, visit: &mut dyn FnMut(Event)) -> Result<(), Error> {
        let (scope, ranking) = self.ranked()?;
        events::walk(scope, ranking, changes, visit)
    }

    /// Runs SQL on the tables `calls`, `work` and `ranges`.
    pub fn query(&self, sql: &str) -> Result<Answer, Error> {
        query::run(&self.timeline, &self.window, sql)
    }
}
