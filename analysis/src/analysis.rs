//! One trace, set up once, and the questions that can be asked of it.

use std::sync::{Arc, OnceLock};

use unstall_ingest::Trace;

use crate::breakdown::Breakdown;
use crate::ranking::{Ranking, rank};
use crate::replay::Model;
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
    scope: Scope,
    /// It waits for the first question that needs it, which a query does not.
    ranking: OnceLock<Ranking>,
}

impl Analysis {
    pub fn new(trace: Trace, options: &Options) -> Result<Self, Error> {
        let tables = summary::tables(&trace);
        let timeline = Arc::new(Timeline::new(trace));
        let judged = || {
            let steps = Loop::find(&timeline).map(Arc::new);
            let window = Window::select(&timeline, steps.as_deref(), &options.window)?;
            Ok::<_, Error>((Breakdown::new(&timeline, &window), steps, window))
        };
        let (model, judged) = rayon::join(|| Model::new(&timeline), judged);
        let (breakdown, steps, window) = judged?;
        let scope = Scope { timeline, steps, window, model, breakdown };
        Ok(Self { options: options.clone(), tables, scope, ranking: OnceLock::new() })
    }

    fn ranked(&self) -> Result<(&Scope, &Ranking), Error> {
        if let Some(ranking) = self.ranking.get() {
            return Ok((&self.scope, ranking));
        }
        let ranking = rank(&self.scope, &self.options.ignore)?;
        Ok((&self.scope, self.ranking.get_or_init(|| ranking)))
    }

    pub fn report(&self) -> Result<Report, Error> {
        let describe = || summary::describe(&self.scope, self.tables.clone(), &self.options.name);
        let (ranked, report) = rayon::join(|| self.ranked(), describe);
        Ok(summary::judge(&self.scope, ranked?.1, report))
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
        query::run(&self.scope.timeline, &self.scope.window, sql)
    }
}
