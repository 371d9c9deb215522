//! The changes to a program that a replay can apply.

use rustc_hash::FxHashMap;

use super::Model;
use crate::base::{CallId, ContextId, Id, Ids, ShapeId, StreamId};

/// Lists of calls are in order.
#[derive(Clone, Debug)]
pub(crate) enum Edit {
    /// The calls no longer wait. One that issues work costs what an async call does, and any other nothing.
    Unblock(Vec<CallId>),
    /// The calls cost the host nothing.
    Drop(Vec<CallId>),
    /// The syncs wait only for the stream that their thread used last.
    Narrow(Vec<CallId>),
    /// The copies use pinned memory: they run at this many bytes a nanosecond unless they were faster, and the host
    /// stages nothing.
    Accelerate(Vec<CallId>, f64),
    /// The launches are nodes of a graph, each with the call before it: they and the pauses before them cost the
    /// host nothing. If `back_to_back`, there is no gap between them on the GPU either.
    Graph {
        calls: Vec<CallId>,
        back_to_back: bool,
    },
    /// Parts of some calls take less time.
    Trim(Vec<Trim>),
    /// Kernels of different processes run side by side, as under MPS.
    ShareGpus,
    /// The legacy default stream of this context fences nothing.
    NoFences(ContextId),
    Connections(u32),
    Split(StreamId, Split),
    /// Work of these shapes runs so many times faster.
    Speedup(Vec<ShapeId>, f64),
}

/// How much shorter each part of a call is. None becomes negative.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Trim {
    pub call: CallId,
    /// The pause before it.
    pub pause: i64,
    /// Its own time on the host.
    pub own: i64,
    pub work: i64,
}

impl Trim {
    /// Nothing shorter yet.
    pub(crate) fn of(call: CallId) -> Self {
        Self { call, pause: 0, own: 0, work: 0 }
    }

    /// With none of the pause before it, and none of its work.
    pub(crate) fn gone(call: CallId) -> Self {
        Self { pause: i64::MAX, work: i64::MAX, ..Self::of(call) }
    }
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
    pub calls: Ids<CallId>,
    /// One for each of them.
    pub flags: Vec<u8>,
    durations: FxHashMap<CallId, f32>,
    trims: FxHashMap<CallId, Trim>,
    pub shares_gpus: bool,
    pub unfenced: Vec<ContextId>,
    pub connections: u32,
    pub splits: Vec<(StreamId, Split)>,
}

impl Plan {
    pub(super) const UNBLOCKED: u8 = 1;
    pub(super) const FREE: u8 = 2;
    pub(super) const NARROWED: u8 = 4;
    pub(super) const GRAPHED: u8 = 8;
    pub(super) const BACK_TO_BACK: u8 = 16;
    pub(super) const PINNED: u8 = 32;
    pub(super) const TRIMMED: u8 = 64;

    pub(super) fn new<'e>(
        model: &Model,
        calls: Ids<CallId>,
        edited: Ids<CallId>,
        edits: impl IntoIterator<Item = &'e Edit>,
    ) -> Self {
        let timeline = &*model.timeline;
        let (flags, connections) = (vec![0; calls.len()], timeline.queues.connections);
        let mut plan = Self {
            calls,
            flags,
            durations: FxHashMap::default(),
            trims: FxHashMap::default(),
            shares_gpus: false,
            unfenced: Vec::new(),
            connections,
            splits: Vec::new(),
        };
        for edit in edits {
            let mut flag = |list: &[CallId], flag: u8| {
                edited
                    .within(list)
                    .iter()
                    .for_each(|&call| plan.flags[call.index() - plan.calls.indexes().start] |= flag)
            };
            match edit {
                Edit::Unblock(calls) => flag(calls, Self::UNBLOCKED),
                Edit::Drop(calls) => flag(calls, Self::UNBLOCKED | Self::FREE),
                Edit::Narrow(calls) => flag(calls, Self::NARROWED),
                Edit::Graph { calls, back_to_back } => {
                    flag(calls, Self::GRAPHED | if *back_to_back { Self::BACK_TO_BACK } else { 0 })
                }
                Edit::Trim(trims) => {
                    trims.iter().filter(|trim| edited.contains(trim.call)).for_each(|trim| plan.add_trim(model, trim))
                }
                Edit::ShareGpus => plan.shares_gpus = true,
                Edit::Accelerate(calls, rate) => {
                    flag(calls, Self::PINNED);
                    for (&call, op) in
                        edited.within(calls).iter().filter_map(|call| Some((call, timeline.calls[*call].op?)))
                    {
                        let fastest = (timeline.shape(op).bytes as f64 / rate) as f32;
                        plan.durations.insert(call, plan.duration(model, call).min(fastest));
                    }
                }
                &Edit::NoFences(context) => plan.unfenced.push(context),
                &Edit::Connections(count) => plan.connections = count,
                &Edit::Split(stream, split) => plan.splits.push((stream, split)),
                Edit::Speedup(shapes, factor) => plan.speed_up(model, shapes, *factor),
            }
        }
        plan
    }

    fn add_trim(&mut self, model: &Model, trim: &Trim) {
        self.flags[trim.call.index() - self.calls.indexes().start] |= Self::TRIMMED;
        let all = self.trims.entry(trim.call).or_insert(Trim::of(trim.call));
        (all.pause, all.own) = (all.pause.saturating_add(trim.pause), all.own.saturating_add(trim.own));
        if trim.work > 0 {
            self.durations.insert(trim.call, (self.duration(model, trim.call) - trim.work as f32).max(0.0));
        }
    }

    /// What is left of the pause before a call.
    #[inline]
    pub(super) fn pause(&self, call: CallId, recorded: i64) -> i64 {
        match () {
            () if !self.has(call, Self::GRAPHED | Self::TRIMMED) => recorded,
            () if self.has(call, Self::GRAPHED) => 0,
            () => recorded - self.trims[&call].pause.min(recorded),
        }
    }

    /// What is left of a call's own time, or of its work's lead.
    #[inline(always)]
    pub(super) fn own(&self, call: CallId, recorded: i64) -> i64 {
        if self.has(call, Self::TRIMMED) { (recorded - self.trims[&call].own).max(0) } else { recorded }
    }

    /// A call with several pieces of work shrinks by their share of its work.
    fn speed_up(&mut self, model: &Model, shapes: &[ShapeId], factor: f64) {
        let timeline = &*model.timeline;
        let mut times: FxHashMap<CallId, (f64, f64)> = FxHashMap::default();
        let issued = timeline.ops.entries().filter_map(|(id, op)| Some((id, op.call?)));
        for (op, call) in issued.filter(|&(_, call)| self.calls.contains(call)) {
            let is_faster = shapes.binary_search(&timeline.ops[op].shape).is_ok();
            if is_faster || timeline.rare.last_op.contains_key(&call) {
                let (time, (before, after)) = (timeline.duration(op) as f64, times.entry(call).or_default());
                (*before, *after) = (*before + time, *after + if is_faster { time / factor } else { time });
            }
        }
        for (call, (before, after)) in times.into_iter().filter(|(_, (before, _))| *before > 0.0) {
            self.durations.insert(call, self.duration(model, call) * (after / before) as f32);
        }
    }

    pub(super) fn has(&self, call: CallId, flag: u8) -> bool {
        self.flags[call.index() - self.calls.indexes().start] & flag != 0
    }

    #[inline(always)]
    pub(super) fn duration(&self, model: &Model, call: CallId) -> f32 {
        let edited = if self.durations.is_empty() { None } else { self.durations.get(&call) };
        edited.copied().unwrap_or(model.calls[call].duration)
    }
}
