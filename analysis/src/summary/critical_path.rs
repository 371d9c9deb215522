//! The chain of GPU work and host time that set the window's length, followed back from its end.

use std::collections::BTreeMap;

use rayon::prelude::*;
use rustc_hash::{FxBuildHasher, FxHashMap};
use unstall_ingest::Kind;

use crate::api::Class;
use crate::ids::{ById, CallId, CallNameId, Id, OpId, ShapeId, SiteId};
use crate::items::split_first;
use crate::report::{Portion, PortionKind, Share, ShareGroup};
use crate::timeline::{Cause, Op, Place, Timeline};
use crate::units::shorten;
use crate::window::Window;

const SHOWN: usize = 10;
/// The rest of each kind is summed into a portion without a name.
const PORTIONS: usize = 100;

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
    times: FxHashMap<(Link, SiteId), i64>,
    /// Most of the path is work and gaps, so these wait here: each shape's time for as long as its site is the same.
    work: ById<ShapeId, (SiteId, i64)>,
    gaps: i64,
}

/// What a stretch of the path was spent on.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Link {
    Work(ShapeId),
    /// In a call that can wait, beyond the work that it waited for.
    Wait(CallNameId),
    Call(CallNameId),
    /// In the host's own code. Where that has no site, the work that came next tells where it was.
    Host(Option<ShapeId>),
    Gap,
}

impl Walk<'_> {
    /// Moves the cursor back to `time`, and returns by how much.
    fn back_to(&mut self, time: i64) -> i64 {
        let time = time.clamp(self.from, self.cursor);
        std::mem::replace(&mut self.cursor, time) - time
    }

    #[inline(always)]
    fn spend(&mut self, link: Link, call: Option<CallId>, until: i64) {
        let (time, site) = (self.back_to(until), call.map_or(SiteId::new(0), |call| self.timeline.calls[call].site));
        let (site, time) = match link {
            _ if time == 0 => return,
            Link::Gap => return self.gaps += time,
            Link::Work(shape) if self.work[shape].0 == site => return self.work[shape].1 += time,
            Link::Work(shape) => std::mem::replace(&mut self.work[shape], (site, time)),
            _ => (site, time),
        };
        // Asking for it is quicker than for its entry.
        match self.times.get_mut(&(link, site)) {
            Some(total) => *total += time,
            None => self.times.extend((time > 0).then_some(((link, site), time))),
        }
    }

    fn in_call(&mut self, id: CallId, until: i64) {
        let call = &self.timeline.calls[id];
        self.spend(if call.wait.is_some() { Link::Wait(call.name) } else { Link::Call(call.name) }, Some(id), until);
    }

    fn hop(&mut self, hop: Hop) -> Hop {
        let timeline = self.timeline;
        match hop {
            Hop::Op(op) => {
                let Op { span, shape, call, cause, after, .. } = timeline.ops[op];
                self.spend(Link::Gap, None, span.end);
                self.spend(Link::Work(shape), call, span.start);
                let after = after.filter(|&after| after < op);
                if let Some(ahead) = after.filter(|_| cause == Cause::HardwareQueue) {
                    self.spend(Link::Gap, None, timeline.ops[ahead].span.start);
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
                        self.in_call(call, timeline.ops[op].span.end);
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
                self.in_call(call, timeline.calls[call].span.start.max(time));
                let next_work = timeline.calls[call].op.filter(|_| timeline.calls[call].site == SiteId::new(0));
                self.spend(Link::Host(next_work.map(|op| timeline.ops[op].shape)), Some(call), time);
                next
            }
            Hop::Stop => Hop::Stop,
        }
    }
}

/// The times sum to the window. A link and a site can come twice.
fn follow(timeline: &Timeline, window: &Window) -> Vec<((Link, SiteId), i64)> {
    let Some(last) = timeline.ops_in(window.span).max_by_key(|&op| timeline.ops[op].span.end) else {
        return Vec::new();
    };
    let (from, cursor, work) = (window.span.start, window.span.end, timeline.shapes.each_with((SiteId::new(0), 0)));
    let mut walk = Walk { timeline, from, cursor, times: FxHashMap::default(), work, gaps: 0 };
    walk.spend(Link::Host(None), None, timeline.ops[last].span.end);
    let mut hop = Hop::Op(last);
    // Damaged times could lead in a circle.
    for _ in 0..2 * timeline.calls.len() + timeline.ops.len() {
        hop = walk.hop(hop);
        if matches!(hop, Hop::Stop) || walk.cursor == window.span.start {
            break;
        }
    }
    walk.spend(Link::Host(None), None, window.span.start);
    let work = walk.work.entries().map(|(shape, &(site, time))| ((Link::Work(shape), site), time));
    let gaps = ((Link::Gap, SiteId::new(0)), walk.gaps);
    walk.times.into_iter().chain(work).chain([gaps]).filter(|&(_, time)| time > 0).collect()
}

fn kind_and_name(timeline: &Timeline, link: Link, place: &Place) -> (PortionKind, String) {
    let name = |shape: ShapeId| shorten(&timeline.shapes[shape].name, 60);
    match (link, place) {
        (Link::Work(shape), _) if matches!(timeline.shapes[shape].kind, Kind::Kernel | Kind::Graph) => {
            (PortionKind::Kernel, name(shape))
        }
        (Link::Work(shape), _) => (PortionKind::Copy, name(shape)),
        (Link::Wait(call), _) => (PortionKind::Wait, shorten(&timeline.call_names[call], 60)),
        (Link::Call(call), _) => (PortionKind::Call, shorten(&timeline.call_names[call], 60)),
        (Link::Host(Some(next)), _) => (PortionKind::Host, format!("before {}", name(next))),
        // Lines move when a file is edited.
        (Link::Host(None), Place::Line { function, .. }) => {
            (PortionKind::Host, format!("in {}", shorten(function, 60)))
        }
        (Link::Host(None), Place::Unknown) => (PortionKind::Host, String::new()),
        (Link::Host(None), place) => (PortionKind::Host, format!("in {}", place.label())),
        (Link::Gap, _) => (PortionKind::Gap, String::new()),
    }
}

/// A link in words, with its time and the label of its site.
type Named<'a> = ((PortionKind, String), &'a str, i64);

fn account(links: &[Named]) -> Vec<Portion> {
    let mut by_name = FxHashMap::<_, i64>::with_capacity_and_hasher(links.len(), FxBuildHasher);
    links.iter().for_each(|(name, _, time)| *by_name.entry(name).or_default() += time);
    let mut named = Vec::from_iter(by_name);
    let (own, rest) = split_first(&mut named, PORTIONS, |&((kind, name), time)| (!name.is_empty(), -time, kind, name));
    let mut sites: FxHashMap<_, FxHashMap<&str, i64>> =
        own.iter().map(|&(name, _)| (name, FxHashMap::default())).collect();
    for (name, site, time) in links {
        sites.get_mut(name).into_iter().for_each(|times| *times.entry(site).or_default() += time);
    }
    let main_site = |name| sites[name].iter().map(|(&site, &time)| (time, site)).max().unwrap_or_default().1;
    let portion = |kind: PortionKind, name: &str, site: &str, time_ns: i64| Portion {
        kind,
        name: name.to_owned(),
        site: site.to_owned(),
        time_ns,
    };
    let mut portions: Vec<Portion> =
        own.iter().map(|&(key @ (kind, name), time)| portion(*kind, name, main_site(key), time)).collect();
    let mut by_kind = BTreeMap::<PortionKind, i64>::new();
    rest.iter().for_each(|&(&(kind, _), time)| *by_kind.entry(kind).or_default() += time);
    for (kind, time) in by_kind {
        match portions.iter_mut().find(|known| known.kind == kind && known.name.is_empty()) {
            Some(known) => known.time_ns += time,
            None => portions.push(portion(kind, "", "", time)),
        }
    }
    portions.sort_by_key(|portion| -portion.time_ns);
    portions
}

/// The path in a few shares for a reader, and in many portions for a comparison.
pub(super) fn describe(timeline: &Timeline, window: &Window) -> (Vec<Share>, Vec<Portion>) {
    let (times, labels) = (follow(timeline, window), timeline.places.map(Place::label));
    let name = |((link, site), time): ((Link, SiteId), i64)| {
        (kind_and_name(timeline, link, &timeline.places[site]), labels[site].as_str(), time)
    };
    let links: Vec<Named> = times.into_par_iter().map(name).collect();
    rayon::join(|| shares(&links), || account(&links))
}

fn shares(links: &[Named]) -> Vec<Share> {
    const GAPS: &str = "gaps between GPU work";
    // The host's time goes by its site.
    let mut totals = FxHashMap::<(ShareGroup, &str), i64>::with_capacity_and_hasher(links.len(), FxBuildHasher);
    for ((kind, name), site, time) in links {
        let key = match kind {
            PortionKind::Kernel => (ShareGroup::Kernel, name.as_str()),
            PortionKind::Copy => (ShareGroup::Copy, name.as_str()),
            PortionKind::Gap => (ShareGroup::Idle, GAPS),
            _ => (ShareGroup::Host, *site),
        };
        *totals.entry(key).or_default() += time;
    }
    let mut totals = Vec::from_iter(totals);
    let (shown, rest) = split_first(&mut totals, SHOWN, |&(key, time)| (-time, key));
    let share = |&((group, name), time_ns): &((ShareGroup, &str), i64)| {
        let label = match (group, name) {
            (ShareGroup::Host, "") => "host".to_owned(),
            (ShareGroup::Host, site) => format!("host, in {site}"),
            _ => name.to_owned(),
        };
        Share { group, label, time_ns }
    };
    let mut shares: Vec<Share> = shown.iter().map(share).collect();
    for (group, label) in [
        (ShareGroup::Kernel, "other kernels"),
        (ShareGroup::Copy, "other copies"),
        (ShareGroup::Host, "host, elsewhere"),
        (ShareGroup::Idle, GAPS),
    ] {
        let time_ns = rest.iter().filter(|((own, _), _)| *own == group).map(|(_, time)| time).sum();
        shares.extend((time_ns > 0).then(|| Share { group, label: label.to_owned(), time_ns }));
    }
    shares
}
