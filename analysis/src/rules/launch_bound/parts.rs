//! Which part of a step issues its many small launches. Each part has its own fix.

use rayon::prelude::*;
use unstall_ingest::Kind;

use crate::ids::CallId;
use crate::items::grouped;
use crate::scope::Scope;
use crate::timeline::{Framework, Timeline};

/// An optimizer's marks lie no further apart than this many launches, and there are at least so many in a row.
const SPACING: usize = 12;
const FEWEST_MARKS: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Part {
    /// It updates one parameter after another.
    Optimizer,
    Copies,
    Rest,
}

/// Whether a launch shows a PyTorch optimizer that goes through the parameters one by one.
fn marks_optimizer(timeline: &Timeline, call: CallId, is_optimizer_site: bool) -> bool {
    timeline.launched(call).map(|op| timeline.shape(op)).is_some_and(|shape| {
        // Adam, RMSprop and Adagrad all end each update with this operator.
        !shape.name.starts_with("multi_tensor_apply") && (is_optimizer_site || shape.full_name.contains("addcdiv"))
    })
}

/// Cuts each burst into stretches of one part.
pub(super) fn split<'a>(timeline: &Timeline, bursts: &'a [Vec<CallId>]) -> Vec<(Part, &'a [CallId])> {
    let sites = timeline
        .places
        .map(|place| ["optimizer.step", "torch.optim."].iter().any(|name| place.path().to_lowercase().contains(name)));
    let shapes = timeline.shapes.iter().any(|shape| shape.full_name.contains("addcdiv"));
    let may_optimize = timeline.framework == Framework::PyTorch && (shapes || sites.contains(&true));
    let mut parts = Vec::new();
    for burst in bursts {
        let is_mark = |&at: &usize| marks_optimizer(timeline, burst[at], sites[timeline.calls[burst[at]].site]);
        let marks: Vec<usize> = (0..if may_optimize { burst.len() } else { 0 }).filter(is_mark).collect();
        let mut done = 0;
        for run in marks.chunk_by(|a, b| b - a <= SPACING).filter(|run| run.len() >= FEWEST_MARKS) {
            // The first parameter's update begins as long before its mark as the others' do.
            let (first, end) = ((run[0] + 1).saturating_sub(run[1] - run[0]).max(done), run[run.len() - 1] + 1);
            parts.extend([(Part::Rest, &burst[done..first]), (Part::Optimizer, &burst[first..end])]);
            done = end;
        }
        parts.push((Part::Rest, &burst[done..]));
    }
    parts.retain(|(_, calls)| calls.len() > 1);
    parts.par_iter_mut().for_each(|(part, calls)| {
        let kinds = calls.iter().filter_map(|&call| timeline.calls[call].op).map(|op| timeline.shape(op).kind);
        let (copies, all) =
            kinds.fold((0, 0), |(copies, all), kind| (copies + usize::from(kind == Kind::Copy), all + 1));
        if timeline.framework != Framework::Jax && 4 * copies >= 3 * all {
            *part = Part::Copies;
        }
    });
    parts
}

/// The readbacks and blocking copies of a usual step, which a CUDA graph cannot hold. It is 0 if all are at the
/// step's two ends, where they can stay outside the graph.
pub(super) fn waits_inside_a_step(scope: &Scope) -> usize {
    let (timeline, steps) = (&*scope.timeline, &scope.window.steps);
    let Some(found) = scope.steps.as_ref().filter(|_| !steps.is_empty()) else { return 0 };
    let time = found.usual(steps.clone());
    let usual = steps.clone().find(|&step| found.span(step).length() == time);
    let calls = timeline.calls_in(found.span(usual.unwrap_or(steps.start)));
    let (mut launches, mut waits) = (0, Vec::new());
    for call in calls.iter() {
        launches += usize::from(timeline.launched(call).is_some());
        waits.extend(timeline.wait_of(call).and_then(|wait| wait.copy).map(|copy| (launches, copy)));
    }
    let is_inside = |&(before, _): &(usize, _)| (launches / 8..launches - launches / 8).contains(&before) && before > 0;
    if waits.iter().any(is_inside) { grouped(waits, |&(_, copy)| copy).len() } else { 0 }
}
