use polars::prelude::{PolarsResult, col, len, lit};

use super::rule::{Find, HOST_WORK, Rule};
use crate::candidate::{Candidate, Example, REPEATED, Standing, Worth};
use crate::frame::{Row, rows};
use crate::ids::{CallId, ExchangeId};
use crate::items::distinct;
use crate::replay::{Edit, Trim};
use crate::report::{Confidence, Role};
use crate::scope::Scope;
use crate::timeline::Framework::{CuPy, Cuda, Jax, PyTorch};
use crate::timeline::LONG_GAP;
use crate::timeline::frames::Frames;
use crate::units::{bytes, time};

pub(super) const RULE: Rule = Rule {
    id: "copy-round-trip",
    family: HOST_WORK,
    summary: "The same data comes down and goes up again round each kernel.",
    explanation: "A function that takes and returns host arrays, or an OpenACC loop without a data region, moves its \
                  data over the bus twice for each kernel. unstall looks for a download that is followed by about as \
                  large an upload, too soon for the host to have touched the data. A trace has no addresses, so a \
                  program that streams separate chunks through a single kernel looks the same; where it could be \
                  that, this is only a note.",
    fix: "Keep the data on the GPU between the kernels, and copy it once at each end.",
    ignore_when: "The upload is of other data than the download.",
    role: Role::Slowdown,
    find: Find::Whole(find),
};

/// No host reads and writes more bytes than this in a nanosecond.
const HOST_RATE: i64 = 25;
/// A framework may copy the data into a pinned buffer of its own, at about this rate.
const STAGING_RATE: i64 = 4;

fn find(scope: &Scope, frames: &Frames) -> PolarsResult<Vec<Candidate>> {
    let (rate, dispatch) = if scope.timeline.framework == Cuda { (HOST_RATE, 0) } else { (STAGING_RATE, LONG_GAP) };
    let is_untouched = col("host_time").lt(col("downloaded") / lit(rate) + lit(dispatch));
    // A halo is small beside the kernel that it is for.
    let by_process = (frames.exchanges.clone())
        .filter(is_untouched.and((col("copy_time") * lit(2)).gt_eq(col("kernel_time"))))
        .group_by_stable([col("process")])
        .agg([
            col("exchange"),
            len().alias("trips"),
            col("downloaded").median(),
            col("copy_time").sum(),
            col("kernel_time").sum(),
        ])
        .filter(col("trips").gt_eq(lit(REPEATED as u32)));
    rows(by_process)?.iter().map(|process| describe(scope, process)).collect()
}

fn describe(scope: &Scope, found: &Row) -> PolarsResult<Candidate> {
    let timeline = &*scope.timeline;
    let trips: Vec<_> =
        found.get::<Vec<ExchangeId>>("exchange")?.into_iter().map(|id| &timeline.exchanges[id]).collect();
    let calls = distinct(trips.iter().flat_map(|trip| &trip.calls).copied());
    let gone = |&call: &CallId| Trim { pause: i64::MAX, work: i64::MAX, ..Trim::of(call) };
    let edits = vec![Edit::Drop(calls.clone()), Edit::Trim(calls.iter().map(gone).collect())];
    // Different kernels are the stages of a pipeline, and copies that a runtime makes are not planned streaming.
    let is_doubtful = distinct(trips.iter().map(|trip| &timeline.shape(trip.after).full_name)).len() == 1
        && timeline.framework == Cuda
        && timeline.call_name(calls[0]).starts_with("cuda");
    let (copying, size) = (found.get("copy_time")?, bytes(found.get::<usize>("downloaded")? as u64));
    Ok(Candidate {
        title: format!(
            "data {} down and straight up again between kernels",
            if is_doubtful { "may come" } else { "comes" }
        ),
        evidence: vec![format!(
            "after {}, {size} come down, and about as much goes up before the host could have done more than copy it; \
             those copies take {}, and the kernels {}",
            timeline.op_names(trips.iter().map(|trip| trip.after)),
            time(copying),
            time(found.get("kernel_time")?)
        )],
        fix: scope.advice(
            "keep the data in device memory between the kernels, and copy it once at each end; with OpenACC or \
             OpenMP, add a data region; with Numba, pass cuda.to_device arrays",
            &[
                (
                    PyTorch,
                    "keep the tensor on the GPU: remove the .cpu() or .numpy() and the .cuda() between these \
                     operations",
                ),
                (Jax, "keep the array on the GPU: use jax.numpy in place of NumPy between these operations"),
                (
                    CuPy,
                    "pass CuPy arrays from one stage to the next, and call cp.asarray and cp.asnumpy only at the ends",
                ),
            ],
        ),
        assumes: vec!["what goes up is what came down: a trace shows sizes, not addresses".to_owned()],
        confidence: if is_doubtful { Confidence::Low } else { Confidence::Medium },
        count: trips.len(),
        worth: Worth::priced(copying, edits),
        example: Some(Example::around(scope, trips[trips.len() / 2].calls[0])),
        // A doubtful one must not take the calls from a rule that is sure of them.
        calls: if is_doubtful { Vec::new() } else { calls },
        standing: if is_doubtful { Standing::Doubtful } else { Standing::Usual },
        ..Candidate::default()
    })
}

#[cfg(test)]
mod tests {
    use unstall_ingest::Direction::{Download, Upload};

    use crate::testing::{check, rounds};

    /// Of twenty stages, nineteen trips of 1,200 go.
    #[test]
    fn two_stages_pass_their_data_through_the_host() {
        check!(rounds(20, |t, n| t.copy(Upload, 1 << 25, 600).launch(["blur", "edges"][n % 2], 500).copy(Download, 1 << 25, 600)), @"
        slow, 34 ms
        warning[copy-round-trip] ×19, saves 23 ms
        ");
    }

    #[test]
    fn a_host_that_has_time_to_use_the_data_needs_it() {
        check!(rounds(20, |t, n| t.copy(Upload, 1 << 25, 600).launch(["blur", "edges"][n % 2], 500).copy(Download, 1 << 25, 600).host(4000)), @"
        host-bound, 110 ms
        note[gpu-idle] ×19
        ");
    }
}
