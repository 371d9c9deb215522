//! A job's ranks against time, with waiting and transfer apart.

use unstall_analysis::report::{Lane, Ranks};

use super::{AXIS, LANE_HEIGHT, LANE_STEP, LEFT, LEGEND, RIGHT, Scale, lane, legend};
use crate::render::canvas::{ALARM, Canvas, KERNEL, LANE, WAIT};

pub fn height(ranks: &Ranks) -> f64 {
    ranks.lanes.len() as f64 * LANE_STEP + AXIS + LEGEND + 4.0
}

pub fn draw(canvas: &mut dyn Canvas, ranks: &Ranks) {
    let mut top = 2.0;
    for rank in &ranks.lanes {
        let mut label = Lane::default();
        (label.label, label.is_gpu) = (rank.who.label.clone(), true);
        lane(canvas, top, &label);
        let slices: Vec<(u8, u8)> = rank.transfer.iter().copied().zip(rank.waiting.iter().copied()).collect();
        let (width, bottom, mut left) = ((RIGHT - LEFT) / slices.len() as f64, top + LANE_HEIGHT, LEFT);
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
            canvas.polygon(&[(6.0, top + 4.0), (20.0, top + LANE_HEIGHT / 2.0), (6.0, bottom - 4.0)], ALARM);
        }
        top += LANE_STEP;
    }
    Scale { from: 0, to: ranks.lanes_ns }.axis(canvas, top);
    let mut entries = vec![(WAIT, "waiting for another rank"), (KERNEL, "transfer"), (LANE, "in no collective")];
    entries.extend(ranks.lanes.iter().any(|rank| rank.marked).then_some((ALARM, "the rank to look at")));
    legend(canvas, top + AXIS, &entries);
}
