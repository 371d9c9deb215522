use polars::prelude::{LazyFrame, PolarsResult, col, len, lit};

use super::pauses::Pauses;
use super::rule::{Find, HOST_WORK, Rule};
use crate::candidate::{Candidate, REPEATED};
use crate::frame::rows;
use crate::report::{Confidence, Role};
use crate::scope::Scope;
use crate::timeline::Framework::{Jax, PyTorch};
use crate::timeline::Phase;
use crate::timeline::frames::Frames;
use crate::units::{MS, bytes, time};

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
    find: Find::Whole(find),
};

/// A smaller upload is a constant or an index, and a short pause before it is the framework's dispatch.
const DATA_BYTES: i64 = 1024;
/// Any pause can happen to fall before a step's first upload. If it is rare, only a large upload ties them together.
const BATCH_BYTES: i64 = 64 << 10;

/// One row for each upload that the host is late with.
pub(super) fn query(scope: &Scope, frames: &Frames) -> LazyFrame {
    let is_data = col("uploaded").gt_eq(lit(DATA_BYTES)).or(col("length").gt_eq(lit(MS)));
    let is_regular = (col("pauses") * lit(4)).gt_eq(lit(scope.window.steps.len() as u32));
    (frames.pauses.clone())
        .filter(col("in_loop").and(col("feeds_upload")).and(is_data))
        .group_by_stable([col("process"), col("site"), col("upload_size")])
        .agg([col("pause"), len().alias("pauses"), col("uploaded").median()])
        .filter(col("pauses").gt_eq(lit(REPEATED as u32)).and(is_regular.or(col("uploaded").gt_eq(lit(BATCH_BYTES)))))
}

fn find(scope: &Scope, frames: &Frames) -> PolarsResult<Vec<Candidate>> {
    rows(query(scope, frames))?.iter().map(|upload| Ok(describe(scope, &Pauses::of(scope, upload)?))).collect()
}

fn describe(scope: &Scope, pauses: &Pauses) -> Candidate {
    let (timeline, steps) = (&*scope.timeline, scope.window.steps.len());
    let (typical, size) = (pauses.typical(), bytes(timeline.uploaded_after(pauses.typical())));
    // A loader runs once a step. What is built several times a step is part of the model.
    let is_in_model = steps > 0 && 2 * pauses.len() >= 3 * steps;
    let in_loader = timeline.time_in_phase(Phase::Data, typical.span);
    let is_loader = 2 * in_loader >= typical.span.length();
    let is_in_model = is_in_model && !is_loader;
    let follows_reply = !timeline.fetched_before(typical).is_empty();
    let fix = if is_in_model {
        scope.advice(
            "if it is the same each time, build and upload it once; else compute it on the GPU",
            &[(
                PyTorch,
                "if it is the same each time, build it once (register_buffer, with persistent=False so that \
                 checkpoints still load); else create it on the GPU, with device=",
            )],
        )
    } else {
        scope.advice(
            "prepare the next input in another thread while the GPU works, or make it on the GPU; if it is the same \
             each time, upload it once",
            &[
                (
                    PyTorch,
                    "prepare it ahead, in a DataLoader with more num_workers (and persistent_workers=True; an \
                     IterableDataset must split its data among them), or make it on the GPU; if it is the same each \
                     time, build it once",
                ),
                (
                    Jax,
                    "prepare the next batches in other threads or processes, and start each jax.device_put a step \
                     early",
                ),
            ],
        )
    };
    let mut assumes = vec!["the data does not depend on the results just before it".to_owned()];
    assumes.extend((!is_in_model && !is_loader).then(|| {
        "the host works in these pauses: a server that waits for its next request looks the same, and needs no fix"
            .to_owned()
    }));
    Candidate {
        title: format!(
            "the GPU waits while the host {}",
            if is_in_model { "builds data to upload" } else { "prepares its input" }
        ),
        evidence: vec![format!(
            "the host's own code typically takes {}{} before an upload of {size}; {}",
            time(typical.span.length()),
            if is_loader { format!(", {} of it in the data loader,", time(in_loader)) } else { String::new() },
            pauses.idle_text()
        )],
        fix,
        assumes,
        confidence: if follows_reply || 2 * pauses.len() < steps { Confidence::Medium } else { Confidence::High },
        ..pauses.candidate(Vec::new())
    }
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
