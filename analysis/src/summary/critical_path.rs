//! The chain of GPU work and host time that set the window's length, followed back from its end.

use std::collections::BTreeMap;

use unstall_ingest::Kind;

use crate::api::Class;
use crate::ids::{ById, CallId, Id, OpId, ShapeId, SiteId};
use crate::report::{Share, ShareGroup};
use crate::timeline::{Cause, Op, Timeline};
use crate::window::Window;

const SHOWN: usize = 10;

#[derive(Clone, Copy)]
enum Hop {
    Op(OpId),
    /// Back from a call's end, and back from its start.
    Return(CallId),
    Entry(CallId),
    Stop,
}

struct Walk<'a> {
    timeline: &'a Timeline,
    from: i64,
    /// Everything from here to the window's end is accounted for.
    cursor: i64,
    by_shape: ById<ShapeId, i64>,
    by_site: ById<SiteId, i64>,
    gaps: i64,
}

impl Walk<'_> {
    /// Moves the cursor back to `time`, and returns by how much.
    fn back_to(&mut self, time: i64) -> i64 {
        let time = time.clamp(self.from, self.cursor);
        std::mem::replace(&mut self.cursor, time) - time
    }

    fn host(&mut self, call: CallId, time: i64) {
        self.by_site[self.timeline.calls[call].site] += self.back_to(time);
    }

    fn hop(&mut self, hop: Hop) -> Hop {
        let timeline = self.timeline;
        match hop {
            Hop::Op(op) => {
                let Op { span, shape, call, cause, after, .. } = timeline.ops[op];
                self.gaps += self.back_to(span.end);
                self.by_shape[shape] += self.back_to(span.start);
                let after = after.filter(|&after| after < op);
                if let Some(ahead) = after.filter(|_| cause == Cause::HardwareQueue) {
                    self.gaps += self.back_to(timeline.ops[ahead].span.start);
                }
                let is_launch = |&call: &CallId| {
                    timeline.calls[call].op == Some(op) && timeline.calls[call].class != Class::Unrecorded
                };
                // Within a graph the edges are not recorded, so the node that started before stands in.
                let earlier = || op.index().checked_sub(1).map_or(Hop::Stop, |earlier| Hop::Op(OpId::new(earlier)));
                after.map(Hop::Op).or(call.filter(is_launch).map(Hop::Entry)).unwrap_or_else(earlier)
            }
            Hop::Return(call) => {
                let awaited = timeline.wait_of(call).filter(|wait| wait.blocked > 0).and_then(|wait| wait.awaited);
                match awaited.filter(|&op| timeline.ops[op].span.start < self.cursor) {
                    Some(op) => {
                        self.host(call, timeline.ops[op].span.end);
                        Hop::Op(op)
                    }
                    None => Hop::Entry(call),
                }
            }
            Hop::Entry(call) => {
                let wakeup = timeline.wakeups.get(&call);
                let before = wakeup.map(|wakeup| wakeup.by).or(timeline.calls[call].previous);
                let signal = wakeup.filter(|wakeup| wakeup.on_gpu).and_then(|wakeup| timeline.calls[wakeup.by].op);
                let (time, next) = match (signal, before) {
                    (Some(op), _) => (timeline.end_of(op), Hop::Op(op)),
                    (None, Some(before)) => (timeline.calls[before].span.end, Hop::Return(before)),
                    (None, None) => (self.from, Hop::Stop),
                };
                self.host(call, time);
                next
            }
            Hop::Stop => Hop::Stop,
        }
    }
}

pub(super) fn shares(timeline: &Timeline, window: &Window) -> Vec<Share> {
    let Some(last) = timeline.ops_in(window.span).max_by_key(|&op| timeline.ops[op].span.end) else {
        return Vec::new();
    };
    let mut walk = Walk {
        timeline,
        from: window.span.start,
        cursor: window.span.end,
        by_shape: timeline.shapes.each_with(0),
        by_site: timeline.places.each_with(0),
        gaps: 0,
    };
    walk.by_site[SiteId::new(0)] = walk.back_to(timeline.ops[last].span.end);
    let mut hop = Hop::Op(last);
    // Damaged times could lead in a circle.
    for _ in 0..2 * timeline.calls.len() + timeline.ops.len() {
        hop = walk.hop(hop);
        if matches!(hop, Hop::Stop) || walk.cursor == window.span.start {
            break;
        }
    }
    walk.by_site[SiteId::new(0)] += walk.back_to(window.span.start);

    let mut totals: BTreeMap<(ShareGroup, String), i64> =
        BTreeMap::from([((ShareGroup::Idle, "gaps between GPU work".to_owned()), walk.gaps)]);
    for (shape, time) in timeline.shapes.iter().zip(walk.by_shape.iter().copied()).filter(|(_, time)| *time > 0) {
        let group =
            if matches!(shape.kind, Kind::Kernel | Kind::Graph) { ShareGroup::Kernel } else { ShareGroup::Copy };
        *totals.entry((group, crate::units::shorten(&shape.name, 44))).or_default() += time;
    }
    for (place, time) in timeline.places.iter().zip(walk.by_site.iter().copied()).filter(|(_, time)| *time > 0) {
        let label = Some(place.label())
            .filter(|label| !label.is_empty())
            .map_or("host".to_owned(), |label| format!("host, in {label}"));
        *totals.entry((ShareGroup::Host, label)).or_default() += time;
    }
    let mut shares: Vec<Share> = totals
        .into_iter()
        .filter(|(_, time)| *time > 0)
        .map(|((group, label), time_ns)| Share { group, label, time_ns })
        .collect();
    shares.sort_by_key(|share| -share.time_ns);
    let rest = shares.split_off(shares.len().min(SHOWN));
    for (group, label) in [
        (ShareGroup::Kernel, "other kernels"),
        (ShareGroup::Copy, "other copies"),
        (ShareGroup::Host, "host, elsewhere"),
        (ShareGroup::Idle, "gaps between GPU work"),
    ] {
        let time_ns = rest.iter().filter(|share| share.group == group).map(|share| share.time_ns).sum();
        shares.extend((time_ns > 0).then(|| Share { group, label: label.to_owned(), time_ns }));
    }
    shares
}
