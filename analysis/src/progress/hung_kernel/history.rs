//! Which kernel hangs, and what its earlier runs and its size say.

use unstall_ingest::{Kind, Shape};

use super::hang::Hang;
use super::identity::Source;
use crate::base::{OpId, ShapeId, counted, grouped, list, number, shorten, time};
use crate::progress::Scene;
use crate::timeline::{Pending, resident_blocks};

fn earlier_runs(scene: &Scene, hang: &Hang, name: &str) -> String {
    let is_earlier = |&op: &OpId| {
        let is_own = scene.stream(op).process == scene.process(hang.launch);
        is_own && scene.ops[op].call < Some(hang.launch) && scene.shape(op).name == name
    };
    let runs = scene.ops.ids().iter().filter(is_earlier);
    let (count, longest) = runs.fold((0, 0), |(count, longest), op| (count + 1, scene.duration(op).max(longest)));
    let (name, good) = (shorten(name, 60), counted(count, "good run"));
    format!("this is launch {} of {name}, after {good} of at most {}", count + 1, time(longest))
}

/// What a grid that does not fit on the GPU means.
pub(super) const TOO_LARGE: &str =
    "if the blocks wait for each other, it can never finish: the rest start only when those end";

fn recorded(scene: &Scene, hang: &Hang, shape: ShapeId, twin: Option<OpId>) -> Vec<String> {
    let mut shape = scene.shapes[shape].clone();
    if shape.kind != Kind::Kernel || !hang.suspects.is_empty() {
        return Vec::new();
    }
    // A launch does not say how many registers its kernel takes.
    if let Some(Shape { registers, shared_bytes, .. }) = twin.map(|op| scene.shape(op)).filter(|_| shape.registers == 0)
    {
        (shape.registers, shape.shared_bytes) = (*registers, *shared_bytes);
    }
    let grid =
        format!("it has {} of {}", counted(shape.blocks as usize, "block"), counted(shape.threads as usize, "thread"));
    let fit = hang.stream.and_then(|stream| resident_blocks(&shape, &scene.devices[scene.streams[stream].device]));
    let mut lines: Vec<String> = twin.map(|_| earlier_runs(scene, hang, &shape.name)).into_iter().collect();
    lines.push(match fit.filter(|&fit| shape.blocks > fit) {
        Some(fit) => format!("{grid}, and only {} fit on this GPU at once; {TOO_LARGE}", number(fit)),
        None => grid,
    });
    lines
}

/// Which kernel it is, and what its earlier runs say.
fn identity(scene: &Scene, hang: &Hang) -> Vec<String> {
    let Some(identity) = &hang.identity else {
        let is_first = if scene.calls[hang.launch].loads {
            "it is this kernel's first launch"
        } else {
            "the launches before it form no pattern"
        };
        return vec![format!(
            "the trace cannot name the kernel: {is_first}, and there is no backtrace ({} names it)",
            scene.advice().launch_stack
        )];
    };
    let name = shorten(&identity.name, 60);
    let mut lines = vec![match identity.source {
        Source::Record(shape) => return recorded(scene, hang, shape, identity.twin),
        Source::Backtrace => format!("the launch's backtrace names the kernel: {name}"),
        Source::Pattern(period) => format!(
            "the name {name} is inferred from the pattern of launches, which repeats every {}",
            counted(period, "call")
        ),
    }];
    let Some(twin) = identity.twin else { return lines };
    lines.push(earlier_runs(scene, hang, &identity.name));
    let shape = scene.shape(twin);
    if let Some(fit) = resident_blocks(shape, scene.device(twin)) {
        let limit = if 2 * shape.blocks >= fit {
            "; a larger grid whose blocks wait for each other can never finish"
        } else {
            ""
        };
        lines.push(format!(
            "its last good run had {} of {} threads, and {} such blocks fit on this GPU at once{limit}",
            counted(shape.blocks as usize, "block"),
            shape.threads,
            number(fit)
        ));
    }
    lines
}

fn names<'a>(scene: &Scene, work: impl Iterator<Item = &'a Pending>) -> String {
    let alike = grouped(work.map(|work| &scene.shapes[work.shape].name), |&name| name);
    list(&alike.iter().map(|same| shorten(same[0], 60)).collect::<Vec<_>>())
}

/// The work that queues behind the hang where it was recorded, and otherwise its calls.
pub(super) fn names_behind(scene: &Scene, hang: &Hang) -> String {
    if scene.remains.pending.is_empty() {
        return scene.names_of_calls(hang.behind.iter().copied());
    }
    names(scene, scene.remains.pending.iter().filter(|work| hang.behind.binary_search(&work.call).is_ok()))
}

pub(super) fn has_other_suspects(scene: &Scene, hang: &Hang) -> bool {
    let name = hang.identity.as_ref().map(|identity| &identity.name);
    hang.suspects.iter().any(|work| Some(&scene.shapes[work.shape].name) != name)
}

pub(super) fn lines(scene: &Scene, hang: &Hang) -> Vec<String> {
    let name = |work: &Pending| shorten(&scene.shapes[work.shape].name, 60);
    let mut lines = identity(scene, hang);
    if !hang.suspects.is_empty() {
        lines.push(format!(
            "it may be one of the {} after it ({}): the last GPU times are lost when a thread blocks in a copy or the \
             program is killed",
            counted(hang.suspects.len(), "launch"),
            names(scene, hang.suspects.iter())
        ));
    }
    if !hang.beside.is_empty() {
        let placed = |work: &Pending| format!("{} on {}", name(work), scene.stream_name(work.stream));
        let others: Vec<String> = hang.beside.iter().map(placed).collect();
        lines.push(format!("also unfinished, beside it or waiting for it: {}", list(&others)));
    }
    lines
}
