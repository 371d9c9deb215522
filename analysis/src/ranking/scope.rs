//! One trace, set up for judging.

use std::sync::Arc;

use polars::prelude::PolarsResult;
use unstall_ingest::Source;

use crate::account::{Account, Earlier, Frames};
use crate::base::{Error, Options, PROFILERS_STRETCH, RECORDERS_STRETCH, Stop};
use crate::diagnosis::View;
use crate::progress::Scene;
use crate::replay::Model;
use crate::report::Replay;
use crate::steps::{Loop, Window};
use crate::timeline::{Remains, Timeline};

pub(crate) struct Scope {
    pub timeline: Arc<Timeline>,
    pub remains: Remains,
    pub steps: Option<Arc<Loop>>,
    pub window: Window,
    pub account: Arc<Account>,
    /// Without the recorder's cost, where that is known.
    pub model: Model,
    /// Then this is the window's length, replayed with it.
    as_recorded: Option<i64>,
    pub stop: Stop,
    /// For a job that is watched.
    pub earlier: Option<Earlier>,
}

impl Scope {
    pub(crate) fn new((timeline, remains): (Timeline, Remains), options: &Options) -> Result<Self, Error> {
        options.stop.check();
        let timeline = Arc::new(timeline);
        let survey = || -> Result<_, Error> {
            let steps = Loop::find(&timeline).map(Arc::new);
            let window = Window::select(&timeline, steps.as_deref(), &options.window)?;
            Ok((Arc::new(Account::new(&timeline, steps.as_deref(), &window)), steps, window))
        };
        let (surveyed, mut model) = rayon::join(survey, || Model::new(&timeline));
        let (account, steps, window) = surveyed?;
        let as_recorded = model.knows_its_cost().then(|| model.replay(&window, []).length(&window));
        model.take_out_recorder();
        Ok(Self {
            timeline,
            remains,
            steps,
            window,
            account,
            model,
            as_recorded,
            stop: options.stop.clone(),
            earlier: None,
        })
    }

    /// `unchanged` is the window's length in the model.
    pub(super) fn replay(&self, unchanged: i64) -> Replay {
        let recorded_ns = self.window.length();
        let without =
            |with: i64| (recorded_ns - (with - unchanged)).clamp(self.account.busy().min(recorded_ns), recorded_ns);
        Replay {
            recorded_ns,
            replayed_ns: self.as_recorded.unwrap_or(unchanged),
            unprofiled_ns: self.as_recorded.map(without),
        }
    }

    /// How many times as long the host's dispatch may be in the model as with no profiler: at least, and at most.
    pub(super) fn stretch(&self) -> [f64; 2] {
        match self.timeline.source {
            _ if self.as_recorded.is_some() => [1.0; 2],
            Source::Recorder => RECORDERS_STRETCH,
            _ => PROFILERS_STRETCH,
        }
    }

    /// What a rule may see of it.
    pub(super) fn view(&self) -> PolarsResult<View<'_>> {
        let frames = Frames::new(&self.account, self.steps.as_ref(), &self.window)?;
        Ok(View {
            frames,
            timeline: &self.timeline,
            account: &self.account,
            steps: self.steps.as_deref(),
            window: &self.window,
            earlier: self.earlier.as_ref(),
        })
    }

    pub(crate) fn scene(&self) -> Scene<'_> {
        Scene { timeline: &self.timeline, remains: &self.remains, steps: self.steps.as_deref(), window: &self.window }
    }
}
