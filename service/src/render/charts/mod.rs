//! The charts. Each draws itself into a [`Frame`], and returns where it ends.

pub mod account;
pub mod excerpt;
pub mod meetings;
pub mod overview;
pub mod ranks;
pub mod steps;

use plotters::style::RGBColor;
use plotters::style::text_anchor::HPos;

use super::canvas::{Canvas, FAINT, Font, Frame, INK, LANE, RULE};

const LANE_HEIGHT: f64 = 22.0;
const LINE: f64 = 24.0;
const SMALL: Font = Font::new(14.0, FAINT);

/// Time from left to right.
#[derive(Clone, Copy)]
struct Scale {
    frame: Frame,
    from: i64,
    to: i64,
}

impl Scale {
    fn x(self, time: i64) -> f64 {
        let share = ((time - self.from) as f64 / (self.to - self.from).max(1) as f64).clamp(0.0, 1.0);
        self.frame.left + (self.frame.right - self.frame.left) * share
    }

    /// Round times from the capture's start, as findings give them and as `--from` takes them.
    fn axis(self, canvas: &mut dyn Canvas, top: f64) -> f64 {
        let (Frame { left, right, width, .. }, length) = (self.frame, (self.to - self.from).max(10));
        let most = ((right - left) / 105.0) as i64;
        let power = 10i64.pow((length / most).max(1).ilog10());
        let steps = [1, 2, 5, 10].map(|factor| factor * power);
        let step = steps.into_iter().find(|step| length / step <= most).unwrap_or(length);
        let units = [(1_000_000_000i64, "s"), (1_000_000, "ms"), (1_000, "µs")];
        let (size, unit) = units.into_iter().find(|(size, _)| self.to >= 2 * size).unwrap_or((1, "ns"));
        let decimals = size.ilog10().saturating_sub(step.ilog10()) as usize;
        canvas.line(&[(left, top), (right, top)], RULE, 1.0);
        for tick in ((self.from.max(0) + step - 1) / step..=self.to / step).map(|count| count * step) {
            let (x, text) = (self.x(tick), format!("{:.decimals$} {unit}", tick as f64 / size as f64));
            let half = SMALL.width(&text) / 2.0;
            canvas.line(&[(x, top), (x, top + 4.0)], FAINT, 1.0);
            canvas.text((x.min(width - half).max(half), top + 14.0), &text, SMALL.aligned(HPos::Center));
        }
        top + LINE
    }
}

/// A frame with room for numbers on its left.
fn numbered(frame: Frame) -> Frame {
    Frame { left: 66.0, ..frame }
}

fn heading(canvas: &mut dyn Canvas, frame: Frame, top: f64, text: &str) -> f64 {
    let font = Font::new(15.0, INK).bold();
    canvas.text((frame.left, top + 11.0), &font.fit(text, frame.width - frame.left), font);
    top + LINE
}

/// Draws a lane's name and ground below `y`, moves `y` past them, and returns the ground's top.
fn lane(canvas: &mut dyn Canvas, frame: Frame, y: &mut f64, label: &str, is_gpu: bool) -> f64 {
    let font = Font::new(14.0, if is_gpu { INK } else { FAINT });
    let top = if frame.is_narrow { *y + 18.0 } else { *y };
    if frame.is_narrow {
        canvas.text((frame.left, top - 9.0), &font.fit(label, frame.right - frame.left), font);
    } else {
        let at = (frame.left - 8.0, top + LANE_HEIGHT / 2.0);
        canvas.text(at, &font.fit(label, frame.left - 10.0), font.aligned(HPos::Right));
    }
    canvas.rectangle((frame.left, top), (frame.right, top + LANE_HEIGHT), LANE);
    *y = top + LANE_HEIGHT + 4.0;
    top
}

fn legend(canvas: &mut dyn Canvas, frame: Frame, mut top: f64, entries: &[(RGBColor, &str)]) -> f64 {
    let left = if frame.is_narrow { 0.0 } else { frame.left };
    let mut x = left;
    for &(colour, text) in entries {
        let width = 18.0 + SMALL.width(text);
        if x > left && x + width > frame.width {
            (x, top) = (left, top + LINE - 4.0);
        }
        canvas.rectangle((x, top + 6.0), (x + 12.0, top + 18.0), colour);
        canvas.text((x + 18.0, top + 12.0), text, SMALL);
        x += width + 14.0;
    }
    top + LINE
}
