use polars::prelude::{PolarsResult, col, len, lit};
use rustc_hash::FxHashSet;
use unstall_ingest::Direction;

use crate::account::Claim;
use crate::base::{CallId, REPEATED, bytes, counted, distinct, time};
use crate::diagnosis::{Culprit, Diagnosis, HOST_WORK, Labour, Method, Pauses, Rule, View, Words};
use crate::libraries::{Duty, owner_of_wait};
use crate::replay::Edit;
use crate::report::{Confidence, Role};
use crate::timeline::{Timeline, Wait, pinned_rate};

pub(super) const RULE: Rule = Rule {
    id: "output-stall",
    family: HOST_WORK,
    summary: "The GPU idles while the host fetches results and deals with them.",
    explanation: "The thread that launches the work also downloads a checkpoint, a snapshot or a batch of results, \
                  waits for it, and then writes or processes it with nothing queued on the GPU. Inside a loop, one \
                  such stall is reported. Copies that take over twice as long as the work on them are left to the \
                  rules about copies, unless that work saves or logs. Leaving that to another thread is advised only if the GPU's work can hide \
                  it. Otherwise the advice is that of `host-work`.",
    fix: "Copy into pinned buffers asynchronously, and hand them with an event to a thread that writes them.",
    ignore_when: "The next step depends on what the host does with the results.",
    role: Role::Slowdown,
    methods: &[Method::Rows(find)],
};

/// The copies may take so many times as long as the host's work on them.
const MOST_COPYING: i64 = 2;

fn find(view: &View) -> PolarsResult<Vec<Diagnosis>> {
    // Without a loop, a single one is the program's final result.
    let fewest = if view.steps.is_some() { 1 } else { REPEATED as u32 };
    let by_stage = (view.frames.pauses.clone())
        .filter(col("in_loop").and(col("follows_download").and(col("loads").not()).or(col("saves"))))
        .group_by_stable([col("process"), col("stage")])
        .agg([col("pause"), len()])
        .filter(col("len").gt_eq(lit(fewest)));
    let mut stages = Pauses::by_helper(Pauses::grouped_by(view, by_stage)?.into_iter().map(Pauses::with_culprit));
    // The copies go with the stage that costs most. Any other in the same pauses is host work of its own.
    stages.sort_by_cached_key(|(pauses, _)| -pauses.idle());
    let mut taken = FxHashSet::default();
    stages.retain(|(pauses, _)| {
        let is_first = !taken.contains(&pauses.typical().call);
        if is_first {
            taken.extend(pauses.iter().map(|pause| pause.call));
        }
        is_first
    });
    Ok(stages.into_iter().filter_map(|(pauses, culprit)| diagnose(&pauses, culprit)).collect())
}

/// What a library fetches by itself, and has a switch for, is no result that the program deals with.
fn is_unasked(timeline: &Timeline, fetches: &[CallId]) -> bool {
    let waits = distinct(fetches.iter().copied().filter(|&call| timeline.calls[call].wait.is_some()));
    timeline.habits_of(&waits).iter().any(|habit| habit.duty == Duty::Unasked && habit.fix(RULE.id, "").is_some())
}

fn diagnose(pauses: &Pauses, culprit: Option<Culprit>) -> Option<Diagnosis> {
    let timeline = pauses.view.timeline;
    // A checkpoint pauses between its tensors too. All that follow the same first download are one occasion.
    let fetches: Vec<Vec<CallId>> = pauses.iter().map(|pause| timeline.fetched_before(pause)).collect();
    let occasions = Some(distinct(fetches.iter().filter_map(|calls| calls.last())).len()).filter(|&count| count > 0)?;
    (!is_unasked(timeline, &fetches.concat())).then_some(())?;
    // One line can fetch several tensors, with kernels between them.
    let lines = distinct(
        fetches
            .iter()
            .flatten()
            .map(|&call| timeline.calls[call].site)
            .filter(|&site| timeline.places[site].source().is_some()),
    );
    let is_direct = fetches[0].iter().all(|&call| owner_of_wait(timeline.frames(timeline.any_stack(call))).is_none())
        && !timeline.advice().names_functions;
    let is_sibling =
        |wait: &&Wait| lines.contains(&wait.site) && is_direct && pauses.view.window.calls.contains(wait.call);
    let downloads = |copy: &CallId| timeline.copies(*copy, Direction::Download);
    let siblings =
        timeline.waits.iter().filter(is_sibling).filter_map(|wait| Some([wait.copy.filter(downloads)?, wait.call]));
    let claim = Claim::of_calls(timeline, distinct(fetches.iter().flatten().copied().chain(siblings.flatten())));
    // Where the copies take far longer than what follows them, they are the fault.
    let copying: i64 = claim.ops.iter().map(|&op| timeline.duration(op)).sum();
    let is_output = culprit.as_ref().is_some_and(Culprit::reports);
    (is_output || MOST_COPYING * pauses.iter().map(|pause| pause.idle).sum::<i64>() >= copying).then_some(())?;
    let rate = claim.ops.first().map_or(1.0, |&op| pinned_rate(timeline, op));
    // The same lines may also fetch in steps whose pause was spent otherwise.
    let steps = distinct(claim.ops.iter().filter_map(|&op| pauses.view.steps?.at(timeline.ops[op].span.start)));
    let times = occasions.max(steps.len());
    let size = bytes(timeline.bytes_of(claim.calls.clone()) / times as u64);
    let copies = counted(((claim.ops.len() + times / 2) / times).max(1), "copy");
    let [each, all] = [pauses.idle() / occasions as i64, pauses.idle()].map(time);
    let runs = culprit.as_ref().map_or("its own code", |culprit| &culprit.name);
    let words = Words::titled("the GPU waits while the host deals with results").because(format!(
        "each time, the host fetches {size} in {copies} and then runs {runs}, while the GPU idles for {each} on \
         average, and {all} in all"
    ));
    let is_needed = timeline.uploaded_after(pauses.typical()) > 0
        && 2 * occasions > 3 * pauses.view.window.steps.len().max(1)
        && culprit.as_ref().is_some_and(|culprit| !culprit.reports());
    let words = words
        .because(is_needed.then(|| {
            "its result goes back to the GPU within the step, so no other thread can take it over".to_owned()
        }));
    let pinned = Some(Edit::Accelerate(claim.calls.clone(), rate));
    let mut found = Labour { pauses, culprit, fetches: claim.calls.clone(), pinned, is_needed }.diagnosis(words);
    found.claim.add(claim);
    Some(Diagnosis {
        confidence: if occasions < REPEATED { Confidence::Medium } else { Confidence::High },
        count: occasions,
        ..found
    })
}

#[cfg(test)]
mod tests {
    use unstall_ingest::Direction::{Download, Upload};
    use unstall_ingest::Doing::Running;

    use crate::testing::{check, rounds};

    /// Two pauses of 20,000 lie inside the loop.
    #[test]
    fn the_launching_thread_writes_each_snapshot() {
        check!(rounds(30, |t, n| t.launch("step", 1000).when(n % 10 == 9, |t| t.copy(Download, 1 << 20, 20).host(20_000))), @"
        slow, 70 ms
        warning[output-stall] ×2, saves 40 ms
        ");
    }

    /// The upload keeps the host from running ahead of the kernels after it.
    #[test]
    fn doing_it_less_often_also_spares_the_calls_on_its_line() {
        let warnings = |line: &'static str| {
            let program = rounds(20, |t, _| {
                t.times(8, |t| t.launch("forward", 500)).copy(Download, 1 << 20, 20).seen(
                    Running,
                    &["log_auc:25"],
                    6000,
                );
                t.seen(Running, &[line], 0).copy(Upload, 4, 5).called_from_there().launch("loss", 10).host(2000)
            });
            program.report().alarms().count()
        };
        assert_eq!(["log_auc:25", "log_auc:26"].map(warnings), [1, 2]);
    }

    #[test]
    fn a_short_pause_after_a_slow_copy_is_the_copys_fault() {
        let program =
            rounds(30, |t, _| t.launch("step", 3000).copy_pageable(Download, 16 << 20, 6000).sync().host(2000));
        assert_eq!(program.report().alarms().map(|found| &*found.rule).collect::<Vec<_>>(), ["pageable-copy"]);
    }

    #[test]
    fn the_final_result_is_no_stall() {
        check!(rounds(30, |t, n| t.launch("step", 1000).when(n == 29, |t| t.copy(Download, 1 << 20, 20).host(20_000))), @"healthy, 30 ms");
    }
}
