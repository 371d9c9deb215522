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
mod unprofiled;

use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::steps::Window;
use times::Instants;

pub(crate) use costs::Samples;
pub(crate) use edit::{Edit, Split, Trim};
pub(crate) use model::Model;
pub(crate) use times::Times;

impl Model {
    /// Replays a window. Edits apply only inside it.
    pub(crate) fn replay<'e>(&self, window: &Window, edits: impl IntoIterator<Item = &'e Edit>) -> Times {
        Replayer::new(self, window).times(edits)
    }
}

/// Replays one window again and again, in the same memory.
pub(crate) struct Replayer<'a> {
    model: &'a Model,
    window: &'a Window,
    spare: Mutex<Vec<Vec<Instants>>>,
}

impl<'a> Replayer<'a> {
    pub(crate) fn new(model: &'a Model, window: &'a Window) -> Self {
        Self { model, window, spare: Mutex::default() }
    }

    fn spare(&self) -> MutexGuard<'_, Vec<Vec<Instants>>> {
        self.spare.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn run<'e>(&self, edits: impl IntoIterator<Item = &'e Edit>, has_starts: bool) -> Times {
        let (model, window, memory) = (self.model, self.window, self.spare().pop().unwrap_or_default());
        let calls = model.with_those_alive_at(window.span.start, window.calls);
        let times = Times::new(&model.timeline, calls, memory, has_starts);
        sim::run(model, window.span.start, &edit::Plan::new(model, calls, window.calls, edits), times)
    }

    pub(crate) fn times<'e>(&self, edits: impl IntoIterator<Item = &'e Edit>) -> Times {
        self.run(edits, true)
    }

    pub(crate) fn length<'e>(&self, edits: impl IntoIterator<Item = &'e Edit>) -> i64 {
        // Only a kernel in a shared hardware queue waits for a start.
        let times = self.run(edits, self.model.timeline.queues.are_shared());
        let length = times.length(self.window);
        self.spare().push(times.ends);
        length
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use unstall_ingest::Direction::Upload;

    use super::*;
    use crate::Selection;
    use crate::base::{CallId, Id};
    use crate::testing::{Tiny, rounds};

    /// The replayed length in tenths of a millisecond: unchanged, and with an edit of all the calls.
    fn lengths(tiny: Tiny, edit: impl Fn(Vec<CallId>) -> Edit) -> [i64; 2] {
        let timeline = Arc::new(tiny.timeline());
        let (model, window) = (Model::new(&timeline), Window::select(&timeline, None, &Selection::Work).unwrap());
        [vec![], vec![edit(timeline.calls.ids().iter().collect())]]
            .map(|edits| (Replayer::new(&model, &window).length(&edits) + 50_000) / 100_000)
    }

    #[test]
    fn without_syncs_the_pauses_run_beside_the_kernels() {
        assert_eq!(lengths(rounds(6, |t, _| t.host(490).launch("step", 1000).sync()), Edit::Unblock), [85, 60]);
    }

    #[test]
    fn a_faster_kernel_shortens_the_waits_for_it() {
        let faster = |_| Edit::Speedup(vec![Id::new(0)], 2.0);
        assert_eq!(lengths(rounds(6, |t, _| t.host(490).launch("step", 1000).sync()), faster), [85, 55]);
    }

    #[test]
    fn in_a_graph_the_kernels_run_back_to_back() {
        let graph = |calls| Edit::Graph { calls, back_to_back: true };
        assert_eq!(lengths(rounds(1000, |t, _| t.launch("step", 2)), graph), [100, 20]);
    }

    #[test]
    fn copies_on_a_stream_of_their_own_run_beside_the_kernels() {
        let split = |_| Edit::Split(Id::new(0), Split::Copies);
        assert_eq!(lengths(rounds(6, |t, _| t.copy_async(Upload, 1 << 24, 500).launch("step", 1000)), split), [90, 65]);
    }

    #[test]
    fn kernels_share_the_gpu_only_while_it_has_room() {
        let in_turn = |blocks: u64| rounds(6, move |t, n| t.on(1 + n % 2).launch_grid("step", blocks, 1000).sync());
        assert_eq!([8, 800].map(|blocks| lengths(in_turn(blocks), Edit::Unblock)[1]), [30, 60]);
    }
}
