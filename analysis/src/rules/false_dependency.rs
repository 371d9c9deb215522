use polars::prelude::{PolarsResult, col, lit};

use crate::account::Claim;
use crate::base::{OpId, Row, Span, counted, is, rows, time};
use crate::diagnosis::{Anchor, Diagnosis, Example, Fault, Method, Rule, SERIALIZATION, View, Words, Worth};
use crate::replay::Edit;
use crate::report::{Confidence, Role};
use crate::timeline::Trigger;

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
    methods: &[Method::Rows(find)],
};

const MOST_CONNECTIONS: u32 = 32;

/// Of the first kernel that waited.
struct Behind {
    ahead: OpId,
    waited: i64,
}

fn find(view: &View) -> PolarsResult<Vec<Diagnosis>> {
    let behind_other_streams = (view.frames.held_back.clone())
        .filter(is(Trigger::HardwareQueue).and(lit(view.timeline.queues.connections < MOST_CONNECTIONS)))
        .group_by([col("trigger")])
        .agg([col("op"), col("after").first(), col("queued").first().alias("first_wait"), col("queued").sum()]);
    let diagnose = |found: &Row| {
        let (ops, ahead, waited): (Vec<OpId>, OpId, i64) =
            (found.get("op")?, found.get("after")?, found.get("first_wait")?);
        let (Span { start, end }, arrow) =
            (view.timeline.ops[ops[0]].span, (Anchor::OpStart(ops[0]), Anchor::OpStart(ahead)));
        let stretch = Span::new(start - waited, end + waited).clip(view.window.span);
        Ok(Diagnosis {
            confidence: Confidence::Medium,
            worth: Worth::priced(found.get("queued")?, vec![Edit::Connections(MOST_CONNECTIONS)]),
            example: Some(Example::of_op(view.timeline, ops[0], stretch, Some(arrow))),
            ..Diagnosis::of_work(view, ops, Behind { ahead, waited })
        })
    };
    rows(behind_other_streams)?.iter().map(diagnose).collect()
}

impl Fault for Behind {
    fn tell(&self, &View { timeline, .. }: &View, claim: &Claim) -> Words {
        let (connections, waited, kernels) =
            (timeline.queues.connections, time(self.waited), counted(claim.ops.len(), "kernel"));
        let setting = match timeline.capture.connections {
            Some(_) => format!("CUDA_DEVICE_MAX_CONNECTIONS={connections}"),
            None => format!("the default CUDA_DEVICE_MAX_CONNECTIONS of {connections}"),
        };
        let [(late, on), (ahead, other)] =
            [claim.ops[0], self.ahead].map(|op| (timeline.op_name(op), timeline.stream_of(op)));
        Words::titled("streams share a hardware queue")
            .because(format!(
                "{setting} leaves {} for more streams than that",
                counted(connections as usize, "hardware queue")
            ))
            .because(format!(
                "{late} on {on} started {waited} after its launch, just when {ahead} started on {other}; \
                              {kernels} waited like that"
            ))
            .assuming("the streams' kernels are independent, and queues go to streams in the order of their first use")
    }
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
