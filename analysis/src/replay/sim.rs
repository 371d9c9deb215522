//! The event loop, and who waits for what.
//!
//! A thread waits only for calls that came earlier in the recording, and a stream only for work that has been
//! issued. So no edit can make the simulation deadlock.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::FxHashMap;

use super::edit::Plan;
use super::gpu::Gpus;
use super::host::Thread;
use super::model::last_end;
use super::{Model, Times};
use crate::base::{ById, CallId, DeviceId, Id, StreamId, ThreadId};
use crate::timeline::Timeline;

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
pub(super) type Need = (CallId, Milestone);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Event {
    /// A GPU's next kernel may have ended.
    Kernels(DeviceId),
    /// The head of a stream has ended, may start, or may have nothing left to wait for.
    Done(StreamId),
    Ready(StreamId),
    Stream(StreamId),
    Thread(ThreadId),
}

pub(super) struct Sim<'a> {
    pub model: &'a Model,
    pub timeline: &'a Timeline,
    pub plan: &'a Plan,
    /// Whatever began before this happens as recorded.
    pub from: i64,
    pub now: i64,
    pub times: Times,
    pub threads: ById<ThreadId, Thread>,
    pub gpus: Gpus,
    pub states: Vec<u8>,
    /// By time, and then by the call concerned, so that the order never depends on how rows were numbered.
    events: BinaryHeap<Reverse<(i64, CallId, Event)>>,
    waiters: FxHashMap<Need, Vec<(CallId, Event)>>,
}

pub(super) fn run(model: &Model, from: i64, plan: &Plan, times: Times) -> Times {
    let (timeline, calls) = (&*model.timeline, plan.calls);
    let mut sim = Sim {
        model,
        timeline,
        plan,
        from,
        now: i64::MIN,
        times,
        threads: timeline.threads.each_with(Thread::default()),
        gpus: Gpus::new(model, plan),
        states: vec![0; calls.len()],
        events: BinaryHeap::new(),
        waiters: FxHashMap::default(),
    };
    let is_first = |&call: &CallId| timeline.calls[call].previous.is_none_or(|previous| !calls.contains(previous));
    for call in calls.iter().filter(is_first).take(timeline.threads_during(calls)) {
        let thread = timeline.calls[call].thread;
        sim.threads[thread].call = Some(call);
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

impl Sim<'_> {
    pub(super) fn slot(&self, call: CallId) -> usize {
        call.index().wrapping_sub(self.plan.calls.indexes().start)
    }

    pub(super) fn schedule(&mut self, time: i64, call: CallId, event: Event) {
        self.events.push(Reverse((time.max(self.now), call, event)));
    }

    pub(super) fn next_event(&self) -> i64 {
        self.events.peek().map_or(i64::MAX, |next| next.0.0)
    }

    /// Moves the clock to `time` if nothing else happens first.
    pub(super) fn skip_to(&mut self, time: i64) -> bool {
        let is_next = time < self.next_event();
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
    pub(super) fn await_need(&mut self, need: Need, waiter: CallId, event: Event) -> Option<i64> {
        if !self.reached(need) {
            let slot = self.slot(need.0);
            self.states[slot] |= AWAITED;
            self.waiters.entry(need).or_default().push((waiter, event));
            return None;
        }
        Some(match need.1 {
            Milestone::Returned => self.times.returned(need.0),
            Milestone::Started => self.times.work(need.0).start,
            Milestone::Done => self.times.done(need.0),
        })
    }

    #[inline(always)]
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
    pub(super) fn keep_if_over(&mut self, call: CallId) -> bool {
        let (timeline, slot) = (self.timeline, self.slot(call));
        let is_over = timeline.calls[call].span.start < self.from
            && last_end(timeline, call) <= self.from
            && timeline.calls[call].op.is_some();
        if is_over {
            self.times.enter(slot, timeline.calls[call].span.start);
            self.times.ends[slot].host = timeline.calls[call].span.end;
            self.times.place_work(slot, timeline.work_span(call).unwrap_or_default());
            [Milestone::Returned, Milestone::Started, Milestone::Done]
                .into_iter()
                .for_each(|milestone| self.reach((call, milestone)));
        }
        is_over
    }
}
