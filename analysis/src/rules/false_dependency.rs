use polars::prelude::{PolarsResult, col, lit};

use super::{Find, Rule, SERIALIZATION};
use crate::candidate::{Anchor, Candidate, Example, Worth};
use crate::replay::Edit;
use crate::report::Confidence;
use crate::scope::{Scope, select};
use crate::timeline::Cause;
use crate::units::{counted, time};

pub(super) const RULE: Rule = Rule {
    id: "false-dependency",
    family: SERIALIZATION,
    summary: "Streams share a hardware queue, so one stream's kernels wait behind another's.",
    explanation: "Streams are mapped onto `CUDA_DEVICE_MAX_CONNECTIONS` hardware queues, eight by default. In a \
        shared queue a kernel cannot start before the one ahead of it has started, even if that one belongs to \
        another stream and is itself waiting. The export does not record the mapping; unstall assumes that queues \
        are handed out in turn, and drops that assumption if any kernel contradicts it.",
    fix: "Set `CUDA_DEVICE_MAX_CONNECTIONS=32`, use fewer streams, or launch one kernel into each stream in turn.",
    ignore_when: "The setting is deliberate, as in Megatron-LM, where it makes communication start before computation.",
    find: Find::Whole(find),
};

const MOST_CONNECTIONS: u32 = 32;

fn find(scope: &Scope) -> PolarsResult<Vec<Candidate>> {
    let timeline = scope.timeline;
    let ops = select(scope.work(col("cause").eq(lit(Cause::HardwareQueue as u32))), "op")?;
    let (Some(&op), connections) = (ops.first(), timeline.queues.connections) else { return Ok(Vec::new()) };
    let ahead = timeline.links.after[op as usize];
    let launched = |op: u32| timeline.call_span(timeline.links.call[op as usize]).0;
    let waited = |op: u32| timeline.op_span(op).0 - launched(op);
    let setting = if timeline.trace.capture.connections.is_some() {
        format!("CUDA_DEVICE_MAX_CONNECTIONS={connections}")
    } else {
        format!("the default CUDA_DEVICE_MAX_CONNECTIONS of {connections}")
    };
    let stretch = (launched(op).max(scope.window.from), (timeline.op_span(op).1 + waited(op)).min(scope.window.to));
    let candidate = Candidate {
        title: "streams share a hardware queue".to_owned(),
        evidence: vec![
            format!("{setting} leaves {} for more streams than that", counted(connections as usize, "hardware queue")),
            format!(
                "{} on {} started {} after its launch, just when {} started on {}; {} waited like that",
                timeline.op_name(op),
                timeline.stream_of(op),
                time(waited(op)),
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
        worth: Worth::priced(ops.iter().map(|&op| waited(op)).sum(), vec![Edit::Connections(MOST_CONNECTIONS)]),
        example: Some(Example::of_op(timeline, op, stretch, Some((Anchor::OpStart(op), Anchor::OpStart(ahead))))),
        ops,
        ..Candidate::default()
    };
    Ok(if connections < MOST_CONNECTIONS { vec![candidate] } else { Vec::new() })
}
