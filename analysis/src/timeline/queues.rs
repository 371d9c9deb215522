//! Which streams share a hardware queue.
//!
//! A context hands its queues to streams in turn, as each first launches a kernel, and a kernel cannot start
//! before the one ahead of it in the queue has started. The export does not record this, so it is believed only
//! for a context whose recording never contradicts it.

use rustc_hash::FxHashMap;
use unstall_ingest::{Kind, NONE};

use super::{CLOCK_SLACK, Draft};

const DEFAULT_CONNECTIONS: u32 = 8;

pub(crate) struct Queues {
    pub connections: u32,
    /// Each stream's place in its context's order of first use; [`NONE`] where no sharing is believed.
    turns: Vec<u32>,
}

impl Queues {
    pub(super) fn infer(draft: &Draft) -> Self {
        let streams = &draft.trace.streams;
        let mut queues = Self {
            connections: draft.trace.capture.connections.unwrap_or(DEFAULT_CONNECTIONS),
            turns: vec![NONE; streams.len()],
        };
        let (mut used, mut contradicted) = (vec![0; streams.len()], vec![false; streams.len()]);
        let mut last_starts = FxHashMap::default();
        for (&op, &stream) in draft.calls.op.iter().zip(&draft.calls.stream) {
            if op == NONE || draft.shape(op).kind != Kind::Kernel {
                continue;
            }
            let (context, turn) = (streams[stream as usize].context as usize, &mut queues.turns[stream as usize]);
            if *turn == NONE {
                *turn = used[context];
                used[context] += 1;
            }
            let start = draft.trace.work.start[op as usize];
            let ahead = last_starts.insert((context, *turn % queues.connections), (stream, start));
            contradicted[context] |=
                ahead.is_some_and(|(other, started)| other != stream && started > start + CLOCK_SLACK);
        }
        for (turn, stream) in queues.turns.iter_mut().zip(streams) {
            if contradicted[stream.context as usize] || used[stream.context as usize] <= queues.connections {
                *turn = NONE;
            }
        }
        queues
    }

    /// A stream's queue within its context, given so many connections.
    pub(crate) fn of(&self, stream: u32, connections: u32) -> Option<u32> {
        self.turns.get(stream as usize).filter(|&&turn| turn != NONE).map(|turn| turn % connections)
    }
}
