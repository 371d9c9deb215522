use polars::prelude::{PolarsResult, col};
use unstall_ingest::Class;

use crate::base::{REPEATED, WaitId, ids_in, is_any};
use crate::diagnosis::{Diagnosis, IMPLICIT_SYNC, Method, Rule, Standing, View, Waits, Words};
use crate::report::Role;

pub(super) const RULE: Rule = Rule {
    id: "launch-blocking",
    family: IMPLICIT_SYNC,
    summary: "Every launch lasts as long as its kernel.",
    explanation: "`CUDA_LAUNCH_BLOCKING=1` makes each launch wait for its kernel, so that errors appear where they \
                  arise. It is a debugging aid that is easily left on. unstall finds it from the timing, so also when \
                  the program sets it itself.",
    fix: "Unset `CUDA_LAUNCH_BLOCKING`.",
    ignore_when: "You are debugging.",
    role: Role::Slowdown,
    methods: &[Method::Rows(find)],
};

/// One setting causes them all, so the launches are not split by site.
fn find(view: &View) -> PolarsResult<Vec<Diagnosis>> {
    let launches =
        view.frames.waits.clone().filter(is_any([Class::Launch, Class::GraphLaunch]).and(col("for_own_work")));
    let waits: Vec<WaitId> = ids_in(launches, "wait")?;
    let diagnose = || Diagnosis { standing: Standing::Leading, ..Waits::new(view, &waits).diagnosis(tell) };
    Ok(Vec::from_iter((waits.len() >= REPEATED).then(diagnose)))
}

fn tell(waits: &Waits) -> Words {
    let setting = match waits.timeline.capture.launch_blocking {
        true => "the program ran with CUDA_LAUNCH_BLOCKING=1",
        false => {
            "that is what CUDA_LAUNCH_BLOCKING=1 does; the recorded environment lacks it, so the program may set it \
             itself"
        }
    };
    Words::titled("every launch waits for its kernel")
        .because(waits.story())
        .because(setting.to_owned())
        .assuming("the program has the syncs that it needs, and does not rely on this setting")
}

#[cfg(test)]
mod tests {
    use crate::testing::{check, rounds};

    /// Nine of the ten pauses of 500 could run beside a kernel.
    #[test]
    fn every_launch_contains_its_kernel() {
        check!(rounds(10, |t, _| t.host(500).launch_blocking("step", 1000)), @"
        slow, 15 ms
        warning[launch-blocking] ×10, saves 4.6 ms
        ");
    }

    #[test]
    fn the_host_work_that_the_setting_exposes_is_no_warning() {
        let program =
            rounds(20, |t, _| t.seen(unstall_ingest::Doing::Running, &["plan:3"], 2000).launch_blocking("step", 3000));
        assert_eq!(program.report().alarms().map(|found| &*found.rule).collect::<Vec<_>>(), ["launch-blocking"]);
    }

    #[test]
    fn one_slow_launch_is_not_the_setting() {
        check!(rounds(10, |t, n| t.host(500).when(n == 0, |t| t.launch_blocking("step", 1000)).launch("step", 1000)), @"healthy, 11 ms");
    }
}
