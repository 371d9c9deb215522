//! A job, rank by rank: how each one's window divides into work, collectives and idle time.

use plotters::style::text_anchor::HPos;
use unstall_analysis::job::{Job, Member};
use unstall_analysis::units::time;

use super::{LINE, SMALL, legend, numbered};
use crate::render::canvas::{ALARM, CALL, Canvas, Frame, Hover, KERNEL, WAIT};

const TOP: f64 = 26.0;
const PLOT: f64 = 180.0;

pub fn draw(canvas: &mut dyn Canvas, frame: Frame, job: &Job, link: &dyn Fn(&Member) -> String) -> f64 {
    let frame = numbered(frame);
    let longest = job.members.iter().map(|member| member.window_ns).max().unwrap_or(0).max(1);
    let y = |time: i64| TOP + PLOT * (1.0 - time as f64 / longest as f64);
    for part in [0, longest / 2, longest] {
        canvas.text((frame.left - 8.0, y(part)), &time(part), SMALL.aligned(HPos::Right));
    }
    let step = ((frame.right - frame.left) / job.members.len() as f64).min(60.0);
    let labelled = (34.0 / step).ceil() as usize;
    for (place, member) in job.members.iter().enumerate() {
        let (left, name) = (frame.left + step * place as f64, member.rank.unwrap_or(0).to_string());
        let (right, collective) = (left + (step * 0.85).max(step - 4.0), member.collective_ns.min(member.busy_ns));
        let working = member.busy_ns - collective;
        for (from, to, colour) in
            [(0, working, KERNEL), (working, member.busy_ns, WAIT), (member.busy_ns, member.window_ns, CALL)]
        {
            canvas.rectangle((left, y(to)), (right, y(from)), colour);
        }
        if job.hung_first == Some(place) || job.straggler.as_ref().is_some_and(|straggler| straggler.member == place) {
            let middle = (left + right) / 2.0;
            canvas.polygon(&[(middle - 7.0, TOP - 16.0), (middle + 7.0, TOP - 16.0), (middle, TOP - 3.0)], ALARM);
        }
        if place.is_multiple_of(labelled) {
            canvas.text(((left + right) / 2.0, TOP + PLOT + 12.0), &name, SMALL.aligned(HPos::Center));
        }
        let text = format!(
            "rank {name}: {} working, {} in collectives, {} idle",
            time(working),
            time(collective),
            time(member.window_ns - member.busy_ns)
        );
        canvas.hover(Hover { from: (left, TOP), to: (left + step, TOP + PLOT), text, link: Some(link(member)) });
    }
    legend(
        canvas,
        frame,
        TOP + PLOT + LINE,
        &[
            (KERNEL, "GPU working"),
            (WAIT, "in collectives"),
            (CALL, "GPU idle"),
            (ALARM, "straggler, or first to hang"),
        ],
    )
}
