use polars::prelude::PolarsResult;

use super::{Find, IMPLICIT_SYNC, Rule};
use crate::api::Class;
use crate::candidate::{Candidate, Group, REPEATED};
use crate::scope::{Scope, class_in, select};
use crate::timeline::Block;

pub(super) const RULE: Rule = Rule {
    id: "launch-blocking",
    family: IMPLICIT_SYNC,
    summary: "Every launch lasts as long as its kernel.",
    explanation: "`CUDA_LAUNCH_BLOCKING=1` makes each launch wait for its kernel, so that errors appear where they \
        arise. It is a debugging aid that is easily left on. unstall finds it from the timing, so also when the \
        program sets it itself.",
    fix: "Unset `CUDA_LAUNCH_BLOCKING`.",
    ignore_when: "You are debugging.",
    find: Find::Whole(find),
};

/// One setting causes them all, so the launches are not split by site.
fn find(scope: &Scope) -> PolarsResult<Vec<Candidate>> {
    let mut rows = select(scope.waits().filter(class_in(&[Class::Launch, Class::GraphLaunch])), "row")?;
    rows.retain(|&row| scope.timeline.blockings[row as usize].block == Block::Own);
    if rows.len() < REPEATED {
        return Ok(Vec::new());
    }
    let group = Group::new(scope, &rows);
    let setting = if scope.timeline.trace.capture.launch_blocking {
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
