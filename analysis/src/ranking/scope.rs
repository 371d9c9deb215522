//! One trace, set up for judging.

use std::sync::Arc;

use polars::prelude::PolarsResult;

use crate::account::{Account, Frames};
use crate::base::{Error, Options, Stop};
use crate::diagnosis::View;
use crate::progress::Scene;
use crate::replay::Model;
use crate::steps::{Loop, Window};
use crate::timeline::{Remains, Timeline};

pub(crate) struct Scope {
    pub timeline: Arc<Timeline>,
    pub remains: Remains,
    pub steps: Option<Arc<Loop>>,
    pub window: Window,
    pub account: Arc<Account>,
    pub model: Model,
    pub stop: Stop,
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
        let (surveyed, model) = rayon::join(survey, || Model::new(&timeline));
        let (account, steps, window) = surveyed?;
        Ok(Self { timeline, remains, steps, window, account, model, stop: options.stop.clone() })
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
        })
    }

    pub(super) fn scene(&self) -> Scene<'_> {
        Scene { timeline: &self.timeline, remains: &self.remains, steps: self.steps.as_deref(), window: &self.window }
    }
}
