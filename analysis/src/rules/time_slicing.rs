use polars::prelude::{PolarsResult, col, lit};
use unstall_ingest::Kind;

use super::rule::{Find, Rule, SERIALIZATION};
use crate::candidate::{Candidate, Example, REPEATED, Worth};
use crate::frame::{Row, is_any, rows};
use crate::ids::OpId;
use crate::items::distinct;
use crate::occupancy::fill;
use crate::replay::Edit;
use crate::report::{Confidence, Role};
use crate::scope::Scope;
use crate::timeline::frames::Frames;
use crate::units::{counted, percent};

pub(super) const RULE: Rule = Rule {
    id: "time-slicing",
    family: SERIALIZATION,
    summary: "Processes take turns on one GPU.",
    explanation: "Kernels of different processes never run side by side, however small they are: the GPU is \
                  time-sliced between them. unstall reports a GPU on which one process's kernels wait behind \
                  another's, or are stretched by them. The saving is that of letting them share the GPU, so it is \
                  small if each kernel fills it.",
    fix: "Give each process a GPU of its own, or run them under MPS.",
    ignore_when: "MPS is on already, which a trace does not show, or the sharing is meant.",
    role: Role::Slowdown,
    find: Find::Whole(find),
};

fn find(scope: &Scope, frames: &Frames) -> PolarsResult<Vec<Candidate>> {
    if distinct(scope.timeline.streams.iter().map(|stream| stream.process)).len() < 2 {
        return Ok(Vec::new());
    }
    let held = col("op").filter(col("behind_other_process").or(col("alone").lt(col("duration") * lit(0.9))));
    let shared = (frames.work.clone())
        .filter(is_any([Kind::Kernel, Kind::Graph]))
        .group_by_stable([col("device")])
        .agg([
            col("process").n_unique().alias("processes"),
            held.clone(),
            held.len().alias("held"),
            col("duration").sum(),
        ])
        .filter(col("processes").gt(lit(1)).and(col("held").gt_eq(lit(REPEATED as u32))));
    // One setting decides for the whole machine, so the first such GPU stands for all.
    rows(shared)?.iter().take(1).map(|gpu| describe(scope, gpu)).collect()
}

fn describe(scope: &Scope, found: &Row) -> PolarsResult<Candidate> {
    let (timeline, ops): (_, Vec<OpId>) = (&*scope.timeline, found.get("op")?);
    let (shown, processes) = (ops[ops.len() / 2], found.get::<usize>("processes")?);
    let room = fill(timeline.shape(shown), timeline.device(shown))
        .map(|fill| format!("; {} fills {} of it", timeline.op_name(shown), percent(fill)));
    Ok(Candidate {
        title: format!("{processes} processes take turns on one time-sliced GPU"),
        evidence: vec![format!(
            "{} waited for another process's turn to end{}",
            counted(ops.len(), "kernel"),
            room.unwrap_or_default()
        )],
        fix: "give each process its own GPU (cudaSetDevice by its local rank, or CUDA_VISIBLE_DEVICES), or let them \
              share it under MPS (nvidia-cuda-mps-control -d)"
            .to_owned(),
        assumes: vec!["MPS is off, and the processes do not wait for each other".to_owned()],
        confidence: Confidence::Medium,
        count: ops.len(),
        worth: Worth::priced(found.get("duration")?, vec![Edit::ShareGpus]),
        example: timeline.ops[shown].call.map(|call| Example::around(scope, call)),
        ..Candidate::default()
    })
}

#[cfg(test)]
mod tests {
    use crate::testing::{check, once};

    /// Side by side, the twenty kernels would take half the time.
    #[test]
    fn small_kernels_of_two_processes_take_turns() {
        check!(once(|t| t.with_second_process().times(10, |t| t.thread(0).on(0).launch_after_all("a", 1000).thread(1).on(1).launch_after_all("b", 1000))), @"
        slow, 20 ms
        warning[time-slicing] ×19, saves 10 ms
        ");
    }

    #[test]
    fn processes_that_run_one_after_the_other_do_not() {
        check!(once(|t| t.with_second_process().times(10, |t| t.launch("a", 1000)).thread(1).on(1).host(20_000).times(10, |t| t.launch("b", 1000))), @"
        host-bound, 30 ms
        note[gpu-idle] ×1
        ");
    }
}
