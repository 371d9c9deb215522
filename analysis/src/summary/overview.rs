//! The whole window in equal slices: each thread's and stream's activity, and GPU busy against SM fill.

use unstall_ingest::Kind;

use crate::api::Class;
use crate::intervals::{Span, clip};
use crate::occupancy;
use crate::replay::Times;
use crate::report::{Activity, GpuUse, Lane, Overview};
use crate::scope::Scope;
use crate::timeline::Timeline;
use crate::units::counted;

const SLICES: usize = 300;
const THREAD_LANES: usize = 4;
const STREAM_LANES: usize = 8;

/// Weighted time in each slice of a window.
#[derive(Clone)]
struct Slices {
    window: Span,
    /// Slices in a nanosecond.
    scale: f64,
    filled: Vec<f64>,
}

impl Slices {
    fn new(window: Span) -> Self {
        Self { window, scale: SLICES as f64 / (window.1 - window.0).max(1) as f64, filled: vec![0.0; SLICES] }
    }

    fn add(&mut self, span: Span, weight: f64) {
        let (start, end) = clip(span, self.window);
        let (from, to) = ((start - self.window.0) as f64 * self.scale, (end - self.window.0) as f64 * self.scale);
        for slice in (from as usize..(to as usize + 1).min(SLICES)).filter(|_| start < end) {
            self.filled[slice] += weight * (to.min(slice as f64 + 1.0) - from.max(slice as f64));
        }
    }

    /// Anything at all shows as at least 1%.
    fn percentages(&self) -> Vec<u8> {
        self.filled.iter().map(|&share| (100.0 * share - 1e-6).ceil().clamp(0.0, 100.0) as u8).collect()
    }
}

pub(super) fn gpu_use(scope: &Scope) -> GpuUse {
    let (timeline, window, trace) = (scope.timeline, &scope.window, &scope.timeline.trace);
    let (mut busy, mut fill) = (Slices::new(window.span()), Slices::new(window.span()));
    let mut reached = vec![[i64::MIN; 2]; trace.devices.len()];
    let mut fills = vec![None; trace.shapes.len()];
    let (mut filled, mut known) = (0.0, 0);
    for op in window.ops(timeline) {
        let (start, end) = clip(timeline.op_span(op), window.span());
        let [any, kernels] = &mut reached[timeline.stream(op).device as usize];
        busy.add((start.max(*any), end), 1.0);
        *any = end.max(*any);
        let share = *fills[trace.work.shape[op as usize] as usize]
            .get_or_insert_with(|| occupancy::fill(timeline.shape(op), timeline.device(op)));
        if let Some(share) = share {
            fill.add((start, end), share);
            filled += share * (end - start) as f64;
            known += (end - start.max(*kernels)).max(0);
            *kernels = end.max(*kernels);
        }
    }
    let gpus = reached.iter().filter(|[any, _]| *any > i64::MIN).count().max(1) as f64;
    for (busy, fill) in busy.filled.iter_mut().zip(&mut fill.filled) {
        (*busy, *fill) = (*busy / gpus, fill.min(*busy) / gpus);
    }
    // A few kernels beside whole graphs say little of how full the GPU was.
    let in_graphs: i64 =
        window.ops(timeline).filter(|&op| timeline.shape(op).kind == Kind::Graph).map(|op| timeline.duration(op)).sum();
    let sm_fill = (known > in_graphs).then(|| ((filled / known as f64).min(1.0) * 1e6).ceil() / 1e6);
    GpuUse {
        busy_ns: scope.breakdown.busy(),
        sm_fill,
        busy_series: busy.percentages(),
        fill_series: sm_fill.map(|_| fill.percentages()).unwrap_or_default(),
    }
}

/// Gives the busiest threads or streams a lane each, in the order of `key`, and the others one together.
fn assign<K: Ord>(
    weights: &[i64],
    limit: usize,
    key: impl Fn(u32) -> K,
    label: impl Fn(u32) -> String,
    is_gpu: bool,
    lanes: &mut Vec<Lane>,
) -> Vec<usize> {
    let mut used: Vec<u32> = (0..weights.len() as u32).filter(|&at| weights[at as usize] > 0).collect();
    used.sort_by_key(|&at| (-weights[at as usize], key(at)));
    let others = if used.len() > limit { used.split_off(limit - 1) } else { Vec::new() };
    used.sort_by_key(|&at| key(at));
    let mut places = vec![lanes.len() + used.len(); weights.len()];
    for at in used {
        places[at as usize] = lanes.len();
        lanes.push(Lane { label: label(at), is_gpu });
    }
    lanes.extend(
        (!others.is_empty()).then(|| Lane {
            label: counted(others.len(), if is_gpu { "other stream" } else { "other thread" }),
            is_gpu,
        }),
    );
    places
}

pub(super) fn stream_key(timeline: &Timeline, stream: u32) -> (u32, u32, u32) {
    let (trace, stream) = (&timeline.trace, &timeline.trace.streams[stream as usize]);
    (trace.processes[stream.process as usize].pid, trace.devices[stream.device as usize].id, stream.id)
}

/// A stream's name, short enough for the margin of a chart.
pub(super) fn stream_label(timeline: &Timeline, stream: u32) -> String {
    timeline
        .stream_name(stream)
        .replace("the default stream", "default stream")
        .replace(" of GPU", ", GPU")
        .replace(" in process", ", pid")
}

pub(super) fn lanes(scope: &Scope, predicted: Option<&Times>) -> Overview {
    let (timeline, window, trace) = (scope.timeline, &scope.window, &scope.timeline.trace);
    let calls = (scope.graph.first_alive_at(window.from).min(window.calls.start)..window.calls.end)
        .filter(|&call| timeline.class(call) != Class::Unrecorded && timeline.call_span(call).1 > window.from);
    let (mut by_thread, mut by_stream) = (vec![0; trace.threads.len()], vec![0; trace.streams.len()]);
    calls.clone().for_each(|call| by_thread[timeline.calls.thread[call as usize] as usize] += 1);
    window.ops(timeline).for_each(|op| by_stream[trace.work.stream[op as usize] as usize] += timeline.duration(op) + 1);
    let mut lanes = Vec::new();
    let threads = assign(
        &by_thread,
        THREAD_LANES,
        |thread| trace.threads[thread as usize].tid,
        |thread| timeline.thread_name(thread),
        false,
        &mut lanes,
    );
    let streams = assign(
        &by_stream,
        STREAM_LANES,
        |stream| stream_key(timeline, stream),
        |stream| stream_label(timeline, stream),
        true,
        &mut lanes,
    );

    let activity = |times: Option<&Times>| {
        let mut slices = vec![[Slices::new(window.span()), Slices::new(window.span())]; lanes.len()];
        let mut waits = timeline.waits.call.iter().peekable();
        for call in calls.clone() {
            while waits.next_if(|&&wait| wait < call).is_some() {}
            let span = times.map_or(timeline.call_span(call), |times| times.call(call));
            let is_blocked = waits.peek() == Some(&&call) && span.1 - span.0 > 2 * scope.graph.costs.issue[0];
            slices[threads[timeline.calls.thread[call as usize] as usize]][usize::from(is_blocked)].add(span, 1.0);
        }
        for op in window.ops(timeline) {
            let is_copy = matches!(timeline.shape(op).kind, Kind::Copy | Kind::Memset);
            if let Some(span) = times.map_or(Some(timeline.op_span(op)), |times| times.op(op)) {
                slices[streams[trace.work.stream[op as usize] as usize]][usize::from(is_copy)].add(span, 1.0);
            }
        }
        slices
            .iter()
            .map(|[working, other]| Activity { working: working.percentages(), other: other.percentages() })
            .collect()
    };
    let (recorded, predicted) =
        rayon::join(|| activity(None), || predicted.map(|times| activity(Some(times))).unwrap_or_default());
    Overview { lanes, recorded, predicted }
}
