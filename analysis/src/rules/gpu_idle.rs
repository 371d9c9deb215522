use polars::prelude::{PolarsResult, Series, SortMultipleOptions, col, lit};

use crate::account::Claim;
use crate::base::{Coded, PauseId, percent, share, time};
use crate::diagnosis::{Diagnosis, Fault, HOST_WORK, Method, Pauses, Rule, View, Words, Worth, unless_named};
use crate::libraries::CUDA;
use crate::replay::{Edit, Trim};
use crate::report::{Cause, Role};

pub(super) const RULE: Rule = Rule {
    id: "gpu-idle",
    family: HOST_WORK,
    summary: "The GPU waits for the host's own code.",
    explanation: "The GPU had nothing queued, and the thread that feeds it was in no CUDA call: it was computing, \
                  loading data or sleeping. It is host time that no other rule explains, so this is always a note, \
                  which gives the places and the lengths of the pauses. It appears if a tenth of the window would \
                  still be such time after the other fixes.",
    fix: "Profile the host code, or overlap it with the GPU's work.",
    ignore_when: "The window includes start-up, or the program waits for requests.",
    role: Role::HostTime,
    methods: &[Method::Rest(find)],
};

/// The pauses at each place, from the most idle time.
struct Places(Vec<Vec<PauseId>>);

fn find(view: &View, claimed: &[PauseId]) -> PolarsResult<Vec<Diagnosis>> {
    let claimed = Series::from_iter(claimed.iter().map(|pause| pause.code()));
    let by_place = (view.frames.pauses.clone())
        .filter(col("pause").is_in(lit(claimed).implode(true), false).not())
        .group_by_stable([col("stage"), unless_named("site"), unless_named("next_work")])
        .agg([col("pause"), col("idle").sum()])
        .sort(["idle"], SortMultipleOptions::default().with_order_descending(true).with_maintain_order(true));
    let places = Pauses::grouped_by(view, by_place)?;
    let idle: i64 = places.iter().map(Pauses::idle).sum();
    if 20 * idle < view.window.length().max(1) {
        return Ok(Vec::new());
    }
    let step =
        view.steps.map_or(i64::MAX, |found| found.span_of(found.steady()).length() / found.steady().len() as i64);
    let long = places.iter().flat_map(Pauses::iter).filter(|pause| pause.length / 4 > step);
    let stalls: Vec<Trim> = long.map(|pause| Trim { pause: pause.length, ..Trim::of(pause.call) }).collect();
    Ok(vec![Diagnosis {
        count: places.iter().map(Pauses::len).sum(),
        worth: Worth::Leftover {
            idle: view.account.time_of(|cause| cause == Cause::HostCode),
            stalls: Vec::from_iter((!stalls.is_empty()).then_some(Edit::Trim(stalls))),
        },
        place: places[0].culprit().map(|culprit| culprit.place),
        ..places[0].diagnosis(Vec::new(), Places(places.iter().map(|pauses| pauses.ids.clone()).collect()))
    }])
}

impl Fault for Places {
    fn tell(&self, view: &View, _: &Claim) -> Words {
        let (all, advice) = (Pauses::new(view, self.0.concat()), view.timeline.advice());
        let places = self
            .0
            .iter()
            .take(3)
            .map(|ids| Pauses::new(view, ids.clone()))
            .filter(|place| 8 * place.idle() >= all.idle());
        let line = |place: Pauses| {
            let named = place.culprit().map(|culprit| {
                if [&*culprit.name, ""].contains(&&*culprit.place.label()) {
                    format!("in {}", culprit.name)
                } else {
                    format!("{} at {}", culprit.name, culprit.place.label())
                }
            });
            format!(
                "{}: {}",
                named.unwrap_or_else(|| view.timeline.whereabouts(place.typical().call)),
                place.idle_text()
            )
        };
        let part = percent(share(all.idle(), view.window.length()));
        let is_unseen = || Pauses::new(view, self.0[0].clone()).culprit().is_none();
        let case = match view.timeline.framework {
            _ if view.timeline.samples.is_empty() => "",
            framework if framework == CUDA && is_unseen() => "unseen",
            _ => "sampled",
        };
        let words = Words::titled(format!("the GPU waits for the host's own code for {part} of the time"))
            .because(format!("for {}, nothing was queued and the host was in no CUDA call", time(all.idle())))
            .case(case)
            .naming("native", advice.native_samples)
            .naming("python", advice.python_samples);
        places.map(line).fold(words, Words::because)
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
    fn pauses_that_the_samples_missed_are_not_said_to_be_many_small_functions() {
        let early = |t: &mut crate::testing::Tiny| _ = t.seen(unstall_ingest::Doing::Running, &["load:3"], 1000);
        let report = rounds(10, |t, n| t.when(n == 0, |t| (early(t), t).1).launch("step", 1000).host(3000)).report();
        assert!(report.findings[0].fix.starts_with("the samples missed"), "{}", report.findings[0].fix);
    }

    #[test]
    fn host_work_beside_a_kernel_costs_nothing() {
        check!(rounds(10, |t, _| t.host(900).launch("step", 1000)), @"healthy, 10 ms");
    }
}
