//! The charts. Each has a height that is known beforehand, and draws itself at a given top across [`WIDTH`].

pub mod excerpt;
pub mod meetings;
pub mod overview;
pub mod ranks;
pub mod steps;

use plotters::style::RGBColor;
use plotters::style::text_anchor::HPos;
use unstall_analysis::report::Lane;

use super::canvas::{Canvas, FAINT, Font, INK, LANE, RULE};

pub const WIDTH: f64 = 1040.0;
/// The plot lies between these; lane names are to the left.
const LEFT: f64 = 178.0;
const RIGHT: f64 = WIDTH - 14.0;
const LANE_HEIGHT: f64 = 22.0;
const LANE_STEP: f64 = 26.0;
const HEADING: f64 = 24.0;
const AXIS: f64 = 24.0;
const LEGEND: f64 = 24.0;
const SMALL: Font = Font::new(14.0, FAINT);

/// Time from left to right.
#[derive(Clone, Copy)]
struct Scale {
    from: i64,
    to: i64,
}

impl Scale {
    fn x(self, time: i64) -> f64 {
        LEFT + (RIGHT - LEFT) * ((time - self.from) as f64 / (self.to - self.from).max(1) as f64).clamp(0.0, 1.0)
    }

    /// Round times from the start, in one unit.
    fn axis(self, canvas: &mut dyn Canvas, top: f64) {
        let length = (self.to - self.from).max(10);
        let power = 10i64.pow((length / 8).max(1).ilog10());
        let step = [1, 2, 5, 10, 20]
            .into_iter()
            .map(|factor| factor * power)
            .find(|step| length / step <= 8)
            .unwrap_or(length);
        let units = [(1_000_000_000, "s"), (1_000_000, "ms"), (1_000, "µs"), (1, "ns")];
        let (size, unit) = units.into_iter().find(|(size, _)| length >= 2 * size).unwrap_or((1, "ns"));
        canvas.line(&[(LEFT, top), (RIGHT, top)], RULE, 1.0);
        for tick in (0..=length / step).map(|count| count * step) {
            let x = self.x(self.from + tick);
            let align = if x > RIGHT - 24.0 { HPos::Right } else { HPos::Center };
            canvas.line(&[(x, top), (x, top + 4.0)], FAINT, 1.0);
            canvas.text(
                (x, top + 14.0),
                &if tick == 0 { "0".to_owned() } else { format!("{} {unit}", tick as f64 / size as f64) },
                SMALL.aligned(align),
            );
        }
    }
}

fn heading(canvas: &mut dyn Canvas, top: f64, text: &str) {
    canvas.text((LEFT, top + 11.0), text, Font::new(15.0, INK).bold());
}

fn lane(canvas: &mut dyn Canvas, top: f64, lane: &Lane) {
    let font = Font::new(14.0, if lane.is_gpu { INK } else { FAINT }).aligned(HPos::Right);
    canvas.rectangle((LEFT, top), (RIGHT, top + LANE_HEIGHT), LANE);
    canvas.text((LEFT - 8.0, top + LANE_HEIGHT / 2.0), &font.fit(&lane.label, LEFT - 10.0), font);
}

fn legend(canvas: &mut dyn Canvas, top: f64, entries: &[(RGBColor, &str)]) {
    let mut x = LEFT;
    for &(colour, text) in entries {
        canvas.rectangle((x, top + 6.0), (x + 12.0, top + 18.0), colour);
        canvas.text((x + 18.0, top + 12.0), text, SMALL);
        x += 38.0 + SMALL.width(text);
    }
}
