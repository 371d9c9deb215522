//! The window's calls, work, ranges and findings one by one, for a timeline viewer.

use rustc_hash::FxHashMap;
use unstall_ingest::Class;

use crate::base::{CallId, Error, Id, OpId, ThreadId};
use crate::diagnosis::OpenPlace;
use crate::ranking::{Changes, Ranked, Ranking, Scope};
use crate::replay::Times;
use crate::report::{Severity, WindowKind};
use crate::timeline::Timeline;

pub use crate::base::Span;

/// A row of the viewer. `group` 0 holds the findings; the others are a process's host or one of its GPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Track {
    pub group: u32,
    pub row: u32,
}

pub enum Event<'a> {
    /// Comes before the track's first use.
    Track {
        track: Track,
        group: String,
        row: String,
    },
    Slice {
        track: Track,
        span: Span,
        name: &'a str,
        category: &'a str,
        details: Vec<(&'static str, String)>,
    },
    /// From the end of awaited work to the return of the call that waited.
    Wait {
        from: (Track, i64),
        to: (Track, i64),
    },
}

/// A track, and the slices on it that a later one may still lie in.
struct Shelf {
    track: Track,
    open: Vec<Span>,
}

impl Shelf {
    /// Viewers drop a slice that overlaps another in part.
    fn takes(&mut self, span: Span) -> bool {
        let is_in_order = self.open.last().is_none_or(|last| last.start <= span.start);
        let around = self.open.iter().rposition(|open| open.end > span.start);
        let fits = is_in_order && around.is_none_or(|at| span.end <= self.open[at].end);
        if fits {
            self.open.truncate(around.map_or(0, |at| at + 1));
            self.open.push(span);
        }
        fits
    }
}

struct Walker<'a, 'b> {
    timeline: &'a Timeline,
    times: Option<&'a Times>,
    visit: &'b mut dyn FnMut(Event),
    /// Each row's own track, and those for the slices that do not fit on it.
    shelves: FxHashMap<Track, Vec<Shelf>>,
    spare_rows: std::ops::RangeFrom<u32>,
    /// The work that lies on a spare track.
    moved: FxHashMap<OpId, Track>,
}

fn own_track(group: usize, row: usize) -> Track {
    Track { group: group as u32, row: row as u32 + 1 }
}

impl Walker<'_, '_> {
    /// The track on which a slice of a row goes.
    fn place(&mut self, own: Track, span: Span, names: impl FnOnce() -> (String, String)) -> Track {
        let shelves = self.shelves.entry(own).or_default();
        if let Some(track) = shelves.iter_mut().find_map(|shelf| shelf.takes(span).then_some(shelf.track)) {
            return track;
        }
        let ((group, mut row), mut track) = (names(), own);
        if !shelves.is_empty() {
            (track.row, row) = (self.spare_rows.next().unwrap_or_default(), format!("{row}, overlapping"));
        }
        shelves.push(Shelf { track, open: vec![span] });
        (self.visit)(Event::Track { track, group, row });
        track
    }

    /// NVTX ranges get a row of their own, since they need not nest with the calls.
    fn thread(&mut self, thread: ThreadId, is_nvtx: bool, span: Span) -> Track {
        let (timeline, process) = (self.timeline, self.timeline.threads[thread].process);
        let owner = &timeline.processes[process];
        let names = || {
            (
                format!("Host: {} {}", owner.name, owner.pid),
                timeline.thread_name(thread) + if is_nvtx { " NVTX" } else { "" },
            )
        };
        self.place(own_track(1 + process.index(), 2 * thread.index() + usize::from(!is_nvtx)), span, names)
    }

    fn stream_track(&self, op: OpId) -> Track {
        let (timeline, stream) = (self.timeline, self.timeline.ops[op].stream);
        own_track(1 + timeline.processes.len() + timeline.streams[stream].device.index(), stream.index())
    }

    fn call_span(&self, call: CallId) -> Span {
        self.times.map_or(self.timeline.calls[call].span, |times| times.call(call))
    }

    fn op_span(&self, op: OpId) -> Option<Span> {
        self.times.map_or(Some(self.timeline.ops[op].span), |times| times.op(op))
    }

    fn call(&mut self, id: CallId) {
        let (timeline, call) = (self.timeline, &self.timeline.calls[id]);
        let (span, site) = (self.call_span(id), timeline.places[call.site].label());
        let track = self.thread(call.thread, false, span);
        let details = if site.is_empty() { Vec::new() } else { vec![("site", site)] };
        (self.visit)(Event::Slice { track, span, name: timeline.call_name(id), category: call.class.label(), details });
        if let Some(op) = timeline.wait_of(id).and_then(|wait| wait.awaited)
            && let Some(work) = self.op_span(op).filter(|work| (span.start + 1..=span.end).contains(&work.end))
        {
            let from = (self.moved.get(&op).copied().unwrap_or(self.stream_track(op)), (work.end - 1).max(work.start));
            (self.visit)(Event::Wait { from, to: (track, span.end - 1) });
        }
    }

    fn op(&mut self, op: OpId) {
        let (timeline, Some(span)) = (self.timeline, self.op_span(op)) else { return };
        let (own, shape, gpu) = (self.stream_track(op), timeline.shape(op), timeline.device(op));
        let track = self.place(own, span, || (format!("GPU {}: {}", gpu.id, gpu.name), timeline.stream_of(op)));
        self.moved.extend((track != own).then_some((op, track)));
        let size = match shape.blocks {
            0 => format!("{} bytes", shape.bytes),
            blocks => format!("{blocks} blocks of {} threads", shape.threads),
        };
        let details = vec![("size", size), ("started after", timeline.ops[op].cause.label().to_owned())];
        (self.visit)(Event::Slice { track, span, name: &shape.name, category: "gpu", details });
    }

    fn finding(&mut self, place: usize, found: &Ranked) {
        let names = || ("Findings".to_owned(), format!("{}[{}]", found.severity.name(), found.rule.id));
        let (diagnosis, end) = (&found.diagnosis, self.timeline.capture.end);
        let open = diagnosis.example.iter().flat_map(|example| &example.open);
        let mut spans: Vec<Span> = (open.filter(|open| !matches!(open.place, OpenPlace::Queue)))
            .map(|open| Span::new(open.since, end))
            .chain(diagnosis.claim.calls.iter().map(|&call| self.call_span(call)))
            .chain(diagnosis.claim.ops.iter().filter_map(|&op| self.op_span(op)))
            .collect();
        if spans.is_empty() && self.times.is_none() {
            spans.extend(diagnosis.example.as_ref().map(|example| example.stretch));
        }
        spans.sort_unstable();
        let mut free = i64::MIN;
        for span in spans {
            if span.start >= free {
                let track = self.place(own_track(0, place), span, names);
                let details = if free == i64::MIN { vec![("fix", found.words.fix.clone())] } else { Vec::new() };
                (self.visit)(Event::Slice { track, span, name: &found.words.title, category: "finding", details });
                free = span.end;
            }
        }
    }
}

/// With changes, the times are the replay's, and NVTX ranges are left out, since the replay does not move them.
pub(crate) fn walk(
    scope: &Scope,
    ranking: &Ranking,
    changes: &Changes,
    visit: &mut dyn FnMut(Event),
) -> Result<(), Error> {
    let (timeline, window) = (&*scope.timeline, &scope.window);
    let times =
        if changes.is_empty() { None } else { Some(scope.model.replay(window, &changes.edits(timeline, ranking)?)) };
    let spare_rows = (2 * timeline.threads.len() + timeline.streams.len() + ranking.findings.len() + 1) as u32..;
    let (shelves, moved) = Default::default();
    let mut walker = Walker { timeline, times: times.as_ref(), visit, shelves, spare_rows, moved };
    timeline.ops_in(window.span).for_each(|op| walker.op(op));
    // With the whole window, the calls before the first work and after the last are of interest too.
    let calls = if window.kind == WindowKind::Whole && times.is_none() { timeline.calls.ids() } else { window.calls };
    calls.iter().filter(|&call| timeline.calls[call].class != Class::Unrecorded).for_each(|call| walker.call(call));
    for range in timeline.ranges().filter(|range| times.is_none() && range.span.meets(window.span)) {
        let (track, name) = (walker.thread(range.thread, true, range.span), &timeline.range_names[range.name].text);
        (walker.visit)(Event::Slice { track, span: range.span, name, category: "nvtx", details: Vec::new() });
    }
    let is_shown =
        |found: &&Ranked| found.severity != Severity::Note && !changes.fixes.iter().any(|rule| rule == found.rule.id);
    ranking.findings.iter().filter(is_shown).enumerate().for_each(|(place, found)| walker.finding(place, found));
    Ok(())
}
