//! The chain of GPU work and host time that set the window's length, followed back from its end.

use std::collections::BTreeMap;

use unstall_ingest::{Kind, NONE};

use crate::api::Class;
use crate::report::{Share, ShareGroup};
use crate::timeline::{Cause, Timeline};
use crate::window::Window;

const SHOWN: usize = 10;

#[derive(Clone, Copy)]
enum Step {
    Op(u32),
    /// Back from a call's end, and back from its start.
    Return(u32),
    Entry(u32),
    Stop,
}

struct Walk<'a> {
    timeline: &'a Timeline,
    from: i64,
    /// Everything from here to the window's end is accounted for.
    cursor: i64,
    by_shape: Vec<i64>,
    by_site: Vec<i64>,
    gaps: i64,
}

impl Walk<'_> {
    /// Moves the cursor back to `time`, and returns by how much.
    fn back_to(&mut self, time: i64) -> i64 {
        let time = time.clamp(self.from, self.cursor);
        std::mem::replace(&mut self.cursor, time) - time
    }

    fn host(&mut self, call: u32, time: i64) {
        self.by_site[self.timeline.calls.site[call as usize] as usize] += self.back_to(time);
    }

    fn step(&mut self, step: Step) -> Step {
        let timeline = self.timeline;
        match step {
            Step::Op(op) => {
                let (start, end) = timeline.op_span(op);
                self.gaps += self.back_to(end);
                self.by_shape[timeline.trace.work.shape[op as usize] as usize] += self.back_to(start);
                let (call, after) = (timeline.links.call[op as usize], timeline.links.after[op as usize]);
                if after != NONE && after < op && timeline.caused_by(op, Cause::HardwareQueue) {
                    self.gaps += self.back_to(timeline.op_span(after).0);
                }
                match timeline.op_of(call) {
                    _ if after < op => Step::Op(after),
                    // Within a graph the edges are not recorded, so the node that started before stands in.
                    Some(first) if first == op && timeline.class(call) != Class::Unrecorded => Step::Entry(call),
                    _ => op.checked_sub(1).map_or(Step::Stop, Step::Op),
                }
            }
            Step::Return(call) => {
                let awaited = timeline
                    .wait_of(call)
                    .filter(|&row| timeline.waits.blocked[row] > 0)
                    .map(|row| timeline.blockings[row].awaited);
                match awaited.filter(|&op| timeline.op_span(op).0 < self.cursor) {
                    Some(op) => {
                        self.host(call, timeline.op_span(op).1);
                        Step::Op(op)
                    }
                    None => Step::Entry(call),
                }
            }
            Step::Entry(call) => {
                let wakeup = timeline.wakeups.get(&call);
                let before = wakeup.map_or(timeline.previous[call as usize], |wakeup| wakeup.by);
                let (time, next) = match timeline.op_of(before).filter(|_| wakeup.is_some_and(|wakeup| wakeup.on_gpu)) {
                    Some(op) => (timeline.op_span(op).1, Step::Op(op)),
                    None if before == NONE => (self.from, Step::Stop),
                    None => (timeline.call_span(before).1, Step::Return(before)),
                };
                self.host(call, time);
                next
            }
            Step::Stop => Step::Stop,
        }
    }
}

pub(super) fn shares(timeline: &Timeline, window: &Window) -> Vec<Share> {
    let Some(last) = window.ops(timeline).max_by_key(|&op| timeline.op_span(op).1) else { return Vec::new() };
    let mut walk = Walk {
        timeline,
        from: window.from,
        cursor: window.to,
        by_shape: vec![0; timeline.trace.shapes.len()],
        by_site: vec![0; timeline.places.len()],
        gaps: 0,
    };
    walk.by_site[0] = walk.back_to(timeline.op_span(last).1);
    let mut step = Step::Op(last);
    // Damaged times could lead in a circle.
    for _ in 0..2 * timeline.calls.len() + timeline.links.len() {
        step = walk.step(step);
        if matches!(step, Step::Stop) || walk.cursor == window.from {
            break;
        }
    }
    walk.by_site[0] += walk.back_to(window.from);

    let mut totals: BTreeMap<(ShareGroup, String), i64> =
        BTreeMap::from([((ShareGroup::Idle, "gaps between GPU work".to_owned()), walk.gaps)]);
    for (shape, time) in timeline.trace.shapes.iter().zip(walk.by_shape).filter(|(_, time)| *time > 0) {
        let group =
            if matches!(shape.kind, Kind::Kernel | Kind::Graph) { ShareGroup::Kernel } else { ShareGroup::Copy };
        *totals.entry((group, crate::units::shorten(&shape.name, 44))).or_default() += time;
    }
    for (place, time) in timeline.places.iter().zip(walk.by_site).filter(|(_, time)| *time > 0) {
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
