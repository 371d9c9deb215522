//! A bar for each step.

use plotters::style::text_anchor::HPos;
use unstall_analysis::report::Steps;
use unstall_analysis::units::time;

use super::{LINE, SMALL, numbered};
use crate::render::canvas::{Canvas, Frame, Hover, KERNEL, RULE, WAIT};

const TOP: f64 = 12.0;
const PLOT: f64 = 110.0;

pub fn draw(canvas: &mut dyn Canvas, frame: Frame, steps: &Steps) -> f64 {
    let frame = numbered(frame);
    let longest = steps.times_ns.iter().copied().max().unwrap_or(0).max(1);
    let y = |time: i64| TOP + PLOT * (1.0 - time as f64 / longest as f64);
    for part in [0, longest / 2, longest] {
        canvas.rectangle((frame.left, y(part)), (frame.right, y(part) + 1.0), RULE);
        canvas.text((frame.left - 8.0, y(part)), &time(part), SMALL.aligned(HPos::Right));
    }
    let width = (frame.right - frame.left) / steps.times_ns.len().max(1) as f64;
    let labelled = (70.0 / width).ceil() as usize;
    for (place, &length) in steps.times_ns.iter().enumerate() {
        let (left, number) = (frame.left + width * place as f64, steps.first + place as u64 * steps.steps_per_time);
        let colour = if length / 3 >= steps.median_ns / 2 { WAIT } else { KERNEL };
        canvas.rectangle((left, y(length)), (left + (0.8 * width).max(width - 4.0), y(0)), colour);
        if place.is_multiple_of(labelled) && left + width / 2.0 + 30.0 < frame.width {
            canvas.text((left + width / 2.0, y(0) + 12.0), &format!("step {number}"), SMALL.aligned(HPos::Center));
        }
        let text = match steps.steps_per_time {
            1 => format!("step {number}: {}", time(length)),
            count => format!("the longest of {count} steps from step {number}: {}", time(length)),
        };
        canvas.hover(Hover { from: (left, TOP), to: (left + width, y(0)), text, link: None });
    }
    TOP + PLOT + LINE
}
