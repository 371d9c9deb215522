//! What every rule needs, worked out once and kept as columns: each call's class, work and site, what each
//! blocking call waited for, and why each piece of GPU work started when it did.

mod contention;
mod framework;
mod host;
mod implied;
mod order;
mod queues;
mod releases;
mod sites;
mod waits;
mod wakeups;

use std::sync::OnceLock;

use polars::prelude::{IntoLazy, LazyFrame, col};
use rustc_hash::{FxHashMap, FxHashSet};
use unstall_ingest::{Device, NONE, Shape, Stream, Trace, table};

use crate::api::Class;
use crate::intervals::Span;
use crate::units::US;
pub(crate) use contention::{Engine, Sharing};
pub(crate) use framework::Framework;
pub(crate) use releases::LongKernels;
pub(crate) use sites::{Place, user_frame};
pub(crate) use waits::Waits;
pub(crate) use wakeups::{LONG_GAP, Wakeup};

/// The host's and the GPU's clocks agree to about this.
pub(crate) const CLOCK_SLACK: i64 = 20 * US;
/// Work that starts later than this after all that it depends on has waited for something else.
pub(crate) const LATE: i64 = 50 * US;

table! {
    /// The calls that matter, by start. Bookkeeping calls are left out, and a run of polls is one call.
    pub(crate) Calls, pub(crate) CallRows, Call {
        start: i64,
        end: i64,
        thread: u32,
        name: u32,
        class: u32,
        status: u32,
        stack: u32,
        /// Its first piece of GPU work.
        op: u32,
        stream: u32,
        /// For an event's record, sync or wait: a row of the trace's targets, and then the call that it waits for.
        target: u32,
        site: u32,
    }
}

table! {
    /// What is known of each row of the trace's GPU work.
    pub(crate) Links, pub(crate) LinkRows, Link {
        /// Page migrations have none.
        call: u32,
        cause: u32,
        /// The work whose start or end let it start.
        after: u32,
        /// How long it would have taken with the GPU to itself.
        alone: i64,
    }
}

/// Why a piece of GPU work started when it did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    Launch,
    Stream,
    Fence,
    Event,
    HardwareQueue,
    KernelLoad,
    HostFunction,
    Capacity,
    Unexplained,
}

impl Cause {
    pub(crate) const LABELS: [&str; 9] = [
        "launch",
        "stream order",
        "default stream",
        "event",
        "hardware queue",
        "kernel load",
        "host function",
        "capacity",
        "unexplained",
    ];
}

/// What a call waits for before it returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Block {
    No,
    Stream(u32),
    Context(u32),
    /// The work or the event record of another call.
    Call(u32),
    /// Its own work.
    Own,
    /// Its stream, before it stages pageable memory; and then its own work too, if `own`.
    Staged {
        own: bool,
    },
}

/// A call that can hold its thread.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Blocking {
    pub call: u32,
    pub block: Block,
    /// The last piece of work that it covers.
    pub awaited: u32,
    /// The last piece of work on the stream that its thread used last.
    pub own: u32,
    /// When a staged copy's stream drained.
    pub drained: i64,
}

/// Facts about few calls, each by the call's row.
#[derive(Default)]
pub(crate) struct Rare {
    /// The last piece of work of a call that issued several.
    pub last_op: FxHashMap<u32, u32>,
    pub polls: FxHashMap<u32, u32>,
    /// Launches that had to load their kernel.
    pub loads: FxHashSet<u32>,
    /// Launches that ran although the default stream should have held them.
    pub unfenced: FxHashSet<u32>,
    /// Work that started while the GPU looked full.
    pub admitted: FxHashSet<u32>,
    /// How long each host function held its stream.
    pub holds: FxHashMap<u32, i64>,
    /// Slow launches into a deep queue, with its depth.
    pub backlogs: Vec<(u32, u32)>,
    /// Each host function, with the work that it followed.
    pub callbacks: Vec<(u32, u32)>,
    /// Successful launches that have no GPU work, in order.
    pub unfinished: Vec<u32>,
}

pub(crate) struct Timeline {
    /// Without its calls, which are in `calls`.
    pub trace: Trace,
    pub calls: Calls,
    pub links: Links,
    /// The call before each, on its thread.
    pub previous: Vec<u32>,
    pub blockings: Vec<Blocking>,
    /// One row for each of `blockings`.
    pub waits: Waits,
    pub wakeups: FxHashMap<u32, Wakeup>,
    pub long_kernels: LongKernels,
    pub places: Vec<Place>,
    pub queues: queues::Queues,
    pub framework: Framework,
    pub rare: Rare,
}

/// The timeline while it is being built.
struct Draft {
    trace: Trace,
    calls: CallRows,
    links: LinkRows,
    rare: Rare,
    by_end: OnceLock<Vec<u32>>,
}

impl Draft {
    fn class(&self, call: u32) -> Class {
        Class::ALL[self.calls.class[call as usize] as usize]
    }

    fn process(&self, call: u32) -> u32 {
        self.trace.threads[self.calls.thread[call as usize] as usize].process
    }

    fn shape(&self, op: u32) -> &Shape {
        &self.trace.shapes[self.trace.work.shape[op as usize] as usize]
    }

    fn stream(&self, op: u32) -> &Stream {
        &self.trace.streams[self.trace.work.stream[op as usize] as usize]
    }

    /// Long ago for [`NONE`].
    fn op_end(&self, op: u32) -> i64 {
        self.trace.work.end.get(op as usize).copied().unwrap_or(i64::MIN / 2)
    }

    fn later(&self, a: u32, b: u32) -> u32 {
        if self.op_end(b) > self.op_end(a) { b } else { a }
    }

    /// The work that ended in a span, latest first.
    fn ended_in(&self, (from, to): Span) -> impl Iterator<Item = u32> {
        let order = self.by_end.get_or_init(|| {
            let mut order: Vec<u32> = (0..self.trace.work.len() as u32).collect();
            order.sort_by_key(|&op| self.op_end(op));
            order
        });
        order[..order.partition_point(|&op| self.op_end(op) <= to)]
            .iter()
            .rev()
            .copied()
            .take_while(move |&op| self.op_end(op) >= from)
    }
}

impl Timeline {
    /// `every_call` keeps the bookkeeping calls too, for users' queries.
    pub(crate) fn new(trace: Trace, every_call: bool) -> Self {
        let mut draft = host::prepare(trace, every_call);
        implied::add(&mut draft);
        let mut last = vec![NONE; draft.trace.threads.len()];
        let previous: Vec<u32> = (0..)
            .zip(&draft.calls.thread)
            .map(|(call, &thread)| std::mem::replace(&mut last[thread as usize], call))
            .collect();
        let queues = queues::Queues::infer(&draft);
        let blockings = order::follow(&mut draft, &queues);
        contention::undo(&mut draft);
        let places = sites::assign(&mut draft);
        let wakeups = wakeups::find(&draft, &previous, &blockings);
        let waits = waits::describe(&draft, &previous, &blockings, &wakeups, &places);
        let long_kernels = releases::find(&draft);
        let Draft { trace, calls, links, rare, .. } = draft;
        let framework = Framework::detect(&trace);
        Self {
            calls: calls.freeze(),
            links: links.freeze(),
            trace,
            previous,
            blockings,
            waits,
            wakeups,
            long_kernels,
            places,
            queues,
            framework,
            rare,
        }
    }

    pub(crate) fn class(&self, call: u32) -> Class {
        Class::ALL[self.calls.class[call as usize] as usize]
    }

    pub(crate) fn call_name(&self, call: u32) -> &str {
        &self.trace.call_names[self.calls.name[call as usize] as usize]
    }

    pub(crate) fn call_span(&self, call: u32) -> Span {
        (self.calls.start[call as usize], self.calls.end[call as usize])
    }

    pub(crate) fn process(&self, call: u32) -> u32 {
        self.trace.threads[self.calls.thread[call as usize] as usize].process
    }

    pub(crate) fn op_span(&self, op: u32) -> Span {
        (self.trace.work.start[op as usize], self.trace.work.end[op as usize])
    }

    pub(crate) fn duration(&self, op: u32) -> i64 {
        self.op_span(op).1 - self.op_span(op).0
    }

    /// The first piece of work that a call issued.
    pub(crate) fn op_of(&self, call: u32) -> Option<u32> {
        self.calls.op.get(call as usize).copied().filter(|&op| op != NONE)
    }

    pub(crate) fn call_of(&self, op: u32) -> Option<u32> {
        self.links.call.get(op as usize).copied().filter(|&call| call != NONE)
    }

    /// From the start of a call's first piece of work to the end of its last.
    #[inline]
    pub(crate) fn work_span(&self, call: u32) -> Option<Span> {
        let op = self.op_of(call)?;
        let last = if self.rare.last_op.is_empty() { op } else { self.rare.last_op.get(&call).copied().unwrap_or(op) };
        Some((self.op_span(op).0, self.op_span(last).1))
    }

    pub(crate) fn shape(&self, op: u32) -> &Shape {
        &self.trace.shapes[self.trace.work.shape[op as usize] as usize]
    }

    pub(crate) fn stream(&self, op: u32) -> &Stream {
        &self.trace.streams[self.trace.work.stream[op as usize] as usize]
    }

    pub(crate) fn device(&self, op: u32) -> &Device {
        &self.trace.devices[self.stream(op).device as usize]
    }

    pub(crate) fn caused_by(&self, op: u32, cause: Cause) -> bool {
        self.links.cause[op as usize] == cause as u32
    }

    /// The row of `waits` that describes a call.
    pub(crate) fn wait_of(&self, call: u32) -> Option<usize> {
        self.waits.call.binary_search(&call).ok()
    }

    /// The GPU work with its links, and its row as `op`.
    pub(crate) fn work_frame(&self) -> LazyFrame {
        let frame =
            self.trace.work.frame().hstack(self.links.frame().columns()).expect("one link for each piece of work");
        frame.lazy().with_row_index("op", None).with_column((col("end") - col("start")).alias("duration"))
    }

    /// The calls, with the row as `call`.
    pub(crate) fn call_frame(&self) -> LazyFrame {
        self.calls.frame().lazy().with_row_index("call", None)
    }
}
