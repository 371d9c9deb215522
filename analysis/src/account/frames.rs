//! The frames that rules query: the account, and the calls, work, waits and pauses that its rows refer to, with
//! the columns that a CUDA programmer thinks in. Times are nanoseconds.

mod host;

use std::sync::Arc;

use polars::prelude::{LazyFrame, PolarsResult};
use unstall_ingest::{Class, Direction, Kind, Shape, StreamKind};

use super::Account;
use crate::base::{CallId, Coded, Frame, Id, Ids, Label, OpId, ShapeId, Span, UNEVEN, WaitId};
use crate::report::Cause;
use crate::steps::{Loop, Window};
use crate::timeline::{Block, LongKernel, Timeline, Trigger, Wait};
use host::Stepping;

macro_rules! labels {
    ($($label:ident in $column:literal),+) => {$(
        impl Coded for $label {
            fn code(self) -> u32 {
                self as u32
            }
        }

        impl Label for $label {
            const COLUMN: &str = $column;
        }
    )+};
}

labels!(Cause in "cause", Class in "class", Trigger in "trigger", Kind in "kind", Direction in "direction");

/// Each holds a window's rows, in order, unless it says otherwise. Most rules need a small subset of the calls or
/// of the work, so those subsets are frames of their own, with the same columns.
pub(crate) struct Frames {
    pub account: LazyFrame,
    pub calls: LazyFrame,
    /// The calls that copy to or from the host.
    pub transfers: LazyFrame,
    /// The runs of calls that only queue work.
    pub bursts: LazyFrame,
    pub work: LazyFrame,
    /// The work that waited for more than its launch and its own stream.
    pub held_back: LazyFrame,
    /// In the whole capture: the work of those shapes that have both a long kernel and a far shorter one.
    pub uneven: LazyFrame,
    pub waits: LazyFrame,
    /// In the whole capture.
    pub long_kernels: LazyFrame,
    /// The host's pauses during which a GPU was idle.
    pub pauses: LazyFrame,
    /// The calls that issue nothing, of those names that take any time together. Bookkeeping is among them.
    pub host_calls: LazyFrame,
    pub exchanges: LazyFrame,
}

impl Frames {
    pub(crate) fn new(account: &Arc<Account>, steps: Option<&Arc<Loop>>, window: &Window) -> PolarsResult<Self> {
        let (timeline, issued, span) = (&account.timeline, window.calls, window.span);
        let steps: &Stepping = &steps.cloned();
        let first_wait_from = |call: usize| timeline.waits.partition_point(|wait| wait.call.index() < call);
        Ok(Self {
            account: account.table().finish()?,
            calls: calls(timeline, move |_| issued.iter().collect())?,
            transfers: calls(timeline, move |t| t.other_calls(issued).filter(|&call| crosses(t, call)).collect())?,
            bursts: bursts(timeline, issued)?,
            work: work(timeline, span, move |t| t.ops_in(span).collect())?,
            held_back: work(timeline, span, move |t| t.ops_in(span).filter(|&op| is_held_back(t, op)).collect())?,
            uneven: work(timeline, span, uneven_work)?,
            waits: waits(
                timeline,
                Ids::new(first_wait_from(issued.indexes().start)..first_wait_from(issued.indexes().end)),
            )?,
            long_kernels: long_kernels(timeline, span)?,
            pauses: host::pauses(timeline, &account.pauses, steps)?,
            host_calls: host::calls(timeline, issued, span, steps)?,
            exchanges: host::exchanges(timeline, issued)?,
        })
    }
}

fn work_of(timeline: &Timeline, call: CallId) -> Option<&Shape> {
    timeline.calls[call].op.map(|op| timeline.shape(op))
}

fn crosses(timeline: &Timeline, call: CallId) -> bool {
    work_of(timeline, call).is_some_and(|shape| matches!(shape.direction, Direction::Upload | Direction::Download))
}

fn is_held_back(timeline: &Timeline, op: OpId) -> bool {
    !matches!(timeline.ops[op].cause, Trigger::Launch | Trigger::Stream)
}

fn calls(
    timeline: &Arc<Timeline>,
    rows: impl FnOnce(&Timeline) -> Vec<CallId> + Send + 'static,
) -> PolarsResult<LazyFrame> {
    Frame::new(timeline, rows)
        .with("call", |_, call| call)
        .with("class", |t, call| t.calls[call].class)
        .with("thread", |t, call| t.calls[call].thread)
        .with("stream", |t, call| t.calls[call].stream)
        // The rest describe its work.
        .with("op", |t, call| t.calls[call].op)
        .with("bytes", |t, call| work_of(t, call).map_or(0, |shape| shape.bytes as i64))
        .with("pageable", |t, call| work_of(t, call).is_some_and(|shape| shape.pageable))
        .with_pass("in_exchange", in_exchange)
        .with("gpu_time", |t, call| t.calls[call].op.map_or(0, |op| t.duration(op)))
        .finish()
}

fn in_exchange(timeline: &Timeline, calls: &[CallId]) -> Vec<bool> {
    let inside: rustc_hash::FxHashSet<&CallId> =
        timeline.exchanges.iter().flat_map(|exchange| &exchange.calls).collect();
    calls.iter().map(|call| inside.contains(call)).collect()
}

fn bursts(timeline: &Arc<Timeline>, issued: Ids<CallId>) -> PolarsResult<LazyFrame> {
    Frame::new(timeline, move |t| t.bursts(issued))
        .with("first", |_, burst| burst.first)
        .with("calls", |_, burst| burst.calls)
        .with("launches", |_, burst| burst.launches)
        .with("found_gpu_idle", |_, burst| burst.found_gpu_idle)
        .finish()
}

fn work(
    timeline: &Arc<Timeline>,
    window: Span,
    rows: impl FnOnce(&Timeline) -> Vec<OpId> + Send + 'static,
) -> PolarsResult<LazyFrame> {
    let launch = |t: &Timeline, op: OpId| t.ops[op].call.map(|call| t.calls[call].span.start);
    Frame::new(timeline, rows)
        .with("op", |_, op| op)
        .with("call", |t, op| t.ops[op].call)
        .with("shape", |t, op| t.ops[op].shape)
        .with("kind", |t, op| t.shape(op).kind)
        .with("stream", |t, op| t.ops[op].stream)
        .with("on_default_stream", |t, op| t.stream(op).kind == StreamKind::Default)
        .with("context", |t, op| t.stream(op).context)
        .with("process", |t, op| t.stream(op).process)
        .with("device", |t, op| t.stream(op).device)
        .with("migrating", |t, op| t.migrations.overlap(t.ops[op].span))
        .with("behind_other_process", |t, op| {
            t.ops[op].after.is_some_and(|after| t.stream(after).process != t.stream(op).process)
        })
        .with("in_window", move |t, op| t.ops[op].span.meets(window))
        .with("duration", |t, op| t.duration(op))
        .with("alone", |t, op| t.ops[op].alone())
        .with("trigger", |t, op| t.ops[op].cause)
        .with("after", |t, op| t.ops[op].after)
        .with("after_duration", |t, op| t.ops[op].after.map_or(0, |after| t.duration(after)))
        .with("queued", move |t, op| launch(t, op).map_or(0, |launch| t.ops[op].span.start - launch))
        .with("queued_in_window", move |t, op| {
            t.ops[op].span.start - launch(t, op).unwrap_or(i64::MIN).max(window.start)
        })
        .with_pass("stream_idle", stream_idle)
        .finish()
}

/// How long before each piece of work its stream had drained.
fn stream_idle(timeline: &Timeline, ops: &[OpId]) -> Vec<i64> {
    let (mut drained, mut all) = (timeline.streams.each_with(Span::ALL.start), timeline.ops.entries());
    let idle = |&wanted: &OpId| {
        let mut idle = 0;
        for (id, op) in all.by_ref() {
            idle = op.span.start - std::mem::replace(&mut drained[op.stream], op.span.end);
            if id == wanted {
                break;
            }
        }
        idle
    };
    ops.iter().map(idle).collect()
}

fn uneven_work(timeline: &Timeline) -> Vec<OpId> {
    let (mut longest, mut is_uneven) = (timeline.shapes.each_with(0), timeline.shapes.each_with(false));
    for kernel in &timeline.long_kernels {
        let longest = &mut longest[timeline.ops[kernel.op].shape];
        *longest = timeline.duration(kernel.op).max(*longest);
    }
    let ops = Ids::<OpId>::new(0..if timeline.long_kernels.is_empty() { 0 } else { timeline.ops.len() });
    ops.iter()
        .map(|op| &timeline.ops[op])
        .for_each(|op| is_uneven[op.shape] |= op.alone() < longest[op.shape] / UNEVEN);
    ops.iter().filter(|&op| is_uneven[timeline.ops[op].shape]).collect()
}

fn waits(timeline: &Arc<Timeline>, rows: Ids<WaitId>) -> PolarsResult<LazyFrame> {
    Frame::new(timeline, move |_| rows.iter().collect())
        .with("wait", |_, wait| wait)
        .with("class", |t, wait| t.calls[t.waits[wait].call].class)
        .with("site", |t, wait| t.waits[wait].site)
        .with("blocked", |t, wait| t.waits[wait].blocked)
        // In a fork and join, the streams end at about the same time, and a device sync is meant for them all.
        .with("for_others", |t, wait| {
            let Wait { call, blocked, blocked_by_others, .. } = t.waits[wait];
            t.calls[call].class == Class::DeviceSync && blocked_by_others > blocked / 3
        })
        .with("for_own_work", |t, wait| t.waits[wait].block == Block::Own)
        .with("for_copy", |t, wait| t.waits[wait].copy.is_some())
        .with("scalar", |t, wait| t.waits[wait].signs.scalar)
        .with("staged", |t, wait| t.waits[wait].signs.staged)
        .with("pageable_bytes", |t, wait| {
            t.waits[wait]
                .copy
                .and_then(|copy| work_of(t, copy))
                .filter(|shape| shape.pageable)
                .map_or(0, |shape| shape.bytes as i64)
        })
        .with("needed", |t, wait| t.waits[wait].signs.needed)
        .with("unmaps", |t, wait| t.waits[wait].signs.unmaps)
        .with("reads", |t, wait| t.waits[wait].signs.reads)
        .with("ordered", |t, wait| t.waits[wait].signs.ordered)
        .with("switches", |t, wait| t.waits[wait].signs.switches)
        .with("wakes", |t, wait| t.waits[wait].signs.wakes)
        .with("followed", |t, wait| t.waits[wait].signs.followed)
        .finish()
}

fn long_kernels(timeline: &Arc<Timeline>, window: Span) -> PolarsResult<LazyFrame> {
    Frame::new(timeline, |t| t.long_kernels.clone())
        .with("op", |_, kernel| kernel.op)
        .with("shape", |t, kernel| t.ops[kernel.op].shape)
        .with("in_window", move |t, kernel| t.ops[kernel.op].span.meets(window))
        .with("releaser", |_, kernel| kernel.releaser)
        .with_pass("releaser_name", releaser_names)
        .with("chance", |_, kernel| kernel.chance)
        .finish()
}

/// A name is stood for by the first shape that has it.
fn releaser_names(timeline: &Timeline, kernels: &[LongKernel]) -> Vec<Option<ShapeId>> {
    let mut firsts = rustc_hash::FxHashMap::default();
    let mut name = |op: OpId| *firsts.entry(&timeline.shape(op).name).or_insert(timeline.ops[op].shape);
    kernels.iter().map(|kernel| kernel.releaser.map(&mut name)).collect()
}
