use polars::prelude::{PolarsResult, col, len, lit};
use rustc_hash::FxHashSet;
use unstall_ingest::Direction;

use crate::account::Claim;
use crate::base::{CallId, REPEATED, bytes, counted, distinct, time};
use crate::diagnosis::{Diagnosis, HOST_WORK, Labour, Method, Pauses, Rule, View, Words};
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
                  such stall is reported. Leaving that to another thread is advised only if the GPU's work can hide \
                  it. Otherwise the advice is that of `host-work`.",
    fix: "Copy into pinned buffers asynchronously, and hand them with an event to a thread that writes them.",
    ignore_when: "The next step depends on what the host does with the results.",
    role: Role::Slowdown,
    methods: &[Method::Rows(find)],
};

fn find(view: &View) -> PolarsResult<Vec<Diagnosis>> {
    // Without a loop, a single one is the program's final result.
    let fewest = if view.steps.is_some() { 1 } else { REPEATED as u32 };
    let by_stage = (view.frames.pauses.clone())
        .filter(col("in_loop").and(col("follows_download").and(col("loads").not()).or(col("saves"))))
        .group_by_stable([col("process"), col("stage")])
        .agg([col("pause"), len()])
        .filter(col("len").gt_eq(lit(fewest)));
    let mut stages = Pauses::grouped_by(view, by_stage)?;
    // The copies go with the stage that costs most. Any other in the same pauses is host work of its own.
    stages.sort_by_cached_key(|pauses| -pauses.idle());
    let mut taken = FxHashSet::default();
    stages.retain(|pauses| {
        let is_first = !taken.contains(&pauses.typical().call);
        if is_first {
            taken.extend(pauses.iter().map(|pause| pause.call));
        }
        is_first
    });
    Ok(stages.iter().filter_map(diagnose).collect())
}

/// What a library fetches by itself, and has a switch for, is no result that the program deals with.
fn is_unasked(timeline: &Timeline, fetches: &[CallId]) -> bool {
    let waits = distinct(fetches.iter().copied().filter(|&call| timeline.calls[call].wait.is_some()));
    timeline.habits_of(&waits).iter().any(|habit| habit.duty == Duty::Unasked && habit.fix(RULE.id, "").is_some())
}

fn diagnose(pauses: &Pauses) -> Option<Diagnosis> {
    let (timeline, culprit) = (pauses.view.timeline, pauses.culprit());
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
    let found = Labour { pauses, culprit, fetches: claim.calls.clone(), pinned, is_needed }.diagnosis(words);
    Some(Diagnosis {
        confidence: if occasions < REPEATED { Confidence::Medium } else { Confidence::High },
        count: occasions,
        claim: Claim { pauses: found.claim.pauses.clone(), ..claim },
        ..found
    })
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
