mod identity;

use polars::prelude::{PolarsResult, col, lit};
use unstall_ingest::{Damage, NONE, StreamKind};

use super::{Find, Rule, SPIN_AND_HANG, stuck};
use crate::api::{Class, is_collective};
use crate::candidate::{Candidate, Example, OpenBar, OpenPlace, Worth};
use crate::occupancy::{Load, resident_blocks};
use crate::report::Confidence;
use crate::scope::{Scope, class_in, grouped, has, select};
use crate::timeline::{Block, Timeline};
use crate::units::{MS, counted, number, shorten, time};
use identity::{Identity, Source, identify};

pub(super) const RULE: Rule = Rule {
    id: "hung-kernel",
    family: SPIN_AND_HANG,
    summary: "A launch never finished, and its stream stood still until the capture ended.",
    explanation: "A kernel that never ends leaves no row in a trace. What is left is a successful launch with no work \
        behind it, and the profiler's count of unfinished work. A healthy run that is stopped early has both too, so \
        unstall also requires that no later sync covered the launch, and that it stood for a quarter of a second and \
        far longer than any kernel that finished. The kernel is named from the launch's backtrace, else from the \
        repeating pattern of launches.",
    fix: "Look inside the kernel, for a loop that waits for another block, another kernel or the host. More syncs on \
        the host cannot help. `cuda-gdb`, attached to the hung program, shows the line.",
    ignore_when: "The kernel is meant to run that long, as a persistent kernel is. A trace cannot tell endless from very long.",
    find: Find::Whole(find),
};

const MIN_SILENCE: i64 = 250 * MS;
/// The silence must be this many times the longest work that finished: of the same kernel, and of any.
const TIMES_OWN: i64 = 10;
const TIMES_ANY: i64 = 3;

struct Hang {
    launch: u32,
    identity: Option<Identity>,
    /// Known only from an earlier run of the same kernel.
    stream: Option<u32>,
    since: i64,
    /// Later calls of the process whose work never ran either.
    behind: Vec<u32>,
}

fn find(scope: &Scope) -> PolarsResult<Vec<Candidate>> {
    let (timeline, trace) = (scope.timeline, &scope.timeline.trace);
    if timeline.rare.unfinished.is_empty() || trace.damage.contains_key(&Damage::CoreTables) {
        return Ok(Vec::new());
    }
    let rowless = class_in(&[Class::Launch, Class::GraphLaunch]).and(has("op").not()).and(col("status").eq(lit(0u32)));
    let launches = select(timeline.call_frame().filter(rowless), "call")?;
    let hangs = grouped(launches, |call| timeline.process(call))
        .into_iter()
        .filter_map(|launches| first_hang(timeline, &launches));
    Ok(hangs.map(|hang| describe(timeline, &hang)).collect())
}

/// Of one process's launches without work, the first that the trace does not show to have finished.
fn first_hang(timeline: &Timeline, launches: &[u32]) -> Option<Hang> {
    let (trace, process) = (&timeline.trace, timeline.process(launches[0]));
    let is_whole = || !trace.work.is_empty() && !timeline.calls.class.contains(&(Class::Unrecorded as u32));
    let unfinished = if !trace.capture.has_diagnostics && is_whole() {
        launches.len()
    } else {
        trace.processes[process as usize].unfinished as usize
    };
    let own_waits = || timeline.blockings.iter().rev().filter(|wait| timeline.process(wait.call) == process);
    let contexts = grouped(0..trace.streams.len() as u32, |stream| {
        (trace.streams[stream as usize].process == process).then(|| trace.streams[stream as usize].context)
    });
    let is_one_context =
        contexts.iter().filter(|streams| trace.streams[streams[0] as usize].process == process).count() <= 1;
    let drained = own_waits()
        .find(|wait| timeline.class(wait.call) == Class::DeviceSync)
        .filter(|_| is_one_context)
        .map_or(0, |wait| wait.call);
    // Launches beyond the profiler's count of unfinished work have merely lost their rows.
    let launch =
        launches[launches.len().saturating_sub(unfinished)..].iter().copied().find(|&launch| launch >= drained)?;
    let identity = identify(timeline, launch);
    let twin = identity.as_ref().and_then(|identity| identity.twin);
    let mut later = (launch + 1..timeline.calls.len() as u32).filter(|&call| timeline.process(call) == process);
    let stream = twin.map(|op| trace.work.stream[op as usize]).filter(|&stream| {
        let was_synced = own_waits().take_while(|wait| wait.call > launch).any(|wait| {
            wait.block == Block::Stream(stream) && timeline.call_span(wait.call).0 > timeline.call_span(launch).1
        });
        !was_synced
            && !later.any(|call| timeline.op_of(call).is_some() && timeline.calls.stream[call as usize] == stream)
    });

    // It may have waited for anything issued before it. A stream that nothing ties to others waits only for itself.
    let is_free = |&stream: &u32| {
        let waits_for_events = (0..launch)
            .rev()
            .take(10_000)
            .any(|call| timeline.class(call) == Class::WaitEvent && timeline.calls.stream[call as usize] == stream);
        trace.streams[stream as usize].kind == StreamKind::NonBlocking && !waits_for_events
    };
    let only = stream.filter(is_free);
    let own = (0..trace.work.len() as u32).filter(|&op| timeline.stream(op).process == process);
    let (mut since, mut longest, mut longest_twin) = (timeline.call_span(launch).1, 0, 0);
    for op in own {
        let is_ahead = only.is_none_or(|stream| trace.work.stream[op as usize] == stream)
            || Load::of(timeline.shape(op), timeline.device(op)).slots >= Load::FULL;
        if timeline.links.call[op as usize] < launch && is_ahead {
            since = since.max(timeline.op_span(op).1);
        }
        longest = longest.max(timeline.duration(op));
        if twin.is_some_and(|twin| timeline.shape(twin).name == timeline.shape(op).name) {
            longest_twin = longest_twin.max(timeline.duration(op));
        }
    }
    let usual = if twin.is_some() { TIMES_OWN * longest_twin } else { TIMES_ANY * longest };
    let behind = timeline
        .rare
        .unfinished
        .iter()
        .copied()
        .filter(|&call| call > launch && timeline.process(call) == process)
        .collect();
    (trace.capture.end - since >= MIN_SILENCE.max(usual)).then_some(Hang { launch, identity, stream, since, behind })
}

/// Which kernel it is, and what its earlier runs say.
fn history(timeline: &Timeline, hang: &Hang) -> Vec<String> {
    let Some(identity) = &hang.identity else {
        let is_first = if timeline.rare.loads.contains(&hang.launch) {
            "it is this kernel's first launch"
        } else {
            "the launches before it form no pattern"
        };
        return vec![format!(
            "the trace cannot name the kernel: {is_first}, and there is no backtrace (`unstall record --stacks` takes one)"
        )];
    };
    let name = shorten(&identity.name, 60);
    let mut lines = vec![match identity.source {
        Source::Backtrace => format!("the launch's backtrace names the kernel: {name}"),
        Source::Pattern(period) => format!(
            "the name {name} is inferred from the pattern of launches, which repeats every {}",
            counted(period, "call")
        ),
    }];
    let Some(twin) = identity.twin else { return lines };
    let runs = timeline
        .calls_before(hang.launch)
        .filter_map(|call| timeline.op_of(call))
        .filter(|&op| timeline.shape(op).name == identity.name);
    let (count, longest) = runs.fold((0, 0), |(count, longest), op| (count + 1, timeline.duration(op).max(longest)));
    lines.push(format!(
        "this is launch {} of {name}, after {} of at most {}",
        count + 1,
        counted(count, "good run"),
        time(longest)
    ));
    let shape = timeline.shape(twin);
    if let Some(fit) = resident_blocks(shape, timeline.device(twin)) {
        let limit = if 2 * shape.blocks >= fit {
            "; a larger grid whose blocks wait for each other can never finish"
        } else {
            ""
        };
        lines.push(format!(
            "its last good run had {} of {} threads, and {} such blocks fit on this GPU at once{limit}",
            counted(shape.blocks as usize, "block"),
            shape.threads,
            number(fit)
        ));
    }
    lines
}

fn describe(timeline: &Timeline, hang: &Hang) -> Candidate {
    let (end, launch, process) = (timeline.trace.capture.end, hang.launch, timeline.process(hang.launch));
    let name = hang.identity.as_ref().map_or("a kernel".to_owned(), |identity| shorten(&identity.name, 60));
    let on = hang.stream.map_or(String::new(), |stream| format!(" on {}", timeline.stream_name(stream)));
    let mut evidence = vec![format!(
        "{} succeeded at {}, but its work{on} was still unfinished {} later, when the capture ended",
        timeline.call_name(launch),
        time(timeline.call_span(launch).0),
        time(end - hang.since)
    )];
    evidence.extend(history(timeline, hang));
    let mut open = vec![OpenBar {
        place: OpenPlace::Stream(hang.stream.unwrap_or(NONE)),
        since: hang.since,
        label: format!("{name} never ends"),
    }];
    let mut fix = "look inside the kernel, not at the host: more syncs cannot help. If one block waits for another, note that blocks run in \
        no promised order and need not be resident together; use a cooperative launch (cudaLaunchCooperativeKernel and grid.sync()) or two kernels"
        .to_owned();
    if let Some(&next) = hang.behind.first() {
        let queued = format!(
            "{} ({})",
            counted(hang.behind.len(), "later call"),
            timeline.call_names(hang.behind.iter().copied())
        );
        evidence.push(format!("the work of {queued} never finished either: it queues behind, because a stream, the default stream too, runs one thing at a time"));
        open.push(OpenBar {
            place: OpenPlace::Queue,
            since: timeline.call_span(next).1.max(hang.since),
            label: format!("{queued} queued"),
        });
        fix = format!(
            "if it waits for a later kernel or copy, put each on its own non-blocking stream, copy with cudaMemcpyAsync, and load the kernels beforehand (cudaFuncGetAttributes). Otherwise {fix}"
        );
    }
    if is_collective(&name) {
        fix = "a collective waits for every rank: analyse all ranks' traces together, and look at the one that stopped first or never launched it".to_owned();
    }
    let running: Vec<u32> = (0..timeline.trace.work.len() as u32)
        .rev()
        .take(1000)
        .filter(|&op| timeline.op_span(op).0 > (hang.since + end) / 2 && timeline.stream(op).process == process)
        .collect();
    if !running.is_empty() {
        evidence.push(format!(
            "the GPU itself is fine: work on {} ran on meanwhile",
            timeline.stream_names(running.iter().map(|&op| timeline.trace.work.stream[op as usize]))
        ));
    }
    // A thread that is in a call at the end, as any busy one may be, is stuck only if it has been for long.
    let stuck: Vec<_> = stuck::threads(timeline)
        .into_iter()
        .filter(|stuck| {
            timeline.trace.threads[stuck.thread as usize].process == process && end - stuck.since >= MIN_SILENCE / 2
        })
        .take(3)
        .collect();
    evidence.extend(stuck.iter().map(|stuck| stuck.sentence(timeline)));
    open.extend(stuck.iter().map(stuck::Stuck::bar));
    let last = timeline.calls_after(launch).last().unwrap_or(launch);
    if stuck.is_empty() && end - timeline.call_span(last).1 >= MIN_SILENCE {
        evidence.push(format!(
            "{} returned from no CUDA call after {} at {}; a cudaMemcpy or a sync behind the kernel would be stuck, and only CPU samples could show it",
            timeline.thread_of(last), timeline.call_name(last), time(timeline.call_span(last).1)
        ));
    }
    evidence.push(super::hung_call::SYMPTOMS.to_owned());
    let first_work = timeline.trace.work.start.first().copied().unwrap_or(hang.since);
    let recent = timeline.calls_before(launch).take(12).map(|call| timeline.call_span(call).0);
    let lead_in = recent.take_while(|&start| start >= first_work).last().unwrap_or(timeline.call_span(launch).0);
    Candidate {
        title: format!("{name} never finished"),
        evidence,
        fix,
        assumes: vec!["it would not have ended later: a trace cannot tell endless from very long".to_owned()],
        confidence: if !timeline.trace.capture.has_diagnostics {
            Confidence::Low
        } else if hang.identity.as_ref().is_some_and(|identity| identity.twin.is_some()) {
            Confidence::High
        } else {
            Confidence::Medium
        },
        count: 1,
        worth: Worth::Hung { since: hang.since },
        calls: vec![launch],
        example: Some(Example {
            call: launch,
            stretch: (lead_in, hang.since + (hang.since - lead_in).max(MS / 10)),
            arrow: None,
            open,
        }),
        ..Candidate::default()
    }
}
