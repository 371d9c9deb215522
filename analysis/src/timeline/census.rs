//! Small facts about all calls and all work. Each spares several rules a pass over millions of rows.

use unstall_ingest::{Class, Kind};

use super::Timeline;
use crate::base::{ById, CallId, Id, Ids, OpId, ShapeId, StreamId, ThreadId};

/// A thread's calls.
#[derive(Clone, Copy)]
pub(crate) struct Made {
    pub first: CallId,
    pub last: CallId,
    pub count: u32,
}

#[derive(Default)]
pub(crate) struct CallCensus {
    pub by_thread: ById<ThreadId, Option<Made>>,
    /// In order.
    others: Vec<CallId>,
}

impl CallCensus {
    pub(super) fn take(timeline: &Timeline) -> Self {
        let (mut by_thread, mut others) = (timeline.threads.each_with(None), Vec::new());
        let is_kernel = timeline.shapes.map(|shape| shape.kind == Kind::Kernel);
        for (id, call) in timeline.calls.entries() {
            let made = by_thread[call.thread].get_or_insert(Made { first: id, last: id, count: 0 });
            (made.last, made.count) = (id, made.count + 1);
            let runs_kernel = call.op.is_some_and(|op| is_kernel[timeline.ops[op].shape]);
            if !(runs_kernel && call.class == Class::Launch && call.status == 0) {
                others.push(id);
            }
        }
        Self { by_thread, others }
    }
}

#[derive(Default)]
pub(crate) struct WorkCensus {
    /// The time of each stream's work, and a nanosecond for each piece, so that only an unused stream has 0.
    pub loads: ById<StreamId, i64>,
    pub first_of_shape: ById<ShapeId, Option<OpId>>,
}

impl WorkCensus {
    pub(super) fn take(ops: &ById<OpId, super::Op>, streams: usize, shapes: usize) -> Self {
        let mut census = Self { loads: vec![0; streams].into(), first_of_shape: vec![None; shapes].into() };
        for (id, op) in ops.entries() {
            census.loads[op.stream] += op.span.length() + 1;
            census.first_of_shape[op.shape].get_or_insert(id);
        }
        census
    }
}

impl Timeline {
    /// All of these calls but the successful launches of one kernel, which are most of a large trace.
    pub(crate) fn other_calls(&self, among: Ids<CallId>) -> impl Iterator<Item = CallId> + Clone {
        among.within(&self.call_census.others).iter().copied()
    }

    /// The threads that may have made one of these calls.
    pub(crate) fn threads_during(&self, calls: Ids<CallId>) -> usize {
        let (threads, indexes) = (self.call_census.by_thread.iter().flatten(), calls.indexes());
        threads.filter(|made| made.first.index() < indexes.end && made.last.index() >= indexes.start).count()
    }

    /// The streams that have work.
    pub(crate) fn used_streams(&self) -> impl Iterator<Item = &super::Stream> {
        self.streams.entries().filter(|&(id, _)| self.work_census.loads[id] > 0).map(|(_, stream)| stream)
    }
}

#[cfg(test)]
mod tests {
    use unstall_ingest::Direction::Upload;

    use super::Class;
    use crate::testing::once;

    #[test]
    fn only_plain_launches_are_left_out_of_the_other_calls() {
        let timeline = once(|t| t.launch("a", 10).copy_async(Upload, 1 << 20, 50).launch("b", 10).sync()).timeline();
        let others = timeline.other_calls(timeline.calls.ids()).map(|call| timeline.calls[call].class);
        assert_eq!(others.collect::<Vec<_>>(), [Class::AsyncCopy, Class::StreamSync]);
        assert_eq!(timeline.work_census.loads.iter().sum::<i64>(), 70_000 + 3);
        assert_eq!(timeline.threads_during(timeline.calls.ids()), 1);
    }
}
