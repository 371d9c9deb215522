//! Picks the calls that matter, and ties each to its GPU work and its target.

use std::ops::Range;

use rayon::prelude::*;
use rustc_hash::FxHashMap;
use unstall_ingest::table::Col;
use unstall_ingest::{Calls, Class, NONE, Overhead, OverheadKind, Request, Trace, Work};

use super::census::WorkCensus;
use super::draft::Draft;
use super::{Bookkeeping, Call, Op, Pending, Trigger};
use crate::base::{
    BookkeepingId, ById, CallId, Id, MS, OpId, ProcessId, Reach, SiteId, Span, StackId, StreamId, TargetId, ThreadId,
    US,
};
use crate::libraries::NOT_READY;
use crate::libraries::errors::is_error;

/// A call that does nothing to the GPU is bookkeeping unless it takes this long.
const NOTABLE: i64 = 20 * US;
const _: () = assert!(NOTABLE <= u16::MAX as i64, "`Bookkeeping::length` must hold it");
/// Queries further apart than this have other work between them, and are no polling loop.
pub(super) const POLL_PERIOD: i64 = 2 * MS;
pub(super) const MIN_POLLS: u32 = 3;

/// Rows by process and correlation id. Calls come nearly in that order, so a cursor replaces a join.
struct ByCorrelation {
    keys: Vec<u64>,
    cursors: ById<ProcessId, usize>,
}

fn key(process: ProcessId, correlation: u32) -> u64 {
    (process.index() as u64) << 32 | u64::from(correlation)
}

impl ByCorrelation {
    fn new(draft: &Draft, sorted_keys: impl Iterator<Item = u64>) -> Self {
        Self { keys: sorted_keys.collect(), cursors: draft.processes.each_with(0) }
    }

    #[inline(always)]
    fn find(&mut self, process: ProcessId, correlation: u32) -> Range<usize> {
        if correlation == 0 || self.keys.is_empty() {
            return 0..0;
        }
        let (key, keys, cursor) = (key(process, correlation), &self.keys, &mut self.cursors[process]);
        if keys.get(*cursor).is_some_and(|&at| at < key) || *cursor > 0 && keys[*cursor - 1] >= key {
            *cursor = keys.partition_point(|&at| at < key);
        }
        let first = *cursor;
        *cursor += keys[first..].iter().take_while(|&&at| at == key).count();
        first..*cursor
    }
}

#[derive(Clone, Copy, Default)]
struct ThreadState {
    last: Option<CallId>,
    /// A kernel was looked up or loaded since the last launch.
    loading: bool,
    capturing: bool,
}

/// The trace's calls, and which of them are bookkeeping.
pub(super) struct Aside {
    raw: Calls,
    is_set_aside: Vec<bool>,
}

impl Aside {
    pub(super) fn into_rows(self) -> ById<BookkeepingId, Bookkeeping> {
        let Calls { start, end, thread, name, status, .. } = { self.raw };
        let mut rows = Vec::with_capacity(self.is_set_aside.iter().filter(|&&is| is).count());
        rows.extend((0..start.len()).filter(|&row| self.is_set_aside[row]).map(|row| Bookkeeping {
            start: start[row],
            length: (end[row] - start[row]) as u16,
            thread: Id::known(thread[row]),
            name: Id::known(name[row]),
            status: status[row] as u16,
            site: SiteId::new(0),
        }));
        rows.into()
    }
}

struct Picker<'a> {
    draft: &'a mut Draft,
    threads: ById<ThreadId, ThreadState>,
    /// How many stream captures each process has open.
    captures: ById<ProcessId, u32>,
    has_stacks: bool,
}

impl Picker<'_> {
    /// Follows kernel lookups and stream captures. What is captured into a graph does not run, so it is no launch.
    fn classify(&mut self, call: &mut Call, has_work: bool) {
        let state = &mut self.threads[call.thread];
        let open = &mut self.captures[self.draft.threads[call.thread].process];
        match call.class {
            Class::BeginCapture if call.status == 0 => (state.capturing, *open) = (true, *open + 1),
            Class::EndCapture => (state.capturing, *open) = (false, open.saturating_sub(1)),
            Class::FindKernel => state.loading = true,
            _ => {}
        }
        call.loads = call.class.launches() && std::mem::take(&mut state.loading);
        // Any thread may launch into the capturing stream.
        let is_captured = *open > 0 && call.class.issues_work() || state.capturing && call.class.is_marker();
        if is_captured && !has_work && call.status == 0 {
            call.class = Class::Other;
        }
    }

    /// The driver loaded a kernel. The call that its thread was in is the launch.
    fn mark_load(&mut self, load: &Overhead) {
        if let Some(during) = self.threads[ThreadId::known(load.thread)].last {
            let call = &mut self.draft.calls[during];
            call.loads |= load.start < call.span.end;
        }
    }

    /// Whether it was made from within its thread's last call.
    fn is_nested(&self, call: &Call) -> bool {
        self.threads[call.thread].last.is_some_and(|last| call.span.start < self.draft.calls[last].span.end)
    }

    /// Adds a call, or joins it to its thread's last: as a call made inside that, or as the next poll of a run.
    fn keep(&mut self, call: Call, target: Option<TargetId>, stack: Option<StackId>) -> CallId {
        let draft = &mut *self.draft;
        if let Some(id) = self.threads[call.thread].last {
            let last = &mut draft.calls[id];
            if call.span.start < last.span.end {
                last.span.end = last.span.end.max(call.span.end);
                last.class = if last.class == Class::Other { call.class } else { last.class };
                last.loads |= call.loads;
                draft.call_targets[id] = draft.call_targets[id].into_iter().chain(target).min();
                return id;
            }
            let is_polling = last.class == Class::Query && last.status == NOT_READY;
            if is_polling && call.class == Class::Query && call.span.start - last.span.end <= POLL_PERIOD {
                (last.span.end, last.status) = (call.span.end, call.status);
                draft.call_targets[id] = target;
                let polls = draft.rare.polls.entry(id).or_insert(1);
                *polls += 1;
                if call.status == 0 && *polls >= MIN_POLLS {
                    draft.calls[id].class = Class::Poll;
                }
                return id;
            }
        }
        draft.call_targets.push(target);
        if self.has_stacks {
            draft.call_stacks.push(stack);
        }
        *self.threads[call.thread].last.insert(draft.calls.push(call))
    }
}

/// Fills in the draft's calls, and returns the call that issued each piece of work.
fn pick_calls(
    draft: &mut Draft,
    raw: Calls,
    (streams, correlations): (Col<u32>, Col<u32>),
    pending: &[unstall_ingest::Pending],
) -> (ById<OpId, Option<CallId>>, Aside) {
    let classes = draft.call_names.map(|name| Class::of(name));
    let op_key = |op: &OpId| key(draft.streams[StreamId::known(streams[op.index()])].process, correlations[op.index()]);
    let mut op_order: Vec<OpId> = (0..streams.len()).map(OpId::new).collect();
    op_order.sort_by_key(op_key);
    let mut by_op = ByCorrelation::new(draft, op_order.iter().map(op_key));
    drop((streams, correlations));
    let targets = draft.targets.process.iter().zip(draft.targets.correlation.iter());
    let mut by_target = ByCorrelation::new(draft, targets.map(|(&process, &id)| key(Id::known(process), id)));
    let mut by_pending =
        ByCorrelation::new(draft, pending.iter().map(|work| key(Id::known(work.process), work.correlation)));
    let requests: FxHashMap<u32, Request> = draft
        .requests
        .iter()
        .filter(|request| request.correlation != 0)
        .map(|&request| (request.correlation, request))
        .collect();
    let loads: Vec<Overhead> =
        draft.overheads.iter().filter(|overhead| overhead.kind == OverheadKind::KernelLoad).cloned().collect();
    let mut loads = loads.iter().peekable();

    // Room for the calls that later passes add spares a large trace a second copy of its calls.
    let relevant = raw.name.iter().filter(|&&name| classes[Id::known(name)] != Class::Other).count();
    draft.calls = Vec::with_capacity(relevant * 65 / 64 + 64).into();
    draft.call_targets = Vec::with_capacity(relevant * 65 / 64 + 64).into();
    let mut is_set_aside = vec![false; raw.len()];
    let mut issuers: ById<OpId, Option<CallId>> = vec![None; op_order.len()].into();
    let mut picker = Picker {
        threads: draft.threads.each_with(ThreadState::default()),
        captures: draft.processes.each_with(0),
        has_stacks: raw.stack.iter().any(|&stack| stack != NONE),
        draft,
    };
    let rows = raw.len();
    let (starts, ends, names, threads) = (&raw.start[..rows], &raw.end[..rows], &raw.name[..rows], &raw.thread[..rows]);
    for (row, (&correlation, &status)) in (0..rows).zip(raw.correlation.iter().zip(raw.status.iter())) {
        let (span, name) = (Span::new(starts[row], ends[row]), Id::known(names[row]));
        let mut call = Call { status, ..Call::new(span, Id::known(threads[row]), name, classes[name]) };
        let process = picker.draft.threads[call.thread].process;
        let ops = &op_order[by_op.find(process, correlation)];
        while let Some(load) = loads.next_if(|load| load.start < span.start) {
            picker.mark_load(load);
        }
        picker.classify(&mut call, !ops.is_empty());
        if call.class.is_bookkeeping() && ops.is_empty() && span.length() < NOTABLE && !is_error(call.status) {
            is_set_aside[row] = !picker.is_nested(&call);
            continue;
        }
        let target = by_target.find(process, correlation).next().map(TargetId::new);
        let id = picker.keep(call, target, Id::from_column(raw.stack[row]));
        ops.iter().for_each(|&op| issuers[op] = Some(id));
        if let Some(&request) = requests.get(&correlation) {
            picker.draft.rare.requests.insert(id, request);
        }
        for work in &pending[by_pending.find(process, correlation)] {
            picker.draft.remains.pending.push(Pending {
                call: id,
                stream: Id::known(work.stream),
                shape: Id::known(work.shape),
                origin: Id::from_column(work.origin),
            });
        }
    }
    (issuers, Aside { raw, is_set_aside })
}

pub(super) fn prepare(mut trace: Trace) -> (Draft, Aside) {
    let (calls, work) = (std::mem::take(&mut trace.calls), std::mem::take(&mut trace.work));
    let pending = std::mem::take(&mut trace.pending);
    let mut draft = Draft::new(trace);
    // Each column goes as soon as it has been read, for memory peaks here.
    let Work { start, end, stream, correlation, shape, .. } = work;
    let keys = (stream.clone(), correlation);
    let (streams, shapes) = (draft.streams.len(), draft.shapes.len());
    let ops = move || {
        let op = |row: usize| Op {
            span: Span::new(start[row], end[row]),
            stream: Id::known(stream[row]),
            shape: Id::known(shape[row]),
            call: None,
            cause: Trigger::Launch,
            after: None,
            lost: 0.0,
        };
        let (ops, reach) = ((0..end.len()).map(op).collect(), Reach::new(end.len(), |row| end[row]));
        drop((start, end, stream, shape));
        (WorkCensus::take(&ops, streams, shapes), ops, reach)
    };
    let (issuers, aside);
    ((issuers, aside), (draft.work_census, draft.ops, draft.op_reach)) =
        rayon::join(|| pick_calls(&mut draft, calls, keys, &pending), ops);
    draft.ops.par_iter_mut().zip(&*issuers).with_min_len(1 << 12).for_each(|(op, &call)| op.call = call);
    (draft, aside)
}

#[cfg(test)]
mod tests {
    use super::Class;
    use crate::testing::once;

    #[test]
    fn short_bookkeeping_is_set_aside_and_polls_are_one_call() {
        let timeline = once(|t| t.call("cudaGetDevice", 1).launch("step", 1000).poll()).timeline();
        assert_eq!(timeline.calls.iter().map(|call| call.class).collect::<Vec<_>>(), [Class::Launch, Class::Poll]);
        assert_eq!((timeline.bookkeeping.len(), timeline.rare.polls.values().sum::<u32>()), (1, 11));
    }
}
