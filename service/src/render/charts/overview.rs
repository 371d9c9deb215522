//! The whole window: each lane's activity as recorded and as predicted, and GPU busy against SM fill.

use plotters::style::text_anchor::HPos;
use plotters::style::{RGBColor, WHITE};
use unstall_analysis::Report;
use unstall_analysis::report::{Activity, Finding};
use unstall_analysis::units::{share, time};

use super::{LANE_HEIGHT, SMALL, Scale, heading, lane, legend, numbered};
use crate::render::canvas::{ALARM, BUSY, CALL, COPY, Canvas, Font, Frame, Hover, INK, KERNEL, LANE, WAIT};

const MARKERS: f64 = 22.0;
const USAGE_PLOT: f64 = 90.0;
/// The least height of a slice in which anything happened.
const VISIBLE: f64 = 1.5;

fn scale(frame: Frame, report: &Report) -> Scale {
    Scale { frame, from: report.window.from_ns, to: report.window.to_ns }
}

/// Percentages of equal slices, as a stepped area that stands on `bottom`.
fn area(canvas: &mut dyn Canvas, frame: Frame, bottom: f64, height: f64, values: &[u8], colour: RGBColor) {
    let x = |slice: usize| frame.left + (frame.right - frame.left) * slice as f64 / values.len() as f64;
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

/// `length` is the part of the window that the run takes.
fn lanes(
    canvas: &mut dyn Canvas,
    frame: Frame,
    mut y: f64,
    report: &Report,
    activities: &[Activity],
    length: i64,
) -> f64 {
    let used = |series: &[u8]| {
        let slices = (series.len() as f64 * share(length, report.window_ns())).round() as usize;
        mean(&series[..slices.max(1).min(series.len())])
    };
    for (each, activity) in report.overview.lanes.iter().zip(activities) {
        let (working, other, names) =
            if each.is_gpu { (KERNEL, COPY, ["kernels", "copies"]) } else { (CALL, WAIT, ["in calls", "blocked"]) };
        let both: Vec<u8> = activity.working.iter().zip(&activity.other).map(|(a, b)| a.saturating_add(*b)).collect();
        let top = lane(canvas, frame, &mut y, &each.label, each.is_gpu);
        if activity.other.iter().any(|&value| value > 0) {
            area(canvas, frame, top + LANE_HEIGHT, LANE_HEIGHT, &both, other);
        }
        area(canvas, frame, top + LANE_HEIGHT, LANE_HEIGHT, &activity.working, working);
        let text = format!(
            "{}: {} about {}%, {} about {}%",
            each.label,
            names[0],
            used(&activity.working),
            names[1],
            used(&activity.other)
        );
        canvas.hover(Hover { from: (0.0, top), to: (frame.right, top + LANE_HEIGHT), text, link: None });
    }
    y + 4.0
}

/// The errors and warnings that have an excerpt, each with its number.
fn marked(report: &Report) -> impl Iterator<Item = (usize, &Finding, i64)> {
    (1..).zip(report.alarms()).filter_map(|(number, finding)| {
        Some((number, finding, finding.since_ns.or(finding.excerpt.as_ref().map(|excerpt| excerpt.from_ns))?))
    })
}

pub fn draw(canvas: &mut dyn Canvas, frame: Frame, mut top: f64, report: &Report) -> f64 {
    let scale = scale(frame, report);
    top = heading(canvas, frame, top, &format!("Recorded: {}", time(report.window_ns())));
    if marked(report).next().is_some() {
        if !frame.is_narrow {
            canvas.text((frame.left - 8.0, top + 9.0), "findings' examples", SMALL.aligned(HPos::Right));
        }
        let mut markers: Vec<_> = marked(report).collect();
        markers.sort_by_key(|&(.., at)| at);
        let (mut free, count) = (frame.left, markers.len());
        for (place, (number, finding, at)) in markers.into_iter().enumerate() {
            let left = scale.x(at).min(frame.right - 20.0 * (count - place) as f64).max(free);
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
    top = lanes(canvas, frame, top, report, &report.overview.recorded, report.window_ns());
    if report.combined_saving_ns > 0 && !report.overview.predicted.is_empty() {
        let predicted = report.run_ns() - report.combined_saving_ns;
        let first = heading(canvas, frame, top, &format!("Predicted with all fixes: {}", time(predicted)));
        let x = scale.x(report.window.from_ns + predicted);
        top = lanes(canvas, frame, first, report, &report.overview.predicted, predicted);
        canvas.line(&[(x, first), (x, top - 8.0)], INK, 1.0);
    }
    top = scale.axis(canvas, top - 2.0);
    let entries = [(CALL, "in CUDA calls"), (WAIT, "blocked"), (KERNEL, "kernels"), (COPY, "copies and memsets")];
    legend(canvas, frame, top, &entries)
}

pub fn usage(canvas: &mut dyn Canvas, frame: Frame, report: &Report) -> f64 {
    const HOVERS: usize = 30;
    let frame = if frame.is_narrow { numbered(frame) } else { frame };
    let (top, bottom, gpu) = (8.0, 8.0 + USAGE_PLOT, &report.gpu);
    canvas.rectangle((frame.left, top), (frame.right, bottom), LANE);
    area(canvas, frame, bottom, USAGE_PLOT, &gpu.busy_series, BUSY);
    area(canvas, frame, bottom, USAGE_PLOT, &gpu.fill_series, KERNEL);
    for (y, label) in [(top, "100%"), ((top + bottom) / 2.0, "50%"), (bottom, "0%")] {
        canvas.text((frame.left - 8.0, y), label, SMALL.aligned(HPos::Right));
    }
    let part = |series: &[u8], at: usize| mean(&series[series.len() * at / HOVERS..series.len() * (at + 1) / HOVERS]);
    for at in 0..HOVERS {
        let x = |at: usize| frame.left + (frame.right - frame.left) * at as f64 / HOVERS as f64;
        let fill = gpu.sm_fill.map_or(String::new(), |_| format!(", SMs {}% full", part(&gpu.fill_series, at)));
        canvas.hover(Hover {
            from: (x(at), top),
            to: (x(at + 1), bottom),
            text: format!("busy {}%{fill}", part(&gpu.busy_series, at)),
            link: None,
        });
    }
    let y = scale(frame, report).axis(canvas, bottom + 2.0);
    let entries =
        [(BUSY, "GPU busy: something runs (this is \"utilization\")"), (KERNEL, "SM fill: block slots in use")];
    legend(canvas, frame, y, &entries[..1 + usize::from(gpu.sm_fill.is_some())])
}
