//! The immutable description of a trace that every replay runs.

use rayon::prelude::*;
use unstall_ingest::NONE;

use super::Costs;
use super::costs::kind_of;
use crate::api::Class;
use crate::timeline::{Block, Cause, Engine, Timeline};

/// Calls in one block of [`Graph::reach`].
const BLOCK: usize = 256;

/// What a call puts into its stream.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Action {
    Nothing,
    Work,
    Record,
    WaitEvent,
    HostFunction,
}

/// One call. Durations are `f32`, which is exact to a ten-millionth, to keep large traces small.
#[derive(Clone, Copy)]
pub(super) struct Step {
    pub action: Action,
    /// Of its work, by [`kind_of`].
    pub kind: u8,
    pub flags: u8,
    /// The next call on its thread.
    pub next: u32,
    /// Its own time on the host, after any wait.
    pub cost: f32,
    /// From when it stops waiting until its work may start.
    pub lead: f32,
    pub duration: f32,
}

impl Step {
    /// It has a row in the timeline's blockings.
    pub(super) const BLOCKS: u8 = 1;
    pub(super) const WOKEN: u8 = 2;
    pub(super) const LOADS: u8 = 4;
    pub(super) const UNFENCED: u8 = 8;
    pub(super) const ADMITTED: u8 = 16;
    /// Its work overlaps the work ahead of it, so there is no gap between them.
    pub(super) const EARLY: u8 = 32;

    pub(super) fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }
}

pub(crate) struct Graph<'a> {
    pub timeline: &'a Timeline,
    pub costs: Costs,
    pub(super) steps: Vec<Step>,
    /// By shape: the GPU that it first ran on, and what it occupies there.
    engines: Vec<(u32, Engine)>,
    /// By stream: it has its GPU to itself, and waits for no other stream.
    pub(super) solo: Vec<bool>,
    /// The latest end of any call or work, up to the end of each block of calls.
    reach: Vec<i64>,
}

impl<'a> Graph<'a> {
    pub(crate) fn new(timeline: &'a Timeline) -> Self {
        let costs = Costs::fit(timeline);
        let mut steps: Vec<Step> =
            (0..timeline.calls.len() as u32).into_par_iter().map(|call| free_running(timeline, &costs, call)).collect();
        for (call, &previous) in (0..).zip(&timeline.previous).filter(|&(_, &previous)| previous != NONE) {
            steps[previous as usize].next = call;
        }
        let rare = &timeline.rare;
        for &(call, _) in &rare.backlogs {
            let step = &mut steps[call as usize];
            step.cost = costs.issue[step.kind as usize] as f32;
            step.lead = step.cost;
        }
        for blocking in &timeline.blockings {
            let (step, class) = (&mut steps[blocking.call as usize], timeline.class(blocking.call));
            let (start, end) = timeline.call_span(blocking.call);
            let done =
                if blocking.awaited == NONE { start } else { timeline.op_span(blocking.awaited).1.clamp(start, end) };
            let began = timeline.work_span(blocking.call).map_or(end, |(began, _)| began);
            let (cost, lead) = match blocking.block {
                _ if class.is_sync() => (costs.wake, 0),
                Block::Own if timeline.shape(blocking.awaited).pageable => (end - done, costs.lead[step.kind as usize]),
                Block::Own => (costs.own_wake, costs.lead[step.kind as usize]),
                // Staging is the host's own work, and so is what a free or a load does after its wait.
                Block::Staged { own } => (end - if own { done } else { blocking.drained }, began - blocking.drained),
                _ => (end - done, began - done),
            };
            (step.cost, step.lead, step.flags) = (cost as f32, lead.max(0) as f32, step.flags | Step::BLOCKS);
        }
        let flagged = [(&rare.loads, Step::LOADS), (&rare.unfenced, Step::UNFENCED), (&rare.admitted, Step::ADMITTED)];
        for (calls, flag) in flagged {
            calls.iter().filter(|&&call| call != NONE).for_each(|&call| steps[call as usize].flags |= flag);
        }
        timeline.wakeups.keys().for_each(|&call| steps[call as usize].flags |= Step::WOKEN);

        let mut engines = vec![(NONE, Engine::None); timeline.trace.shapes.len()];
        for op in 0..timeline.trace.work.len() as u32 {
            let engine = &mut engines[timeline.trace.work.shape[op as usize] as usize];
            if engine.0 == NONE {
                *engine = (timeline.stream(op).device, Engine::of(timeline.shape(op), timeline.device(op)));
            }
        }
        let mut latest = i64::MIN;
        let reach = (0..steps.len()).step_by(BLOCK).map(|first| {
            let calls = first as u32..(first + BLOCK).min(steps.len()) as u32;
            latest = calls.map(|call| last_end(timeline, call)).fold(latest, i64::max);
            latest
        });
        Self { timeline, costs, reach: reach.collect(), solo: solo_streams(timeline), steps, engines }
    }

    /// The first call that, itself or by its work, lasts past `time`.
    pub(crate) fn first_alive_at(&self, time: i64) -> u32 {
        let first = (self.reach.partition_point(|&end| end <= time) * BLOCK) as u32;
        (first..self.steps.len() as u32)
            .find(|&call| last_end(self.timeline, call) > time)
            .unwrap_or(self.steps.len() as u32)
    }

    /// What a call's work occupies. The nodes of a graph run as one piece, which fills the GPU.
    pub(super) fn engine(&self, call: u32, device: u32) -> Engine {
        let (timeline, op) = (self.timeline, self.timeline.calls.op[call as usize]);
        match self.engines[timeline.trace.work.shape[op as usize] as usize] {
            _ if timeline.class(call) == Class::GraphLaunch => Engine::of(&Default::default(), timeline.device(op)),
            (on, engine) if on == device => engine,
            _ => Engine::of(timeline.shape(op), timeline.device(op)),
        }
    }
}

fn solo_streams(timeline: &Timeline) -> Vec<bool> {
    let (streams, calls) = (&timeline.trace.streams, &timeline.calls);
    let (mut is_used, mut is_tied) = (vec![false; streams.len()], vec![false; streams.len()]);
    for (&stream, &target) in calls.stream.iter().zip(calls.target.iter()).filter(|(stream, _)| **stream != NONE) {
        is_used[stream as usize] = true;
        is_tied[stream as usize] |= target != NONE && calls.stream[target as usize] != stream;
    }
    let mut users = vec![0; timeline.trace.devices.len()];
    streams.iter().zip(is_used).for_each(|(stream, is_used)| users[stream.device as usize] += u32::from(is_used));
    streams.iter().zip(is_tied).map(|(stream, is_tied)| users[stream.device as usize] == 1 && !is_tied).collect()
}

pub(super) fn last_end(timeline: &Timeline, call: u32) -> i64 {
    timeline.call_span(call).1.max(timeline.work_span(call).map_or(i64::MIN, |(_, end)| end))
}

/// A call as it runs if nothing holds it.
fn free_running(timeline: &Timeline, costs: &Costs, call: u32) -> Step {
    let (class, (start, end)) = (timeline.class(call), timeline.call_span(call));
    let mut step = Step {
        action: Action::Nothing,
        kind: 0,
        flags: 0,
        next: NONE,
        cost: (end - start) as f32,
        lead: 0.0,
        duration: 0.0,
    };
    let Some(((began, ended), op)) = timeline.work_span(call).zip(timeline.op_of(call)) else {
        step.action = match class {
            _ if timeline.calls.stream[call as usize] == NONE => Action::Nothing,
            Class::Record => Action::Record,
            Class::WaitEvent => Action::WaitEvent,
            _ => Action::HostFunction,
        };
        step.duration = timeline.rare.holds.get(&call).map_or(0, |hold| (hold - costs.gap[0][0]).max(0)) as f32;
        return step;
    };
    let kind = kind_of(timeline, op);
    let is_queued = timeline.caused_by(op, Cause::Stream);
    let lead = match class {
        Class::Unrecorded if is_queued => 0,
        Class::Unrecorded => began - start,
        _ => end - start + costs.latency[kind],
    };
    let duration =
        if timeline.rare.last_op.contains_key(&call) { ended - began } else { timeline.links.alone[op as usize] };
    (step.action, step.kind, step.lead, step.duration) =
        (Action::Work, kind as u8, lead.max(0) as f32, duration as f32);
    if is_queued && timeline.op_span(timeline.links.after[op as usize]).1 > began {
        step.flags = Step::EARLY;
    }
    step
}
