//! A ranked diagnosis as the report shows it.

use rustc_hash::FxHashMap;
use unstall_ingest::{Source, StreamKind};

use super::excerpt;
use super::lacks::stack_flags;
use crate::base::{CallId, OpId, StackId, clip, grouped, percent, shorten};
use crate::diagnosis::{Diagnosis, Worth};
use crate::libraries::{is_plumbing, user_frames};
use crate::ranking::{Ranked, Scope};
use crate::report::{Confidence, Finding, Mask, Replay, Site, SiteKind};
use crate::timeline::{Place, Timeline, frame_label};

/// A finding names so many further places.
const MOST_OTHERS: usize = 50;
const MOST_FRAMES: usize = 12;

pub(super) fn describe(scope: &Scope, ranked: &Ranked, replay: Option<Replay>, with_excerpt: bool) -> Finding {
    let (timeline, found) = (&*scope.timeline, &ranked.diagnosis);
    let (mut confidence, mut assumes) = (found.confidence, ranked.words.assumes.clone());
    if let Some(replay) = replay.filter(|replay| ranked.saving.is_some() && !replay.is_faithful()) {
        confidence =
            if replay.error() > 0.1 || confidence < Confidence::High { Confidence::Low } else { Confidence::Medium };
        assumes.push(format!(
            "the replay holds for this fix, although it misses the recording by {}",
            percent(replay.error())
        ));
    }
    if found.is_own_code && timeline.source == Source::TorchProfiler && !timeline.python.is_empty() {
        let stretch = "the host's time is as recorded, although with_stack can make Python three times slower; record \
                       without it for the true saving";
        assumes.push(stretch.to_owned());
    }
    let blocked = found.claim.waits.iter().map(|&wait| timeline.waits[wait].blocked).reduce(|a, b| a + b);
    let (held_ns, since_ns) = match found.worth {
        Worth::Held(time) => (Some(time), None),
        Worth::Hung(Some(stood)) => (Some(stood.length()), Some(stood.start)),
        _ => (None, None),
    };
    let site = site(timeline, found);
    Finding {
        id: String::new(),
        rule: ranked.rule.id.to_owned(),
        role: ranked.rule.role,
        in_collective: found.in_collective,
        severity: ranked.severity,
        confidence,
        count: found.count as u64,
        saving_ns: ranked.saving,
        saving_range_ns: ranked.range(scope.window.length()).map(Into::into),
        saving_is_lower_bound: matches!(found.worth, Worth::Priced { is_lower_bound: true, .. }),
        masked_by: ranked.mask.as_ref().map(|mask| Mask { rule: mask.rule.id.to_owned(), adds_ns: mask.adds }),
        covered_by: ranked.covered_by.map(|rule| rule.id.to_owned()),
        accepted: None,
        blocked_ns: blocked,
        held_ns,
        since_ns,
        title: ranked.words.title.clone(),
        evidence: ranked.words.evidence.iter().cloned().chain(first_launch(timeline, found, &site)).collect(),
        site,
        waiting: ranked.words.waiting.clone(),
        fix: ranked.words.fix.clone(),
        alternatives: ranked.alternatives.clone(),
        otherwise: ranked.words.otherwise.clone(),
        assumes,
        excerpt: found.example.as_ref().filter(|_| with_excerpt).map(|example| excerpt::cut(scope, ranked, example)),
    }
}

/// Of a C++ program's launches only each kernel's first has a stack. One into the default stream says nothing of those
/// into others.
fn first_launch(timeline: &Timeline, found: &Diagnosis, site: &Site) -> Option<String> {
    let call = found.example.as_ref()?.call.filter(|_| site.kind == SiteKind::Neighbours)?;
    let kind = |op: OpId| (&timeline.shape(op).full_name, timeline.stream(op).kind == StreamKind::Default);
    let own = timeline.launched(call).filter(|_| timeline.source == Source::Recorder)?;
    let is_exact = |other: &CallId| timeline.places[timeline.calls[*other].site].is_exact();
    let mut placed = timeline.calls.ids().iter().take_while(|&other| other < call).filter(is_exact);
    let first = placed.find(|&other| timeline.launched(other).is_some_and(|op| kind(op) == kind(own)))?;
    let place = timeline.places[timeline.calls[first].site].label();
    Some(format!("{} was first launched at {place}", timeline.op_name(own)))
}

/// The NVTX ranges around a call, the libraries' own too.
fn ranges_around(timeline: &Timeline, call: CallId) -> Option<String> {
    let (thread, end) = (timeline.calls[call].thread, timeline.calls[call].span.end);
    let earlier = timeline.ranges().take_while(|range| range.span.start < end);
    let open = earlier.filter(|range| range.span.end >= end && range.thread == thread);
    let open = open.filter(|range| !is_plumbing(&timeline.range_names[range.name].text)).take(8);
    let names: Vec<String> = open.map(|range| clip(&timeline.range_names[range.name].text, 40)).collect();
    (!names.is_empty()).then(|| names.join(" > "))
}

/// A source line or a function. None for any other place.
fn exact_site(timeline: &Timeline, place: &Place) -> Option<Site> {
    let labelled = Site { label: place.label(), ..Site::default() };
    match place {
        Place::Line { file, line, function, path } => Some(Site {
            kind: SiteKind::Line,
            source: place.source(),
            text: timeline.line_text(file, *line).map(|text| clip(text, 200)),
            function: Some(shorten(function, 80)),
            operation: Some(path.clone()).filter(|path| !path.is_empty()),
            ..labelled
        }),
        Place::Function(_) => Some(Site { kind: SiteKind::Function, function: Some(place.label()), ..labelled }),
        Place::Nvtx(_) | Place::Unknown => None,
    }
}

fn vague_site(timeline: &Timeline, place: &Place, call: CallId) -> Site {
    let neighbours = timeline.neighbours(call);
    let (kind, label) = match &neighbours {
        _ if !place.label().is_empty() => (SiteKind::Range, place.label()),
        Some(neighbours) => (SiteKind::Neighbours, neighbours.clone()),
        None => (SiteKind::Thread, timeline.thread_of(call)),
    };
    // `unstall run` takes all the stacks that can be had.
    let hint = (timeline.source != Source::Recorder)
        .then(|| format!("for the exact place, record with {}", stack_flags(timeline)));
    Site { label, kind, neighbours, hint, ..Site::default() }
}

/// The user's frames from a place outwards.
fn stack_from(timeline: &Timeline, place: &Place, stack: Option<StackId>) -> Vec<String> {
    let frames =
        user_frames(timeline.frames(stack)).skip_while(|frame| Place::of_frame(frame).label() != place.label());
    frames.take(MOST_FRAMES).map(frame_label).collect()
}

fn site(timeline: &Timeline, found: &Diagnosis) -> Site {
    let call = found.example.as_ref().and_then(|example| example.call);
    // The backward pass can launch the most, and has no Python line.
    let first_line = found.sites.iter().find(|&&site| matches!(timeline.places[site], Place::Line { .. }));
    let of_calls = first_line.or(found.sites.first()).copied().or(call.map(|call| timeline.calls[call].site));
    let given = found.place.as_ref().filter(|place| **place != Place::Unknown);
    let Some(place) = given.or(of_calls.map(|site| &timeline.places[site])) else { return Site::default() };
    let others = found.sites.iter().map(|&site| timeline.places[site].label());
    let others = grouped(others.filter(|label| !label.is_empty() && *label != place.label()), String::clone);
    let is_here = |call: &&CallId| Some(timeline.calls[**call].site) == of_calls;
    let stack = found.stack.or_else(|| timeline.any_stack(*call.iter().chain(&found.claim.calls).find(is_here)?));
    let site = exact_site(timeline, place).or(call.map(|call| vague_site(timeline, place, call))).unwrap_or_default();
    let needs_lines = site.kind == SiteKind::Function && timeline.source == Source::Recorder;
    Site {
        nvtx: call.filter(|_| given.is_none()).and_then(|call| ranges_around(timeline, call)),
        others: others.into_iter().take(MOST_OTHERS).filter_map(|mut same| same.pop()).collect(),
        stack: stack_from(timeline, place, stack),
        hint: site.hint.clone().or(needs_lines.then(|| "for the line, compile with -g".to_owned())),
        neighbours: site.neighbours.clone().filter(|_| given.is_none()),
        ..site
    }
}

/// FNV-1a, since an id must not change with the compiler or a library.
pub(crate) fn give_ids(findings: &mut [Finding]) {
    let mut seen = FxHashMap::<String, usize>::default();
    for finding in findings {
        let site = &finding.site;
        let file = site.source.as_ref().and_then(|source| source.rsplit_once(':')).map(|(file, _)| file);
        let label = Some(&*site.label).filter(|_| site.kind != SiteKind::Thread);
        let parts = [file, site.function.as_deref(), site.text.as_deref().or(label)];
        let bytes = parts.into_iter().flat_map(|part| part.unwrap_or_default().bytes().chain([0]));
        let id = format!(
            "{}-{:08x}",
            finding.rule,
            bytes.fold(0x811c_9dc5u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
        );
        let count = *seen.entry(id.clone()).and_modify(|count| *count += 1).or_insert(1);
        finding.id = if count == 1 { id } else { format!("{id}-{count}") };
    }
}
