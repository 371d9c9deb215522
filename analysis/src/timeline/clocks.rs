//! Whether the host's and the GPU's clocks agree.

use unstall_ingest::Class;

use super::Timeline;
use crate::base::distinct;

/// Rows that contradict each other in time.
pub(crate) struct Skew {
    pub count: usize,
    /// Their median.
    pub by: i64,
    /// Work starts before its launch; else a device sync returns before the work that it waits for ends.
    pub is_early: bool,
}

impl Timeline {
    /// Set if a fifth of the launches, or of the device syncs, are off by more than `slack`.
    pub(crate) fn skew(&self, slack: i64) -> Option<Skew> {
        let judge = |gaps: &mut dyn Iterator<Item = i64>, is_early: bool| {
            let mut all = 0;
            let mut wide: Vec<i64> = gaps.inspect(|_| all += 1).filter(|&gap| gap > slack).collect();
            wide.sort_unstable();
            (5 * wide.len() > all).then(|| Skew { count: wide.len(), by: wide[wide.len() / 2], is_early })
        };
        let mut early = self.ops.iter().filter_map(|op| Some(self.calls[op.call?].span.start - op.span.start));
        // With several contexts, a trace need not say which one a sync drains.
        let has_one_context = distinct(self.streams.iter().map(|stream| stream.context)).len() == 1;
        let mut queued = (i64::MIN, i64::MIN);
        let mut late = self.calls.entries().filter(|_| has_one_context).filter_map(|(id, call)| {
            queued = queued.max((self.end_of(self.last_op(id)), call.span.end));
            let (work_end, issued) = queued;
            let covers = call.class == Class::DeviceSync && call.status == 0 && issued <= call.span.start;
            // Only the first sync behind some work tells anything of it.
            (covers && work_end > super::Span::ALL.start).then(|| {
                queued = (i64::MIN, i64::MIN);
                work_end - call.span.end
            })
        });
        judge(&mut early, true).or_else(|| judge(&mut late, false))
    }
}
