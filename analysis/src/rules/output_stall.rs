use polars::prelude::{PolarsResult, col, len, lit};

use crate::account::Claim;
use crate::base::{CallId, REPEATED, bytes, counted, distinct, time};
use crate::diagnosis::{Diagnosis, Fault, HOST_WORK, Method, Pauses, Rule, View, Words};
use crate::replay::Edit;
use crate::report::{Confidence, Role};
use crate::timeline::{Timeline, pinned_rate};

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
    methods: &[Method::Rows(find)],
};

struct Fetches {
    occasions: usize,
}

fn find(view: &View) -> PolarsResult<Vec<Diagnosis>> {
    // Without a loop, a single one is the program's final result.
    let fewest = if view.steps.is_some() { 1 } else { REPEATED as u32 };
    let by_process = (view.frames.pauses.clone())
        .filter(col("in_loop").and(col("follows_download")))
        .group_by_stable([col("process")])
        .agg([col("pause"), len()])
        .filter(col("len").gt_eq(lit(fewest)));
    Ok(Pauses::grouped_by(view, by_process)?.iter().map(|pauses| diagnose(view.timeline, pauses)).collect())
}

fn diagnose(timeline: &Timeline, pauses: &Pauses) -> Diagnosis {
    // A checkpoint pauses between its tensors too. All that follow the same first download are one occasion.
    let fetches: Vec<Vec<CallId>> = pauses.iter().map(|pause| timeline.fetched_before(pause)).collect();
    let occasions = distinct(fetches.iter().filter_map(|calls| calls.last())).len();
    let claim = Claim::of_calls(timeline, distinct(fetches.concat()));
    let rate = claim.ops.first().map_or(1.0, |&op| pinned_rate(timeline, op));
    let found = pauses.diagnosis(vec![Edit::Accelerate(claim.calls.clone(), rate)], Fetches { occasions });
    Diagnosis {
        confidence: if occasions < REPEATED { Confidence::Medium } else { Confidence::High },
        count: occasions,
        claim: Claim { pauses: found.claim.pauses.clone(), ..claim },
        ..found
    }
}

impl Fault for Fetches {
    fn tell(&self, view: &View, claim: &Claim) -> Words {
        let (idle, size) =
            (Pauses::new(view, claim.pauses.clone()).idle(), view.timeline.bytes_of(claim.calls.clone()));
        let (size, copies) =
            (bytes(size / self.occasions as u64), counted(claim.ops.len().div_ceil(self.occasions), "copy"));
        let [each, all] = [idle / self.occasions as i64, idle].map(time);
        Words::titled("the GPU waits while the host deals with results")
            .because(format!(
                "each time, the host fetches {size} in {copies} and then runs its own code, while the GPU \
                              idles for {each} on average, and {all} in all"
            ))
            .assuming(
                "the next step does not depend on what the host does with them, and that work keeps up beside \
                       the loop",
            )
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
