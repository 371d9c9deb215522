//! The kernels of a core dump, and where their threads stand.

use std::cmp::Reverse;

use unstall_ingest::{Frame, Resident, Spot};

use super::history::TOO_LARGE;
use crate::base::{DeviceId, Id, ShapeId, counted, number, shorten};
use crate::diagnosis::Worth;
use crate::libraries::is_collective;
use crate::progress::spots::{self, NO_LINES};
use crate::progress::{Alarm, Scene};
use crate::timeline::{Place, resident_blocks};

/// Further places are only counted.
const MOST_PLACES: usize = 5;

/// The threads at one place in the user's code.
struct Crowd<'a> {
    frames: Vec<&'a Frame>,
    threads: u64,
    first: &'a Spot,
}

/// Those that run come first. However few they are, the others only wait for them.
fn crowds<'a>(scene: &'a Scene, kernel: &'a Resident) -> Vec<Crowd<'a>> {
    let mut spots: Vec<(Vec<&Frame>, &Spot)> =
        kernel.spots.iter().map(|spot| (spots::frames(scene, spot), spot)).collect();
    spots.sort_by_key(|(frames, spot)| (frames.len(), spot.first));
    let mut crowds: Vec<Crowd> = Vec::new();
    for (frames, spot) in spots {
        // What a loop's own line calls is part of that loop, unless the line is the kernel's.
        let is_same = |crowd: &&mut Crowd| {
            crowd.first.waits == spot.waits
                && (crowd.frames == frames || crowd.frames.len() > 1 && frames.ends_with(&crowd.frames))
        };
        match crowds.iter_mut().take(1000).find(is_same) {
            Some(crowd) => crowd.threads += spot.threads,
            None => crowds.push(Crowd { frames, threads: spot.threads, first: spot }),
        }
    }
    crowds.sort_by_key(|crowd| (crowd.first.waits, Reverse(crowd.threads), Reverse(crowd.frames.len())));
    crowds
}

/// How many blocks fit, if the grid has more and the GPU is full of them. Clusters can leave a few places empty.
fn limit(scene: &Scene, kernel: &Resident) -> Option<u64> {
    let shape = &scene.shapes[ShapeId::known(kernel.shape)];
    let fit = resident_blocks(shape, &scene.devices[DeviceId::known(kernel.device)])?;
    (shape.blocks > kernel.blocks && 10 * kernel.blocks >= fit.saturating_mul(9)).then_some(kernel.blocks)
}

fn grid(scene: &Scene, kernel: &Resident, is_alone: bool) -> String {
    let shape = &scene.shapes[ShapeId::known(kernel.shape)];
    let sides = match kernel.grid {
        [_, 1, 1] => String::new(),
        [x, y, z] => format!(" ({x}×{y}×{z})"),
    };
    let grid = format!(
        "its grid has {}{sides} of {}",
        counted(shape.blocks as usize, "block"),
        counted(shape.threads as usize, "thread")
    );
    let resident = format!("{} {} resident", number(kernel.blocks), if kernel.blocks == 1 { "is" } else { "are" });
    match limit(scene, kernel) {
        Some(_) => format!("{grid}, and does not fit on the GPU: only {resident}, which fills it; {TOO_LARGE}"),
        None if kernel.blocks >= shape.blocks => format!("{grid}, and {resident}"),
        None if scene.capture.attached.is_some() => {
            format!("{grid}, and {resident}; the others have finished, or wait for room on the GPU")
        }
        None if is_alone => format!("{grid}, and {resident}; the GPU has room, so the others have finished"),
        None => format!("{grid}, and {resident}; the others have finished, or wait for room that another kernel holds"),
    }
}

fn places(scene: &Scene, crowds: &[Crowd], shown: Option<&Frame>) -> Vec<String> {
    let line = |crowd: &Crowd| {
        let is_one = crowd.threads == 1;
        let (threads, place) =
            (counted(crowd.threads as usize, "thread"), spots::describe(scene, &crowd.frames, shown));
        match (crowd.first.waits, is_one) {
            (true, _) => format!("{threads} {} at a barrier {place}", if is_one { "waits" } else { "wait" }),
            (false, true) => format!("{threads}, {}, runs {place}", spots::who(crowd.first)),
            (false, false) => format!("{threads}, from {} on, run {place}", spots::who(crowd.first)),
        }
    };
    // Many places of running threads must not hide that others wait.
    let first_waiting = crowds.iter().position(|crowd| crowd.first.waits);
    let (listed, rest): (Vec<_>, Vec<_>) =
        crowds.iter().enumerate().partition(|&(at, _)| at < MOST_PLACES || Some(at) == first_waiting);
    let mut lines: Vec<String> = listed.into_iter().map(|(_, crowd)| line(crowd)).collect();
    let others: u64 = rest.iter().map(|(_, crowd)| crowd.threads).sum();
    lines.extend(
        (others > 0)
            .then(|| format!("{} more at {}", counted(others as usize, "thread"), counted(rest.len(), "other place"))),
    );
    lines
}

fn fix(name: &str, limit: Option<u64>, runs: bool) -> String {
    match limit {
        _ if is_collective(name) => {
            "a collective waits for every rank: look for the rank that is in no collective, or in another".to_owned()
        }
        Some(fit) => format!(
            "if its blocks wait for each other, launch at most {} (cudaOccupancyMaxActiveBlocksPerMultiprocessor \
             times the SMs) and loop over the rest of the work, or split the kernel at the barrier; \
             cudaLaunchCooperativeKernel refuses such a grid instead of hanging. Otherwise look at the loop's exit",
            number(fit)
        ),
        None if runs => "look at what that loop waits for, and why it never comes: a count that no block reaches, a \
                         kernel or copy that is queued behind this one, or a flag that is read without volatile or an \
                         atomic. `unstall run --timeout 30s` shows what is queued"
            .to_owned(),
        None => "all its threads wait: check that every thread reaches the same barriers, that a warp's mask names \
                 only threads that come, and that a named barrier's count is right"
            .to_owned(),
    }
}

fn of_kernel(scene: &Scene, kernel: &Resident, kernels: usize) -> Alarm {
    let (shape, crowds) = (&scene.shapes[ShapeId::known(kernel.shape)], crowds(scene, kernel));
    let (name, limit) = (shorten(&shape.name, 60), limit(scene, kernel));
    let outermost = crowds.first().and_then(|crowd| crowd.frames.last().copied());
    let line = outermost.filter(|frame| frame.line.is_some());
    let mut evidence = places(scene, &crowds, outermost);
    evidence.push(grid(scene, kernel, kernels == 1));
    evidence.extend(line.is_none().then(|| NO_LINES.to_owned()));
    evidence.extend((kernels > 1).then(|| {
        format!("{} were resident; one may wait for another, or merely have been passing", counted(kernels, "kernel"))
    }));
    let too_large = limit.map_or(String::new(), |fit| {
        format!(", and only {} of its {} blocks fit on the GPU", number(fit), number(shape.blocks))
    });
    let at_barrier: u64 = crowds.iter().filter(|crowd| crowd.first.waits).map(|crowd| crowd.threads).sum();
    let unstarted = limit.map(|fit| format!("{} that cannot start", counted((shape.blocks - fit) as usize, "block")));
    let barrier = (at_barrier > 0).then(|| format!("{} at a barrier", counted(at_barrier as usize, "thread")));
    let waiting: Vec<String> = barrier.into_iter().chain(unstarted).collect();
    Alarm {
        waiting: (!waiting.is_empty()).then(|| waiting.join("; ")),
        title: format!(
            "{name} is stuck{}{too_large}",
            line.map_or(String::new(), |frame| format!(" {}", spots::at(frame)))
        ),
        evidence,
        fix: fix(&name, limit, crowds.first().is_some_and(|crowd| !crowd.first.waits)),
        assumes: vec![
            "the program hung when the dump was taken: one moment cannot tell a hang from a kernel at work".to_owned(),
        ],
        count: 1,
        in_collective: is_collective(&name),
        worth: Worth::Hung(None),
        place: outermost.map(Place::of_frame),
        ..Alarm::default()
    }
}

/// Nothing for the dump of a crash, which `failed-call` reports.
pub(in crate::progress) fn describe(scene: &Scene) -> Vec<Alarm> {
    let dump = scene
        .remains
        .dump
        .iter()
        .filter(|dump| dump.exception.is_none() && dump.kernels.iter().all(|kernel| kernel.fault.is_none()));
    dump.flat_map(|dump| dump.kernels.iter().take(16).map(|kernel| of_kernel(scene, kernel, dump.kernels.len())))
        .collect()
}
