//! Follows the calls in order under CUDA's rules, to learn why each piece of work started when it did and what
//! each call waited for. Where the recorded times contradict a rule, the times win.

mod blocking;

use std::collections::VecDeque;

use rustc_hash::{FxHashMap, FxHashSet};
use unstall_ingest::{Kind, NONE, StreamKind};

use super::queues::Queues;
use super::{Blocking, CLOCK_SLACK, Cause, Draft, LATE};
use crate::api::Class;
use crate::occupancy::Load;
use crate::units::US;

/// A launch that takes this long, with this much queued ahead of it, waited for room in the queue.
const SLOW_LAUNCH: i64 = 30 * US;
const DEEP_QUEUE: usize = 256;

/// Here and below, a `u32` without further word is the piece of work that ends last, or [`NONE`].
#[derive(Clone)]
struct StreamState {
    tail: u32,
    /// Event waits since the last work: the call, and the work that it waits for.
    waits: Vec<(u32, u32)>,
    /// It waits for an event whose record is not known.
    guessing: bool,
    host_function: u32,
    /// When each queued piece of work ends.
    queued: VecDeque<i64>,
}

#[derive(Clone, Copy)]
struct ContextState {
    all: u32,
    default: u32,
    blocking: u32,
    unsynced: bool,
}

#[derive(Clone, Copy)]
struct ThreadState {
    /// The stream that it last gave work to, and the one that it last named at all.
    stream: u32,
    touched: u32,
    /// Its last event record that the export says nothing about.
    record: u32,
}

struct Follower<'a> {
    draft: &'a mut Draft,
    queues: &'a Queues,
    streams: Vec<StreamState>,
    contexts: Vec<ContextState>,
    /// The contexts of each process.
    owned: Vec<Vec<u32>>,
    threads: Vec<ThreadState>,
    /// By process and event: its last record's call and number.
    events: FxHashMap<(u32, u32), (u32, u32)>,
    /// By a record's call: the work that it follows.
    recorded: FxHashMap<u32, u32>,
    /// By context and hardware queue: the last kernel.
    queue_tails: FxHashMap<(u32, u32), u32>,
    launched: FxHashSet<(u32, String)>,
    seen_shapes: Vec<bool>,
    /// Whether this export marks the launches that load their kernel.
    marks_loads: bool,
    launches_block: Vec<bool>,
    blockings: Vec<Blocking>,
}

pub(super) fn follow(draft: &mut Draft, queues: &Queues) -> Vec<Blocking> {
    let trace = &draft.trace;
    let mut owned = vec![Vec::new(); trace.processes.len()];
    for stream in &trace.streams {
        if !owned[stream.process as usize].contains(&stream.context) {
            owned[stream.process as usize].push(stream.context);
        }
    }
    let stream =
        StreamState { tail: NONE, waits: Vec::new(), guessing: false, host_function: NONE, queued: VecDeque::new() };
    let mut follower = Follower {
        queues,
        streams: vec![stream; trace.streams.len()],
        contexts: vec![ContextState { all: NONE, default: NONE, blocking: NONE, unsynced: false }; trace.streams.len()],
        owned,
        threads: vec![ThreadState { stream: NONE, touched: NONE, record: NONE }; trace.threads.len()],
        events: FxHashMap::default(),
        recorded: FxHashMap::default(),
        queue_tails: FxHashMap::default(),
        launched: FxHashSet::default(),
        seen_shapes: vec![false; trace.shapes.len()],
        marks_loads: !draft.rare.loads.is_empty(),
        launches_block: blocking::processes_with_blocking_launches(draft),
        blockings: Vec::new(),
        draft,
    };
    (0..follower.draft.calls.len() as u32).for_each(|call| follower.visit(call));
    follower.blockings
}

impl Follower<'_> {
    fn visit(&mut self, call: u32) {
        let (row, class) = (call as usize, self.draft.class(call));
        let thread = self.draft.calls.thread[row] as usize;
        let target = std::mem::replace(&mut self.draft.calls.target[row], NONE);
        if self.draft.calls.op[row] != NONE {
            return self.issue(call);
        }
        if self.draft.calls.status[row] != 0 {
            return;
        }
        let named = self.named_stream(target).filter(|_| class != Class::OutsideWait);
        let stream = named.unwrap_or(self.threads[thread].touched);
        if !matches!(class, Class::Record | Class::WaitEvent | Class::HostFunction) {
            return self.wait(call, target);
        } else if stream == NONE {
            return;
        }
        match class {
            Class::Record => {
                self.recorded.insert(call, self.position(stream));
                let targets = &self.draft.trace.targets;
                match targets.event.get(target as usize) {
                    Some(&event) => {
                        _ = self
                            .events
                            .insert((self.draft.process(call), event), (call, targets.record[target as usize]))
                    }
                    None => self.threads[thread].record = call,
                }
            }
            Class::WaitEvent if named.is_some() => {
                let known = self.record_of(call, target);
                let record = known.unwrap_or(self.threads[thread].record);
                self.draft.calls.target[row] = record;
                let state = &mut self.streams[stream as usize];
                state.guessing |= known.is_none();
                state.waits.extend(self.recorded.get(&record).map(|&op| (call, op)));
                if state.waits.len() > DEEP_QUEUE {
                    state.waits.drain(..DEEP_QUEUE / 2);
                }
            }
            Class::HostFunction => {
                let after = self.position(stream);
                self.draft.rare.callbacks.push((call, after));
                self.streams[stream as usize].host_function = call;
            }
            _ => return,
        }
        self.draft.calls.stream[row] = stream;
        self.threads[thread].touched = stream;
    }

    fn named_stream(&self, target: u32) -> Option<u32> {
        let stream = *self.draft.trace.targets.stream.get(target as usize)?;
        (self.draft.trace.streams[stream as usize].id != NONE).then_some(stream)
    }

    /// The record that a wait or a sync names: [`NONE`] if the event was never recorded, and none if unknown.
    fn record_of(&self, call: u32, target: u32) -> Option<u32> {
        let targets = &self.draft.trace.targets;
        let (&event, number) = (targets.event.get(target as usize)?, targets.record[target as usize]);
        let last = self.events.get(&(self.draft.process(call), event));
        if number == 0 {
            Some(NONE)
        } else {
            last.filter(|&&(_, recorded)| recorded == number).map(|&(record, _)| record)
        }
    }

    /// The work that the legacy default stream puts ahead of a stream's next.
    fn fence(&self, stream: u32) -> u32 {
        let stream = &self.draft.trace.streams[stream as usize];
        match stream.kind {
            StreamKind::Default => self.contexts[stream.context as usize].blocking,
            StreamKind::Blocking => self.contexts[stream.context as usize].default,
            _ => NONE,
        }
    }

    /// The last work that must end before a stream is idle.
    fn position(&self, stream: u32) -> u32 {
        let state = &self.streams[stream as usize];
        let is_default = self.draft.trace.streams[stream as usize].kind == StreamKind::Default;
        let fence = is_default.then(|| self.fence(stream));
        state.waits.iter().map(|&(_, op)| op).chain(fence).fold(state.tail, |a, b| self.draft.later(a, b))
    }

    fn issue(&mut self, call: u32) {
        let (row, draft) = (call as usize, &*self.draft);
        let (op, stream, thread) = (draft.calls.op[row], draft.calls.stream[row], draft.calls.thread[row] as usize);
        let last = draft.rare.last_op.get(&call).copied().unwrap_or(op);
        let (context, kind) = (draft.stream(op).context, draft.stream(op).kind);
        let (cause, after) = self.explain(call, op);
        let ahead = self.draft.later(self.position(stream), self.fence(stream));
        (self.draft.links.cause[op as usize], self.draft.links.after[op as usize]) = (cause as u32, after);

        let (draft, state) = (&mut *self.draft, &mut self.streams[stream as usize]);
        let (start, end) = (draft.calls.start[row], draft.calls.end[row]);
        while state.queued.pop_front_if(|done| *done <= start).is_some() {}
        if end - start > SLOW_LAUNCH && state.queued.len() >= DEEP_QUEUE {
            draft.rare.backlogs.push((call, state.queued.len() as u32));
        }
        state.queued.push_back(draft.op_end(last));
        state.waits.clear();
        (state.tail, state.guessing, state.host_function) = (draft.later(state.tail, last), false, NONE);
        let everything = self.contexts[context as usize].all;
        let context = &mut self.contexts[context as usize];
        (context.all, context.unsynced) = (draft.later(context.all, last), true);
        match kind {
            StreamKind::Default => context.default = draft.later(context.default, last),
            StreamKind::Blocking => context.blocking = draft.later(context.blocking, last),
            _ => {}
        }
        (self.threads[thread].stream, self.threads[thread].touched) = (stream, stream);
        self.wait_in_issue(call, last, ahead, everything);
    }

    /// Of all that a piece of work had to wait for, what came last.
    fn explain(&mut self, call: u32, op: u32) -> (Cause, u32) {
        let (row, stream) = (call as usize, self.draft.calls.stream[call as usize]);
        let (start, context) = (self.draft.trace.work.start[op as usize], self.draft.stream(op).context);
        let is_first = self.is_first_launch(op);
        let (fence, everything) = (self.fence(stream), self.contexts[context as usize].all);
        let (draft, state) = (&mut *self.draft, &mut self.streams[stream as usize]);
        let holds = |draft: &Draft, other: u32| draft.op_end(other) <= start + CLOCK_SLACK;
        // A call that blocks had issued its work long before it returned.
        let issued = if draft.calls.end[row] > start {
            start.min(draft.calls.start[row] + CLOCK_SLACK)
        } else {
            draft.calls.end[row]
        };
        let mut last = (issued, Cause::Launch, NONE);
        let mut consider =
            |time: i64, cause: Cause, other: u32| last = if time > last.0 { (time, cause, other) } else { last };
        consider(draft.op_end(state.tail).min(start), Cause::Stream, state.tail);
        state.waits.retain(|&(wait, other)| {
            let keep = holds(draft, other);
            draft.calls.target[wait as usize] = if keep { draft.calls.target[wait as usize] } else { NONE };
            keep
        });
        state.waits.iter().for_each(|&(_, other)| consider(draft.op_end(other), Cause::Event, other));
        if holds(draft, fence) {
            consider(draft.op_end(fence), Cause::Fence, fence);
        } else {
            draft.rare.unfenced.insert(call);
        }
        if let Some(queue) =
            self.queues.of(stream, self.queues.connections).filter(|_| draft.shape(op).kind == Kind::Kernel)
            && let Some(ahead) = self.queue_tails.insert((context, queue), op)
        {
            consider(draft.trace.work.start[ahead as usize], Cause::HardwareQueue, ahead);
        }
        let (ready, cause, after) = last;
        let is_late = start - ready > LATE;
        // An old export does not mark loads. There, a first launch that waited for all else is taken for one.
        let drained = draft.op_end(everything);
        let follows_all = drained - ready > LATE && (start - drained).abs() <= LATE;
        let was_full =
            || Load::of(draft.shape(everything), &draft.trace.devices[draft.stream(op).device as usize]).slots;
        if !self.marks_loads
            && is_first
            && follows_all
            && !state.guessing
            && draft.shape(everything).kind == Kind::Kernel
            && was_full() < Load::FULL / 2
        {
            draft.rare.loads.insert(call);
        }
        if !draft.rare.loads.is_empty() && draft.rare.loads.contains(&call) {
            if !holds(draft, everything) {
                draft.rare.loads.remove(&call);
            } else if drained - ready > LATE {
                return (Cause::KernelLoad, everything);
            }
        }
        if state.host_function != NONE && cause != Cause::Launch {
            draft.rare.holds.insert(state.host_function, (start - ready).max(0));
            return (Cause::HostFunction, after);
        }
        let returned_late = draft.calls.end[row] > start - LATE;
        if !is_late || returned_late {
            return (if is_late { Cause::Launch } else { cause }, if is_late { NONE } else { after });
        }
        (Cause::Unexplained, after)
    }

    fn is_first_launch(&mut self, op: u32) -> bool {
        let shape = self.draft.shape(op);
        let is_new_shape =
            !std::mem::replace(&mut self.seen_shapes[self.draft.trace.work.shape[op as usize] as usize], true);
        !self.marks_loads
            && is_new_shape
            && shape.kind == Kind::Kernel
            && self.launched.insert((self.draft.stream(op).context, shape.full_name.clone()))
    }
}
