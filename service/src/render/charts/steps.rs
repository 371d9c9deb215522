//! A bar for each step.

use plotters::style::text_anchor::HPos;
use unstall_analysis::report::Steps;
use unstall_analysis::units::time;

use super::{AXIS, RIGHT, SMALL};
use crate::render::canvas::{Canvas, Hover, KERNEL, RULE, WAIT};

const LEFT: f64 = 70.0;
const TOP: f64 = 12.0;
const PLOT: f64 = 110.0;
pub const HEIGHT: f64 = TOP + PLOT + AXIS;

pub fn draw(canvas: &mut dyn Canvas, steps: &Steps) {
    let longest = steps.times_ns.iter().copied().max().unwrap_or(0).max(1);
    let y = |time: i64| TOP + PLOT * (1.0 - time as f64 / longest as f64);
    for part in [0, longest / 2, longest] {
        canvas.rectangle((LEFT, y(part)), (RIGHT, y(part) + 1.0), RULE);
        canvas.text((LEFT - 8.0, y(part)), &time(part), SMALL.aligned(HPos::Right));
    }
    let width = (RIGHT - LEFT) / steps.times_ns.len().max(1) as f64;
    let labelled = (70.0 / width).ceil() as usize;
    for (place, &length) in steps.times_ns.iter().enumerate() {
        let (left, number) = (LEFT + width * place as f64, steps.first + place as u64 * steps.steps_per_time);
        let colour = if length / 3 >= steps.median_ns / 2 { WAIT } else { KERNEL };
        canvas.rectangle((left, y(length)), (left + (0.8 * width).max(width - 4.0), y(0)), colour);
        if place.is_multiple_of(labelled) {
            canvas.text((left + width / 2.0, y(0) + 12.0), &format!("step {number}"), SMALL.aligned(HPos::Center));
        }
        let text = match steps.steps_per_time {
            1 => format!("step {number}: {}", time(length)),
            count => format!("the longest of {count} steps from step {number}: {}", time(length)),
        };
        canvas.hover(Hover { from: (left, TOP), to: (left + width, y(0)), text, link: None });
    }
}
