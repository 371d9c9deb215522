use polars::prelude::{PolarsResult, col, lit};

use super::rule::{Find, Rule, SERIALIZATION};
use crate::candidate::{Anchor, Candidate, Example, Worth};
use crate::frame::{Row, is, rows};
use crate::ids::OpId;
use crate::intervals::Span;
use crate::replay::Edit;
use crate::report::{Confidence, Role};
use crate::scope::Scope;
use crate::timeline::Cause;
use crate::timeline::frames::Frames;
use crate::units::{counted, time};

pub(super) const RULE: Rule = Rule {
    id: "false-dependency",
    family: SERIALIZATION,
    summary: "Streams share a hardware queue, so one stream's kernels wait behind another's.",
    explanation: "Streams are mapped onto `CUDA_DEVICE_MAX_CONNECTIONS` hardware queues, eight by default. In a \
                  shared queue a kernel cannot start before the one ahead of it has started, even if that one belongs \
                  to another stream and is itself waiting. The export does not record the mapping; unstall assumes \
                  that queues are handed out in turn, and drops that assumption if any kernel contradicts it.",
    fix: "Set `CUDA_DEVICE_MAX_CONNECTIONS=32`, use fewer streams, or launch one kernel into each stream in turn.",
    ignore_when: "The setting is deliberate, as in Megatron-LM, where it makes communication start before computation.",
    role: Role::Slowdown,
    find: Find::Whole(find),
};

const MOST_CONNECTIONS: u32 = 32;

fn find(scope: &Scope, frames: &Frames) -> PolarsResult<Vec<Candidate>> {
    let behind_other_streams = (frames.held_back.clone())
        .filter(is(Cause::HardwareQueue).and(lit(scope.timeline.queues.connections < MOST_CONNECTIONS)))
        .group_by([col("cause")])
        .agg([col("op"), col("after").first(), col("queued").first().alias("first_wait"), col("queued").sum()]);
    rows(behind_other_streams)?.iter().map(|found| describe(scope, found)).collect()
}

fn describe(scope: &Scope, found: &Row) -> PolarsResult<Candidate> {
    let (timeline, connections) = (&*scope.timeline, scope.timeline.queues.connections);
    let (ops, ahead, waited): (Vec<OpId>, OpId, i64) =
        (found.get("op")?, found.get("after")?, found.get("first_wait")?);
    let op = ops[0];
    let setting = if timeline.capture.connections.is_some() {
        format!("CUDA_DEVICE_MAX_CONNECTIONS={connections}")
    } else {
        format!("the default CUDA_DEVICE_MAX_CONNECTIONS of {connections}")
    };
    let Span { start, end } = timeline.ops[op].span;
    let stretch = Span::new(start - waited, end + waited).clip(scope.window.span);
    Ok(Candidate {
        title: "streams share a hardware queue".to_owned(),
        evidence: vec![
            format!("{setting} leaves {} for more streams than that", counted(connections as usize, "hardware queue")),
            format!(
                "{} on {} started {} after its launch, just when {} started on {}; {} waited like that",
                timeline.op_name(op),
                timeline.stream_of(op),
                time(waited),
                timeline.op_name(ahead),
                timeline.stream_of(ahead),
                counted(ops.len(), "kernel")
            ),
        ],
        fix: format!(
            "run with CUDA_DEVICE_MAX_CONNECTIONS={MOST_CONNECTIONS}, or launch one kernel into each stream in turn"
        ),
        assumes: vec![
            "the streams' kernels are independent, and queues go to streams in the order of their first use".to_owned(),
        ],
        confidence: Confidence::Medium,
        count: ops.len(),
        worth: Worth::priced(found.get("queued")?, vec![Edit::Connections(MOST_CONNECTIONS)]),
        example: Some(Example::of_op(timeline, op, stretch, Some((Anchor::OpStart(op), Anchor::OpStart(ahead))))),
        ops,
        ..Candidate::default()
    })
}

#[cfg(test)]
mod tests {
    use crate::testing::{check, once};

    /// With one queue, `right` starts only with the last `left`, at 3,000. It could start at once.
    #[test]
    fn a_kernel_waits_behind_another_streams() {
        check!(once(|t| t.with(|trace| trace.capture.connections = Some(1)).on(1).times(4, |t| t.launch("left", 1000)).on(2).launch_at("right", 4000, 3010)), @"
        slow, 7.0 ms
        warning[false-dependency] ×1, saves 3.0 ms
        ");
    }

    #[test]
    fn a_kernel_that_starts_at_once_shows_that_no_queue_is_shared() {
        check!(once(|t| t.with(|trace| trace.capture.connections = Some(1)).on(1).times(4, |t| t.launch("left", 1000)).on(2).launch("right", 4000)), @"healthy, 4.0 ms");
    }
}
