//! Why each piece of work started when it did.

use unstall_ingest::Kind;

use super::state::{Follower, Last};
use crate::base::{CallId, OpId, StreamId};
use crate::libraries::is_collective;
use crate::timeline::{CLOCK_SLACK, LATE, Load, Trigger};

/// The last thing that a piece of work had to wait for.
#[derive(Clone, Copy)]
struct Release {
    time: i64,
    cause: Trigger,
    after: Last,
}

impl Follower<'_> {
    /// The cause of a start, and the work that it came after.
    pub(super) fn explain(&mut self, id: CallId, op: OpId, stream: StreamId) -> (Trigger, Last) {
        let start = self.draft.ops[op].span.start;
        let release = self.last_release(id, op, stream);
        if let Some(running) = self.held_by_load(id, op, stream, release.time) {
            return (Trigger::KernelLoad, Some(running));
        }
        if let Some(function) = self.streams[stream].host_function.filter(|_| release.cause != Trigger::Launch) {
            self.draft.rare.holds.insert(function, (start - release.time).max(0));
            (Trigger::HostFunction, release.after)
        } else if start - release.time <= LATE {
            (release.cause, release.after)
        } else if self.draft.calls[id].span.end > start - LATE {
            (Trigger::Launch, None)
        } else {
            (Trigger::Unexplained, release.after)
        }
    }

    /// Also drops the event waits and the fence that the recorded start contradicts.
    fn last_release(&mut self, id: CallId, op: OpId, stream: StreamId) -> Release {
        let fence = self.fence(stream);
        let (draft, state) = (&mut *self.draft, &mut self.streams[stream]);
        let (call, start) = (draft.calls[id].span, draft.ops[op].span.start);
        // A call that blocks had issued its work long before it returned.
        let issued = if call.end > start { start.min(call.start + CLOCK_SLACK) } else { call.end };
        let mut last = Release { time: issued, cause: Trigger::Launch, after: None };
        let mut consider = |time: i64, cause: Trigger, after: Last| {
            if time > last.time {
                last = Release { time, cause, after };
            }
        };
        consider(draft.end_of(state.tail).min(start), Trigger::Stream, state.tail);
        state.waits.retain(|wait| {
            let holds = draft.end_of(wait.work) <= start + CLOCK_SLACK;
            if !holds {
                draft.calls[wait.call].follows = None;
            }
            holds
        });
        state.waits.iter().for_each(|wait| consider(draft.end_of(wait.work), Trigger::Event, wait.work));
        if draft.end_of(fence) <= start + CLOCK_SLACK {
            consider(draft.end_of(fence), Trigger::Fence, fence);
        } else {
            draft.calls[id].unfenced = true;
        }
        if let Some(queue) = draft.queues.of(stream, draft.queues.connections)
            && draft.shape(op).kind == Kind::Kernel
            && let Some(ahead) = self.queue_tails.insert((draft.stream(op).context, queue), op)
        {
            consider(draft.ops[ahead].span.start, Trigger::HardwareQueue, Some(ahead));
        }
        last
    }

    /// Loading a kernel waits for all running work. This is the last of that, if it ended well after `ready`.
    fn held_by_load(&mut self, id: CallId, op: OpId, stream: StreamId, ready: i64) -> Last {
        let is_unmarked_first = !self.marks_loads && self.is_first_launch(op);
        let running = self.contexts[self.draft.stream(op).context].all?;
        let draft = &mut *self.draft;
        let (start, drained) = (draft.ops[op].span.start, draft.end_of(running));
        let waited = drained - ready > LATE;
        // An old export does not mark loads. There, a first launch that waited for all else is taken for one.
        let looks_like_load = is_unmarked_first
            && waited
            && (start - drained).abs() <= LATE
            && !self.streams[stream].guessing
            && draft.shape(running).kind == Kind::Kernel
            && !is_collective(&draft.shape(running).name)
            && Load::of(draft.shape(running), draft.device(op)).slots < Load::FULL / 2;
        let call = &mut draft.calls[id];
        call.loads = (call.loads || looks_like_load) && drained <= start + CLOCK_SLACK;
        (call.loads && waited).then_some(running)
    }

    fn is_first_launch(&mut self, op: OpId) -> bool {
        let shape = self.draft.shape(op);
        !std::mem::replace(&mut self.seen_shapes[self.draft.ops[op].shape], true)
            && shape.kind == Kind::Kernel
            && self.launched.insert((self.draft.stream(op).context, shape.full_name.clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::Trigger;
    use crate::testing::once;

    #[test]
    fn each_start_has_its_cause() {
        let timeline =
            once(|t| t.launch("first", 100).launch("queued", 100).sync().launch_at("late", 100, 900)).timeline();
        let causes: Vec<Trigger> = timeline.ops.iter().map(|op| op.cause).collect();
        assert_eq!(causes, [Trigger::Launch, Trigger::Stream, Trigger::Unexplained]);
    }
}
