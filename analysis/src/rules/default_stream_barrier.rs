use polars::prelude::{PolarsResult, col, lit, when};

use super::rule::{Find, Rule, SERIALIZATION};
use crate::candidate::{Anchor, Candidate, Example, REPEATED, Worth};
use crate::frame::{Row, is, rows};
use crate::ids::{ContextId, OpId};
use crate::intervals::Span;
use crate::replay::Edit;
use crate::report::Role;
use crate::scope::Scope;
use crate::timeline::Framework::{CuPy, PyTorch};
use crate::timeline::frames::Frames;
use crate::timeline::{Cause, Timeline};
use crate::units::counted;

pub(super) const RULE: Rule = Rule {
    id: "default-stream-barrier",
    family: SERIALIZATION,
    summary: "Work on the legacy default stream fences the blocking streams.",
    explanation: "A stream made with `cudaStreamCreate` is a *blocking* stream. Any work on the default stream, even \
                  a tiny kernel or a memset, waits for all of them, and all of them wait for it. One launch without a \
                  stream argument is enough to make them take turns.",
    fix: "Give that work a stream. Or create the streams with `cudaStreamNonBlocking`, or compile with \
          `--default-stream per-thread`.",
    ignore_when: "The work on the default stream needs the results of all the other streams.",
    role: Role::Slowdown,
    find: Find::Whole(find),
};

fn find(scope: &Scope, frames: &Frames) -> PolarsResult<Vec<Candidate>> {
    // Either the late work is on the default stream, or the work that it waited for is.
    let side = |on_default: &str, otherwise: &str| {
        when(col("on_default_stream")).then(col(on_default)).otherwise(col(otherwise))
    };
    let by_process = (frames.held_back.clone())
        .filter(is(Cause::Fence))
        .with_columns([side("op", "after").alias("barrier"), side("after", "op").alias("fenced")])
        .group_by_stable([col("process")])
        .agg([
            col("op").alias("late"),
            col("fenced"),
            col("barrier").unique().sort(Default::default()),
            col("barrier").n_unique().alias("barriers"),
            col("context").unique(),
            col("after_duration").sum(),
        ])
        .filter(col("barriers").gt_eq(lit(REPEATED as u32)));
    rows(by_process)?.iter().map(|process| describe(scope, process)).collect()
}

/// A few barriers from the middle, with an arrow from work that one held to what it waited for.
fn example(timeline: &Timeline, late: &[OpId], barriers: &[OpId]) -> Option<Example> {
    let (ops, middle) = (&timeline.ops, barriers.len() / 2);
    let (barrier, last) = (barriers[middle], barriers[(middle + 3).min(barriers.len() - 1)]);
    let held = late.iter().copied().find(|&op| op == barrier || ops[op].after == Some(barrier))?;
    let ahead = ops[held].after?;
    let stretch = Span::new(ops[ahead].span.start.min(ops[barriers[middle - 1]].span.end), ops[last].span.end);
    Some(Example::of_op(timeline, barrier, stretch, Some((Anchor::OpStart(held), Anchor::OpEnd(ahead)))))
}

fn describe(scope: &Scope, found: &Row) -> PolarsResult<Candidate> {
    let timeline = &*scope.timeline;
    let (ops, barriers): (Vec<OpId>, Vec<OpId>) = (found.get("late")?, found.get("barrier")?);
    let names = timeline.op_names(barriers.iter().copied());
    let streams = timeline.streams_of(found.get::<Vec<OpId>>("fenced")?);
    let edits = found.get::<Vec<ContextId>>("context")?.into_iter().map(Edit::NoFences).collect();
    Ok(Candidate {
        title: format!("{names} on the default stream fences the other streams"),
        evidence: vec![
            format!(
                "{names} runs on the legacy default stream, so it waits for {streams}, and later work there waits for \
                 it"
            ),
            format!("{} started late for that reason", counted(ops.len(), "operation")),
        ],
        fix: scope.advice(
            "pass that work a stream, or create the other streams with \
             cudaStreamCreateWithFlags(cudaStreamNonBlocking); add an event wherever one needs another's results",
            &[
                (
                    PyTorch,
                    "an extension created blocking streams: create them non-blocking, or use torch.cuda.Stream, and \
                     launch on the current stream; add wait_stream wherever one needs another's results",
                ),
                (
                    CuPy,
                    "create the streams with cupy.cuda.Stream(non_blocking=True); add wait_event wherever one needs \
                        another's results",
                ),
            ],
        ),
        assumes: vec![
            "the streams' work is independent; where the fence hides a real dependency, add an event for it".to_owned(),
        ],
        count: barriers.len(),
        worth: Worth::priced(found.get("after_duration")?, edits),
        example: example(timeline, &ops, &barriers),
        ops: barriers,
        ..Candidate::default()
    })
}

#[cfg(test)]
mod tests {
    use crate::testing::{check, rounds};

    /// Two streams with five kernels each could take half the time.
    #[test]
    fn the_default_stream_fences_blocking_streams() {
        check!(rounds(10, |t, n| t.with(|trace| trace.streams[1..].iter_mut().for_each(|stream| stream.kind = unstall_ingest::StreamKind::Blocking)).on(1 + n % 2).launch_after_all("step", 1000).on(0).launch_after_all("tally", 10)), @"
        slow, 10 ms
        warning[default-stream-barrier] ×10, saves 5.1 ms
        ");
    }

    #[test]
    fn non_blocking_streams_are_not_fenced() {
        check!(rounds(10, |t, n| t.on(1 + n % 2).launch("step", 1000).on(0).launch("tally", 10)), @"
        healthy, 5.0 ms
        note[launch-bound] ×20, saves 20 µs
        ");
    }
}
