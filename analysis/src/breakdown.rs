//! Splits the window into GPU busy by kind of work, and GPU idle by cause.

use unstall_ingest::{Kind, OverheadKind};

use crate::api::Class;
use crate::ids::{CallId, OpId};
use crate::intervals::{Intervals, Span};
use crate::report::{Share, ShareGroup};
use crate::timeline::{Cause, Timeline};
use crate::window::Window;

/// A pause of the host, in no CUDA call, during which the GPU was idle.
#[derive(Clone, Copy)]
pub(crate) struct Pause {
    /// The call that ended it.
    pub call: CallId,
    pub idle: i64,
}

#[derive(Clone, Copy)]
enum Idle {
    HostCode,
    Launching,
    Returning,
    Allocating,
    OtherCalls,
    Queued,
    Profiler,
    Unknown,
}

const IDLE_LABELS: [&str; 8] = [
    "the host runs its own code",
    "the host is launching work",
    "the host returns from a wait",
    "the host allocates or frees",
    "the host is in other CUDA calls",
    "gaps between queued work",
    "the profiler's own work",
    "cause not recorded",
];

pub(crate) struct Breakdown {
    /// Time with a kernel running; with a kernel or a graph; with anything.
    covered: [i64; 3],
    idle: [i64; IDLE_LABELS.len()],
    pub pauses: Vec<Pause>,
}

struct Blame<'a> {
    timeline: &'a Timeline,
    profiler: Intervals,
    idle: [i64; IDLE_LABELS.len()],
    pauses: Vec<Pause>,
}

impl Blame<'_> {
    fn add(&mut self, cause: Idle, time: i64) {
        self.idle[cause as usize] += time;
    }

    fn pause(&mut self, call: CallId, pause: Span, gap: Span) {
        let time = pause.overlap(gap);
        if pause.length() <= self.timeline.framework.longest_dispatch() {
            return self.add(Idle::Launching, time);
        }
        let profiler = self.profiler.overlap(pause.clip(gap));
        self.add(Idle::Profiler, profiler);
        self.add(Idle::HostCode, time - profiler);
        if time > profiler {
            self.pauses.push(Pause { call, idle: time - profiler });
        }
    }

    /// Walks back from a call through what its thread, or the thread that woke it, did during an idle gap.
    fn host(&mut self, mut call: CallId, gap: Span) {
        let timeline = self.timeline;
        let mut until = timeline.calls[call].span.start;
        while until > gap.start {
            let waker = timeline.wakeups.get(&call).filter(|wakeup| !wakeup.on_gpu).map(|wakeup| wakeup.by);
            let Some(before) = waker.or(timeline.calls[call].previous) else {
                return self.pause(call, Span::new(Span::ALL.start, until), gap);
            };
            let span = timeline.calls[before].span.clip(Span::new(i64::MIN, until));
            self.pause(call, Span::new(span.end, until), gap);
            self.in_call(before, span, gap);
            (call, until) = (before, span.start.min(span.end));
        }
    }

    fn in_call(&mut self, call: CallId, span: Span, gap: Span) {
        let time = span.overlap(gap);
        if time == 0 {
            return;
        }
        let cause = match self.timeline.calls[call].class {
            class if class.is_allocator() => Idle::Allocating,
            Class::Other | Class::Module => Idle::OtherCalls,
            _ if self.timeline.wait_of(call).is_some() => Idle::Returning,
            _ => Idle::Launching,
        };
        self.add(cause, time);
    }

    /// An idle gap that the start of `op` ended.
    fn before(&mut self, op: OpId, gap: Span) {
        let timeline = self.timeline;
        let Some(call) = timeline.ops[op].call.filter(|&call| timeline.calls[call].class != Class::Unrecorded) else {
            return self.add(Idle::Unknown, gap.length());
        };
        let issued = timeline.calls[call].span.start.clamp(gap.start, gap.end);
        let cause = match () {
            () if timeline.ops[op].cause == Cause::Unexplained => Idle::Unknown,
            () if timeline.ops[op].cause == Cause::Launch && timeline.calls[call].op == Some(op) => Idle::Launching,
            () => Idle::Queued,
        };
        self.add(cause, gap.end - issued);
        self.host(call, Span::new(gap.start, issued));
    }

    /// The idle gap at the end of the window.
    fn after(&mut self, window: &Window, gap: Span) {
        let Some(call) = crate::ids::Ids::<CallId>::new(0..window.calls.indexes().end).iter().next_back() else {
            return self.add(Idle::Unknown, gap.length());
        };
        let span = self.timeline.calls[call].span;
        self.pause(call, Span::new(span.end, gap.end), gap);
        self.in_call(call, span, gap);
        self.host(call, gap);
    }
}

impl Breakdown {
    pub(crate) fn new(timeline: &Timeline, window: &Window) -> Self {
        let flushes = timeline.overheads.iter().filter(|overhead| overhead.kind == OverheadKind::Profiler);
        let profiler = Intervals::union(flushes.map(|overhead| Span::new(overhead.start, overhead.end)), window.span);
        let mut blame = Blame { timeline, profiler, idle: Default::default(), pauses: Vec::new() };
        let (mut covered, mut reached) = ([0; 3], [window.span.start; 3]);
        for op in timeline.ops_in(window.span) {
            let Span { start, end } = timeline.ops[op].span.clip(window.span);
            if start > reached[2] {
                blame.before(op, Span::new(reached[2], start));
            }
            let level = match timeline.shape(op).kind {
                Kind::Kernel => 0,
                Kind::Graph => 1,
                _ => 2,
            };
            for level in level..3 {
                covered[level] += (end - start.max(reached[level])).max(0);
                reached[level] = reached[level].max(end);
            }
        }
        if reached[2] < window.span.end {
            blame.after(window, Span::new(reached[2], window.span.end));
        }
        Self { covered, idle: blame.idle, pauses: blame.pauses }
    }

    pub(crate) fn busy(&self) -> i64 {
        self.covered[2]
    }

    pub(crate) fn host_code(&self) -> i64 {
        self.idle[Idle::HostCode as usize]
    }

    pub(crate) fn shares(&self) -> Vec<Share> {
        let [kernels, computing, busy] = self.covered;
        let busy = [
            (ShareGroup::Kernel, "kernels", kernels),
            (ShareGroup::Kernel, "graphs", computing - kernels),
            (ShareGroup::Copy, "copies and memsets only", busy - computing),
        ];
        let mut idle: Vec<_> =
            IDLE_LABELS.into_iter().zip(self.idle).map(|(label, time)| (ShareGroup::Idle, label, time)).collect();
        idle.sort_by_key(|&(_, _, time)| -time);
        busy.into_iter()
            .chain(idle)
            .filter(|share| share.2 != 0)
            .map(|(group, label, time_ns)| Share { group, label: label.to_owned(), time_ns })
            .collect()
    }
}
