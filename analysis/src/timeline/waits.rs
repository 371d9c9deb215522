//! The table that the rules about waiting query: each call that can block, with what surrounds it.

use rustc_hash::FxHashMap;
use unstall_ingest::{Direction, Kind, NONE, StreamKind, table};

use super::{Block, Blocking, Draft, Place, Wakeup};
use crate::api::Class;
use crate::units::US;

/// A sync this soon before or after a copy is there for the copy's sake.
const STRAIGHT: i64 = 100 * US;
/// A download up to this size is a scalar or a handful of them.
const SCALAR_BYTES: u64 = 128;

table! {
    /// Flags are 0 or 1.
    pub(crate) Waits, pub(crate) WaitRows, Wait {
        call: u32,
        class: u32,
        site: u32,
        /// Time until the work that it waited for ended.
        blocked: i64,
        /// The part of that after the thread's own stream had drained.
        blocked_by_others: i64,
        /// How many kernels and graphs the process had launched. Calls in one burst share a round.
        round: u32,
        /// The call of the copy that this is, or that this sync is there for.
        copy: u32,
        /// That copy brings a few bytes to the host.
        scalar: u32,
        /// That copy is async by name, and blocks because its memory is pageable.
        pageable: u32,
        /// The thread has an async download under way, which the host may be about to read.
        reads: u32,
        /// The thread's next work is ordered behind the awaited work anyway.
        ordered: u32,
        /// The thread's next work goes to another stream of the GPU, and it launched a kernel since its last wait.
        switches: u32,
        /// Its return wakes another thread, which then issues work to another stream.
        wakes: u32,
        /// The process issues more work afterwards.
        followed: u32,
    }
}

#[derive(Clone, Copy, Default)]
struct ThreadState {
    reads: bool,
    launched: bool,
    /// The first stream that it fed since its last wait, and whether it fed others too.
    stream: Option<u32>,
    fanned_out: bool,
}

pub(super) fn describe(
    draft: &Draft,
    previous: &[u32],
    blockings: &[Blocking],
    wakeups: &FxHashMap<u32, Wakeup>,
    places: &[Place],
) -> Waits {
    let calls = &draft.calls;
    let mut rows = WaitRows::default();
    rows.reserve(blockings.len());
    let mut threads = vec![ThreadState::default(); draft.trace.threads.len()];
    let mut rounds = vec![0; draft.trace.processes.len()];
    let mut pending = blockings.iter().peekable();
    for call in 0..calls.len() as u32 {
        let (row, class) = (call as usize, draft.class(call));
        let (state, round) = (&mut threads[calls.thread[row] as usize], &mut rounds[draft.process(call) as usize]);
        if calls.op[row] != NONE {
            let shape = draft.shape(calls.op[row]);
            let computes = matches!(shape.kind, Kind::Kernel | Kind::Graph);
            (*round, state.launched) = (*round + u32::from(computes), state.launched || computes);
            state.reads |= shape.direction == Direction::Download;
            state.fanned_out |= *state.stream.get_or_insert(calls.stream[row]) != calls.stream[row];
        }
        let Some(blocking) = pending.next_if(|blocking| blocking.call == call) else { continue };
        let (start, end) = (calls.start[row], calls.end[row]);
        let is_staged = matches!(blocking.block, Block::Staged { .. });
        let released = if is_staged { end } else { draft.op_end(blocking.awaited).clamp(start, end) };
        let copy = match class {
            Class::Copy | Class::AsyncCopy | Class::Memset => call,
            Class::OutsideWait => draft.links.call[blocking.awaited as usize],
            _ if class.is_sync() => copy_before(draft, previous, blocking),
            _ => NONE,
        };
        rows.push(Wait {
            call,
            class: class as u32,
            site: calls.site[row],
            blocked: released - start,
            blocked_by_others: released - draft.op_end(blocking.own).clamp(start, released),
            round: *round,
            copy,
            scalar: 0,
            pageable: 0,
            reads: state.reads.into(),
            // A sync that joins several streams does what no stream's order can.
            ordered: (!state.fanned_out || class != Class::DeviceSync).into(),
            switches: (state.launched && !state.fanned_out).into(),
            wakes: 0,
            followed: 0,
        });
        *state = ThreadState::default();
    }
    tie_to_copies(draft, previous, places, &mut rows);
    look_ahead(draft, blockings, wakeups, &mut rows);
    rows.freeze()
}

/// The call before this one on its thread, past event records, if it came straight before.
fn straight_before(draft: &Draft, previous: &[u32], call: u32) -> Option<u32> {
    let earlier = std::iter::successors(Some(call), |&call| previous.get(call as usize).copied()).skip(1).take(4);
    let before = earlier
        .take_while(|&call| call != NONE)
        .find(|&call| !matches!(draft.class(call), Class::Record | Class::Other))?;
    (draft.calls.start[call as usize] - draft.calls.end[before as usize] <= STRAIGHT).then_some(before)
}

/// The async copy between host and device that a sync comes straight after, and waits for.
fn copy_before(draft: &Draft, previous: &[u32], sync: &Blocking) -> u32 {
    let is_awaited_copy = |&call: &u32| {
        let op = draft.calls.op[call as usize];
        let is_covered = match sync.block {
            Block::No => draft.op_end(op) <= draft.calls.start[sync.call as usize],
            _ => sync.awaited == op,
        };
        op != NONE
            && draft.class(call) == Class::AsyncCopy
            && is_covered
            && matches!(draft.shape(op).direction, Direction::Upload | Direction::Download)
    };
    straight_before(draft, previous, sync.call).filter(is_awaited_copy).unwrap_or(NONE)
}

/// Gives a copy and its syncs one description and one site: the most exact that any of them has.
fn tie_to_copies(draft: &Draft, previous: &[u32], places: &[Place], rows: &mut WaitRows) {
    let mut sites: FxHashMap<u32, u32> = FxHashMap::default();
    for row in 0..rows.len() {
        let copy = rows.copy[row];
        let Some(shape) = draft.calls.op.get(copy as usize).filter(|&&op| op != NONE).map(|&op| draft.shape(op)) else {
            rows.copy[row] = NONE;
            continue;
        };
        let is_scalar = shape.direction == Direction::Download && shape.bytes <= SCALAR_BYTES;
        let blocks_itself = rows.call.binary_search(&copy).is_ok();
        rows.scalar[row] = is_scalar.into();
        rows.pageable[row] =
            (!is_scalar && shape.pageable && blocks_itself && draft.class(copy) == Class::AsyncCopy).into();
        // A batch's small tensors go up with its large ones, and have the same fix.
        let follows_pageable = row > 0
            && rows.pageable[row - 1] != 0
            && (rows.round[row - 1], rows.site[row - 1]) == (rows.round[row], rows.site[row]);
        rows.pageable[row] |= u32::from(follows_pageable && shape.pageable && shape.direction == Direction::Upload);
        // Thrust, and many programs, sync before they read a result.
        let before = straight_before(draft, previous, copy).filter(|&call| is_scalar && draft.class(call).is_sync());
        let before =
            before.and_then(|call| rows.call.binary_search(&call).ok()).filter(|&sync| rows.copy[sync] == NONE);
        if let Some(sync) = before {
            (rows.copy[sync], rows.scalar[sync]) = (copy, 1);
        }
        let site = sites.entry(copy).or_insert(rows.site[row]);
        if places[rows.site[row] as usize].exactness() > places[*site as usize].exactness() {
            *site = rows.site[row];
        }
    }
    for (site, copy) in rows.site.iter_mut().zip(&rows.copy) {
        *site = sites.get(copy).copied().unwrap_or(*site);
    }
}

fn look_ahead(draft: &Draft, blockings: &[Blocking], wakeups: &FxHashMap<u32, Wakeup>, rows: &mut WaitRows) {
    let (calls, streams) = (&draft.calls, &draft.trace.streams);
    let mut next_op = vec![NONE; draft.trace.threads.len()];
    let mut continues = vec![false; draft.trace.processes.len()];
    let mut row = rows.len();
    let mut wakers = Vec::new();
    for call in (0..calls.len() as u32).rev() {
        let (thread, process) = (calls.thread[call as usize] as usize, draft.process(call) as usize);
        if row > 0 && rows.call[row - 1] == call {
            row -= 1;
            let stream = |op: u32| draft.trace.work.stream.get(op as usize).copied();
            let (awaited, next) = (stream(blockings[row].awaited), stream(next_op[thread]));
            let pair = awaited.zip(next).map(|(a, b)| (&streams[a as usize], &streams[b as usize]));
            let is_fenced = pair.is_some_and(|(a, b)| {
                a.context == b.context
                    && matches!(
                        (a.kind, b.kind),
                        (StreamKind::Default, StreamKind::Blocking) | (StreamKind::Blocking, StreamKind::Default)
                    )
            });
            let is_ordered = next.is_some() && (awaited == next || awaited.is_none() || is_fenced);
            rows.ordered[row] &= u32::from(is_ordered);
            rows.switches[row] &=
                u32::from(!is_ordered && pair.is_some() && blockings[row].awaited == blockings[row].own);
            rows.followed[row] = continues[process].into();
        }
        if calls.op[call as usize] != NONE {
            (next_op[thread], continues[process]) = (calls.op[call as usize], true);
        }
        if next_op[thread] != NONE && !wakeups.is_empty() {
            let wakeup = wakeups.get(&call).filter(|wakeup| !wakeup.on_gpu && wakeup.delay <= 10 * STRAIGHT);
            wakers.extend(wakeup.map(|wakeup| (wakeup.by, draft.trace.work.stream[next_op[thread] as usize])));
        }
    }
    for (row, stream) in
        wakers.into_iter().filter_map(|(call, stream)| Some((rows.call.binary_search(&call).ok()?, stream)))
    {
        rows.wakes[row] |=
            u32::from(draft.trace.work.stream.get(blockings[row].awaited as usize).is_some_and(|&own| own != stream));
    }
}
