use polars::prelude::{PolarsResult, col, lit, when};

use crate::account::Claim;
use crate::base::{ContextId, OpId, REPEATED, Row, Span, counted, is, rows};
use crate::diagnosis::{Anchor, Diagnosis, Example, Fault, Method, Rule, SERIALIZATION, View, Words, Worth};
use crate::replay::Edit;
use crate::report::Role;
use crate::timeline::{Timeline, Trigger};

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
    methods: &[Method::Rows(find)],
};

struct Fence {
    /// The other streams' work that waited for a barrier, or that one waited for.
    fenced: Vec<OpId>,
}

fn find(view: &View) -> PolarsResult<Vec<Diagnosis>> {
    // Either the late work is on the default stream, or the work that it waited for is.
    let side = |default: &str, other: &str| when(col("on_default_stream")).then(col(default)).otherwise(col(other));
    let by_process = (view.frames.held_back.clone())
        .filter(is(Trigger::Fence))
        .with_columns([side("op", "after").alias("barrier"), side("after", "op").alias("fenced")])
        .group_by_stable([col("process")])
        .agg([
            col("op"),
            col("fenced"),
            col("barrier").unique().sort(Default::default()),
            col("barrier").n_unique().alias("barriers"),
            col("context").unique(),
            col("after_duration").sum(),
        ])
        .filter(col("barriers").gt_eq(lit(REPEATED as u32)));
    let diagnose = |found: &Row| {
        let (late, barriers): (Vec<OpId>, Vec<OpId>) = (found.get("op")?, found.get("barrier")?);
        let edits = found.get::<Vec<ContextId>>("context")?.into_iter().map(Edit::NoFences).collect();
        Ok(Diagnosis {
            worth: Worth::priced(found.get("after_duration")?, edits),
            example: example(view.timeline, &late, &barriers),
            ..Diagnosis::of_work(view, barriers, Fence { fenced: found.get("fenced")? })
        })
    };
    rows(by_process)?.iter().map(diagnose).collect()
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

impl Fault for Fence {
    fn tell(&self, &View { timeline, .. }: &View, claim: &Claim) -> Words {
        let (names, streams) = (timeline.op_names(claim.ops.clone()), timeline.streams_of(self.fenced.clone()));
        Words::titled(format!("{names} on the default stream fences the other streams"))
            .because(format!(
                "{names} runs on the legacy default stream, so it waits for {streams}, and later work there waits for \
                 it"
            ))
            .because(format!("{} started late for that reason", counted(self.fenced.len(), "operation")))
            .assuming("the streams' work is independent; where the fence hides a real dependency, add an event for it")
    }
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
