//! A burst is a thread's run of calls that only queue work, with no wait and no long pause among them.

use unstall_ingest::{Class, Kind};

use super::{Timeline, Trigger};
use crate::base::{CallId, Ids, LONG_GAP, OpId};

#[derive(Clone, Copy)]
pub(crate) struct Burst {
    pub first: CallId,
    pub calls: u32,
    /// How many of them issued work, and how often the GPU then had nothing queued.
    pub launches: u32,
    pub found_gpu_idle: u32,
}

impl Timeline {
    /// Whether a copy takes less time than the GPU needs to begin it.
    fn is_mostly_gap(&self, op: OpId) -> bool {
        let gap = || self.ops[op].span.start - self.end_of(self.ops[op].after);
        self.shape(op).kind == Kind::Copy && self.ops[op].cause == Trigger::Stream && self.duration(op) < gap()
    }

    /// Those of more than one call, by their first.
    pub(crate) fn bursts(&self, calls: Ids<CallId>) -> Vec<Burst> {
        let (is_pooled, mut ended) = (self.strands_span_threads(), Vec::new());
        // For each strand: the open burst, and when its last call returned.
        let mut open = self.each_strand_with(None::<(Burst, i64)>);
        let mut end = |open: &mut Option<(Burst, i64)>| {
            ended.extend(open.take().map(|(burst, _)| burst).filter(|burst| burst.calls > 1));
        };
        for id in calls.iter() {
            let call = &self.calls[id];
            let open = &mut open[self.strand(id)];
            let queues = match call.class {
                Class::Launch | Class::AsyncCopy | Class::Memset => call.op.is_some(),
                // XLA puts further calls between its launches.
                Class::GraphLaunch | Class::HostFunction | Class::Other => is_pooled,
                class => matches!(class, Class::Record | Class::WaitEvent),
            };
            // A launch that takes long pays for something else, such as its kernel's first use.
            let belongs = queues && call.wait.is_none() && !call.loads && call.span.length() <= LONG_GAP;
            if !belongs || open.is_some_and(|(_, last)| call.span.start - last > self.framework.longest_dispatch) {
                end(open);
            }
            if belongs {
                let (burst, last) =
                    open.get_or_insert((Burst { first: id, calls: 0, launches: 0, found_gpu_idle: 0 }, 0));
                burst.calls += 1;
                burst.launches += u32::from(call.op.is_some());
                burst.found_gpu_idle += u32::from(
                    call.op.is_some_and(|op| self.ops[op].cause == Trigger::Launch || self.is_mostly_gap(op)),
                );
                *last = call.span.end;
            }
        }
        open.iter_mut().for_each(end);
        ended.sort_by_key(|burst| burst.first);
        ended
    }

    pub(crate) fn calls_of_burst(&self, first: CallId, count: usize) -> Vec<CallId> {
        let mut calls = Vec::with_capacity(count);
        if self.strands_span_threads() {
            let later = self.calls.ids().starting_at(first).iter();
            calls.extend(later.filter(|&call| self.process(call) == self.process(first)).take(count));
        } else {
            calls.extend([first].into_iter().chain(self.calls_after(first)).take(count));
        }
        calls
    }
}

#[cfg(test)]
mod tests {
    use crate::base::Id;
    use crate::testing::once;

    #[test]
    fn a_wait_or_a_long_pause_ends_a_burst() {
        let timeline = once(|t| {
            t.times(3, |t| t.launch("a", 2)).sync().launch("alone", 2).host(5000).times(2, |t| t.launch("b", 500))
        })
        .timeline();
        let bursts = timeline.bursts(timeline.calls.ids());
        let found: Vec<_> =
            bursts.iter().map(|burst| (burst.first.index(), burst.calls, burst.found_gpu_idle)).collect();
        assert_eq!(found, [(0, 3, 3), (5, 2, 1)]);
    }
}
