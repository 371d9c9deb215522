//! Describes each call that can block by what surrounds it. The rules about waiting query that.

use rustc_hash::FxHashMap;
use unstall_ingest::{Class, Direction, StreamKind};

use super::{Block, Timeline, Wait};
use crate::base::{
    ById, CallId, LONG_GAP, OpId, ProcessId, SCALAR_BYTES, STRAIGHT, SiteId, Span, StreamId, ThreadId, WaitId, distinct,
};

impl Timeline {
    /// How long a sync takes to give a pool's free memory back to the system, as it does by default after
    /// `cudaFreeAsync`. That is its own work, and no wait.
    pub(crate) fn trimming(&self, wait: &Wait) -> i64 {
        let call = &self.calls[wait.call];
        let late = call.span.end - call.span.nearest(self.end_of(wait.awaited));
        let frees = || {
            let unsynced =
                self.calls_before(wait.call).take(1000).take_while(|&other| !self.calls[other].class.is_sync());
            let since = Span::new(self.calls[unsynced.last().unwrap_or(wait.call)].span.start, call.span.start);
            let short = self.bookkeeping_in(since).iter().map(|call| call.name);
            let mut names = short.chain(self.calls_in(since).iter().map(|call| self.calls[call].name));
            names.any(|name| self.call_names[name].contains("FreeAsync"))
        };
        if call.class.is_sync() && late >= LONG_GAP && frees() { late } else { 0 }
    }
}

/// Completes what [`look_back`] began.
pub(super) fn finish(timeline: &mut Timeline) {
    tie_to_copies(timeline);
    look_ahead(timeline);
    find_wakers(timeline);
}

/// What a thread did since its last wait.
#[derive(Clone, Copy, Default)]
struct SinceLastWait {
    downloaded: bool,
    launched: bool,
    /// The first stream that it fed, and whether it fed others too.
    stream: Option<StreamId>,
    fanned_out: bool,
}

/// The waits, each with what came before it.
pub(super) fn look_back(timeline: &Timeline) -> ById<WaitId, Wait> {
    let mut waits = timeline.waits.clone();
    let mut threads = timeline.threads.each_with(SinceLastWait::default());
    let (mut rounds, mut synced) = (timeline.processes.each_with(0), timeline.threads.each_with(None));
    for (id, call) in timeline.calls.entries() {
        let (since, round) = (&mut threads[call.thread], &mut rounds[timeline.process(id)]);
        if let Some((op, stream)) = call.op.zip(call.stream) {
            *round += u32::from(timeline.computes(op));
            since.launched |= timeline.computes(op);
            since.downloaded |= timeline.shape(op).direction == Direction::Download;
            since.fanned_out |= *since.stream.get_or_insert(stream) != stream;
        }
        let Some(row) = call.wait else { continue };
        let (mut wait, since) = (timeline.waits[row], std::mem::take(since));
        let is_staged = matches!(wait.block, Block::Staged { .. });
        let released = if is_staged { call.span.end } else { call.span.nearest(timeline.end_of(wait.awaited)) };
        let copy = match call.class {
            Class::Copy | Class::AsyncCopy | Class::Memset => Some(id),
            Class::OutsideWait => wait
                .awaited
                .filter(|&op| timeline.shape(op).direction == Direction::Download)
                .and_then(|op| timeline.ops[op].call),
            class if class.is_sync() => copy_before(timeline, &wait),
            _ => None,
        };
        wait.copy = copy.filter(|&copy| timeline.calls[copy].op.is_some());
        (wait.site, wait.round, wait.blocked) = (call.site, *round, released - call.span.start);
        // A thread that has issued nothing since its last device sync means to wait for the other threads' work.
        if call.class != Class::DeviceSync || synced[call.thread].replace(wait.own) != Some(wait.own) {
            wait.blocked_by_others = released - timeline.end_of(wait.own).clamp(call.span.start, released);
        }
        wait.signs.reads = since.downloaded;
        // A sync that joins several streams does what no stream's order can.
        wait.signs.ordered = !since.fanned_out || call.class != Class::DeviceSync;
        wait.signs.switches = since.launched && !since.fanned_out;
        waits[row] = wait;
    }
    waits
}

/// The call before this one on its thread, past event records, if it came straight before.
fn straight_before(timeline: &Timeline, call: CallId) -> Option<CallId> {
    let matters = |&call: &CallId| !matches!(timeline.calls[call].class, Class::Record | Class::Other);
    let before = timeline.calls_before(call).take(4).find(matters)?;
    (timeline.calls[call].span.start - timeline.calls[before].span.end <= STRAIGHT).then_some(before)
}

/// The async copy between host and device that a sync comes straight after, and waits for.
fn copy_before(timeline: &Timeline, sync: &Wait) -> Option<CallId> {
    let copy = straight_before(timeline, sync.call).filter(|&call| timeline.calls[call].class == Class::AsyncCopy)?;
    let op = timeline.calls[copy].op?;
    let is_covered = match sync.block {
        Block::No => timeline.end_of(op) <= timeline.calls[sync.call].span.start,
        _ => sync.awaited == Some(op),
    };
    (is_covered && matches!(timeline.shape(op).direction, Direction::Upload | Direction::Download)).then_some(copy)
}

/// Gives a copy and its syncs one description and one site: the most exact that any of them has.
fn tie_to_copies(timeline: &mut Timeline) {
    let mut sites: FxHashMap<CallId, SiteId> = FxHashMap::default();
    let mut last: Option<Wait> = None;
    for row in timeline.waits.ids().iter() {
        let mut wait = timeline.waits[row];
        if let Some((copy, op)) = wait.copy.and_then(|copy| Some((copy, timeline.calls[copy].op?))) {
            let (call, shape) = (&timeline.calls[copy], timeline.shape(op));
            let is_scalar = shape.direction == Direction::Download && shape.bytes <= SCALAR_BYTES;
            let blocks_itself = !is_scalar && call.wait.is_some() && call.class == Class::AsyncCopy;
            // A batch's small tensors go up with its large ones, and have the same fix.
            let joins_batch = shape.direction == Direction::Upload
                && last.is_some_and(|last| last.signs.staged && (last.round, last.site) == (wait.round, wait.site));
            wait.signs.scalar = is_scalar;
            wait.signs.staged = shape.pageable && (blocks_itself || joins_batch);
            timeline.waits[row] = wait;
            // Thrust, and many programs, sync before they read a result.
            let before = straight_before(timeline, copy).map(|call| &timeline.calls[call]);
            let sync = before.filter(|call| is_scalar && call.class.is_sync()).and_then(|call| call.wait);
            if let Some(sync) = sync.filter(|&sync| timeline.waits[sync].copy.is_none()) {
                (timeline.waits[sync].copy, timeline.waits[sync].signs.scalar) = (Some(copy), true);
            }
            let site = sites.entry(copy).or_insert(wait.site);
            if timeline.places[wait.site].exactness() > timeline.places[*site].exactness() {
                *site = wait.site;
            }
        }
        last = Some(wait);
    }
    for wait in timeline.waits.iter_mut() {
        wait.site = wait.copy.map_or(wait.site, |copy| sites[&copy]);
    }
}

/// Whether `next` would run after `awaited` without any sync.
fn is_ordered(timeline: &Timeline, awaited: Option<OpId>, next: OpId) -> bool {
    use StreamKind::{Blocking, Default};
    awaited.is_none_or(|awaited| {
        let (a, b) = (timeline.stream(awaited), timeline.stream(next));
        timeline.ops[awaited].stream == timeline.ops[next].stream
            || a.context == b.context && matches!((a.kind, b.kind), (Default, Blocking) | (Blocking, Default))
    })
}

/// Finds a thread's next piece of work. It is asked about ever earlier calls, and so looks at each call once.
struct NextWork(ById<ThreadId, Option<(CallId, Option<OpId>)>>);

impl NextWork {
    /// That of `first` itself, if it has any.
    fn from(&mut self, timeline: &Timeline, first: CallId) -> Option<OpId> {
        let known = &mut self.0[timeline.calls[first].thread];
        let calls = [first].into_iter().chain(timeline.calls_after(first));
        let mut unseen = calls.take_while(|&call| known.is_none_or(|(later, _)| call < later));
        let next = unseen.find_map(|call| timeline.calls[call].op).or(known.and_then(|(_, op)| op));
        known.insert((first, next)).1
    }
}

/// Each process's last call that issued work.
fn last_issuers(timeline: &Timeline) -> ById<ProcessId, Option<CallId>> {
    let mut issuers = timeline.processes.each_with(None);
    for last in timeline.call_census.by_thread.iter().flatten().map(|made| made.last) {
        let own = [last].into_iter().chain(timeline.calls_before(last)).find(|&call| timeline.calls[call].op.is_some());
        issuers[timeline.process(last)] = own.max(issuers[timeline.process(last)]);
    }
    issuers
}

fn look_ahead(timeline: &mut Timeline) {
    let (mut next_work, last_issuers) = (NextWork(timeline.threads.each_with(None)), last_issuers(timeline));
    for row in timeline.waits.ids().iter().rev() {
        let Wait { call, awaited, own, mut signs, .. } = timeline.waits[row];
        let next_call = timeline.next_call(call);
        let next = next_call.and_then(|next| next_work.from(timeline, next));
        let ordered = next.map(|next| is_ordered(timeline, awaited, next));
        let selects = |next: OpId| timeline.framework.selects_by_mask(timeline.shape(next));
        signs.counts = signs.scalar && next.is_some_and(selects);
        signs.unmaps = timeline.calls[call].class.is_sync()
            && next_call.is_some_and(|next| timeline.calls[next].class == Class::Unmap);
        signs.ordered &= ordered == Some(true);
        signs.switches &= ordered == Some(false) && awaited == own;
        signs.followed = last_issuers[timeline.process(call)] > Some(call);
        timeline.waits[row].signs = signs;
    }
}

/// Marks the waits whose return lets another thread feed another stream.
fn find_wakers(timeline: &mut Timeline) {
    let mut next_work = NextWork(timeline.threads.each_with(None));
    for woken in distinct(timeline.wakeups.keys().copied()).into_iter().rev() {
        let wakeup = timeline.wakeups[&woken];
        if !wakeup.on_gpu
            && wakeup.delay <= 10 * STRAIGHT
            && let Some(waker) = timeline.calls[wakeup.by].wait
            && let Some(awaited) = timeline.waits[waker].awaited
            && let Some(next) = next_work.from(timeline, woken)
        {
            timeline.waits[waker].signs.wakes |= timeline.ops[awaited].stream != timeline.ops[next].stream;
        }
    }
}

#[cfg(test)]
mod tests {
    use unstall_ingest::Direction::Download;

    use crate::testing::once;

    #[test]
    fn a_sync_straight_after_a_small_download_is_a_readback() {
        let timeline =
            once(|t| t.launch("step", 500).copy_async(Download, 4, 10).sync().launch("next", 5).sync()).timeline();
        let waits: Vec<_> =
            timeline.waits.iter().map(|wait| (wait.blocked, wait.signs.scalar, wait.signs.followed)).collect();
        assert_eq!(waits, [(500_000, true, true), (5_000, false, false)]);
    }
}
