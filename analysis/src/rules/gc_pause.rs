use polars::prelude::{PolarsResult, col};

use crate::base::grouped;
use crate::diagnosis::{Culprit, Diagnosis, HOST_WORK, Method, Pauses, Rule, View, Words};
use crate::report::{Confidence, Role};
use crate::timeline::Place;

pub(super) const RULE: Rule = Rule {
    id: "gc-pause",
    family: HOST_WORK,
    summary: "The GPU idles during Python's garbage collections.",
    explanation: "A full collection visits every object that can hold another, which takes tenths of a second once a \
                  dataset is in memory, and no Python runs meanwhile. It starts at whichever line happens to allocate, \
                  or where the program calls `gc.collect()`. `unstall run` samples the collector's own flag. The \
                  saving is that of no collections in the loop.",
    fix: "Take `gc.collect()` out of the loop. Otherwise call `gc.freeze()` after the set-up, and raise the \
          collector's threshold.",
    ignore_when: "The loop makes cycles that hold much memory, and must free them at once.",
    role: Role::Slowdown,
    methods: &[Method::Rows(find)],
};

fn find(view: &View) -> PolarsResult<Vec<Diagnosis>> {
    let by_process = (view.frames.pauses.clone())
        .filter(col("in_loop").and(col("collects")))
        .group_by_stable([col("process")])
        .agg([col("pause")]);
    Ok(Pauses::grouped_by(view, by_process)?.iter().map(diagnose).collect())
}

fn diagnose(pauses: &Pauses) -> Diagnosis {
    let (timeline, culprit) = (pauses.view.timeline, Culprit::of(pauses.view.timeline, &pauses.spent()));
    let asks = |culprit: &Culprit| {
        let text =
            if let Place::Line { file, line, .. } = &culprit.place { timeline.line_text(file, *line) } else { None };
        text.is_some_and(|text| text.contains("collect("))
            || timeline.frames(culprit.stack).first().is_some_and(|frame| frame.function == "collect")
    };
    let is_explicit = culprit.as_ref().is_some_and(asks);
    let (case, why) = match is_explicit {
        true => ("explicit", "the loop calls gc.collect()"),
        false => ("automatic", "Python starts them by itself, so the line is only the one that happened to allocate"),
    };
    let words = Words::titled("the GPU waits while Python collects garbage")
        .because(format!("during collections, the GPU idles for {}", pauses.idle_text()))
        .because(why.to_owned())
        .case(case);
    let count = grouped(pauses.iter(), |pause| pause.call).len();
    let found = pauses.named(culprit.map(|culprit| Culprit { habit: None, inside: None, ..culprit }), words);
    Diagnosis { confidence: if count > 1 { Confidence::High } else { Confidence::Medium }, ..found }
}

#[cfg(test)]
mod tests {
    use unstall_ingest::Doing::Collecting;

    use crate::testing::{check, rounds};

    #[test]
    fn collections_outlast_the_queue() {
        check!(rounds(30, |t, n| t.launch("step", 1000).sync().when(n % 10 == 4, |t| t.seen(Collecting, &["loop:7"], 20_000))), @"
        slow, 90 ms
        warning[gc-pause] ×3, saves 60 ms
        note[excess-sync] ×29, saves 25 ms
        ");
    }

    #[test]
    fn a_collection_beside_a_kernel_costs_nothing() {
        check!(rounds(10, |t, _| t.launch("step", 10_000).seen(Collecting, &["loop:7"], 5000)), @"healthy, 100 ms");
    }
}
