//! The lanes of a picture: threads, streams, and the streams that a fix would add.

use crate::base::{OpId, StreamId, ThreadId};
use crate::replay::{Edit, Split};
use crate::report::Lane;
use crate::timeline::Timeline;

/// Ordered as they are drawn.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Track {
    Thread {
        tid: u32,
        thread: ThreadId,
    },
    /// `part` tells apart the streams that a fix splits it into.
    Stream {
        key: (u32, u32, u32),
        stream: StreamId,
        part: Part,
    },
    UnknownStream,
    Queue,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Part {
    Whole,
    Uploads,
    Downloads,
    Thread(u32),
}

impl Track {
    pub(crate) fn thread(timeline: &Timeline, thread: ThreadId) -> Self {
        Self::Thread { tid: timeline.threads[thread].tid, thread }
    }

    pub(crate) fn stream(timeline: &Timeline, stream: StreamId, part: Part) -> Self {
        Self::Stream { key: timeline.stream_key(stream), stream, part }
    }

    pub(crate) fn of_op(timeline: &Timeline, op: OpId, edits: &[&Edit]) -> Self {
        let stream = timeline.ops[op].stream;
        let split = edits.iter().find_map(|edit| {
            if let Edit::Split(split, how) = edit { (*split == stream).then_some(*how) } else { None }
        });
        let part = match (split, timeline.shape(op).direction) {
            (Some(Split::Copies), unstall_ingest::Direction::Upload) => Part::Uploads,
            (Some(Split::Copies), unstall_ingest::Direction::Download) => Part::Downloads,
            (Some(Split::Threads), _) => timeline.ops[op]
                .call
                .map_or(Part::Whole, |call| Part::Thread(timeline.threads[timeline.calls[call].thread].tid)),
            _ => Part::Whole,
        };
        Self::stream(timeline, stream, part)
    }

    pub(crate) fn lane(self, timeline: &Timeline) -> Lane {
        let label = match self {
            Self::Thread { thread, .. } => timeline.thread_name(thread),
            Self::Stream { stream, part: Part::Whole, .. } => timeline.stream_label(stream),
            Self::Stream { part: Part::Uploads, .. } => "new upload stream".to_owned(),
            Self::Stream { part: Part::Downloads, .. } => "new download stream".to_owned(),
            Self::Stream { part: Part::Thread(tid), .. } => format!("new stream of {tid}"),
            Self::UnknownStream => "its stream".to_owned(),
            Self::Queue => "queued behind it".to_owned(),
        };
        Lane { label, is_gpu: !matches!(self, Self::Thread { .. }) }
    }
}
