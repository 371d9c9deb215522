//! Splits the window into GPU busy by kind of work, and GPU idle by cause.

use unstall_ingest::{Kind, NONE, OverheadKind, table};

use crate::api::Class;
use crate::intervals::{Intervals, Span, clip, overlap};
use crate::report::{Share, ShareGroup};
use crate::timeline::{Cause, Timeline};
use crate::window::Window;

table! {
    /// Pauses of the host, in no CUDA call, during which the GPU was idle.
    pub(crate) Pauses, PauseRows, Pause {
        /// The call that ended it.
        call: u32,
        site: u32,
        idle: i64,
    }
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
    pub pauses: Pauses,
}

struct Blame<'a> {
    timeline: &'a Timeline,
    profiler: Intervals,
    idle: [i64; IDLE_LABELS.len()],
    pauses: PauseRows,
}

impl Blame<'_> {
    fn add(&mut self, cause: Idle, time: i64) {
        self.idle[cause as usize] += time;
    }

    fn pause(&mut self, call: u32, pause: Span, gap: Span) {
        let time = overlap(pause, gap);
        if pause.1.saturating_sub(pause.0) <= self.timeline.framework.longest_dispatch() {
            return self.add(Idle::Launching, time);
        }
        let profiler = self.profiler.overlap(clip(pause, gap));
        self.add(Idle::Profiler, profiler);
        self.add(Idle::HostCode, time - profiler);
        if time > profiler {
            self.pauses.push(Pause { call, site: self.timeline.calls.site[call as usize], idle: time - profiler });
        }
    }

    /// Walks back from a call through what its thread, or the thread that woke it, did during an idle gap.
    fn host(&mut self, mut call: u32, gap: Span) {
        let timeline = self.timeline;
        let mut until = timeline.call_span(call).0;
        while until > gap.0 {
            let waker = timeline.wakeups.get(&call).filter(|wakeup| !wakeup.on_gpu).map(|wakeup| wakeup.by);
            let before = waker.unwrap_or(timeline.previous[call as usize]);
            if before == NONE {
                return self.pause(call, (i64::MIN, until), gap);
            }
            let (start, end) = clip(timeline.call_span(before), (i64::MIN, until));
            self.pause(call, (end, until), gap);
            self.in_call(before, (start, end), gap);
            (call, until) = (before, start.min(end));
        }
    }

    fn in_call(&mut self, call: u32, span: Span, gap: Span) {
        let time = overlap(span, gap);
        if time == 0 {
            return;
        }
        let cause = match self.timeline.class(call) {
            class if class.is_allocator() => Idle::Allocating,
            Class::Other | Class::Module => Idle::OtherCalls,
            _ if self.timeline.wait_of(call).is_some() => Idle::Returning,
            _ => Idle::Launching,
        };
        self.add(cause, time);
    }

    /// An idle gap that the start of `op` ended.
    fn before(&mut self, op: u32, gap: Span) {
        let timeline = self.timeline;
        let Some(call) = timeline.call_of(op).filter(|&call| timeline.class(call) != Class::Unrecorded) else {
            return self.add(Idle::Unknown, gap.1 - gap.0);
        };
        let issued = timeline.call_span(call).0.clamp(gap.0, gap.1);
        let cause = match () {
            () if timeline.caused_by(op, Cause::Unexplained) => Idle::Unknown,
            () if timeline.caused_by(op, Cause::Launch) && timeline.calls.op[call as usize] == op => Idle::Launching,
            () => Idle::Queued,
        };
        self.add(cause, gap.1 - issued);
        self.host(call, (gap.0, issued));
    }

    /// The idle gap at the end of the window.
    fn after(&mut self, window: &Window, gap: Span) {
        let Some(call) = window.calls.end.checked_sub(1) else { return self.add(Idle::Unknown, gap.1 - gap.0) };
        let span = self.timeline.call_span(call);
        self.pause(call, (span.1, gap.1), gap);
        self.in_call(call, span, gap);
        self.host(call, gap);
    }
}

impl Breakdown {
    pub(crate) fn new(timeline: &Timeline, window: &Window) -> Self {
        let flushes = timeline.trace.overheads.iter().filter(|overhead| overhead.kind == OverheadKind::Profiler);
        let profiler = Intervals::union(flushes.map(|overhead| (overhead.start, overhead.end)), window.span());
        let mut blame = Blame { timeline, profiler, idle: Default::default(), pauses: PauseRows::default() };
        let (mut covered, mut reached) = ([0; 3], [window.from; 3]);
        for op in window.ops(timeline) {
            let (start, end) = clip(timeline.op_span(op), window.span());
            if start > reached[2] {
                blame.before(op, (reached[2], start));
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
        if reached[2] < window.to {
            blame.after(window, (reached[2], window.to));
        }
        Self { covered, idle: blame.idle, pauses: blame.pauses.freeze() }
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
