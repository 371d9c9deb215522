//! Words for the places at which the threads of a core dump stand.

use unstall_ingest::{Frame, Spot, is_library_file};

use crate::base::{Id, StackId, clip, shorten};
use crate::progress::Scene;
use crate::timeline::Place;

pub(super) const NO_LINES: &str =
    "the kernel was built without line information; add -lineinfo to nvcc, or to NVRTC's options, to get source lines";

/// The frames in the user's own code, from the innermost; all of them if there are none.
pub(super) fn frames<'a>(scene: &'a Scene, spot: &Spot) -> Vec<&'a Frame> {
    let all = &scene.stacks[StackId::known(spot.stack)];
    let own: Vec<&Frame> =
        all.iter().filter(|frame| !is_library_file(&frame.file) && !frame.function.starts_with("__")).collect();
    if own.is_empty() { all.iter().collect() } else { own }
}

/// `at spins.cu:12`, or `in scan`.
pub(super) fn at(frame: &Frame) -> String {
    format!("{} {}", if frame.line.is_some() { "at" } else { "in" }, Place::of_frame(frame).label())
}

/// `at common.cuh:54 in await_value, called from spins.cu:12`, and the first line's text unless that is `shown`.
pub(super) fn describe(scene: &Scene, frames: &[&Frame], shown: Option<&Frame>) -> String {
    let Some((&first, callers)) = frames.split_first() else { return "in code that the dump does not name".to_owned() };
    let function = if first.line.is_some() && !callers.is_empty() {
        format!(" in {}", shorten(&first.function, 60))
    } else {
        String::new()
    };
    let callers: String =
        callers.iter().take(6).map(|frame| format!(", called from {}", Place::of_frame(frame).label())).collect();
    let text = first.line.filter(|_| Some(first) != shown).and_then(|line| scene.line_text(&first.file, line));
    format!("{}{function}{callers}{}", at(first), text.map_or(String::new(), |text| format!(": `{}`", clip(text, 120))))
}

/// `block (2,0,0), thread (0,0,0)`.
pub(super) fn who(spot: &Spot) -> String {
    let [block, thread] = spot.first.map(|[x, y, z]| format!("({x},{y},{z})"));
    format!("block {block}, thread {thread}")
}
