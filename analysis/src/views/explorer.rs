//! The timeline that a report's page lets one explore: all of it as density, and chosen stretches bar by bar.

mod lanes;
mod rows;
mod stretch;

use serde::Serialize;

use crate::base::Span;
use crate::ranking::{Ranked, Ranking, Scope};
use crate::report::{BarKind, Finding, Gain, Report, Status};
use crate::steps::all_work;
use crate::summary::preview::{Preview, whole_steps};
use crate::timeline::Timeline;
use lanes::Lanes;
use rows::{Rows, Sweep};
use stretch::Packer;

pub use lanes::Lane;
pub use stretch::{Stretch, bar_name};

/// The bars that a page holds, at about 30 bytes each. A trace with half as many is there whole.
const BARS: usize = 56_000;
/// And so many more of steps with a fix.
const REPLAYED_BARS: usize = 26_000;
const EXAMPLES: usize = 16;
const STEPS: usize = 300;
/// A tile has this many bars, or more if there would be too many tiles.
const TILE_BARS: usize = 20_000;
const TILES: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Times {
    pub from_ns: i64,
    pub to_ns: i64,
}

impl From<Span> for Times {
    fn from(span: Span) -> Self {
        Self { from_ns: span.start, to_ns: span.end }
    }
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Step {
    pub number: usize,
    #[serde(flatten)]
    pub times: Times,
}

#[derive(Clone, Debug, Serialize)]
pub struct Example {
    /// The finding's place in the report, from 1.
    pub finding: usize,
    pub title: String,
    pub recorded: Stretch,
    /// The other fix that the replay includes, as this one saves nothing alone.
    pub mask: Option<String>,
    /// The recorded stretch with the fix, and then as many single steps as there is room for.
    pub fixed: Vec<Fixed>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Fixed {
    /// Its times are those of the recording.
    #[serde(flatten)]
    pub stretch: Stretch,
    pub gain: Gain,
    #[serde(skip)]
    steps_overlap: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct Explorer {
    #[serde(flatten)]
    pub times: Times,
    pub window: Times,
    pub lanes: Vec<Lane>,
    /// Of a long loop, the longest of each few steps.
    pub steps: Vec<Step>,
    /// How many steps each of those stands for.
    pub steps_a_bar: usize,
    pub typical: Option<Step>,
    pub slowest: Option<Step>,
    /// The instants that cut it into stretches of a size that a server can send.
    pub tiles: Vec<i64>,
    pub stretches: Vec<Stretch>,
    pub examples: Vec<Example>,
}

/// A stretch that the page should hold, and the instant to keep if it must be cut short.
struct Wish<'a> {
    span: Span,
    focus: i64,
    finding: Option<(usize, &'a Finding, Option<&'a Ranked>)>,
}

fn example_wishes<'a>(scope: &Scope, ranking: Option<&'a Ranking>, report: &'a Report) -> Vec<Wish<'a>> {
    let mut unused: Vec<&Ranked> = ranking.iter().flat_map(|ranking| &ranking.findings).collect();
    let wish = |(number, finding): (usize, &'a Finding)| {
        let is_it = |found: &&Ranked| {
            (found.rule.id, &found.words.title, found.saving, found.diagnosis.count as u64)
                == (&finding.rule, &finding.title, finding.saving_ns, finding.count)
        };
        let ranked = unused.iter().position(is_it).map(|at| unused.remove(at));
        let example = ranked.and_then(|found| found.diagnosis.example.as_ref());
        let drawn = finding.excerpt.as_ref().map(|cut| Span::new(cut.from_ns, cut.to_ns));
        let stretch = example.map(|example| whole_steps(scope, example.stretch).unwrap_or(example.stretch));
        let span = drawn.or(stretch).filter(|span| span.length() > 0)?;
        let call = example.and_then(|example| example.call);
        let focus = span.nearest(call.map_or(span.start, |call| scope.timeline.calls[call].span.start));
        Some(Wish { span, focus, finding: Some((number, finding, ranked)) })
    };
    (1..).zip(&report.findings).filter_map(wish).take(EXAMPLES).collect()
}

/// Shortens the stretches until they fit. Each gets an equal share of what the smaller ones leave.
fn ration(timeline: &Timeline, wishes: &mut [Wish]) {
    // An example is held twice: as recorded, and with its fix.
    let cost = |wish: &Wish| rows::count(timeline, wish.span) * (1 + usize::from(wish.finding.is_some()));
    let mut by_cost: Vec<&mut Wish> = wishes.iter_mut().collect();
    by_cost.sort_by_cached_key(|wish| cost(wish));
    let (mut left, count) = (BARS, by_cost.len());
    for (served, wish) in by_cost.into_iter().enumerate() {
        while cost(wish) > left / (count - served) && wish.span.length() > 8 {
            let nearer = |time: i64| wish.focus + (time - wish.focus) / 8 * 7;
            wish.span = Span::new(nearer(wish.span.start), nearer(wish.span.end));
        }
        left = left.saturating_sub(cost(wish));
    }
}

fn fixed(scope: &Scope, lanes: &mut Lanes, ranked: &Ranked, span: Span) -> Fixed {
    let edits = ranked.edits_with_mask();
    let preview = Preview::of(scope, span, &edits);
    let stretch = Packer::new(scope, lanes, span).replayed(&preview, Some(&ranked.diagnosis.claim), &edits);
    Fixed { stretch, gain: preview.gain, steps_overlap: preview.steps_overlap }
}

fn example<'a>(
    scope: &Scope,
    lanes: &mut Lanes,
    report: &Report,
    wish: &Wish<'a>,
) -> Option<(Example, Option<&'a Ranked>)> {
    let (number, finding, ranked) = wish.finding?;
    let blamed = ranked.map(|found| &found.diagnosis.claim);
    let mut recorded = Packer::new(scope, lanes, wish.span).recorded(&Rows::of(scope, wish.span), blamed);
    if let Some(cut) = &finding.excerpt {
        let open = cut.recorded.iter().filter(|bar| matches!(bar.kind, BarKind::Unfinished | BarKind::Queued));
        open.for_each(|bar| recorded.add_open(lanes.named(&cut.lanes[bar.lane]), bar));
    }
    let fix = ranked.filter(|found| !found.edits_with_mask().is_empty() && report.verdict.status != Status::Hung);
    let example = Example {
        finding: number,
        title: finding.title.clone(),
        recorded,
        mask: finding.masked_by.as_ref().map(|mask| mask.rule.clone()),
        fixed: fix.map(|found| fixed(scope, lanes, found, wish.span)).into_iter().collect(),
    };
    Some((example, fix))
}

/// Replays the typical and the slowest step with each fix, and then the other steps with the first fix, the second...
fn replay_steps(scope: &Scope, lanes: &mut Lanes, examples: &mut [(Example, Option<&Ranked>)], steps: [&[Step]; 2]) {
    let mut left = REPLAYED_BARS;
    for steps in steps {
        for (example, found) in examples.iter_mut().filter_map(|(example, fix)| Some((example, (*fix)?))) {
            for step in steps {
                let span = Span::new(step.times.from_ns, step.times.to_ns);
                let is_new = example.fixed.iter().all(|known| known.stretch.times != step.times);
                if is_new && !example.fixed[0].steps_overlap && rows::count(&scope.timeline, span) < left {
                    let step = fixed(scope, lanes, found, span);
                    left = left.saturating_sub(step.stretch.weight());
                    example.fixed.extend(Some(step).filter(|step| !step.steps_overlap));
                }
            }
        }
    }
}

/// All that was read, the window, and a hang up to the capture's end.
fn extent(scope: &Scope, report: &Report) -> Span {
    let timeline = &*scope.timeline;
    let calls = timeline.calls.first().zip(scope.model.reach.last_end());
    let spans = calls.map(|(first, end)| Span::new(first.span.start, end)).into_iter().chain(all_work(timeline));
    let widen = |all: Span, span: Span| Span::new(all.start.min(span.start), all.end.max(span.end));
    let all = spans.fold(scope.window.span, widen);
    match timeline.capture.part {
        _ if report.verdict.status == Status::Hung => widen(all, Span::new(all.start, timeline.capture.end)),
        Some(_) => scope.window.span,
        None => all,
    }
}

pub(crate) fn build(scope: &Scope, ranking: Option<&Ranking>, report: &Report) -> Explorer {
    let (timeline, extent) = (&*scope.timeline, extent(scope, report));
    let of_window = scope.steps.iter().flat_map(|found| scope.window.steps.clone().map(|at| (at, found.span(at))));
    let mut steps: Vec<(usize, Span)> = of_window.collect();
    let step = |&(number, span): &(usize, Span)| Step { number, times: span.into() };
    let steps_a_bar = steps.len().div_ceil(STEPS).max(1);
    let chunks = steps.chunks(steps_a_bar);
    let charted: Vec<Step> =
        chunks.filter_map(|few| few.iter().max_by_key(|(_, span)| span.length())).map(step).collect();
    steps.sort_by_key(|(_, span)| span.length());
    let (typical, slowest) = (steps.get(steps.len() / 2), steps.last());

    let is_small = |span: &Span| rows::count(timeline, *span) <= BARS / 2;
    let spans = match ([extent, scope.window.span].into_iter().find(is_small), typical.zip(slowest)) {
        (None, Some((typical, slowest))) => vec![typical.1, slowest.1],
        (small, _) => vec![small.unwrap_or(scope.window.span)],
    };
    let mut wishes: Vec<Wish> = spans.into_iter().map(|span| Wish { span, focus: span.start, finding: None }).collect();
    wishes.extend(example_wishes(scope, ranking, report));
    ration(timeline, &mut wishes);

    let mut lanes = Lanes::new(timeline);
    lanes.measure(timeline, extent);
    let plain = wishes
        .iter()
        .filter(|wish| wish.finding.is_none())
        .map(|wish| Packer::new(scope, &mut lanes, wish.span).recorded(&Rows::of(scope, wish.span), None));
    let mut stretches: Vec<Stretch> = plain.collect();
    // The long ranges give the density its bearings. Their stretch has no length, as it holds nothing else.
    let outline = Packer::new(scope, &mut lanes, Span::new(extent.start, extent.start));
    stretches.push(outline.recorded(&rows::long_ranges(timeline, extent), None));
    let mut examples: Vec<_> = wishes.iter().filter_map(|wish| example(scope, &mut lanes, report, wish)).collect();
    let chosen: Vec<Step> = typical.into_iter().chain(slowest).map(step).collect();
    replay_steps(scope, &mut lanes, &mut examples, [&chosen, &charted]);
    Explorer {
        times: extent.into(),
        window: scope.window.span.into(),
        lanes: lanes.list,
        steps: charted,
        steps_a_bar,
        typical: typical.map(step),
        slowest: slowest.map(step),
        tiles: rows::cuts(timeline, extent, TILE_BARS.max(rows::count(timeline, extent) / TILES + 1)),
        stretches,
        examples: examples.into_iter().map(|(example, _)| example).collect(),
    }
}

pub(crate) fn tiles<'a>(scope: &'a Scope, cuts: &'a [i64]) -> impl Iterator<Item = Stretch> + 'a {
    let (mut lanes, mut sweep) = (Lanes::new(&scope.timeline), Sweep::new(&scope.timeline));
    let spans = cuts.windows(2).map(|ends| Span::new(ends[0], ends[1]));
    spans.map(move |span| Packer::new(scope, &mut lanes, span).recorded(&sweep.advance(span), None))
}
