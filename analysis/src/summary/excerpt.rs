//! One occurrence of a finding as bars: recorded, and the same stretch replayed with the fix.

use unstall_ingest::{Class, Kind};

use super::preview::{Placed, Preview, telling_steps, whole_steps};
use super::tracks::{Part, Track};
use crate::base::{CallId, Span, bytes, clip, grouped, share};
use crate::diagnosis::{Anchor, Example, OpenPlace};
use crate::ranking::{Ranked, Scope};
use crate::replay::Edit;
use crate::report::{Bar, BarKind, Excerpt, Point, Severity};
use crate::steps::Window;
use crate::timeline::{LATE, Timeline};

const MAX_BARS: usize = 130;
const MAX_LANES: usize = 10;
/// The most calls, and pieces of work, that are looked at.
const MAX_ROWS: usize = 50_000;

fn bar(span: Span, kind: BarKind, label: String, marked: bool) -> Bar {
    Bar { lane: 0, start_ns: span.start, end_ns: span.end, kind, label, count: 1, marked, idle_ns: 0 }
}

/// The example's stretch, up to where its last open bar can be seen. Without one, it ends where its rows run out.
fn stretch_of(timeline: &Timeline, example: &Example) -> Span {
    let Span { start, end } = example.stretch;
    let last_call = timeline.calls_in(example.stretch).iter().nth(MAX_ROWS).map(|call| timeline.calls[call].span.start);
    let last_op = timeline.ops_in(example.stretch).nth(MAX_ROWS).map(|op| timeline.ops[op].span.start);
    let end = match example.open.iter().map(|open| open.since).max() {
        Some(since) => end.max(since + (since - start) / 2),
        None => last_call.into_iter().chain(last_op).fold(end, i64::min),
    };
    Span::new(start, end.max(start + 1))
}

pub(super) fn cut(scope: &Scope, ranked: &Ranked, example: &Example) -> Excerpt {
    let (timeline, claim, edits) = (&*scope.timeline, &ranked.diagnosis.claim, ranked.edits_with_mask());
    let own = whole_steps(scope, example.stretch).filter(|_| !edits.is_empty());
    let saving = ranked.saving.filter(|_| ranked.severity == Severity::Warning);
    let promised = saving.map(|saving| share(saving, scope.window.length()));
    let (steps, preview) = own.map(|own| telling_steps(scope, own, &edits, promised)).unzip();
    let window = Window::between(timeline, steps.unwrap_or_else(|| stretch_of(timeline, example)));
    let bars = |placed: &Placed, edits: &[&Edit]| {
        let track = |call: CallId| Track::thread(timeline, timeline.calls[call].thread);
        let calls = placed.calls.iter().map(|&(call, span)| {
            let is_blocked = timeline.wait_of(call).is_some_and(|wait| wait.blocked > 0)
                && (edits.is_empty() || span.length() > LATE);
            let kind = if is_blocked { BarKind::Wait } else { BarKind::Call };
            (track(call), bar(span, kind, clip(timeline.call_name(call), 40), claim.calls.binary_search(&call).is_ok()))
        });
        let pauses = placed.pauses(scope, claim, window.span.start).into_iter();
        let pauses = pauses.map(|(call, span)| (track(call), bar(span, BarKind::Pause, "host code".to_owned(), true)));
        let ops = placed.ops.iter().map(|&(op, span)| {
            let shape = timeline.shape(op);
            let (kind, label) = match shape.kind {
                Kind::Copy | Kind::Memset => (BarKind::Copy, format!("{}, {}", shape.name, bytes(shape.bytes))),
                _ => (BarKind::Kernel, timeline.op_name(op)),
            };
            (Track::of_op(timeline, op, edits), bar(span, kind, label, claim.ops.binary_search(&op).is_ok()))
        });
        calls.chain(pauses).chain(ops).collect::<Vec<_>>()
    };
    let alive = scope.model.with_those_alive_at(window.span.start, window.calls);
    let calls = alive.iter().filter(|&call| timeline.calls[call].class != Class::Unrecorded);
    let calls = calls.map(|call| (call, timeline.calls[call].span)).filter(|(_, span)| span.end > window.span.start);
    let ops = timeline.ops_in(window.span).map(|op| (op, timeline.ops[op].span));
    let mut recorded = bars(&Placed { calls: calls.take(MAX_ROWS).collect(), ops: ops.take(MAX_ROWS).collect() }, &[]);
    recorded.extend(example.open.iter().map(|open| {
        let (track, kind) = match open.place {
            OpenPlace::Thread(thread) => (Track::thread(timeline, thread), BarKind::Unfinished),
            OpenPlace::Stream(None) => (Track::UnknownStream, BarKind::Unfinished),
            OpenPlace::Stream(Some(stream)) => (Track::stream(timeline, stream, Part::Whole), BarKind::Unfinished),
            OpenPlace::Queue => (Track::Queue, BarKind::Queued),
        };
        (
            track,
            bar(
                Span::new(open.since, timeline.capture.end.max(window.span.end)),
                kind,
                open.label.clone(),
                kind == BarKind::Unfinished,
            ),
        )
    }));
    let preview = preview.or_else(|| (!edits.is_empty()).then(|| Preview::of(scope, window.span, &edits)));
    let replayed = preview.as_ref().map_or_else(Vec::new, |preview| bars(&preview.placed, &edits));

    let anchor = |anchor: Anchor| match anchor {
        Anchor::CallStart(call) => {
            (Track::thread(timeline, timeline.calls[call].thread), timeline.calls[call].span.start)
        }
        Anchor::OpStart(op) => (Track::of_op(timeline, op, &[]), timeline.ops[op].span.start),
        Anchor::OpEnd(op) => (Track::of_op(timeline, op, &[]), timeline.ops[op].span.end),
    };
    let arrow = example.arrow.filter(|_| steps == own).map(|(from, to)| [anchor(from), anchor(to)]);
    let tracks = choose_tracks(
        &[recorded.as_slice(), &replayed].concat(),
        arrow.iter().flatten().map(|&(track, _)| track).collect(),
    );
    let point = |(track, at_ns): (Track, i64)| {
        Some(Point { lane: tracks.binary_search(&track).ok()?, at_ns: at_ns.clamp(window.span.start, window.span.end) })
    };
    Excerpt {
        from_ns: window.span.start,
        to_ns: window.span.end,
        lanes: tracks.iter().map(|track| track.lane(timeline)).collect(),
        recorded: thin_out(recorded, &tracks, window.length()),
        replayed: thin_out(replayed, &tracks, window.length()),
        arrow: arrow.and_then(|[from, to]| Some([point(from)?, point(to)?])),
        gain: preview.map(|preview| preview.gain),
    }
}

/// The tracks that matter most, in drawing order.
fn choose_tracks(bars: &[(Track, Bar)], needed: Vec<Track>) -> Vec<Track> {
    let mut groups = grouped(bars, |(track, _)| *track);
    let gpu_of =
        |track: Track| if let Track::Stream { key: (pid, gpu, _), .. } = track { Some((pid, gpu)) } else { None };
    let track = |group: &[&(Track, Bar)]| group[0].0;
    groups.sort_by_cached_key(|group| {
        let is_marked = group.iter().any(|(_, bar)| bar.marked);
        let is_elsewhere = gpu_of(track(group))
            .zip(needed.iter().find_map(|&track| gpu_of(track)))
            .is_some_and(|(own, wanted)| own != wanted);
        (!needed.contains(&track(group)), is_elsewhere, !is_marked, track(group))
    });
    let mut tracks: Vec<Track> = groups.iter().take(MAX_LANES).map(|group| track(group)).collect();
    tracks.sort_unstable();
    tracks
}

/// Joins small neighbours of one kind, ever less finely, until few enough bars are left.
fn thin_out(bars: Vec<(Track, Bar)>, tracks: &[Track], length: i64) -> Vec<Bar> {
    let mut bars: Vec<Bar> = bars
        .into_iter()
        .filter_map(|(track, bar)| Some(Bar { lane: tracks.binary_search(&track).ok()?, ..bar }))
        .collect();
    bars.sort_by_key(|bar| (bar.lane, bar.kind as u8, bar.start_ns));
    let mut grain = (length / 1000).max(1);
    while bars.len() > MAX_BARS {
        let is_coarse = grain > length / 8;
        bars.dedup_by(|next, bar| {
            let is_small = |bar: &Bar| bar.end_ns - bar.start_ns <= 4 * grain * i64::from(bar.count);
            // A joined bar is drawn evenly filled, so it stays short.
            let is_short = next.end_ns - bar.start_ns <= 16 * grain;
            let is_alike = is_coarse || bar.marked == next.marked && is_small(bar) && is_small(next) && is_short;
            let gap = next.start_ns - bar.end_ns;
            let joins = (bar.lane, bar.kind) == (next.lane, next.kind) && is_alike && gap <= grain;
            if joins {
                if bar.count == 1 && next.end_ns - next.start_ns > bar.end_ns - bar.start_ns {
                    bar.label = std::mem::take(&mut next.label);
                }
                (bar.end_ns, bar.count) = (bar.end_ns.max(next.end_ns), bar.count + next.count);
                bar.idle_ns += gap.max(0) + next.idle_ns;
            }
            joins
        });
        grain = grain.saturating_mul(2);
    }
    bars.sort_by_key(|bar| (bar.lane, bar.start_ns));
    bars
}
