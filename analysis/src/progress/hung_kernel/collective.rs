//! A hang in NCCL. The kernel waits for a peer, and how it is launched is not the user's to change.

use super::hang::Hang;
use crate::base::{counted, list, shorten, time};
use crate::libraries::is_collective;
use crate::progress::stuck::Stuck;
use crate::progress::{Alarm, Scene};
use crate::report::Confidence;
use crate::timeline::Collective;

/// The name of the collective that hangs, if it is one.
pub(super) fn of(scene: &Scene, hang: &Hang) -> Option<String> {
    let inferred = hang.identity.as_ref().map(|identity| &identity.name).filter(|name| is_collective(name));
    let known = scene
        .collectives
        .iter()
        .rev()
        .take_while(|known| known.op.is_none())
        .filter(|known| known.call == hang.launch)
        .last();
    let is_named = |known: &&Collective| {
        known.shape.is_some() || known.request.verb != unstall_ingest::Verb::Collective || inferred.is_none()
    };
    known.filter(is_named).map(|known| known.name(scene)).or_else(|| inferred.map(|name| shorten(name, 60)))
}

pub(super) fn retell(scene: &Scene, hang: &Hang, name: &str, stuck: &[Stuck], mut found: Alarm) -> Alarm {
    found.title = format!("{name} waits for a peer that never comes");
    found.evidence = vec![format!(
        "it was launched at {}, and was still unfinished {} later, when the capture ended",
        time(scene.calls[hang.launch].span.start),
        time(hang.until - hang.since)
    )];
    let is_inferred = scene.collectives.iter().rev().all(|known| known.call != hang.launch);
    found.evidence.extend(super::history::lines(scene, hang).into_iter().take(is_inferred.into()));
    let is_behind = |later: &&Collective| {
        later.op.is_none() && later.call > hang.launch && scene.process(later.call) == scene.process(hang.launch)
    };
    let behind: Vec<String> = scene.collectives.iter().filter(is_behind).map(|later| later.name(scene)).collect();
    let queued = || {
        format!(
            "{} behind it never finished either: {}",
            counted(behind.len(), "call") + " to NCCL",
            list(&crate::base::distinct(behind.clone()))
        )
    };
    found
        .evidence
        .extend((!behind.is_empty()).then(queued).into_iter().chain(stuck.iter().map(|stuck| stuck.sentence(scene))));
    found.fix = "analyse all ranks' traces together, to see which never entered it".to_owned();
    found.otherwise = Some(
        "if the peer also sends before it receives, put both calls between ncclGroupStart and ncclGroupEnd".to_owned(),
    );
    (found.in_collective, found.confidence) = (true, found.confidence.max(Confidence::Medium));
    found
}
