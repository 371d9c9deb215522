//! Gives rows to the work of a process whose GPU times were not recorded, so that its steps can be found.

use super::pending::{Issued, Outstanding};
use super::shared::Shared;
use crate::builder::{Call, Op};

/// A stream's queue holds about half so many launches, so that the work before them has ended.
const QUEUE: usize = 2048;
const NOT_READY: u32 = 600;
/// The errors of a kernel that crashed lie here.
const CRASHES: std::ops::Range<u32> = 700..800;
/// A thread that polls asks at least so often.
const POLL: i64 = 1_000_000_000;
/// A wait that finds the GPU idle takes less.
const IDLE_WAIT: i64 = 20_000;

#[derive(Default)]
pub(super) struct Untimed {
    work: Vec<(Issued, i64, i64)>,
    /// The last call that failed or found the GPU busy, if no wait has succeeded since.
    refused: Option<Call>,
}

impl Untimed {
    pub(super) fn issue(&mut self, work: Issued, call: Call) {
        self.work.push((work, call.end, call.end + 1));
    }

    /// For every call, before its own work is issued. A download into pageable memory waits too.
    pub(super) fn note(&mut self, call: Call, waits: bool, is_download: bool) {
        self.refused = if call.status == 0 { self.refused.filter(|_| !waits) } else { Some(call) };
        let has_waited = (waits || is_download) && call.status != NOT_READY && call.end - call.start > IDLE_WAIT;
        if let Some((.., end)) = self.work.last_mut().filter(|_| has_waited) {
            *end = (call.end - IDLE_WAIT / 4).max(*end);
        }
    }

    pub(super) fn len(&self) -> usize {
        self.work.len()
    }

    /// A program need not wait for its last work. So that is unfinished only if, at the `end`, the program is in a call,
    /// polls, or has crashed.
    pub(super) fn finish(self, shared: &mut Shared, outstanding: &mut Outstanding, is_in_call: bool, end: i64) {
        let polls = |call: Call| call.status == NOT_READY && end - call.end < POLL;
        let is_held = is_in_call || self.refused.is_some_and(|call| polls(call) || CRASHES.contains(&call.status));
        let mut queued = rustc_hash::FxHashMap::<u32, usize>::default();
        for (work, ..) in self.work.iter().rev() {
            let behind = queued.entry(work.stream).and_modify(|behind| *behind += 1).or_default();
            if *behind == if is_held { QUEUE } else { 0 } {
                outstanding.has_ended(work.stream, work.correlation);
            }
        }
        for (work, start, end) in self.work.into_iter().filter(|(work, ..)| outstanding.covers(work)) {
            let shape = shared.shape(work.shape);
            shared.trace.work.push(Op { start, end, stream: work.stream, correlation: work.correlation, shape });
        }
    }
}
