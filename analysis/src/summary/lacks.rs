//! What a capture lacks, and how to record it.

use unstall_ingest::{Chore, Class, Kind, Source};

use crate::base::{CallId, MS, counted, grouped, list, shorten, time};
use crate::libraries::CUDA;
use crate::report::Lack;
use crate::steps::Window;
use crate::timeline::Timeline;

/// How to record stacks for this program.
pub(super) fn stack_flags(timeline: &Timeline) -> &'static str {
    if timeline.framework == CUDA { timeline.advice().native_stacks } else { timeline.advice().python_stacks }
}

/// Calls whose meaning unstall does not know, and that take real time.
fn unknown_calls(timeline: &Timeline, window: &Window) -> Option<String> {
    let is_known = timeline.call_names.map(|name| Chore::of(name).is_some() || name.contains("Profiler"));
    let is_unknown =
        |&call: &CallId| timeline.calls[call].class == Class::Other && !is_known[timeline.calls[call].name];
    let by_name = grouped(
        timeline.other_calls(window.calls).filter(|&call| timeline.calls[call].op.is_none()).filter(is_unknown),
        |&call| timeline.calls[call].name,
    );
    let describe = |calls: &Vec<CallId>| {
        let total: i64 = calls.iter().map(|&call| timeline.calls[call].span.length()).sum();
        let name = shorten(timeline.call_name(calls[0]), 60);
        (total >= MS.max(window.length() / 100))
            .then(|| format!("{name} ({}, {})", counted(calls.len(), "call"), time(total)))
    };
    let named: Vec<String> = by_name.iter().filter_map(describe).collect();
    (!named.is_empty()).then(|| format!("the meaning of {}, whose time the replay keeps as it was", list(&named)))
}

pub(super) fn lacks(timeline: &Timeline, window: &Window) -> Vec<Lack> {
    if timeline.source == Source::CoreDump {
        let what = "all but one moment: earlier and queued kernels, the host's calls, and all times".to_owned();
        return vec![Lack { what, how: "`unstall run --timeout 30s -- PROGRAM`".to_owned() }];
    }
    if timeline.capture.attached.is_some() {
        let what = "the program's CUDA calls and all GPU times".to_owned();
        return vec![Lack { what, how: "`unstall watch --out DIR -- PROGRAM`".to_owned() }];
    }
    let advice = timeline.advice();
    let has_stacks = if timeline.framework == CUDA || timeline.source == Source::Recorder {
        timeline.has_native_stacks()
    } else {
        !timeline.python.is_empty()
    };
    let has_graphs =
        timeline.source != Source::Recorder && timeline.shapes.iter().any(|shape| shape.kind == Kind::Graph);
    let part = timeline.capture.part.map(|(from, to)| {
        format!(
            "rows outside {} to {}, which were not read; the tables cover only that part",
            time(from.max(0)),
            time(to.min(timeline.capture.end))
        )
    });
    let unknown = unknown_calls(timeline, window);
    let inferred = format!(
        "the stream or event of {}, so what each waited for is inferred from the times",
        counted(timeline.rare.inferred_waits, "wait")
    );
    let (never, other_profiler) = advice.never_recorded.unwrap_or_default();
    let lacks = [
        (
            timeline.is_untimed(),
            "the GPU's times, so work is drawn where it was issued, and the last before a wait lasts until that ends",
            "`unstall run`, or `unstall watch --gpu-times always`",
        ),
        (timeline.rare.inferred_waits > 0, &*inferred, advice.sync_targets),
        (!never.is_empty(), never, other_profiler),
        (
            has_stacks && advice.names_functions,
            "the line that ran, so a source line is the first of its function",
            other_profiler,
        ),
        (!has_stacks, "stacks, so findings cannot name a line or a function", stack_flags(timeline)),
        (
            timeline.ranges().len() == 0,
            "NVTX ranges, which name a program's phases and can set the window",
            advice.ranges,
        ),
        (has_graphs, "the kernels inside CUDA graphs", advice.graph_nodes),
        (
            timeline.devices.iter().any(|device| device.sms == 0),
            "the size of the GPU, so each kernel is taken to fill it",
            advice.gpu_size,
        ),
        (
            timeline.processes.iter().any(|process| process.unfinished > 0),
            "the work that was still queued or running when the capture stopped",
            "let the program end, or record for longer",
        ),
        (
            unknown.is_some(),
            unknown.as_deref().unwrap_or_default(),
            "check whether they wait for the GPU; if so, savings near them are off",
        ),
        (
            timeline.capture.kept_from.is_some(),
            "the start of the run, which gave way to its end at the size limit or on a full disk, or had no GPU times",
            "raise --max-size",
        ),
        (part.is_some(), part.as_deref().unwrap_or_default(), "analyse without a window"),
    ];
    lacks
        .into_iter()
        .filter(|(lacks, ..)| *lacks)
        .map(|(_, what, how)| Lack { what: what.to_owned(), how: how.to_owned() })
        .collect()
}
