//! Launches from several threads take the driver's lock in turn, and enter their streams in that order.
//!
//! That need not be the order in which the calls began. A launch that began first and returned last was waiting for
//! the lock, so it is taken to begin when the other returned. The wait then counts as part of the pause before it.

use rayon::prelude::*;
use unstall_ingest::Class;

use super::draft::Draft;
use crate::base::{CallId, MS};

/// A launch that takes longer waits for something else, such as room in its queue.
const LONGEST_WAIT: i64 = 2 * MS;
/// How many later calls are looked at.
const REACH: usize = 256;

/// Returns whether any call's start has moved.
pub(super) fn take_turns(draft: &mut Draft) -> bool {
    if draft.threads.len() < 2 {
        return false;
    }
    let is_launch = |call: CallId| draft.calls[call].class == Class::Launch && draft.calls[call].op.is_some();
    let got_the_lock = |id: CallId| {
        let call = &draft.calls[id];
        let later = draft.calls.ids().starting_at(id).iter().skip(1).take(REACH);
        let meanwhile = later.take_while(|&other| draft.calls[other].span.start < call.span.end);
        let overtakers = meanwhile.filter(|&other| is_launch(other) && draft.process(other) == draft.process(id));
        let op = call.op?;
        let ends = overtakers.map(|other| draft.calls[other].span.end);
        Some((id, ends.filter(|&end| end < call.span.end.min(draft.ops[op].span.start)).max()?))
    };
    let launches =
        draft.calls.ids().par_iter().filter(|&call| is_launch(call) && draft.calls[call].span.length() < LONGEST_WAIT);
    let moves: Vec<(CallId, i64)> = launches.filter_map(got_the_lock).collect();
    for &(call, start) in &moves {
        let waited = start - std::mem::replace(&mut draft.calls[call].span.start, start);
        draft.rare.lock_waits.insert(call, waited);
    }
    !moves.is_empty()
}

#[cfg(test)]
mod tests {
    use crate::testing::once;

    #[test]
    fn a_launch_that_began_first_and_returned_last_comes_second() {
        let timeline = once(|t| {
            t.launch_at("late", 5, 100)
                .with(|trace| trace.calls.end[0] = 90_000)
                .thread(1)
                .on(1)
                .host(20)
                .launch("early", 5)
        })
        .timeline();
        let order: Vec<_> =
            timeline.calls.iter().map(|call| (timeline.op_name(call.op.unwrap()), call.span.start)).collect();
        assert_eq!(order, [("early".to_owned(), 20_000), ("late".to_owned(), 30_000)]);
    }
}
