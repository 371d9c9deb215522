//! A loop of the user's that uploads, launches and reads back for one item after another.

use polars::prelude::{PolarsResult, col, len, lit};
use unstall_ingest::{Direction, Frame};

use crate::account::Claim;
use crate::base::{CallId, ITEMS_A_STEP, StackId, TINY_KERNEL, counted, distinct, grouped, rows, time};
use crate::diagnosis::{Diagnosis, Example, View, Words, Worth};
use crate::libraries::user_frames;
use crate::replay::{Edit, Trim};
use crate::report::Confidence;
use crate::timeline::{Place, Timeline};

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
                .and_then(|all| diagnose(view, &rounds(timeline, &all))),
        );
    }
    Ok(found)
}

/// The stretches of a thread's calls that lie under one line. In C++ a launch has no stack, and goes with the call
/// before it.
fn stays(view: &View, line: &Frame, first: CallId) -> Vec<Vec<CallId>> {
    let (timeline, mut known) = (view.timeline, view.timeline.stacks.each_with(None));
    let mut is_under = |stack: StackId| *known[stack].get_or_insert_with(|| timeline.stacks[stack].contains(line));
    let calls = view.window.calls.iter().filter(|&call| timeline.calls[call].thread == timeline.calls[first].thread);
    let mark = |was_under: &mut bool, call: CallId| {
        *was_under = timeline.any_stack(call).map_or(*was_under, &mut is_under);
        Some((call, *was_under))
    };
    let marked: Vec<(CallId, bool)> = calls.scan(false, mark).collect();
    marked
        .chunk_by(|a, b| a.1 == b.1)
        .filter(|run| run[0].1)
        .map(|run| run.iter().map(|&(call, _)| call).collect())
        .collect()
}

/// The passes through the loop, without what else is done under the same line. A pass ends with its last readback, before
/// a long kernel that few rounds have, and with its step.
fn passes(view: &View, stays: &[Vec<CallId>], rounds: &[CallId]) -> Vec<Vec<CallId>> {
    let timeline = view.timeline;
    let name = |call: &CallId| timeline.launched(*call).map(|op| &timeline.shape(op).name);
    let is_long = |call: &&CallId| timeline.launched(**call).is_some_and(|op| timeline.duration(op) > 5 * TINY_KERNEL);
    let long = grouped(stays.iter().flatten().filter(is_long).copied(), name);
    let step = |call: &CallId| view.steps?.at(timeline.calls[*call].span.start);
    let firsts = rounds.chunk_by(|a, b| step(a) == step(b)).map(|of_step| of_step[0]);
    let cuts = distinct(long.into_iter().filter(|same| 2 * same.len() < rounds.len()).flatten().chain(firsts));
    let trimmed = |pass: &[CallId]| {
        let first = pass.iter().position(|call| rounds.binary_search(call).is_ok())?;
        let last = pass.iter().rposition(|&call| timeline.wait_of(call).is_some_and(|wait| wait.copy.is_some()))?;
        Some(pass.get(first..=last)?.to_vec()).filter(|pass| !pass.is_empty())
    };
    let all = stays.iter().flat_map(|stay| stay.chunk_by(|_, next| cuts.binary_search(next).is_err()));
    all.filter_map(trimmed).collect()
}

/// The uploads that begin a round: those that follow a readback, and not another of them.
fn rounds(timeline: &Timeline, uploads: &[CallId]) -> Vec<CallId> {
    let reads = |before: &CallId, next: &CallId| {
        let mut between = timeline.calls_after(*before).take_while(|call| call < next);
        between.any(|call| timeline.copies(call, Direction::Download))
    };
    uploads.chunk_by(|a, b| !reads(a, b)).map(|together| together[0]).collect()
}

/// Each of `uploads` begins a round.
fn diagnose(view: &View, uploads: &[CallId]) -> Option<Diagnosis> {
    let (timeline, stack) = (view.timeline, view.timeline.any_stack(uploads[0]));
    let frames = user_frames(timeline.frames(stack)).filter(|frame| frame.line.is_some());
    let mut lines = frames.clone().map(|line| (line, stays(view, line, uploads[0])));
    let holds_loop = |(line, stays): (_, Vec<_>)| {
        let passes = passes(view, &stays, uploads);
        // A line that holds several passes in one stay is an outer loop, whose rounds cannot be batched.
        let is_inner = passes.len() < 2 * stays.len();
        (1..=uploads.len() / (ITEMS_A_STEP / 2)).contains(&passes.len()).then_some((is_inner.then_some(line), passes))
    };
    let (line, stays) = lines.find_map(holds_loop)?;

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
    let spared = uploads.len() - stays.len();
    (each <= TINY_KERNEL && reads >= spared / 2 && kernels.len() >= spared).then_some(())?;

    let loops = |frame: &&Frame| {
        frame
            .line
            .and_then(|number| timeline.line_text(&frame.file, number))
            .is_some_and(|text| text.contains("for ") || text.contains("map("))
    };
    let spelt = frames.clone().skip_while(|frame| Some(*frame) != line).find(loops);
    let (is_loop, place) = (spelt.is_some(), Place::of_frame(spelt.or(frames.clone().next())?));
    let words = Words::titled("a loop uploads, launches and reads back for one item after another")
        .because(format!(
            "its {} each launch about {}, of {} each, and wait for the result",
            counted(uploads.len(), "round"),
            counted(kernels.len() / spared, "kernel"),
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
