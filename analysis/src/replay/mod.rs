//! Simulates host threads, streams and GPUs under a set of edits. It knows edits, not rules.
//!
//! What the host and the GPU *did* is kept from the recording: the pauses between calls, the cost of calls that
//! do not block, and each kernel's work. Every *wait* is computed anew.

mod costs;
mod edit;
mod gpu;
mod host;
mod model;
mod sim;
mod times;

use crate::window::Window;
pub(crate) use costs::Samples;
pub(crate) use edit::{Edit, Split};
pub(crate) use model::Model;
pub(crate) use times::Times;

impl Model {
    /// Replays a window. Edits apply only inside it.
    pub(crate) fn replay<'e>(&self, window: &Window, edits: impl IntoIterator<Item = &'e Edit>) -> Times {
        let calls = self.with_those_alive_at(window.span.start, window.calls);
        sim::run(self, window.span.start, &edit::Plan::new(self, calls, window.calls, edits))
    }
}
