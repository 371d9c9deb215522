//! What every rule needs, worked out once: each call's class, work and site, what each blocking call waited for,
//! and why each piece of GPU work started when it did.

mod activities;
mod bandwidth;
mod bursts;
mod census;
mod clocks;
mod collectives;
mod contention;
mod draft;
mod first_use;
mod host;
mod implied;
mod lock;
mod names;
mod needs;
mod occupancy;
mod order;
mod outside;
mod pauses;
mod queues;
mod releases;
mod rows;
mod sites;
mod stacks;
mod strands;
mod trials;
mod waits;
mod wakeups;

use std::collections::BTreeMap;
use std::sync::OnceLock;

use rustc_hash::{FxHashMap, FxHashSet};
use unstall_ingest::{
    Advice, Capture, Class, Damage, Device, Direction, Dump, Ending, Frame, Kind, Overhead, Process, RangeName, Ranges,
    Request, Shape, Source, Totals, Trace,
};

use crate::base::{
    BookkeepingId, ById, CallId, CallNameId, DeviceId, ExchangeId, Id, Ids, Intervals, OpId, ProcessId, RangeNameId,
    Reach, ShapeId, SiteId, Span, StackId, StreamId, ThreadId, US, WaitId, distinct,
};
use crate::libraries::{Library, Signature};

pub(crate) use activities::{Activity, Stage, is_busy};
pub(crate) use bandwidth::{bus_rate, pinned_rate};
pub(crate) use collectives::Collective;
pub(crate) use contention::{ENGINE_BYTES, Engine, Sharing};
pub(crate) use first_use::FirstUse;
pub(crate) use needs::{Exchange, is_exchange};
pub(crate) use occupancy::{Load, fill, resident_blocks};
pub(crate) use pauses::Pause;
pub(crate) use releases::LongKernel;
pub(crate) use rows::{
    Block, Bookkeeping, Call, Op, OpenCall, Pending, Range, Sample, Signs, Stream, Thread, Trigger, Wait,
};
pub(crate) use stacks::{Place, frame_label, place_of};
pub(crate) use wakeups::Wakeup;

/// The host's and the GPU's clocks agree to about this.
pub(crate) const CLOCK_SLACK: i64 = 20 * US;
/// Work that starts later than this after all that it depends on has waited for something else.
pub(crate) const LATE: i64 = 50 * US;

/// Facts about few calls.
#[derive(Default)]
pub(crate) struct Rare {
    /// The last piece of work of a call that issued several.
    pub last_op: FxHashMap<CallId, OpId>,
    /// How many queries a run of polls had.
    pub polls: FxHashMap<CallId, u32>,
    /// How long before its start in the timeline a launch really began, and waited for the driver's lock.
    pub lock_waits: FxHashMap<CallId, i64>,
    /// How long each host function held its stream.
    pub holds: FxHashMap<CallId, i64>,
    /// Slow launches into a deep queue, with its depth, in order.
    pub backlogs: Vec<(CallId, usize)>,
    /// Each host function, with the work that it followed.
    pub callbacks: Vec<(CallId, Option<OpId>)>,
    /// What was asked of NCCL, where the trace names the launch.
    pub requests: FxHashMap<CallId, Request>,
    /// How many syncs and event waits named no stream or event, so that their target is inferred.
    pub inferred_waits: usize,
}

/// What is left unfinished or damaged in a trace. Progress is judged by it, and no rule sees it.
#[derive(Default)]
pub(crate) struct Remains {
    /// Successful launches that have no GPU work, in order.
    pub unfinished: Vec<CallId>,
    /// The work that is not known to have ended, in order. Only `unstall run` records it.
    pub pending: Vec<Pending>,
    pub open_calls: Vec<OpenCall>,
    pub allocations: Vec<unstall_ingest::Allocation>,
    pub dump: Option<Dump>,
    pub damage: BTreeMap<Damage, u64>,
}

#[derive(Default)]
pub(crate) struct Timeline {
    pub calls: ById<CallId, Call>,
    /// By start.
    pub bookkeeping: ById<BookkeepingId, Bookkeeping>,
    pub ops: ById<OpId, Op>,
    pub op_reach: Reach,
    /// In the order of their calls.
    pub waits: ById<WaitId, Wait>,
    /// By the woken call.
    pub wakeups: FxHashMap<CallId, Wakeup>,
    pub exchanges: ById<ExchangeId, Exchange>,
    /// When managed pages were on the move, with the short breaks between them.
    pub migrations: Intervals,
    pub long_kernels: Vec<LongKernel>,
    pub collectives: Vec<Collective>,
    /// The first is [`Place::Unknown`].
    pub places: ById<SiteId, Place>,
    /// Each range's name with its counters taken out; none for a library's own ranges.
    pub range_labels: ById<RangeNameId, Option<String>>,
    pub queues: queues::Queues,
    pub framework: &'static Library,
    /// Those on top of it, and then itself.
    pub libraries: Vec<&'static Library>,
    pub activities: activities::Activities,
    pub rare: Rare,
    pub call_census: census::CallCensus,
    pub work_census: census::WorkCensus,
    first_runs: OnceLock<FxHashSet<OpId>>,
    trials: OnceLock<Vec<CallId>>,
    /// The next call on each call's thread.
    next_calls: ById<CallId, Option<CallId>>,
    /// Empty if no call has a native stack.
    call_stacks: ById<CallId, Option<StackId>>,

    // The rest is the trace's, with typed indexes.
    pub source: Source,
    ranges: Ranges,
    pub python: Vec<Sample>,
    pub samples: std::sync::Arc<[unstall_ingest::Glimpse]>,
    pub overheads: Vec<Overhead>,
    pub call_names: ById<CallNameId, String>,
    pub range_names: ById<RangeNameId, RangeName>,
    pub shapes: ById<ShapeId, Shape>,
    pub stacks: ById<StackId, Vec<Frame>>,
    pub processes: ById<ProcessId, Process>,
    pub threads: ById<ThreadId, Thread>,
    pub streams: ById<StreamId, Stream>,
    pub devices: ById<DeviceId, Device>,
    pub capture: Capture,
    pub totals: Totals,
    requests: Vec<Request>,
    pub lines: BTreeMap<(String, u32), String>,
}

impl Timeline {
    pub(crate) fn new(trace: Trace) -> (Self, Remains) {
        let (mut draft, aside) = host::prepare(trace);
        let explain = || {
            implied::add(&mut draft);
            order::follow(&mut draft);
            contention::undo(&mut draft);
        };
        draft.bookkeeping = rayon::join(explain, || aside.into_rows()).1;
        let probes = sites::assign(&mut draft);
        draft.activities = activities::find(&draft, probes);
        let (framework, layers) = Library::recognise(&draft.signature());
        (draft.framework, draft.libraries) = (framework, [layers, vec![framework]].concat());
        let of_host = || rayon::join(|| wakeups::find(&draft), || needs::exchanges(&draft));
        let of_work = || (draft.migration_times(), releases::find(&draft), collectives::find(&draft));
        let of_both = || rayon::join(of_host, of_work);
        (draft.waits, ((draft.wakeups, draft.exchanges), (draft.migrations, draft.long_kernels, draft.collectives))) =
            rayon::join(|| waits::look_back(&draft), of_both);
        waits::finish(&mut draft);
        needs::find(&mut draft);
        draft.finish()
    }

    fn signature(&self) -> Signature<'_> {
        let mut is_used = self.stacks.each_with(false);
        let stacks = self.call_stacks.iter().copied().chain(self.python.iter().map(|stamp| stamp.stack));
        stacks.flatten().for_each(|stack| is_used[stack] = true);
        let frames: Vec<&Frame> =
            self.stacks.entries().filter(|&(id, _)| is_used[id]).flat_map(|(_, all)| all).collect();
        let is_python = |name: &str| name.is_empty() || name.contains("python") || name.ends_with(".py");
        let mut workers = self.used_streams().map(|stream| self.processes[stream.process].name.as_str());
        Signature {
            may_be_python: workers.any(is_python) || frames.iter().any(|frame| frame.file.ends_with(".py")),
            frames,
            threads: self.threads.iter().map(|thread| thread.name.as_str()).collect(),
            ranges: &self.range_names,
            kernels: &self.shapes,
        }
    }

    fn migration_times(&self) -> Intervals {
        let is_migration = self.shapes.map(|shape| shape.direction == Direction::Migration);
        if !is_migration.contains(&true) {
            return Intervals::default();
        }
        let pages = self.ops.iter().filter(|op| is_migration[op.shape]);
        Intervals::union(pages.map(|op| Span { end: op.span.end + LATE, ..op.span }), Span::ALL)
    }

    /// How to record what this trace lacks.
    pub(crate) fn advice(&self) -> &'static Advice {
        self.source.advice()
    }

    /// Whether some work has no times of its own. It then stands where it was issued, which shows the steps and no more.
    pub(crate) fn is_untimed(&self) -> bool {
        let since = self.capture.kept_from.filter(|_| self.processes.iter().any(|process| !process.is_untimed));
        let is_untimed = |op: OpId| self.processes[self.stream(op).process].is_untimed;
        self.processes.iter().any(|process| process.is_untimed)
            && since.is_none_or(|start| self.ops_in(Span { start, ..Span::ALL }).any(is_untimed))
    }

    /// Whether the program was still running when the capture ended.
    pub(crate) fn was_stopped(&self) -> bool {
        matches!(self.capture.ending, Ending::Stopped(_))
    }

    /// Until when a process was recorded.
    pub(crate) fn end_of_process(&self, process: ProcessId) -> i64 {
        self.processes[process].last_seen.unwrap_or(self.capture.end)
    }

    pub(crate) fn line_text(&self, file: &str, line: u32) -> Option<&String> {
        self.lines.get(&(file.to_owned(), line))
    }

    /// The calls that start in a span.
    pub(crate) fn calls_in(&self, span: Span) -> Ids<CallId> {
        let first_from = |time: i64| self.calls.partition_point(|call| call.span.start < time);
        Ids::new(first_from(span.start)..first_from(span.end))
    }

    /// The same of the short calls.
    pub(crate) fn bookkeeping_in(&self, span: Span) -> &[Bookkeeping] {
        let first_from = |time: i64| self.bookkeeping.partition_point(|call| call.start < time);
        &self.bookkeeping.iter().as_slice()[first_from(span.start)..first_from(span.end.max(span.start))]
    }

    /// The work that runs in a span, by start.
    pub(crate) fn ops_in(&self, span: Span) -> impl Iterator<Item = OpId> + Clone {
        let started = self.ops.partition_point(|op| op.span.start < span.end);
        Ids::<OpId>::new(self.op_reach.first_alive(span.start)..started)
            .iter()
            .filter(move |&op| self.ops[op].span.end > span.start)
    }

    /// By start.
    pub(crate) fn ranges(&self) -> impl DoubleEndedIterator<Item = Range> + ExactSizeIterator + Clone {
        (0..self.ranges.len()).map(|row| self.range(row))
    }

    #[inline(always)]
    pub(crate) fn range(&self, row: usize) -> Range {
        let ranges = &self.ranges;
        Range {
            span: Span::new(ranges.start[row], ranges.end[row]),
            thread: Id::known(ranges.thread[row]),
            name: Id::known(ranges.name[row]),
        }
    }

    /// How many ranges start before an instant.
    pub(crate) fn ranges_before(&self, time: i64) -> usize {
        self.ranges.start.partition_point(|&start| start < time)
    }
}

/// About a call.
impl Timeline {
    pub(crate) fn call_name(&self, call: CallId) -> &str {
        &self.call_names[self.calls[call].name]
    }

    pub(crate) fn process(&self, call: CallId) -> ProcessId {
        self.threads[self.calls[call].thread].process
    }

    /// Whether a thread is its process's first.
    pub(crate) fn is_main(&self, thread: ThreadId) -> bool {
        self.threads[thread].tid == self.processes[self.threads[thread].process].pid
    }

    /// Whether a call issues a copy in this direction.
    pub(crate) fn copies(&self, call: CallId, direction: unstall_ingest::Direction) -> bool {
        self.calls[call].op.is_some_and(|op| self.shape(op).direction == direction)
    }

    pub(crate) fn wait_of(&self, call: CallId) -> Option<&Wait> {
        self.calls[call].wait.map(|wait| &self.waits[wait])
    }

    pub(crate) fn stack_of(&self, call: CallId) -> Option<StackId> {
        self.call_stacks.get(call.index()).copied().flatten()
    }

    /// Its own, or the Python stack that was taken as it began.
    pub(crate) fn any_stack(&self, call: CallId) -> Option<StackId> {
        let Call { span, thread, .. } = self.calls[call];
        let from = self.python.partition_point(|stamp| stamp.time < span.start - sites::STAMP_SLACK);
        let near = self.python[from..].iter().take_while(|stamp| stamp.time <= span.start + sites::STAMP_SLACK);
        let stamp = near.filter(|stamp| stamp.thread == thread).min_by_key(|stamp| stamp.time.abs_diff(span.start));
        stamp.and_then(|stamp| stamp.stack).or_else(|| self.stack_of(call))
    }

    pub(crate) fn has_native_stacks(&self) -> bool {
        self.call_stacks.iter().any(Option::is_some)
    }

    /// The last piece of work that it issued.
    #[inline(always)]
    pub(crate) fn last_op(&self, call: CallId) -> Option<OpId> {
        let first = self.calls[call].op?;
        Some(if self.rare.last_op.is_empty() { first } else { self.rare.last_op.get(&call).copied().unwrap_or(first) })
    }

    /// From the start of its first piece of work to the end of its last.
    #[inline(always)]
    pub(crate) fn work_span(&self, call: CallId) -> Option<Span> {
        Some(Span::new(self.ops[self.calls[call].op?].span.start, self.ops[self.last_op(call)?].span.end))
    }

    /// The kernel or graph that it launched.
    pub(crate) fn launched(&self, call: CallId) -> Option<OpId> {
        self.calls[call].op.filter(|&op| self.computes(op))
    }

    /// From the return of the call before it on its thread, to its start.
    pub(crate) fn pause_before(&self, call: CallId) -> Option<Span> {
        self.calls[call].previous.map(|previous| Span::new(self.calls[previous].span.end, self.calls[call].span.start))
    }

    /// The calls before it on its thread, latest first.
    pub(crate) fn calls_before(&self, call: CallId) -> impl Iterator<Item = CallId> {
        std::iter::successors(self.calls[call].previous, |&call| self.calls[call].previous)
    }

    pub(crate) fn next_call(&self, call: CallId) -> Option<CallId> {
        self.next_calls[call]
    }

    /// The calls after it on its thread.
    pub(crate) fn calls_after(&self, call: CallId) -> impl Iterator<Item = CallId> {
        std::iter::successors(self.next_calls[call], |&call| self.next_calls[call])
    }
}

/// About a piece of work.
impl Timeline {
    pub(crate) fn duration(&self, op: OpId) -> i64 {
        self.ops[op].span.length()
    }

    pub(crate) fn shape(&self, op: OpId) -> &Shape {
        &self.shapes[self.ops[op].shape]
    }

    pub(crate) fn stream(&self, op: OpId) -> &Stream {
        &self.streams[self.ops[op].stream]
    }

    pub(crate) fn device(&self, op: OpId) -> &Device {
        &self.devices[self.stream(op).device]
    }

    /// Whether it is a kernel, a graph, or any node of a graph. A launch is often judged by its first piece of work.
    pub(crate) fn computes(&self, op: OpId) -> bool {
        matches!(self.shape(op).kind, Kind::Kernel | Kind::Graph)
            || self.ops[op].call.is_some_and(|call| self.calls[call].class == Class::GraphLaunch)
    }

    /// Whether it is a kernel of which none of the same name has run before.
    pub(crate) fn is_first_run(&self, op: OpId) -> bool {
        let find = || {
            let mut names = FxHashSet::default();
            let is_first = |&op: &OpId| self.shape(op).kind == Kind::Kernel && names.insert(&self.shape(op).full_name);
            distinct(self.work_census.first_of_shape.iter().flatten().copied()).into_iter().filter(is_first).collect()
        };
        self.first_runs.get_or_init(find).contains(&op)
    }

    /// When it ended. Where there is no work, that is long ago.
    pub(crate) fn end_of(&self, op: impl Into<Option<OpId>>) -> i64 {
        op.into().map_or(Span::ALL.start, |op| self.ops[op].span.end)
    }

    /// The one that ends later.
    fn later(&self, a: Option<OpId>, b: Option<OpId>) -> Option<OpId> {
        if self.end_of(b) > self.end_of(a) { b } else { a }
    }
}
