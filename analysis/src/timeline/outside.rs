//! Waits for the GPU that are no CUDA calls. JAX has a thread sleep until a host function signals it.

use unstall_ingest::{Class, Direction, Glimpse};

use super::draft::Draft;
use super::implied::push;
use super::is_busy;
use crate::base::{CallId, Id, Ids, LONG_GAP, Span, StackId, ThreadId, grouped};

const BLOCKS: &str = "block_until_ready";

struct Sleep {
    thread: ThreadId,
    span: Span,
    /// The call whose work ends it.
    awaited: CallId,
}

pub(super) fn add_waits(draft: &mut Draft, listed: Ids<CallId>) {
    if !draft.call_names.iter().any(|name| Class::of(name) == Class::HostFunction) {
        return;
    }
    let mut all = for_downloads(draft, listed);
    let taken: rustc_hash::FxHashSet<_> = all.iter().map(|sleep| (sleep.thread, sleep.span.start)).collect();
    all.extend(
        for_launches(draft, listed).into_iter().filter(|sleep| !taken.contains(&(sleep.thread, sleep.span.start))),
    );
    for sleep in all {
        // The thread may have worked first.
        let awake = samples_in(draft, &sleep).rfind(|sample| is_busy(sample.doing)).map(|sample| sample.time);
        let span = Span::new(awake.unwrap_or(sleep.span.start), sleep.span.end);
        let wait = push(draft, "(wait outside CUDA)", Class::OutsideWait, sleep.thread, span);
        draft.calls[wait].follows = Some(sleep.awaited);
    }
}

fn samples_in<'a>(draft: &'a Draft, sleep: &Sleep) -> impl DoubleEndedIterator<Item = &'a Glimpse> + use<'a> {
    let from = |time: i64| draft.samples.partition_point(|sample| sample.time < time);
    let thread = sleep.thread;
    draft.samples[from(sleep.span.start)..from(sleep.span.end)]
        .iter()
        .filter(move |sample| ThreadId::known(sample.thread) == thread)
}

/// Only samples show `block_until_ready`. Where nearly all that follow one kernel do, the unsampled pauses are waits too.
fn for_launches(draft: &Draft, listed: Ids<CallId>) -> Vec<Sleep> {
    let (mut last, mut pauses) = (draft.threads.each_with((0, None::<CallId>)), Vec::new());
    for id in listed.iter().take(if draft.samples.is_empty() { 0 } else { usize::MAX }) {
        let call = &draft.calls[id];
        let (returned, launch) = &mut last[call.thread];
        if let Some(awaited) = *launch {
            let span = Span::new(*returned, draft.end_of(draft.last_op(awaited)));
            let is_pause = span.length() >= LONG_GAP && span.end <= call.span.start;
            pauses.extend(is_pause.then_some(Sleep { thread: call.thread, span, awaited }));
        }
        (*returned, *launch) = (call.span.end, call.op.map(|_| id).or(*launch));
    }
    let blocks = |sleep: &Sleep| {
        let sample = samples_in(draft, sleep).next_back()?;
        let frame = draft.stacks[StackId::from_column(sample.stack)?].first()?;
        let code = frame.line.and_then(|line| draft.line_text(&frame.file, line));
        Some(
            !is_busy(sample.doing)
                && (frame.function.contains(BLOCKS) || code.is_some_and(|code| code.contains(BLOCKS))),
        )
    };
    let kind = |sleep: &Sleep| (sleep.thread, draft.last_op(sleep.awaited).map(|op| draft.ops[op].shape));
    let waits = |alike: Vec<Sleep>| {
        let seen: Vec<Option<bool>> = alike.iter().map(blocks).collect();
        let [yes, no] = [true, false].map(|wanted| seen.iter().filter(|&&seen| seen == Some(wanted)).count());
        alike.into_iter().zip(seen).filter(move |(_, seen)| seen.unwrap_or(yes > 4 * no)).map(|(sleep, _)| sleep)
    };
    grouped(pauses, kind).into_iter().flat_map(waits).collect()
}

#[derive(Clone, Copy, Default)]
struct Sleeper {
    /// When its last call returned.
    returned: i64,
    /// Its last work, if that is a download.
    download: Option<CallId>,
    /// The download after which a host function will signal it.
    signalled: Option<CallId>,
}

/// JAX reads a value by queueing a copy and then a host function, which signals a sleeping thread. So if the
/// thread that launches work made no call from well before such a copy ended until after it, it was waiting.
fn for_downloads(draft: &Draft, listed: Ids<CallId>) -> Vec<Sleep> {
    let mut found = Vec::new();
    let mut threads = draft.threads.each_with(Sleeper::default());
    let mut launchers = draft.processes.each_with(None::<ThreadId>);
    for id in listed.iter() {
        let (call, launcher) = (draft.calls[id], &mut launchers[draft.process(id)]);
        let state = &mut threads[call.thread];
        if let Some(copy) = state.signalled {
            let asleep = Span::new(state.returned, draft.end_of(draft.calls[copy].op));
            let is_over = asleep.end <= call.span.start;
            if is_over && asleep.length() >= LONG_GAP {
                found.push(Sleep { thread: call.thread, span: asleep, awaited: copy });
            }
            state.signalled = state.signalled.filter(|_| !is_over && call.op.is_none());
        }
        state.returned = call.span.end;
        if let Some(sleeper) = launcher.filter(|_| call.class == Class::HostFunction && state.download.is_some()) {
            threads[sleeper].signalled = state.download.take();
        } else if let Some(op) = call.op {
            state.download = (draft.shape(op).direction == Direction::Download).then_some(id);
            *launcher = if call.class.launches() { Some(call.thread) } else { *launcher };
        }
    }
    found
}
