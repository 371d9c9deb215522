use polars::prelude::{PolarsResult, col, lit};
use unstall_ingest::StreamKind;

use super::{Find, Rule, SERIALIZATION};
use crate::candidate::{Anchor, Candidate, Example, REPEATED, Worth};
use crate::replay::Edit;
use crate::scope::{Scope, grouped, select};
use crate::timeline::Cause;
use crate::timeline::Framework::{CuPy, PyTorch};
use crate::units::counted;

pub(super) const RULE: Rule = Rule {
    id: "default-stream-barrier",
    family: SERIALIZATION,
    summary: "Work on the legacy default stream fences the blocking streams.",
    explanation: "A stream made with `cudaStreamCreate` is a *blocking* stream. Any work on the default stream, even \
        a tiny kernel or a memset, waits for all of them, and all of them wait for it. One launch without a stream \
        argument is enough to make them take turns.",
    fix: "Give that work a stream. Or create the streams with `cudaStreamNonBlocking`, or compile with \
        `--default-stream per-thread`.",
    ignore_when: "The work on the default stream needs the results of all the other streams.",
    find: Find::Whole(find),
};

fn find(scope: &Scope) -> PolarsResult<Vec<Candidate>> {
    let timeline = scope.timeline;
    let fenced = select(scope.work(col("cause").eq(lit(Cause::Fence as u32))), "op")?;
    let is_default = |op: u32| timeline.stream(op).kind == StreamKind::Default;
    let sides = |op: u32| {
        if is_default(op) { (op, timeline.links.after[op as usize]) } else { (timeline.links.after[op as usize], op) }
    };
    let describe = |ops: Vec<u32>| {
        let mut barriers: Vec<u32> = ops.iter().map(|&op| sides(op).0).collect();
        barriers.sort_unstable();
        barriers.dedup();
        if barriers.len() < REPEATED {
            return None;
        }
        let streams = timeline.stream_names(ops.iter().map(|&op| timeline.trace.work.stream[sides(op).1 as usize]));
        let names = timeline.op_names(barriers.iter().copied());
        let middle = barriers.len() / 2;
        let (barrier, last) = (barriers[middle], barriers[(middle + 3).min(barriers.len() - 1)]);
        let held = ops.iter().copied().find(|&op| sides(op).0 == barrier)?;
        let arrow = (Anchor::OpStart(held), Anchor::OpEnd(timeline.links.after[held as usize]));
        let stretch = (
            timeline.op_span(timeline.links.after[held as usize]).0.min(timeline.op_span(barriers[middle - 1]).1),
            timeline.op_span(last).1,
        );
        let edits: Vec<Edit> = grouped(ops.iter().copied(), |op| timeline.stream(op).context)
            .iter()
            .map(|ops| Edit::NoFences(timeline.stream(ops[0]).context))
            .collect();
        Some(Candidate {
            title: format!("{names} on the default stream fences the other streams"),
            evidence: vec![
                format!("{names} runs on the legacy default stream, so it waits for {streams}, and later work there waits for it"),
                format!("{} started late for that reason", counted(ops.len(), "operation")),
            ],
            fix: scope.advice(
                "pass that work a stream, or create the other streams with cudaStreamCreateWithFlags(cudaStreamNonBlocking)",
                &[
                    (PyTorch, "an extension created blocking streams: create them non-blocking, or use torch.cuda.Stream, and launch on the current stream"),
                    (CuPy, "create the streams with cupy.cuda.Stream(non_blocking=True)"),
                ],
            ),
            assumes: vec!["the streams' work is independent; where the fence hides a real dependency, add an event for it".to_owned()],
            count: barriers.len(),
            worth: Worth::priced(ops.iter().map(|&op| timeline.duration(timeline.links.after[op as usize])).sum(), edits),
            example: Some(Example::of_op(timeline, barrier, stretch, Some(arrow))),
            ops: barriers,
            ..Candidate::default()
        })
    };
    Ok(grouped(fenced, |op| timeline.stream(op).process).into_iter().filter_map(describe).collect())
}
