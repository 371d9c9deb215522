use polars::prelude::{DataType, PolarsResult, col, lit};
use unstall_ingest::Direction;

use super::rule::{Find, Rule, SPIN_AND_HANG};
use super::runaway_kernel;
use crate::api::is_collective;
use crate::candidate::{Anchor, Candidate, Example, Worth};
use crate::frame::{Row, rows};
use crate::ids::OpId;
use crate::intervals::{Intervals, Span};
use crate::occupancy::fill;
use crate::report::{Confidence, Role};
use crate::scope::Scope;
use crate::timeline::frames::Frames;
use crate::units::{counted, percent, time};

pub(super) const RULE: Rule = Rule {
    id: "spinning-kernel",
    family: SPIN_AND_HANG,
    summary: "A kernel's end follows some other event, not its own work.",
    explanation: "A kernel that loops on a flag looks busy, and counts as 100% utilization, but only holds its \
                  stream. unstall reports a kernel of a millisecond or more whose launches mostly end within 2 µs of \
                  a write from another stream, where that is too regular for chance. An NCCL kernel is reported as \
                  waiting for a peer if it ends with one that started later on another GPU, or takes ten times as \
                  long as its like. No saving is given, because the kernel's length is an effect.",
    fix: "Let the stream wait instead of the kernel, with `cudaStreamWaitEvent` or `cuStreamWaitValue32`, or speed up \
          what it waits for. For NCCL, find the rank that arrives last.",
    ignore_when: "It is a persistent kernel by design, and nothing else needs its stream.",
    role: Role::Slowdown,
    find: Find::Whole(find),
};

/// The greatest probability that all of a kernel's releases are chance.
const CHANCE: f64 = 1e-3;

fn find(scope: &Scope, frames: &Frames) -> PolarsResult<Vec<Candidate>> {
    let timeline = &*scope.timeline;
    if timeline.long_kernels.is_empty() {
        return Ok(Vec::new());
    }
    let is_released = || col("releaser").is_not_null();
    let mostly = is_released().cast(DataType::Float64).mean().over([col("shape")])?.gt(lit(0.6));
    let all_by_chance = col("chance").log(lit(10.0)).sum().over([col("shape")])?;
    // Kernels that one kind of event releases are one finding.
    let by_releaser = (frames.long_kernels.clone())
        .filter(is_released().and(mostly))
        .filter(all_by_chance.lt_eq(lit(CHANCE.log10())).and(col("in_window")))
        .group_by_stable([col("releaser_name")])
        .agg([col("op"), col("releaser")]);
    let describe = |row: &Row| Ok(released(scope, row.get("op")?, &row.get::<Vec<OpId>>("releaser")?));
    let mut found = rows(by_releaser)?.iter().map(describe).collect::<PolarsResult<Vec<_>>>()?;
    let uneven = runaway_kernel::outliers(frames, 0.5)?.into_iter();
    let collectives = uneven.filter(|outliers| is_collective(&timeline.shape(outliers.ops[0]).name));
    found.extend(collectives.map(|outliers| slow_collective(scope, outliers)));
    Ok(found)
}

const FIND_THE_PEER: &str =
    "the fault is on the rank that arrives last: analyse all ranks' traces together to find it, and even out the work";

fn released(scope: &Scope, ops: Vec<OpId>, releasers: &[OpId]) -> Candidate {
    let timeline = &*scope.timeline;
    let (op, releaser) = (ops[ops.len() / 2], releasers[ops.len() / 2]);
    let (names, by) = (timeline.op_names(ops.iter().copied()), timeline.op_name(releaser));
    let is_nccl = is_collective(&timeline.shape(op).name);
    // A collective does real work once its peer has arrived.
    let spin = |(&op, &releaser): (&OpId, &OpId)| {
        let span = timeline.ops[op].span;
        Span { end: if is_nccl { timeline.ops[releaser].span.start } else { span.end }, ..span }
    };
    let held = Intervals::union(ops.iter().zip(releasers).map(spin), scope.window.span).length();
    let (what, fix) = match timeline.shape(releaser).direction {
        _ if is_nccl => ("a peer".to_owned(), FIND_THE_PEER),
        Direction::Upload => (
            "the host".to_owned(),
            "launch the kernel once the data is there, or make its stream wait with cuStreamWaitValue32; if it is \
             persistent by design, ignore this",
        ),
        _ => (
            by.clone(),
            "record an event after the work that it waits for and use cudaStreamWaitEvent, so that no SM spins and no \
             deadlock can arise",
        ),
    };
    let mut evidence = vec![format!(
        "{} ended together with {by} on {}, which most likely released {}",
        counted(ops.len(), "launch"),
        timeline.stream_of(releaser),
        if ops.len() == 1 { "it" } else { "them" }
    )];
    let streams = timeline.streams_of(ops.iter().copied());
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
        in_collective: is_nccl,
        worth: Worth::Held(held),
        example: Some(Example::of_op(
            timeline,
            op,
            timeline.ops[op].span,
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
        in_collective: true,
        ..base
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::{check, rounds};

    /// `receive` runs from 10 to 3,010, and so does `post` end.
    #[test]
    fn a_kernel_ends_with_each_post() {
        check!(rounds(5, |t, _| t.on(1).launch("receive", 3000).host(2980).on(2).launch("post", 10).drain("cudaDeviceSynchronize")), @"
        slow, 15 ms
        warning[spinning-kernel] ×5, held 15 ms
        ");
    }

    #[test]
    fn a_kernel_that_runs_on_after_the_post_was_not_waiting() {
        check!(rounds(5, |t, _| t.on(1).launch("receive", 3000).host(2000).on(2).launch("post", 10).drain("cudaDeviceSynchronize")), @"
        healthy, 15 ms
        note[wide-sync] ×4, saves 36 µs
        ");
    }
}
