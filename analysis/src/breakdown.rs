//! Splits the window into GPU busy by kind of work, and GPU idle by cause. With several GPUs, each figure is
//! the mean of theirs.

use unstall_ingest::{Kind, OverheadKind};

use crate::api::Class;
use crate::ids::{ById, CallId, Ids, OpId, PauseId, ProcessId};
use crate::intervals::{Intervals, Span};
use crate::report::{Share, ShareGroup};
use crate::timeline::{Cause, Pause, Timeline};
use crate::window::Window;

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
    /// In the order of their calls.
    pub pauses: ById<PauseId, Pause>,
}

/// One GPU's time.
#[derive(Clone)]
struct Blame<'a> {
    timeline: &'a Timeline,
    profiler: &'a Intervals,
    /// As in [`Breakdown`], and until when each was so.
    covered: [i64; 3],
    reached: [i64; 3],
    idle: [i64; IDLE_LABELS.len()],
    pauses: Vec<Pause>,
    /// The process whose work came last.
    process: Option<ProcessId>,
}

impl<'a> Blame<'a> {
    fn new(timeline: &'a Timeline, profiler: &'a Intervals, window: &Window) -> Self {
        let reached = [window.span.start; 3];
        Self {
            timeline,
            profiler,
            covered: [0; 3],
            reached,
            idle: Default::default(),
            pauses: Vec::new(),
            process: None,
        }
    }

    /// Work comes in the order of its starts.
    fn add_work(&mut self, op: OpId, window: &Window) {
        let Span { start, end } = self.timeline.ops[op].span.clip(window.span);
        if start > self.reached[2] {
            self.before(op, Span::new(self.reached[2], start));
        }
        let level = match self.timeline.shape(op).kind {
            Kind::Kernel => 0,
            Kind::Graph => 1,
            _ => 2,
        };
        for level in level..3 {
            self.covered[level] += (end - start.max(self.reached[level])).max(0);
            self.reached[level] = self.reached[level].max(end);
        }
        self.process = Some(self.timeline.stream(op).process);
    }

    fn finish(&mut self, window: &Window) {
        if self.reached[2] < window.span.end {
            self.after(window, Span::new(self.reached[2], window.span.end));
        }
        // One pause can span several idle gaps.
        self.pauses.sort_by_key(|pause| (pause.call, pause.span));
        self.pauses.dedup_by(|next, pause| {
            let is_same = (pause.call, pause.span) == (next.call, next.span);
            pause.idle += if is_same { next.idle } else { 0 };
            is_same
        });
    }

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
            self.pauses.push(Pause { call, span: pause, idle: time - profiler });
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
            Class::Other | Class::Module | Class::BeginCapture | Class::EndCapture => Idle::OtherCalls,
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
        let is_own = |&call: &CallId| self.process.is_none_or(|process| process == self.timeline.process(call));
        let Some(call) = Ids::<CallId>::new(0..window.calls.indexes().end).iter().rfind(is_own) else {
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
        let mut gpus = timeline.devices.each_with(None);
        for op in timeline.ops_in(window.span) {
            let unused = || Blame::new(timeline, &profiler, window);
            gpus[timeline.stream(op).device].get_or_insert_with(unused).add_work(op, window);
        }
        let mut gpus: Vec<Blame> = gpus.iter_mut().filter_map(Option::take).collect();
        gpus.extend(gpus.is_empty().then(|| Blame::new(timeline, &profiler, window)));
        gpus.iter_mut().for_each(|gpu| gpu.finish(window));

        let mean = |of: &dyn Fn(&Blame) -> i64| gpus.iter().map(of).sum::<i64>() / gpus.len() as i64;
        let covered = std::array::from_fn(|level| mean(&|gpu| gpu.covered[level]));
        let mut idle: [i64; IDLE_LABELS.len()] = std::array::from_fn(|cause| mean(&|gpu| gpu.idle[cause]));
        // The means are rounded down, and the shares must still sum to the window.
        let rest = window.length() - covered[2] - idle.iter().sum::<i64>();
        idle.iter_mut().max().into_iter().for_each(|largest| *largest += rest);
        // A pause that idles several GPUs counts once.
        let mut pauses: Vec<Pause> = gpus.into_iter().flat_map(|gpu| gpu.pauses).collect();
        pauses.sort_by_key(|pause| (pause.call, pause.span, -pause.idle));
        pauses.dedup_by_key(|pause| (pause.call, pause.span));
        Self { covered, idle, pauses: pauses.into() }
    }

    /// The largest cause of idle time, as it reads after "while".
    pub(crate) fn main_idle_cause(&self) -> &'static str {
        match (0..IDLE_LABELS.len()).max_by_key(|&cause| self.idle[cause]).unwrap_or(0) {
            cause if cause == Idle::Queued as usize => "it passes from one queued piece of work to the next",
            cause if cause == Idle::Profiler as usize => "the profiler does its own work",
            cause if cause == Idle::Unknown as usize => "it waits for something that the trace does not show",
            cause => IDLE_LABELS[cause],
        }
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
