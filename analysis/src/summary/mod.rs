//! Puts the report together from the timeline and the ranked findings.

mod breakdown;
mod critical_path;
mod excerpt;
mod finding;
mod overview;
mod tables;
mod verdict;

use rayon::prelude::*;

use crate::api::is_collective;
use crate::ranking::Ranking;
use crate::report::{Lack, Report, SCHEMA_VERSION, Tables, Totals, TraceFacts, WindowFacts};
use crate::scope::Scope;
use crate::timeline::{Framework, Timeline};
use crate::units::{clip, time};
pub(crate) use breakdown::Breakdown;
pub(crate) use tables::tables;

/// Only this many findings carry an excerpt, which bounds the report's size.
const EXCERPTS: usize = 8;

pub(crate) fn report(scope: &Scope, ranking: &Ranking, tables: Tables, name: &str) -> Report {
    let (timeline, window, totals) = (scope.timeline, &scope.window, scope.timeline.trace.totals);
    let findings = || {
        ranking
            .findings
            .par_iter()
            .enumerate()
            .map(|(place, ranked)| finding::describe(scope, ranked, ranking.replay, place < EXCERPTS))
            .collect()
    };
    let predicted = ranking.combined.as_ref().filter(|(saving, _)| *saving > 0).map(|(_, times)| times);
    let ((findings, overview), (gpu, critical_path)) = rayon::join(
        || (findings(), overview::lanes(scope, predicted)),
        || (overview::gpu_use(scope), critical_path::shares(timeline, window)),
    );
    let mut report = Report {
        schema_version: SCHEMA_VERSION,
        unstall_version: env!("CARGO_PKG_VERSION").to_owned(),
        trace: facts(scope, name),
        verdict: Default::default(),
        window: WindowFacts { from_ns: window.from, to_ns: window.to, label: window.label.clone() },
        totals: Totals { kernels: totals.kernels, kernel_ns: totals.kernel_ns, copies: totals.copies },
        replay: ranking.replay,
        combined_saving_ns: ranking.combined.as_ref().map_or(0, |(saving, _)| *saving),
        findings,
        gpu,
        breakdown: scope.breakdown.shares(),
        critical_path,
        overview,
        tables,
        lacks: lacks(timeline),
    };
    report.verdict = verdict::judge(scope, &report);
    report
}

fn facts(scope: &Scope, name: &str) -> TraceFacts {
    let (timeline, trace) = (scope.timeline, &scope.timeline.trace);
    let is_nccl: Vec<bool> = trace.shapes.iter().map(|shape| is_collective(&shape.name)).collect();
    let collectives = scope.window.ops(timeline).filter(|&op| is_nccl[trace.work.shape[op as usize] as usize]);
    let mut used = vec![false; trace.devices.len()];
    trace.work.stream.iter().for_each(|&stream| used[trace.streams[stream as usize].device as usize] = true);
    let mut gpus: Vec<_> =
        trace.devices.iter().zip(used).filter(|(_, used)| *used).map(|(device, _)| (device.id, &device.name)).collect();
    gpus.sort_unstable();
    TraceFacts {
        name: name.to_owned(),
        program: if timeline.calls.is_empty() {
            String::new()
        } else {
            clip(&trace.processes[timeline.process(0) as usize].name, 80)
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
        duration_ns: trace.capture.end,
        utc_start_ns: trace.capture.utc_start_ns,
        exporter: trace.capture.exporter.as_deref().map(|version| clip(version, 40)),
        rank: trace.capture.rank,
        collectives: collectives.clone().count() as u64,
        collective_ns: collectives.map(|op| timeline.duration(op)).sum(),
    }
}

/// How to record stacks for this program.
fn stack_flags(timeline: &Timeline) -> &'static str {
    if timeline.framework == Framework::Cuda {
        "`unstall record --stacks`, or nsys profile --cudabacktrace=all"
    } else {
        "`unstall record --stacks`, or nsys profile --cudabacktrace=sync --python-backtrace=cuda"
    }
}

fn lacks(timeline: &Timeline) -> Vec<Lack> {
    let trace = &timeline.trace;
    let has_stacks = if timeline.framework == Framework::Cuda {
        timeline.calls.stack.iter().any(|&stack| stack != unstall_ingest::NONE)
    } else {
        !trace.python.is_empty()
    };
    let has_graphs = trace.shapes.iter().any(|shape| shape.kind == unstall_ingest::Kind::Graph);
    let part = trace.capture.part.map(|(from, to)| {
        format!(
            "rows outside {} to {}, which were not read; the tables cover only that part",
            time(from.max(0)),
            time(to.min(trace.capture.end))
        )
    });
    let lacks = [
        (!has_stacks, "stacks, so findings cannot name a line or a function", stack_flags(timeline)),
        (
            trace.ranges.is_empty(),
            "NVTX ranges, which name a program's phases and can set the window",
            "nvtxRangePush in C++, or torch.cuda.nvtx.range, with nsys profile -t cuda,nvtx",
        ),
        (has_graphs, "the kernels inside CUDA graphs", "nsys profile --cuda-graph-trace=node"),
        (
            trace.devices.iter().any(|device| device.sms == 0),
            "the size of the GPU, so each kernel is taken to fill it",
            "record and export with a newer nsys",
        ),
        (
            trace.processes.iter().any(|process| process.unfinished > 0),
            "the work that was still queued or running when the capture stopped",
            "let the program end, or record for longer",
        ),
        (part.is_some(), part.as_deref().unwrap_or_default(), "analyse without a window"),
    ];
    lacks
        .into_iter()
        .filter(|(lacks, ..)| *lacks)
        .map(|(_, what, how)| Lack { what: what.to_owned(), how: how.to_owned() })
        .collect()
}
