//! The window's calls, work, ranges and findings one by one, for a timeline viewer.

use rustc_hash::FxHashSet;
use unstall_ingest::{NONE, Trace};

use super::what_if::Changes;
use crate::api::Class;
use crate::candidate::OpenPlace;
use crate::intervals::Span;
use crate::ranking::{Ranked, rank};
use crate::report::Severity;
use crate::scope::Scope;
use crate::timeline::{Cause, Timeline};
use crate::{Error, Selection};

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
    visit: &'b mut dyn FnMut(Event),
    tracks: FxHashSet<Track>,
}

impl Walker<'_, '_> {
    fn track(&mut self, group: u32, row: u32, names: impl FnOnce() -> (String, String)) -> Track {
        let track = Track { group, row: row + 1 };
        if self.tracks.insert(track) {
            let (group, row) = names();
            (self.visit)(Event::Track { track, group, row });
        }
        track
    }

    /// NVTX ranges get a row of their own, since they need not nest with the calls.
    fn thread(&mut self, thread: u32, is_nvtx: bool) -> Track {
        let (timeline, process) = (self.timeline, self.timeline.trace.threads[thread as usize].process);
        let owner = &timeline.trace.processes[process as usize];
        let names = || {
            (
                format!("Host: {} {}", owner.name, owner.pid),
                timeline.thread_name(thread) + if is_nvtx { " NVTX" } else { "" },
            )
        };
        self.track(1 + process, 2 * thread + u32::from(!is_nvtx), names)
    }

    fn stream(&mut self, stream: u32) -> Track {
        let (timeline, device) = (self.timeline, self.timeline.trace.streams[stream as usize].device);
        let gpu = &timeline.trace.devices[device as usize];
        self.track(1 + timeline.trace.processes.len() as u32 + device, stream, || {
            (format!("GPU {}: {}", gpu.id, gpu.name), timeline.stream_name(stream))
        })
    }

    fn finding(&mut self, place: usize, found: &Ranked, mut spans: Vec<Span>) {
        let track = self.track(0, place as u32, || {
            ("Findings".to_owned(), format!("{}[{}]", found.severity.name(), found.rule.id))
        });
        spans.sort_unstable();
        let mut free = i64::MIN;
        for (start, end) in spans {
            if start >= free {
                let details = if free == i64::MIN { vec![("fix", found.candidate.fix.clone())] } else { Vec::new() };
                (self.visit)(Event::Slice {
                    track,
                    span: (start, end),
                    name: &found.candidate.title,
                    category: "finding",
                    details,
                });
                free = end;
            }
        }
    }
}

/// With changes, the times are the replay's, and NVTX ranges are left out, since the replay does not move them.
pub fn walk(trace: Trace, selection: &Selection, changes: &Changes, visit: &mut dyn FnMut(Event)) -> Result<(), Error> {
    let timeline = &Timeline::new(trace, false);
    let scope = Scope::new(timeline, selection)?;
    let (ranking, window, trace) = (rank(&scope, &[])?, &scope.window, &timeline.trace);
    let times =
        if changes.is_empty() { None } else { Some(scope.graph.replay(window, &changes.edits(timeline, &ranking)?)) };
    let call_span = |call: u32| times.as_ref().map_or(timeline.call_span(call), |times| times.call(call));
    let op_span = |op: u32| times.as_ref().map_or(Some(timeline.op_span(op)), |times| times.op(op));
    let mut walker = Walker { timeline, visit, tracks: FxHashSet::default() };

    // With the default window, the calls before the first work and after the last are of interest too.
    let calls = if matches!(selection, Selection::Work) && times.is_none() {
        0..timeline.calls.len() as u32
    } else {
        window.calls.clone()
    };
    for call in calls.filter(|&call| timeline.class(call) != Class::Unrecorded) {
        let (track, span) = (walker.thread(timeline.calls.thread[call as usize], false), call_span(call));
        let site = timeline.places[timeline.calls.site[call as usize] as usize].label();
        let details = if site.is_empty() { Vec::new() } else { vec![("site", site)] };
        (walker.visit)(Event::Slice {
            track,
            span,
            name: timeline.call_name(call),
            category: timeline.class(call).label(),
            details,
        });
        let awaited = timeline.wait_of(call).map(|row| timeline.blockings[row].awaited).filter(|&op| op != NONE);
        if let Some((op, (start, end))) =
            awaited.and_then(|op| Some((op, op_span(op)?))).filter(|(_, (_, end))| (span.0 + 1..=span.1).contains(end))
        {
            let from = (walker.stream(trace.work.stream[op as usize]), (end - 1).max(start));
            (walker.visit)(Event::Wait { from, to: (track, span.1 - 1) });
        }
    }
    for (op, span) in window.ops(timeline).filter_map(|op| Some((op, op_span(op)?))) {
        let (track, shape) = (walker.stream(trace.work.stream[op as usize]), timeline.shape(op));
        let size = if shape.blocks > 0 {
            format!("{} blocks of {} threads", shape.blocks, shape.threads)
        } else {
            format!("{} bytes", shape.bytes)
        };
        let details = vec![
            ("size", size),
            ("started after", Cause::LABELS[timeline.links.cause[op as usize] as usize].to_owned()),
        ];
        (walker.visit)(Event::Slice { track, span, name: &shape.name, category: "gpu", details });
    }
    let ranges = &trace.ranges;
    for range in (0..ranges.len())
        .filter(|&range| times.is_none() && ranges.start[range] < window.to && ranges.end[range] > window.from)
    {
        let (track, name) =
            (walker.thread(ranges.thread[range], true), &trace.range_names[ranges.name[range] as usize].text);
        (walker.visit)(Event::Slice {
            track,
            span: (ranges.start[range], ranges.end[range]),
            name,
            category: "nvtx",
            details: Vec::new(),
        });
    }
    let is_shown =
        |found: &&Ranked| found.severity != Severity::Note && !changes.fixes.iter().any(|rule| rule == found.rule.id);
    for (place, found) in ranking.findings.iter().filter(is_shown).enumerate() {
        let candidate = &found.candidate;
        let open = candidate
            .example
            .iter()
            .flat_map(|example| &example.open)
            .filter(|open| !matches!(open.place, OpenPlace::Queue));
        let mut spans: Vec<Span> = open.map(|open| (open.since, trace.capture.end)).collect();
        spans.extend(
            candidate
                .calls
                .iter()
                .map(|&call| call_span(call))
                .chain(candidate.ops.iter().filter_map(|&op| op_span(op))),
        );
        spans.extend(
            candidate.example.as_ref().filter(|_| spans.is_empty() && times.is_none()).map(|example| example.stretch),
        );
        walker.finding(place, found, spans);
    }
    Ok(())
}
