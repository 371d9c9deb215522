//! "Where a step goes", as one bar.

use plotters::style::RGBColor;
use plotters::style::text_anchor::HPos;
use unstall_analysis::Report;
use unstall_analysis::units::{percent, share};

use super::{LINE, Scale};
use crate::render::account_words::{self, Line};
use crate::render::canvas::{ALARM, CALL, COPY, Canvas, FAINT, Font, Frame, INK, KERNEL, QUEUED, WAIT};

const HEIGHT: f64 = 26.0;

/// Each line with its colour.
pub fn parts(report: &Report) -> Vec<(Line, RGBColor)> {
    let colours = [KERNEL, WAIT, QUEUED, ALARM, COPY, CALL];
    let part = |(at, (line, colour)): (usize, (Line, RGBColor))| {
        let is_rest = at > 0 && line.portion.is_none();
        (line, if is_rest { CALL } else { colour })
    };
    account_words::lines(report).into_iter().zip(colours).enumerate().map(part).collect()
}

pub fn draw(canvas: &mut dyn Canvas, frame: Frame, top: f64, report: &Report) -> f64 {
    let top = super::heading(canvas, frame, top, account_words::heading(report));
    let (scale, font) = (Scale { frame, from: 0, to: report.run_ns() }, Font::new(15.0, INK));
    let (mut used, mut y) = (0, top + HEIGHT + 6.0);
    for (line, colour) in parts(report) {
        let left = scale.x(used);
        used += line.time_ns;
        canvas.rectangle((left, top), ((scale.x(used) - 1.0).max(left), top + HEIGHT), colour);
        canvas.rectangle((frame.left, y + 6.0), (frame.left + 12.0, y + 18.0), colour);
        let at = |x: f64| (frame.left + x, y + 12.0);
        canvas.text(at(84.0), &account_words::each(report, line.time_ns), font.aligned(HPos::Right));
        canvas.text(at(140.0), &percent(share(line.time_ns, report.run_ns())), font.aligned(HPos::Right));
        canvas.text(at(156.0), line.what, font);
        let rule = line.rule.map_or(String::new(), |rule| format!("→ {rule}"));
        let (detail, faint) = (format!("{}  {rule}", line.detail), Font::new(15.0, FAINT));
        canvas.text(at(270.0), &faint.fit(detail.trim(), frame.right - frame.left - 270.0), faint);
        y += LINE - 2.0;
    }
    y
}
