//! Which kernels may have crashed. A crash costs the last GPU times, so a launch without one proves nothing. Only a
//! sync that succeeded, or later work that finished, clears it.

use rustc_hash::{FxHashMap, FxHashSet};
use unstall_ingest::Class;

use crate::base::{CallId, Id, Ids, SiteId, StreamId, counted, distinct, grouped, list, shorten, time};
use crate::progress::Scene;
use crate::timeline::{Block, Pending, Place};

/// Further places are only counted.
const MOST_PLACES: usize = 24;

struct Suspect<'a> {
    call: CallId,
    name: Option<&'a str>,
    /// Where its kernel was first launched.
    origin: Option<Place>,
}

/// In order, with the last sync that cleared the others.
fn launches<'a>(scene: &'a Scene, failed: CallId) -> (Vec<Suspect<'a>>, Option<CallId>) {
    let process = scene.process(failed);
    let pending: FxHashMap<CallId, &Pending> = scene.remains.pending.iter().map(|work| (work.call, work)).collect();
    let stream_of = |call: CallId| scene.calls[call].stream.or(pending.get(&call).map(|work| work.stream));
    let own = || Ids::<CallId>::new(0..failed.index() + 1).iter().rev().filter(|&call| scene.process(call) == process);
    let has_one_stream = distinct(own().filter_map(stream_of)).len() <= 1;
    let (mut cleared, mut suspects, mut sync) = (FxHashSet::<StreamId>::default(), Vec::new(), None);
    for id in own() {
        let (call, stream) = (&scene.calls[id], stream_of(id));
        let is_launch = call.class.launches() && (call.status == 0 || id == failed && scene.capture.launch_blocking);
        let drained = match scene.wait_of(id).map(|wait| wait.block) {
            Some(Block::Stream(stream)) => Some(stream),
            _ => stream.filter(|_| call.class == Class::Copy || is_launch && scene.capture.launch_blocking),
        };
        let waits = matches!(call.class, Class::StreamSync | Class::Copy) || is_launch && scene.capture.launch_blocking;
        if call.status == 0 && (call.class == Class::DeviceSync || waits && has_one_stream) {
            return (suspects.into_iter().rev().collect(), Some(id));
        }
        if let Some(stream) = drained.filter(|_| call.status == 0) {
            sync = sync.or(Some(id));
            cleared.insert(stream);
        }
        if is_launch && stream.is_none_or(|stream| !cleared.contains(&stream)) {
            let shape = call.op.map(|op| scene.ops[op].shape).or(pending.get(&id).map(|work| work.shape));
            let origin = pending.get(&id).and_then(|work| scene.origin(work));
            suspects.push(Suspect { call: id, name: shape.map(|shape| scene.shapes[shape].name.as_str()), origin });
        }
        cleared.extend(stream.filter(|_| call.op.is_some()));
    }
    (suspects.into_iter().rev().collect(), sync)
}

/// Its line; else that of an earlier launch of the same kernel, as only the first has a native stack.
fn site_of(scene: &Scene, suspect: &Suspect, known: &FxHashMap<&str, SiteId>) -> Option<SiteId> {
    let site = scene.calls[suspect.call].site;
    if scene.places[site].is_exact() { Some(site) } else { known.get(suspect.name?).copied() }
}

/// The lines of evidence.
pub(super) fn describe(scene: &Scene, failed: CallId) -> Vec<String> {
    let (suspects, sync) = launches(scene, failed);
    let pending = scene.remains.pending.iter().map(|work| (work.call, work.shape));
    let all = scene.ops.iter().filter_map(|op| Some((op.call?, op.shape))).chain(pending);
    let placed = all.map(|(call, shape)| (scene.shapes[shape].name.as_str(), scene.calls[call].site));
    // In Python every launch has its own line, and one kernel serves many.
    let is_native = |site: SiteId| !matches!(&scene.places[site], Place::Line { file, .. } if file.ends_with(".py"));
    let known = placed.filter(|&(_, site)| scene.places[site].is_exact() && is_native(site)).collect();
    let label = |suspect: &Suspect| {
        let first = || suspect.origin.as_ref().map(|place| format!("first launched at {}", place.label()));
        site_of(scene, suspect, &known).map(|site| scene.places[site].label()).or_else(first)
    };
    let tell = |same: &Vec<&Suspect>| {
        let names = grouped(same.iter().filter_map(|suspect| suspect.name), |&name| name);
        let names: Vec<String> = names.iter().map(|same| shorten(same[0], 40)).collect();
        let what = match label(same[0]) {
            _ if names.is_empty() => counted(same.len(), "launch"),
            None if names.len() <= MOST_PLACES => names.join(", "),
            _ => list(&names),
        };
        label(same[0]).map_or(what.clone(), |place| format!("{place}: {what}"))
    };
    let mut places = grouped(&suspects, |suspect| label(suspect));
    places.sort_by_cached_key(|same| site_of(scene, same[0], &known).map_or(usize::MAX, SiteId::index));
    let since = sync.map_or("since the start".to_owned(), |sync| {
        format!("since the last good {} at {}", scene.call_name(sync), time(scene.calls[sync].span.start))
    });
    let Some(first) = suspects.first() else { return Vec::new() };
    if first.name.is_some() && suspects.iter().all(|suspect| suspect.name == first.name) && places.len() == 1 {
        return vec![format!(
            "only one kernel was launched {since}, so it is the one that crashed: {}",
            tell(&places[0])
        )];
    }
    let mut lines = vec![format!(
        "the kernel that crashed is among the {} {since}; the trace cannot tell which:",
        counted(suspects.len(), "launch")
    )];
    lines.extend(places.iter().take(MOST_PLACES).map(tell));
    lines.extend(
        (places.len() > MOST_PLACES).then(|| format!("and {} more", counted(places.len() - MOST_PLACES, "place"))),
    );
    lines
}
