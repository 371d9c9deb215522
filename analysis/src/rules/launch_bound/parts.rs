//! Which part of a step issues its many small launches. Each part has its own fix.

use rayon::prelude::*;
use unstall_ingest::Kind;

use crate::base::{CallId, distinct};
use crate::diagnosis::View;
use crate::libraries::{DDP, JAX, PYTORCH, is_autograd, is_in_optimizer, updates_one_parameter};
use crate::timeline::Timeline;

/// An optimizer's marks lie no further apart than this many launches, and there are at least so many in a row.
const SPACING: usize = 12;
const FEWEST_MARKS: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Part {
    /// It updates one parameter after another.
    Optimizer,
    Copies,
    /// They come a few at a time, between waits.
    Scattered,
    Rest,
}

/// Cuts each burst into stretches of one part.
pub(super) fn split<'a>(timeline: &Timeline, bursts: &'a [Vec<CallId>]) -> Vec<(Part, &'a [CallId])> {
    let sites = timeline.places.map(|place| is_in_optimizer(place.path()));
    let shapes = timeline.shapes.map(|shape| [false, true].map(|inside| updates_one_parameter(shape, inside)));
    let may_optimize = timeline.framework == PYTORCH && (shapes.contains(&[true; 2]) || sites.contains(&true));
    let mut parts = Vec::new();
    for burst in bursts {
        let is_mark = |&at: &usize| {
            let inside = usize::from(sites[timeline.calls[burst[at]].site]);
            timeline.launched(burst[at]).is_some_and(|op| shapes[timeline.ops[op].shape][inside])
        };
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
        // No user can join the copies of a backward pass, but for those of DistributedDataParallel.
        let is_autograds =
            is_autograd(&timeline.threads[timeline.calls[calls[0]].thread].name) && !timeline.libraries.contains(&DDP);
        if timeline.framework != JAX && !is_autograds && 4 * copies >= 3 * all {
            *part = Part::Copies;
        }
    });
    parts
}

/// The readbacks and blocking copies of a usual step, which a CUDA graph cannot hold. There are none if all are at the
/// step's two ends, where they can stay outside the graph.
pub(super) fn waits_inside_a_step(view: &View) -> Vec<CallId> {
    let (timeline, steps) = (view.timeline, &view.window.steps);
    let Some(found) = view.steps.filter(|_| !steps.is_empty()) else { return Vec::new() };
    let time = found.usual(steps.clone());
    let usual = steps.clone().find(|&step| found.span(step).length() == time);
    let calls = timeline.calls_in(found.span(usual.unwrap_or(steps.start)));
    let (mut launches, mut waits) = (0, Vec::new());
    for call in calls.iter() {
        launches += usize::from(timeline.launched(call).is_some());
        waits.extend(timeline.wait_of(call).and_then(|wait| wait.copy).map(|copy| (launches, copy)));
    }
    let is_inside = |&(before, _): &(usize, _)| (launches / 8..launches - launches / 8).contains(&before) && before > 0;
    // Waits at three places cannot all be at the two ends.
    let places = 1 + waits.windows(2).filter(|pair| pair[1].0 - pair[0].0 >= 8).count();
    if places > 2 || waits.iter().any(is_inside) { distinct(waits.iter().map(|&(_, copy)| copy)) } else { Vec::new() }
}
