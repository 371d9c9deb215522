//! Which calls hold their thread, and until what.

use unstall_ingest::{Class, Direction};

use super::state::{Follower, Last};
use crate::base::{ById, CallId, ContextId, OpId, ProcessId, Span, US};
use crate::timeline::{Block, CLOCK_SLACK, LATE, Signs, Timeline, Wait};

/// An upload from pageable memory up to this size needs no staging. `cudaMemcpyAsync` then returns at once, but
/// `cudaMemcpy` waits for its stream at any size: `small_uploads.cu` measures both.
const INLINE_BYTES: u64 = 64 << 10;
/// A free that returns faster than this was given a null pointer.
const REAL_FREE: i64 = 2 * US;

#[derive(Clone, Copy, Default)]
struct Launches {
    all: u32,
    /// Those that returned only after their kernel had ended, and of these the ones with a long kernel.
    containing: u32,
    long: u32,
}

/// `CUDA_LAUNCH_BLOCKING` is often set from inside a program, where the export does not see it. Then nearly every
/// launch contains its kernel, which chance cannot explain once kernels outlast a launch.
pub(super) fn processes_with_blocking_launches(timeline: &Timeline) -> ById<ProcessId, bool> {
    let mut counts = timeline.processes.each_with(Launches::default());
    for (id, call) in timeline.calls.entries().filter(|(_, call)| call.class == Class::Launch) {
        let Some(op) = call.op else { continue };
        let (launches, contains) = (&mut counts[timeline.process(id)], timeline.end_of(op) <= call.span.end);
        launches.all += 1;
        launches.containing += u32::from(contains);
        launches.long += u32::from(contains && timeline.duration(op) > LATE);
    }
    let is_set = timeline.capture.launch_blocking;
    counts.map(|launches| (is_set || launches.long >= 3) && launches.containing >= launches.all - launches.all / 20)
}

impl Follower<'_> {
    fn add(&mut self, id: CallId, block: Block, awaited: Last) {
        let call = self.draft.calls[id];
        let wait = Wait {
            call: id,
            block,
            awaited,
            own: self.threads[call.thread].stream.and_then(|stream| self.streams[stream].tail),
            site: call.site,
            blocked: 0,
            blocked_by_others: 0,
            round: 0,
            copy: None,
            signs: Signs::default(),
        };
        self.draft.calls[id].wait = Some(self.draft.waits.push(wait));
    }

    /// A call that issued work: `last` is its own, `ahead` was before it in its stream, `everything` in its context.
    pub(super) fn wait_in_issue(&mut self, id: CallId, last: OpId, ahead: Last, everything: Last) {
        let draft = &*self.draft;
        let (call, shape) = (&draft.calls[id], draft.shape(last));
        let (class, Span { start, end }) = (call.class, call.span);
        let (done, drained) = (draft.end_of(last), draft.end_of(ahead));
        let is_copy = matches!(class, Class::Copy | Class::AsyncCopy);
        let crosses = matches!(shape.direction, Direction::Upload | Direction::Download | Direction::Host);
        let is_upload = shape.pageable && shape.direction == Direction::Upload;
        let by_rule = is_copy && crosses && (class == Class::Copy || shape.pageable) && !is_upload;
        let may_block =
            is_upload || class == Class::Copy || class == Class::Memset && !draft.call_name(id).contains("Async");
        let evidently =
            may_block && done <= end && end - done < LATE && (drained - start > LATE || done - start > 4 * LATE);
        let drains = is_upload && (shape.bytes > INLINE_BYTES || class == Class::Copy && !evidently);
        if drains && drained <= end + CLOCK_SLACK {
            self.add(id, Block::Staged { own: done <= end, drained: drained.clamp(start, end) }, Some(last));
        } else if evidently || (by_rule || self.launches_block[draft.process(id)]) && done <= end + CLOCK_SLACK / 4 {
            self.add(id, Block::Own, Some(last));
        } else if call.loads && (start + LATE..=end).contains(&draft.end_of(everything)) {
            self.add(id, Block::Context(draft.stream(last).context), everything);
        }
    }

    /// A call that issued nothing.
    pub(super) fn wait(&mut self, id: CallId) {
        let copy = self.draft.calls[id].follows.take();
        let draft = &*self.draft;
        let (class, span) = (draft.calls[id].class, draft.calls[id].span);
        let on_stream = || self.named_stream(id).map(|stream| (Block::Stream(stream), self.position(stream)));
        let on_event = || {
            let known =
                self.record_of(id)?.and_then(|record| Some((Block::Call(record), *self.recorded.get(&record)?)));
            Some(known.unwrap_or((Block::No, None)))
        };
        let named_context = draft.target_of(id).map(|target| draft.streams[target.stream].context);
        let by_rule = match class {
            Class::OutsideWait => copy.map(|copy| (Block::Call(copy), draft.last_op(copy))),
            Class::StreamSync => on_stream().or_else(|| self.on_own_stream(id)),
            Class::EventSync => on_event(),
            Class::Poll => on_event().or_else(on_stream),
            Class::DeviceSync | Class::Module => self.on_context(id, named_context),
            Class::Free | Class::HostFree if span.length() >= REAL_FREE => self.on_context(id, None),
            _ => return,
        };
        let (block, awaited) = match by_rule.filter(|&(_, awaited)| draft.end_of(awaited) <= span.end + CLOCK_SLACK) {
            Some((_, awaited)) if class == Class::Module && draft.end_of(awaited) < span.start + LATE => return,
            Some(found) => found,
            None if class.is_sync() || class == Class::Poll => self.by_timing(id),
            None if class == Class::Module => return,
            None => (Block::No, None),
        };
        let is_aimless = matches!(class, Class::StreamSync | Class::EventSync) && self.draft.target_of(id).is_none();
        self.draft.rare.inferred_waits += usize::from(is_aimless);
        if let Block::Context(context) = block {
            self.contexts[context].unsynced = false;
        }
        self.add(id, block, awaited);
    }

    /// The export may not say which of a process's contexts a call drains. It is one that had drained when the
    /// call returned, and by preference one that no earlier sync has claimed.
    fn on_context(&self, call: CallId, named: Option<ContextId>) -> Option<(Block, Last)> {
        let draft = &*self.draft;
        let done = |context: ContextId| draft.end_of(self.contexts[context].all);
        let drained = (self.owned[draft.process(call)].iter().copied())
            .filter(|&context| done(context) <= draft.calls[call].span.end + CLOCK_SLACK);
        let context =
            named.or_else(|| drained.max_by_key(|&context| (self.contexts[context].unsynced, done(context))))?;
        Some((Block::Context(context), self.contexts[context].all))
    }

    /// A stream sync that names no stream is for its thread's last, unless it outlasted that until other work ended.
    fn on_own_stream(&self, call: CallId) -> Option<(Block, Last)> {
        let stream = self.threads[self.draft.calls[call].thread].stream?;
        let (own, by_timing) = (self.position(stream), self.by_timing(call).1);
        let waited_from = self.draft.end_of(own).max(self.draft.calls[call].span.start);
        (self.draft.end_of(by_timing) <= waited_from + LATE).then_some((Block::Stream(stream), own))
    }

    /// With no usable target, a sync waited for the last earlier work that ended inside it.
    fn by_timing(&self, call: CallId) -> (Block, Last) {
        let draft = &*self.draft;
        let earlier = |op: OpId| {
            let issuer = draft.ops[op].call.filter(|&issuer| issuer < call)?;
            (draft.stream(op).process == draft.process(call)).then_some((Block::Call(issuer), Some(op)))
        };
        draft.ended_in(draft.calls[call].span).find_map(earlier).unwrap_or((Block::No, None))
    }
}

#[cfg(test)]
mod tests {
    use unstall_ingest::Direction::Upload;

    use crate::testing::once;

    #[test]
    fn a_small_upload_can_wait_only_if_it_is_synchronous() {
        let waits = |name: &'static str| {
            let program = once(|t| t.copy_pageable(Upload, 4, 2).with(|trace| trace.call_names[0] = name.to_owned()));
            program.timeline().waits.len()
        };
        assert_eq!(["cudaMemcpy", "cudaMemcpyAsync"].map(waits), [1, 0]);
    }

    #[test]
    fn a_stream_sync_waits_for_its_stream_and_a_free_for_all() {
        let timeline =
            once(|t| t.on(1).launch("long", 900).on(2).launch("short", 100).sync().drain("cudaFree")).timeline();
        let awaited: Vec<String> = timeline.waits.iter().map(|wait| timeline.op_name(wait.awaited.unwrap())).collect();
        assert_eq!(awaited, ["short", "long"]);
    }
}
