//! Where one thread's pause is ended by another thread, or by a host function.
//!
//! A trace shows no locks or condition variables. But a thread that resumes just after another thread's call, and
//! does so nearly every time that it pauses before the same call, was woken by it.

use rustc_hash::FxHashMap;
use unstall_ingest::NONE;

use super::{Blocking, Draft};
use crate::api::Class;
use crate::units::{MS, US};

/// A shorter pause between two calls is the thread's own work.
pub(crate) const LONG_GAP: i64 = 200 * US;
const LONGEST_DELAY: i64 = MS;
/// Tenths of a call's pauses that must end this way.
const CONSISTENT: u32 = 7;
/// A thread that issues this much into the sleeper's stream during the pause has taken its turn.
const TURN: usize = 3;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Wakeup {
    pub by: u32,
    /// By the end of that call's GPU work, and not by its return.
    pub on_gpu: bool,
    pub delay: i64,
}

struct Finder<'a> {
    draft: &'a Draft,
    previous: &'a [u32],
    blockings: &'a [Blocking],
    /// When the work ahead of each host function ended, with that work's call, by time.
    signals: Vec<(i64, u32)>,
}

impl Finder<'_> {
    fn back_from(&self, call: u32) -> impl Iterator<Item = u32> {
        std::iter::successors(Some(call), |&call| self.previous.get(call as usize).copied())
            .take_while(|&call| call != NONE)
    }

    fn was_blocked(&self, call: u32) -> bool {
        let found = self.blockings.binary_search_by_key(&call, |blocking| blocking.call);
        found.is_ok_and(|row| self.draft.op_end(self.blockings[row].awaited) > self.draft.calls.start[call as usize])
    }

    /// `others` are the last calls of the process's other threads.
    fn waker(&self, call: u32, asleep: Option<i64>, others: impl Iterator<Item = u32>) -> Option<Wakeup> {
        let (draft, start) = (self.draft, self.draft.calls.start[call as usize]);
        let end = |other: u32| draft.calls.end[other as usize];
        let can_wake =
            |&other: &u32| end(other) <= start && !matches!(draft.class(other), Class::Query | Class::Unrecorded);
        let latest = others
            .filter_map(|last| self.back_from(last).take(4).find(can_wake))
            .max_by_key(|&other| (end(other), other));
        let by_call = |by: u32| Wakeup { by, on_gpu: false, delay: start - end(by) };
        let Some(asleep) = asleep else { return latest.map(by_call) };
        let limit = LONGEST_DELAY.min((start - asleep) / 2);
        let signal = self.signals[..self.signals.partition_point(|&(time, _)| time <= start)].last();
        if let Some(&(time, by)) =
            signal.filter(|&&(time, by)| start - time <= limit && draft.process(by) == draft.process(call))
            && latest.is_none_or(|other| end(other) < time)
        {
            return Some(Wakeup { by, on_gpu: true, delay: start - time });
        }
        let latest = latest?;
        if start - end(latest) <= limit {
            let recent = self
                .back_from(latest)
                .take(4)
                .take_while(|&other| start - end(other) <= limit.min(start - end(latest) + LONG_GAP));
            return Some(by_call(recent.into_iter().find(|&other| self.was_blocked(other)).unwrap_or(latest)));
        }
        let stream = draft.calls.stream[call as usize];
        let turn = self.back_from(latest).take(8 * TURN).take_while(|&other| end(other) > asleep);
        (stream != NONE && turn.filter(|&other| draft.calls.stream[other as usize] == stream).count() >= TURN)
            .then(|| by_call(latest))
    }
}

/// By the woken call. A thread's first call follows the last call of another, which may have started it.
pub(super) fn find(draft: &Draft, previous: &[u32], blockings: &[Blocking]) -> FxHashMap<u32, Wakeup> {
    let signal = |&(_, op): &(u32, u32)| (op != NONE).then(|| (draft.op_end(op), draft.links.call[op as usize]));
    let mut signals: Vec<(i64, u32)> = draft.rare.callbacks.iter().filter_map(signal).collect();
    signals.sort_unstable();
    let finder = Finder { draft, previous, blockings, signals };
    let mut last = vec![NONE; draft.trace.threads.len()];
    let mut active: Vec<Vec<u32>> = vec![Vec::new(); draft.trace.processes.len()];
    let (mut found, mut pauses) = (Vec::new(), FxHashMap::<_, (u32, u32)>::default());
    for call in 0..draft.calls.len() as u32 {
        let (row, thread) = (call as usize, draft.calls.thread[call as usize]);
        let asleep = draft.calls.end.get(previous[row] as usize).copied();
        last[thread as usize] = call;
        if asleep.is_some_and(|asleep| draft.calls.start[row] - asleep < LONG_GAP)
            || draft.class(call) == Class::Unrecorded
        {
            continue;
        }
        let threads = &mut active[draft.process(call) as usize];
        let others = threads.iter().rev().filter(|&&other| other != thread).take(64).map(|&other| last[other as usize]);
        let wakeup = finder.waker(call, asleep, others);
        if asleep.is_none() {
            threads.push(thread);
        }
        let shape = draft.trace.work.shape.get(draft.calls.op[row] as usize).copied();
        let key = asleep.map(|_| (thread, draft.calls.name[row], shape));
        let (all, woken) = pauses.entry(key).or_default();
        (*all, *woken) = (*all + 1, *woken + u32::from(wakeup.is_some()));
        found.extend(wakeup.map(|wakeup| (call, key, wakeup)));
    }
    let is_consistent = |key: &Option<_>| {
        key.is_none() || u64::from(pauses[key].1) * 10 >= u64::from(pauses[key].0) * u64::from(CONSISTENT)
    };
    found.into_iter().filter(|(_, key, _)| is_consistent(key)).map(|(call, _, wakeup)| (call, wakeup)).collect()
}
