//! The immutable description of a trace that every replay runs.

use std::sync::Arc;

use rayon::prelude::*;
use unstall_ingest::Class;

use super::costs::{Costs, kind_of};
use crate::base::{ById, CallId, DeviceId, Id, Ids, OpId, Reach, ShapeId, Span, StreamId};
use crate::timeline::{Block, Engine, Timeline, Trigger, Wait};

/// What a call puts into its stream.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Action {
    #[default]
    Nothing,
    Work,
    Record,
    WaitEvent,
    HostFunction,
}

/// What one call does. Durations are `f32`, which is exact to a ten-millionth, to keep large traces small.
#[derive(Clone, Copy, Default)]
pub(super) struct Behaviour {
    pub action: Action,
    /// Of its work, by [`kind_of`].
    pub kind: u8,
    /// Its work overlaps the work ahead of it, so there is no gap between them.
    pub starts_early: bool,
    /// Another thread, or a host function, ends the pause before it.
    pub is_woken: bool,
    /// So much of the pause before it is the recorder's.
    pub pause_cut: u16,
    /// Its own time on the host, after any wait.
    pub cost: f32,
    /// From when it stops waiting until its work may start. For a sync, the part of its cost that it has even if it need
    /// not wait.
    pub lead: f32,
    pub duration: f32,
}

pub(crate) struct Model {
    pub timeline: Arc<Timeline>,
    pub costs: Costs,
    pub(super) calls: ById<CallId, Behaviour>,
    /// The GPU that a shape first ran on, and what it occupies there.
    engines: ById<ShapeId, Option<(DeviceId, Engine)>>,
    /// A solo stream has its GPU to itself, and waits for no other stream.
    pub(super) solo: ById<StreamId, bool>,
    /// A call counts as lasting until its work has ended too.
    pub reach: Reach,
}

impl Model {
    pub(crate) fn new(shared: &Arc<Timeline>) -> Self {
        let (timeline, costs) = (&**shared, Costs::fit(shared));
        let each = (0..timeline.calls.len()).into_par_iter().map(|call| free_running(timeline, &costs, Id::new(call)));
        let mut calls: ById<CallId, Behaviour> = each.collect::<Vec<_>>().into();
        for &(call, _) in &timeline.rare.backlogs {
            let does = &mut calls[call];
            does.cost = costs.issue[usize::from(does.kind)] as f32;
            does.lead = does.cost;
        }
        timeline.waits.iter().for_each(|wait| take_out_wait(timeline, &costs, wait, &mut calls[wait.call]));
        timeline.wakeups.keys().for_each(|&call| calls[call].is_woken = true);

        let engine = |op: OpId| (timeline.stream(op).device, Engine::of(timeline.shape(op), timeline.device(op)));
        let engines = timeline.work_census.first_of_shape.map(|first| first.map(engine));
        let reach = Reach::new(calls.len(), |call| last_end(timeline, Id::new(call)));
        Self { timeline: shared.clone(), costs, reach, solo: solo_streams(timeline), calls, engines }
    }

    /// `calls`, and the earlier ones from the first that, itself or by its work, lasts past `time`.
    pub(crate) fn with_those_alive_at(&self, time: i64, calls: Ids<CallId>) -> Ids<CallId> {
        let later = Ids::new(self.reach.first_alive(time)..self.calls.len());
        calls.reaching_back_to(later.iter().find(|&call| last_end(&self.timeline, call) > time))
    }

    /// What a call's work occupies. The nodes of a graph run as one piece, which fills the GPU.
    pub(super) fn engine(&self, call: CallId, device: DeviceId) -> Engine {
        let (timeline, call) = (&*self.timeline, &self.timeline.calls[call]);
        let Some(op) = call.op else { return Engine::None };
        match self.engines[timeline.ops[op].shape] {
            _ if call.class == Class::GraphLaunch => Engine::of(&Default::default(), timeline.device(op)),
            Some((on, engine)) if on == device => engine,
            _ => Engine::of(timeline.shape(op), timeline.device(op)),
        }
    }
}

fn solo_streams(timeline: &Timeline) -> ById<StreamId, bool> {
    let (mut is_used, mut is_tied) = (timeline.streams.each_with(false), timeline.streams.each_with(false));
    for (stream, follows) in timeline.calls.iter().filter_map(|call| Some((call.stream?, call.follows))) {
        is_used[stream] = true;
        is_tied[stream] |= follows.is_some_and(|other| timeline.calls[other].stream != Some(stream));
    }
    let mut users = timeline.devices.each_with(0);
    timeline.streams.entries().for_each(|(id, stream)| users[stream.device] += u32::from(is_used[id]));
    timeline.streams.entries().map(|(id, stream)| users[stream.device] == 1 && !is_tied[id]).collect()
}

pub(super) fn last_end(timeline: &Timeline, call: CallId) -> i64 {
    timeline.calls[call].span.end.max(timeline.end_of(timeline.last_op(call)))
}

/// Leaves a blocking call only the time that was its own.
fn take_out_wait(timeline: &Timeline, costs: &Costs, wait: &Wait, does: &mut Behaviour) {
    let call = &timeline.calls[wait.call];
    let (end, done) = (call.span.end, call.span.nearest(timeline.end_of(wait.awaited)));
    let began = timeline.work_span(wait.call).map_or(end, |work| work.start);
    let is_pageable = wait.awaited.is_some_and(|op| timeline.shape(op).pageable);
    let (cost, lead) = match wait.block {
        _ if call.class.is_sync() => {
            let own = timeline.trimming(wait);
            (costs.wake + own, own)
        }
        Block::Own => (if is_pageable { end - done } else { costs.own_wake }, costs.lead[usize::from(does.kind)]),
        // Staging is the host's own work, and so is what a free or a load does after its wait.
        Block::Staged { own, drained } => (end - if own { done } else { drained }, began - drained),
        _ => (end - done, began - done),
    };
    (does.cost, does.lead) = (cost as f32, lead.max(0) as f32);
}

/// A call as it runs if nothing holds it.
fn free_running(timeline: &Timeline, costs: &Costs, id: CallId) -> Behaviour {
    let call = &timeline.calls[id];
    let mut does = Behaviour { cost: call.span.length() as f32, ..Behaviour::default() };
    let Some((work, first)): Option<(Span, _)> = timeline.work_span(id).zip(call.op) else {
        does.action = match call.class {
            _ if call.stream.is_none() => Action::Nothing,
            Class::Record => Action::Record,
            Class::WaitEvent => Action::WaitEvent,
            _ => Action::HostFunction,
        };
        does.duration = timeline.rare.holds.get(&id).map_or(0, |hold| (hold - costs.gap[0][0]).max(0)) as f32;
        return does;
    };
    let (kind, op) = (kind_of(timeline, first), &timeline.ops[first]);
    let is_queued = op.cause == Trigger::Stream;
    let lead = match call.class {
        Class::Unrecorded if is_queued => 0,
        Class::Unrecorded => work.start - call.span.start,
        _ => call.span.length() + costs.latency[kind],
    };
    Behaviour {
        action: Action::Work,
        kind: kind as u8,
        starts_early: is_queued && timeline.end_of(op.after) > work.start,
        lead: lead.max(0) as f32,
        duration: if timeline.rare.last_op.contains_key(&id) { work.length() } else { op.alone() } as f32,
        ..does
    }
}
