use polars::prelude::{PolarsResult, SortMultipleOptions, col};

use super::rule::{Find, Rule, SERIALIZATION};
use crate::candidate::{Candidate, Example, Worth};
use crate::frame::{Frame, rows};
use crate::ids::CallId;
use crate::intervals::Span;
use crate::report::Role;
use crate::scope::Scope;
use crate::timeline::Framework::PyTorch;
use crate::timeline::frames::Frames;
use crate::units::{counted, percent, share, time};

pub(super) const RULE: Rule = Rule {
    id: "gpu-idle",
    family: SERIALIZATION,
    summary: "The GPU waits for the host's own code.",
    explanation: "The GPU had nothing queued, and the thread that feeds it was in no CUDA call: it was computing, \
                  loading data or sleeping. No change to the CUDA calls fixes that, so this is always a note. It is \
                  given when such time, less what the other fixes save, is a tenth of the window.",
    fix: "Profile the host code, or overlap it with the GPU's work.",
    ignore_when: "The window includes start-up, or the program waits for requests. Narrow it with `--nvtx` or \
                  `--from`.",
    role: Role::HostTime,
    find: Find::Whole(find),
};

fn find(scope: &Scope, _: &Frames) -> PolarsResult<Vec<Candidate>> {
    let (timeline, pauses) = (&*scope.timeline, &scope.breakdown.pauses);
    let frame = Frame::new(&scope.timeline, pauses.iter().copied())
        .with("call", |_, pause| pause.call)
        .with("site", |timeline, pause| timeline.calls[pause.call].site)
        .with("idle", |_, pause| pause.idle);
    let longest = col("call").sort_by([col("idle"), col("call")], SortMultipleOptions::default()).last();
    let by_site = frame.finish()?.group_by([col("site")]).agg([col("idle").sum(), longest]);
    let by_site = rows(by_site.sort(["idle", "call"], SortMultipleOptions::default().with_order_descending(true)))?;
    let Some(worst) = by_site.first() else { return Ok(Vec::new()) };

    let (call, advice): (CallId, _) = (worst.get("call")?, timeline.advice());
    let idle: i64 = pauses.iter().map(|pause| pause.idle).sum();
    let pause: i64 = pauses.iter().filter(|pause| pause.call == call).map(|pause| pause.idle).sum();
    let resumed = timeline.calls[call].span.start;
    let stretch = Span::new(resumed - pause * 5 / 4, resumed + pause / 4).clip(scope.window.span);
    Ok(vec![Candidate {
        title: format!(
            "the GPU waits for the host's own code for {} of the time",
            percent(share(idle, scope.window.length()))
        ),
        evidence: vec![format!(
            "in {}, {} in all, nothing was queued and the host was in no CUDA call; one of {} ended with {}",
            counted(pauses.len(), "pause"),
            time(idle),
            time(pause),
            timeline.call_name(call)
        )],
        fix: scope.advice(
            &format!(
                "profile the host code before that call ({}), or overlap it with the GPU's work",
                advice.native_samples
            ),
            &[(
                PyTorch,
                &format!(
                    "if it is data loading, raise the DataLoader's num_workers; otherwise profile the Python there \
                     ({})",
                    advice.python_samples
                ),
            )],
        ),
        count: pauses.len(),
        worth: Worth::Leftover(idle),
        sites: by_site.iter().map(|site| site.get("site")).collect::<PolarsResult<_>>()?,
        example: Some(Example::of_call(call, stretch)),
        ..Candidate::default()
    }])
}

#[cfg(test)]
mod tests {
    use crate::testing::{check, rounds};

    #[test]
    fn the_host_computes_while_nothing_is_queued() {
        check!(rounds(10, |t, _| t.host(3000).launch("step", 1000)), @"
        host-bound, 28 ms
        note[gpu-idle] ×9
        ");
    }

    #[test]
    fn host_work_beside_a_kernel_costs_nothing() {
        check!(rounds(10, |t, _| t.host(900).launch("step", 1000)), @"healthy, 10 ms");
    }
}
