//! Follows the calls in order under CUDA's rules, to learn why each piece of work started when it did and what
//! each call waited for. Where the recorded times contradict a rule, the times win.

mod blocking;
mod starts;
mod state;

use unstall_ingest::{Class, StreamKind};

use super::census::CallCensus;
use super::draft::Draft;
use super::queues::Queues;
use crate::base::{CallId, OpId, StreamId, US};
use state::{EventWait, Follower};

/// A launch that takes this long, with this much queued ahead of it, waited for room in the queue.
const SLOW_LAUNCH: i64 = 30 * US;
const DEEP_QUEUE: usize = 256;

pub(super) fn follow(draft: &mut Draft) {
    let of_launches = || rayon::join(|| Queues::infer(draft), || blocking::processes_with_blocking_launches(draft));
    let launches_block;
    ((draft.queues, launches_block), draft.call_census) = rayon::join(of_launches, || CallCensus::take(draft));
    let calls = draft.calls.ids();
    let mut follower = Follower::new(draft, launches_block);
    calls.iter().for_each(|call| follower.visit(call));
}

impl Follower<'_> {
    fn visit(&mut self, id: CallId) {
        let call = self.draft.calls[id];
        match call.op.zip(call.stream) {
            Some((op, stream)) => self.issue(id, op, stream),
            None if call.status != 0 => {}
            None if call.class.is_marker() => self.mark(id),
            None => self.wait(id),
        }
    }

    /// An event record, or something that holds a stream: a wait for an event or a value, or a host function.
    fn mark(&mut self, id: CallId) {
        let (call, named) = (self.draft.calls[id], self.named_stream(id));
        self.draft.rare.inferred_waits += usize::from(call.class == Class::WaitEvent && named.is_none());
        let Some(stream) = named.or(self.threads[call.thread].touched) else { return };
        match call.class {
            Class::Record => {
                self.recorded.insert(id, self.position(stream));
                match self.draft.target_of(id) {
                    Some(target) => _ = self.events.insert((self.draft.process(id), target.event), (id, target.record)),
                    None => self.threads[call.thread].record = Some(id),
                }
            }
            Class::WaitEvent if named.is_some() => {
                let known = self.record_of(id);
                let record = known.unwrap_or(self.threads[call.thread].record);
                self.draft.calls[id].follows = record;
                let state = &mut self.streams[stream];
                state.guessing |= known.is_none();
                let recorded = record.and_then(|record| self.recorded.get(&record));
                state.waits.extend(recorded.map(|&work| EventWait { call: id, work }));
                if state.waits.len() > DEEP_QUEUE {
                    state.waits.drain(..DEEP_QUEUE / 2);
                }
            }
            Class::HostFunction => {
                let after = self.position(stream);
                self.draft.rare.callbacks.push((id, after));
                self.streams[stream].host_function = Some(id);
            }
            Class::WaitValue => self.streams[stream].host_function = Some(id),
            _ => return,
        }
        self.draft.calls[id].stream = Some(stream);
        self.threads[call.thread].touched = Some(stream);
    }

    fn issue(&mut self, id: CallId, op: OpId, stream: StreamId) {
        let (call, last) = (self.draft.calls[id], self.draft.last_op(id));
        let (context, kind) = (self.draft.stream(op).context, self.draft.stream(op).kind);
        (self.draft.ops[op].cause, self.draft.ops[op].after) = self.explain(id, op, stream);
        let ahead = self.draft.later(self.position(stream), self.fence(stream));

        let (draft, state) = (&mut *self.draft, &mut self.streams[stream]);
        while state.queued.pop_front_if(|done| *done <= call.span.start).is_some() {}
        if call.span.length() > SLOW_LAUNCH && state.queued.len() >= DEEP_QUEUE {
            draft.rare.backlogs.push((id, state.queued.len()));
        }
        state.queued.push_back(draft.end_of(last));
        state.waits.clear();
        (state.tail, state.guessing, state.host_function) = (draft.later(state.tail, last), false, None);
        let context = &mut self.contexts[context];
        let everything = context.all;
        (context.all, context.unsynced) = (draft.later(context.all, last), true);
        match kind {
            StreamKind::Default => context.default = draft.later(context.default, last),
            StreamKind::Blocking => context.blocking = draft.later(context.blocking, last),
            _ => {}
        }
        let thread = &mut self.threads[call.thread];
        (thread.stream, thread.touched) = (Some(stream), Some(stream));
        self.wait_in_issue(id, last.unwrap_or(op), ahead, everything);
    }
}
