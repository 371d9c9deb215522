//! The explorer's lanes: for each thread its ranges, its sampled functions and its calls, and then the streams.

use serde::Serialize;
use unstall_ingest::Class;

use super::stretch::Kind;
use crate::base::{ById, Span, StreamId, ThreadId};
use crate::report;
use crate::summary::overview::{Slices, assign};
use crate::timeline::Timeline;

const THREADS: usize = 12;
const STREAMS: usize = 24;
/// Ranges that nest deeper are left out.
pub(super) const DEPTH: u8 = 8;
const SLICES: usize = 1500;
/// How many lanes before that of a thread's calls these two lie.
pub(super) const RANGES: usize = 2;
pub(super) const FUNCTIONS: usize = 1;

#[derive(Clone, Debug, Serialize)]
pub struct Lane {
    label: String,
    is_gpu: bool,
    /// Nested ranges take several.
    rows: u8,
    /// As in [`report::Activity`], but empty if all are 0.
    working: Vec<u8>,
    other: Vec<u8>,
}

impl Lane {
    fn new(label: String, is_gpu: bool) -> Self {
        Self { label, is_gpu, rows: 1, working: Vec::new(), other: Vec::new() }
    }
}

pub(super) struct Lanes {
    pub list: Vec<Lane>,
    /// The lane of each thread's calls.
    pub threads: ById<ThreadId, usize>,
    pub streams: ById<StreamId, usize>,
    /// How many ranges lie around each.
    pub depths: Vec<u8>,
}

impl Lanes {
    pub(super) fn new(timeline: &Timeline) -> Self {
        let mut by_thread = timeline.call_census.by_thread.map(|made| made.map_or(0, |made| made.count.into()));
        timeline.ranges().for_each(|range| by_thread[range.thread] += 1);
        let by_stream = &timeline.work_census.loads;
        let (mut hosts, mut gpus) = (Vec::new(), Vec::new());
        let (tid, key) = (|thread: ThreadId| timeline.threads[thread].tid, |stream| timeline.stream_key(stream));
        let threads = assign(&by_thread, THREADS, tid, |thread| timeline.thread_name(thread), false, &mut hosts);
        let streams = assign(by_stream, STREAMS, key, |stream| timeline.stream_label(stream), true, &mut gpus);
        let (threads, streams) = (threads.map(|at| 3 * at + RANGES), streams.map(|at| 3 * hosts.len() + at));
        let labels = hosts
            .into_iter()
            .flat_map(|lane| [format!("ranges of {}", lane.label), format!("functions of {}", lane.label), lane.label]);
        let hosts = labels.map(|label| Lane::new(label, false));
        let mut list: Vec<Lane> = hosts.chain(gpus.into_iter().map(|lane| Lane::new(lane.label, true))).collect();

        let mut open: Vec<Vec<i64>> = vec![Vec::new(); list.len()];
        let depth = |range: crate::timeline::Range| {
            let lane = threads[range.thread] - RANGES;
            let ends = &mut open[lane];
            while ends.pop_if(|end| *end <= range.span.start).is_some() {}
            let depth = ends.len() as u8;
            ends.extend((depth < DEPTH).then_some(range.span.end));
            list[lane].rows = list[lane].rows.max(ends.len() as u8);
            depth
        };
        let depths = timeline.ranges().map(depth).collect();
        Self { list, threads, streams, depths }
    }

    /// Gives each lane its density.
    pub(super) fn measure(&mut self, timeline: &Timeline, extent: Span) {
        let mut slices = vec![[Slices::new(extent, SLICES), Slices::new(extent, SLICES)]; self.list.len()];
        let first_gpu = self.list.partition_point(|lane| !lane.is_gpu);
        let (hosts, gpus) = slices.split_at_mut(first_gpu);
        let calls = || {
            for (id, call) in timeline.calls.entries().filter(|(_, call)| call.class != Class::Unrecorded) {
                let is_wait = Kind::of_call(timeline, id) == Kind::Wait;
                hosts[self.threads[call.thread]][usize::from(is_wait)].add(call.span, 1.0);
            }
        };
        let work = || {
            for (id, op) in timeline.ops.entries() {
                let is_copy = Kind::of_op(timeline, id) == Kind::Copy;
                gpus[self.streams[op.stream] - first_gpu][usize::from(is_copy)].add(op.span, 1.0);
            }
        };
        rayon::join(calls, work);
        let series = |slices: Slices| Some(slices.percentages()).filter(|all| all.iter().any(|&each| each > 0));
        for (lane, both) in self.list.iter_mut().zip(slices) {
            [lane.working, lane.other] = both.map(|slices| series(slices).unwrap_or_default());
        }
    }

    /// The lane of that name, which is added at the end if it is new.
    pub(super) fn named(&mut self, wanted: &report::Lane) -> usize {
        self.list.iter().position(|lane| lane.label == wanted.label).unwrap_or_else(|| {
            self.list.push(Lane::new(wanted.label.clone(), wanted.is_gpu));
            self.list.len() - 1
        })
    }
}
