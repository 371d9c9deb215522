//! The window's calls, work, ranges and findings one by one, for a timeline viewer.

use rustc_hash::FxHashSet;

use super::what_if::Changes;
use crate::Error;
use crate::api::Class;
use crate::candidate::OpenPlace;
use crate::ids::{CallId, Id, OpId, StreamId, ThreadId};
pub use crate::intervals::Span;
use crate::ranking::{Ranked, Ranking};
use crate::replay::Times;
use crate::report::{Severity, WindowKind};
use crate::scope::Scope;
use crate::timeline::Timeline;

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

struct Walker<'a, 'b> {
    timeline: &'a Timeline,
    times: Option<&'a Times>,
    visit: &'b mut dyn FnMut(Event),
    tracks: FxHashSet<Track>,
}

impl Walker<'_, '_> {
    fn track(&mut self, group: usize, row: usize, names: impl FnOnce() -> (String, String)) -> Track {
        let track = Track { group: group as u32, row: row as u32 + 1 };
        if self.tracks.insert(track) {
            let (group, row) = names();
            (self.visit)(Event::Track { track, group, row });
        }
        track
    }

    /// NVTX ranges get a row of their own, since they need not nest with the calls.
    fn thread(&mut self, thread: ThreadId, is_nvtx: bool) -> Track {
        let (timeline, process) = (self.timeline, self.timeline.threads[thread].process);
        let owner = &timeline.processes[process];
        let names = || {
            (
                format!("Host: {} {}", owner.name, owner.pid),
                timeline.thread_name(thread) + if is_nvtx { " NVTX" } else { "" },
            )
        };
        self.track(1 + process.index(), 2 * thread.index() + usize::from(!is_nvtx), names)
    }

    fn stream(&mut self, stream: StreamId) -> Track {
        let (timeline, device) = (self.timeline, self.timeline.streams[stream].device);
        let gpu = &timeline.devices[device];
        self.track(1 + timeline.processes.len() + device.index(), stream.index(), || {
            (format!("GPU {}: {}", gpu.id, gpu.name), timeline.stream_name(stream))
        })
    }

    fn call_span(&self, call: CallId) -> Span {
        self.times.map_or(self.timeline.calls[call].span, |times| times.call(call))
    }

    fn op_span(&self, op: OpId) -> Option<Span> {
        self.times.map_or(Some(self.timeline.ops[op].span), |times| times.op(op))
    }

    fn call(&mut self, id: CallId) {
        let (timeline, call) = (self.timeline, &self.timeline.calls[id]);
        let (track, span, site) =
            (self.thread(call.thread, false), self.call_span(id), timeline.places[call.site].label());
        let details = if site.is_empty() { Vec::new() } else { vec![("site", site)] };
        (self.visit)(Event::Slice { track, span, name: timeline.call_name(id), category: call.class.label(), details });
        if let Some(op) = timeline.wait_of(id).and_then(|wait| wait.awaited)
            && let Some(work) = self.op_span(op).filter(|work| (span.start + 1..=span.end).contains(&work.end))
        {
            let from = (self.stream(timeline.ops[op].stream), (work.end - 1).max(work.start));
            (self.visit)(Event::Wait { from, to: (track, span.end - 1) });
        }
    }

    fn op(&mut self, op: OpId) {
        let (timeline, Some(span)) = (self.timeline, self.op_span(op)) else { return };
        let (track, shape) = (self.stream(timeline.ops[op].stream), timeline.shape(op));
        let size = match shape.blocks {
            0 => format!("{} bytes", shape.bytes),
            blocks => format!("{blocks} blocks of {} threads", shape.threads),
        };
        let details = vec![("size", size), ("started after", timeline.ops[op].cause.label().to_owned())];
        (self.visit)(Event::Slice { track, span, name: &shape.name, category: "gpu", details });
    }

    fn finding(&mut self, place: usize, found: &Ranked) {
        let track =
            self.track(0, place, || ("Findings".to_owned(), format!("{}[{}]", found.severity.name(), found.rule.id)));
        let (candidate, end) = (&found.candidate, self.timeline.capture.end);
        let open = candidate.example.iter().flat_map(|example| &example.open);
        let mut spans: Vec<Span> = (open.filter(|open| !matches!(open.place, OpenPlace::Queue)))
            .map(|open| Span::new(open.since, end))
            .chain(candidate.calls.iter().map(|&call| self.call_span(call)))
            .chain(candidate.ops.iter().filter_map(|&op| self.op_span(op)))
            .collect();
        if spans.is_empty() && self.times.is_none() {
            spans.extend(candidate.example.as_ref().map(|example| example.stretch));
        }
        spans.sort_unstable();
        let mut free = i64::MIN;
        for span in spans {
            if span.start >= free {
                let details = if free == i64::MIN { vec![("fix", found.candidate.fix.clone())] } else { Vec::new() };
                (self.visit)(Event::Slice { track, span, name: &found.candidate.title, category: "finding", details });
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
    let mut walker = Walker { timeline, times: times.as_ref(), visit, tracks: FxHashSet::default() };
    // With the whole window, the calls before the first work and after the last are of interest too.
    let calls = if window.kind == WindowKind::Whole && times.is_none() { timeline.calls.ids() } else { window.calls };
    calls.iter().filter(|&call| timeline.calls[call].class != Class::Unrecorded).for_each(|call| walker.call(call));
    timeline.ops_in(window.span).for_each(|op| walker.op(op));
    for range in timeline.ranges().filter(|range| times.is_none() && range.span.meets(window.span)) {
        let (track, name) = (walker.thread(range.thread, true), &timeline.range_names[range.name].text);
        (walker.visit)(Event::Slice { track, span: range.span, name, category: "nvtx", details: Vec::new() });
    }
    let is_shown =
        |found: &&Ranked| found.severity != Severity::Note && !changes.fixes.iter().any(|rule| rule == found.rule.id);
    ranking.findings.iter().filter(is_shown).enumerate().for_each(|(place, found)| walker.finding(place, found));
    Ok(())
}
