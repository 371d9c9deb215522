//! Adds the calls that a trace implies but does not list, then ties every call to its work.

use rustc_hash::FxHashMap;
use unstall_ingest::{Direction, NONE};

use super::host::{MIN_POLLS, POLL_PERIOD};
use super::{Call, Draft, LATE, LONG_GAP};
use crate::api::Class;

pub(super) fn add(draft: &mut Draft) {
    let listed = draft.calls.len();
    hidden_polls(draft);
    unrecorded_launches(draft);
    attach_work(draft);
    outside_waits(draft, listed);
    if draft.calls.len() > listed {
        reorder(draft);
    }
    let is_unfinished = |&call: &u32| {
        draft.calls.op[call as usize] == NONE
            && draft.class(call).issues_work()
            && draft.calls.status[call as usize] == 0
    };
    draft.rare.unfinished = (0..draft.calls.len() as u32).filter(is_unfinished).collect();
}

fn push(draft: &mut Draft, name: &str, class: Class, thread: u32, (start, end): (i64, i64), target: u32) -> u32 {
    let names = &mut draft.trace.call_names;
    let name = names.iter().rposition(|known| known == name).unwrap_or_else(|| {
        names.push(name.to_owned());
        names.len() - 1
    });
    let (name, class) = (name as u32, class as u32);
    draft.calls.push(Call {
        start,
        end,
        thread,
        name,
        class,
        status: 0,
        stack: NONE,
        op: NONE,
        stream: NONE,
        target,
        site: 0,
    });
    draft.calls.len() as u32 - 1
}

/// By default nsys lists no query calls, but each leaves a sync row. A run of those belongs to the thread
/// that made the call before it.
fn hidden_polls(draft: &mut Draft) {
    let (targets, listed) = (draft.trace.targets.clone(), draft.calls.len());
    let mut is_listed = vec![false; targets.len()];
    draft.calls.target.iter().filter(|&&row| row != NONE).for_each(|&row| is_listed[row as usize] = true);
    let before = |row: usize| {
        let call = draft.calls.start[..listed].partition_point(|&start| start <= targets.start[row]).checked_sub(1)?;
        (draft.calls.end[call] <= targets.start[row] && draft.process(call as u32) == targets.process[row])
            .then_some(call)
    };
    let hidden: Vec<(usize, usize)> = (0..targets.len())
        .filter(|&row| !is_listed[row] && targets.end[row] != 0)
        .filter_map(|row| Some((row, before(row)?)))
        .collect();
    let same_loop = |&(a, after_a): &(usize, usize), &(b, after_b): &(usize, usize)| {
        after_a == after_b
            && (targets.stream[a], targets.event[a]) == (targets.stream[b], targets.event[b])
            && (0..=POLL_PERIOD).contains(&(targets.start[b] - targets.end[a]))
    };
    for run in hidden.chunk_by(same_loop).filter(|run| run.len() >= MIN_POLLS as usize) {
        let ((first, after), (last, _)) = (run[0], run[run.len() - 1]);
        let name = if targets.event[last] == NONE { "cudaStreamQuery" } else { "cudaEventQuery" };
        let end = targets.end[last].min(draft.calls.start[..listed].get(after + 1).copied().unwrap_or(i64::MAX));
        let call = push(draft, name, Class::Poll, draft.calls.thread[after], (targets.start[first], end), last as u32);
        draft.rare.polls.insert(call, run.len() as u32);
    }
}

/// Work whose launch is missing gets a stand-in, on a thread of its own. It is issued when the work started, or,
/// if it sat in its stream's queue, right after the work before it.
fn unrecorded_launches(draft: &mut Draft) {
    let work = draft.trace.work.clone();
    let is_orphan = |draft: &Draft, op: usize| {
        draft.links.call[op] == NONE && draft.shape(op as u32).direction != Direction::Migration
    };
    if !(0..work.len()).any(|op| is_orphan(draft, op)) {
        return;
    }
    // No stand-in may be issued after a launch whose work ran behind its own.
    let mut limits = vec![i64::MAX; draft.trace.streams.len()];
    let mut latest = vec![0; work.len()];
    for op in (0..work.len()).rev() {
        let limit = &mut limits[work.stream[op] as usize];
        *limit = draft.calls.start.get(draft.links.call[op] as usize).map_or(*limit, |start| (start - 1).min(*limit));
        latest[op] = work.start[op].min(*limit);
    }
    let mut tails: Vec<Option<(i64, i64)>> = vec![None; draft.trace.streams.len()];
    let mut threads = FxHashMap::default();
    for (op, &latest) in latest.iter().enumerate() {
        let tail = &mut tails[work.stream[op] as usize];
        if is_orphan(draft, op) {
            let queued = tail.filter(|&(_, end)| work.start[op] - end < LATE);
            let issued = queued.map_or(latest, |(issued, _)| issued.min(latest));
            let process = draft.stream(op as u32).process;
            let thread = *threads.entry(process).or_insert_with(|| draft.trace.add_thread(process, "unrecorded"));
            draft.links.call[op] =
                push(draft, "(unrecorded launch)", Class::Unrecorded, thread, (issued, issued), NONE);
        }
        *tail = draft.calls.start.get(draft.links.call[op] as usize).map(|&issued| (issued, work.end[op]));
    }
}

fn attach_work(draft: &mut Draft) {
    for op in 0..draft.links.call.len() as u32 {
        let call = draft.links.call[op as usize];
        match draft.calls.op.get(call as usize).copied() {
            None => {}
            Some(NONE) => {
                draft.calls.op[call as usize] = op;
                draft.calls.stream[call as usize] = draft.trace.work.stream[op as usize];
            }
            Some(first) => {
                let last = draft.later(draft.rare.last_op.get(&call).copied().unwrap_or(first), op);
                draft.rare.last_op.insert(call, last);
                // Any branch of a graph may start first. The stream that it was launched into is its oldest.
                let (known, own) = (&mut draft.calls.stream[call as usize], draft.trace.work.stream[op as usize]);
                let [a, b] = [*known, own].map(|stream| &draft.trace.streams[stream as usize]);
                if a.context == b.context && b.id < a.id {
                    *known = own;
                }
            }
        }
    }
}

/// JAX reads a value by queueing a copy and then a host function, which signals a sleeping thread. So if the
/// thread that launches work made no call from well before such a copy ended until after it, it was waiting.
fn outside_waits(draft: &mut Draft, listed: usize) {
    if !draft.calls.class.contains(&(Class::HostFunction as u32)) {
        return;
    }
    let threads = draft.trace.threads.len();
    let (mut last, mut download, mut signalled) = (vec![NONE; threads], vec![NONE; threads], vec![NONE; threads]);
    let mut launcher = vec![NONE; draft.trace.processes.len()];
    for call in 0..listed as u32 {
        let (row, class) = (call as usize, draft.class(call));
        let (thread, process, op) =
            (draft.calls.thread[row] as usize, draft.process(call) as usize, draft.calls.op[row]);
        if let Some(&copy) = draft.calls.op.get(signalled[thread] as usize) {
            let (asleep, done) = (draft.calls.end[last[thread] as usize], draft.op_end(copy));
            if done - asleep >= LONG_GAP && done <= draft.calls.start[row] {
                push(
                    draft,
                    "(wait outside CUDA)",
                    Class::OutsideWait,
                    thread as u32,
                    (asleep, done),
                    signalled[thread],
                );
            }
            if done <= draft.calls.start[row] || op != NONE {
                signalled[thread] = NONE;
            }
        }
        if class == Class::HostFunction && download[thread] != NONE && launcher[process] != NONE {
            signalled[launcher[process] as usize] = std::mem::replace(&mut download[thread], NONE);
        } else if op != NONE {
            download[thread] = if draft.shape(op).direction == Direction::Download { call } else { NONE };
            launcher[process] = if class.launches() { thread as u32 } else { launcher[process] };
        }
        last[thread] = call;
    }
}

/// Sorts the added calls in among the others.
fn reorder(draft: &mut Draft) {
    let order = draft.calls.order_by(|calls, row| calls.start[row]);
    draft.calls.select(&order);
    let mut moved = vec![0; order.len()];
    (0..).zip(order).for_each(|(new, old)| moved[old as usize] = new);
    let new = |old: u32| moved.get(old as usize).copied().unwrap_or(NONE);
    draft.links.call.iter_mut().for_each(|call| *call = new(*call));
    for (target, _) in
        draft.calls.target.iter_mut().zip(&draft.calls.class).filter(|(_, class)| **class == Class::OutsideWait as u32)
    {
        *target = new(*target);
    }
    let rare = &mut draft.rare;
    rare.loads = rare.loads.drain().map(new).collect();
    rare.polls = rare.polls.drain().map(|(call, polls)| (new(call), polls)).collect();
    rare.last_op = rare.last_op.drain().map(|(call, op)| (new(call), op)).collect();
}
