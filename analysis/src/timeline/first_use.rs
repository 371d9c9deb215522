//! What a process pays once: loading kernels, compiling, setting libraries up, and filling its allocator.

use unstall_ingest::{Class, OverheadKind};

use super::{Pause, Stage, Timeline};
use crate::base::{COMPILATION, CallId, Intervals, LONG_GAP, SLOW_SET_UP, Span};
use crate::libraries::Duty;

const LOADING: &str = "loading kernels";
const COMPILING: &str = "compiling";
const SETTING_UP: &str = "setting libraries up";
const FILLING: &str = "filling the allocator";

pub(crate) struct FirstUse {
    /// When the driver says that it loaded kernels.
    loads: Intervals,
    /// Most of what is allocated is never freed.
    keeps_memory: bool,
}

impl FirstUse {
    pub(crate) fn new(timeline: &Timeline) -> Self {
        let loads = timeline.overheads.iter().filter(|overhead| overhead.kind == OverheadKind::KernelLoad);
        let classes = || timeline.other_calls(timeline.calls.ids()).map(|call| timeline.calls[call].class);
        let count = |wanted: [Class; 2]| classes().filter(|class| wanted.contains(class)).count();
        Self {
            loads: Intervals::union(loads.map(|load| Span::new(load.start, load.end)), Span::ALL),
            keeps_memory: 2 * count([Class::Free, Class::HostFree]) < count([Class::Alloc, Class::HostAlloc]),
        }
    }

    /// The next kernel of a call's thread, if that has not run before.
    fn next_new(timeline: &Timeline, call: CallId) -> Option<crate::base::OpId> {
        let mut later = [call].into_iter().chain(timeline.calls_after(call)).take(64);
        later.find_map(|call| timeline.launched(call)).filter(|&op| timeline.is_first_run(op))
    }

    pub(crate) fn of_call(&self, timeline: &Timeline, id: CallId) -> Option<&'static str> {
        let call = &timeline.calls[id];
        let is_slow_before_new = |least: i64| call.span.length() >= least && Self::next_new(timeline, id).is_some();
        match call.class {
            class if class == Class::Module || call.loads => Some(LOADING),
            Class::Alloc | Class::HostAlloc => self.keeps_memory.then_some(FILLING),
            Class::Launch => (call.wait.is_none() && is_slow_before_new(LONG_GAP)).then_some(LOADING),
            Class::Other | Class::FindKernel | Class::Free => {
                let has_waited = timeline.wait_of(id).is_some_and(|wait| wait.blocked > 0);
                (!has_waited && is_slow_before_new(SLOW_SET_UP)).then_some(SETTING_UP)
            }
            _ => None,
        }
    }

    /// In a single pass every kernel is new, so it takes more than that.
    pub(crate) fn of_pause(&self, timeline: &Timeline, pause: &Pause) -> Option<&'static str> {
        let (call, length) = (&timeline.calls[pause.call], pause.span.length());
        let new = || Self::next_new(timeline, pause.call);
        match timeline.stage_of(pause) {
            Some(Stage::Duty(Duty::Compiles | Duty::Tunes)) => Some(COMPILING),
            _ if 2 * self.loads.overlap(pause.span) > length => Some(LOADING),
            Some(Stage::Duty(_) | Stage::Requests) => None,
            _ if length >= COMPILATION && new().is_some_and(|op| timeline.framework.compiles(timeline.shape(op))) => {
                Some(COMPILING)
            }
            None | Some(Stage::Dispatch(_)) if call.class == Class::Module => Some(LOADING),
            Some(&Stage::Dispatch(site)) if length >= SLOW_SET_UP && timeline.places[site].path().contains("::") => {
                new().map(|_| SETTING_UP)
            }
            _ => None,
        }
    }
}
