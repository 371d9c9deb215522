//! Puts the report together from the timeline and the ranked findings.

mod critical_path;
mod excerpt;
mod finding;
mod lacks;
pub(crate) mod overview;
mod parts;
mod steps;
mod tables;
pub(crate) mod tracks;
pub(crate) mod verdict;

use rayon::prelude::*;
use unstall_ingest::Source;

use crate::api::{Class, is_collective};
use crate::ids::CallId;
use crate::ranking::Ranking;
use crate::report::{Finding, Report, Role, SCHEMA_VERSION, Totals, TraceFacts, TraceSource};
use crate::scope::Scope;
use crate::timeline::Timeline;
use crate::units::clip;
pub(crate) use tables::tables;

/// Only this many findings carry an excerpt, which bounds the report's size.
const EXCERPTS: usize = 8;

/// The parts of the report that do not depend on the findings.
pub(crate) fn describe(scope: &Scope, name: &str) -> Report {
    let (timeline, window, totals) = (&*scope.timeline, &scope.window, scope.timeline.totals);
    let (critical_path, account) = critical_path::describe(timeline, window);
    Report {
        schema_version: SCHEMA_VERSION,
        unstall_version: env!("CARGO_PKG_VERSION").to_owned(),
        trace: facts(scope, name),
        window: window.facts(timeline),
        steps: steps::describe(scope),
        parts: parts::describe(scope),
        communication: crate::rules::measure_communication(scope),
        totals: Totals { kernels: totals.kernels, kernel_ns: totals.kernel_ns, copies: totals.copies },
        gpu: overview::gpu_use(scope),
        breakdown: scope.breakdown.shares(),
        critical_path,
        account,
        lacks: lacks::lacks(timeline, window),
        ..Report::default()
    }
}

/// Adds the findings, and all that follows from them.
pub(crate) fn judge(scope: &Scope, ranking: &Ranking, mut report: Report, lanes: overview::Lanes) -> Report {
    let describe = |(place, ranked)| finding::describe(scope, ranked, ranking.replay, place < EXCERPTS);
    let shown: Vec<_> = ranking.findings.iter().filter(|found| found.is_worth_a_word(scope.window.length())).collect();
    let findings = || shown.into_par_iter().enumerate().map(describe).collect();
    let predicted = ranking.combined.as_ref().filter(|(saving, _)| *saving > 0).map(|(_, times)| times);
    (report.findings, report.overview) = rayon::join(findings, || lanes.finish(predicted));
    // A hang is why its capture is incomplete, so one piece of advice serves both.
    if let Some((hang, rest)) = report.findings.split_first_mut().filter(|(first, _)| first.role == Role::Hang) {
        rest.iter_mut().filter(|found| found.role == Role::Capture).for_each(|found| found.fix = hang.fix.clone());
    }
    report.replay = ranking.replay;
    report.combined_saving_ns = ranking.combined.as_ref().map_or(0, |(saving, _)| *saving);
    let ignored: Vec<Finding> =
        ranking.ignored.iter().map(|found| finding::describe(scope, found, None, false)).collect();
    report.verdict = verdict::judge(scope, &report, &ignored);
    report
}

/// The findings without their pictures.
pub(crate) fn bare_findings(scope: &Scope, ranking: &Ranking) -> Vec<Finding> {
    ranking.findings.iter().map(|found| finding::describe(scope, found, None, false)).collect()
}

fn options(timeline: &Timeline) -> Vec<String> {
    let has_graphs = timeline.shapes.iter().any(|shape| shape.kind == unstall_ingest::Kind::Graph);
    let is_graph_launch = |call: CallId| timeline.calls[call].class == Class::GraphLaunch;
    let is_optional = timeline.source != Source::Recorder;
    let options = [
        (timeline.has_native_stacks() && is_optional, "native stacks"),
        (!timeline.python.is_empty(), "Python stacks"),
        (!timeline.samples.is_empty(), "CPU samples"),
        (!has_graphs && is_optional && timeline.other_calls(timeline.calls.ids()).any(is_graph_launch), "graph nodes"),
        (timeline.capture.launch_blocking, "CUDA_LAUNCH_BLOCKING"),
    ];
    options.into_iter().filter(|(is_on, _)| *is_on).map(|(_, name)| name.to_owned()).collect()
}

fn facts(scope: &Scope, name: &str) -> TraceFacts {
    let timeline = &*scope.timeline;
    let is_nccl = timeline.shapes.map(|shape| is_collective(&shape.name));
    let searched = is_nccl.contains(&true).then(|| timeline.ops_in(scope.window.span));
    let collectives = searched.into_iter().flatten().filter(|&op| is_nccl[timeline.ops[op].shape]);
    let mut is_used = timeline.devices.each_with(timeline.dump.is_some());
    timeline.used_streams().for_each(|stream| is_used[stream.device] = true);
    let used = timeline.devices.entries().filter(|&(id, _)| is_used[id]);
    let mut gpus: Vec<_> = used.map(|(_, device)| (device.id, &device.name)).collect();
    gpus.sort_unstable();
    let program = timeline.calls.ids().iter().next().map(|call| &timeline.processes[timeline.process(call)].name);
    TraceFacts {
        name: name.to_owned(),
        program: program.map(|name| clip(name, 80)).unwrap_or_default(),
        source: match timeline.source {
            Source::TorchProfiler => TraceSource::TorchProfiler,
            Source::Recorder => TraceSource::Recorder,
            Source::CoreDump => TraceSource::CoreDump,
            _ => TraceSource::Nsight,
        },
        framework: timeline.framework.name().to_owned(),
        gpus: gpus
            .into_iter()
            .take(64)
            .map(
                |(_, name)| {
                    if name.is_empty() { "GPU".to_owned() } else { clip(name.trim_start_matches("NVIDIA "), 40) }
                },
            )
            .collect(),
        duration_ns: timeline.capture.end,
        was_stopped: timeline.was_stopped(),
        utc_start_ns: timeline.capture.utc_start_ns,
        exporter: timeline.capture.exporter.as_deref().map(|version| clip(version, 40)),
        unchecked: timeline.advice().never_recorded.map(|(what, _)| what.to_owned()),
        options: Some(options(timeline)),
        rank: timeline.capture.rank,
        collectives: collectives.clone().count() as u64,
        collective_ns: collectives.map(|op| timeline.duration(op)).sum(),
    }
}
