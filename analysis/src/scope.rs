//! What a rule is given beside its frames: the timeline, the window and the replay's model.

use std::sync::Arc;

use crate::breakdown::Breakdown;
use crate::replay::Model;
use crate::steps::Loop;
use crate::timeline::{Framework, Timeline};
use crate::window::Window;

pub(crate) struct Scope {
    pub timeline: Arc<Timeline>,
    pub steps: Option<Arc<Loop>>,
    pub window: Window,
    pub model: Model,
    pub breakdown: Breakdown,
    pub stop: crate::Stop,
}

impl Scope {
    /// Advice in the terms of the program's framework.
    pub(crate) fn advice(&self, cuda: &str, others: &[(Framework, &str)]) -> String {
        let own = others.iter().find(|(framework, _)| *framework == self.timeline.framework);
        own.map_or(cuda, |(_, text)| text).to_owned()
    }
}
