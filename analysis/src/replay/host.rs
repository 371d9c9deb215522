//! Host threads in the simulation.

use unstall_ingest::Class;

use super::edit::Plan;
use super::model::{Action, Behaviour};
use super::sim::{Event, Milestone, Need, Sim};
use crate::base::{CallId, Span, ThreadId};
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
    /// None once it has made its last.
    pub call: Option<CallId>,
    phase: Phase,
    /// When it entered a call that may wait.
    entered: i64,
    needs: Vec<Need>,
    /// When the last work that the call waited for ended.
    released: Option<i64>,
    waits_for_own: bool,
}

impl Sim<'_> {
    /// Runs a thread until it has to wait, or something else is due.
    pub(super) fn run_thread(&mut self, thread: ThreadId) {
        let resume = Event::Thread(thread);
        loop {
            let Some(call) = self.threads[thread].call.filter(|&call| self.plan.calls.contains(call)) else { return };
            let does = &self.model.calls[call];
            let phase = self.threads[thread].phase;
            match phase {
                Phase::Pause if self.keep_if_over(call) => self.threads[thread].call = self.timeline.next_call(call),
                Phase::Pause => {
                    let Some(start) = self.arrival(call, does, resume) else { return };
                    if !self.skip_to(start) {
                        self.threads[thread].phase = Phase::Enter;
                        return self.schedule(start, call, resume);
                    }
                    self.enter(thread, call, does);
                }
                Phase::Enter => self.enter(thread, call, does),
                Phase::Before | Phase::After => {
                    while let Some(&need) = self.threads[thread].needs.last() {
                        let Some(time) = self.await_need(need, call, resume) else { return };
                        self.threads[thread].needs.pop();
                        self.threads[thread].released = self.threads[thread].released.max(Some(time));
                    }
                    if let Some(released) = self.threads[thread].released.filter(|&released| released > self.now)
                        && !self.skip_to(released)
                    {
                        return self.schedule(released, call, resume);
                    }
                    let (cost, lead) = self.cost(call, does);
                    if phase == Phase::Before && does.action != Action::Nothing {
                        self.issue(call, self.now + lead);
                    }
                    if phase == Phase::Before && self.threads[thread].waits_for_own {
                        self.threads[thread].needs.push((call, Milestone::Done));
                        self.threads[thread].phase = Phase::After;
                    } else {
                        self.leave(thread, call, does, cost);
                    }
                }
            }
        }
    }

    #[inline(always)]
    fn enter(&mut self, thread: ThreadId, call: CallId, does: &Behaviour) {
        self.times.enter(self.slot(call), self.now);
        if !self.is_plain(call, does) {
            return self.gather_needs(thread, call, does);
        }
        let (cost, lead) = self.cost(call, does);
        self.issue(call, self.now + lead);
        self.leave(thread, call, does, cost);
    }

    /// Most calls issue work and wait for nothing.
    #[inline(always)]
    fn is_plain(&self, call: CallId, does: &Behaviour) -> bool {
        let call = &self.timeline.calls[call];
        does.action == Action::Work
            && call.wait.is_none()
            && call.follows.is_none()
            && call.stream.is_some_and(|stream| self.gpus.in_the_way(stream, self.model.costs.queue_depth).is_none())
    }

    /// When a call begins, or none while that depends on another thread.
    #[inline(always)]
    fn arrival(&mut self, call: CallId, does: &Behaviour, resume: Event) -> Option<i64> {
        let timeline = self.timeline;
        let (recorded, previous) = (timeline.calls[call].span.start, timeline.calls[call].previous);
        let free_since = previous.map(|previous| self.times.returned(previous));
        if recorded < self.from || timeline.calls[call].class == Class::Unrecorded {
            return Some(recorded);
        }
        if does.is_woken
            && let Some(wakeup) = timeline.wakeups.get(&call)
        {
            let need = (wakeup.by, if wakeup.on_gpu { Milestone::Done } else { Milestone::Returned });
            let woken = self.await_need(need, call, resume)? + self.plan.pause(call, wakeup.delay);
            return Some(woken.max(free_since.unwrap_or(i64::MIN)).max(self.from));
        }
        let Some((free_since, pause)) = free_since.zip(timeline.pause_before(call)) else { return Some(recorded) };
        Some(
            (free_since + self.plan.pause(call, pause.length() - pause.length().clamp(0, does.pause_cut.into())))
                .max(self.from),
        )
    }

    /// Works out what a call must wait for, of the work that has been issued so far in this replay.
    fn gather_needs(&mut self, thread: ThreadId, call: CallId, does: &Behaviour) {
        let timeline = self.timeline;
        let recorded = &timeline.calls[call];
        let mut needs = std::mem::take(&mut self.threads[thread].needs);
        let wait = timeline.wait_of(call).filter(|_| !self.plan.has(call, Plan::UNBLOCKED));
        let block = wait.map_or(Block::No, |wait| match wait.own {
            Some(own) if self.plan.has(call, Plan::NARROWED) => Block::Stream(timeline.ops[own].stream),
            _ if recorded.op.is_some() && self.plan.has(call, Plan::PINNED) => Block::Own,
            _ => wait.block,
        });
        match (block, recorded.stream) {
            (Block::Stream(stream), _) => self.gpus.stream_tails(stream, thread, false, &mut needs),
            (Block::Staged { .. }, Some(stream)) => self.gpus.stream_tails(stream, thread, true, &mut needs),
            (Block::Context(context), _) => {
                let only_waits = does.action == Action::Nothing && recorded.follows.is_none();
                self.gpus.context_tails(context, only_waits.then_some(call), &mut needs);
            }
            (Block::Call(other), _) => needs.push((other, Milestone::Done)),
            _ => {}
        }
        needs.extend(recorded.follows.map(|other| (other, Milestone::Returned)).filter(|&need| !self.reached(need)));
        if let Some(stream) = recorded.stream
            && does.action == Action::Work
            && recorded.span.start >= self.from
            && !self.plan.has(call, Plan::GRAPHED)
            && recorded.class != Class::Unrecorded
        {
            needs.extend(self.gpus.in_the_way(stream, self.model.costs.queue_depth));
        }
        let waits_for_own = matches!(block, Block::Own | Block::Staged { own: true, .. });
        self.threads[thread] =
            Thread { call: Some(call), phase: Phase::Before, entered: self.now, needs, released: None, waits_for_own };
    }

    /// A call's own time on the host, and its work's lead.
    #[inline(always)]
    fn cost(&self, call: CallId, does: &Behaviour) -> (i64, i64) {
        let (costs, kind) = (&self.model.costs, usize::from(does.kind));
        if self.plan.has(call, Plan::FREE | Plan::GRAPHED) {
            (0, 0)
        } else if !self.plan.has(call, Plan::UNBLOCKED | Plan::PINNED) || self.timeline.calls[call].wait.is_none() {
            (self.plan.own(call, does.cost as i64), self.plan.own(call, does.lead as i64))
        } else if !self.plan.has(call, Plan::UNBLOCKED) {
            (costs.own_wake, costs.lead[kind])
        } else if does.action == Action::Work {
            (costs.issue[kind], (costs.issue[kind] + costs.latency[kind]).max(0))
        } else {
            (0, 0)
        }
    }

    #[inline(always)]
    fn leave(&mut self, thread: ThreadId, call: CallId, does: &Behaviour, cost: i64) {
        let (timeline, slot) = (self.timeline, self.slot(call));
        let (start, recorded_end) = (self.threads[thread].entered, timeline.calls[call].span.end);
        self.times.ends[slot].host = if recorded_end <= self.from {
            recorded_end
        } else if timeline.calls[call].wait.is_some()
            && timeline.calls[call].class.is_sync()
            && !self.plan.has(call, Plan::UNBLOCKED)
        {
            let woken = self.threads[thread]
                .released
                .filter(|&released| released > start)
                .map_or(start, |released| released + cost);
            woken.max(start + self.model.costs.idle_sync + self.plan.own(call, does.lead as i64))
        } else {
            self.now + cost
        };
        self.reach((call, Milestone::Returned));
        if does.action == Action::Nothing {
            self.times.place_work(slot, Span::new(self.now, self.now));
            self.reach((call, Milestone::Done));
            if let Some(Block::Context(context)) = timeline.wait_of(call).map(|wait| wait.block) {
                self.gpus.end_sync(context, call);
            }
        }
        (self.threads[thread].call, self.threads[thread].phase) = (timeline.next_call(call), Phase::Pause);
    }
}
