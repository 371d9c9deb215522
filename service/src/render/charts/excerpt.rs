//! One occurrence of a finding: host threads above GPU streams, and under them the same with the fix.

use plotters::style::{BLACK, RGBColor, WHITE};
use unstall_analysis::report::{Bar, BarKind, Excerpt, Finding};
use unstall_analysis::units::time;

use super::{AXIS, HEADING, LANE_HEIGHT, LANE_STEP, LEGEND, RIGHT, Scale, heading, lane, legend};
use crate::render::canvas::{ALARM, CALL, COPY, Canvas, Font, Hover, INK, KERNEL, LANE, Point, QUEUED, WAIT};

const KINDS: [(BarKind, RGBColor, RGBColor, &str); 6] = [
    (BarKind::Call, CALL, BLACK, "CUDA call"),
    (BarKind::Wait, WAIT, BLACK, "blocked call"),
    (BarKind::Kernel, KERNEL, WHITE, "kernel"),
    (BarKind::Copy, COPY, BLACK, "copy or memset"),
    (BarKind::Unfinished, ALARM, WHITE, "not ended when the capture was"),
    (BarKind::Queued, QUEUED, BLACK, "never started"),
];

/// The lanes that have bars.
fn used(excerpt: &Excerpt, bars: &[Bar]) -> Vec<usize> {
    (0..excerpt.lanes.len()).filter(|&lane| bars.iter().any(|bar| bar.lane == lane)).collect()
}

fn halves(excerpt: &Excerpt) -> impl Iterator<Item = &[Bar]> {
    [excerpt.recorded.as_slice(), &excerpt.replayed].into_iter().filter(|bars| !bars.is_empty())
}

pub fn height(excerpt: &Excerpt) -> f64 {
    halves(excerpt).map(|bars| HEADING + LANE_STEP * used(excerpt, bars).len() as f64 + 4.0).sum::<f64>()
        + AXIS
        + LEGEND
}

fn bar(canvas: &mut dyn Canvas, scale: Scale, top: f64, bar: &Bar) {
    let (_, colour, ink, _) = KINDS.into_iter().find(|(kind, ..)| *kind == bar.kind).unwrap_or(KINDS[0]);
    let (left, bottom) = (scale.x(bar.start_ns), top + LANE_HEIGHT);
    let right = scale.x(bar.end_ns).max(left + 1.0);
    let is_open = matches!(bar.kind, BarKind::Unfinished | BarKind::Queued);
    if is_open {
        canvas.polygon(
            &[(left, top), (RIGHT, top), (RIGHT + 11.0, top + LANE_HEIGHT / 2.0), (RIGHT, bottom), (left, bottom)],
            colour,
        );
    } else {
        canvas.rectangle((left, top), (right, bottom), colour);
        if right - left > 5.0 {
            canvas.rectangle((right - 0.7, top), (right, bottom), LANE);
        }
    }
    if bar.marked && !is_open {
        canvas.rectangle((left.min(right - 3.0), bottom - 1.0), (right, bottom + 2.5), ALARM);
    }
    let length = time(bar.end_ns - bar.start_ns);
    let label = match bar.count {
        _ if is_open => format!("{}: {length}, to the end of the capture", bar.label),
        0 | 1 => bar.label.clone(),
        count => format!("{} and {} more", bar.label, count - 1),
    };
    let font = Font::new(13.5, ink);
    if right - left > 44.0 {
        canvas.text((left + 5.0, top + LANE_HEIGHT / 2.0), &font.fit(&label, right - left - 9.0), font);
    }
    let text = if is_open { label } else { format!("{label}: {length}, at {}", time(bar.start_ns)) };
    canvas.hover(Hover { from: (left - 1.0, top), to: (right + 1.0, bottom), text, link: None });
}

/// From a dot on what waited, along the gap beside its lane, to what it waited for.
fn arrow(canvas: &mut dyn Canvas, (from_x, from_top): Point, (to_x, to_top): Point) {
    let is_down = to_top > from_top;
    let (start, tip, back) = if is_down {
        (from_top + LANE_HEIGHT - 4.0, to_top + 9.0, -9.0)
    } else {
        (from_top + 4.0, to_top + LANE_HEIGHT - 9.0, 9.0)
    };
    let (along, to_x) = (if is_down { to_top - 2.0 } else { to_top + LANE_HEIGHT + 2.0 }, to_x - 5.0);
    canvas.rectangle((from_x - 2.5, start - 2.5), (from_x + 2.5, start + 2.5), INK);
    canvas.line(&[(from_x, start), (from_x, along)], INK, 1.4);
    canvas.line(&[(from_x, along), (to_x, along)], INK, 1.4);
    canvas.polygon(&[(to_x - 5.0, tip + back * 1.2), (to_x + 5.0, tip + back * 1.2), (to_x, tip)], INK);
}

pub fn draw(canvas: &mut dyn Canvas, mut top: f64, finding: &Finding, excerpt: &Excerpt) {
    let scale = Scale { from: excerpt.from_ns, to: excerpt.to_ns };
    let fixed = finding.masked_by.as_ref().map_or("The same, replayed with the fix".to_owned(), |mask| {
        format!("The same, replayed with this and {} fixed", mask.rule)
    });
    for (half, bars) in halves(excerpt).enumerate() {
        heading(
            canvas,
            top,
            &if half == 0 { format!("Recorded, from {}", time(excerpt.from_ns)) } else { fixed.clone() },
        );
        let lanes = used(excerpt, bars);
        let top_of = |lane: usize| {
            lanes.iter().position(|&shown| shown == lane).map(|row| top + HEADING + LANE_STEP * row as f64)
        };
        for (&at, lane_top) in lanes.iter().filter_map(|at| Some((at, top_of(*at)?))) {
            lane(canvas, lane_top, &excerpt.lanes[at]);
            bars.iter().filter(|each| each.lane == at).for_each(|each| bar(canvas, scale, lane_top, each));
        }
        if let Some([from, to]) = excerpt.arrow.filter(|_| half == 0)
            && let Some((from_top, to_top)) = top_of(from.lane).zip(top_of(to.lane))
        {
            arrow(canvas, (scale.x(from.at_ns), from_top), (scale.x(to.at_ns), to_top));
        }
        top += HEADING + LANE_STEP * lanes.len() as f64 + 4.0;
    }
    scale.axis(canvas, top - 2.0);
    let bars = || halves(excerpt).flatten();
    let mut entries: Vec<_> = KINDS
        .into_iter()
        .filter(|(kind, ..)| bars().any(|bar| bar.kind == *kind))
        .map(|(_, colour, _, text)| (colour, text))
        .collect();
    let underlined =
        if excerpt.arrow.is_some() { "underlined: at fault; arrow: waits for" } else { "underlined: at fault" };
    entries.extend(
        bars()
            .any(|bar| bar.marked && bar.kind != BarKind::Unfinished && finding.since_ns.is_none())
            .then_some((ALARM, underlined)),
    );
    legend(canvas, top + AXIS, &entries);
}
