use polars::prelude::{PolarsResult, col};

use super::group::Group;
use super::rule::{Find, IMPLICIT_SYNC, Rule};
use crate::api::Class;
use crate::candidate::{Candidate, REPEATED};
use crate::frame::{ids, is_any};
use crate::ids::WaitId;
use crate::report::Role;
use crate::scope::Scope;
use crate::timeline::frames::Frames;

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
    find: Find::Whole(find),
};

/// One setting causes them all, so the launches are not split by site.
fn find(scope: &Scope, frames: &Frames) -> PolarsResult<Vec<Candidate>> {
    let launches = frames.waits.clone().filter(is_any([Class::Launch, Class::GraphLaunch]).and(col("for_own_work")));
    let rows: Vec<WaitId> = ids(launches, "wait")?;
    if rows.len() < REPEATED {
        return Ok(Vec::new());
    }
    let group = Group::new(scope, &rows);
    let setting = if scope.timeline.capture.launch_blocking {
        "the program ran with CUDA_LAUNCH_BLOCKING=1"
    } else {
        "that is what CUDA_LAUNCH_BLOCKING=1 does; the recorded environment lacks it, so the program may set it itself"
    };
    Ok(vec![Candidate {
        title: "every launch waits for its kernel".to_owned(),
        evidence: vec![group.story(), setting.to_owned()],
        fix: "unset CUDA_LAUNCH_BLOCKING, in the shell, the job script and the program".to_owned(),
        assumes: vec!["the program has the syncs that it needs, and does not rely on this setting".to_owned()],
        ..group.candidate()
    }])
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
    fn one_slow_launch_is_not_the_setting() {
        check!(rounds(10, |t, n| t.host(500).when(n == 0, |t| t.launch_blocking("step", 1000)).launch("step", 1000)), @"healthy, 11 ms");
    }
}
