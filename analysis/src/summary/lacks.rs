//! What a capture lacks, and how to record it.

use crate::report::Lack;
use crate::timeline::{Framework, Timeline};
use crate::units::time;

/// How to record stacks for this program.
pub(super) fn stack_flags(timeline: &Timeline) -> &'static str {
    if timeline.framework == Framework::Cuda {
        timeline.advice().native_stacks
    } else {
        timeline.advice().python_stacks
    }
}

pub(super) fn lacks(timeline: &Timeline) -> Vec<Lack> {
    let advice = timeline.advice();
    let has_stacks =
        if timeline.framework == Framework::Cuda { timeline.has_native_stacks() } else { !timeline.python.is_empty() };
    let has_graphs = timeline.shapes.iter().any(|shape| shape.kind == unstall_ingest::Kind::Graph);
    let part = timeline.capture.part.map(|(from, to)| {
        format!(
            "rows outside {} to {}, which were not read; the tables cover only that part",
            time(from.max(0)),
            time(to.min(timeline.capture.end))
        )
    });
    let lacks = [
        (!has_stacks, "stacks, so findings cannot name a line or a function", stack_flags(timeline)),
        (
            timeline.ranges().len() == 0,
            "NVTX ranges, which name a program's phases and can set the window",
            advice.ranges,
        ),
        (has_graphs, "the kernels inside CUDA graphs", advice.graph_nodes),
        (
            timeline.devices.iter().any(|device| device.sms == 0),
            "the size of the GPU, so each kernel is taken to fill it",
            advice.gpu_size,
        ),
        (
            timeline.processes.iter().any(|process| process.unfinished > 0),
            "the work that was still queued or running when the capture stopped",
            "let the program end, or record for longer",
        ),
        (part.is_some(), part.as_deref().unwrap_or_default(), "analyse without a window"),
    ];
    lacks
        .into_iter()
        .filter(|(lacks, ..)| *lacks)
        .map(|(_, what, how)| Lack { what: what.to_owned(), how: how.to_owned() })
        .collect()
}
