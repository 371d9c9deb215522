//! Simulates host threads, streams and GPUs under a set of edits. It knows edits, not rules.
//!
//! What the host and the GPU *did* is kept from the recording: the pauses between calls, the cost of calls that
//! do not block, and each kernel's work. Every *wait* is computed anew.

mod costs;
mod edit;
mod gpu;
mod graph;
mod host;
mod sim;

use unstall_ingest::NONE;

use crate::intervals::Span;
use crate::timeline::Timeline;
use crate::window::Window;
pub(crate) use costs::{Costs, Samples};
pub(crate) use edit::{Edit, Split};
pub(crate) use graph::Graph;

/// When each call and its work happened in one replay. What lies outside the replayed window is as recorded.
pub(crate) struct Times<'a> {
    timeline: &'a Timeline,
    /// The row of the first simulated call.
    first: u32,
    host: Vec<Span>,
    gpu: Vec<Span>,
}

impl Times<'_> {
    pub(crate) fn call(&self, call: u32) -> Span {
        self.host.get(call.wrapping_sub(self.first) as usize).copied().unwrap_or_else(|| self.timeline.call_span(call))
    }

    /// All of a call's work, from its first start to its last end.
    fn work(&self, call: u32) -> Span {
        let recorded = || self.timeline.work_span(call).unwrap_or_else(|| self.timeline.call_span(call));
        self.gpu.get(call.wrapping_sub(self.first) as usize).copied().unwrap_or_else(recorded)
    }

    /// None for work that the replay did not place: a page migration, or work issued after the window.
    pub(crate) fn op(&self, op: u32) -> Option<Span> {
        let call = self.timeline.call_of(op).filter(|&call| call < self.first + self.host.len() as u32)?;
        let (start, end) = self.work(call);
        if !self.timeline.rare.last_op.contains_key(&call) {
            return Some((start, end));
        }
        // The nodes of a graph keep their places within it.
        let (from, to) = self.timeline.work_span(call)?;
        let place =
            |time: i64| start + ((time - from) as f64 * (end - start) as f64 / (to - from).max(1) as f64) as i64;
        let (own_start, own_end) = self.timeline.op_span(op);
        Some((place(own_start), place(own_end)))
    }

    /// How long the window lasted.
    pub(crate) fn length(&self, window: &Window) -> i64 {
        let (timeline, calls) = (self.timeline, self.first..self.first + self.host.len() as u32);
        let (mut recorded, mut replayed) = (window.from, window.from);
        for call in calls.clone() {
            if let Some((_, end)) =
                timeline.work_span(call).filter(|&(start, end)| start < window.to && end > window.from)
            {
                recorded = recorded.max(end.min(window.to));
                replayed = replayed.max(self.work(call).1 - (end - window.to).max(0));
            }
        }
        // What follows the last work is the host's, or is not replayed, and keeps its length.
        let end = match window.closing {
            None => replayed + window.to - recorded,
            Some((thread, closed)) => {
                let process = timeline.trace.threads[thread as usize].process;
                let returned = |&call: &u32| timeline.process(call) == process && timeline.call_span(call).1 <= closed;
                let last = calls
                    .rev()
                    .filter(returned)
                    .take(256)
                    .max_by_key(|&call| timeline.call_span(call).1)
                    .unwrap_or(NONE);
                replayed.max(if last == NONE {
                    closed
                } else {
                    self.call(last).1 + closed - timeline.call_span(last).1
                })
            }
        };
        (end - window.from).max(0)
    }
}

impl<'a> Graph<'a> {
    /// Replays a window. Edits apply only inside it.
    pub(crate) fn replay<'e>(&self, window: &Window, edits: impl IntoIterator<Item = &'e Edit>) -> Times<'a> {
        let calls = self.first_alive_at(window.from).min(window.calls.start)..window.calls.end;
        sim::run(self, window.from, &edit::Plan::new(self, calls, window.calls.start, edits))
    }
}
