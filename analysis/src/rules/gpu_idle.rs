use polars::prelude::{IntoLazy, PolarsResult, SortMultipleOptions, col};

use super::{Find, Rule, SERIALIZATION};
use crate::candidate::{Candidate, Example, Worth};
use crate::scope::{Scope, indexes};
use crate::timeline::Framework::PyTorch;
use crate::units::{counted, percent, share, time};

pub(super) const RULE: Rule = Rule {
    id: "gpu-idle",
    family: SERIALIZATION,
    summary: "The GPU waits for the host's own code.",
    explanation: "The GPU had nothing queued, and the thread that feeds it was in no CUDA call: it was computing, \
        loading data or sleeping. No change to the CUDA calls fixes that, so this is always a note. It is given when \
        such time, less what the other fixes save, is a tenth of the window.",
    fix: "Profile the host code, or overlap it with the GPU's work.",
    ignore_when: "The window includes start-up, or the program waits for requests. Narrow it with `--nvtx` or `--from`.",
    find: Find::Whole(find),
};

fn find(scope: &Scope) -> PolarsResult<Vec<Candidate>> {
    let (timeline, pauses) = (scope.timeline, &scope.breakdown.pauses);
    let longest = col("call").sort_by([col("idle"), col("call")], SortMultipleOptions::default()).last();
    let by_site = pauses.frame().lazy().group_by([col("site")]).agg([col("idle").sum(), longest]);
    let by_site =
        by_site.sort(["idle", "call"], SortMultipleOptions::default().with_order_descending(true)).collect()?;
    let Some(&call) = indexes(&by_site, "call")?.first() else { return Ok(Vec::new()) };
    let idle: i64 = pauses.idle.iter().sum();
    let pause: i64 =
        pauses.call.iter().zip(pauses.idle.iter()).filter(|(other, _)| **other == call).map(|(_, idle)| idle).sum();
    let resumed = timeline.call_span(call).0;
    let stretch = ((resumed - pause * 5 / 4).max(scope.window.from), (resumed + pause / 4).min(scope.window.to));
    Ok(vec![Candidate {
        title: format!("the GPU waits for the host's own code for {} of the time", percent(share(idle, scope.window.length()))),
        evidence: vec![format!(
            "in {}, {} in all, nothing was queued and the host was in no CUDA call; one of {} ended with {}",
            counted(pauses.len(), "pause"), time(idle), time(pause), timeline.call_name(call)
        )],
        fix: scope.advice(
            "profile the host code before that call (nsys profile --sample=process-tree), or overlap it with the GPU's work",
            &[(PyTorch, "if it is data loading, raise the DataLoader's num_workers; otherwise profile the Python there (nsys profile --python-sampling=true)")],
        ),
        count: pauses.len(),
        worth: Worth::Leftover(idle),
        sites: indexes(&by_site, "site")?,
        example: Some(Example { call, stretch, arrow: None, open: Vec::new() }),
        ..Candidate::default()
    }])
}
