//! Streams and GPUs in the simulation.

mod streams;

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use unstall_ingest::NONE;

use super::edit::Plan;
use super::graph::{Action, Step};
use super::sim::{Event, Milestone, Sim};
use crate::occupancy::Load;
use crate::timeline::{Engine, Sharing};
pub(super) use streams::Gpus;
use streams::Queued;

#[derive(Clone, Default)]
struct Device {
    sharing: Sharing,
    /// By the progress at which each ends, as bits: its call, its stream and its load.
    running: BinaryHeap<Reverse<(u64, u32, u32, Load)>>,
    /// Streams whose kernel waits for room, first come first served.
    waiting: VecDeque<(u32, Load)>,
    /// When the next kernel ends. Events for other times are stale.
    due: Option<i64>,
    engines_free: [Option<i64>; 2],
}

impl Sim<'_, '_> {
    pub(super) fn issue(&mut self, call: u32, ready: i64) {
        let recorded = self.graph.timeline.calls.stream[call as usize] as usize;
        if self.gpus.streams[recorded].is_solo {
            return self.run_solo(recorded, call, ready);
        }
        let stream = self.gpus.enqueue(self.graph, call, ready);
        if self.gpus.streams[stream as usize].queue.len() == 1 {
            self.advance(stream);
        }
    }

    /// The short cut for a stream that has its GPU to itself, which needs no events. Its milestones are reached
    /// ahead of their times.
    fn run_solo(&mut self, at: usize, call: u32, ready: i64) {
        let (step, slot) = (&self.graph.steps[call as usize], self.slot(call));
        let start = self.earliest_start(at, Queued { call, ready });
        let state = &mut self.gpus.streams[at];
        let begin = start.unwrap_or(self.now).max(self.now).max(state.last_end);
        let end = begin + self.plan.duration(self.graph, call) as i64;
        if start.is_some() {
            (state.last_end, state.last_kind) = (end, step.kind.into());
        }
        while state.queue.pop_front_if(|head| head.ready <= self.now).is_some() {}
        state.queue.push_back(Queued { call, ready: end });
        self.times.gpu[slot] = (begin, end);
        self.reach((call, Milestone::Started));
        self.reach((call, Milestone::Done));
    }

    /// When the head of a stream may start, once its needs are met. None for a marker, which takes no time.
    #[inline]
    fn earliest_start(&self, at: usize, head: Queued) -> Option<i64> {
        let (step, state, costs) = (&self.graph.steps[head.call as usize], &self.gpus.streams[at], &self.graph.costs);
        match step.action {
            Action::Work => self.pinned_start(head.call).or_else(|| {
                let is_tight = step.has(Step::EARLY) || self.plan.has(head.call, Plan::BACK_TO_BACK);
                let gap = if is_tight { 0 } else { costs.gap[state.last_kind][step.kind as usize] };
                // Work that was still queued when the window began cannot start before it.
                Some(
                    head.ready
                        .max(self.from)
                        .max(state.last_end + gap)
                        .max(state.handed + costs.handover[step.kind as usize]),
                )
            }),
            Action::HostFunction => Some(head.ready.max(state.handed)),
            _ => None,
        }
    }

    /// Passes the markers at the head of a stream, and schedules the work behind them once it is free to go.
    pub(super) fn advance(&mut self, stream: u32) {
        let at = stream as usize;
        while let Some(&head) = self.gpus.streams[at].queue.front() {
            while let Some(&(_, need)) = self.gpus.streams[at].needs.front().filter(|(call, _)| *call == head.call) {
                let Some(time) = self.await_need(need, head.call, Event::Stream(stream)) else { return };
                let state = &mut self.gpus.streams[at];
                state.needs.pop_front();
                state.handed = state.handed.max(time);
            }
            if let Some(ready) = self.earliest_start(at, head) {
                return self.schedule(ready, head.call, Event::Ready(stream));
            } else if self.gpus.streams[at].handed > self.now {
                return self.schedule(self.gpus.streams[at].handed, head.call, Event::Stream(stream));
            }
            let slot = self.slot(head.call);
            self.times.gpu[slot] = (self.now, self.now);
            self.gpus.streams[at].queue.pop_front();
            self.reach((head.call, Milestone::Done));
        }
    }

    /// The recorded start of work that began before the window.
    fn pinned_start(&self, call: u32) -> Option<i64> {
        let timeline = self.graph.timeline;
        (timeline.calls.start[call as usize] <= self.from)
            .then(|| timeline.work_span(call))?
            .map(|(start, _)| start)
            .filter(|&start| start <= self.from)
    }

    pub(super) fn start(&mut self, stream: u32) {
        let state = &self.gpus.streams[stream as usize];
        let (call, device, process) = (state.queue[0].call, state.device, state.process);
        let (step, slot) = (&self.graph.steps[call as usize], self.slot(call));
        let duration = self.plan.duration(self.graph, call) as i64;
        let is_forced = step.has(Step::ADMITTED) || self.pinned_start(call).is_some();
        let engine = if step.action == Action::Work { self.graph.engine(call, device) } else { Engine::None };
        let gpu = &mut self.gpus.devices[device as usize];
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
        self.times.gpu[slot].0 = start;
        self.reach((call, Milestone::Started));
        self.schedule(start + duration, call, Event::Done(stream));
    }

    fn admit(&mut self, stream: u32, load: Load) {
        let state = &self.gpus.streams[stream as usize];
        let (call, slot) = (state.queue[0].call, self.slot(state.queue[0].call));
        let gpu = &mut self.gpus.devices[state.device as usize];
        let goal = gpu.sharing.advance(self.now) + f64::from(self.plan.duration(self.graph, call));
        gpu.sharing.add(state.process, load);
        gpu.running.push(Reverse((goal.to_bits(), call, stream, load)));
        self.times.gpu[slot].0 = self.now;
        self.reach((call, Milestone::Started));
    }

    fn expect_kernel_end(&mut self, device: u32) {
        let gpu = &mut self.gpus.devices[device as usize];
        let progress = gpu.sharing.advance(self.now);
        let next = gpu.running.peek().map(|&Reverse((goal, call, ..))| {
            (self.now + ((f64::from_bits(goal) - progress) * gpu.sharing.slowdown()).clamp(0.0, 1e16) as i64, call)
        });
        gpu.due = next.map(|(due, _)| due);
        if let Some((due, call)) = next {
            self.schedule(due, call, Event::Kernels(device));
        }
    }

    pub(super) fn finish_kernels(&mut self, device: u32) {
        let gpu = &mut self.gpus.devices[device as usize];
        let Some(Reverse((_, _, stream, load))) = (gpu.due == Some(self.now)).then(|| gpu.running.pop()).flatten()
        else {
            return;
        };
        gpu.sharing.advance(self.now);
        gpu.sharing.remove(self.gpus.streams[stream as usize].process, load);
        loop {
            let (gpu, streams) = (&mut self.gpus.devices[device as usize], &self.gpus.streams);
            let Some((next, load)) =
                gpu.waiting.pop_front_if(|(next, _)| gpu.sharing.has_room(streams[*next as usize].process))
            else {
                break;
            };
            self.admit(next, load);
        }
        self.expect_kernel_end(device);
        self.finish(stream);
    }

    pub(super) fn finish(&mut self, stream: u32) {
        let state = &mut self.gpus.streams[stream as usize];
        let call = state.queue.pop_front().map_or(NONE, |head| head.call);
        (state.last_end, state.last_kind) = (self.now, self.graph.steps[call as usize].kind.into());
        let slot = self.slot(call);
        self.times.gpu[slot].1 = self.now;
        self.reach((call, Milestone::Done));
        self.advance(stream);
    }
}
