//! The small delays of one machine, measured in its trace: launch latency, gaps between work, wake-up time.

use unstall_ingest::{Direction, Kind, NONE};

use crate::api::Class;
use crate::timeline::{Block, CLOCK_SLACK, Cause, Timeline};

/// With fewer samples than this, one odd sample would decide, so a default is used.
const MIN_SAMPLES: usize = 5;
/// More than this many calls are sampled, and not all visited.
const SAMPLED_CALLS: usize = 100_000;
/// Launches block at this many outstanding pieces of work on an H100 or H200.
const QUEUE_DEPTH: usize = 1022;
pub(super) const KINDS: usize = 4;

/// Kernels and graphs, copies to or from the host, and the rest start in different ways.
pub(super) fn kind_of(timeline: &Timeline, op: u32) -> usize {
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
        for call in (0..timeline.calls.len() as u32).filter(|call| (*call as usize / 1000).is_multiple_of(stride)) {
            let (class, (start, end)) = (timeline.class(call), timeline.call_span(call));
            let blocking = timeline.wait_of(call).map(|row| timeline.blockings[row]);
            if let Some(blocking) = blocking {
                let done = if blocking.awaited == NONE { i64::MIN } else { timeline.op_span(blocking.awaited).1 };
                match blocking.block {
                    Block::Own if !timeline.shape(blocking.awaited).pageable => samples.own_wake.push(end - done),
                    _ if class.is_sync() && done > start => samples.wake.push(end - done),
                    _ if class.is_sync() => samples.idle_sync.push(end - start),
                    _ => {}
                }
            }
            let Some(op) = timeline.op_of(call) else { continue };
            let (kind, began, after) =
                (kind_of(timeline, op), timeline.op_span(op).0, timeline.links.after[op as usize]);
            if blocking.is_none()
                && class != Class::Unrecorded
                && timeline.rare.backlogs.binary_search_by_key(&call, |backlog| backlog.0).is_err()
            {
                samples.issue[kind].push(end - start);
            }
            if timeline.caused_by(op, Cause::Stream) {
                // Work that arrived as the work ahead ended shows its launch's latency, and not the gap.
                if blocking.is_none() && timeline.op_span(after).1 - end < CLOCK_SLACK / 2 {
                    continue;
                }
                samples.gap[kind_of(timeline, after)][kind].push((began - timeline.op_span(after).1).max(0));
            } else if timeline.caused_by(op, Cause::Fence) || timeline.caused_by(op, Cause::Event) {
                samples.handover[kind].push(began - timeline.op_span(after).1);
            } else if timeline.caused_by(op, Cause::Launch) && class != Class::Unrecorded {
                match blocking.map(|blocking| blocking.block) {
                    None => samples.latency[kind].push(began - end),
                    Some(Block::Own) => samples.lead[kind].push(began - start),
                    Some(_) => {}
                }
            }
        }
        samples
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
    pub(super) fn fit(timeline: &Timeline) -> Self {
        use std::array::from_fn;
        let mut samples = Samples::measure(timeline);
        let launch = typical(&mut samples.issue[0], 5_000);
        let issue: [i64; KINDS] = from_fn(|kind| typical(&mut samples.issue[kind], launch));
        let latency: [i64; KINDS] = from_fn(|kind| typical(&mut samples.latency[kind], 1_500));
        let wake = typical(&mut samples.wake, 4_000).max(0);
        let mut depths: Vec<i64> = timeline.rare.backlogs.iter().map(|&(_, depth)| depth.into()).collect();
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
            idle_sync: typical(&mut samples.idle_sync, 1_500),
            queue_depth: if depths.len() < MIN_SAMPLES { QUEUE_DEPTH } else { depths[depths.len() * 9 / 10] as usize },
            issue,
            latency,
            wake,
        }
    }
}
