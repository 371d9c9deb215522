//! A strand is the calls that are one sequence to the program: those of a thread, or in JAX those of a whole process, as
//! XLA hands its copies, and other parts of one operation, to a pool of threads.

use super::Timeline;
use crate::base::{CallId, Id, Ids};
use crate::libraries::JAX;

impl Timeline {
    pub(super) fn strands_span_threads(&self) -> bool {
        self.framework == JAX
    }

    /// A state for each strand, by [`Self::strand`].
    pub(super) fn each_strand_with<T: Clone>(&self, state: T) -> Vec<T> {
        vec![state; self.threads.len().max(self.processes.len())]
    }

    pub(super) fn strand(&self, call: CallId) -> usize {
        if self.strands_span_threads() { self.process(call).index() } else { self.calls[call].thread.index() }
    }

    /// The calls of its strand before one, latest first.
    pub(super) fn strand_before(&self, call: CallId) -> impl Iterator<Item = CallId> {
        let earlier = move |&call: &CallId| match self.strands_span_threads() {
            true => Ids::new(0..call.index()).iter().rfind(|&other| self.process(other) == self.process(call)),
            false => self.calls[call].previous,
        };
        std::iter::successors(earlier(&call), earlier)
    }
}
