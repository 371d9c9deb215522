//! The whole window in equal slices: each thread's and stream's activity, and GPU busy against SM fill.

use std::ops::Range;

use unstall_ingest::{Class, Kind};

use crate::base::{ById, CallId, Id, Ids, Span, StreamId, ThreadId, counted};
use crate::ranking::Scope;
use crate::replay::Times;
use crate::report::{Activity, GpuUse, Lane, Overview};
use crate::timeline::Call;

const SLICES: usize = 300;
const THREAD_LANES: usize = 4;
const STREAM_LANES: usize = 8;

/// Weighted time in each slice of a window.
#[derive(Clone)]
pub(crate) struct Slices {
    window: Span,
    /// Slices in a nanosecond.
    scale: f64,
    filled: Vec<f64>,
    /// The slice that was filled last, and its bounds. The next span mostly lies within it too.
    last: (usize, Range<f64>),
}

impl Slices {
    pub(crate) fn new(window: Span, count: usize) -> Self {
        Self {
            window,
            scale: count as f64 / window.length().max(1) as f64,
            filled: vec![0.0; count],
            last: (0, 0.0..0.0),
        }
    }

    #[inline(always)]
    pub(crate) fn add(&mut self, span: Span, weight: f64) {
        let Span { start, end } = span.clip(self.window);
        let (from, to) =
            ((start - self.window.start) as f64 * self.scale, (end - self.window.start) as f64 * self.scale);
        if start < end && self.last.1.start <= from && to < self.last.1.end {
            self.filled[self.last.0] += weight * (to - from);
        } else if start < end {
            self.spread(from, to, weight);
        }
    }

    fn spread(&mut self, from: f64, to: f64, weight: f64) {
        for slice in from as usize..(to as usize + 1).min(self.filled.len()) {
            self.last = (slice, slice as f64..slice as f64 + 1.0);
            self.filled[slice] += weight * (to.min(self.last.1.end) - from.max(self.last.1.start));
        }
    }

    /// Anything at all shows as at least 1%.
    pub(crate) fn percentages(&self) -> Vec<u8> {
        self.filled.iter().map(|&share| (100.0 * share - 1e-6).ceil().clamp(0.0, 100.0) as u8).collect()
    }
}

pub(super) fn gpu_use(scope: &Scope) -> GpuUse {
    let (timeline, window) = (&*scope.timeline, &scope.window);
    let (mut busy, mut fill) = (Slices::new(window.span, SLICES), Slices::new(window.span, SLICES));
    let mut reached = timeline.devices.each_with([i64::MIN; 2]);
    let mut fills = timeline.shapes.each_with(None);
    let (mut filled, mut known, mut in_graphs) = (0.0, 0, 0);
    for op in timeline.ops_in(window.span) {
        let Span { start, end } = timeline.ops[op].span.clip(window.span);
        let [any, kernels] = &mut reached[timeline.stream(op).device];
        busy.add(Span::new(start.max(*any), end), 1.0);
        *any = end.max(*any);
        in_graphs += if timeline.shape(op).kind == Kind::Graph { timeline.duration(op) } else { 0 };
        let share = *fills[timeline.ops[op].shape]
            .get_or_insert_with(|| crate::timeline::fill(timeline.shape(op), timeline.device(op)));
        if let Some(share) = share {
            fill.add(Span::new(start, end), share);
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
    let sm_fill = (known > in_graphs).then(|| ((filled / known as f64).min(1.0) * 1e6).ceil() / 1e6);
    GpuUse {
        state: crate::progress::gpu_state(&scope.timeline).map(str::to_owned),
        busy_ns: scope.account.busy(),
        sm_fill,
        busy_series: busy.percentages(),
        fill_series: sm_fill.map(|_| fill.percentages()).unwrap_or_default(),
    }
}

/// Gives the busiest threads or streams a lane each, in the order of `key`, and the others one together.
pub(crate) fn assign<I: Id, K: Ord>(
    weights: &ById<I, i64>,
    limit: usize,
    key: impl Fn(I) -> K,
    label: impl Fn(I) -> String,
    is_gpu: bool,
    lanes: &mut Vec<Lane>,
) -> ById<I, usize> {
    let mut used: Vec<I> = weights.ids().iter().filter(|&at| weights[at] > 0).collect();
    used.sort_by_key(|&at| (-weights[at], key(at)));
    let others = if used.len() > limit { used.split_off(limit - 1) } else { Vec::new() };
    used.sort_by_key(|&at| key(at));
    let mut places = weights.each_with(lanes.len() + used.len());
    for at in used {
        places[at] = lanes.len();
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

/// The overview as recorded, and the lane of each thread and stream.
pub(crate) struct Lanes<'a> {
    scope: &'a Scope,
    calls: Ids<CallId>,
    threads: ById<ThreadId, usize>,
    streams: ById<StreamId, usize>,
    overview: Overview,
}

fn shown_calls(scope: &Scope, calls: Ids<CallId>) -> impl Iterator<Item = (CallId, &Call)> {
    let all = calls.iter().map(|id| (id, &scope.timeline.calls[id]));
    all.filter(|(_, call)| call.class != Class::Unrecorded && call.span.end > scope.window.span.start)
}

impl<'a> Lanes<'a> {
    pub(crate) fn new(scope: &'a Scope) -> Self {
        let (timeline, window) = (&*scope.timeline, &scope.window);
        let calls = scope.model.with_those_alive_at(window.span.start, window.calls);
        let (mut by_thread, mut by_stream) = (timeline.threads.each_with(0), timeline.streams.each_with(0));
        shown_calls(scope, calls).for_each(|(_, call)| by_thread[call.thread] += 1);
        timeline.ops_in(window.span).for_each(|op| by_stream[timeline.ops[op].stream] += timeline.duration(op) + 1);
        let mut lanes = Vec::new();
        let (tid, key) = (|thread: ThreadId| timeline.threads[thread].tid, |stream| timeline.stream_key(stream));
        let threads = assign(&by_thread, THREAD_LANES, tid, |thread| timeline.thread_name(thread), false, &mut lanes);
        let streams = assign(&by_stream, STREAM_LANES, key, |stream| timeline.stream_label(stream), true, &mut lanes);
        let mut own = Self { scope, calls, threads, streams, overview: Overview { lanes, ..Overview::default() } };
        own.overview.recorded = own.activity(None);
        own
    }

    fn activity(&self, times: Option<&Times>) -> Vec<Activity> {
        let (scope, timeline, window) = (self.scope, &*self.scope.timeline, self.scope.window.span);
        let mut slices = vec![[Slices::new(window, SLICES), Slices::new(window, SLICES)]; self.overview.lanes.len()];
        let first_gpu = self.overview.lanes.partition_point(|lane| !lane.is_gpu);
        let (hosts, gpus) = slices.split_at_mut(first_gpu);
        // The last wait may be for work beyond the window, which the replay does not move.
        let run = times.map_or(window, |times| Span::new(window.start, window.start + times.length(&scope.window)));
        let calls = || {
            for (id, call) in shown_calls(scope, self.calls) {
                let span = times.map_or(call.span, |times| times.call(id));
                let is_blocked = call.wait.is_some() && span.length() > 2 * scope.model.costs.issue[0];
                hosts[self.threads[call.thread]][usize::from(is_blocked)].add(span.clip(run), 1.0);
            }
        };
        let work = || {
            for op in timeline.ops_in(window) {
                let is_copy = matches!(timeline.shape(op).kind, Kind::Copy | Kind::Memset);
                if let Some(span) = times.map_or(Some(timeline.ops[op].span), |times| times.op(op)) {
                    gpus[self.streams[timeline.ops[op].stream] - first_gpu][usize::from(is_copy)].add(span, 1.0);
                }
            }
        };
        rayon::join(calls, work);
        let of_lane =
            |[working, other]: &[Slices; 2]| Activity { working: working.percentages(), other: other.percentages() };
        slices.iter().map(of_lane).collect()
    }

    pub(super) fn finish(self, predicted: Option<&Times>) -> Overview {
        Overview { predicted: predicted.map(|times| self.activity(Some(times))).unwrap_or_default(), ..self.overview }
    }
}
