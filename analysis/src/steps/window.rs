//! The stretch of a trace that is judged.

use std::ops::Range;

use rayon::prelude::*;

use crate::base::{
    CallId, Error, Ids, MS, OpId, ProcessId, REPEATED, Selection, Span, list, number, time, worth_a_warning,
};
use crate::libraries::layer_of;
use crate::report::{WindowFacts, WindowKind};
use crate::steps::Loop;
use crate::timeline::Timeline;

#[derive(Clone, Debug)]
pub(crate) struct Window {
    pub span: Span,
    /// The calls that start in it.
    pub calls: Ids<CallId>,
    pub closing: Option<Closing>,
    pub kind: WindowKind,
    /// The numbers of the steps that it holds.
    pub steps: Range<usize>,
    label: String,
    /// The name of its NVTX ranges.
    range: Option<String>,
}

/// The moment on the host that a window ends with, unless its work ends later.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Closing {
    pub process: ProcessId,
    pub time: i64,
}

/// From the first GPU work to the last.
pub(crate) fn all_work(timeline: &Timeline) -> Option<Span> {
    Some(Span::new(timeline.ops.first()?.span.start, timeline.op_reach.last_end()?))
}

/// For an error message: the names of the ranges, the longest first.
fn known_ranges(timeline: &Timeline) -> String {
    let mut lengths = timeline.range_names.each_with(0i64);
    timeline.ranges().for_each(|range| lengths[range.name] += range.span.length() >> 10);
    let mut known: Vec<_> = timeline.range_names.entries().map(|(id, name)| (-lengths[id], &name.text)).collect();
    known.sort_unstable();
    let known: Vec<String> = known.into_iter().map(|(_, name)| format!("\"{name}\"")).collect();
    if known.is_empty() { "it has no closed NVTX ranges at all".to_owned() } else { format!("it has {}", list(&known)) }
}

impl Window {
    pub(crate) fn between(timeline: &Timeline, span: Span) -> Self {
        let label = format!("{} to {}", time(span.start), time(span.end));
        Self {
            span,
            calls: timeline.calls_in(span),
            closing: None,
            kind: WindowKind::Times,
            steps: 0..0,
            label,
            range: None,
        }
    }

    pub(crate) fn select(timeline: &Timeline, found: Option<&Loop>, selection: &Selection) -> Result<Self, Error> {
        let window = match (selection, found) {
            (Selection::Steady, Some(found)) => return Ok(Self::of_steps(timeline, found, found.steady())),
            (&Selection::Steps { from, to }, Some(found)) => {
                let steps = from.unwrap_or(found.warm_up)..to.unwrap_or(usize::MAX).min(found.len());
                if steps.is_empty() {
                    let (last, warm_up) = (found.len() - 1, found.warm_up);
                    return Err(Error::EmptyWindow(format!(
                        "the loop has steps 0 to {last}, and is steady from step {warm_up}"
                    )));
                }
                return Ok(Self::of_steps(timeline, found, steps));
            }
            (Selection::Steps { .. }, None) => return Err(Error::NoSteps),
            (Selection::Work | Selection::Steady, _) => Self::whole(timeline),
            (&Selection::Between { from, to }, _) => Self::of_times(timeline, from, to)?,
            (Selection::Nvtx(name), _) => Self::of_range(timeline, name)?,
        };
        Ok(Self { steps: found.map_or(0..0, |found| found.steady_in(window.span)), ..window })
    }

    /// A host that runs ahead has issued a window's work before it begins. Those calls belong to it all the same.
    pub(crate) fn with_its_launches(self, timeline: &Timeline) -> Self {
        let first_from = |time: i64| timeline.ops.partition_point(|op| op.span.start < time);
        let own = Ids::<OpId>::new(first_from(self.span.start)..first_from(self.span.end)).par_iter();
        let first =
            own.map(|op| &timeline.ops[op]).filter(|op| op.span.end > self.span.start).filter_map(|op| op.call).min();
        Self { calls: self.calls.reaching_back_to(first), ..self }
    }

    pub(crate) fn of_steps(timeline: &Timeline, found: &Loop, steps: Range<usize>) -> Self {
        let window = Self::between(timeline, found.span_of(steps.clone())).with_its_launches(timeline);
        let label = format!("steps {} to {}", steps.start, steps.end - 1);
        Self { kind: WindowKind::Steps, label, steps, ..window }
    }

    fn whole(timeline: &Timeline) -> Self {
        let work = all_work(timeline);
        let window = Self::between(timeline, work.unwrap_or(Span::new(0, timeline.capture.end)));
        Self {
            // The call that issued the first work began before it, and belongs to the window all the same.
            calls: window.calls.reaching_back_to(timeline.ops.first().and_then(|op| op.call)),
            kind: WindowKind::Whole,
            label: if work.is_some() { "from the first GPU work to the last" } else { "the whole capture" }.to_owned(),
            ..window
        }
    }

    /// An open side stops where the whole window does, unless the other side lies beyond that.
    fn of_times(timeline: &Timeline, from: Option<i64>, to: Option<i64>) -> Result<Self, Error> {
        let end = timeline.capture.end;
        let work = all_work(timeline).filter(|_| timeline.capture.part.is_none()).unwrap_or(Span::new(0, end));
        let start = from.unwrap_or(if to.is_some_and(|to| to <= work.start) { 0 } else { work.start });
        let stop = to.unwrap_or(if start >= work.end { end } else { work.end }).min(end);
        if start >= stop {
            let (from, to, end) = (time(start), time(to.unwrap_or(end)), time(end));
            return Err(Error::EmptyWindow(format!("it runs from {from} to {to}, and the capture lasts {end}")));
        }
        Ok(Self::between(timeline, Span::new(start, stop)))
    }

    fn of_range(timeline: &Timeline, name: &str) -> Result<Self, Error> {
        let mut is_wanted = timeline.range_names.map(|known| known.text == name);
        if !is_wanted.iter().any(|&is| is) {
            // As a report prints it: the last of a path, with # for a counter, and perhaps cut short.
            let last = name.rsplit(" > ").next().unwrap_or(name);
            let fits = |text: &str| text == last || crate::base::is_shortened(last, text);
            is_wanted = timeline
                .range_names
                .map(|known| fits(&known.text) || layer_of(known).is_some_and(|(_, label)| fits(&label)));
        }
        let ranges = timeline.ranges().filter(|range| is_wanted[range.name]);
        let repeats = match ranges.clone().count() as u64 {
            0 | 1 => String::new(),
            count => format!(", from the first of {} to the last, with all that lies between", number(count)),
        };
        let Some((first, last)) = ranges.clone().next().zip(ranges.max_by_key(|range| range.span.end)) else {
            return Err(Error::NoSuchRange { name: name.to_owned(), known: known_ranges(timeline) });
        };
        let calls = timeline.calls_in(Span::new(first.span.start, last.span.end));
        let end = calls.iter().map(|call| timeline.end_of(timeline.last_op(call))).fold(last.span.end, i64::max);
        Ok(Self {
            span: Span::new(first.span.start, end),
            calls,
            closing: Some(Closing { process: timeline.threads[last.thread].process, time: last.span.end }),
            kind: WindowKind::Range,
            steps: 0..0,
            label: format!("NVTX range \"{name}\"{repeats}"),
            range: Some(name.to_owned()),
        })
    }

    pub(crate) fn length(&self) -> i64 {
        self.span.length()
    }

    /// Whether it was chosen within the steady steps, and has too few of them to show what recurs, or to be worth a
    /// warning.
    pub(crate) fn cuts_short(&self, found: &Loop) -> bool {
        let is_within = found.span_of(found.steady()).overlap(self.span) == self.length();
        let is_under_the_floor = worth_a_warning(self.length()) == MS && self.steps.len() < found.steady().len();
        is_within && (is_under_the_floor || self.steps.len() < REPEATED.min(found.steady().len()))
    }

    /// Whether any of the work that runs in it can be replayed.
    pub(crate) fn has_work(&self, timeline: &Timeline) -> bool {
        timeline.ops_in(self.span).any(|op| timeline.ops[op].call.is_some())
    }

    pub(crate) fn facts(&self, timeline: &Timeline) -> WindowFacts {
        let is_whole = timeline.capture.part.is_none_or(|(_, to)| to >= timeline.capture.end);
        let reaches_end = is_whole && all_work(timeline).is_some_and(|work| work.end <= self.span.end);
        let (label, range) = (self.label.clone(), self.range.clone());
        WindowFacts { from_ns: self.span.start, to_ns: self.span.end, label, kind: self.kind, range, reaches_end }
    }
}
