//! The calls with which an autotuner tries kernels out.

use rustc_hash::FxHashMap;
use unstall_ingest::Class;

use super::Timeline;
use crate::base::{CallId, StackId, distinct};
use crate::libraries::{Duty, Habit, NO_BENCHMARK, PYTORCH, is_autograd};

/// One trial of cuDNN's has no more calls than this, and no more than so many prepare or end a search.
const LONGEST_TRIAL: usize = 2000;
const LONGEST_SET_UP: usize = 32;

impl Timeline {
    /// In order.
    pub(crate) fn tuners_calls(&self) -> &[CallId] {
        self.trials.get_or_init(|| distinct([self.tritons_trials(), self.cudnns_trials()].concat()))
    }

    /// Whether most of some calls are made where `cudnn.benchmark` searches.
    pub(crate) fn are_in_convolutions(&self, calls: &[CallId]) -> bool {
        self.habits_of(calls).iter().any(|habit| habit.fix("late-compile", "") == Some(NO_BENCHMARK))
    }

    /// Their stacks show them.
    fn tritons_trials(&self) -> Vec<CallId> {
        let may_tune = self.stacks.iter().flatten().any(|frame| frame.file.contains("triton/"));
        let mut known = self.stacks.each_with(None);
        let is_tuner =
            |stack: StackId| Habit::all_in(&self.stacks[stack], "").iter().any(|habit| habit.duty == Duty::Tunes);
        let tunes = |call: &CallId| {
            self.any_stack(*call).is_some_and(|stack| *known[stack].get_or_insert_with(|| is_tuner(stack)))
        };
        self.calls.ids().iter().take(if may_tune { usize::MAX } else { 0 }).filter(tunes).collect()
    }

    /// They have the stack of the convolution itself. Each ends with a wait for an event, which that never makes.
    fn cudnns_trials(&self) -> Vec<CallId> {
        let (mut known, mut found) = (FxHashMap::default(), Vec::new());
        let waits = self.waits.iter().take(if self.framework == PYTORCH { usize::MAX } else { 0 });
        for sync in waits.map(|wait| wait.call).filter(|&call| self.calls[call].class == Class::EventSync) {
            let is_inside = *known
                .entry((self.calls[sync].site, self.any_stack(sync)))
                .or_insert_with(|| self.are_in_convolutions(&[sync]));
            // The backward pass has no stacks. It searches if the forward pass does, with a device sync in each trial.
            let may_follow = !found.is_empty() && is_autograd(&self.threads[self.calls[sync].thread].name);
            let trial = (is_inside || may_follow).then(|| self.trial_up_to(sync)).flatten();
            let has_sync = |calls: &Vec<CallId>| calls.iter().any(|&call| self.calls[call].class == Class::DeviceSync);
            found.extend(trial.filter(|calls| is_inside || has_sync(calls)).into_iter().flatten());
        }
        found
    }

    /// Back to the trial before it or to the start of the search, and with the calls that get and free its workspace.
    fn trial_up_to(&self, sync: CallId) -> Option<Vec<CallId>> {
        let mut device_syncs = 0;
        let is_start = |call: CallId| {
            let (class, name) = (self.calls[call].class, self.call_name(call));
            device_syncs += usize::from(class == Class::DeviceSync);
            device_syncs == 2 || matches!(class, Class::EventSync | Class::Alloc) || name.contains("MemGetInfo")
        };
        let length = self.calls_before(sync).take(LONGEST_TRIAL).position(is_start)? + 1;
        let is_set_up = |&call: &CallId| {
            let own = &self.calls[call];
            own.op.is_none() && (own.wait.is_none() || own.class.is_allocator())
        };
        let before = self.calls_before(sync).skip(length).take(LONGEST_SET_UP).take_while(is_set_up);
        let after = self.calls_after(sync).take(LONGEST_SET_UP).take_while(is_set_up);
        Some(self.calls_before(sync).take(length).chain([sync]).chain(before).chain(after).collect())
    }
}
