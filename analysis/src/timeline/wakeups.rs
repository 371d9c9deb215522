//! Where one thread's pause is ended by another thread, or by a host function.
//!
//! A trace shows no locks or condition variables. But a thread that resumes just after another thread's call, and
//! does so nearly every time that it pauses before the same call, was woken by it.

use rustc_hash::FxHashMap;
use unstall_ingest::Class;

use super::Timeline;
use crate::base::{CallId, LONG_GAP, MS, ThreadId};

const LONGEST_DELAY: i64 = MS;
/// Tenths of a call's pauses that must end this way.
const CONSISTENT: u64 = 7;
/// A thread that issues this much into the sleeper's stream during the pause has taken its turn.
const TURN: usize = 3;
/// The waker is looked for among so many threads: those that last started, or resumed after a pause.
const MOST_WAKERS: usize = 64;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Wakeup {
    pub by: CallId,
    /// By the end of that call's GPU work, and not by its return.
    pub on_gpu: bool,
    pub delay: i64,
}

struct Finder<'a> {
    timeline: &'a Timeline,
    /// When the work ahead of each host function ended, with that work's call, by time.
    signals: Vec<(i64, CallId)>,
}

impl Finder<'_> {
    fn back_from(&self, call: CallId) -> impl Iterator<Item = CallId> {
        [call].into_iter().chain(self.timeline.calls_before(call))
    }

    fn was_blocked(&self, call: CallId) -> bool {
        let timeline = self.timeline;
        timeline.wait_of(call).is_some_and(|wait| timeline.end_of(wait.awaited) > timeline.calls[call].span.start)
    }

    /// `others` are the last calls of the process's other threads.
    fn waker(&self, call: CallId, others: impl Iterator<Item = CallId>) -> Option<Wakeup> {
        let (timeline, calls) = (self.timeline, &self.timeline.calls);
        let start = calls[call].span.start;
        let since = |other: CallId| start - calls[other].span.end;
        let can_wake =
            |&other: &CallId| since(other) >= 0 && !matches!(calls[other].class, Class::Query | Class::Unrecorded);
        let latest = others
            .filter_map(|last| self.back_from(last).take(4).find(can_wake))
            .max_by_key(|&other| (calls[other].span.end, other));
        let by_call = |by: CallId| Wakeup { by, on_gpu: false, delay: since(by) };
        let Some(pause) = timeline.pause_before(call) else { return latest.map(by_call) };
        let limit = LONGEST_DELAY.min(pause.length() / 2);
        if let Some(&(time, by)) = self.signals[..self.signals.partition_point(|&(time, _)| time <= start)].last()
            && start - time <= limit
            && timeline.process(by) == timeline.process(call)
            && latest.is_none_or(|other| calls[other].span.end < time)
        {
            return Some(Wakeup { by, on_gpu: true, delay: start - time });
        }
        let latest = latest?;
        if since(latest) <= limit {
            let reach = limit.min(since(latest) + LONG_GAP);
            let mut recent = self.back_from(latest).take(4).take_while(|&other| since(other) <= reach);
            return Some(by_call(recent.find(|&other| self.was_blocked(other)).unwrap_or(latest)));
        }
        let stream = calls[call].stream?;
        let turn = self.back_from(latest).take(8 * TURN).take_while(|&other| calls[other].span.end > pause.start);
        (turn.filter(|&other| calls[other].stream == Some(stream)).count() >= TURN).then(|| by_call(latest))
    }
}

/// The pauses of one thread before one kind of call.
#[derive(Default)]
struct Pauses {
    all: u64,
    woken: u64,
}

/// By the woken call. A thread's first call follows the last call of another, which may have started it.
pub(super) fn find(timeline: &Timeline) -> FxHashMap<CallId, Wakeup> {
    let signalled = timeline.rare.callbacks.iter().filter_map(|&(_, after)| after);
    let mut signals: Vec<_> = signalled.filter_map(|op| Some((timeline.end_of(op), timeline.ops[op].call?))).collect();
    signals.sort_unstable();
    let finder = Finder { timeline, signals };
    let mut last = timeline.threads.each_with(None);
    let mut active = timeline.processes.each_with(Vec::<ThreadId>::new());
    let (mut found, mut pauses) = (Vec::new(), FxHashMap::<_, Pauses>::default());
    for (id, call) in timeline.calls.entries() {
        last[call.thread] = Some(id);
        let pause = timeline.pause_before(id);
        if pause.is_some_and(|pause| pause.length() < LONG_GAP) || call.class == Class::Unrecorded {
            continue;
        }
        let threads = &mut active[timeline.process(id)];
        threads.retain(|&other| other != call.thread);
        let wakeup = finder.waker(id, threads.iter().filter_map(|&other| last[other]));
        threads.insert(0, call.thread);
        threads.truncate(MOST_WAKERS);
        let kind = pause.map(|_| (call.thread, call.name, call.op.map(|op| timeline.ops[op].shape)));
        let pauses = pauses.entry(kind).or_default();
        pauses.all += 1;
        pauses.woken += u64::from(wakeup.is_some());
        found.extend(wakeup.map(|wakeup| (id, kind, wakeup)));
    }
    let is_consistent = |kind: &Option<_>| kind.is_none() || pauses[kind].woken * 10 >= pauses[kind].all * CONSISTENT;
    found.into_iter().filter(|(_, kind, _)| is_consistent(kind)).map(|(call, _, wakeup)| (call, wakeup)).collect()
}

#[cfg(test)]
mod tests {
    use crate::testing::rounds;

    #[test]
    fn a_thread_that_resumes_after_each_of_anothers_syncs_is_woken_by_it() {
        let timeline =
            rounds(4, |t, _| t.thread(0).launch("step", 1000).sync().wake(1).on(1).launch("next", 5).on(0)).timeline();
        let by_syncs = timeline.wakeups.values().filter(|wakeup| timeline.calls[wakeup.by].class.is_sync());
        assert_eq!(by_syncs.count(), 3, "four rounds have three pauses");
    }
}
