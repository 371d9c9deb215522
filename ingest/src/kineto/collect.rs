//! Turns events into rows.

use rustc_hash::FxHashMap;

use super::event::Event;
use super::facts::Facts;
use super::launches::{self, Links};
use super::names;
use super::scopes::{self, Scope, What};
use crate::builder::{Call, MISSING, Op, Range, Target, TraceBuilder};
use crate::intern::{Memo, Names};
use crate::options::BYTES_PER_ROW;
use crate::{Cause, Damage, Kind, NONE, Overhead, OverheadKind, RangeName, Shape, Source, StreamKind};

/// A trace is of one process.
const PROCESS: u32 = 0;
/// Longer names are cut.
const LONGEST_NAME: usize = 8 << 10;
/// A row this far from the middle of the trace (73 minutes) has a broken time.
const REACH: u64 = 1 << 42;
/// CUPTI's number for `cudaLaunchKernelExC`, which older profilers call `INVALID`.
const LAUNCH_EX: i64 = 430;

/// The index of its name, its blocks, threads, registers, shared memory and bytes.
type ShapeKey = (u32, u64, u32, u32, u32, u64);

#[derive(Default)]
pub(super) struct Collector {
    pub trace: TraceBuilder,
    pub has_all_events: bool,
    max_memory: u64,
    memory: u64,
    scopes: Vec<Scope>,
    links: Links,
    threads: Memo<u32>,
    streams: Memo<(u32, u32)>,
    devices: Memo<u32>,
    shapes: Memo<ShapeKey>,
    /// Those of calls, and those of GPU work.
    names: Names<2>,
    range_names: Names<3>,
    functions: FxHashMap<String, Option<What>>,
    classes: Vec<String>,
    frames: Vec<crate::Frame>,
    thread_names: FxHashMap<u32, String>,
    process_names: FxHashMap<u32, String>,
}

impl Collector {
    pub(super) fn new(max_memory: Option<u64>) -> Self {
        let mut trace = TraceBuilder { source: Source::TorchProfiler, ..TraceBuilder::default() };
        trace.add_process(0);
        Self { trace, max_memory: max_memory.unwrap_or(u64::MAX), ..Self::default() }
    }

    pub(super) fn add(&mut self, event: &Event) -> Result<(), Cause> {
        let name = &event.name[..event.name.floor_char_boundary(LONGEST_NAME)];
        if event.ph == "M" {
            self.label(event);
        } else if event.ph == "X" {
            let start = event.ts.nanoseconds().unwrap_or(MISSING);
            let span = (start, event.dur.nanoseconds().and_then(|length| start.checked_add(length)).unwrap_or(MISSING));
            // The capitals are those of 2021.
            match &*event.cat {
                "kernel" | "Kernel" => self.work(event, name, span, Kind::Kernel),
                "gpu_memcpy" | "Memcpy" => self.work(event, &names::of_copy(name, &event.args), span, Kind::Copy),
                "gpu_memset" | "Memset" => self.work(event, name, span, Kind::Memset),
                "cuda_runtime" | "cuda_driver" | "Runtime" => self.call(event, name, span),
                "cuda_sync" => self.sync(event, span),
                "cpu_op" => self.range(event, name, span, !name.contains('#')),
                "Operator" => self.range(event, name, span, name.contains("::") || name.contains("Backward")),
                "user_annotation" => self.range(event, name, span, false),
                "python_function" => self.function(event, name, span),
                "overhead" => self.overhead(name, span),
                other => return crate::foreign::by_category(other).map_or(Ok(()), Err),
            }
        } else {
            self.trace.count_damage(Damage::Events, usize::from(event.ph.is_empty()));
            return Ok(());
        }
        self.memory += BYTES_PER_ROW;
        let needs = self.memory + self.names.bytes + self.range_names.bytes;
        if needs > self.max_memory { Err(Cause::TooManyEvents(self.max_memory)) } else { Ok(()) }
    }

    fn label(&mut self, event: &Event) {
        let mut text = event.args.name.text().unwrap_or_default();
        text.truncate(text.floor_char_boundary(200));
        match &*event.name {
            // As in `thread 2141 (pt_autograd_0)`.
            "thread_name" => {
                let inner = text.split_once('(').map(|(_, name)| name.trim_end_matches(')').to_owned());
                let known = self.thread_names.entry(event.tid.id()).or_default();
                // A thread is listed again under the name that it had before PyTorch named it.
                if !known.starts_with("pt_") {
                    *known = inner.unwrap_or_default();
                }
            }
            "process_name" => {
                let file = text.rsplit(['/', '\\']).next().unwrap_or_default();
                self.process_names.insert(event.pid.id(), file.to_owned());
            }
            _ => {}
        }
    }

    fn thread(&mut self, event: &Event) -> u32 {
        self.threads.get(event.tid.id(), |tid| {
            self.trace.processes[PROCESS as usize].pid = event.pid.id();
            self.trace.add_thread(PROCESS, tid)
        })
    }

    /// The trace has no stream flags. PyTorch's own streams are all non-blocking.
    fn stream(&mut self, event: &Event, id: u32) -> u32 {
        let gpu = event.args.device.int().map_or_else(|| event.pid.id(), |id| id as u32);
        let device = self.devices.get(gpu, |id| {
            self.trace.devices.push(crate::Device { id, ..Default::default() });
            self.trace.devices.len() as u32 - 1
        });
        self.streams.get((device, id), |_| self.trace.add_stream(PROCESS, device, device, id, StreamKind::NonBlocking))
    }

    fn work(&mut self, event: &Event, name: &str, (start, end): (i64, i64), kind: Kind) {
        let args = &event.args;
        // A kernel of unknown size is taken to fill its GPU.
        let [blocks, threads] = [(args.grid, u32::MAX), (args.block, 256)]
            .map(|(sides, unknown)| if kind == Kind::Kernel { sides.volume().unwrap_or(unknown.into()) } else { 0 });
        let (threads, registers, shared_bytes) = (threads as u32, args.registers.id(), args.shared_bytes.id());
        let (next, bytes) = (self.trace.shapes.len() as u32, args.bytes.int().unwrap_or(0).max(0) as u64);
        let key = (self.names.index(1, name, || next), blocks, threads, registers, shared_bytes, bytes);
        let shape = self.shapes.get(key, |_| {
            self.memory += 2 * name.len() as u64;
            self.trace.shapes.push(match kind {
                Kind::Copy => Shape::copy(names::direction(name), bytes, name.contains("ageable")),
                Kind::Memset => Shape::memset(bytes),
                _ => {
                    let (name, full_name) = (crate::symbols::bare_kernel(name), name.to_owned());
                    Shape { name, full_name, blocks, threads, registers, shared_bytes, ..Shape::default() }
                }
            });
            next
        });
        let stream = self.stream(event, args.stream.int().map_or_else(|| event.tid.id(), |id| id as u32));
        self.trace.requests.extend(super::collectives::request(args).filter(|request| request.correlation != 0));
        self.links.of_work.push(args.operator.id());
        self.trace.work.push(Op { start, end, stream, correlation: args.correlation.id(), shape });
    }

    fn call(&mut self, event: &Event, name: &str, (start, end): (i64, i64)) {
        let is_unnamed_launch = name == "INVALID" && event.args.cbid.int() == Some(LAUNCH_EX);
        let text = if is_unnamed_launch { "cudaLaunchKernelExC" } else { names::bare_call(name) };
        let name = self.names.index(0, text, || {
            self.trace.call_names.push(text.to_owned());
            self.trace.call_names.len() as u32 - 1
        });
        let (thread, correlation) = (self.thread(event), event.args.correlation.id());
        self.trace.calls.push(Call { start, end, thread, name, correlation, status: 0, stack: NONE });
        self.scopes.push(Scope { start, end, thread, what: What::Call });
    }

    /// An event's record has no row of its own. Those that wait for it say where it was.
    fn sync(&mut self, event: &Event, (start, end): (i64, i64)) {
        let (args, process) = (&event.args, PROCESS);
        let record = args.record.int().filter(|&record| record > 0).map(|record| record as u32);
        let cuda_event = args.event.int().map_or(NONE, |id| id as u32);
        if let Some(record) = record {
            let stream = self.stream(event, args.wait_on_stream.id());
            let (start, end) = (MISSING, MISSING);
            self.trace.targets.push(Target {
                process,
                correlation: record,
                start,
                end,
                stream,
                event: cuda_event,
                record,
            });
        }
        let (stream, correlation) = (self.stream(event, args.stream.id()), args.correlation.id());
        let record = record.unwrap_or(NONE);
        self.trace.targets.push(Target { process, correlation, start, end, stream, event: cuda_event, record });
    }

    fn range(&mut self, event: &Event, text: &str, (start, end): (i64, i64), is_operator: bool) {
        let domain = if is_operator { RangeName::OPERATORS } else { "" };
        let (thread, name) = (self.thread(event), scopes::name(&mut self.trace, &mut self.range_names, domain, text));
        self.links.operators.push((event.args.operator.id(), self.trace.ranges.len() as u32));
        self.trace.ranges.push(Range { start, end, thread, name });
        let sequence = event.args.sequence.int().and_then(|number| number.try_into().ok());
        let what = match sequence {
            Some(sequence) if text.contains("Backward") => Some(What::Backward { sequence }),
            _ => (is_operator && (sequence.is_some() || text.starts_with("aten::")))
                .then_some(What::Forward { name, sequence }),
        };
        // In 2021 each operator carried its stack, from the innermost frame.
        let stack = event.args.call_stack.text().unwrap_or_default();
        stack.rsplit_terminator(';').for_each(|function| self.function(event, function, (start, end)));
        self.scopes.extend(what.map(|what| Scope { start, end, thread, what }));
    }

    fn function(&mut self, event: &Event, name: &str, (start, end): (i64, i64)) {
        // There is no end of calls to built-in functions, and only a long one can be where the time goes.
        if name.starts_with("<built-in") && end.saturating_sub(start) < 100_000 {
            return;
        }
        let name = name.split(" at 0x").next().unwrap_or(name);
        let what = self.functions.get(name).copied().unwrap_or_else(|| {
            let module = names::module(name).map(|class| {
                self.classes.push(class.to_owned());
                What::Module(self.classes.len() as u32 - 1)
            });
            let what = module.or_else(|| {
                let (frame, is_plumbing) = names::frame(name)?;
                Some(What::Function { frame: crate::builder::append(&mut self.frames, frame), is_plumbing })
            });
            self.memory += 2 * name.len() as u64;
            self.functions.insert(name.to_owned(), what);
            what
        });
        if let Some(what) = what {
            let thread = self.thread(event);
            self.scopes.push(Scope { start, end, thread, what });
        }
    }

    fn overhead(&mut self, name: &str, (start, end): (i64, i64)) {
        let kind = match name {
            "Lazy Function Loading" | "Runtime Triggered Module Loading" => OverheadKind::KernelLoad,
            "Command Buffer Full" => OverheadKind::QueueFull,
            _ => OverheadKind::Profiler,
        };
        self.trace.overheads.push(Overhead { start, end, thread: NONE, kind });
    }

    pub(super) fn finish(mut self, facts: &Facts) -> TraceBuilder {
        let mut trace = self.trace;
        trace.capture.earlier_work = launches::count_earlier(&trace);
        for call in launches::infer(&mut trace, self.links) {
            self.scopes.push(Scope { start: call.start, end: call.end, thread: call.thread, what: What::Call });
            trace.calls.push(call);
        }
        scopes::resolve(self.scopes, (&self.classes, &self.frames), &mut self.range_names, &mut trace);
        give_overheads_their_threads(&mut trace);
        let origin = count_from_start(&mut trace);
        trace.capture.utc_start_ns = origin.checked_add(facts.base_time);
        // The profiler writes its file only once all work has ended.
        (trace.capture.rank, trace.capture.ranks, trace.capture.has_diagnostics) = (facts.rank, facts.ranks, true);
        trace.devices.iter_mut().for_each(|device| *device = facts.device(device.id));
        for thread in &mut trace.threads {
            thread.name = self.thread_names.remove(&thread.tid).unwrap_or_default();
        }
        let process = &mut trace.processes[PROCESS as usize];
        process.name = self.process_names.remove(&process.pid).unwrap_or_default();
        trace
    }
}

/// An overhead names no thread. It lies in the call that began last.
fn give_overheads_their_threads(trace: &mut TraceBuilder) {
    let calls = &mut trace.calls;
    calls.sort_by(|rows, row| rows.start[row]);
    trace.overheads.retain_mut(|overhead| {
        let last = calls.start.partition_point(|&start| start <= overhead.start).checked_sub(1);
        // A library loads its kernels in calls that are not recorded.
        let during = last.filter(|&call| calls.end[call] >= overhead.end || overhead.kind == OverheadKind::KernelLoad);
        during.inspect(|&call| overhead.thread = calls.thread[call]).is_some()
    });
}

/// Makes all times count from the first event, and returns that event's own time.
fn count_from_start(trace: &mut TraceBuilder) -> i64 {
    let TraceBuilder { calls, work, ranges, targets, python, samples, overheads, capture, .. } = trace;
    let middle = [&calls.start, &work.start, &ranges.start].into_iter().find_map(|starts| starts.get(starts.len() / 2));
    let is_near = |time: &i64| middle.is_some_and(|middle| middle.abs_diff(*time) < REACH);
    let origin = [&calls.start, &work.start, &ranges.start].into_iter().flatten().copied().filter(is_near).min();
    let end = [&calls.end, &work.end, &ranges.end].into_iter().flatten().copied().filter(is_near).max();
    let origin = origin.unwrap_or(0);
    capture.end = end.map_or(0, |end| end.saturating_sub(origin));
    let columns = [
        &mut calls.start,
        &mut calls.end,
        &mut work.start,
        &mut work.end,
        &mut ranges.start,
        &mut ranges.end,
        &mut targets.start,
        &mut targets.end,
        &mut python.time,
    ];
    let others = overheads
        .iter_mut()
        .flat_map(|overhead| [&mut overhead.start, &mut overhead.end])
        .chain(samples.iter_mut().map(|sample| &mut sample.time));
    for time in columns.into_iter().flatten().chain(others).filter(|time| **time != MISSING) {
        *time = time.saturating_sub(origin);
    }
    origin
}
