//! Which of a process's work had not ended when its log did.
//!
//! The last fetch of times lists that work. But a process that is killed makes none, and one that is stuck in a copy
//! cannot. Then it is all that was issued, has no times, and was not covered by a sync or followed by finished work.

use rustc_hash::FxHashMap;

use super::shared::{ShapeKey, Shared};
use crate::{NONE, Pending};

/// The list of issued work is cleared of what has ended once it has grown to this, and then at twice what is left.
const FIRST_SWEEP: usize = 1 << 16;

#[derive(Clone, Copy)]
pub(super) struct Issued {
    pub correlation: u32,
    /// CUPTI's number.
    pub context: u32,
    pub stream: u32,
    pub shape: ShapeKey,
}

/// Correlation ids grow with time, so one id says how far a stream or a context has come.
#[derive(Default)]
struct Progress {
    streams: FxHashMap<u32, u32>,
    contexts: FxHashMap<u32, u32>,
}

impl Progress {
    fn covers(&self, work: &Issued) -> bool {
        self.streams.get(&work.stream).max(self.contexts.get(&work.context)) >= Some(&work.correlation)
    }
}

#[derive(Default)]
pub(super) struct Outstanding {
    issued: Vec<Issued>,
    left_by_sweep: usize,
    last_context: u32,
    progress: Progress,
    unended: Vec<(u32, u32, ShapeKey)>,
    /// The stack of each kernel's first launch, by its name.
    pub origins: FxHashMap<u32, u32>,
}

impl Outstanding {
    pub(super) fn issue(&mut self, work: Issued) {
        if self.issued.len() >= FIRST_SWEEP.max(2 * self.left_by_sweep) {
            self.issued.retain(|work| !self.progress.covers(work));
            self.left_by_sweep = self.issued.len();
        }
        self.last_context = work.context;
        self.issued.push(work);
    }

    pub(super) fn context_of(&self, correlation: u32) -> u32 {
        let mut recent = self.issued.iter().rev().take(4096);
        recent.find(|work| work.correlation == correlation).map_or(self.last_context, |work| work.context)
    }

    /// All that was issued to a stream up to this call has ended.
    pub(super) fn has_ended(&mut self, stream: u32, correlation: u32) {
        let reached = self.progress.streams.entry(stream).or_default();
        *reached = correlation.max(*reached);
    }

    pub(super) fn drain(&mut self, context: u32, correlation: u32) {
        self.progress.contexts.insert(context, correlation);
    }

    pub(super) fn covers(&self, work: &Issued) -> bool {
        self.progress.covers(work)
    }

    pub(super) fn add_unended(&mut self, correlation: u32, stream: u32, shape: ShapeKey) {
        self.unended.push((correlation, stream, shape));
    }

    pub(super) fn finish(self, shared: &mut Shared, process: u32, has_all_times: bool) -> Vec<Pending> {
        let left = self.issued.iter().filter(|work| !self.progress.covers(work));
        let left = left.map(|work| (work.correlation, work.stream, work.shape));
        let listed = |(correlation, stream, key): (u32, u32, ShapeKey)| {
            let origin = if let ShapeKey::Kernel { name, .. } = key { self.origins.get(&name).copied() } else { None };
            Pending { process, correlation, stream, shape: shared.shape(key), origin: origin.unwrap_or(NONE) }
        };
        if has_all_times { self.unended.iter().copied().map(listed).collect() } else { left.map(listed).collect() }
    }
}
