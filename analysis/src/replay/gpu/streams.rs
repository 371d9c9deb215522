//! What a piece of work depends on when it is issued: its stream, events, the default stream and hardware queues.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use unstall_ingest::{Direction, StreamKind};

use super::Device;
use crate::base::{ById, CallId, ContextId, DeviceId, Id, ProcessId, StreamId, ThreadId};
use crate::replay::Model;
use crate::replay::edit::{Plan, Split};
use crate::replay::model::Action;
use crate::replay::sim::{Milestone, Need};

const LONG_AGO: i64 = i64::MIN / 2;

#[derive(Clone, Copy)]
pub(in crate::replay) struct Queued {
    pub call: CallId,
    /// The earliest that it may start, by its launch alone. On a solo stream, when it ends.
    pub ready: i64,
}

/// One of the streams that a split makes of a recorded one.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Lane {
    Uploads,
    Downloads,
    Thread(ThreadId),
}

#[derive(Clone)]
pub(in crate::replay) struct Stream {
    pub process: ProcessId,
    pub device: DeviceId,
    context: ContextId,
    kind: StreamKind,
    hardware_queue: Option<u32>,
    split: Option<Split>,
    /// Nothing can get in its way, so its work gets its times when it is issued.
    pub is_solo: bool,
    /// The streams that it was split into.
    lanes: Vec<(StreamId, Lane)>,
    /// What has been issued and has not ended.
    pub queue: VecDeque<Queued>,
    /// What those calls wait for on other streams, in the same order.
    pub needs: VecDeque<(CallId, Need)>,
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
    active: Vec<StreamId>,
    /// Blocking streams that were given work since the default stream last was.
    unfenced: Vec<StreamId>,
    default: Option<StreamId>,
    /// A sync that is under way, and stands for the work that was queued when it began.
    sync: Option<CallId>,
}

pub(in crate::replay) struct Gpus {
    pub streams: ById<StreamId, Stream>,
    pub(super) devices: ById<DeviceId, Device>,
    contexts: ById<ContextId, Context>,
    /// By context and hardware queue: the last kernel's call and stream.
    queue_tails: FxHashMap<(ContextId, u32), (CallId, StreamId)>,
    scratch: Vec<Need>,
}

impl Gpus {
    pub(in crate::replay) fn new(model: &Model, plan: &Plan) -> Self {
        let timeline = &*model.timeline;
        let mut contexts: ById<ContextId, Context> = vec![Context::default(); timeline.streams.len()].into();
        let stream = |(index, stream): (StreamId, &crate::timeline::Stream)| {
            let kind = if plan.unfenced.contains(&stream.context) { StreamKind::NonBlocking } else { stream.kind };
            if kind == StreamKind::Default {
                contexts[stream.context].default = Some(index);
            }
            let split = plan.splits.iter().find(|(split, _)| *split == index).map(|&(_, split)| split);
            let is_solo = model.solo[index] && split.is_none();
            contexts[stream.context].active.extend(is_solo.then_some(index));
            Stream {
                is_solo,
                process: if plan.shares_gpus { ProcessId::new(0) } else { stream.process },
                device: stream.device,
                context: stream.context,
                kind,
                hardware_queue: model.timeline.queues.of(index, plan.connections),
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
        let streams = timeline.streams.entries().map(stream).collect();
        Self {
            streams,
            devices: timeline.devices.each_with(Device::default()),
            contexts,
            queue_tails: FxHashMap::default(),
            scratch: Vec::new(),
        }
    }

    fn tail(&self, stream: StreamId) -> Option<Need> {
        self.streams[stream].queue.back().map(|last| (last.call, Milestone::Done))
    }

    /// What the legacy default stream puts ahead of a stream's next work.
    fn fences(&self, stream: StreamId, needs: &mut Vec<Need>) {
        let (kind, context) = (self.streams[stream].kind, &self.contexts[self.streams[stream].context]);
        match kind {
            StreamKind::Default => needs.extend(context.unfenced.iter().filter_map(|&other| self.tail(other))),
            StreamKind::Blocking => needs.extend(context.default.and_then(|default| self.tail(default))),
            _ => {}
        }
    }

    /// What a thread waits for when it drains a stream: as a sync, or `as_work` that it is about to issue.
    pub(in crate::replay) fn stream_tails(
        &self,
        stream: StreamId,
        thread: ThreadId,
        as_work: bool,
        needs: &mut Vec<Need>,
    ) {
        let state = &self.streams[stream];
        match state.lanes.iter().find(|&&(_, key)| key == Lane::Thread(thread)) {
            Some(&(lane, _)) => needs.extend(self.tail(lane)),
            None => needs
                .extend(state.lanes.iter().map(|&(lane, _)| lane).chain([stream]).filter_map(|lane| self.tail(lane))),
        }
        if as_work || state.kind == StreamKind::Default {
            self.fences(stream, needs);
        }
    }

    /// A `sync` takes the tails over until it returns, so that many threads that sync at once do not each list them.
    pub(in crate::replay) fn context_tails(&mut self, context: ContextId, sync: Option<CallId>, needs: &mut Vec<Need>) {
        let context = &mut self.contexts[context];
        needs.extend(context.sync.map(|earlier| (earlier, Milestone::Done)));
        context.sync = sync.or(context.sync);
        context.active.retain(|&stream| {
            let state = &mut self.streams[stream];
            needs.extend(state.queue.back().map(|last| (last.call, Milestone::Done)));
            state.is_active = state.is_solo || !state.queue.is_empty() && sync.is_none();
            state.is_active
        });
    }

    pub(in crate::replay) fn end_sync(&mut self, context: ContextId, call: CallId) {
        self.contexts[context].sync.take_if(|sync| *sync == call);
    }

    /// The work that must end before a full stream takes another launch.
    pub(in crate::replay) fn in_the_way(&self, stream: StreamId, depth: usize) -> Option<Need> {
        let queue = &self.streams[stream].queue;
        queue.len().checked_sub(depth).map(|place| (queue[place].call, Milestone::Done))
    }

    fn lane(&mut self, stream: StreamId, key: Lane) -> StreamId {
        let parent = &self.streams[stream];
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
        let lane = self.streams.push(fresh);
        self.streams[stream].lanes.push((lane, key));
        lane
    }

    /// The stream that a call goes to under the plan's splits, and what it needs from the others.
    fn route(&mut self, model: &Model, stream: StreamId, call: CallId, needs: &mut Vec<Need>) -> StreamId {
        let timeline = &*model.timeline;
        match self.streams[stream].split {
            None => stream,
            Some(Split::Threads) => self.lane(stream, Lane::Thread(timeline.calls[call].thread)),
            Some(Split::Copies) => {
                let (up, down) = (self.lane(stream, Lane::Uploads), self.lane(stream, Lane::Downloads));
                let direction = timeline.calls[call].op.map(|op| timeline.shape(op).direction);
                let is_record = model.calls[call].action == Action::Record;
                let (lane, follows): (StreamId, &[StreamId]) = match direction {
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
    pub(super) fn enqueue(&mut self, model: &Model, stream: StreamId, call: CallId, ready: i64) -> StreamId {
        let (does, recorded) = (&model.calls[call], &model.timeline.calls[call]);
        let mut needs = std::mem::take(&mut self.scratch);
        let stream = self.route(model, stream, call, &mut needs);
        let Stream { context, kind, hardware_queue, .. } = self.streams[stream];
        needs.extend(recorded.follows.map(|other| (other, Milestone::Done)));
        let is_fenced = !recorded.unfenced && (does.action == Action::Work || kind == StreamKind::Default);
        if is_fenced {
            self.fences(stream, &mut needs);
        }
        if recorded.loads {
            self.context_tails(context, None, &mut needs);
        }
        if let Some(queue) = hardware_queue.filter(|_| does.action == Action::Work && does.kind == 0) {
            let ahead = self.queue_tails.insert((context, queue), (call, stream));
            needs.extend(ahead.filter(|&(_, other)| other != stream).map(|(ahead, _)| (ahead, Milestone::Started)));
        }
        let context = &mut self.contexts[context];
        if kind == StreamKind::Default && is_fenced {
            context.unfenced.drain(..).for_each(|other| self.streams[other].is_unfenced = false);
        }
        let state = &mut self.streams[stream];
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
