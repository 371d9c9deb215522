use polars::prelude::{PolarsResult, col, len, lit};

use crate::base::{BATCH_BYTES, DATA_BYTES, MS, REPEATED, bytes, distinct};
use crate::diagnosis::{Culprit, Diagnosis, HOST_WORK, Method, Pauses, Rule, View, Words, unless_named};
use crate::libraries::Duty;
use crate::report::{Confidence, Role};

pub(super) const RULE: Rule = Rule {
    id: "input-stall",
    family: HOST_WORK,
    summary: "Step after step, the GPU idles while the host prepares data that it then uploads.",
    explanation: "A data loader without enough workers, a tokenizer in the loop and a mask that is built in NumPy all \
                  look alike: the GPU has nothing queued, the host makes no CUDA call, and the pause ends with an \
                  upload. unstall reports three or more such pauses before the same upload. The saving is that of \
                  having the data ready. If about as much was downloaded just before, the upload probably depends on \
                  it, and is not reported.",
    fix: "If the data is the same each time, build it once. Otherwise prepare it ahead, in other processes or \
          threads: in PyTorch, with `DataLoader(num_workers=...)`.",
    ignore_when: "The program waits for requests, or the data depends on the previous step's results. A trace cannot \
                  tell either from a slow loader.",
    role: Role::Slowdown,
    methods: &[Method::Rows(find)],
};

const MOST_WORKERS: i64 = 32;

/// The pauses in a loader, and those before each upload that the host is late with.
fn find(view: &View) -> PolarsResult<Vec<Diagnosis>> {
    let is_data = col("uploaded").gt_eq(lit(DATA_BYTES)).or(col("length").gt_eq(lit(MS)));
    let is_regular = (col("len") * lit(4)).gt_eq(lit(view.window.steps.len() as u32));
    let in_loop = view.frames.pauses.clone().filter(col("in_loop"));
    let by_loader = in_loop.clone().filter(col("loads")).group_by_stable([col("process")]).agg([col("pause")]);
    let fewest = match view.window.steps.len() {
        0 => REPEATED,
        // The window begins with GPU work, and so lacks the pause before its first step.
        steps => REPEATED.min(steps - 1).max(1),
    } as u32;
    let by_upload = in_loop
        .filter(col("feeds_upload").and(is_data).and(col("loads").not()))
        .group_by_stable([col("process"), col("stage"), unless_named("site"), unless_named("upload_size")])
        .agg([col("pause"), len(), col("uploaded").median()])
        .filter(col("len").gt_eq(lit(fewest)).and(is_regular.or(col("uploaded").gt_eq(lit(BATCH_BYTES)))));
    let (loaders, others) = (Pauses::grouped_by(view, by_loader)?, Pauses::grouped_by(view, by_upload)?);
    let loader_calls = distinct(loaders.iter().flat_map(Pauses::iter).map(|pause| pause.call));
    // Beside a loader, or by its name, a function shows that it only happens to run before the upload.
    let is_input = |pauses: &Pauses, culprit: &Option<Culprit>| match culprit {
        Some(culprit) if culprit.stack.is_some() || culprit.habit.is_some() || culprit.reports() => {
            !culprit.reports()
                && culprit.duty() != Some(Duty::Unasked)
                && (loader_calls.is_empty() || !is_once_a_step(pauses))
        }
        _ => true,
    };
    let others = others.into_iter().map(Pauses::with_culprit).filter(|(pauses, culprit)| is_input(pauses, culprit));
    let others = Pauses::by_helper(others).into_iter().map(|(pauses, culprit)| diagnose(&pauses, culprit, false));
    let loaders =
        loaders.iter().filter(|pauses| pauses.len() > 1).map(|pauses| diagnose(pauses, pauses.culprit(), true));
    Ok(loaders.chain(others).collect())
}

/// A loader runs once a step. What is built several times a step is part of the model.
fn is_once_a_step(pauses: &Pauses) -> bool {
    pauses.view.window.steps.is_empty() || 2 * pauses.len() < 3 * pauses.view.window.steps.len()
}

/// How many more workers would have a batch ready whenever the rest of the step is done, with one to spare.
fn more_workers(pauses: &Pauses, culprit: Option<&Culprit>) -> i64 {
    let present = culprit.and_then(|culprit| culprit.awaited.as_ref()).map_or(1, |&(_, threads)| threads as i64);
    let work: i64 = pauses.iter().map(|pause| pause.length).sum();
    (present * work / (pauses.view.window.length() - pauses.idle()).max(1) + 2).min(MOST_WORKERS)
}

fn diagnose(pauses: &Pauses, culprit: Option<Culprit>, is_loader: bool) -> Diagnosis {
    let (timeline, steps, typical) = (pauses.view.timeline, pauses.view.window.steps.len(), pauses.typical());
    let (case, does) = match () {
        () if is_loader => ("workers", "prepares its input"),
        () if is_once_a_step(pauses) => (
            if culprit.as_ref().is_some_and(|culprit| culprit.stack.is_some() || culprit.habit.is_some()) {
                "ahead"
            } else {
                "input"
            },
            "prepares its input",
        ),
        () => ("in-model", "builds data to upload"),
    };
    let runs = culprit.as_ref().map_or("its own code", |culprit| &culprit.name);
    let upload = Some(timeline.uploaded_after(typical))
        .filter(|&size| size > 0)
        .map(|size| format!(" before an upload of {}", bytes(size)));
    let server =
        "the host works in these pauses: a server that waits for its next request looks the same, and needs no fix";
    let words = Words::titled(format!("the GPU waits while the host {does}"))
        .because(format!(
            "the host runs {runs}{}, and the GPU idles for {}",
            upload.unwrap_or_default(),
            pauses.idle_text()
        ))
        .case(case)
        .naming("workers", more_workers(pauses, culprit.as_ref()).to_string())
        .assuming(if is_loader {
            "the machine has cores to spare for more workers"
        } else {
            "the data does not depend on the results just before it"
        })
        .assuming_if(case == "input", server);
    let is_sure = is_loader || timeline.fetched_before(typical).is_empty() && 2 * pauses.len() >= steps;
    Diagnosis {
        confidence: if is_sure { Confidence::High } else { Confidence::Medium },
        ..pauses.named(culprit, words)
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
