//! What comes before and after a pause of the host, which tells what the host was doing.

use unstall_ingest::{Class, Direction};

use super::Timeline;
use crate::base::{COMPILATION, CallId, LONG_GAP, SCALAR_BYTES, Span, StageId};
use crate::libraries::{Duty, is_autotuning};
use crate::timeline::Stage;

/// How many calls are searched for the copies that belong together.
const REACH: usize = 2000;

/// A pause of the host, in no CUDA call, during which a GPU was idle. One with several stages is one for each.
#[derive(Clone, Copy)]
pub(crate) struct Pause {
    /// The call that ended it.
    pub call: CallId,
    /// All of it, and for how much of that a GPU was idle, summed over the GPUs.
    pub span: Span,
    pub all_idle: i64,
    /// None if nothing shows what the host did.
    pub stage: Option<StageId>,
    /// The same two times, of this stage alone.
    pub length: i64,
    pub idle: i64,
}

impl Pause {
    /// One of which nothing is known yet.
    pub(crate) fn before(call: CallId, span: Span) -> Self {
        Self { call, span, all_idle: 0, stage: None, length: span.length(), idle: 0 }
    }
}

impl Timeline {
    /// A call and the next ones of its thread.
    fn calls_from(&self, call: CallId) -> impl Iterator<Item = CallId> {
        let (thread, later) = (self.calls[call].thread, self.calls.ids().starting_at(call));
        later.iter().take(REACH).filter(move |&other| self.calls[other].thread == thread)
    }

    /// The calls up to the first that issues any work but a copy in this direction.
    fn while_copying(&self, calls: impl Iterator<Item = CallId>, direction: Direction) -> impl Iterator<Item = CallId> {
        calls.take_while(move |&call| self.calls[call].op.is_none_or(|op| self.shape(op).direction == direction))
    }

    pub(crate) fn bytes_of(&self, calls: impl IntoIterator<Item = CallId>) -> u64 {
        calls.into_iter().filter_map(|call| self.calls[call].op).map(|op| self.shape(op).bytes).sum()
    }

    /// The bytes that the host uploads as the first thing after a pause.
    pub(crate) fn uploaded_after(&self, pause: &Pause) -> u64 {
        if pause.span.length() < LONG_GAP {
            return 0;
        }
        self.bytes_of(self.while_copying(self.calls_from(pause.call), Direction::Upload))
    }

    /// The downloads that come last before a pause, with the calls among them, latest first. There are none unless
    /// the program waits for them on purpose, which shows that it means to read them, and some are more than a scalar.
    pub(crate) fn fetched_before(&self, pause: &Pause) -> Vec<CallId> {
        if pause.span.length() < LONG_GAP {
            return Vec::new();
        }
        let before = self.strand_before(pause.call).take(REACH);
        let mut calls: Vec<CallId> = self.while_copying(before, Direction::Download).collect();
        // A wait outside CUDA begins before its copy is issued.
        let fetches = |&call: &CallId| self.calls[call].op.is_some() || self.calls[call].class == Class::OutsideWait;
        calls.truncate(calls.iter().rposition(fetches).map_or(0, |first| first + 1));
        let waits = |class: Class| class.is_sync() || matches!(class, Class::Copy | Class::OutsideWait | Class::Poll);
        let is_data = |&call: &CallId| self.bytes_of([call]) > SCALAR_BYTES;
        if calls.iter().any(|&call| waits(self.calls[call].class)) && calls.iter().any(is_data) {
            calls
        } else {
            Vec::new()
        }
    }

    /// Whether short CUDA calls fill much of a pause, as they do while a graph is captured.
    pub(crate) fn is_bookkeeping(&self, pause: &Pause) -> bool {
        let inside = self.bookkeeping_in(pause.span).iter().filter(|call| call.thread == self.calls[pause.call].thread);
        4 * inside.map(|call| i64::from(call.length)).sum::<i64>() > pause.span.length()
    }

    /// Whether a pause is long, and leads to a module load, to a kernel that has not run before, or to autotuning.
    pub(crate) fn compiles_in(&self, pause: &Pause) -> bool {
        if let Some(&Stage::Duty(duty)) = self.stage_of(pause) {
            return duty == Duty::Compiles;
        }
        if pause.all_idle < COMPILATION / 2 || pause.span.length() < COMPILATION {
            return false;
        }
        let is_work = |&call: &CallId| self.calls[call].op.is_some() || self.calls[call].class == Class::Module;
        let is_new =
            |call: CallId| self.calls[call].op.is_none_or(|op| self.calls[call].loads || self.is_first_run(op));
        // An autotuner fills its buffers first.
        let next_kernel = self.calls_from(pause.call).take(64).find_map(|call| self.launched(call));
        self.calls_from(pause.call).find(is_work).is_some_and(is_new)
            || next_kernel.is_some_and(|op| is_autotuning(self.shape(op)))
    }
}
