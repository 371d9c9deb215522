use polars::prelude::{PolarsResult, col, lit};
use unstall_ingest::Class;

use crate::account::Claim;
use crate::base::{CallId, Intervals, MS, Span, counted, distinct, grouped, list, time};
use crate::diagnosis::{Diagnosis, Example, Fault, HOST_WORK, Method, Pauses, Rule, Standing, View, Words, Worth};
use crate::libraries::{Duty, Habit};
use crate::replay::{Edit, Trim};
use crate::report::{Confidence, Role};
use crate::timeline::Pause;

pub(super) const RULE: Rule = Rule {
    id: "late-compile",
    family: HOST_WORK,
    summary: "Steps after the warm-up stall for a compilation.",
    explanation: "`torch.compile`, `jax.jit`, Triton and NVRTC compile again when they meet a new shape or constant. \
                  unstall looks in the steady steps for a pause of 50 ms or more that ends with a module load, or \
                  with a kernel that has not run before. The saving is all that happens from such a step's first long \
                  pause to its last, autotuning included. It also reports the trials of Triton's autotuner and of \
                  `torch.backends.cudnn.benchmark` in the steady steps, where stacks or operators show them.",
    fix: "Pad inputs to a few fixed shapes, and run each of them once during the warm-up.",
    ignore_when: "The run is much longer than the capture, and soon has seen every shape.",
    role: Role::Slowdown,
    methods: &[Method::Rows(find), Method::Rows(tuning)],
};

struct Compilations {
    /// The last long pause of each step that compiles.
    ends: Vec<Pause>,
    time: i64,
    /// The compiler, where samples show it.
    habit: Option<&'static Habit>,
}

/// For each step that compiles, all its long pauses.
fn find(view: &View) -> PolarsResult<Vec<Diagnosis>> {
    let by_step = (view.frames.pauses.clone())
        .filter(col("step").is_not_null().and(col("all_idle").gt_eq(lit(10 * MS)).or(col("compiles"))))
        .group_by_stable([col("process"), col("step")])
        .agg([col("pause"), col("compiles").sum()])
        .filter(col("compiles").gt(lit(0)));
    let by_process = grouped(Pauses::grouped_by(view, by_step)?, |pauses| view.timeline.process(pauses.typical().call));
    Ok(by_process.iter().map(|steps| diagnose(view, steps)).collect())
}

/// The calls of an autotuner in the steady steps. Its trials keep the GPU busy, so there need be no pause.
fn tuning(view: &View) -> PolarsResult<Vec<Diagnosis>> {
    let timeline = view.timeline;
    let trials = view.steps.map(|_| timeline.tuners_calls()).unwrap_or_default();
    let calls = view.window.calls.within(trials).to_vec();
    let Some(&shown) = calls.get(calls.len() / 2) else { return Ok(Vec::new()) };
    let steps = distinct(calls.iter().filter_map(|&call| view.steps?.at(timeline.work_span(call)?.start))).len();
    let trims = calls.iter().map(|&call| Trim::gone(call)).collect();
    let claim = Claim::with_pauses(view.account, calls.clone());
    let busy: i64 = claim.ops.iter().map(|&op| timeline.duration(op)).sum();
    let words = Words::titled("steps after the warm-up run an autotuner")
        .because(format!(
            "in {}, {} keep the GPU busy for {}",
            counted(steps, "step"),
            counted(claim.ops.len(), "trial launch"),
            time(busy)
        ))
        .assuming("a longer run would keep meeting new variants");
    // One search is what cudnn.benchmark is turned on for, as when an epoch's last batch is smaller.
    let is_expected = steps < 2 && view.window.steps.len() > 1 && timeline.are_in_convolutions(&calls);
    let worth = Worth::priced(busy, vec![Edit::Trim(trims), Edit::Drop(calls)]);
    Ok(vec![Diagnosis {
        count: steps.max(1),
        standing: if is_expected { Standing::Doubtful } else { Standing::Usual },
        worth,
        claim,
        example: Some(Example::around(view, shown)),
        ..Diagnosis::of(words)
    }])
}

/// From a step's first long pause to its last, and through the loads that follow.
fn stall(view: &View, pauses: &Pauses) -> Span {
    let (timeline, last) = (view.timeline, pauses.iter().last().unwrap_or(pauses.typical()));
    let loads = [last.call]
        .into_iter()
        .chain(timeline.calls_after(last.call))
        .take_while(|&call| timeline.calls[call].op.is_none());
    let end = loads.take(64).filter(|&call| timeline.calls[call].class == Class::Module).last();
    // A thread of a pool may have slept since long before the GPU fell idle.
    let start = pauses
        .iter()
        .map(|pause| pause.span.start.max(pause.span.end - 2 * pause.all_idle))
        .min()
        .unwrap_or(last.span.start);
    Span::new(start, end.map_or(last.span.end, |call| timeline.calls[call].span.end))
}

fn diagnose(view: &View, steps: &[Pauses]) -> Diagnosis {
    let timeline = view.timeline;
    let stalls = Intervals::union(distinct(steps.iter().map(|pauses| stall(view, pauses))), view.window.span);
    // The compiler's own threads make calls too, and the program's other threads wait for it.
    let process = timeline.process(steps[0].typical().call);
    let own = || view.window.calls.iter().filter(|&call| timeline.process(call) == process);
    let is_inside =
        |call: CallId| stalls.overlap(timeline.calls[call].span) >= timeline.calls[call].span.length().max(1);
    let trim = |call: CallId| Trim {
        pause: timeline.pause_before(call).map_or(0, |pause| stalls.overlap(pause)),
        work: if is_inside(call) { i64::MAX } else { 0 },
        ..Trim::of(call)
    };
    let calls: Vec<CallId> = own().filter(|&call| is_inside(call)).collect();
    let edits = vec![
        Edit::Trim(own().map(trim).filter(|trim| trim.pause > 0 || trim.work > 0).collect()),
        Edit::Drop(calls.clone()),
    ];

    let longest = steps.iter().max_by_key(|pauses| pauses.idle()).unwrap_or(&steps[0]);
    let culprit = longest.culprit().filter(|culprit| culprit.duty() == Some(Duty::Compiles));
    let ends = steps.iter().filter_map(|pauses| pauses.iter().last().copied()).collect();
    let pauses = distinct(steps.iter().flat_map(|pauses| pauses.ids.clone()));
    Diagnosis {
        confidence: if steps.len() > 1 { Confidence::High } else { Confidence::Medium },
        count: steps.len(),
        worth: Worth::priced(stalls.length(), edits),
        claim: Claim { pauses, ..Claim::of_calls(timeline, calls) },
        is_own_code: false,
        place: culprit.as_ref().map(|culprit| culprit.place.clone()).filter(|place| place.source().is_some()),
        stack: culprit.as_ref().and_then(|culprit| culprit.stack),
        ..longest.diagnosis(
            Vec::new(),
            Compilations {
                ends,
                time: stalls.length(),
                habit: culprit
                    .and_then(|culprit| culprit.habit)
                    .or_else(|| timeline.habit_before(longest.typical().call)),
            },
        )
    }
}

impl Fault for Compilations {
    fn tell(&self, &View { timeline, steps, .. }: &View, _: &Claim) -> Words {
        let numbers = self.ends.iter().filter_map(|pause| Some(steps?.at(pause.span.end - 1)?.to_string()));
        let numbers = list(&numbers.collect::<Vec<_>>());
        let pause =
            if self.ends.len() == 1 { format!("step {numbers} pauses") } else { format!("steps {numbers} pause") };
        let new_kernels = timeline.op_names(self.ends.iter().filter_map(|pause| {
            let later = timeline.calls.ids().starting_at(pause.call).iter().take(200);
            later.filter_map(|call| timeline.launched(call)).find(|&op| timeline.is_first_run(op))
        }));
        let then = if new_kernels.is_empty() {
            "a module is loaded".to_owned()
        } else {
            format!("new kernels run ({new_kernels})")
        };
        let how = self
            .habit
            .map_or("that is how a compiler shows in a trace".to_owned(), |habit| format!("this is {}", habit.is));
        Words { habit: self.habit, ..Words::titled("steps after the warm-up stall for a compilation") }
            .because(format!("{pause} for {} in all, and then {then}; {how}", time(self.time)))
            .assuming_if(self.habit.is_none(), "the pauses are compilation")
            .assuming("a longer run would keep meeting new variants")
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::{check, rounds};

    /// The GPU works off its queue during the first 15,000 of the pause.
    #[test]
    fn a_steady_step_pauses_and_loads_a_module() {
        check!(rounds(30, |t, n| t.when(n == 15, |t| t.host(200_000).call("cuModuleLoadData", 1000)).launch("step", 1000)), @"
        slow, 216 ms
        warning[late-compile] ×1, saves 186 ms
        ");
    }

    #[test]
    fn compiling_in_the_first_step_is_warm_up() {
        check!(rounds(30, |t, n| t.launch("step", 1000).when(n == 0, |t| t.host(200_000).call("cuModuleLoadData", 1000))), @"host-bound, 230 ms");
    }

    #[test]
    fn cudnn_may_search_once_but_not_every_few_steps() {
        let warnings = |every: usize| {
            let program = rounds(40, move |t, n| {
                t.range("aten::cudnn_convolution", |t| {
                    t.when(n % every == every - 1, |t| {
                        t.call("cudaMemGetInfo", 60).times(6, |t| t.launch("trial", 4000).drain("cudaEventSynchronize"))
                    })
                    .launch("convolve", 1000)
                })
                .launch("activate", 100)
            });
            program.report().alarms().map(|found| found.rule.clone()).collect::<Vec<_>>()
        };
        assert_eq!([25, 4].map(warnings), [vec![], vec!["late-compile"]]);
    }
}
