//! The host time that the GPU waits for, by call stack.

use rustc_hash::FxHashMap;

use super::{Account, Claims, Entry, Subject};
use crate::base::{grouped, shorten};
use crate::libraries::{library_function, library_tail, user_frames};
use crate::report::{Cause, HostStack, PortionKind};
use crate::timeline::frame_label;

const MOST_STACKS: usize = 150;
/// Of a deeper stack, the innermost are kept.
const MOST_FRAMES: usize = 12;

/// From the outermost: the user's frames, or else the ranges. All that lies within them is one frame.
fn frames(account: &Account, row: &Entry) -> Vec<String> {
    let (timeline, activity) = (&*account.timeline, account.activity(row));
    let of_call = account.call(row).filter(|_| matches!(row.subject, Subject::Call(_)));
    let stack = activity.map_or(of_call.and_then(|call| timeline.any_stack(call)), |own| timeline.activity(own).stack);
    let (stack, place) = (timeline.frames(stack), &timeline.places[account.site(row)]);
    let mut frames: Vec<String> = user_frames(stack).take(MOST_FRAMES).map(frame_label).collect();
    frames.reverse();
    // The place of a call says little of a pause that it only ended.
    if frames.is_empty() && (activity.is_some() || of_call.is_some()) {
        frames.extend(place.label().split(" > ").filter(|part| !part.is_empty()).map(|part| shorten(part, 80)));
    }
    let library = activity.and_then(|own| timeline.inside(own)).or_else(|| library_function(library_tail(stack)));
    let last = if activity.is_some() && !frames.is_empty() { library } else { Some(account.name(row)) };
    frames.extend(last.filter(|last| !last.is_empty() && frames.last() != Some(last)));
    frames
}

/// Largest first.
pub(super) fn host_stacks(account: &Account, claims: &Claims) -> Vec<HostStack> {
    let timeline = &*account.timeline;
    let mut alike = FxHashMap::default();
    let is_hosts = |row: &Entry| matches!(row.cause.kind(), PortionKind::Host | PortionKind::Call);
    for (at, row) in account.rows.iter().enumerate().filter(|(_, row)| is_hosts(row)) {
        let activity = account.activity(row);
        let call = account.call(row).filter(|_| activity.is_none()).map(|id| {
            let (call, is_pause) = (&timeline.calls[id], matches!(row.subject, Subject::Pause(..)));
            (
                call.site,
                call.name,
                timeline.any_stack(id),
                call.op.filter(|_| is_pause).map(|op| timeline.ops[op].shape),
            )
        });
        alike.entry((row.cause, claims.number(row), activity, call)).or_insert((at, 0)).1 += row.span.length();
    }
    let mut totals: Vec<(usize, i64)> = alike.into_values().collect();
    totals.sort_unstable();
    let stack = |(at, time): (usize, i64)| {
        let row = &account.rows[at];
        let (name, rule) = (account.name(row), claims.rule(row).map(str::to_owned));
        HostStack { frames: frames(account, row), cause: row.cause, name, rule, time_ns: account.mean(time) }
    };
    let sum = |same: Vec<HostStack>| {
        same.into_iter().reduce(|first, next| HostStack { time_ns: first.time_ns + next.time_ns, ..first })
    };
    let key = |stack: &HostStack| (stack.frames.clone(), stack.cause, stack.rule.clone());
    let mut stacks: Vec<HostStack> = grouped(totals.into_iter().map(stack), key).into_iter().filter_map(sum).collect();
    stacks.sort_by_key(|stack| -stack.time_ns);
    let small = stacks.split_off(stacks.len().min(MOST_STACKS)).into_iter();
    let rest = small.map(|stack| HostStack { cause: stack.cause, time_ns: stack.time_ns, ..HostStack::default() });
    stacks.extend(grouped(rest, |stack| -> Cause { stack.cause }).into_iter().filter_map(sum));
    stacks
}
