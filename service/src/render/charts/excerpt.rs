//! One occurrence of a finding: host threads above GPU streams, and under them the same with the fix.

use plotters::style::text_anchor::HPos;
use plotters::style::{BLACK, RGBColor, WHITE};
use unstall_analysis::report::{Bar, BarKind, Excerpt, Finding, Gain};
use unstall_analysis::units::{share, time};

use super::{LANE_HEIGHT, Scale, heading, lane, legend};
use crate::render::canvas::{
    ALARM, CALL, COPY, Canvas, FAINT, Font, Frame, GAIN, Hover, INK, KERNEL, LANE, PAUSE, Point, QUEUED, WAIT,
};

/// The least width and height of a bar, so that it shows.
const VISIBLE: Point = (0.4, 1.5);

const KINDS: [(BarKind, RGBColor, RGBColor, &str); 7] = [
    (BarKind::Call, CALL, BLACK, "CUDA call"),
    (BarKind::Wait, WAIT, BLACK, "blocked call"),
    (BarKind::Kernel, KERNEL, WHITE, "kernel"),
    (BarKind::Copy, COPY, BLACK, "copy or memset"),
    (BarKind::Unfinished, ALARM, WHITE, "stuck when the capture ended"),
    (BarKind::Queued, QUEUED, BLACK, "never started"),
    (BarKind::Pause, PAUSE, BLACK, "host code"),
];

/// The lanes that have bars.
fn used(excerpt: &Excerpt, bars: &[Bar]) -> Vec<usize> {
    (0..excerpt.lanes.len()).filter(|&lane| bars.iter().any(|bar| bar.lane == lane)).collect()
}

fn bar(canvas: &mut dyn Canvas, scale: Scale, top: f64, bar: &Bar) {
    let (_, colour, ink, _) = KINDS.into_iter().find(|(kind, ..)| *kind == bar.kind).unwrap_or(KINDS[0]);
    let (left, bottom, edge) = (scale.x(bar.start_ns), top + LANE_HEIGHT, scale.frame.right);
    let right = scale.x(bar.end_ns).max(left + VISIBLE.0);
    let is_open = matches!(bar.kind, BarKind::Unfinished | BarKind::Queued);
    // Joined bars fill as much of the lane's height as they do of their time.
    let filled = 1.0 - share(bar.idle_ns, bar.end_ns - bar.start_ns);
    if is_open {
        let tip = (edge + 11.0, top + LANE_HEIGHT / 2.0);
        canvas.polygon(&[(left, top), (edge, top), tip, (edge, bottom), (left, bottom)], colour);
    } else {
        canvas.rectangle((left, bottom - (LANE_HEIGHT * filled).max(VISIBLE.1)), (right, bottom), colour);
        if right - left > 5.0 && bar.count == 1 {
            canvas.rectangle((right - 0.7, top), (right, bottom), LANE);
        }
    }
    if bar.marked && !is_open {
        canvas.rectangle((left.min(right - 3.0), bottom + 0.5), (right, bottom + 3.0), ALARM);
    }
    let length = time(bar.end_ns - bar.start_ns - bar.idle_ns);
    let label = match bar.count {
        _ if is_open => format!("{}: {length}, to the end of the capture", bar.label),
        0 | 1 => bar.label.clone(),
        count => format!("{} and {} more", bar.label, count - 1),
    };
    let font = Font::new(13.5, ink);
    if right - left > 44.0 && filled > 0.85 {
        canvas.text((left + 5.0, top + LANE_HEIGHT / 2.0), &font.fit(&label, right - left - 9.0), font);
    }
    let text = if is_open { label } else { format!("{label}: {length}, at {}", time(bar.start_ns)) };
    canvas.hover(Hover { from: (left - 1.0, top), to: (right + 1.0, bottom), text, link: None });
}

/// From a dot on what waited, along the gap beside its lane, to what it waited for.
fn arrow(canvas: &mut dyn Canvas, (from_x, from_top): Point, (to_x, to_top): Point) {
    let is_down = to_top > from_top;
    let (start, tip, back) = if is_down {
        (from_top + LANE_HEIGHT - 4.0, to_top + 9.0, -9.0)
    } else {
        (from_top + 4.0, to_top + LANE_HEIGHT - 9.0, 9.0)
    };
    let (along, to_x) = (if is_down { to_top - 2.0 } else { to_top + LANE_HEIGHT + 2.0 }, to_x - 5.0);
    canvas.rectangle((from_x - 2.5, start - 2.5), (from_x + 2.5, start + 2.5), INK);
    canvas.line(&[(from_x, start), (from_x, along)], INK, 1.4);
    canvas.line(&[(from_x, along), (to_x, along)], INK, 1.4);
    canvas.polygon(&[(to_x - 5.0, tip + back * 1.2), (to_x + 5.0, tip + back * 1.2), (to_x, tip)], INK);
}

/// Under the replay: the stretch that is saved.
fn saved(canvas: &mut dyn Canvas, scale: Scale, top: f64, gain: Gain) -> f64 {
    let [left, right] = [gain.after_ns, gain.before_ns].map(|length| scale.x(scale.from + length));
    let cost = (50 * gain.recorder_ns > gain.before_ns)
        .then(|| format!("; {} more was the recorder's", time(gain.recorder_ns)));
    let (text, font) = (format!("saved: {}", time(gain.before_ns - gain.after_ns)), Font::new(14.0, GAIN).bold());
    let (cost, faint) = (cost.unwrap_or_default(), Font::new(14.0, FAINT));
    let end = (right + faint.width(&cost)).max(font.width(&text) + faint.width(&cost)).min(scale.frame.right)
        - faint.width(&cost);
    canvas.rectangle((left, top), (right.max(left + 1.0), top + 5.0), GAIN);
    canvas.text((end, top + 15.0), &text, font.aligned(HPos::Right));
    canvas.text((end, top + 15.0), &cost, faint);
    top + 26.0
}

/// `with_fix` adds the replay, if the finding has one.
pub fn draw(canvas: &mut dyn Canvas, frame: Frame, mut y: f64, finding: &Finding, with_fix: bool) -> f64 {
    let Some(excerpt) = &finding.excerpt else { return y };
    let scale = Scale { frame, from: excerpt.from_ns, to: excerpt.to_ns };
    let fixed = finding
        .masked_by
        .as_ref()
        .map_or("Replayed with the fix".to_owned(), |mask| format!("With this and {} fixed", mask.rule));
    let halves = [("Recorded", &excerpt.recorded), (fixed.as_str(), &excerpt.replayed)];
    let halves = halves.into_iter().take(1 + usize::from(with_fix)).filter(|(_, bars)| !bars.is_empty());
    for (half, (title, bars)) in halves.clone().enumerate() {
        y = heading(canvas, frame, y, title);
        let mut tops = vec![None; excerpt.lanes.len()];
        for at in used(excerpt, bars) {
            let top = lane(canvas, frame, &mut y, &excerpt.lanes[at].label, excerpt.lanes[at].is_gpu);
            bars.iter().filter(|each| each.lane == at).for_each(|each| bar(canvas, scale, top, each));
            tops[at] = Some(top);
        }
        if let Some([from, to]) = excerpt.arrow.filter(|_| half == 0)
            && let Some((from_top, to_top)) = tops[from.lane].zip(tops[to.lane])
        {
            arrow(canvas, (scale.x(from.at_ns), from_top), (scale.x(to.at_ns), to_top));
        }
        if let Some(gain) = excerpt.gain.filter(|gain| half == 1 && gain.after_ns < gain.before_ns) {
            y = saved(canvas, scale, y, gain);
        }
        y += 4.0;
    }
    y = scale.axis(canvas, y - 2.0);
    let bars = || halves.clone().flat_map(|(_, bars)| bars);
    let mut entries: Vec<_> = KINDS
        .into_iter()
        .filter(|(kind, ..)| bars().any(|bar| bar.kind == *kind))
        .map(|(_, colour, _, text)| (colour, text))
        .collect();
    let underlined =
        if excerpt.arrow.is_some() { "underlined: at fault; arrow: waits for" } else { "underlined: at fault" };
    entries.extend(
        bars()
            .any(|bar| bar.marked && bar.kind != BarKind::Unfinished && finding.since_ns.is_none())
            .then_some((ALARM, underlined)),
    );
    legend(canvas, frame, y, &entries)
}
