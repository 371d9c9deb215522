use polars::prelude::{PolarsResult, Series, SortMultipleOptions, col, lit};

use super::pauses::Pauses;
use super::rule::{Find, HOST_WORK, Rule};
use super::{input_stall, late_compile, output_stall};
use crate::candidate::{Candidate, Worth};
use crate::frame::{Coded, rows};
use crate::ids::PauseId;
use crate::replay::{Edit, Trim};
use crate::report::Role;
use crate::scope::Scope;
use crate::timeline::Framework::PyTorch;
use crate::timeline::frames::Frames;
use crate::units::{counted, percent, share, time};

pub(super) const RULE: Rule = Rule {
    id: "gpu-idle",
    family: HOST_WORK,
    summary: "The GPU waits for the host's own code.",
    explanation: "The GPU had nothing queued, and the thread that feeds it was in no CUDA call: it was computing, \
                  loading data or sleeping. It is host time that no other rule explains, so this is always a note, \
                  which gives the places and the lengths of the pauses. It is given when such time, less what the \
                  other fixes save, is a tenth of the window.",
    fix: "Profile the host code, or overlap it with the GPU's work.",
    ignore_when: "The window includes start-up, or the program waits for requests.",
    role: Role::HostTime,
    find: Find::Whole(find),
};

fn find(scope: &Scope, frames: &Frames) -> PolarsResult<Vec<Candidate>> {
    let mut explained: Vec<u32> = Vec::new();
    for query in [input_stall::query, output_stall::query, late_compile::query] {
        for group in rows(query(scope, frames))? {
            explained.extend(group.get::<Vec<PauseId>>("pause")?.into_iter().map(Coded::code));
        }
    }
    let by_place = (frames.pauses.clone())
        .filter(col("pause").is_in(lit(Series::from_iter(explained)).implode(true), false).not())
        .group_by_stable([col("site"), col("next_work")])
        .agg([col("pause"), col("idle").sum()])
        .sort(["idle"], SortMultipleOptions::default().with_order_descending(true).with_maintain_order(true));
    let places = rows(by_place)?.iter().map(|place| Pauses::of(scope, place)).collect::<PolarsResult<Vec<_>>>()?;
    let idle: i64 = places.iter().map(Pauses::idle).sum();
    Ok(Vec::from_iter((20 * idle >= scope.window.length().max(1)).then(|| describe(scope, &places, idle))))
}

fn describe(scope: &Scope, places: &[Pauses], idle: i64) -> Candidate {
    let (timeline, advice) = (&*scope.timeline, scope.timeline.advice());
    let line = |pauses: &Pauses| {
        let typical = pauses.typical();
        let length = if pauses.len() == 1 { "" } else { "typically " };
        format!(
            "{} of {length}{} {}: {} of idle time",
            counted(pauses.len(), "pause"),
            time(typical.span.length()),
            timeline.whereabouts(typical.call),
            time(pauses.idle())
        )
    };
    let step = scope
        .steps
        .as_ref()
        .map_or(i64::MAX, |found| found.span_of(found.steady()).length() / found.steady().len() as i64);
    let long = places.iter().flat_map(Pauses::iter).filter(|pause| pause.span.length() / 4 > step);
    let stalls: Vec<Trim> = long.map(|pause| Trim { pause: pause.span.length(), ..Trim::of(pause.call) }).collect();
    let count = places.iter().map(Pauses::len).sum();
    let mut evidence = vec![format!(
        "in {}, {} in all, nothing was queued and the host was in no CUDA call",
        counted(count, "pause"),
        time(idle)
    )];
    evidence.extend(places.iter().take(3).filter(|pauses| 4 * pauses.idle() >= places[0].idle()).map(line));
    Candidate {
        title: format!(
            "the GPU waits for the host's own code for {} of the time",
            percent(share(idle, scope.window.length()))
        ),
        evidence,
        fix: scope.advice(
            &format!(
                "profile the host code before that call ({}), or overlap it with the GPU's work",
                advice.native_samples
            ),
            &[(
                PyTorch,
                &format!(
                    "profile the Python there ({}); long pauses at no fixed step can be the garbage collector (try \
                     gc.freeze() after start-up)",
                    advice.python_samples
                ),
            )],
        ),
        count,
        worth: Worth::Leftover {
            idle: scope.breakdown.host_code(),
            stalls: Vec::from_iter((!stalls.is_empty()).then_some(Edit::Trim(stalls))),
        },
        ..places[0].candidate(Vec::new())
    }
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
