//! A loop of the user's that uploads, launches and reads back for one item after another.

use polars::prelude::{PolarsResult, col, len, lit};
use unstall_ingest::{Direction, Frame};

use crate::account::Claim;
use crate::base::{CallId, ITEMS_A_STEP, StackId, TINY_KERNEL, counted, grouped, rows, time};
use crate::diagnosis::{Diagnosis, Example, View, Words, Worth};
use crate::libraries::user_frames;
use crate::replay::{Edit, Trim};
use crate::report::Confidence;
use crate::timeline::Place;

pub(super) fn find(view: &View) -> PolarsResult<Vec<Diagnosis>> {
    let (timeline, fewest) = (view.timeline, ITEMS_A_STEP * view.window.steps.len().max(1));
    let transfers = view.frames.transfers.clone().group_by_stable([col("thread")]).agg([col("call"), len()]);
    let mut found = Vec::new();
    for thread in rows(transfers.filter(col("len").gt_eq(lit(2 * fewest as u32))))? {
        let uploads = |&call: &CallId| timeline.copies(call, Direction::Upload);
        let by_stack =
            grouped(thread.get::<Vec<CallId>>("call")?.into_iter().filter(uploads), |&call| timeline.any_stack(call));
        found.extend(
            by_stack
                .into_iter()
                .max_by_key(Vec::len)
                .filter(|all| all.len() >= fewest)
                .and_then(|all| diagnose(view, &all)),
        );
    }
    Ok(found)
}

/// The stretches of a thread's calls that lie under one line.
fn stays(view: &View, line: &Frame, first: CallId) -> Vec<Vec<CallId>> {
    let (timeline, mut known) = (view.timeline, view.timeline.stacks.each_with(None));
    let mut is_under = |stack: StackId| *known[stack].get_or_insert_with(|| timeline.stacks[stack].contains(line));
    let calls = view.window.calls.iter().filter(|&call| timeline.calls[call].thread == timeline.calls[first].thread);
    let marked: Vec<(CallId, bool)> =
        calls.map(|call| (call, timeline.any_stack(call).is_some_and(&mut is_under))).collect();
    marked
        .chunk_by(|a, b| a.1 == b.1)
        .filter(|run| run[0].1)
        .map(|run| run.iter().map(|&(call, _)| call).collect())
        .collect()
}

/// Each of `uploads` begins a round.
fn diagnose(view: &View, uploads: &[CallId]) -> Option<Diagnosis> {
    let (timeline, stack) = (view.timeline, view.timeline.any_stack(uploads[0]));
    let frames = user_frames(timeline.frames(stack)).filter(|frame| frame.line.is_some());
    let mut lines = frames.clone().map(|line| (line, stays(view, line, uploads[0])));
    let (line, stays) = lines.find(|(_, stays)| ITEMS_A_STEP / 2 * stays.len() <= uploads.len())?;
    // The first round of each stay stands for the batch.
    let later = |stay: &Vec<CallId>| {
        stay.iter()
            .copied()
            .filter(|call| uploads.binary_search(call).is_ok())
            .nth(1)
            .map(|second| stay[stay.partition_point(|&call| call < second)..].to_vec())
    };
    let gone = stays.iter().filter_map(later).collect::<Vec<_>>().concat();
    let kernels: Vec<i64> = gone.iter().filter_map(|&call| Some(timeline.duration(timeline.launched(call)?))).collect();
    let each = kernels.iter().sum::<i64>().checked_div(kernels.len() as i64)?;
    let reads = gone.iter().filter(|&&call| timeline.copies(call, Direction::Download)).count();
    (each <= TINY_KERNEL && 2 * reads >= uploads.len() && kernels.len() >= uploads.len()).then_some(())?;

    let loops = |frame: &&Frame| {
        frame
            .line
            .and_then(|number| timeline.line_text(&frame.file, number))
            .is_some_and(|text| text.contains("for ") || text.contains("map("))
    };
    let spelt = frames.clone().skip_while(|frame| *frame != line).find(loops);
    let (is_loop, place) = (spelt.is_some(), Place::of_frame(spelt.or(frames.clone().next())?));
    let words = Words::titled("a loop uploads, launches and reads back for one item after another")
        .because(format!(
            "its {} each launch about {}, of {} each, and wait for the result",
            counted(uploads.len(), "round"),
            counted(kernels.len() / uploads.len(), "kernel"),
            time(each)
        ))
        .case("batch")
        .naming("loop", format!("{} {}", if is_loop { "at" } else { "round" }, place.label()))
        .assuming("the items do not depend on each other, and a batch of them takes the GPU no longer than one");
    let trims = gone.iter().map(|&call| Trim::gone(call)).collect();
    let size = stays
        .iter()
        .map(|stay| timeline.calls[stay[stay.len() - 1]].span.end - timeline.calls[stay[0]].span.start)
        .sum();
    Some(Diagnosis {
        count: uploads.len(),
        confidence: Confidence::Medium,
        worth: Worth::priced(
            size,
            vec![Edit::Trim(trims), Edit::Graph { calls: gone.clone(), back_to_back: true }, Edit::Drop(gone)],
        ),
        claim: Claim::of_calls(timeline, stays.concat()),
        example: Some(Example::around(view, uploads[uploads.len() / 2])),
        place: Some(place),
        stack,
        ..Diagnosis::of(words)
    })
}
