//! Where the window's time goes, by phase of a training step, by operator and by module.

use std::collections::BTreeMap;

use crate::base::{ById, RangeNameId, Span};
use crate::libraries::{Layer, Phase, is_autograd, layer_of};
use crate::ranking::Scope;
use crate::report::{PartRow, Parts};
use crate::timeline::{Range, Timeline};

const ROWS: usize = 40;

/// What a thread is in. The operator is the outermost, and the module the innermost.
#[derive(Clone, Copy, Default, PartialEq)]
struct Within {
    phase: Option<Phase>,
    operator: Option<RangeNameId>,
    module: Option<RangeNameId>,
}

#[derive(Clone, Copy, Default)]
struct Times {
    gpu: i64,
    host: i64,
}

struct Tally {
    window: Span,
    /// What each range's name says by itself.
    meanings: ById<RangeNameId, Within>,
    by_phase: BTreeMap<Option<Phase>, Times>,
    by_name: ById<RangeNameId, Times>,
    /// The phase of the last outermost range, and its end.
    last: (Option<Phase>, i64),
}

fn meaning(name: RangeNameId, timeline: &Timeline) -> Within {
    let layer = layer_of(&timeline.range_names[name]).map(|(layer, _)| layer);
    let phase = Phase::of(&timeline.range_names[name].text);
    let is = |wanted: Layer| Some(name).filter(|_| layer == Some(wanted));
    Within { phase, operator: is(Layer::Operator), module: is(Layer::Module).filter(|_| phase.is_none()) }
}

impl Tally {
    fn add(&mut self, within: Within, gpu: i64, host: i64) {
        let add = |times: &mut Times| (times.gpu, times.host) = (times.gpu + gpu, times.host + host);
        add(self.by_phase.entry(within.phase).or_default());
        within.operator.into_iter().chain(within.module).for_each(|name| add(&mut self.by_name[name]));
    }

    /// A range's time is its own, and no longer that of the range round it.
    fn enter(&mut self, range: Range, open: &mut Vec<(i64, Within)>) {
        while open.pop_if(|(end, _)| *end <= range.span.start).is_some() {}
        let (own, outer) = (self.meanings[range.name], open.last().copied());
        let around = outer.map(|(_, within)| within).unwrap_or_default();
        let is_model = own.operator.or(own.module).is_some();
        let within = Within {
            phase: own.phase.or(around.phase).or(is_model.then_some(Phase::Forward)),
            operator: around.operator.or(own.operator),
            module: own.module.or(around.module),
        };
        if within == around {
            return;
        }
        let span = Span::new(range.span.start, outer.map_or(range.span.end, |(end, _)| end.min(range.span.end)));
        self.add(within, 0, span.overlap(self.window));
        if outer.is_some() {
            self.add(around, 0, -span.overlap(self.window));
        } else {
            // Python runs between two operators of one phase.
            let (phase, since) = std::mem::replace(&mut self.last, (within.phase, span.end));
            if phase == within.phase && since < span.start {
                self.add(Within { phase, ..Within::default() }, 0, Span::new(since, span.start).overlap(self.window));
            }
        }
        open.push((span.end, within));
    }
}

fn rows(named: impl Iterator<Item = (String, Times)>) -> Vec<PartRow> {
    let mut by_name = BTreeMap::<String, Times>::new();
    for (name, times) in named.filter(|(_, times)| times.gpu > 0 || times.host > 0) {
        let sum = by_name.entry(name).or_default();
        (sum.gpu, sum.host) = (sum.gpu + times.gpu, sum.host + times.host);
    }
    let row = |(name, times): (String, Times)| PartRow { name, gpu_ns: times.gpu, host_ns: times.host };
    let mut rows: Vec<PartRow> = by_name.into_iter().map(row).collect();
    rows.sort_by_key(|row| -row.gpu_ns.max(row.host_ns));
    rows.truncate(ROWS);
    rows
}

/// None if the trace has no ranges that tell.
pub(super) fn describe(scope: &Scope) -> Option<Parts> {
    let (timeline, window) = (&*scope.timeline, scope.window.span);
    let meanings: ById<RangeNameId, Within> =
        timeline.range_names.ids().iter().map(|name| meaning(name, timeline)).collect();
    meanings.iter().find(|&&meaning| meaning != Within::default())?;
    let by_name = timeline.range_names.each_with(Times::default());
    // A host that runs ahead has issued a step's work before the window begins.
    let first = scope.window.calls.iter().next().map_or(window.start, |call| timeline.calls[call].span.start);
    let window = Span { start: first.min(window.start), ..window };
    let mut tally = Tally { window, meanings, by_phase: BTreeMap::new(), by_name, last: (None, 0) };
    let (mut open, mut ranges) = (timeline.threads.each_with(Vec::new()), timeline.ranges().peekable());
    let mut gpu_times = timeline.calls.each_with(0);
    for row in scope.account.rows.iter().filter(|row| !row.cause.is_idle()) {
        scope.account.call(row).into_iter().for_each(|call| gpu_times[call] += scope.account.mean(row.span.length()));
    }
    for (call, &gpu) in timeline.calls.iter().zip(gpu_times.iter()).filter(|&(_, &gpu)| gpu > 0) {
        while let Some(range) = ranges.next_if(|range| range.span.start <= call.span.start) {
            tally.enter(range, &mut open[range.thread]);
        }
        let within = open[call.thread].iter().rfind(|(end, _)| *end > call.span.start);
        let phase = is_autograd(&timeline.threads[call.thread].name).then_some(Phase::Backward);
        tally.add(within.map_or(Within { phase, ..Within::default() }, |&(_, within)| within), gpu, 0);
    }
    ranges.for_each(|range| tally.enter(range, &mut open[range.thread]));

    let of = |pick: fn(&Within) -> Option<RangeNameId>| {
        let label = |name: RangeNameId| Some((layer_of(&timeline.range_names[name])?.1, tally.by_name[name]));
        rows(tally.meanings.iter().filter_map(pick).filter_map(label))
    };
    let phase = |(phase, times): (&Option<Phase>, &Times)| PartRow {
        name: phase.map_or("other", Phase::name).to_owned(),
        gpu_ns: times.gpu,
        host_ns: times.host,
    };
    let mut phases: Vec<PartRow> =
        tally.by_phase.iter().map(phase).filter(|row| row.gpu_ns + row.host_ns > 0).collect();
    phases.sort_by_key(|row| row.name == "other");
    Some(Parts { phases, operators: of(|within| within.operator), modules: of(|within| within.module) })
}

#[cfg(test)]
mod tests {
    use crate::base::US;
    use crate::testing::rounds;

    /// A launch takes the host 10. The window begins with the first kernel, after the first launch.
    #[test]
    fn time_goes_to_the_phase_and_to_the_outermost_operator() {
        let report = rounds(4, |t, _| {
            t.range("aten::linear", |t| t.range("aten::addmm", |t| t.launch("gemm", 100)).host(200));
            t.range("Optimizer.step#SGD.step", |t| t.range("aten::add_", |t| t.launch("add", 30)).host(50))
        })
        .report();
        let parts = report.parts.unwrap();
        let rows = [parts.phases, parts.operators].concat();
        let rows: Vec<_> = rows.iter().map(|row| (&*row.name, row.gpu_ns / US, (row.host_ns + US / 2) / US)).collect();
        assert_eq!(
            rows,
            [("forward", 400, 840), ("optimizer", 120, 220), ("aten::linear", 400, 840), ("aten::add_", 120, 40)]
        );
    }
}
