//! What a process held when it ran out of memory, and how that had grown.

use crate::base::{CallId, Id, Span, ThreadId, bytes, counted, grouped, list};
use crate::progress::Scene;
use crate::timeline::Place;

/// Memory grows from step to step only with so many allocations in ten steps.
const GROWING_TENTHS: usize = 3;

/// What to say, and what to do if the memory grew.
pub(super) fn describe(scene: &Scene, failed: CallId) -> (Vec<String>, Option<&'static str>) {
    let (at, process) = (scene.calls[failed].span.start, scene.process(failed));
    let all =
        scene.remains.allocations.iter().filter(|row| scene.threads[ThreadId::known(row.thread)].process == process);
    // A recording from before sizes were kept has only the calls.
    let mut rows: Vec<(i64, i64)> =
        all.clone().filter(|row| !row.has_failed).map(|row| (row.time, row.bytes)).collect();
    let is_sized = !rows.is_empty();
    let takes = |&call: &CallId| {
        !is_sized
            && scene.calls[call].class == unstall_ingest::Class::Alloc
            && scene.calls[call].status == 0
            && scene.process(call) == process
    };
    rows.extend(scene.other_calls(scene.calls.ids()).filter(takes).map(|call| (scene.calls[call].span.start, 1)));
    let held = |until: i64| rows.iter().filter(|&&(time, _)| time < until).map(|&(_, bytes)| bytes).sum::<i64>().max(0);
    let amount = |count: i64| if is_sized { bytes(count as u64) } else { counted(count as usize, "allocation") };
    let asked = all.clone().find(|row| row.has_failed && row.time == at);
    let whole = if scene.capture.kept_from.is_some() { "at least " } else { "" };
    let mut lines = Vec::from_iter(asked.map(|row| {
        format!("it asked for {}, and the process held {whole}{}", bytes(row.bytes as u64), amount(held(at)))
    }));

    let Some(found) = scene.steps else { return (lines, None) };
    // The host may be many steps ahead of the GPU, so this goes by when the steady steps were issued.
    let (steady, first) =
        (found.steady(), scene.ops_in(found.span_of(found.steady())).filter_map(|op| scene.ops[op].call).min());
    let span = Span::new(first.map_or(at, |first| scene.calls[first].span.start.min(at)), at);
    let taken = rows.iter().filter(|&&(time, bytes)| bytes > 0 && (span.start..span.end).contains(&time));
    let growth = held(span.end) - held(span.start);
    if growth <= held(at) / 4 || steady.len() < 3 || 10 * taken.clone().count() < GROWING_TENTHS * steady.len() {
        return (lines, None);
    }
    let place = |time: i64| {
        scene
            .calls_in(Span::new(time, time + 1))
            .iter()
            .next()
            .map(|call| &scene.places[scene.calls[call].site])
            .map(Place::label)
    };
    let mut by_line = grouped(taken, |&&(time, _)| place(time));
    by_line.sort_by_key(|same| -same.iter().map(|row| row.1).sum::<i64>());
    let places: Vec<String> =
        by_line.iter().filter_map(|same| place(same[0].0)).filter(|label| !label.is_empty()).take(3).collect();
    lines.push(format!(
        "what it held grew by {} a step, for {}{}",
        amount((growth / steady.len() as i64).max(1)),
        counted(steady.len(), "step"),
        if places.is_empty() { String::new() } else { format!("; it was taken at {}", list(&places)) }
    ));
    (lines, Some("free what each step allocates there, or reuse it"))
}
