//! Tiny traces that can be checked by hand, and the one helper that checks them.
//!
//! Times are microseconds. A call takes 10, and its work starts when it returns or when its stream has drained. A
//! call that blocks returns when that work ends.

use unstall_ingest::builder::{Call, Op, Range, Target, TraceBuilder};
use unstall_ingest::{Device, Direction, Doing, Kind, NONE, Shape, StreamKind, Trace};

use crate::Analysis;
use crate::base::{Options, US, time};
use crate::libraries::NOT_READY;
use crate::report::Finding;
use crate::timeline::Timeline;

/// Compares a tiny trace's status and findings with a snapshot.
macro_rules! check {
    ($tiny:expr, @$snapshot:literal) => {
        insta::assert_snapshot!($tiny.diagnosis(), @$snapshot)
    };
}
pub(crate) use check;

const CALL: i64 = 10;
const STREAMS: usize = 4;
const THREADS: usize = 2;

/// A program with one process on one GPU. Stream 0 is the default stream.
pub(crate) struct Tiny {
    pub trace: TraceBuilder,
    clocks: [i64; THREADS],
    drained: [i64; STREAMS],
    thread: usize,
    stream: usize,
}

/// A program that runs `round` so many times.
pub(crate) fn rounds(count: usize, round: impl Fn(&mut Tiny, usize) -> &mut Tiny) -> Tiny {
    let mut tiny = Tiny::new();
    (0..count).for_each(|number| _ = round(&mut tiny, number));
    tiny
}

pub(crate) fn once(program: impl Fn(&mut Tiny) -> &mut Tiny) -> Tiny {
    rounds(1, |tiny, _| program(tiny))
}

/// Where and when the next call is made.
impl Tiny {
    fn new() -> Self {
        let mut trace = TraceBuilder::default();
        let (process, mut device) = (trace.add_process(1), Device::default());
        (device.sms, device.warps_per_sm, device.blocks_per_sm, device.compute_major) = (100, 64, 32, 9);
        trace.devices.push(device);
        trace.capture.has_diagnostics = true;
        (0..THREADS as u32).for_each(|tid| _ = trace.add_thread(process, tid));
        trace.add_stream(process, 0, 0, 0, StreamKind::Default);
        (1..STREAMS as u32).for_each(|id| _ = trace.add_stream(process, 0, 0, id, StreamKind::NonBlocking));
        Self { trace, clocks: [0; THREADS], drained: [0; STREAMS], thread: 0, stream: 0 }
    }

    pub(crate) fn on(&mut self, stream: usize) -> &mut Self {
        self.stream = stream;
        self
    }

    pub(crate) fn thread(&mut self, thread: usize) -> &mut Self {
        self.thread = thread;
        self
    }

    /// Moves to a thread that has slept until now.
    pub(crate) fn wake(&mut self, thread: usize) -> &mut Self {
        self.clocks[thread] = self.now().max(self.clocks[thread]);
        self.thread(thread).host(CALL)
    }

    pub(crate) fn host(&mut self, time: i64) -> &mut Self {
        self.clocks[self.thread] += time;
        self
    }

    pub(crate) fn when(&mut self, condition: bool, calls: impl Fn(&mut Self) -> &mut Self) -> &mut Self {
        if condition { calls(self) } else { self }
    }

    pub(crate) fn times(&mut self, count: usize, calls: impl Fn(&mut Self) -> &mut Self) -> &mut Self {
        (0..count).fold(self, |tiny, _| calls(tiny))
    }

    pub(crate) fn range(&mut self, name: &str, calls: impl Fn(&mut Self) -> &mut Self) -> &mut Self {
        let (start, name) = (self.now() * US, self.trace.add_range_name(name));
        let end = calls(self).now() * US - 1;
        self.trace.ranges.push(Range { start, end, thread: self.thread as u32, name });
        self
    }

    /// Changes what has been recorded so far.
    pub(crate) fn with(&mut self, change: impl Fn(&mut TraceBuilder)) -> &mut Self {
        change(&mut self.trace);
        self
    }

    fn now(&self) -> i64 {
        self.clocks[self.thread]
    }
}

/// Calls.
impl Tiny {
    pub(crate) fn call(&mut self, name: &str, time: i64) -> &mut Self {
        let names = &mut self.trace.call_names;
        let known = names.iter().position(|known| known == name).unwrap_or(names.len());
        names.extend((known == names.len()).then(|| name.to_owned()));
        let (start, end, correlation) = (self.now() * US, (self.now() + time) * US, self.next_correlation());
        let (thread, name) = (self.thread as u32, known as u32);
        self.trace.calls.push(Call { start, end, thread, name, correlation, status: 0, stack: NONE });
        self.host(time)
    }

    /// The last call returned this.
    pub(crate) fn returning(&mut self, status: u32) -> &mut Self {
        self.with(|trace| *trace.calls.status.last_mut().unwrap() = status)
    }

    /// A call that returns at `until`, or after its usual time.
    fn call_until(&mut self, name: &str, until: i64) -> &mut Self {
        self.call(name, CALL.max(until - self.now()))
    }

    fn next_correlation(&self) -> u32 {
        self.trace.calls.len() as u32 + 1
    }

    /// Queues the work of the next call, and returns when it ends.
    fn queue(&mut self, shape: Shape, time: i64, not_before: i64) -> i64 {
        let is_same = |known: &Shape| format!("{known:?}") == format!("{shape:?}");
        let index = self.trace.shapes.iter().position(is_same).unwrap_or(self.trace.shapes.len());
        self.trace.shapes.extend((index == self.trace.shapes.len()).then_some(shape));
        let start = self.drained[self.stream].max(self.now() + CALL).max(not_before);
        self.drained[self.stream] = start + time;
        let (stream, correlation, shape) = (self.stream as u32, self.next_correlation(), index as u32);
        self.trace.work.push(Op { start: start * US, end: (start + time) * US, stream, correlation, shape });
        start + time
    }

    /// A kernel that leaves the GPU mostly empty.
    pub(crate) fn launch(&mut self, name: &str, time: i64) -> &mut Self {
        self.launch_at(name, time, 0)
    }

    pub(crate) fn launch_at(&mut self, name: &str, time: i64, not_before: i64) -> &mut Self {
        self.queue(kernel(name, 8), time, not_before);
        self.call("cudaLaunchKernel", CALL)
    }

    pub(crate) fn launch_grid(&mut self, name: &str, blocks: u64, time: i64) -> &mut Self {
        self.queue(kernel(name, blocks), time, 0);
        self.call("cudaLaunchKernel", CALL)
    }

    /// A graph of one kernel, whose launch takes `call`.
    pub(crate) fn launch_graph(&mut self, call: i64, time: i64) -> &mut Self {
        self.queue(kernel("node", 8), time, self.now() + call);
        self.call("cudaGraphLaunch", call)
    }

    /// A kernel that starts only when all streams have drained.
    pub(crate) fn launch_after_all(&mut self, name: &str, time: i64) -> &mut Self {
        self.launch_at(name, time, self.all_drained())
    }

    pub(crate) fn launch_blocking(&mut self, name: &str, time: i64) -> &mut Self {
        let end = self.queue(kernel(name, 8), time, 0);
        self.call_until("cudaLaunchKernel", end)
    }

    /// `cudaMemcpyAsync` with pinned memory.
    pub(crate) fn copy_async(&mut self, direction: Direction, bytes: u64, time: i64) -> &mut Self {
        self.queue(copy(direction, bytes, false), time, 0);
        self.call("cudaMemcpyAsync", CALL)
    }

    /// `cudaMemcpyAsync` with pageable memory, which blocks.
    pub(crate) fn copy_pageable(&mut self, direction: Direction, bytes: u64, time: i64) -> &mut Self {
        let end = self.queue(copy(direction, bytes, true), time, 0);
        self.call_until("cudaMemcpyAsync", end)
    }

    /// `cudaMemcpy` with pinned memory.
    pub(crate) fn copy(&mut self, direction: Direction, bytes: u64, time: i64) -> &mut Self {
        let end = self.queue(copy(direction, bytes, false), time, 0);
        self.call_until("cudaMemcpy", end)
    }

    fn on_stream(&mut self, name: &str, until: i64) -> &mut Self {
        let (correlation, stream) = (self.next_correlation(), self.stream as u32);
        self.trace.targets.push(Target {
            process: 0,
            correlation,
            start: 0,
            end: 0,
            stream,
            event: NONE,
            record: NONE,
        });
        self.call_until(name, until)
    }

    pub(crate) fn sync(&mut self) -> &mut Self {
        self.on_stream("cudaStreamSynchronize", self.drained[self.stream])
    }

    /// A sync that then has so much to do itself.
    pub(crate) fn sync_and(&mut self, time: i64) -> &mut Self {
        self.on_stream("cudaStreamSynchronize", self.drained[self.stream] + time)
    }

    /// Queries the stream every 100 until it has drained.
    pub(crate) fn poll(&mut self) -> &mut Self {
        while self.now() < self.drained[self.stream] {
            self.on_stream("cudaStreamQuery", 0).returning(NOT_READY).host(100 - CALL);
        }
        self.on_stream("cudaStreamQuery", 0)
    }

    /// A call that waits for all streams.
    pub(crate) fn drain(&mut self, name: &str) -> &mut Self {
        self.call_until(name, self.all_drained())
    }

    fn all_drained(&self) -> i64 {
        self.drained.into_iter().max().unwrap_or(0)
    }

    /// Managed pages move for this long from now, while the thread goes on.
    pub(crate) fn migrate(&mut self, bytes: u64, time: i64) -> &mut Self {
        self.trace.shapes.push(copy(Direction::Migration, bytes, false));
        let (start, shape) = (self.now() * US, self.trace.shapes.len() as u32 - 1);
        self.trace.work.push(Op { start, end: start + time * US, stream: 0, correlation: 0, shape });
        self
    }

    /// Thread 1 and stream 1 belong to a second process.
    pub(crate) fn with_second_process(&mut self) -> &mut Self {
        let process = self.trace.add_process(2);
        self.trace.threads[1].process = process;
        (self.trace.streams[1].process, self.trace.streams[1].context) = (process, 1);
        self
    }

    /// The capture ends now, with so many launches unfinished.
    pub(crate) fn stop(&mut self, unfinished: u64) -> &mut Self {
        (self.trace.capture.end, self.trace.processes[0].unfinished) = (self.now() * US, unfinished);
        self
    }

    /// The thread spends this long in Python frames such as `score:3`, which are sampled every 500. What it waits
    /// for, the other thread has.
    pub(crate) fn seen(&mut self, doing: Doing, frames: &[&str], time: i64) -> &mut Self {
        let frame = |text: &&str| {
            let (function, line) = text.split_once(':').unwrap();
            unstall_ingest::Frame { function: function.to_owned(), file: "p.py".to_owned(), line: line.parse().ok() }
        };
        self.trace.stacks.push(frames.iter().map(frame).collect());
        let (stack, thread) = (self.trace.stacks.len() as u32 - 1, self.thread as u32);
        let holder = if doing == Doing::AwaitsGil { 1 - thread } else { NONE };
        for at in (self.now() + 250..self.now() + time).step_by(500) {
            self.trace.samples.push(unstall_ingest::Glimpse { time: at * US, thread, stack, doing, holder });
        }
        self.host(time)
    }

    /// The last call has the stack that was last seen.
    pub(crate) fn called_from_there(&mut self) -> &mut Self {
        self.with(|trace| *trace.calls.stack.last_mut().unwrap() = trace.stacks.len() as u32 - 1)
    }

    /// The thread spends this long in a stack, which is sampled every 100 ms.
    pub(crate) fn sampled_in(&mut self, functions: &[&str], time: i64) -> &mut Self {
        let (stack, thread) = (self.trace.add_stack(functions), self.thread as u32);
        for at in (self.now() + 1..self.now() + time).step_by(100_000) {
            self.trace.samples.push(unstall_ingest::Glimpse::running(at * US, thread, stack));
        }
        self.host(time)
    }
}

fn kernel(name: &str, blocks: u64) -> Shape {
    let mut shape = Shape::default();
    (shape.name, shape.full_name, shape.blocks, shape.threads) = (name.to_owned(), name.to_owned(), blocks, 256);
    shape
}

fn copy(direction: Direction, bytes: u64, pageable: bool) -> Shape {
    let mut shape = Shape::default();
    (shape.kind, shape.name) = (Kind::Copy, format!("{direction:?}").to_lowercase());
    (shape.direction, shape.bytes, shape.pageable) = (direction, bytes, pageable);
    shape
}

/// What becomes of it.
impl Tiny {
    pub(crate) fn finish(self) -> Trace {
        self.trace.finish()
    }

    pub(crate) fn timeline(self) -> Timeline {
        Timeline::new(self.finish()).0
    }

    pub(crate) fn report(self) -> crate::Report {
        Analysis::new(self.finish(), &Options::default()).unwrap().report().unwrap()
    }

    /// The status and the window's length, then a line for each finding.
    pub(crate) fn diagnosis(self) -> String {
        let report = self.report();
        let line = |finding: &Finding| {
            let saving = finding.saving_ns.map(|saving| format!(", saves {}", time(saving)));
            let worth = saving.or(finding.held_ns.map(|held| format!(", held {}", time(held)))).unwrap_or_default();
            format!("\n{}[{}] ×{}{worth}", finding.severity.name(), finding.rule, finding.count)
        };
        let findings: String = report.findings.iter().map(line).collect();
        format!("{}, {}{findings}", report.verdict.status.name(), time(report.window_ns()))
    }
}
