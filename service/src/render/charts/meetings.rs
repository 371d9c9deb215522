//! A job's ranks against time, with waiting and transfer apart.

use unstall_analysis::report::Ranks;

use super::{LANE_HEIGHT, Scale, heading, lane, legend};
use crate::render::canvas::{ALARM, Canvas, Frame, KERNEL, LANE, WAIT};

pub fn draw(canvas: &mut dyn Canvas, frame: Frame, ranks: &Ranks) -> f64 {
    let mut y = heading(canvas, frame, 0.0, "On a clock of the job's own");
    for rank in &ranks.lanes {
        let top = lane(canvas, frame, &mut y, &rank.who.label, true);
        let slices: Vec<(u8, u8)> = rank.transfer.iter().copied().zip(rank.waiting.iter().copied()).collect();
        let (width, bottom, mut left) =
            ((frame.right - frame.left) / slices.len() as f64, top + LANE_HEIGHT, frame.left);
        for alike in slices.chunk_by(|a, b| a == b) {
            let ((transfer, waiting), right) = (alike[0], left + width * alike.len() as f64);
            let level = |percent: u8| bottom - LANE_HEIGHT * f64::from(percent.min(100)) / 100.0;
            for (from, to, colour) in [(0, transfer, KERNEL), (transfer, transfer.saturating_add(waiting), WAIT)] {
                if to > from {
                    canvas.rectangle((left, level(to)), (right, level(from)), colour);
                }
            }
            left = right;
        }
        if rank.marked {
            let (x, middle) = if frame.is_narrow { (frame.right - 14.0, top - 9.0) } else { (6.0, top + 11.0) };
            canvas.polygon(&[(x, middle - 7.0), (x + 14.0, middle), (x, middle + 7.0)], ALARM);
        }
    }
    y = Scale { frame, from: 0, to: ranks.lanes_ns }.axis(canvas, y);
    let mut entries = vec![(WAIT, "waiting for another rank"), (KERNEL, "transfer"), (LANE, "in no collective")];
    entries.extend(ranks.lanes.iter().any(|rank| rank.marked).then_some((ALARM, "the rank to look at")));
    legend(canvas, frame, y, &entries)
}
