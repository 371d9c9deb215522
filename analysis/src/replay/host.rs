//! Host threads in the simulation.

use unstall_ingest::NONE;

use super::edit::Plan;
use super::graph::{Action, Step};
use super::sim::{Event, Milestone, Need, Sim};
use crate::api::Class;
use crate::timeline::Block;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Phase {
    /// Between calls.
    #[default]
    Pause,
    Enter,
    /// Waiting before it issues its work.
    Before,
    /// Waiting for its own work.
    After,
}

#[derive(Clone, Default)]
pub(super) struct Thread {
    pub call: u32,
    phase: Phase,
    needs: Vec<Need>,
    /// When the last work that the call waited for ended.
    released: Option<i64>,
    waits_for_own: bool,
}

impl Sim<'_, '_> {
    /// Runs a thread until it has to wait, or something else is due.
    pub(super) fn run_thread(&mut self, thread: u32) {
        let (at, resume) = (thread as usize, Event::Thread(thread));
        loop {
            let call = self.threads[at].call;
            if call >= self.plan.calls.end {
                return;
            }
            let step = &self.graph.steps[call as usize];
            let phase = self.threads[at].phase;
            match phase {
                Phase::Pause if self.keep_if_over(call) => self.threads[at].call = step.next,
                Phase::Pause => {
                    let Some(start) = self.arrival(call, step, resume) else { return };
                    self.threads[at].phase = Phase::Enter;
                    if !self.skip_to(start) {
                        return self.schedule(start, call, resume);
                    }
                }
                Phase::Enter if self.is_plain(call, step) => {
                    let (slot, (cost, lead)) = (self.slot(call), self.cost(call, step));
                    self.times.host[slot].0 = self.now;
                    self.issue(call, self.now + lead);
                    self.leave(at, call, step, cost);
                }
                Phase::Enter => self.enter(at, call, step),
                Phase::Before | Phase::After => {
                    while let Some(&need) = self.threads[at].needs.last() {
                        let Some(time) = self.await_need(need, call, resume) else { return };
                        self.threads[at].needs.pop();
                        self.threads[at].released = self.threads[at].released.max(Some(time));
                    }
                    if let Some(released) = self.threads[at].released.filter(|&released| released > self.now)
                        && !self.skip_to(released)
                    {
                        return self.schedule(released, call, resume);
                    }
                    let (cost, lead) = self.cost(call, step);
                    if phase == Phase::Before && step.action != Action::Nothing {
                        self.issue(call, self.now + lead);
                    }
                    if phase == Phase::Before && self.threads[at].waits_for_own {
                        self.threads[at].needs.push((call, Milestone::Done));
                        self.threads[at].phase = Phase::After;
                    } else {
                        self.leave(at, call, step, cost);
                    }
                }
            }
        }
    }

    /// Most calls issue work and wait for nothing.
    #[inline]
    fn is_plain(&self, call: u32, step: &Step) -> bool {
        let calls = &self.graph.timeline.calls;
        step.action == Action::Work
            && !step.has(Step::BLOCKS)
            && calls.target[call as usize] == NONE
            && self.gpus.in_the_way(calls.stream[call as usize], self.graph.costs.queue_depth).is_none()
    }

    /// When a call begins, or none while that depends on another thread.
    fn arrival(&mut self, call: u32, step: &Step, resume: Event) -> Option<i64> {
        let timeline = self.graph.timeline;
        let (recorded, previous) = (timeline.calls.start[call as usize], timeline.previous[call as usize]);
        let free_since = if previous == NONE { i64::MIN } else { self.times.call(previous).1 };
        if recorded < self.from || timeline.class(call) == Class::Unrecorded {
            Some(recorded)
        } else if step.has(Step::WOKEN) {
            let wakeup = timeline.wakeups[&call];
            let need = (wakeup.by, if wakeup.on_gpu { Milestone::Done } else { Milestone::Returned });
            Some(free_since.max(self.await_need(need, call, resume)? + wakeup.delay).max(self.from))
        } else if previous == NONE {
            Some(recorded)
        } else if self.plan.has(call, Plan::GRAPHED) {
            Some(free_since.max(self.from))
        } else {
            Some((free_since + recorded - timeline.calls.end[previous as usize]).max(self.from))
        }
    }

    /// Works out what a call must wait for, of the work that has been issued so far in this replay.
    fn enter(&mut self, at: usize, call: u32, step: &Step) {
        let (timeline, slot) = (self.graph.timeline, self.slot(call));
        let (stream, target) = (timeline.calls.stream[call as usize], timeline.calls.target[call as usize]);
        self.times.host[slot].0 = self.now;
        let mut needs = std::mem::take(&mut self.threads[at].needs);
        let blocking =
            (step.has(Step::BLOCKS) && !self.plan.has(call, Plan::UNBLOCKED)).then(|| timeline.wait_of(call)).flatten();
        let block = blocking.map_or(Block::No, |row| {
            match timeline.trace.work.stream.get(timeline.blockings[row].own as usize) {
                Some(&own) if self.plan.has(call, Plan::NARROWED) => Block::Stream(own),
                _ => timeline.blockings[row].block,
            }
        });
        match block {
            Block::No | Block::Own => {}
            Block::Stream(stream) => self.gpus.stream_tails(stream, at as u32, false, &mut needs),
            Block::Staged { .. } => self.gpus.stream_tails(stream, at as u32, true, &mut needs),
            Block::Context(context) => self.gpus.context_tails(context, &mut needs),
            Block::Call(other) => needs.push((other, Milestone::Done)),
        }
        if target != NONE && !self.reached((target, Milestone::Returned)) {
            needs.push((target, Milestone::Returned));
        }
        if step.action == Action::Work
            && timeline.calls.start[call as usize] >= self.from
            && !self.plan.has(call, Plan::GRAPHED)
            && timeline.class(call) != Class::Unrecorded
        {
            needs.extend(self.gpus.in_the_way(stream, self.graph.costs.queue_depth));
        }
        let waits_for_own = matches!(block, Block::Own | Block::Staged { own: true });
        self.threads[at] = Thread { call, phase: Phase::Before, needs, released: None, waits_for_own };
    }

    /// A call's own time on the host, and its work's lead.
    fn cost(&self, call: u32, step: &Step) -> (i64, i64) {
        let (costs, kind) = (&self.graph.costs, step.kind as usize);
        if self.plan.has(call, Plan::FREE | Plan::GRAPHED) {
            (0, 0)
        } else if !self.plan.has(call, Plan::UNBLOCKED) || !step.has(Step::BLOCKS) {
            (step.cost as i64, step.lead as i64)
        } else if step.action == Action::Work {
            (costs.issue[kind], (costs.issue[kind] + costs.latency[kind]).max(0))
        } else {
            (0, 0)
        }
    }

    fn leave(&mut self, at: usize, call: u32, step: &Step, cost: i64) {
        let (timeline, slot) = (self.graph.timeline, self.slot(call));
        let (start, recorded_end) = (self.times.host[slot].0, timeline.calls.end[call as usize]);
        self.times.host[slot].1 = if recorded_end <= self.from {
            recorded_end
        } else if step.has(Step::BLOCKS) && timeline.class(call).is_sync() && !self.plan.has(call, Plan::UNBLOCKED) {
            let woken = self.threads[at]
                .released
                .filter(|&released| released > start)
                .map_or(start, |released| released + cost);
            woken.max(start + self.graph.costs.idle_sync)
        } else {
            self.now + cost
        };
        self.reach((call, Milestone::Returned));
        if step.action == Action::Nothing {
            self.times.gpu[slot] = (self.now, self.now);
            self.reach((call, Milestone::Done));
        }
        (self.threads[at].call, self.threads[at].phase) = (step.next, Phase::Pause);
    }
}
