use polars::prelude::{PolarsResult, Series, col, lit};

use crate::base::{Coded, PauseId, REPEATED, distinct, grouped, worth_a_warning};
use crate::diagnosis::{Diagnosis, HOST_WORK, Labour, Method, Pauses, Rule, Standing, View, Words};
use crate::report::{Confidence, Role};
use crate::timeline::{Place, Stage};

pub(super) const RULE: Rule = Rule {
    id: "host-work",
    family: HOST_WORK,
    summary: "The GPU idles while a named function runs on the host.",
    explanation: "Metrics, logging, an environment's step or a stage on the CPU keep the launching thread from \
                  launching. unstall charges the GPU's idle time to the stacks that were sampled meanwhile, or to the \
                  ranges that were open. A line that launches nothing is charged for all that it calls. Host time \
                  during which the GPU is busy does not count. If the thread only waits, the finding names what it \
                  waits for. Each way to fix it has its own saving. Moving the work to a thread saves at most the \
                  GPU's busy time, and nothing while the function holds the GIL.",
    fix: "Do it less often, on the GPU, or beside the GPU's work.",
    ignore_when: "It is the program's main work, and cannot be made faster.",
    role: Role::Slowdown,
    methods: &[Method::Rest(find)],
};

fn find(view: &View, claimed: &[PauseId]) -> PolarsResult<Vec<Diagnosis>> {
    let (timeline, claimed) = (view.timeline, Series::from_iter(claimed.iter().map(|pause| pause.code())));
    let by_stage = (view.frames.pauses.clone())
        .filter(col("in_loop").and(col("is_plain")).and(col("stage").is_not_null()))
        .filter(col("length").gt_eq(lit(3 * timeline.framework.longest_dispatch)))
        .filter(col("pause").is_in(lit(claimed).implode(true), false).not())
        .group_by_stable([col("process"), col("stage")])
        .agg([col("pause")]);
    let least = worth_a_warning(view.window.length());
    let (mut stages, small): (Vec<_>, Vec<_>) =
        Pauses::grouped_by(view, by_stage)?.into_iter().partition(|pauses| pauses.idle() >= least);
    // Neighbouring lines of one function, each too small alone, are one stretch of work.
    let stretch = |pauses: &Pauses| {
        let function =
            pauses.spent().first().map(|&(activity, _)| match &timeline.places[timeline.activity(activity).site] {
                Place::Line { function, .. } => function.clone(),
                place => place.label(),
            });
        (timeline.process(pauses.typical().call), timeline.calls[pauses.typical().call].site, function)
    };
    let joined = grouped(small, stretch)
        .into_iter()
        .map(|parts| Pauses::new(view, parts.into_iter().flat_map(|part| part.ids).collect()));
    stages.extend(joined.filter(|pauses| 3 * pauses.idle() >= least));
    Ok(stages.iter().filter_map(diagnose).collect())
}

fn diagnose(pauses: &Pauses) -> Option<Diagnosis> {
    let (view, culprit) = (pauses.view, pauses.culprit()?);
    let count = distinct(pauses.iter().map(|pause| pause.call)).len();
    // Without a loop, what happens once is set-up.
    (count >= if view.steps.is_some() { view.window.steps.len().saturating_sub(1).clamp(1, 2) } else { REPEATED })
        .then_some(())?;
    let fetched = view.timeline.fetched_before(pauses.typical());
    let is_needed = !fetched.is_empty() && view.timeline.uploaded_after(pauses.typical()) > 0 && !culprit.reports();
    let words = Words::titled(format!("the GPU waits while {} runs on the host", culprit.name))
        .because(format!("nothing is queued meanwhile, and the GPU idles for {}", pauses.idle_text()))
        .because(is_needed.then(|| {
            "it takes data from the GPU and its result goes back, so no other thread can take it over".to_owned()
        }));
    let standing =
        if is_needed || culprit.reports() || !fetched.is_empty() { Standing::Usual } else { Standing::Hideable };
    let labour = Labour { pauses, culprit: Some(culprit), fetches: Vec::new(), pinned: None, is_needed };
    let found = labour.diagnosis(words);
    // A server's line that launches also sends its replies, and a sample cannot tell the two apart.
    let launches = matches!(view.timeline.stage_of(pauses.typical()), Some(Stage::Dispatch(_)));
    Some(Diagnosis {
        count,
        standing: if launches && found.is_vague && view.keeps_up_with_requests() {
            Standing::Doubtful
        } else {
            standing
        },
        confidence: if count < REPEATED { Confidence::Medium } else { Confidence::High },
        ..found
    })
}

#[cfg(test)]
mod tests {
    use unstall_ingest::Doing::Running;

    use crate::testing::{check, rounds};

    /// Of each 9,000 on the host, the first 1,000 lie beside the kernel.
    #[test]
    fn the_function_that_fills_the_pause_is_named_and_not_its_neighbour() {
        let program = || {
            rounds(20, |t, _| {
                t.launch("step", 1000).seen(Running, &["cheap:9"], 1000).seen(Running, &["score:3", "loop:7"], 8000)
            })
        };
        check!(program(), @"
        slow, 172 ms
        warning[host-work] ×19, saves 152 ms
        ");
        let report = program().report();
        assert_eq!(report.findings[0].site.stack, ["p.py:3 in score", "p.py:7 in loop"]);
        assert_eq!((&*report.account[0].name, report.account[0].rule.as_deref()), ("score", Some("host-work")));
        // A thread could hide only as much as the rest of the step takes.
        assert!(report.findings[0].alternatives[0].saving_ns < 21_000_000);
    }

    #[test]
    fn a_function_that_runs_beside_the_kernel_costs_nothing() {
        check!(rounds(20, |t, _| t.launch("step", 10_000).seen(Running, &["score:3"], 8000)), @"healthy, 200 ms");
    }

    #[test]
    fn a_range_names_the_work_where_there_are_no_samples() {
        let report = rounds(20, |t, _| t.launch("step", 1000).range("assemble", |t| t.host(8000))).report();
        assert_eq!(report.findings[0].title, "the GPU waits while assemble runs on the host");
    }
}
