//! Cuts a pause into what the host did in it. A sample stands for the time round it. A pause that is too short to have
//! one borrows from the pauses of its kind, in turn, so that together they get each activity's share.

use rustc_hash::FxHashMap;

use crate::base::{ActivityId, CallId, CallNameId, ShapeId, SiteId, Span, ThreadId};
use crate::steps::Window;
use crate::timeline::Timeline;

/// Its thread, the places before and after it, the call and the work that end it, and about how long it is.
type Kind = (ThreadId, Option<SiteId>, SiteId, CallNameId, Option<ShapeId>, u32);

/// The samples of each kind, and how many of them have been lent.
pub(super) struct Lender(FxHashMap<Kind, (Vec<ActivityId>, usize)>);

fn kind(timeline: &Timeline, id: CallId, pause: Span) -> Kind {
    let call = &timeline.calls[id];
    let (before, work) =
        (call.previous.map(|before| timeline.calls[before].site), call.op.map(|op| timeline.ops[op].shape));
    (call.thread, before, call.site, call.name, work, pause.length().max(1).ilog(4))
}

/// What a pause's thread was seen to do. A library's own thread runs no Python, and waits for the one that does.
fn seen(timeline: &Timeline, call: CallId, pause: Span) -> Vec<(i64, ActivityId)> {
    let says_more = |&(_, activity): &(i64, ActivityId)| timeline.activity(activity).says_anything();
    let of = |thread: ThreadId| timeline.moments(thread, pause).iter().copied().filter(says_more).collect::<Vec<_>>();
    let (thread, own) = (timeline.calls[call].thread, of(timeline.calls[call].thread));
    timeline.activities.masters[thread].filter(|_| own.is_empty()).map_or(own, of)
}

impl Lender {
    pub(super) fn new(timeline: &Timeline, window: &Window) -> Self {
        let mut pools = FxHashMap::<Kind, (Vec<ActivityId>, usize)>::default();
        for call in window.calls.iter().take(if timeline.samples.is_empty() { 0 } else { usize::MAX }) {
            if let Some(pause) =
                timeline.pause_before(call).filter(|pause| pause.length() > timeline.framework.longest_dispatch)
            {
                let seen = seen(timeline, call, pause).into_iter().map(|(_, activity)| activity);
                pools.entry(kind(timeline, call, pause)).or_default().0.extend(seen);
            }
        }
        Self(pools)
    }

    /// Each piece's start and activity.
    pub(super) fn cut(&mut self, timeline: &Timeline, call: CallId, pause: Span) -> Vec<(i64, Option<ActivityId>)> {
        // A sample may fail, but an instant at which no range is open is known to be in none.
        let known = |&(time, activity): &(i64, ActivityId)| {
            (time, Some(activity).filter(|&id| timeline.activity(id).says_anything()))
        };
        let seen: Vec<_> = match timeline.samples.is_empty() {
            true => timeline.moments(timeline.calls[call].thread, pause).iter().map(known).collect(),
            false => seen(timeline, call, pause).iter().map(known).collect(),
        };
        let first = seen.first().and_then(|&(_, activity)| activity).or_else(|| {
            let (pool, lent) = self.0.get_mut(&kind(timeline, call, pause))?;
            *lent += 1;
            Some(pool[lent.checked_rem(pool.len())?])
        });
        let later = seen.windows(2).filter(|pair| pair[0].1 != pair[1].1);
        [(pause.start, first)].into_iter().chain(later.map(|pair| (pair[0].0.midpoint(pair[1].0), pair[1].1))).collect()
    }
}
