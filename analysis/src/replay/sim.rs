//! The event loop, and who waits for what.
//!
//! A thread waits only for calls that came earlier in the recording, and a stream only for work that has been
//! issued. So no edit can make the simulation deadlock.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::FxHashMap;

use super::edit::Plan;
use super::gpu::Gpus;
use super::graph::last_end;
use super::host::Thread;
use super::{Graph, Times};

/// A point in the life of a call and its work.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Milestone {
    Returned = 1,
    Started = 2,
    Done = 4,
}

/// In a call's state, beside its milestones: someone waits for one of them.
const AWAITED: u8 = 8;

/// A call and one of its milestones.
pub(super) type Need = (u32, Milestone);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Event {
    /// A GPU's next kernel may have ended.
    Kernels(u32),
    /// The head of a stream has ended, may start, or may have nothing left to wait for.
    Done(u32),
    Ready(u32),
    Stream(u32),
    Thread(u32),
}

pub(super) struct Sim<'a, 'b> {
    pub graph: &'b Graph<'a>,
    pub plan: &'b Plan,
    /// Whatever began before this happens as recorded.
    pub from: i64,
    pub now: i64,
    pub times: Times<'a>,
    pub threads: Vec<Thread>,
    pub gpus: Gpus,
    states: Vec<u8>,
    /// By time, and then by the call concerned, so that the order never depends on how rows were numbered.
    events: BinaryHeap<Reverse<(i64, u32, Event)>>,
    waiters: FxHashMap<Need, Vec<(u32, Event)>>,
}

pub(super) fn run<'a>(graph: &Graph<'a>, from: i64, plan: &Plan) -> Times<'a> {
    let (timeline, calls) = (graph.timeline, plan.calls.clone());
    let times = Times { timeline, first: calls.start, host: vec![(0, 0); calls.len()], gpu: vec![(0, 0); calls.len()] };
    let mut sim = Sim {
        graph,
        plan,
        from,
        now: i64::MIN,
        times,
        threads: vec![Thread::default(); timeline.trace.threads.len()],
        gpus: Gpus::new(graph, plan),
        states: vec![0; calls.len()],
        events: BinaryHeap::new(),
        waiters: FxHashMap::default(),
    };
    for call in calls.clone().filter(|&call| !calls.contains(&timeline.previous[call as usize])) {
        let thread = timeline.calls.thread[call as usize];
        sim.threads[thread as usize].call = call;
        sim.schedule(i64::MIN, call, Event::Thread(thread));
    }
    while let Some(Reverse((time, _, event))) = sim.events.pop() {
        sim.now = time;
        match event {
            Event::Thread(thread) => sim.run_thread(thread),
            Event::Stream(stream) => sim.advance(stream),
            Event::Ready(stream) => sim.start(stream),
            Event::Done(stream) => sim.finish(stream),
            Event::Kernels(device) => sim.finish_kernels(device),
        }
    }
    sim.times
}

impl Sim<'_, '_> {
    pub(super) fn slot(&self, call: u32) -> usize {
        call.wrapping_sub(self.plan.calls.start) as usize
    }

    pub(super) fn schedule(&mut self, time: i64, call: u32, event: Event) {
        self.events.push(Reverse((time.max(self.now), call, event)));
    }

    /// Moves the clock to `time` if nothing else happens first.
    pub(super) fn skip_to(&mut self, time: i64) -> bool {
        let is_next = self.events.peek().is_none_or(|next| time < next.0.0);
        if is_next {
            self.now = self.now.max(time);
        }
        is_next
    }

    /// What is not simulated has happened.
    pub(super) fn reached(&self, (call, milestone): Need) -> bool {
        self.states.get(self.slot(call)).is_none_or(|state| state & milestone as u8 != 0)
    }

    /// When a need was met. If it is not met yet, `event` happens as soon as it is.
    pub(super) fn await_need(&mut self, need: Need, waiter: u32, event: Event) -> Option<i64> {
        if !self.reached(need) {
            let slot = self.slot(need.0);
            self.states[slot] |= AWAITED;
            self.waiters.entry(need).or_default().push((waiter, event));
            return None;
        }
        Some(match need.1 {
            Milestone::Returned => self.times.call(need.0).1,
            Milestone::Started => self.times.work(need.0).0,
            Milestone::Done => self.times.work(need.0).1,
        })
    }

    #[inline]
    pub(super) fn reach(&mut self, need: Need) {
        let slot = self.slot(need.0);
        self.states[slot] |= need.1 as u8;
        if self.states[slot] & AWAITED != 0 {
            self.wake(need);
        }
    }

    #[cold]
    fn wake(&mut self, need: Need) {
        for (waiter, event) in self.waiters.remove(&need).unwrap_or_default() {
            self.schedule(self.now, waiter, event);
        }
    }

    /// Takes a call that was over before the window began as recorded.
    pub(super) fn keep_if_over(&mut self, call: u32) -> bool {
        let (timeline, slot) = (self.graph.timeline, self.slot(call));
        let is_over = timeline.call_span(call).0 < self.from
            && last_end(timeline, call) <= self.from
            && timeline.op_of(call).is_some();
        if is_over {
            (self.times.host[slot], self.times.gpu[slot]) =
                (timeline.call_span(call), timeline.work_span(call).unwrap_or_default());
            [Milestone::Returned, Milestone::Started, Milestone::Done]
                .into_iter()
                .for_each(|milestone| self.reach((call, milestone)));
        }
        is_over
    }
}
