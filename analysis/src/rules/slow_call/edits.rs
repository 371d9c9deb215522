//! What goes away with a slow call.

use unstall_ingest::{Class, Direction};

use crate::base::{CallId, LONG_GAP, Span, US};
use crate::diagnosis::View;
use crate::replay::Trim;
use crate::timeline::{Bookkeeping, CLOCK_SLACK, Timeline};

/// A plan's tables are no larger than this.
const TABLE_BYTES: u64 = 1 << 20;
/// About how long it takes to launch a graph again.
const GRAPH_LAUNCH: i64 = 15 * US;

/// A short call is part of the pause before its thread's next call that matters.
pub(super) fn shorter_pause(timeline: &Timeline, short: &Bookkeeping) -> Option<Trim> {
    let mut later = timeline.calls_in(Span { start: short.start, ..Span::ALL }).iter().take(10_000);
    let next = later.find(|&call| timeline.calls[call].thread == short.thread)?;
    Some(Trim { pause: short.length.into(), ..Trim::of(next) })
}

/// The driver holds a lock during some calls. Another thread's call that began meanwhile, waits for no GPU work and
/// returns just after it, was held up.
pub(super) fn held_up(timeline: &Timeline, slow: CallId) -> impl Iterator<Item = Trim> {
    let holder = timeline.calls[slow];
    timeline.calls_in(holder.span).iter().filter_map(move |id| {
        let call = &timeline.calls[id];
        let waited_until = timeline.wait_of(id).map_or(i64::MIN, |wait| timeline.end_of(wait.awaited));
        let held = holder.span.end - call.span.start.max(if call.op.is_some() { i64::MIN } else { waited_until });
        let is_held = call.thread != holder.thread
            && timeline.process(id) == timeline.process(slow)
            && (-CLOCK_SLACK..LONG_GAP).contains(&(call.span.end - holder.span.end))
            && held >= LONG_GAP;
        is_held.then_some(Trim { own: held, ..Trim::of(id) })
    })
}

/// Making a plan is more than its module load: it also allocates, uploads tables and computes on the host. These are
/// the calls of that kind on both sides of a load, with the load.
pub(super) fn set_up_around(timeline: &Timeline, load: CallId) -> impl Iterator<Item = CallId> {
    let sets_up = |&call: &CallId| match timeline.calls[call].op.map(|op| timeline.shape(op)) {
        Some(shape) => shape.direction == Direction::Upload && shape.bytes <= TABLE_BYTES,
        None => matches!(timeline.calls[call].class, Class::Module | Class::Alloc | Class::Free | Class::Other),
    };
    let (before, after) = (timeline.calls_before(load).take(64), timeline.calls_after(load).take(64));
    before.take_while(sets_up).chain([load]).chain(after.take_while(sets_up))
}

/// The syncs in which a pool gives its memory back.
pub(super) fn trimmings(view: &View) -> impl Iterator<Item = Trim> {
    let waits = view.timeline.waits.iter().filter(|wait| view.window.calls.contains(wait.call));
    waits.map(|wait| Trim { own: view.timeline.trimming(wait), ..Trim::of(wait.call) }).filter(|trim| trim.own > 0)
}

/// The host's own code between the calls that are captured into a graph goes with them.
pub(super) fn capturing(timeline: &Timeline, short: &[&Bookkeeping]) -> Vec<Trim> {
    let is_captured = timeline.call_names.map(|name| Class::of(name).issues_work());
    let between = |pair: &[&Bookkeeping]| {
        let (before, after) = (pair[0], pair[1]);
        (before.thread == after.thread && is_captured[before.name] && is_captured[after.name]).then_some(())?;
        let trim = shorter_pause(timeline, before)?;
        let until = after.start.min(timeline.calls[trim.call].span.start);
        Some(Trim { pause: until - before.span().end, ..trim })
    };
    short.windows(2).filter_map(between).collect()
}

/// A new graph is uploaded to the GPU by its first launch.
pub(super) fn upload(timeline: &Timeline, build: CallId) -> Option<Trim> {
    timeline.call_name(build).contains("Instantiate").then_some(())?;
    let launch = timeline.calls_after(build).take(64).find(|&call| timeline.calls[call].class == Class::GraphLaunch)?;
    Some(Trim { own: (timeline.calls[launch].span.length() - GRAPH_LAUNCH).max(0), ..Trim::of(launch) })
}
