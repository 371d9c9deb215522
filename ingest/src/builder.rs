//! The one way to make a [`Trace`]. A reader adds rows in any order and with any values, and
//! [`TraceBuilder::finish`] establishes what the rest of unstall relies on.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::text::{make_printable, without_home};
pub use crate::trace::{Call, Op, Range, Sample, Target};
use crate::trace::{CallRows, RangeRows, SampleRows, TargetRows, WorkRows};
use crate::{
    Capture, Damage, Device, Dump, Frame, Glimpse, Kind, NONE, OpenCall, Overhead, Pending, Process, RangeName,
    Request, Shape, Source, Stream, StreamKind, Thread, Totals, Trace,
};

/// Stands for a time that the input lacks.
pub const MISSING: i64 = i64::MIN;
/// The end of a range that never closed.
pub const OPEN: i64 = i64::MAX;

/// No time lies further than this from the capture's start (13 days), so sums of times cannot overflow.
const LONGEST: i64 = 1 << 50;
/// Times up to here (73 minutes) are believed even if the input says that the capture was shorter.
const ALWAYS_PLAUSIBLE: i64 = 1 << 42;
/// Far above any real GPU's limits, and low enough that products of them cannot overflow.
const MAX_THREADS: u32 = 1 << 16;
const MAX_REGISTERS: u32 = 1 << 10;
const MAX_BYTES: u64 = 1 << 44;

/// The parts of a [`Trace`], unchecked. Times count from the capture's start.
#[derive(Default)]
pub struct TraceBuilder {
    pub source: Source,
    /// A call without a thread has [`NONE`].
    pub calls: CallRows,
    pub work: WorkRows,
    pub targets: TargetRows,
    pub ranges: RangeRows,
    pub python: SampleRows,
    pub samples: Vec<Glimpse>,
    pub overheads: Vec<Overhead>,
    pub call_names: Vec<String>,
    pub range_names: Vec<RangeName>,
    pub shapes: Vec<Shape>,
    pub stacks: Vec<Vec<Frame>>,
    pub processes: Vec<Process>,
    pub threads: Vec<Thread>,
    pub streams: Vec<Stream>,
    pub devices: Vec<Device>,
    /// Its `end` is the length that the input states, or 0.
    pub capture: Capture,
    /// Set by a reader that passed over rows. Otherwise they are counted from `work`.
    pub totals: Option<Totals>,
    pub damage: BTreeMap<Damage, u64>,
    pub pending: Vec<Pending>,
    pub open_calls: Vec<OpenCall>,
    pub allocations: Vec<crate::Allocation>,
    pub dump: Option<Dump>,
    pub requests: Vec<Request>,
    pub lines: BTreeMap<(String, u32), String>,
}

/// The times that a capture can hold.
#[derive(Clone, Copy)]
pub(crate) struct Bounds(i64);

impl Bounds {
    /// For a capture that is said to last `stated` nanoseconds.
    pub(crate) fn of(stated: i64) -> Self {
        Self(if (1..LONGEST).contains(&stated) { (2 * stated).clamp(ALWAYS_PLAUSIBLE, LONGEST) } else { LONGEST })
    }

    #[inline]
    pub(crate) fn hold(self, start: i64, end: i64) -> bool {
        -self.0 <= start && start <= end && end <= self.0
    }
}

pub(crate) fn append<T>(list: &mut Vec<T>, item: T) -> u32 {
    list.push(item);
    list.len() as u32 - 1
}

/// Each of these adds an entry to a list, and returns its index.
impl TraceBuilder {
    pub fn add_process(&mut self, pid: u32) -> u32 {
        append(&mut self.processes, Process { pid, ..Process::default() })
    }

    pub fn add_thread(&mut self, process: u32, tid: u32) -> u32 {
        append(&mut self.threads, Thread { process, tid, name: String::new() })
    }

    pub fn add_stream(&mut self, process: u32, context: u32, device: u32, id: u32, kind: StreamKind) -> u32 {
        append(&mut self.streams, Stream { process, context, device, id, kind })
    }

    pub fn add_range_name(&mut self, text: &str) -> u32 {
        append(&mut self.range_names, RangeName { text: text.to_owned(), domain: String::new() })
    }

    /// A native stack, from its innermost function.
    pub fn add_stack(&mut self, functions: &[&str]) -> u32 {
        let frame = |&function: &&str| Frame { function: function.to_owned(), file: String::new(), line: None };
        append(&mut self.stacks, functions.iter().map(frame).collect())
    }
}

impl TraceBuilder {
    /// Drops and counts the rows with impossible times, sorts the tables, and bounds all sizes and names.
    pub fn finish(mut self) -> Trace {
        let bounds = Bounds::of(self.capture.end);
        self.capture.damaged = self.locate_damage(bounds);
        let (calls, (totals, work)) = rayon::join(
            || tidy_calls(&mut self.calls, self.threads.len(), bounds),
            || {
                let totals = self.totals.unwrap_or_else(|| count_totals(&self.work, &self.shapes, bounds));
                (totals, tidy_work(&mut self.work, bounds))
            },
        );
        self.count_damage(Damage::Calls, calls);
        self.count_damage(Damage::Work, work);
        self.drop_impossible_rows(bounds);
        self.sort();
        let stated = Some(self.capture.end).filter(|end| (1..LONGEST).contains(end)).unwrap_or(0);
        let last = |ends: &[i64]| ends.iter().copied().fold(stated, i64::max);
        let (of_calls, of_work) = rayon::join(|| last(&self.calls.end), || last(&self.work.end));
        self.capture.end = of_calls.max(of_work);
        self.capture.ended_at = self.capture.ended_at.filter(|&time| (0..LONGEST).contains(&time));
        for process in &mut self.processes {
            process.last_seen = process.last_seen.map(|time| time.clamp(0, self.capture.end));
            process.timed_until = process.timed_until.clamp(0, self.capture.end);
        }
        self.close_ranges(bounds);
        self.clamp_shapes();
        self.clean_names();
        self.damage.retain(|_, rows| *rows > 0);
        Trace {
            source: self.source,
            calls: self.calls.freeze(),
            work: self.work.freeze(),
            targets: self.targets.freeze(),
            ranges: self.ranges.freeze(),
            python: self.python.freeze(),
            samples: self.samples.into(),
            overheads: self.overheads,
            call_names: self.call_names,
            range_names: self.range_names,
            shapes: self.shapes,
            stacks: self.stacks,
            processes: self.processes,
            threads: self.threads,
            streams: self.streams,
            devices: self.devices,
            capture: self.capture,
            totals,
            damage: self.damage,
            pending: self.pending,
            open_calls: self.open_calls,
            allocations: self.allocations,
            dump: self.dump,
            requests: self.requests,
            lines: self.lines,
        }
    }

    pub(crate) fn count_damage(&mut self, kind: Damage, rows: usize) {
        *self.damage.entry(kind).or_default() += rows as u64;
    }

    /// Each process counts its own ids, so this takes a trace of one.
    fn locate_damage(&self, bounds: Bounds) -> Option<(i64, i64)> {
        let process = self.streams.first()?.process;
        self.streams.iter().all(|stream| stream.process == process).then_some(())?;
        let calls = self.calls.rows().map(|call| (bounds.hold(call.start, call.end), call.correlation));
        let rows = calls.chain(self.work.rows().map(|op| (bounds.hold(op.start, op.end), op.correlation)));
        let lost = rows.filter(|&(is_sound, _)| !is_sound).map(|(_, id)| (id, id));
        let (first, last) = lost.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).filter(|&(first, _)| first > 0)?;
        let sound = || self.calls.rows().filter(|call| bounds.hold(call.start, call.end) && call.correlation > 0);
        let from = sound().filter(|call| call.correlation < first).map(|call| call.start).max();
        let to = sound().filter(|call| call.correlation > last).map(|call| call.start).min();
        Some((from.unwrap_or(0), to.unwrap_or(LONGEST)))
    }

    fn drop_impossible_rows(&mut self, bounds: Bounds) {
        self.python.retain(|sample| bounds.hold(sample.time, sample.time));
        self.samples.retain(|sample| bounds.hold(sample.time, sample.time));
        self.overheads.retain(|overhead| bounds.hold(overhead.start, overhead.end));
        self.open_calls.retain(|call| bounds.hold(call.start, call.start));
        // A target is found by its call, so it is still of use without a time. Event records never have one.
        for (start, end) in self.targets.start.iter_mut().zip(&mut self.targets.end) {
            if !bounds.hold(*start, *end) {
                (*start, *end) = (0, 0);
            }
        }
    }

    fn sort(&mut self) {
        self.targets.sort_by(|rows, row| (rows.process[row], rows.correlation[row], rows.start[row]));
        self.pending.sort_by_key(|work| (work.process, work.correlation));
        self.requests.sort_by_key(|request| request.time);
        self.python.sort_by(|rows, row| rows.time[row]);
        self.samples.sort_by_key(|sample| sample.time);
        self.overheads.sort_by_key(|overhead| (overhead.start, overhead.end));
    }

    /// Ends the open ranges with the capture, and drops the impossible ones.
    fn close_ranges(&mut self, bounds: Bounds) {
        let capture_end = self.capture.end;
        self.ranges.end.iter_mut().filter(|end| **end == OPEN).for_each(|end| *end = capture_end);
        // nsys 2026.1 puts a range that never closed far beyond the capture, with no length. That is no damage.
        self.ranges.retain(|range| range.start != range.end || (-bounds.0..=capture_end).contains(&range.end));
        let damaged = self.ranges.retain(|range| bounds.hold(range.start, range.end));
        self.count_damage(Damage::Ranges, damaged);
        self.ranges.sort_by(|rows, row| (rows.start[row], Reverse(rows.end[row])));
    }

    fn clamp_shapes(&mut self) {
        self.requests.iter_mut().for_each(|request| request.bytes = request.bytes.min(MAX_BYTES));
        for shape in &mut self.shapes {
            shape.threads = shape.threads.min(MAX_THREADS);
            shape.registers = shape.registers.min(MAX_REGISTERS);
            shape.bytes = shape.bytes.min(MAX_BYTES);
        }
    }

    fn clean_names(&mut self) {
        (self.call_names.iter_mut())
            .chain(self.range_names.iter_mut().flat_map(|name| [&mut name.text, &mut name.domain]))
            .chain(self.shapes.iter_mut().flat_map(|shape| [&mut shape.name, &mut shape.full_name]))
            .chain(self.stacks.iter_mut().flatten().flat_map(|frame| [&mut frame.function, &mut frame.file]))
            .chain(self.processes.iter_mut().map(|process| &mut process.name))
            .chain(self.threads.iter_mut().map(|thread| &mut thread.name))
            .chain(self.devices.iter_mut().map(|device| &mut device.name))
            .chain(&mut self.capture.exporter)
            .chain(&mut self.capture.errors)
            .chain(self.lines.values_mut())
            .for_each(make_printable);
        // A frame's file keeps its folders until it is shown, since they tell a library's from the user's.
        (self.range_names.iter_mut().map(|name| &mut name.text))
            .chain(self.shapes.iter_mut().flat_map(|shape| [&mut shape.name, &mut shape.full_name]))
            .chain(self.stacks.iter_mut().flatten().map(|frame| &mut frame.function))
            .chain(&mut self.capture.errors)
            .chain(self.lines.values_mut())
            .filter(|text| text.contains(['/', '\\']))
            .for_each(|text| *text = without_home(text));
    }
}

/// Damaged rows are counted too, but their times are not.
fn count_totals(work: &WorkRows, shapes: &[Shape], bounds: Bounds) -> Totals {
    let mut totals = Totals::default();
    for op in work.rows() {
        match shapes[op.shape as usize].kind {
            Kind::Kernel => {
                let time = if bounds.hold(op.start, op.end) { op.end - op.start } else { 0 };
                totals.kernels += 1;
                totals.kernel_ns = totals.kernel_ns.saturating_add(time);
            }
            Kind::Copy => totals.copies += 1,
            Kind::Memset | Kind::Graph => {}
        }
    }
    totals
}

/// Returns how many rows were impossible.
fn tidy_work(work: &mut WorkRows, bounds: Bounds) -> usize {
    let damaged = work.retain(|op| bounds.hold(op.start, op.end));
    work.sort_by(|rows, row| (rows.start[row], rows.correlation[row], rows.end[row]));
    damaged
}

/// Returns how many rows were impossible.
fn tidy_calls(calls: &mut CallRows, threads: usize, bounds: Bounds) -> usize {
    let damaged = calls.retain(|call| bounds.hold(call.start, call.end) && call.thread != NONE);
    calls.sort_by(|rows, row| (rows.start[row], Reverse(rows.end[row]), rows.correlation[row]));
    fold_twins(calls, threads);
    damaged
}

/// With backtraces on, a call has a second row that holds its stack, and a runtime call can enclose a driver call of
/// the same correlation id. Either pair is one call: the outer name, and the stack that there is.
fn fold_twins(rows: &mut CallRows, threads: usize) {
    let (mut last, mut twins) = (vec![None::<usize>; threads], Vec::new());
    for row in 0..rows.len() {
        let call = rows.row(row);
        let encloses = |&outer: &usize| {
            call.correlation != 0 && rows.correlation[outer] == call.correlation && call.start <= rows.end[outer]
        };
        let Some(outer) = last[call.thread as usize].filter(encloses) else {
            last[call.thread as usize] = Some(row);
            continue;
        };
        twins.push(row as u32);
        if rows.name[outer] == call.name {
            // The row with the stack also spans the time that taking it took, and returns nothing.
            rows.status[outer] = rows.status[outer].max(call.status);
            rows.end[outer] = rows.end[outer].min(call.end);
        }
        if rows.stack[outer] == NONE {
            rows.stack[outer] = call.stack;
        }
    }
    if !twins.is_empty() {
        let mut twins = twins.into_iter().peekable();
        rows.select(&(0..rows.len() as u32).filter(|row| twins.next_if_eq(row).is_none()).collect::<Vec<_>>());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_calls(calls: &[(i64, i64, u32)]) -> TraceBuilder {
        let mut builder = TraceBuilder::default();
        let process = builder.add_process(1);
        let thread = builder.add_thread(process, 1);
        builder.call_names.push("cuda\nFree".to_owned());
        for &(start, end, correlation) in calls {
            builder.calls.push(Call { start, end, thread, name: 0, correlation, status: 0, stack: NONE });
        }
        builder
    }

    #[test]
    fn rows_are_sorted_and_impossible_ones_counted() {
        let trace = with_calls(&[(30, 40, 1), (9, 8, 2), (MISSING, 5, 3), (10, 20, 4), (0, 1 << 60, 5)]).finish();
        assert_eq!(*trace.calls.start, [10, 30]);
        assert_eq!(trace.damage, BTreeMap::from([(Damage::Calls, 3)]));
        assert_eq!((trace.capture.end, trace.call_names[0].as_str()), (40, "cuda Free"));
    }

    #[test]
    fn a_call_that_is_listed_twice_is_one() {
        let trace = with_calls(&[(10, 25, 7), (11, 20, 7), (30, 40, 7)]).finish();
        assert_eq!(*trace.calls.end, [20, 40]);
    }

    #[test]
    fn an_open_range_ends_with_the_capture() {
        let mut builder = with_calls(&[(10, 20, 1)]);
        let name = builder.add_range_name("step");
        for (start, end) in [(5, OPEN), (900, 900), (8, 2)] {
            builder.ranges.push(Range { start, end, thread: 0, name });
        }
        let trace = builder.finish();
        assert_eq!((&*trace.ranges.start, &*trace.ranges.end), (&[5][..], &[20][..]));
        assert_eq!(trace.damage, BTreeMap::from([(Damage::Ranges, 1)]));
    }

    #[test]
    fn totals_count_damaged_kernels_but_not_their_time() {
        let mut builder = with_calls(&[]);
        builder.shapes.push(Shape { threads: u32::MAX, ..Shape::default() });
        for (start, end) in [(0, 7), (MISSING, MISSING)] {
            builder.work.push(Op { start, end, stream: 0, correlation: 0, shape: 0 });
        }
        let trace = builder.finish();
        assert_eq!((trace.totals.kernels, trace.totals.kernel_ns, trace.work.len()), (2, 7, 1));
        assert_eq!(trace.shapes[0].threads, MAX_THREADS);
    }
}
