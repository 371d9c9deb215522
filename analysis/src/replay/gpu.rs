//! Streams and GPUs in the simulation.

mod streams;

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use super::edit::Plan;
use super::model::Action;
use super::sim::{Event, Milestone, Sim};
use crate::base::{CallId, DeviceId, Span, StreamId};
use crate::timeline::{Engine, Load, Sharing};
use streams::Queued;

pub(super) use streams::Gpus;

#[derive(Clone, Default)]
struct Device {
    sharing: Sharing,
    /// By the progress at which each ends, as bits: its call, its stream and its load.
    running: BinaryHeap<Reverse<(u64, CallId, StreamId, Load)>>,
    /// Streams whose kernel waits for room, first come first served.
    waiting: VecDeque<(StreamId, Load)>,
    /// When the next kernel ends. Events for other times are stale.
    due: Option<i64>,
    engines_free: [Option<i64>; 2],
}

impl Sim<'_> {
    #[inline(always)]
    pub(super) fn issue(&mut self, call: CallId, ready: i64) {
        let Some(recorded) = self.timeline.calls[call].stream else { return };
        if self.gpus.streams[recorded].is_solo {
            return self.run_solo(recorded, call, ready);
        }
        let stream = self.gpus.enqueue(self.model, recorded, call, ready);
        if self.gpus.streams[stream].queue.len() == 1 {
            self.advance(stream);
        }
    }

    /// The short cut for a stream that has its GPU to itself, which needs no events. Its milestones are reached
    /// ahead of their times.
    #[inline(always)]
    fn run_solo(&mut self, stream: StreamId, call: CallId, ready: i64) {
        let (does, slot) = (&self.model.calls[call], self.slot(call));
        let start = self.earliest_start(stream, Queued { call, ready });
        let state = &mut self.gpus.streams[stream];
        let begin = start.unwrap_or(self.now).max(self.now).max(state.last_end);
        let end = begin + self.plan.duration(self.model, call) as i64;
        if start.is_some() {
            (state.last_end, state.last_kind) = (end, does.kind.into());
        }
        while state.queue.pop_front_if(|head| head.ready <= self.now).is_some() {}
        state.queue.push_back(Queued { call, ready: end });
        self.times.place_work(slot, Span::new(begin, end));
        self.reach((call, Milestone::Started));
        self.reach((call, Milestone::Done));
    }

    /// When the head of a stream may start, once its needs are met. None for a marker, which takes no time.
    #[inline(always)]
    fn earliest_start(&self, stream: StreamId, head: Queued) -> Option<i64> {
        let (does, state, costs) = (&self.model.calls[head.call], &self.gpus.streams[stream], &self.model.costs);
        match does.action {
            Action::Work if let Some(start) = self.pinned_start(head.call) => Some(start),
            Action::Work => {
                let is_tight = does.starts_early || self.plan.has(head.call, Plan::BACK_TO_BACK);
                let gap = if is_tight { 0 } else { costs.gap[state.last_kind][usize::from(does.kind)] };
                // Work that was still queued when the window began cannot start before it.
                Some(
                    head.ready
                        .max(self.from)
                        .max(state.last_end + gap)
                        .max(state.handed + costs.handover[usize::from(does.kind)]),
                )
            }
            Action::HostFunction => Some(head.ready.max(state.handed)),
            _ => None,
        }
    }

    /// Passes the markers at the head of a stream, and schedules the work behind them once it is free to go.
    pub(super) fn advance(&mut self, stream: StreamId) {
        while let Some(&head) = self.gpus.streams[stream].queue.front() {
            while let Some(&(_, need)) = self.gpus.streams[stream].needs.front().filter(|(call, _)| *call == head.call)
            {
                let Some(time) = self.await_need(need, head.call, Event::Stream(stream)) else { return };
                let state = &mut self.gpus.streams[stream];
                state.needs.pop_front();
                state.handed = state.handed.max(time);
            }
            if let Some(ready) = self.earliest_start(stream, head) {
                return self.schedule(ready, head.call, Event::Ready(stream));
            } else if self.gpus.streams[stream].handed > self.now {
                return self.schedule(self.gpus.streams[stream].handed, head.call, Event::Stream(stream));
            }
            let slot = self.slot(head.call);
            self.times.place_work(slot, Span::new(self.now, self.now));
            self.gpus.streams[stream].queue.pop_front();
            self.reach((head.call, Milestone::Done));
        }
    }

    /// The recorded start of work that began before the window.
    #[inline(always)]
    fn pinned_start(&self, call: CallId) -> Option<i64> {
        let timeline = self.timeline;
        (timeline.calls[call].span.start <= self.from)
            .then(|| timeline.work_span(call))?
            .map(|work| work.start)
            .filter(|&start| start <= self.from)
    }

    pub(super) fn start(&mut self, stream: StreamId) {
        let state = &self.gpus.streams[stream];
        let (call, device, process) = (state.queue[0].call, state.device, state.process);
        let slot = self.slot(call);
        let duration = self.plan.duration(self.model, call) as i64;
        let is_forced = self.timeline.calls[call].admitted || self.pinned_start(call).is_some();
        let engine = self.model.engine(call, device);
        let gpu = &mut self.gpus.devices[device];
        let start = match engine {
            Engine::Sms(load) if is_forced || gpu.waiting.is_empty() && gpu.sharing.has_room(process) => {
                self.admit(stream, load);
                return self.expect_kernel_end(device);
            }
            Engine::Sms(load) => return gpu.waiting.push_back((stream, load)),
            Engine::Copy(engine) => {
                let free = &mut gpu.engines_free[engine];
                let start = free.filter(|_| !is_forced).map_or(self.now, |free| free.max(self.now));
                *free = (*free).max(Some(start + duration));
                start
            }
            Engine::None => self.now,
        };
        self.times.start_work(slot, start);
        self.reach((call, Milestone::Started));
        self.schedule(start + duration, call, Event::Done(stream));
    }

    fn admit(&mut self, stream: StreamId, load: Load) {
        let state = &self.gpus.streams[stream];
        let (call, slot) = (state.queue[0].call, self.slot(state.queue[0].call));
        let gpu = &mut self.gpus.devices[state.device];
        let goal = gpu.sharing.advance(self.now) + f64::from(self.plan.duration(self.model, call));
        gpu.sharing.add(state.process, load);
        gpu.running.push(Reverse((goal.to_bits(), call, stream, load)));
        self.times.start_work(slot, self.now);
        self.reach((call, Milestone::Started));
    }

    fn expect_kernel_end(&mut self, device: DeviceId) {
        let gpu = &mut self.gpus.devices[device];
        let progress = gpu.sharing.advance(self.now);
        let next = gpu.running.peek().map(|&Reverse((goal, call, ..))| {
            (self.now + ((f64::from_bits(goal) - progress) * gpu.sharing.slowdown()).clamp(0.0, 1e16) as i64, call)
        });
        gpu.due = next.map(|(due, _)| due);
        if let Some((due, call)) = next {
            self.schedule(due, call, Event::Kernels(device));
        }
    }

    pub(super) fn finish_kernels(&mut self, device: DeviceId) {
        let gpu = &mut self.gpus.devices[device];
        let Some(Reverse((_, _, stream, load))) = (gpu.due == Some(self.now)).then(|| gpu.running.pop()).flatten()
        else {
            return;
        };
        gpu.sharing.advance(self.now);
        gpu.sharing.remove(self.gpus.streams[stream].process, load);
        loop {
            let (gpu, streams) = (&mut self.gpus.devices[device], &self.gpus.streams);
            let Some((next, load)) = gpu.waiting.pop_front_if(|(next, _)| gpu.sharing.has_room(streams[*next].process))
            else {
                break;
            };
            self.admit(next, load);
        }
        self.expect_kernel_end(device);
        self.finish(stream);
    }

    pub(super) fn finish(&mut self, stream: StreamId) {
        let state = &mut self.gpus.streams[stream];
        let Some(Queued { call, .. }) = state.queue.pop_front() else { return };
        (state.last_end, state.last_kind) = (self.now, self.model.calls[call].kind.into());
        let slot = self.slot(call);
        self.times.ends[slot].gpu = self.now;
        self.reach((call, Milestone::Done));
        self.advance(stream);
    }
}
