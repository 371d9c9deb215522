use polars::prelude::{DataType, IntoLazy, PolarsResult, col, lit};
use unstall_ingest::Direction;

use super::{Find, Rule, SPIN_AND_HANG, runaway_kernel};
use crate::api::is_collective;
use crate::candidate::{Anchor, Candidate, Example, Worth};
use crate::intervals::Intervals;
use crate::occupancy::fill;
use crate::report::Confidence;
use crate::scope::{Scope, grouped, has, select};
use crate::units::{counted, percent, time};

pub(super) const RULE: Rule = Rule {
    id: "spinning-kernel",
    family: SPIN_AND_HANG,
    summary: "A kernel's end follows some other event, not its own work.",
    explanation: "A kernel that loops on a flag looks busy, and counts as 100% utilization, but only holds its stream. \
        unstall reports a kernel of a millisecond or more whose launches mostly end within 2 µs of a write from \
        another stream, where that is too regular for chance. An NCCL kernel is reported as waiting for a peer if it \
        ends with one that started later on another GPU, or takes ten times as long as its like. The NCCL cases \
        are tested on synthetic traces only. No saving is given, because the kernel's length is an effect.",
    fix: "Let the stream wait instead of the kernel, with `cudaStreamWaitEvent` or `cuStreamWaitValue32`, or speed up \
        what it waits for. For NCCL, find the rank that arrives last.",
    ignore_when: "It is a persistent kernel by design, and nothing else needs its stream.",
    find: Find::Whole(find),
};

/// The greatest probability that all of a kernel's releases are chance.
const CHANCE: f64 = 1e-3;

fn find(scope: &Scope) -> PolarsResult<Vec<Candidate>> {
    let (timeline, long) = (scope.timeline, &scope.timeline.long_kernels);
    if long.is_empty() {
        return Ok(Vec::new());
    }
    let mostly = has("releaser").cast(DataType::Float64).mean().over([col("shape")])?.gt(lit(0.6));
    let rows = select(long.frame().lazy().with_row_index("row", None).filter(has("releaser").and(mostly)), "row")?;
    let in_window =
        |&row: &u32| crate::intervals::overlap(timeline.op_span(long.op[row as usize]), scope.window.span()) > 0;
    let is_convincing = |rows: &Vec<u32>| {
        rows.iter()
            .map(|&row| f64::from(long.chance[row as usize].max(1)) / 1e6)
            .map(|chance| chance.min(0.5))
            .product::<f64>()
            <= CHANCE
    };
    let by_shape = grouped(rows, |row| long.shape[row as usize]).into_iter().filter(is_convincing);
    let mut rows: Vec<u32> = by_shape.flatten().filter(in_window).collect();
    rows.sort_unstable();
    // Kernels that one kind of event releases are one finding.
    let by_releaser = grouped(rows, |row| &timeline.shape(long.releaser[row as usize]).name);
    let pairs = |rows: Vec<u32>| {
        rows.into_iter().map(|row| (long.op[row as usize], long.releaser[row as usize])).collect::<Vec<_>>()
    };
    let mut found: Vec<Candidate> = by_releaser.into_iter().map(|rows| released(scope, &pairs(rows))).collect();
    let is_nccl = |outliers: &runaway_kernel::Outliers| is_collective(&timeline.shape(outliers.ops[0]).name);
    found.extend(
        runaway_kernel::outliers(scope, 0.5)?
            .into_iter()
            .filter(is_nccl)
            .map(|outliers| slow_collective(scope, outliers)),
    );
    Ok(found)
}

const FIND_THE_PEER: &str =
    "the fault is on the rank that arrives last: analyse all ranks' traces together to find it, and even out the work";

fn released(scope: &Scope, pairs: &[(u32, u32)]) -> Candidate {
    let timeline = scope.timeline;
    let ops: Vec<u32> = pairs.iter().map(|&(op, _)| op).collect();
    let (op, releaser) = pairs[pairs.len() / 2];
    let (names, by) = (timeline.op_names(ops.iter().copied()), timeline.op_name(releaser));
    let is_nccl = is_collective(&timeline.shape(op).name);
    // A collective does real work once its peer has arrived.
    let until =
        |&(op, releaser): &(u32, u32)| if is_nccl { timeline.op_span(releaser).0 } else { timeline.op_span(op).1 };
    let held =
        Intervals::union(pairs.iter().map(|pair| (timeline.op_span(pair.0).0, until(pair))), scope.window.span())
            .overlap(scope.window.span());
    let (what, fix) = match timeline.shape(releaser).direction {
        _ if is_nccl => ("a peer".to_owned(), FIND_THE_PEER),
        Direction::Upload => (
            "the host".to_owned(),
            "launch the kernel once the data is there, or make its stream wait with cuStreamWaitValue32; if it is persistent by design, ignore this",
        ),
        _ => (
            by.clone(),
            "record an event after the work that it waits for and use cudaStreamWaitEvent, so that no SM spins and no deadlock can arise",
        ),
    };
    let mut evidence = vec![format!(
        "{} ended together with {by} on {}, which most likely released {}",
        counted(ops.len(), "launch"),
        timeline.stream_of(releaser),
        if ops.len() == 1 { "it" } else { "them" }
    )];
    let streams = timeline.stream_names(ops.iter().map(|&op| timeline.trace.work.stream[op as usize]));
    evidence
        .push(format!("{names} held {streams} for {}, and counted as \"GPU utilization\" all that time", time(held)));
    evidence.extend(
        fill(timeline.shape(op), timeline.device(op)).map(|fill| format!("it fills {} of the SMs", percent(fill))),
    );
    Candidate {
        title: format!("{names} {} for {what}", if names.contains(" and ") { "wait" } else { "waits" }),
        evidence,
        fix: fix.to_owned(),
        assumes: vec!["the kernel loops on a flag: the trace shows only its timing, not its code".to_owned()],
        confidence: if ops.len() >= 3 { Confidence::High } else { Confidence::Medium },
        count: ops.len(),
        worth: Worth::Held(held),
        example: Some(Example::of_op(
            timeline,
            op,
            timeline.op_span(op),
            Some((Anchor::OpStart(op), Anchor::OpEnd(releaser))),
        )),
        ops,
        ..Candidate::default()
    }
}

fn slow_collective(scope: &Scope, outliers: runaway_kernel::Outliers) -> Candidate {
    let base = runaway_kernel::describe(scope, outliers);
    Candidate {
        title: format!("{} waits for a peer", scope.timeline.op_name(base.ops[0])),
        fix: FIND_THE_PEER.to_owned(),
        assumes: vec!["these launches moved no more data than the others; the peer is not in this trace".to_owned()],
        confidence: Confidence::Low,
        ..base
    }
}
