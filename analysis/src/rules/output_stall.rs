use polars::prelude::{LazyFrame, PolarsResult, col, len, lit};

use super::pauses::Pauses;
use super::rule::{Find, HOST_WORK, Rule};
use crate::bandwidth::pinned_rate;
use crate::candidate::{Candidate, REPEATED};
use crate::frame::rows;
use crate::ids::CallId;
use crate::items::distinct;
use crate::replay::Edit;
use crate::report::{Confidence, Role};
use crate::scope::Scope;
use crate::timeline::Framework::{CuPy, Jax, PyTorch};
use crate::timeline::frames::Frames;
use crate::units::{bytes, counted, time};

pub(super) const RULE: Rule = Rule {
    id: "output-stall",
    family: HOST_WORK,
    summary: "The GPU idles while the host fetches results and deals with them.",
    explanation: "The thread that launches the work also downloads a checkpoint, a snapshot or a batch of results, \
                  waits for it, and then writes or processes it with nothing queued on the GPU. Inside a loop, one \
                  such stall is reported. The saving is that of copying into pinned memory, and leaving the rest to \
                  another thread.",
    fix: "Copy into pinned buffers asynchronously, and hand them with an event to a thread that writes them.",
    ignore_when: "The next step depends on what the host does with the results.",
    role: Role::Slowdown,
    find: Find::Whole(find),
};

/// One row for each process that stalls so.
pub(super) fn query(scope: &Scope, frames: &Frames) -> LazyFrame {
    // Without a loop, a single one is the program's final result.
    let fewest = if scope.steps.is_some() { 1 } else { REPEATED as u32 };
    (frames.pauses.clone())
        .filter(col("in_loop").and(col("follows_download")))
        .group_by_stable([col("process")])
        .agg([col("pause"), len().alias("pauses")])
        .filter(col("pauses").gt_eq(lit(fewest)))
}

fn find(scope: &Scope, frames: &Frames) -> PolarsResult<Vec<Candidate>> {
    rows(query(scope, frames))?.iter().map(|process| Ok(describe(scope, &Pauses::of(scope, process)?))).collect()
}

fn describe(scope: &Scope, pauses: &Pauses) -> Candidate {
    let timeline = &*scope.timeline;
    // A checkpoint pauses between its tensors too. All that follow the same first download are one occasion.
    let fetches: Vec<Vec<CallId>> = pauses.iter().map(|pause| timeline.fetched_before(pause)).collect();
    let occasions = distinct(fetches.iter().filter_map(|calls| calls.last())).len();
    let calls = distinct(fetches.iter().flatten().copied());
    let (count, size) = (
        calls.iter().filter(|&&call| timeline.calls[call].op.is_some()).count(),
        timeline.bytes_of(calls.iter().copied()),
    );
    let rate = calls.iter().find_map(|&call| timeline.calls[call].op).map_or(1.0, |op| pinned_rate(timeline, op));
    let edits = vec![Edit::Accelerate(calls.clone(), rate)];
    let busy: i64 = pauses.iter().map(|pause| pause.span.length()).sum();
    Candidate {
        title: "the GPU waits while the host deals with results".to_owned(),
        evidence: vec![format!(
            "each time, the host fetches {} in {} and then runs its own code for {}; the GPU idles for {} in all",
            bytes(size / occasions as u64),
            counted(count.div_ceil(occasions), "copy"),
            time(busy / occasions as i64),
            time(pauses.idle())
        )],
        fix: scope.advice(
            "copy into pinned buffers with cudaMemcpyAsync, and let another thread wait for an event and then write or \
             process them; reuse a buffer only when that thread is done with it",
            &[
                (
                    PyTorch,
                    "copy into pinned tensors with non_blocking=True and record a torch.cuda.Event; let another thread \
                     call its synchronize() before it saves or processes them, and reuse a tensor only after that. For \
                     checkpoints there is torch.distributed.checkpoint.async_save; wait for its future before the next \
                     save and at the end",
                ),
                (
                    Jax,
                    "call copy_to_host_async(), and save or process the arrays in another thread, without donating \
                     them meanwhile; for checkpoints there is Orbax's AsyncCheckpointer, with wait_until_finished() at \
                     the end",
                ),
                (
                    CuPy,
                    "copy with .get(out=pinned, blocking=False), and let another thread wait for an event and then \
                     write or process it; reuse the array only after that",
                ),
            ],
        ),
        assumes: vec![
            "the next step does not depend on what the host does with them, and that work keeps up beside the loop"
                .to_owned(),
        ],
        confidence: if occasions < REPEATED { Confidence::Medium } else { Confidence::High },
        count: occasions,
        calls,
        ..pauses.candidate(edits)
    }
}

#[cfg(test)]
mod tests {
    use unstall_ingest::Direction::Download;

    use crate::testing::{check, rounds};

    /// Two pauses of 20,000 lie inside the loop.
    #[test]
    fn the_launching_thread_writes_each_snapshot() {
        check!(rounds(30, |t, n| t.launch("step", 1000).when(n % 10 == 9, |t| t.copy(Download, 1 << 20, 20).host(20_000))), @"
        slow, 70 ms
        warning[output-stall] ×2, saves 40 ms
        ");
    }

    #[test]
    fn the_final_result_is_no_stall() {
        check!(rounds(30, |t, n| t.launch("step", 1000).when(n == 29, |t| t.copy(Download, 1 << 20, 20).host(20_000))), @"healthy, 30 ms");
    }
}
