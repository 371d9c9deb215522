//! The small delays of one machine, measured in its trace: launch latency, gaps between work, wake-up time.

use unstall_ingest::{Class, Direction, Kind};

use crate::base::{CallId, Id, OpId};
use crate::timeline::{Block, CLOCK_SLACK, Timeline, Trigger, Wait};

/// With fewer samples than this, one odd sample would decide, so a default is used.
const MIN_SAMPLES: usize = 5;
/// More than this many calls are sampled, and not all visited.
const SAMPLED_CALLS: usize = 100_000;
/// Launches block at this many outstanding pieces of work on an H100 or H200.
const QUEUE_DEPTH: usize = 1022;
pub(super) const KINDS: usize = 4;

/// Kernels and graphs, copies to or from the host, and the rest start in different ways.
pub(super) fn kind_of(timeline: &Timeline, op: OpId) -> usize {
    let shape = timeline.shape(op);
    match (shape.kind, shape.direction) {
        (Kind::Kernel, _) => 0,
        (Kind::Graph, _) => 1,
        (_, Direction::Upload | Direction::Download) => 2,
        _ => 3,
    }
}

/// Measured delays, in nanoseconds. Arrays go by [`kind_of`].
#[derive(Default)]
pub(crate) struct Samples {
    /// How long a call takes that issues work and does not block.
    pub issue: [Vec<i64>; KINDS],
    /// From such a call's return to the start of its work on an idle stream. It can be negative.
    pub latency: [Vec<i64>; KINDS],
    /// From a blocking call's start to the start of its work on an idle stream.
    pub lead: [Vec<i64>; KINDS],
    /// From the end of one piece of work to the start of the next that was queued behind it.
    pub gap: [[Vec<i64>; KINDS]; KINDS],
    /// The same across streams.
    pub handover: [Vec<i64>; KINDS],
    /// From the end of the awaited work to a sync's return, and to the return of a call that waits for its own work.
    pub wake: Vec<i64>,
    pub own_wake: Vec<i64>,
    /// How long a sync takes that has nothing to wait for.
    pub idle_sync: Vec<i64>,
}

impl Samples {
    pub(crate) fn measure(timeline: &Timeline) -> Self {
        let mut samples = Self::default();
        // In runs, so that no period of the program can hide from the sampling.
        let stride = timeline.calls.len().div_ceil(SAMPLED_CALLS).max(1);
        for (id, call) in timeline.calls.entries().filter(|(id, _)| (id.index() / 1000).is_multiple_of(stride)) {
            timeline.wait_of(id).into_iter().for_each(|wait| samples.add_wait(timeline, wait));
            call.op.into_iter().for_each(|op| samples.add_work(timeline, id, op));
        }
        samples
    }

    fn add_wait(&mut self, timeline: &Timeline, wait: &Wait) {
        let (call, done) = (&timeline.calls[wait.call], timeline.end_of(wait.awaited));
        if wait.block == Block::Own && wait.awaited.is_some_and(|op| !timeline.shape(op).pageable) {
            self.own_wake.push(call.span.end - done);
        } else if call.class.is_sync() && done > call.span.start {
            self.wake.push(call.span.end - done - timeline.trimming(wait));
        } else if call.class.is_sync() {
            self.idle_sync.push(call.span.length() - timeline.trimming(wait));
        }
    }

    fn add_work(&mut self, timeline: &Timeline, id: CallId, op: OpId) {
        let (call, block) = (&timeline.calls[id], timeline.wait_of(id).map(|wait| wait.block));
        let (kind, op) = (kind_of(timeline, op), &timeline.ops[op]);
        let is_recorded = call.class != Class::Unrecorded;
        if block.is_none()
            && is_recorded
            && timeline.rare.backlogs.binary_search_by_key(&id, |&(call, _)| call).is_err()
        {
            self.issue[kind].push(call.span.length());
        }
        let since_ahead = op.span.start - timeline.end_of(op.after);
        match (op.cause, op.after, block) {
            // Work that arrived as the work ahead ended shows its launch's latency, and not the gap.
            (Trigger::Stream, Some(after), None) if timeline.end_of(after) - call.span.end < CLOCK_SLACK / 2 => {}
            (Trigger::Stream, Some(after), _) => self.gap[kind_of(timeline, after)][kind].push(since_ahead.max(0)),
            (Trigger::Fence | Trigger::Event, ..) => self.handover[kind].push(since_ahead),
            (Trigger::Launch, _, None) if is_recorded => self.latency[kind].push(op.span.start - call.span.end),
            (Trigger::Launch, _, Some(Block::Own)) => self.lead[kind].push(op.span.start - call.span.start),
            _ => {}
        }
    }
}

/// The mean, with the top and bottom twentieth pulled in. Delays add up, so the median would fall short.
fn typical(samples: &mut [i64], default: i64) -> i64 {
    if samples.len() < MIN_SAMPLES {
        return default;
    }
    samples.sort_unstable();
    let trim = samples.len().div_ceil(20);
    let (low, high) = (samples[trim], samples[samples.len() - 1 - trim]);
    (samples.iter().map(|&sample| sample.clamp(low, high) as f64).sum::<f64>() / samples.len() as f64) as i64
}

/// One value for each kind of [`Samples`].
pub(crate) struct Costs {
    pub issue: [i64; KINDS],
    pub latency: [i64; KINDS],
    pub lead: [i64; KINDS],
    pub gap: [[i64; KINDS]; KINDS],
    pub handover: [i64; KINDS],
    pub wake: i64,
    pub own_wake: i64,
    pub idle_sync: i64,
    pub queue_depth: usize,
}

impl Costs {
    /// The defaults are those of the bundled H200 recordings.
    pub(crate) fn fit(timeline: &Timeline) -> Self {
        use std::array::from_fn;
        let mut samples = Samples::measure(timeline);
        let launch = typical(&mut samples.issue[0], 5_000);
        let issue: [i64; KINDS] = from_fn(|kind| typical(&mut samples.issue[kind], launch));
        let latency: [i64; KINDS] = from_fn(|kind| typical(&mut samples.latency[kind], 1_500));
        let wake = typical(&mut samples.wake, 4_000).max(0);
        let mut depths: Vec<usize> = timeline.rare.backlogs.iter().map(|&(_, depth)| depth).collect();
        depths.sort_unstable();
        Self {
            lead: from_fn(|kind| typical(&mut samples.lead[kind], issue[kind] + latency[kind])),
            gap: from_fn(|before| {
                from_fn(|kind| {
                    typical(&mut samples.gap[before][kind], if before == 0 && kind == 0 { 1_100 } else { 2_500 })
                })
            }),
            handover: from_fn(|kind| typical(&mut samples.handover[kind], 2_500).max(0)),
            own_wake: typical(&mut samples.own_wake, wake).max(0),
            // Few syncs may have nothing to wait for, and those mostly in the start-up, where all is slow.
            idle_sync: typical(&mut samples.idle_sync, 1_500).min(wake.max(1_500)),
            queue_depth: if depths.len() < MIN_SAMPLES { QUEUE_DEPTH } else { depths[depths.len() * 9 / 10] },
            issue,
            latency,
            wake,
        }
    }
}
