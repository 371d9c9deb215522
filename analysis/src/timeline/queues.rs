//! Which streams share a hardware queue.
//!
//! A context hands its queues to streams in turn, as each first launches a kernel, and a kernel cannot start
//! before the one ahead of it in the queue has started. The export does not record this, so it is believed only
//! for a context whose recording never contradicts it.

use rustc_hash::{FxHashMap, FxHashSet};
use unstall_ingest::Kind;

use super::{CLOCK_SLACK, Timeline};
use crate::base::{ById, ContextId, StreamId};

const DEFAULT_CONNECTIONS: u32 = 8;

#[derive(Default)]
pub(crate) struct Queues {
    pub connections: u32,
    /// Each stream's place in its context's order of first use; none where no sharing is believed.
    turns: ById<StreamId, Option<u32>>,
}

impl Queues {
    pub(super) fn infer(timeline: &Timeline) -> Self {
        let connections = timeline.capture.connections.unwrap_or(DEFAULT_CONNECTIONS);
        let mut turns = timeline.streams.each_with(None);
        if timeline.streams.len() <= connections as usize {
            return Self { connections, turns };
        }
        let (mut used, mut contradicted) = (FxHashMap::<ContextId, u32>::default(), FxHashSet::default());
        let mut last_starts = FxHashMap::default();
        let launches = timeline.calls.iter().filter_map(|call| call.op.zip(call.stream));
        for (op, stream) in launches.filter(|&(op, _)| timeline.shape(op).kind == Kind::Kernel) {
            let (context, start) = (timeline.streams[stream].context, timeline.ops[op].span.start);
            let turn = *turns[stream].get_or_insert_with(|| {
                let used = used.entry(context).or_default();
                std::mem::replace(used, *used + 1)
            });
            let ahead = last_starts.insert((context, turn % connections), (stream, start));
            if ahead.is_some_and(|(other, started)| other != stream && started > start + CLOCK_SLACK) {
                contradicted.insert(context);
            }
        }
        for (turn, stream) in turns.iter_mut().zip(timeline.streams.iter()) {
            *turn = turn.filter(|_| !contradicted.contains(&stream.context) && used[&stream.context] > connections);
        }
        Self { connections, turns }
    }

    pub(crate) fn are_shared(&self) -> bool {
        self.turns.iter().any(Option::is_some)
    }

    /// A stream's queue within its context, given so many connections.
    pub(crate) fn of(&self, stream: StreamId, connections: u32) -> Option<u32> {
        self.turns[stream].map(|turn| turn % connections)
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::rounds;

    #[test]
    fn streams_get_their_queues_in_the_order_of_first_use() {
        let timeline =
            rounds(3, |t, n| t.with(|trace| trace.capture.connections = Some(2)).on(3 - n).launch("step", 5))
                .timeline();
        let queues: Vec<_> = timeline.streams.ids().iter().map(|stream| timeline.queues.of(stream, 2)).collect();
        assert_eq!(queues, [None, Some(0), Some(1), Some(0)]);
    }
}
