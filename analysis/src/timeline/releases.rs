//! Long kernels, and the event that each one's end follows, if there is one.

use unstall_ingest::{Direction, Kind, NONE, table};

use super::Draft;
use crate::api::is_collective;
use crate::occupancy;
use crate::units::{MS, US};

/// A shorter kernel holds nothing up for long, whether or not it spins.
const LONG: i64 = MS;
/// A spinning kernel ends within this of the write that it waits for. Chance hits appear at five times as much.
const REACTION: i64 = 2 * US;
/// The same across two GPUs, whose clocks differ.
const PEER_REACTION: i64 = 20 * US;
/// Work this short does little but set a flag.
const SHORT: i64 = 50 * US;

table! {
    pub(crate) LongKernels, pub(crate) LongKernelRows, LongKernel {
        op: u32,
        shape: u32,
        duration: i64,
        /// Work on another stream that it ended with.
        releaser: u32,
        /// In millionths: how likely it is to end with such work by chance.
        chance: u32,
    }
}

pub(super) fn find(draft: &Draft) -> LongKernels {
    let work = &draft.trace.work;
    let mut rows = LongKernelRows::default();
    let is_long =
        |&row: &usize| work.end[row] - work.start[row] >= LONG && draft.shape(row as u32).kind == Kind::Kernel;
    for row in (0..work.len()).filter(is_long) {
        let (op, start, end) = (row as u32, work.start[row], work.end[row]);
        let (shape, stream) = (draft.shape(op), draft.stream(op));
        // A kernel that fills the GPU holds others back until its last blocks leave, so they end with it.
        let leaves_room =
            occupancy::fill(shape, &draft.trace.devices[stream.device as usize]).is_some_and(|fill| fill < 0.5);
        let releases = |&other: &u32| {
            let (peer, (began, ended)) = (draft.shape(other), (work.start[other as usize], work.end[other as usize]));
            if work.stream[other as usize] == work.stream[row]
                || began >= end
                || draft.links.call[other as usize] == draft.links.call[row]
            {
                false
            } else if draft.stream(other).device != stream.device {
                is_collective(&shape.name) && is_collective(&peer.name) && began - start >= LONG
            } else if draft.stream(other).process != stream.process || (end - ended).abs() > REACTION {
                false
            } else if peer.kind == Kind::Kernel {
                leaves_room
                    && peer.name != shape.name
                    && (ended - began <= SHORT || ended <= end && (began - start).abs() > SHORT)
            } else {
                peer.direction != Direction::Download
                    && ended - began <= SHORT
                    && (leaves_room || peer.direction == Direction::Upload)
            }
        };
        let releaser = if draft.trace.streams.len() > 1 {
            draft.ended_in((end - PEER_REACTION, end + PEER_REACTION)).find(releases)
        } else {
            None
        };
        let others = work.start.partition_point(|&other| other < end) - row;
        let chance = (1e6 * (others as i64 * 2 * REACTION) as f64 / (end - start) as f64).min(1e6) as u32;
        rows.push(LongKernel {
            op,
            shape: work.shape[row],
            duration: end - start,
            releaser: releaser.unwrap_or(NONE),
            chance,
        });
    }
    rows.freeze()
}
