//! Which calls hold their thread, and until what.

use unstall_ingest::{Direction, NONE};

use super::Follower;
use crate::api::Class;
use crate::timeline::{Block, Blocking, CLOCK_SLACK, Draft, LATE};
use crate::units::US;

/// An upload from pageable memory up to this size is copied into the command buffer, and does not block.
const INLINE_BYTES: u64 = 64 << 10;
/// A free that returns faster than this was given a null pointer.
const REAL_FREE: i64 = 2 * US;

/// `CUDA_LAUNCH_BLOCKING` is often set from inside a program, where the export does not see it. Then nearly every
/// launch contains its kernel, which chance cannot explain once kernels outlast a launch.
pub(super) fn processes_with_blocking_launches(draft: &Draft) -> Vec<bool> {
    let mut counts = vec![(0u32, 0u32, 0u32); draft.trace.processes.len()];
    for call in (0..draft.calls.len() as u32).filter(|&call| draft.class(call) == Class::Launch) {
        let (op, (launches, inside, long_inside)) =
            (draft.calls.op[call as usize], &mut counts[draft.process(call) as usize]);
        if op != NONE {
            let contains = draft.op_end(op) <= draft.calls.end[call as usize];
            *launches += 1;
            *inside += u32::from(contains);
            *long_inside += u32::from(contains && draft.op_end(op) - draft.trace.work.start[op as usize] > LATE);
        }
    }
    let is_set = draft.trace.capture.launch_blocking;
    counts
        .into_iter()
        .map(|(launches, inside, long)| (is_set || long >= 3) && inside >= launches - launches / 20)
        .collect()
}

impl Follower<'_> {
    fn add(&mut self, call: u32, block: Block, awaited: u32, drained: i64) {
        let own = self.streams.get(self.threads[self.draft.calls.thread[call as usize] as usize].stream as usize);
        self.blockings.push(Blocking { call, block, awaited, own: own.map_or(NONE, |stream| stream.tail), drained });
    }

    /// A call that issued work: `last` is its own, `ahead` was before it in its stream, `everything` in its context.
    pub(super) fn wait_in_issue(&mut self, call: u32, last: u32, ahead: u32, everything: u32) {
        let draft = &*self.draft;
        let (class, shape) = (draft.class(call), draft.shape(last));
        let (start, end) = (draft.calls.start[call as usize], draft.calls.end[call as usize]);
        let (done, drained) = (draft.op_end(last), draft.op_end(ahead));
        let is_copy = matches!(class, Class::Copy | Class::AsyncCopy);
        let crosses = matches!(shape.direction, Direction::Upload | Direction::Download | Direction::Host);
        let is_upload = shape.pageable && shape.direction == Direction::Upload;
        let by_rule = is_copy && crosses && (class == Class::Copy || shape.pageable) && !is_upload;
        let may_block = is_upload
            || class == Class::Copy
            || class == Class::Memset
                && !draft.trace.call_names[draft.calls.name[call as usize] as usize].contains("Async");
        let evidently =
            may_block && done <= end && end - done < LATE && (drained - start > LATE || done - start > 4 * LATE);
        if is_upload && shape.bytes > INLINE_BYTES && drained <= end + CLOCK_SLACK {
            let own = done <= end;
            self.add(call, Block::Staged { own }, last, drained.clamp(start, end));
        } else if evidently
            || (by_rule || self.launches_block[draft.process(call) as usize]) && done <= end + CLOCK_SLACK / 4
        {
            self.add(call, Block::Own, last, 0);
        } else if draft.rare.loads.contains(&call) && (start + LATE..=end).contains(&draft.op_end(everything)) {
            self.add(call, Block::Context(draft.stream(last).context), everything, 0);
        }
    }

    /// A call that issued nothing. `target` is its row of the trace's targets.
    pub(super) fn wait(&mut self, call: u32, target: u32) {
        let (draft, class) = (&*self.draft, self.draft.class(call));
        let (start, end) = (draft.calls.start[call as usize], draft.calls.end[call as usize]);
        let on_stream = || self.named_stream(target).map(|stream| (Block::Stream(stream), self.position(stream)));
        let on_event = || {
            let record = self.record_of(call, target)?;
            Some(self.recorded.get(&record).map_or((Block::No, NONE), |&op| (Block::Call(record), op)))
        };
        let by_rule = match class {
            Class::OutsideWait => Some((Block::Call(target), draft.calls.op[target as usize])),
            Class::StreamSync => on_stream(),
            Class::EventSync => on_event(),
            Class::Poll => on_event().or_else(on_stream),
            Class::DeviceSync | Class::Module => self.on_context(call, target),
            Class::Free | Class::HostFree if end - start >= REAL_FREE => self.on_context(call, NONE),
            _ => return,
        };
        let by_rule = by_rule.filter(|&(_, awaited)| draft.op_end(awaited) <= end + CLOCK_SLACK);
        let (block, awaited) = match by_rule {
            Some((_, awaited)) if class == Class::Module && draft.op_end(awaited) < start + LATE => return,
            Some(found) => found,
            None if class.is_sync() || class == Class::Poll => self.by_timing(call),
            None if class == Class::Module => return,
            None => (Block::No, NONE),
        };
        if let Block::Context(context) = block {
            self.contexts[context as usize].unsynced = false;
        }
        self.add(call, block, awaited, 0);
    }

    /// The export may not say which of a process's contexts a call drains. It is one that had drained when the
    /// call returned, and by preference one that no earlier sync has claimed.
    fn on_context(&self, call: u32, target: u32) -> Option<(Block, u32)> {
        let draft = &*self.draft;
        let named =
            draft.trace.targets.stream.get(target as usize).map(|&stream| draft.trace.streams[stream as usize].context);
        let done = |context: u32| draft.op_end(self.contexts[context as usize].all);
        let drained = self.owned[draft.process(call) as usize]
            .iter()
            .copied()
            .filter(|&context| done(context) <= draft.calls.end[call as usize] + CLOCK_SLACK);
        let context = named
            .or_else(|| drained.max_by_key(|&context| (self.contexts[context as usize].unsynced, done(context))))?;
        Some((Block::Context(context), self.contexts[context as usize].all))
    }

    /// With no usable target, a sync waited for the last earlier work that ended inside it.
    fn by_timing(&self, call: u32) -> (Block, u32) {
        let draft = &*self.draft;
        let is_earlier =
            |&op: &u32| draft.links.call[op as usize] < call && draft.stream(op).process == draft.process(call);
        let awaited =
            draft.ended_in((draft.calls.start[call as usize], draft.calls.end[call as usize])).find(is_earlier);
        awaited.map_or((Block::No, NONE), |op| (Block::Call(draft.links.call[op as usize]), op))
    }
}
