//! Long kernels, and the event that each one's end follows, if there is one.

use rayon::prelude::*;
use unstall_ingest::{Direction, Kind};

use super::draft::Draft;
use crate::base::{Id, MS, OpId, Span, US};
use crate::libraries::is_collective;
use crate::timeline::fill;

/// A shorter kernel holds nothing up for long, whether or not it spins.
const LONG: i64 = MS;
/// A spinning kernel ends within this of the write that it waits for. Chance hits appear at five times as much.
const REACTION: i64 = 2 * US;
/// The same across two GPUs, whose clocks differ.
const PEER_REACTION: i64 = 20 * US;
/// Work this short does little but set a flag.
const SHORT: i64 = 50 * US;

#[derive(Clone, Copy, Debug)]
pub(crate) struct LongKernel {
    pub op: OpId,
    /// Work on another stream that it ended with.
    pub releaser: Option<OpId>,
    /// How likely it is to end with such work by chance.
    pub chance: f64,
}

/// Whether `other` may have set the flag that `op` waited for.
fn releases(draft: &Draft, other: OpId, op: OpId) -> bool {
    let (long, short) = (&draft.ops[op], &draft.ops[other]);
    let (shape, peer) = (draft.shape(op), draft.shape(other));
    if short.stream == long.stream || short.span.start >= long.span.end || short.call == long.call {
        return false;
    }
    if draft.stream(other).device != draft.stream(op).device {
        return is_collective(&shape.name) && is_collective(&peer.name) && short.span.start - long.span.start >= LONG;
    }
    if draft.stream(other).process != draft.stream(op).process || (long.span.end - short.span.end).abs() > REACTION {
        return false;
    }
    // A kernel that fills the GPU holds others back until its last blocks leave, so they end with it.
    let room = fill(shape, draft.device(op)).map_or(0.0, |fill| 1.0 - fill);
    let leaves_room = room > 0.5 || fill(peer, draft.device(op)).is_some_and(|own| 0.0 < own && 2.0 * own < room);
    let is_short = short.span.length() <= SHORT;
    if peer.kind == Kind::Kernel {
        let ran_apart = short.span.end <= long.span.end && (short.span.start - long.span.start).abs() > SHORT;
        leaves_room && peer.name != shape.name && (is_short || ran_apart)
    } else {
        peer.direction != Direction::Download && is_short && (leaves_room || peer.direction == Direction::Upload)
    }
}

pub(super) fn find(draft: &Draft) -> Vec<LongKernel> {
    let describe = |op: OpId| {
        let span = draft.ops[op].span;
        let near_end = Span::new(span.end - PEER_REACTION, span.end + PEER_REACTION);
        let releaser =
            (draft.streams.len() > 1).then(|| draft.ended_in(near_end).find(|&other| releases(draft, other, op)));
        let others = draft.ops.partition_point(|other| other.span.start < span.end) - op.index();
        let chance = ((others as i64 * 2 * REACTION) as f64 / span.length() as f64).clamp(1e-6, 0.5);
        LongKernel { op, releaser: releaser.flatten(), chance }
    };
    let is_long = |&op: &OpId| draft.duration(op) >= LONG && draft.shape(op).kind == Kind::Kernel;
    draft.ops.ids().iter().filter(is_long).collect::<Vec<_>>().into_par_iter().map(describe).collect()
}

#[cfg(test)]
mod tests {
    use crate::testing::once;

    #[test]
    fn a_long_kernel_is_tied_to_the_work_that_it_ends_with() {
        let timeline = once(|t| t.on(1).launch("receive", 3000).host(2980).on(2).launch("post", 10)).timeline();
        assert_eq!(timeline.op_name(timeline.long_kernels[0].releaser.unwrap()), "post");
    }
}
