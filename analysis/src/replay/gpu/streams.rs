//! What a piece of work depends on when it is issued: its stream, events, the default stream and hardware queues.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use unstall_ingest::{Direction, NONE, StreamKind};

use super::Device;
use crate::replay::Graph;
use crate::replay::edit::{Plan, Split};
use crate::replay::graph::{Action, Step};
use crate::replay::sim::{Milestone, Need};

const LONG_AGO: i64 = i64::MIN / 2;

#[derive(Clone, Copy)]
pub(super) struct Queued {
    pub call: u32,
    /// The earliest that it may start, by its launch alone. On a solo stream, when it ends.
    pub ready: i64,
}

#[derive(Clone)]
pub(super) struct Stream {
    pub process: u32,
    pub device: u32,
    context: u32,
    kind: StreamKind,
    hardware_queue: Option<u32>,
    split: Option<Split>,
    /// Nothing can get in its way, so its work gets its times when it is issued.
    pub is_solo: bool,
    /// The streams that it was split into, each with its thread or its direction.
    lanes: Vec<(u32, u32)>,
    /// What has been issued and has not ended.
    pub queue: VecDeque<Queued>,
    /// What those calls wait for on other streams, in the same order.
    pub needs: VecDeque<(u32, Need)>,
    pub last_end: i64,
    pub last_kind: usize,
    /// When the last of those needs was met.
    pub handed: i64,
    is_active: bool,
    is_unfenced: bool,
}

#[derive(Clone, Default)]
struct Context {
    /// Streams that may have work queued.
    active: Vec<u32>,
    /// Blocking streams that were given work since the default stream last was.
    unfenced: Vec<u32>,
    default: Option<u32>,
}

pub(in crate::replay) struct Gpus {
    pub(super) streams: Vec<Stream>,
    pub(super) devices: Vec<Device>,
    contexts: Vec<Context>,
    /// By context and hardware queue: the last kernel's call and stream.
    queue_tails: FxHashMap<(u32, u32), (u32, u32)>,
    scratch: Vec<Need>,
}

impl Gpus {
    pub(in crate::replay) fn new(graph: &Graph, plan: &Plan) -> Self {
        let trace = &graph.timeline.trace;
        let mut contexts = vec![Context::default(); trace.streams.len()];
        let stream = |(index, stream): (u32, &unstall_ingest::Stream)| {
            let kind = if plan.unfenced.contains(&stream.context) { StreamKind::NonBlocking } else { stream.kind };
            if kind == StreamKind::Default {
                contexts[stream.context as usize].default = Some(index);
            }
            let split = plan.splits.iter().find(|(split, _)| *split == index).map(|&(_, split)| split);
            let is_solo = graph.solo[index as usize] && split.is_none();
            contexts[stream.context as usize].active.extend(is_solo.then_some(index));
            Stream {
                is_solo,
                process: stream.process,
                device: stream.device,
                context: stream.context,
                kind,
                hardware_queue: graph.timeline.queues.of(index, plan.connections),
                split,
                lanes: Vec::new(),
                queue: VecDeque::new(),
                needs: VecDeque::new(),
                last_end: LONG_AGO,
                last_kind: 0,
                handed: LONG_AGO,
                is_active: false,
                is_unfenced: false,
            }
        };
        let streams = (0..).zip(&trace.streams).map(stream).collect();
        Self {
            streams,
            devices: vec![Device::default(); trace.devices.len()],
            contexts,
            queue_tails: FxHashMap::default(),
            scratch: Vec::new(),
        }
    }

    fn tail(&self, stream: u32) -> Option<Need> {
        self.streams[stream as usize].queue.back().map(|last| (last.call, Milestone::Done))
    }

    /// What the legacy default stream puts ahead of a stream's next work.
    fn fences(&self, stream: u32, needs: &mut Vec<Need>) {
        let (kind, context) =
            (self.streams[stream as usize].kind, &self.contexts[self.streams[stream as usize].context as usize]);
        match kind {
            StreamKind::Default => needs.extend(context.unfenced.iter().filter_map(|&other| self.tail(other))),
            StreamKind::Blocking => needs.extend(context.default.and_then(|default| self.tail(default))),
            _ => {}
        }
    }

    /// What a thread waits for when it drains a stream: as a sync, or `as_work` that it is about to issue.
    pub(in crate::replay) fn stream_tails(&self, stream: u32, thread: u32, as_work: bool, needs: &mut Vec<Need>) {
        let state = &self.streams[stream as usize];
        match state.lanes.iter().find(|&&(_, key)| state.split == Some(Split::Threads) && key == thread) {
            Some(&(lane, _)) => needs.extend(self.tail(lane)),
            None => needs
                .extend(state.lanes.iter().map(|&(lane, _)| lane).chain([stream]).filter_map(|lane| self.tail(lane))),
        }
        if as_work || state.kind == StreamKind::Default {
            self.fences(stream, needs);
        }
    }

    pub(in crate::replay) fn context_tails(&mut self, context: u32, needs: &mut Vec<Need>) {
        self.contexts[context as usize].active.retain(|&stream| {
            let state = &mut self.streams[stream as usize];
            needs.extend(state.queue.back().map(|last| (last.call, Milestone::Done)));
            state.is_active = state.is_solo || !state.queue.is_empty();
            state.is_active
        });
    }

    /// The work that must end before a full stream takes another launch.
    pub(in crate::replay) fn in_the_way(&self, stream: u32, depth: usize) -> Option<Need> {
        let queue = &self.streams[stream as usize].queue;
        queue.len().checked_sub(depth).map(|place| (queue[place].call, Milestone::Done))
    }

    fn lane(&mut self, stream: u32, key: u32) -> u32 {
        let (lane, parent) = (self.streams.len() as u32, &mut self.streams[stream as usize]);
        if let Some(&(lane, _)) = parent.lanes.iter().find(|&&(_, known)| known == key) {
            return lane;
        }
        let (lanes, queue, needs) = (Vec::new(), VecDeque::new(), VecDeque::new());
        let fresh = Stream {
            kind: StreamKind::NonBlocking,
            hardware_queue: None,
            split: None,
            lanes,
            queue,
            needs,
            is_active: false,
            ..*parent
        };
        parent.lanes.push((lane, key));
        self.streams.push(fresh);
        lane
    }

    /// The stream that a call goes to under the plan's splits, and what it needs from the others.
    fn route(&mut self, graph: &Graph, call: u32, needs: &mut Vec<Need>) -> u32 {
        let (timeline, stream) = (graph.timeline, graph.timeline.calls.stream[call as usize]);
        match self.streams[stream as usize].split {
            None => stream,
            Some(Split::Threads) => self.lane(stream, timeline.calls.thread[call as usize]),
            Some(Split::Copies) => {
                let (up, down) = (self.lane(stream, 0), self.lane(stream, 1));
                let direction = timeline.op_of(call).map(|op| timeline.shape(op).direction);
                let is_record = graph.steps[call as usize].action == Action::Record;
                let (lane, follows): (u32, &[u32]) = match direction {
                    Some(Direction::Upload) => (up, &[]),
                    _ if is_record || direction == Some(Direction::Download) => (down, &[up, stream]),
                    _ => (stream, &[up]),
                };
                needs.extend(follows.iter().filter_map(|&other| self.tail(other)));
                lane
            }
        }
    }

    /// Queues a call's work or marker, and returns its stream.
    pub(super) fn enqueue(&mut self, graph: &Graph, call: u32, ready: i64) -> u32 {
        let (step, target) = (&graph.steps[call as usize], graph.timeline.calls.target[call as usize]);
        let mut needs = std::mem::take(&mut self.scratch);
        let stream = self.route(graph, call, &mut needs);
        let Stream { context, kind, hardware_queue, .. } = self.streams[stream as usize];
        needs.extend((target != NONE).then_some((target, Milestone::Done)));
        let is_fenced = !step.has(Step::UNFENCED) && (step.action == Action::Work || kind == StreamKind::Default);
        if is_fenced {
            self.fences(stream, &mut needs);
        }
        if step.has(Step::LOADS) {
            self.context_tails(context, &mut needs);
        }
        if let Some(queue) = hardware_queue.filter(|_| step.action == Action::Work && step.kind == 0) {
            let ahead = self.queue_tails.insert((context, queue), (call, stream));
            needs.extend(ahead.filter(|&(_, other)| other != stream).map(|(ahead, _)| (ahead, Milestone::Started)));
        }
        let context = &mut self.contexts[context as usize];
        if kind == StreamKind::Default && is_fenced {
            context.unfenced.drain(..).for_each(|other| self.streams[other as usize].is_unfenced = false);
        }
        let state = &mut self.streams[stream as usize];
        if kind == StreamKind::Blocking && !std::mem::replace(&mut state.is_unfenced, true) {
            context.unfenced.push(stream);
        }
        if !std::mem::replace(&mut state.is_active, true) {
            context.active.push(stream);
        }
        state.needs.extend(needs.drain(..).map(|need| (call, need)));
        state.queue.push_back(Queued { call, ready });
        self.scratch = needs;
        stream
    }
}
