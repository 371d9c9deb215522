//! Adds the calls that a trace implies but does not list, then ties every call to its work.

use rayon::prelude::*;
use rustc_hash::FxHashMap;
use unstall_ingest::{Class, Direction};

use super::draft::{Draft, Target};
use super::host::{MIN_POLLS, POLL_PERIOD};
use super::{Call, LATE, Thread};
use crate::base::{ById, CallId, Id, OpId, Span, TargetId, ThreadId};

pub(super) fn add(draft: &mut Draft) {
    let listed = draft.calls.ids();
    hidden_polls(draft);
    unrecorded_launches(draft);
    attach_work(draft);
    super::outside::add_waits(draft, listed);
    if super::lock::take_turns(draft) || draft.calls.len() > listed.len() {
        reorder(draft);
    }
    let (mut last, mut next) = (draft.threads.each_with(None), draft.calls.each_with(None));
    for id in draft.calls.ids().iter() {
        let call = &mut draft.calls[id];
        call.previous = last[call.thread].replace(id);
        call.previous.into_iter().for_each(|previous| next[previous] = Some(id));
        if call.op.is_none() && call.class.issues_work() && call.status == 0 {
            draft.remains.unfinished.push(id);
        }
    }
    draft.next_calls = next;
}

pub(super) fn push(draft: &mut Draft, name: &str, class: Class, thread: ThreadId, span: Span) -> CallId {
    let known = draft.call_names.entries().rfind(|(_, known)| *known == name).map(|(id, _)| id);
    let name = known.unwrap_or_else(|| draft.call_names.push(name.to_owned()));
    draft.call_targets.push(None);
    draft.calls.push(Call::new(span, thread, name, class))
}

/// A sync row that no listed call has.
struct HiddenQuery {
    id: TargetId,
    target: Target,
    span: Span,
    /// The last call before it, and when the next one starts.
    after: CallId,
    until: i64,
}

/// By default nsys lists no query calls, but each leaves a sync row. A run of those belongs to the thread
/// that made the call before it.
fn hidden_polls(draft: &mut Draft) {
    let mut is_listed: ById<TargetId, bool> = vec![false; draft.targets.len()].into();
    draft.call_targets.iter().flatten().for_each(|&target| is_listed[target] = true);
    let query = |id: TargetId| {
        let target = draft.target(id);
        let span = target.span?;
        let next = draft.calls.partition_point(|call| call.span.start <= span.start);
        let after = CallId::new(next.checked_sub(1)?);
        let until = draft.calls.get(next).map_or(i64::MAX, |call| call.span.start);
        let is_between_calls = draft.calls[after].span.end <= span.start && draft.process(after) == target.process;
        is_between_calls.then_some(HiddenQuery { id, target, span, after, until })
    };
    let hidden: Vec<HiddenQuery> = is_listed.ids().iter().filter(|&id| !is_listed[id]).filter_map(query).collect();
    let same_loop = |a: &HiddenQuery, b: &HiddenQuery| {
        (a.after, a.target.stream, a.target.event) == (b.after, b.target.stream, b.target.event)
            && (0..=POLL_PERIOD).contains(&(b.span.start - a.span.end))
    };
    for run in hidden.chunk_by(same_loop).filter(|run| run.len() >= MIN_POLLS as usize) {
        let (first, last) = (&run[0], &run[run.len() - 1]);
        let name = if last.target.event.is_none() { "cudaStreamQuery" } else { "cudaEventQuery" };
        let span = Span::new(first.span.start, last.span.end.min(last.until));
        let call = push(draft, name, Class::Poll, draft.calls[first.after].thread, span);
        draft.call_targets[call] = Some(last.id);
        draft.rare.polls.insert(call, run.len() as u32);
    }
}

/// Work whose launch is missing gets a stand-in, on a thread of its own. It is issued when the work started, or,
/// if it sat in its stream's queue, right after the work before it.
fn unrecorded_launches(draft: &mut Draft) {
    let is_orphan =
        |draft: &Draft, op: OpId| draft.ops[op].call.is_none() && draft.shape(op).direction != Direction::Migration;
    if !draft.ops.ids().par_iter().any(|op| is_orphan(draft, op)) {
        return;
    }
    // No stand-in may be issued after a launch whose work ran behind its own.
    let (mut limits, mut latest) = (draft.streams.each_with(i64::MAX), draft.ops.each_with(0));
    for (id, op) in draft.ops.entries().rev() {
        let limit = &mut limits[op.stream];
        *limit = op.call.map_or(*limit, |call| (draft.calls[call].span.start - 1).min(*limit));
        latest[id] = op.span.start.min(*limit);
    }
    // For each stream: from when its last work was issued until that ended.
    let mut tails = draft.streams.each_with(None::<Span>);
    let mut threads = FxHashMap::default();
    for id in draft.ops.ids().iter() {
        let op = draft.ops[id];
        if is_orphan(draft, id) {
            let queued = tails[op.stream].filter(|tail| op.span.start - tail.end < LATE);
            let issued = queued.map_or(latest[id], |tail| tail.start.min(latest[id]));
            let process = draft.stream(id).process;
            let stand_in = || draft.threads.push(Thread { process, tid: 0, name: "unrecorded".to_owned() });
            let thread = *threads.entry(process).or_insert_with(stand_in);
            let call = push(draft, "(unrecorded launch)", Class::Unrecorded, thread, Span::new(issued, issued));
            draft.ops[id].call = Some(call);
        }
        tails[op.stream] = draft.ops[id].call.map(|call| Span::new(draft.calls[call].span.start, op.span.end));
    }
}

fn attach_work(draft: &mut Draft) {
    for op in draft.ops.ids().iter() {
        let (Some(call), own) = (draft.ops[op].call, draft.ops[op].stream) else { continue };
        let Some(known) = draft.calls[call].stream else {
            (draft.calls[call].op, draft.calls[call].stream) = (Some(op), Some(own));
            continue;
        };
        let last = draft.later(draft.last_op(call), Some(op)).unwrap_or(op);
        draft.rare.last_op.insert(call, last);
        // Any branch of a graph may start first. The stream that it was launched into is its oldest.
        let (known, branch) = (draft.streams[known], draft.streams[own]);
        if known.context == branch.context && branch.number < known.number {
            draft.calls[call].stream = Some(own);
        }
    }
}

/// Sorts the added and the moved calls in among the others.
fn reorder(draft: &mut Draft) {
    let mut order: Vec<CallId> = draft.calls.ids().iter().collect();
    order.sort_by_key(|&call| draft.calls[call].span.start);
    let mut moved = draft.calls.each_with(CallId::new(0));
    order.iter().enumerate().for_each(|(new, &old)| moved[old] = CallId::new(new));
    draft.call_targets = order.iter().map(|&old| draft.call_targets[old]).collect();
    if draft.has_native_stacks() {
        draft.call_stacks = order.iter().map(|&old| draft.stack_of(old)).collect();
    }
    // The sort is stable, so it moves the calls as `order` does, and needs no second copy of them.
    draft.calls.sort_by_key(|call| call.span.start);
    draft.calls.iter_mut().flat_map(|call| &mut call.follows).for_each(|call| *call = moved[*call]);
    draft.ops.iter_mut().flat_map(|op| &mut op.call).for_each(|call| *call = moved[*call]);
    draft.remains.pending.iter_mut().for_each(|work| work.call = moved[work.call]);
    let rare = &mut draft.rare;
    rare.requests = rare.requests.drain().map(|(call, request)| (moved[call], request)).collect();
    rare.polls = rare.polls.drain().map(|(call, polls)| (moved[call], polls)).collect();
    rare.lock_waits = rare.lock_waits.drain().map(|(call, wait)| (moved[call], wait)).collect();
    rare.last_op = rare.last_op.drain().map(|(call, op)| (moved[call], op)).collect();
}

#[cfg(test)]
mod tests {
    use super::Class;
    use crate::testing::once;

    #[test]
    fn work_without_a_launch_gets_a_stand_in() {
        let timeline = once(|t| t.launch("step", 100).with(|trace| trace.work.correlation[0] = 99)).timeline();
        let stand_in = &timeline.calls[timeline.ops.first().unwrap().call.unwrap()];
        assert_eq!((stand_in.class, stand_in.span.start), (Class::Unrecorded, 10_000));
    }
}
