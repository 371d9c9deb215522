//! What streams, contexts and threads hold at one point of the calls' order.

use std::collections::VecDeque;

use rustc_hash::{FxHashMap, FxHashSet};
use unstall_ingest::StreamKind;

use crate::base::{ById, CallId, ContextId, OpId, ProcessId, ShapeId, StreamId, ThreadId};
use crate::timeline::draft::Draft;

/// Of some set of work, the piece that ends last. None if the set is empty.
pub(super) type Last = Option<OpId>;

#[derive(Clone, Copy)]
pub(super) struct EventWait {
    pub call: CallId,
    /// What the event was recorded behind.
    pub work: Last,
}

#[derive(Clone, Default)]
pub(super) struct StreamState {
    pub tail: Last,
    /// Since the last work.
    pub waits: Vec<EventWait>,
    /// It waits for an event whose record is not known.
    pub guessing: bool,
    pub host_function: Option<CallId>,
    /// When each queued piece of work ends.
    pub queued: VecDeque<i64>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct ContextState {
    pub all: Last,
    pub default: Last,
    pub blocking: Last,
    /// It was given work since it was last drained.
    pub unsynced: bool,
}

#[derive(Clone, Copy, Default)]
pub(super) struct ThreadState {
    /// The stream that it last gave work to, and the one that it last named at all.
    pub stream: Option<StreamId>,
    pub touched: Option<StreamId>,
    /// Its last event record that the export says nothing about.
    pub record: Option<CallId>,
}

pub(super) struct Follower<'a> {
    pub draft: &'a mut Draft,
    pub streams: ById<StreamId, StreamState>,
    pub contexts: ById<ContextId, ContextState>,
    pub owned: ById<ProcessId, Vec<ContextId>>,
    pub threads: ById<ThreadId, ThreadState>,
    /// By process and event: its last record's call and number.
    pub events: FxHashMap<(ProcessId, Option<u32>), (CallId, u32)>,
    /// By a record's call: the work that it follows.
    pub recorded: FxHashMap<CallId, Last>,
    /// By context and hardware queue: the last kernel.
    pub queue_tails: FxHashMap<(ContextId, u32), OpId>,
    /// The full names of the kernels that have been launched.
    pub launched: FxHashSet<(ContextId, String)>,
    pub seen_shapes: ById<ShapeId, bool>,
    /// Whether this export marks the launches that load their kernel.
    pub marks_loads: bool,
    pub launches_block: ById<ProcessId, bool>,
}

impl<'a> Follower<'a> {
    pub(super) fn new(draft: &'a mut Draft, launches_block: ById<ProcessId, bool>) -> Self {
        let mut owned = draft.processes.each_with(Vec::new());
        for stream in draft.streams.iter() {
            if !owned[stream.process].contains(&stream.context) {
                owned[stream.process].push(stream.context);
            }
        }
        Self {
            streams: draft.streams.each_with(StreamState::default()),
            // Every context has a stream, so there are no more of them.
            contexts: vec![ContextState::default(); draft.streams.len()].into(),
            owned,
            threads: draft.threads.each_with(ThreadState::default()),
            events: FxHashMap::default(),
            recorded: FxHashMap::default(),
            queue_tails: FxHashMap::default(),
            launched: FxHashSet::default(),
            seen_shapes: draft.shapes.each_with(false),
            marks_loads: draft.calls.iter().any(|call| call.loads),
            launches_block,
            draft,
        }
    }

    pub(super) fn named_stream(&self, call: CallId) -> Option<StreamId> {
        Some(self.draft.target_of(call)?.stream).filter(|&stream| self.draft.streams[stream].number.is_some())
    }

    /// The record that a wait or a sync names, if that is known. It is none for an event that was never recorded.
    pub(super) fn record_of(&self, call: CallId) -> Option<Option<CallId>> {
        let target = self.draft.target_of(call)?;
        if target.record == 0 {
            return Some(None);
        }
        let &(record, number) = self.events.get(&(self.draft.process(call), target.event))?;
        (number == target.record).then_some(Some(record))
    }

    /// The work that the legacy default stream puts ahead of a stream's next.
    pub(super) fn fence(&self, stream: StreamId) -> Last {
        let stream = &self.draft.streams[stream];
        match stream.kind {
            StreamKind::Default => self.contexts[stream.context].blocking,
            StreamKind::Blocking => self.contexts[stream.context].default,
            _ => None,
        }
    }

    /// The work that must end before a stream is idle.
    pub(super) fn position(&self, stream: StreamId) -> Last {
        let state = &self.streams[stream];
        let fence = (self.draft.streams[stream].kind == StreamKind::Default).then(|| self.fence(stream));
        state.waits.iter().map(|wait| wait.work).chain(fence).fold(state.tail, |a, b| self.draft.later(a, b))
    }
}
