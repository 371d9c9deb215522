//! A stretch of the trace as it would be with a fix, for the pictures.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};
use unstall_ingest::Class;

use crate::account::Claim;
use crate::base::{CallId, OpId, Span, share};
use crate::ranking::Scope;
use crate::replay::{Edit, Times};
use crate::report::Gain;
use crate::steps::Window;

/// An example is widened to whole steps only up to so many calls and pieces of work.
const MOST_ROWS: usize = 12_000;
/// A picture should show at least this part of the saving.
const TELLING: f64 = 0.6;

/// The whole steps round a stretch, since a saving shows only in when a step ends.
pub(crate) fn whole_steps(scope: &Scope, span: Span) -> Option<Span> {
    let (found, judged) = (scope.steps.as_deref()?, &scope.window.steps);
    // The margin round an example reaches into its neighbours.
    let margin = span.length() / 10;
    let [first, last] = [span.start + margin, span.end - margin - 1].map(|time| found.at(time));
    let first = first.or(last).filter(|first| judged.contains(first))?;
    let steps = found.span_of(first..(last.unwrap_or(first) + 1).clamp(first + 1, judged.end));
    let rows = scope.timeline.calls_in(steps).len() + scope.timeline.ops_in(steps).take(MOST_ROWS).count();
    (rows < MOST_ROWS).then_some(steps)
}

/// `own` with its preview, unless the fix gains far less in those steps than the `promised` share. Then the slowest
/// step, or others from across the run, may show it.
pub(crate) fn telling_steps(scope: &Scope, own: Span, edits: &[&Edit], promised: Option<f64>) -> (Span, Preview) {
    let previewed = |span: Span| (span, Preview::of(scope, span, edits));
    let is_telling = |(_, Preview { gain, .. }): &(Span, Preview)| {
        promised.is_none_or(|promised| 1.0 - share(gain.after_ns, gain.before_ns) > TELLING * promised)
    };
    let (own, judged) = (previewed(own), &scope.window.steps);
    let Some(found) = scope.steps.as_deref().filter(|_| !is_telling(&own)) else { return own };
    let slowest = judged.clone().max_by_key(|&step| found.span(step).length());
    let firsts = (1..4).map(|quarter| judged.start + quarter * judged.len() / 4).chain(slowest);
    let others = firsts.filter_map(|first| whole_steps(scope, found.span_of(first..(first + 3).min(judged.end))));
    others.map(previewed).find(is_telling).unwrap_or(own)
}

/// The calls and the work of a stretch, each with its times.
pub(crate) struct Placed {
    pub calls: Vec<(CallId, Span)>,
    pub ops: Vec<(OpId, Span)>,
}

/// It begins where the recorded stretch does.
pub(crate) struct Preview {
    pub placed: Placed,
    pub gain: Gain,
    /// With the fix, steps run side by side, so that no single one has a length.
    pub steps_overlap: bool,
}

/// The steps that a span consists of.
fn steps_of(scope: &Scope, span: Span) -> Option<Range<usize>> {
    let [first, end] = [span.start, span.end].map(|time| scope.steps.as_ref()?.bounds().binary_search(&time).ok());
    Some(first?..end?)
}

impl Preview {
    /// Steps are replayed with as many again on each side, since a fix lets a step overlap its neighbours.
    pub(crate) fn of(scope: &Scope, span: Span, edits: &[&Edit]) -> Self {
        let (timeline, steps) = (&*scope.timeline, steps_of(scope, span));
        let window = match scope.steps.as_deref().zip(steps.as_ref()) {
            Some((found, steps)) => Window::of_steps(
                timeline,
                found,
                steps.start.saturating_sub(steps.len())..found.len().min(steps.end + steps.len()),
            ),
            None => Window::between(timeline, span).with_its_launches(timeline),
        };
        // The steps are those of one process.
        let process = |op: OpId| timeline.streams[timeline.ops[op].stream].process;
        let own = timeline.ops_in(span).find(|&op| timeline.ops[op].span.end == span.end).map(process);
        let place = |times: &Times| {
            let end_of = |bound: i64| {
                let ended = timeline
                    .ops_in(window.span)
                    .filter(|&op| timeline.ops[op].span.end <= bound && own.is_none_or(|own| process(op) == own));
                ended.filter_map(|op| Some(times.op(op)?.end)).max().unwrap_or(bound)
            };
            match steps {
                Some(_) => Span::new(end_of(span.start), end_of(span.end)),
                None => Span::new(span.start, span.start + times.length(&window)),
            }
        };
        let times = scope.model.replay(&window, edits.iter().copied());
        let (before, after) = (place(&scope.model.replay(&window, [])), place(&times));
        let moved = |own: Span| {
            let at = |time: i64| time.clamp(after.start, after.end.max(after.start)) - after.start + span.start;
            (own.start < after.end && own.end > after.start).then(|| Span::new(at(own.start), at(own.end)))
        };
        let alive = scope.model.with_those_alive_at(window.span.start, window.calls);
        let calls = alive.iter().filter(|&call| timeline.calls[call].class != Class::Unrecorded);
        let each = after.length() / steps.as_ref().map_or(1, |steps| steps.len().max(1) as i64);
        let mut within = timeline.ops_in(span).filter(|&op| timeline.ops[op].span.clip(span) == timeline.ops[op].span);
        Self {
            steps_overlap: within.any(|op| times.op(op).is_some_and(|own| own.length() > each * 3 / 2)),
            placed: Placed {
                calls: calls.filter_map(|call| Some((call, moved(times.call(call))?))).collect(),
                ops: timeline.ops_in(window.span).filter_map(|op| Some((op, moved(times.op(op)?)?))).collect(),
            },
            gain: Gain {
                steps: steps.map_or(0, |steps| steps.len() as u32),
                before_ns: before.length(),
                after_ns: after.length().max(1),
                recorder_ns: if scope.model.knows_its_cost() { (span.length() - before.length()).max(0) } else { 0 },
            },
        }
    }
}

impl Placed {
    /// The pauses that a finding blames, each by the call that ended it.
    pub(crate) fn pauses(&self, scope: &Scope, blamed: &Claim, from: i64) -> Vec<(CallId, Span)> {
        let (timeline, mut latest) = (&*scope.timeline, FxHashMap::default());
        let thread = |call: CallId| timeline.calls[call].thread;
        let all = blamed.pauses.iter().map(|&pause| &scope.account.pauses[pause]);
        let main = all.clone().max_by_key(|pause| pause.idle).map(|pause| thread(pause.call));
        // A pool's thread sleeps through most of its pause, while the GPU works or waits for another.
        let shown = all.filter(|pause| Some(thread(pause.call)) == main || 10 * pause.idle >= pause.length);
        let ends: FxHashSet<CallId> = shown.map(|pause| pause.call).collect();
        let pause = |&(call, span): &(CallId, Span)| {
            let before = latest.insert(thread(call), span.end);
            let first = || from.max(span.start - timeline.pause_before(call).map_or(0, Span::length));
            ends.contains(&call)
                .then(|| (call, Span::new(before.unwrap_or_else(first), span.start)))
                .filter(|(_, span)| span.length() > 0)
        };
        self.calls.iter().filter_map(pause).collect()
    }
}
