use polars::prelude::{PolarsResult, col, len, lit};

use crate::account::Claim;
use crate::base::{BATCH_BYTES, DATA_BYTES, MS, REPEATED, bytes, percent, share};
use crate::diagnosis::{Diagnosis, HOST_WORK, Method, Pauses, Rule, View, Words};
use crate::libraries::Phase;
use crate::report::{Confidence, Role};

pub(super) const RULE: Rule = Rule {
    id: "input-stall",
    family: HOST_WORK,
    summary: "Step after step, the GPU idles while the host prepares data that it then uploads.",
    explanation: "A data loader without enough workers, a tokenizer in the loop and a mask that is built in NumPy all \
                  look alike: the GPU has nothing queued, the host makes no CUDA call, and the pause ends with an \
                  upload. unstall reports three or more such pauses before the same upload. The saving is that of \
                  having the data ready. A pause after a download of about as much is an exchange, and is not \
                  reported.",
    fix: "If the data is the same each time, build it once. Otherwise prepare it ahead, in other processes or \
          threads: in PyTorch, with `DataLoader(num_workers=...)`.",
    ignore_when: "The program waits for requests, or the data depends on the previous step's results. A trace cannot \
                  tell either from a slow loader.",
    role: Role::Slowdown,
    methods: &[Method::Rows(find)],
};

/// The pauses before each upload that the host is late with.
fn find(view: &View) -> PolarsResult<Vec<Diagnosis>> {
    let is_data = col("uploaded").gt_eq(lit(DATA_BYTES)).or(col("length").gt_eq(lit(MS)));
    let is_regular = (col("len") * lit(4)).gt_eq(lit(view.window.steps.len() as u32));
    let by_upload = (view.frames.pauses.clone())
        .filter(col("in_loop").and(col("feeds_upload")).and(is_data))
        .group_by_stable([col("process"), col("site"), col("upload_size")])
        .agg([col("pause"), len(), col("uploaded").median()])
        .filter(col("len").gt_eq(lit(REPEATED as u32)).and(is_regular.or(col("uploaded").gt_eq(lit(BATCH_BYTES)))));
    let diagnose = |pauses: &Pauses| {
        let follows_reply = !view.timeline.fetched_before(pauses.typical()).is_empty();
        let is_sure = !follows_reply && 2 * pauses.len() >= view.window.steps.len();
        Diagnosis {
            confidence: if is_sure { Confidence::High } else { Confidence::Medium },
            ..pauses.diagnosis(Vec::new(), tell)
        }
    };
    Ok(Pauses::grouped_by(view, by_upload)?.iter().map(diagnose).collect())
}

fn tell(view: &View, claim: &Claim) -> Words {
    let (timeline, steps, pauses) = (view.timeline, view.window.steps.len(), Pauses::new(view, claim.pauses.clone()));
    let (typical, size) = (pauses.typical(), bytes(timeline.uploaded_after(pauses.typical())));
    let in_loader = share(timeline.time_in_phase(Phase::Data, typical.span), typical.span.length());
    // A loader runs once a step. What is built several times a step is part of the model.
    let is_in_model = steps > 0 && 2 * pauses.len() >= 3 * steps && in_loader < 0.5;
    let (case, does) =
        if is_in_model { ("in-model", "builds data to upload") } else { ("input", "prepares its input") };
    let server =
        "the host works in these pauses: a server that waits for its next request looks the same, and needs no fix";
    Words::titled(format!("the GPU waits while the host {does}"))
        .because(format!(
            "the host runs its own code before an upload of {size}, and the GPU idles for {}",
            pauses.idle_text()
        ))
        .because((in_loader >= 0.5).then(|| format!("{} of such a pause is in the data loader", percent(in_loader))))
        .case(case)
        .assuming("the data does not depend on the results just before it")
        .assuming_if(!is_in_model && in_loader < 0.5, server)
}

#[cfg(test)]
mod tests {
    use unstall_ingest::Direction::{Download, Upload};

    use crate::testing::{check, rounds};

    /// Without its pauses the program takes as long as ten steps of 1,020.
    #[test]
    fn the_host_prepares_each_batch_with_nothing_queued() {
        check!(rounds(10, |t, _| t.host(3000).copy_async(Upload, 1 << 20, 20).launch("step", 1000)), @"
        slow, 28 ms
        warning[input-stall] ×9, saves 18 ms
        ");
    }

    #[test]
    fn a_batch_that_is_prepared_while_the_gpu_works_costs_nothing() {
        check!(rounds(10, |t, _| t.host(900).copy_async(Upload, 1 << 20, 20).launch("step", 1000)), @"healthy, 10 ms");
    }

    #[test]
    fn a_short_pause_that_a_readback_exposes_is_the_readbacks_fault() {
        check!(rounds(20, |t, _| t.host(500).copy_async(Upload, 1 << 20, 20).launch("step", 4000).copy(Download, 4, 2)), @"
        slow, 90 ms
        warning[scalar-readback] ×20, saves 9.6 ms
        note[input-stall] ×19, saves 9.5 ms
        ");
    }
}
