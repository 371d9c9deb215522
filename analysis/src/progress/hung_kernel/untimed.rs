//! A hang in a process whose GPU times were not recorded. Any launch that no wait has covered may be the one.

use rustc_hash::FxHashSet;

use super::first_launch_place;
use super::hang::Hang;
use crate::base::{Span, counted, grouped, list, shorten, time};
use crate::diagnosis::Worth;
use crate::libraries::{is_collective, is_librarys};
use crate::progress::stuck::{SYMPTOMS, Stuck};
use crate::progress::{Alarm, Scene};
use crate::report::Confidence;
use crate::timeline::Pending;

/// Further kernels are only counted.
const MOST_KERNELS: usize = 12;

fn launches<'a>(scene: &'a Scene) -> impl Iterator<Item = &'a Pending> {
    let is_untimed = |work: &&Pending| scene.processes[scene.process(work.call)].is_untimed;
    scene.remains.pending.iter().filter(|work| scene.calls[work.call].class.launches()).filter(is_untimed)
}

/// Tells whether a launch is of a kernel that has never been seen to end.
fn is_untried<'a>(scene: &'a Scene) -> impl Fn(&Pending) -> bool + 'a {
    let shapes: FxHashSet<_> = scene.ops.iter().map(|op| op.shape).collect();
    let ended: FxHashSet<&str> = shapes.into_iter().map(|shape| &*scene.shapes[shape].full_name).collect();
    move |work| !ended.contains(&*scene.shapes[work.shape].full_name)
}

/// How many unfinished launches may each take long, for all that the trace shows.
pub(crate) fn untried_launches(scene: &Scene) -> usize {
    let is_untried = is_untried(scene);
    launches(scene).filter(|work| is_untried(work)).count()
}

pub(super) fn retell(scene: &Scene, hang: &Hang, stuck: &[Stuck], mut found: Alarm) -> Alarm {
    let own: Vec<&Pending> =
        launches(scene).filter(|work| scene.process(work.call) == scene.process(hang.launch)).collect();
    let (name, is_untried) = (|work: &Pending| shorten(&scene.shapes[work.shape].name, 60), is_untried(scene));
    let waits_for_peer = |work: &Pending| is_collective(&scene.shapes[work.shape].name);
    let mut kernels = grouped(own.iter().copied(), |work| &scene.shapes[work.shape].name);
    kernels.sort_by_key(|same| {
        (!is_untried(same[0]), !waits_for_peer(same[0]), is_librarys(&scene.shapes[same[0].shape]))
    });
    let (first, all) = (kernels[0][0], counted(own.len(), "launch"));
    let is_only = |test: &dyn Fn(&Pending) -> bool| test(first) && !kernels[1..].iter().any(|same| test(same[0]));
    let sign = match () {
        () if kernels.len() == 1 => Some("no other kernel was launched since then"),
        () if is_only(&is_untried) => Some("the others have all ended before, and it never has"),
        () if is_only(&waits_for_peer) => Some("it is the only one that waits for a peer"),
        () => None,
    };
    let since = own.iter().map(|work| scene.calls[work.call].span.start).fold(hang.since, i64::max);
    let wait = stuck.first().and_then(|stuck| stuck.caller.clone());
    let before = wait.as_ref().map_or(String::new(), |wait| format!(" before the wait at {}", wait.label()));
    found.title = match sign {
        Some(_) if kernels.len() == 1 => format!("{} never finished", name(first)),
        Some(_) => format!("one of {all} never finished, most likely {}", name(first)),
        None => format!("one of {all}{before} never finished"),
    };
    found.evidence = vec![format!(
        "since {}, no wait has shown the end of {all}; the capture ended {} after the last was made",
        time(scene.calls[own[0].call].span.start),
        time(hang.until - since)
    )];
    found.evidence.extend(sign.map(|sign| format!("{}: {sign}", name(first))));
    if kernels.len() > 1 {
        let line = |same: &Vec<&Pending>| {
            let place = first_launch_place(scene, same[0].call);
            let at = place.map_or(String::new(), |place| format!(", first launched at {}", place.label()));
            format!("{} of {}{at}", counted(same.len(), "launch"), name(same[0]))
        };
        found.evidence.extend(kernels.iter().take(MOST_KERNELS).map(line));
        let more = kernels.len().saturating_sub(MOST_KERNELS);
        found.evidence.extend((more > 0).then(|| format!("and {}", counted(more, "more kernel"))));
    }
    found.evidence.extend(stuck.iter().map(|stuck| stuck.sentence(scene)).chain([SYMPTOMS.to_owned()]));
    let untried = own.iter().filter(|work| is_untried(work)).count();
    found.assumes.extend((untried > 1).then(|| format!("the {untried} that never ended before are not merely slow")));
    found.place = if sign.is_some() { first_launch_place(scene, first.call) } else { wait };
    found.calls = vec![first.call];
    found.confidence = if kernels.len() == 1 { Confidence::High } else { Confidence::Medium };
    found.worth = Worth::Hung(Some(Span::new(since, hang.until)));
    if let Some(bar) = found.example.as_mut().and_then(|example| example.open.first_mut()) {
        bar.label = format!("{} never ends", if kernels.len() == 1 { name(first) } else { format!("one of {all}") });
    }
    if sign.is_none() {
        let new =
            kernels.iter().filter(|same| is_untried(same[0])).take(3).map(|same| name(same[0])).collect::<Vec<_>>();
        let first = match new.is_empty() {
            true => "the kernels that are your own, or that wait for something".to_owned(),
            false => format!("{}, which never ended before", list(&new)),
        };
        let fix = format!(
            "look first at {first}. `unstall watch --gpu-times always` names the one, and slows a job that waits for its \
             host by about a fifth"
        );
        found.otherwise = Some(std::mem::replace(&mut found.fix, fix));
    }
    found
}
