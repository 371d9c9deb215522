//! A ranked candidate as the report shows it.

use unstall_ingest::NONE;

use super::{excerpt, stack_flags};
use crate::candidate::{Candidate, Worth};
use crate::ranking::Ranked;
use crate::report::{Confidence, Finding, Mask, Replay, Site};
use crate::scope::Scope;
use crate::timeline::{Place, Timeline};
use crate::units::{clip, percent, shorten};

pub(super) fn describe(scope: &Scope, ranked: &Ranked, replay: Option<Replay>, with_excerpt: bool) -> Finding {
    let (timeline, candidate) = (scope.timeline, &ranked.candidate);
    let (mut confidence, mut assumes) = (candidate.confidence, candidate.assumes.clone());
    if let Some(replay) = replay.filter(|replay| ranked.saving.is_some() && !replay.is_faithful()) {
        confidence =
            if replay.error() > 0.1 || confidence < Confidence::High { Confidence::Low } else { Confidence::Medium };
        assumes.push(format!(
            "the replay holds for this fix, although it misses the recording by {}",
            percent(replay.error())
        ));
    }
    // A range narrower than the model's own error says nothing.
    let range =
        ranked.cautious_saving.zip(ranked.saving).filter(|(low, high)| high - low > scope.window.length() / 100);
    let (held_ns, since_ns) = match candidate.worth {
        Worth::Held(time) => (Some(time), None),
        Worth::Hung { since } => (Some(timeline.trace.capture.end - since), Some(since)),
        _ => (None, None),
    };
    Finding {
        rule: ranked.rule.id.to_owned(),
        severity: ranked.severity,
        confidence,
        count: candidate.count as u64,
        saving_ns: ranked.saving,
        saving_range_ns: range.map(Into::into),
        saving_is_lower_bound: matches!(candidate.worth, Worth::Priced { is_lower_bound: true, .. }),
        masked_by: ranked.mask.as_ref().map(|mask| Mask { rule: mask.rule.id.to_owned(), adds_ns: mask.adds }),
        blocked_ns: candidate.blocked,
        held_ns,
        since_ns,
        title: candidate.title.clone(),
        site: site(timeline, candidate),
        evidence: candidate.evidence.clone(),
        fix: candidate.fix.clone(),
        assumes,
        excerpt: candidate
            .example
            .as_ref()
            .filter(|_| with_excerpt)
            .map(|example| excerpt::cut(scope, ranked, example)),
    }
}

/// The NVTX ranges around a call, the libraries' own too.
fn ranges_around(timeline: &Timeline, call: u32) -> Option<String> {
    let (ranges, thread, (_, end)) =
        (&timeline.trace.ranges, timeline.calls.thread[call as usize], timeline.call_span(call));
    let earlier = 0..ranges.start.partition_point(|&start| start < end);
    let open = earlier.filter(|&range| ranges.end[range] >= end && ranges.thread[range] == thread).take(8);
    let names: Vec<String> =
        open.map(|range| clip(&timeline.trace.range_names[ranges.name[range] as usize].text, 40)).collect();
    (!names.is_empty()).then(|| names.join(" > "))
}

fn neighbours(timeline: &Timeline, call: u32) -> Option<String> {
    let name = |calls: &mut dyn Iterator<Item = u32>| {
        calls.take(1000).find_map(|call| timeline.launched(call)).map(|op| timeline.op_name(op))
    };
    match (name(&mut timeline.calls_before(call)), name(&mut timeline.calls_after(call))) {
        _ if timeline.launched(call).is_some() => {
            name(&mut [call].into_iter()).map(|own| format!("the launch of {own}"))
        }
        (Some(before), Some(after)) => Some(format!("after {before}, before {after}")),
        (before, after) => {
            before.map(|before| format!("after {before}")).or(after.map(|after| format!("before {after}")))
        }
    }
}

fn site(timeline: &Timeline, candidate: &Candidate) -> Site {
    let Some(call) = candidate.example.as_ref().map(|example| example.call).filter(|&call| call != NONE) else {
        let function = candidate.function.as_deref().map(|name| shorten(name, 80));
        return Site { label: function.clone().unwrap_or_default(), function, ..Site::default() };
    };
    let place =
        &timeline.places[candidate.sites.first().copied().unwrap_or(timeline.calls.site[call as usize]) as usize];
    let others = candidate
        .sites
        .iter()
        .skip(1)
        .map(|&site| timeline.places[site as usize].label())
        .filter(|label| !label.is_empty());
    let mut site = Site {
        label: place.label(),
        nvtx: ranges_around(timeline, call),
        others: others.take(10).collect(),
        ..Site::default()
    };
    match place {
        Place::Line { file, line, function } => {
            (site.source, site.function) = (Some(format!("{}:{line}", clip(file, 300))), Some(clip(function, 80)))
        }
        Place::Function(_) => site.function = Some(place.label()),
        Place::Nvtx(_) | Place::Unknown => {
            site.neighbours = neighbours(timeline, call);
            site.hint = Some(format!("for the exact place, record with {}", stack_flags(timeline)));
            if site.label.is_empty() {
                site.label = site.neighbours.clone().unwrap_or_else(|| timeline.thread_of(call));
            }
        }
    }
    site
}
