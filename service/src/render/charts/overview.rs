//! The whole window: each lane's activity as recorded and as predicted, and GPU busy against SM fill.

use plotters::style::text_anchor::HPos;
use plotters::style::{RGBColor, WHITE};
use unstall_analysis::Report;
use unstall_analysis::report::{Activity, Finding};
use unstall_analysis::units::time;

use super::{AXIS, HEADING, LANE_HEIGHT, LANE_STEP, LEFT, LEGEND, RIGHT, SMALL, Scale, heading, lane, legend};
use crate::render::canvas::{ALARM, BUSY, CALL, COPY, Canvas, Font, Hover, INK, KERNEL, LANE, WAIT};

const MARKERS: f64 = 22.0;
const USAGE_PLOT: f64 = 90.0;
pub const USAGE_HEIGHT: f64 = 8.0 + USAGE_PLOT + AXIS + LEGEND;
/// The least height of a slice in which anything happened.
const VISIBLE: f64 = 1.5;

fn scale(report: &Report) -> Scale {
    Scale { from: report.window.from_ns, to: report.window.to_ns }
}

/// Percentages of equal slices, as a stepped area that stands on `bottom`.
fn area(canvas: &mut dyn Canvas, bottom: f64, height: f64, values: &[u8], colour: RGBColor) {
    let x = |slice: usize| LEFT + (RIGHT - LEFT) * slice as f64 / values.len() as f64;
    let mut first = 0;
    for run in values.chunk_by(|a, b| (*a == 0) == (*b == 0)) {
        let (mut points, mut slice) = (vec![(x(first), bottom)], first);
        for level in run.chunk_by(|a, b| a == b) {
            let y = bottom - (height * f64::from(level[0].min(100)) / 100.0).max(VISIBLE);
            points.extend([(x(slice), y), (x(slice + level.len()), y)]);
            slice += level.len();
        }
        points.push((x(slice), bottom));
        if run[0] > 0 {
            canvas.polygon(&points, colour);
        }
        first = slice;
    }
}

fn mean(values: &[u8]) -> usize {
    values.iter().map(|&value| usize::from(value)).sum::<usize>() / values.len().max(1)
}

fn lanes(canvas: &mut dyn Canvas, top: f64, report: &Report, activities: &[Activity]) -> f64 {
    for (row, (each, activity)) in report.overview.lanes.iter().zip(activities).enumerate() {
        let top = top + LANE_STEP * row as f64;
        let (working, other, names) =
            if each.is_gpu { (KERNEL, COPY, ["kernels", "copies"]) } else { (CALL, WAIT, ["in calls", "blocked"]) };
        let both: Vec<u8> = activity.working.iter().zip(&activity.other).map(|(a, b)| a.saturating_add(*b)).collect();
        lane(canvas, top, each);
        if activity.other.iter().any(|&value| value > 0) {
            area(canvas, top + LANE_HEIGHT, LANE_HEIGHT, &both, other);
        }
        area(canvas, top + LANE_HEIGHT, LANE_HEIGHT, &activity.working, working);
        let text = format!(
            "{}: {} about {}%, {} about {}%",
            each.label,
            names[0],
            mean(&activity.working),
            names[1],
            mean(&activity.other)
        );
        canvas.hover(Hover { from: (0.0, top), to: (RIGHT, top + LANE_HEIGHT), text, link: None });
    }
    top + LANE_STEP * activities.len() as f64 + 4.0
}

/// The errors and warnings that have an excerpt, each with its number.
fn marked(report: &Report) -> impl Iterator<Item = (usize, &Finding, i64)> {
    (1..).zip(report.alarms()).filter_map(|(number, finding)| {
        Some((number, finding, finding.since_ns.or(finding.excerpt.as_ref().map(|excerpt| excerpt.from_ns))?))
    })
}

pub fn height(report: &Report) -> f64 {
    let halves = if report.overview.predicted.is_empty() { 1.0 } else { 2.0 };
    let markers = if marked(report).next().is_some() { MARKERS } else { 0.0 };
    halves * (HEADING + LANE_STEP * report.overview.lanes.len() as f64 + 4.0) + markers + AXIS + LEGEND
}

pub fn draw(canvas: &mut dyn Canvas, mut top: f64, report: &Report) {
    let scale = scale(report);
    heading(canvas, top, &format!("Recorded: {}", time(report.window_ns())));
    top += HEADING;
    if marked(report).next().is_some() {
        canvas.text((LEFT - 8.0, top + 9.0), "findings' examples", SMALL.aligned(HPos::Right));
        let mut markers: Vec<_> = marked(report).collect();
        markers.sort_by_key(|&(.., at)| at);
        let (mut free, count) = (LEFT, markers.len());
        for (place, (number, finding, at)) in markers.into_iter().enumerate() {
            let left = scale.x(at).min(RIGHT - 20.0 * (count - place) as f64).max(free);
            canvas.rectangle((left, top), (left + 18.0, top + 18.0), ALARM);
            canvas.text(
                (left + 9.0, top + 9.0),
                &number.to_string(),
                Font::new(14.0, WHITE).bold().aligned(HPos::Center),
            );
            canvas.hover(Hover {
                from: (left, top),
                to: (left + 18.0, top + 18.0),
                text: finding.title.clone(),
                link: Some(format!("#finding-{number}")),
            });
            free = left + 20.0;
        }
        top += MARKERS;
    }
    top = lanes(canvas, top, report, &report.overview.recorded);
    if let Some(predicted) = report.predicted_ns().filter(|_| !report.overview.predicted.is_empty()) {
        heading(canvas, top, &format!("Predicted with all fixes: {}", time(predicted)));
        let (first, x) = (top + HEADING, scale.x(report.window.from_ns + predicted));
        top = lanes(canvas, first, report, &report.overview.predicted);
        canvas.line(&[(x, first), (x, top - 8.0)], INK, 1.0);
    }
    scale.axis(canvas, top - 2.0);
    legend(
        canvas,
        top + AXIS,
        &[(CALL, "in CUDA calls"), (WAIT, "blocked"), (KERNEL, "kernels"), (COPY, "copies and memsets")],
    );
}

pub fn usage(canvas: &mut dyn Canvas, report: &Report) {
    const HOVERS: usize = 30;
    let (top, bottom, gpu) = (8.0, 8.0 + USAGE_PLOT, &report.gpu);
    canvas.rectangle((LEFT, top), (RIGHT, bottom), LANE);
    area(canvas, bottom, USAGE_PLOT, &gpu.busy_series, BUSY);
    area(canvas, bottom, USAGE_PLOT, &gpu.fill_series, KERNEL);
    for (y, label) in [(top, "100%"), ((top + bottom) / 2.0, "50%"), (bottom, "0%")] {
        canvas.text((LEFT - 8.0, y), label, SMALL.aligned(HPos::Right));
    }
    let part = |series: &[u8], at: usize| mean(&series[series.len() * at / HOVERS..series.len() * (at + 1) / HOVERS]);
    for at in 0..HOVERS {
        let x = |at: usize| LEFT + (RIGHT - LEFT) * at as f64 / HOVERS as f64;
        let fill = gpu.sm_fill.map_or(String::new(), |_| format!(", SMs {}% full", part(&gpu.fill_series, at)));
        canvas.hover(Hover {
            from: (x(at), top),
            to: (x(at + 1), bottom),
            text: format!("busy {}%{fill}", part(&gpu.busy_series, at)),
            link: None,
        });
    }
    scale(report).axis(canvas, bottom + 2.0);
    let entries =
        [(BUSY, "GPU busy: something runs (this is \"utilization\")"), (KERNEL, "SM fill: block slots in use")];
    legend(canvas, bottom + AXIS + 2.0, &entries[..1 + usize::from(gpu.sm_fill.is_some())]);
}
