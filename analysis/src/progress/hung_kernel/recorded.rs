//! Hangs in a recording of `unstall run`, which has the name, the shape and the stream of all unfinished work.

use rustc_hash::FxHashMap;
use unstall_ingest::StreamKind;

use super::hang::{Hang, free_from, obstacle};
use super::identity::{Identity, Source};
use crate::base::{MIN_SILENCE, OpId, StreamId, TIMES_ANY, TIMES_OWN, grouped};
use crate::libraries::errors::is_sticky;
use crate::progress::Scene;
use crate::timeline::Pending;

/// So many streams of a process are tried.
const MOST_STREAMS: usize = 16;

/// At most one for each process.
pub(super) fn all(scene: &Scene) -> Vec<Hang> {
    let by_process = grouped(scene.remains.pending.iter().copied(), |work| scene.process(work.call));
    by_process.iter().filter_map(|pending| first(scene, pending)).collect()
}

/// Whether work in one stream waits for earlier work in another.
fn follows(scene: &Scene, later: StreamId, earlier: StreamId) -> bool {
    let (a, b) = (&scene.streams[later], &scene.streams[earlier]);
    let is_fenced = matches!(
        (a.kind, b.kind),
        (StreamKind::Default, StreamKind::Blocking) | (StreamKind::Blocking, StreamKind::Default)
    );
    later == earlier || is_fenced && a.context == b.context
}

fn first(scene: &Scene, pending: &[Pending]) -> Option<Hang> {
    let process = scene.process(pending[0].call);
    // A kernel that crashed has no end either.
    if scene.calls.entries().any(|(id, call)| is_sticky(call.status) && scene.process(id) == process) {
        return None;
    }
    let launches: Vec<Pending> =
        pending.iter().copied().filter(|work| scene.calls[work.call].class.launches()).collect();
    let mut heads: Vec<Pending> = Vec::new();
    for &work in &launches {
        let is_head = heads.len() < MOST_STREAMS && !heads.iter().any(|head| follows(scene, work.stream, head.stream));
        heads.extend(is_head.then_some(work));
    }
    // The last run of each kernel, and its longest.
    let mut runs: FxHashMap<&str, (OpId, i64)> = FxHashMap::default();
    for op in scene.ops.ids().iter().filter(|&op| scene.stream(op).process == process) {
        let known = runs.entry(&scene.shape(op).name).or_insert((op, 0));
        *known = (op, known.1.max(scene.duration(op)));
    }
    let runs_of = |work: &Pending| runs.get(scene.shapes[work.shape].name.as_str());
    let longest = runs.values().map(|&(_, time)| time).max().unwrap_or(0);
    let judge = |head: &Pending| {
        let (since, until) = (free_from(scene, head.call, Some(head.stream)), scene.end_of_process(process));
        let is_later = |work: &&Pending| work.call > head.call && follows(scene, work.stream, head.stream);
        // Without times, only the waits tell how long work takes.
        let is_timed = !scene.processes[process].is_untimed;
        let usual = MIN_SILENCE
            .max(runs_of(head).filter(|_| is_timed).map_or(TIMES_ANY * longest, |&(_, time)| TIMES_OWN * time));
        // Unless it was seen to stand that long, it may have ended and left the GPU to what came after it.
        let is_seen = scene.processes[process].timed_until - since >= usual;
        let suspects: Vec<Pending> = launches.iter().filter(|work| !is_seen && is_later(work)).copied().collect();
        let timed = suspects.iter().filter(|_| is_timed);
        let queued = timed.map(|work| runs_of(work).map_or(longest, |&(_, time)| time)).fold(0, i64::saturating_add);
        let last_issued = suspects.last().map_or(since, |work| since.max(scene.calls[work.call].span.start));
        let name = scene.shapes[head.shape].name.clone();
        (until - last_issued >= usual.max(queued.saturating_mul(TIMES_ANY))).then(|| Hang {
            launch: head.call,
            identity: Some(Identity {
                name,
                source: Source::Record(head.shape),
                twin: runs_of(head).map(|&(op, _)| op),
            }),
            stream: Some(head.stream),
            since,
            until,
            obstacle: obstacle(scene, head.call, Some(head.stream)),
            behind: pending.iter().filter(|work| is_seen && is_later(work)).map(|work| work.call).collect(),
            suspects,
            beside: heads
                .iter()
                .filter(|other| {
                    other.stream != head.stream && until - scene.calls[other.call].span.start >= MIN_SILENCE
                })
                .copied()
                .collect(),
        })
    };
    heads.iter().find_map(judge)
}
