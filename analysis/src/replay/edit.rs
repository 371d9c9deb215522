//! The changes to a program that a replay can apply.

use std::ops::Range;

use rustc_hash::FxHashMap;
use unstall_ingest::NONE;

use super::Graph;

/// Lists of calls are in order.
#[derive(Clone, Debug)]
pub(crate) enum Edit {
    /// The calls no longer wait. One that issues work costs what an async call does, and any other nothing.
    Unblock(Vec<u32>),
    /// The calls cost the host nothing.
    Drop(Vec<u32>),
    /// The syncs wait only for the stream that their thread used last.
    Narrow(Vec<u32>),
    /// The copies run at this many bytes a nanosecond, unless they were faster.
    Accelerate(Vec<u32>, f64),
    /// The launches are nodes of a graph, each with the call before it: they and the pauses before them cost the
    /// host nothing. If `back_to_back`, there is no gap between them on the GPU either.
    Graph {
        calls: Vec<u32>,
        back_to_back: bool,
    },
    /// The legacy default stream of this context fences nothing.
    NoFences(u32),
    Connections(u32),
    Split(u32, Split),
    /// Work of these shapes runs so many times faster.
    Speedup(Vec<u32>, f64),
}

/// How one stream becomes several.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Split {
    /// Uploads and downloads get a stream each. Kernels stay in order, and wait for their uploads.
    Copies,
    Threads,
}

/// A set of edits, as the simulation looks them up.
pub(super) struct Plan {
    /// The calls to simulate.
    pub calls: Range<u32>,
    flags: Vec<u8>,
    durations: FxHashMap<u32, f32>,
    pub unfenced: Vec<u32>,
    pub connections: u32,
    pub splits: Vec<(u32, Split)>,
}

impl Plan {
    pub(super) const UNBLOCKED: u8 = 1;
    pub(super) const FREE: u8 = 2;
    pub(super) const NARROWED: u8 = 4;
    pub(super) const GRAPHED: u8 = 8;
    pub(super) const BACK_TO_BACK: u8 = 16;

    pub(super) fn new<'e>(
        graph: &Graph,
        calls: Range<u32>,
        first_edited: u32,
        edits: impl IntoIterator<Item = &'e Edit>,
    ) -> Self {
        let timeline = graph.timeline;
        let edited = first_edited..calls.end;
        let inside = |list: &'e [u32]| {
            &list[list.partition_point(|&call| call < edited.start)..list.partition_point(|&call| call < edited.end)]
        };
        let (flags, connections) = (vec![0; calls.len()], timeline.queues.connections);
        let mut plan = Self {
            calls,
            flags,
            durations: FxHashMap::default(),
            unfenced: Vec::new(),
            connections,
            splits: Vec::new(),
        };
        for edit in edits {
            let mut flag = |list: &'e [u32], flag: u8| {
                inside(list).iter().for_each(|&call| plan.flags[(call - plan.calls.start) as usize] |= flag)
            };
            match edit {
                Edit::Unblock(calls) => flag(calls, Self::UNBLOCKED),
                Edit::Drop(calls) => flag(calls, Self::UNBLOCKED | Self::FREE),
                Edit::Narrow(calls) => flag(calls, Self::NARROWED),
                Edit::Graph { calls, back_to_back } => {
                    flag(calls, Self::GRAPHED | if *back_to_back { Self::BACK_TO_BACK } else { 0 })
                }
                Edit::Accelerate(calls, rate) => {
                    for (&call, op) in inside(calls).iter().filter_map(|call| Some((call, timeline.op_of(*call)?))) {
                        let fastest = (timeline.shape(op).bytes as f64 / rate) as f32;
                        plan.durations.insert(call, plan.duration(graph, call).min(fastest));
                    }
                }
                &Edit::NoFences(context) => plan.unfenced.push(context),
                &Edit::Connections(count) => plan.connections = count,
                &Edit::Split(stream, split) => plan.splits.push((stream, split)),
                Edit::Speedup(shapes, factor) => plan.speed_up(graph, shapes, *factor),
            }
        }
        plan
    }

    /// A call with several pieces of work shrinks by their share of its work.
    fn speed_up(&mut self, graph: &Graph, shapes: &[u32], factor: f64) {
        let timeline = graph.timeline;
        let mut times: FxHashMap<u32, (f64, f64)> = FxHashMap::default();
        for (op, &call) in
            (0..).zip(timeline.links.call.iter()).filter(|&(_, &call)| call != NONE && self.calls.contains(&call))
        {
            let is_faster = shapes.binary_search(&timeline.trace.work.shape[op as usize]).is_ok();
            if is_faster || timeline.rare.last_op.contains_key(&call) {
                let (time, (before, after)) = (timeline.duration(op) as f64, times.entry(call).or_default());
                (*before, *after) = (*before + time, *after + if is_faster { time / factor } else { time });
            }
        }
        for (call, (before, after)) in times.into_iter().filter(|(_, (before, _))| *before > 0.0) {
            self.durations.insert(call, self.duration(graph, call) * (after / before) as f32);
        }
    }

    pub(super) fn has(&self, call: u32, flag: u8) -> bool {
        self.flags[(call - self.calls.start) as usize] & flag != 0
    }

    pub(super) fn duration(&self, graph: &Graph, call: u32) -> f32 {
        let edited = if self.durations.is_empty() { None } else { self.durations.get(&call) };
        edited.copied().unwrap_or(graph.steps[call as usize].duration)
    }
}
