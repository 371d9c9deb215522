use polars::prelude::{PolarsResult, col, len, lit};

use crate::account::Claim;
use crate::base::{CallId, ExchangeId, LONG_GAP, OpId, REPEATED, Row, bytes, distinct, rows, time};
use crate::diagnosis::{Diagnosis, Example, Fault, HOST_WORK, Method, Rule, Standing, View, Words, Worth};
use crate::libraries::{CUDA, JAX};
use crate::replay::{Edit, Trim};
use crate::report::{Confidence, Role};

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
    methods: &[Method::Rows(find)],
};

/// No host reads and writes more bytes than this in a nanosecond.
const HOST_RATE: i64 = 25;
/// A framework may copy the data into a pinned buffer of its own, at about this rate. JAX also copies it out of one.
const STAGING_RATE: i64 = 4;

struct Trips {
    /// The kernel before each.
    after: Vec<OpId>,
    size: usize,
    copying: i64,
    computing: i64,
    is_doubtful: bool,
}

fn find(view: &View) -> PolarsResult<Vec<Diagnosis>> {
    let (rate, dispatch) = match view.timeline.framework {
        framework if framework == CUDA => (HOST_RATE, 0),
        framework if framework == JAX => (STAGING_RATE / 2, LONG_GAP),
        _ => (STAGING_RATE, LONG_GAP),
    };
    let is_untouched = col("host_time").lt(col("downloaded") / lit(rate) + lit(dispatch));
    // A halo is small beside the kernel that it is for.
    let by_process = (view.frames.exchanges.clone())
        .filter(is_untouched.and((col("copy_time") * lit(2)).gt_eq(col("kernel_time"))))
        .group_by_stable([col("process")])
        .agg([col("exchange"), len(), col("downloaded").median(), col("copy_time").sum(), col("kernel_time").sum()])
        .filter(col("len").gt_eq(lit(REPEATED as u32)));
    rows(by_process)?.iter().map(|process| diagnose(view, process)).collect()
}

fn diagnose(view: &View, found: &Row) -> PolarsResult<Diagnosis> {
    let (timeline, ids, copying): (_, Vec<ExchangeId>, _) =
        (view.timeline, found.get("exchange")?, found.get("copy_time")?);
    let calls = distinct(ids.iter().flat_map(|&id| &timeline.exchanges[id].calls).copied());
    let after: Vec<OpId> = ids.iter().map(|&id| timeline.exchanges[id].after).collect();
    let gone = |&call: &CallId| Trim::gone(call);
    // Different kernels are the stages of a pipeline, and copies that a runtime makes are not planned streaming.
    let is_doubtful = distinct(after.iter().map(|&op| &timeline.shape(op).full_name)).len() == 1
        && timeline.framework == CUDA
        && timeline.call_name(calls[0]).starts_with("cuda");
    Ok(Diagnosis {
        confidence: if is_doubtful { Confidence::Low } else { Confidence::Medium },
        standing: if is_doubtful { Standing::Doubtful } else { Standing::Usual },
        count: ids.len(),
        worth: Worth::priced(copying, vec![Edit::Drop(calls.clone()), Edit::Trim(calls.iter().map(gone).collect())]),
        example: Some(Example::around(view, timeline.exchanges[ids[ids.len() / 2]].calls[0])),
        // A doubtful one must not take the calls from a rule that is sure of them.
        claim: if is_doubtful { Claim::default() } else { Claim::with_pauses(view.account, calls) },
        ..Diagnosis::of(Trips {
            after,
            size: found.get("downloaded")?,
            copying,
            computing: found.get("kernel_time")?,
            is_doubtful,
        })
    })
}

impl Fault for Trips {
    fn tell(&self, view: &View, _: &Claim) -> Words {
        let (kernels, size) = (view.timeline.op_names(self.after.iter().copied()), bytes(self.size as u64));
        let (comes, [copying, computing]) =
            (if self.is_doubtful { "may come" } else { "comes" }, [self.copying, self.computing].map(time));
        Words::titled(format!("data {comes} down and straight up again between kernels"))
            .because(format!(
                "after {kernels}, {size} come down, and about as much goes up before the host could have done more \
                 than copy it; those copies take {copying}, and the kernels {computing}"
            ))
            .assuming("what goes up is what came down: a trace shows sizes, not addresses")
    }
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
