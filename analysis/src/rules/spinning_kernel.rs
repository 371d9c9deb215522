pub(super) const RULE: Rule = Rule {
    id: "spinning-kernel",
    family: SPIN_AND_HANG,
    summary: "A kernel's end follows some other event, not its own work.",
    explanation: "A kernel that loops on a flag looks busy, and counts as 100% utilization, but only holds its \
                  stream. unstall reports a kernel of a millisecond or more whose launches mostly end within 2 µs of \
                  a write from another stream, where that is too regular for chance. An NCCL kernel is reported as \
                  waiting for a peer if it ends with one that started later on another GPU, or takes ten times as \
                  long as it usually does. No saving is given, because the kernel runs for as long as what it waits \
                  for.",
    fix: "Let the stream wait instead of the kernel, with `cudaStreamWaitEvent` or `cuStreamWaitValue32`, or speed up \
          what it waits for. For NCCL, find the rank that arrives last.",
    ignore_when: "It is a persistent kernel by design, and nothing else needs its stream.",
    role: Role::Slowdown,
    methods: &[Method::Rows(find)],
};

use polars::prelude::{DataType, PolarsResult, col, lit};
use unstall_ingest::Direction;

use super::runaway_kernel::{self, Outliers};
use crate::account::Claim;
use crate::base::{CHANCE, Intervals, OpId, REPEATED, Row, Span, counted, percent, rows, time};
use crate::diagnosis::{Anchor, Diagnosis, Example, Fault, Method, Rule, SPIN_AND_HANG, View, Words, Worth};
use crate::libraries::is_collective;
use crate::report::{Confidence, Role};
use crate::timeline::fill;

/// What the middle launch ended with.
struct Released {
    by: OpId,
    held: i64,
}

fn find(view: &View) -> PolarsResult<Vec<Diagnosis>> {
    let timeline = view.timeline;
    if timeline.long_kernels.is_empty() {
        return Ok(Vec::new());
    }
    let is_released = || col("releaser").is_not_null();
    let mostly = is_released().cast(DataType::Float64).mean().over([col("shape")])?.gt(lit(0.6));
    let all_by_chance = col("chance").log(lit(10.0)).sum().over([col("shape")])?;
    // Kernels that one kind of event releases are one finding.
    let by_releaser = (view.frames.long_kernels.clone())
        .filter(is_released().and(mostly))
        .filter(all_by_chance.lt_eq(lit(CHANCE.log10())).and(col("in_window")))
        .group_by_stable([col("releaser_name")])
        .agg([col("op"), col("releaser")]);

    let diagnose = |row: &Row| Ok(released(view, row.get("op")?, &row.get::<Vec<OpId>>("releaser")?));
    let mut found = rows(by_releaser)?.iter().map(diagnose).collect::<PolarsResult<Vec<_>>>()?;
    let uneven = runaway_kernel::outliers(&view.frames, 0.5)?.into_iter();
    found.extend(uneven.filter(|outliers| is_collective(&timeline.shape(outliers.ops[0]).name)).map(|outliers| {
        Diagnosis {
            confidence: Confidence::Low,
            in_collective: true,
            ..runaway_kernel::diagnose(view, outliers.ops.clone(), SlowCollectives(outliers))
        }
    }));
    Ok(found)
}

fn released(view: &View, ops: Vec<OpId>, releasers: &[OpId]) -> Diagnosis {
    let (timeline, op, by) = (view.timeline, ops[ops.len() / 2], releasers[ops.len() / 2]);
    let in_collective = is_collective(&timeline.shape(op).name);
    // A collective does real work once its peer has arrived.
    let spin = |(&op, &releaser): (&OpId, &OpId)| {
        let span = timeline.ops[op].span;
        Span { end: if in_collective { timeline.ops[releaser].span.start } else { span.end }, ..span }
    };
    let held = Intervals::union(ops.iter().zip(releasers).map(spin), view.window.span).length();
    Diagnosis {
        confidence: if ops.len() >= REPEATED { Confidence::High } else { Confidence::Medium },
        in_collective,
        worth: Worth::Held(held),
        example: Some(Example::of_op(
            timeline,
            op,
            timeline.ops[op].span,
            Some((Anchor::OpStart(op), Anchor::OpEnd(by))),
        )),
        ..Diagnosis::of_work(view, ops, Released { by, held })
    }
}

impl Fault for Released {
    fn tell(&self, &View { timeline, .. }: &View, Claim { ops, .. }: &Claim) -> Words {
        let (op, names, by) = (ops[ops.len() / 2], timeline.op_names(ops.clone()), timeline.op_name(self.by));
        let (case, what) = match timeline.shape(self.by).direction {
            _ if is_collective(&timeline.shape(op).name) => ("peer", "a peer"),
            Direction::Upload => ("host", "the host"),
            _ => ("work", by.as_str()),
        };
        let (launches, them) = (counted(ops.len(), "launch"), if ops.len() == 1 { "it" } else { "them" });
        let (streams, other) = (timeline.streams_of(ops.clone()), timeline.stream_of(self.by));
        Words::titled(format!("{names} {} for {what}", if names.contains(" and ") { "wait" } else { "waits" }))
            .because(format!("{launches} ended together with {by} on {other}, which most likely released {them}"))
            .because(format!(
                "{names} held {streams} for {}, and counted as \"GPU utilization\" all that time",
                time(self.held)
            ))
            .because(
                fill(timeline.shape(op), timeline.device(op))
                    .map(|fill| format!("it fills {} of the SMs", percent(fill))),
            )
            .case(case)
            .assuming("the kernel loops on a flag: the trace shows only its timing, not its code")
    }
}

struct SlowCollectives(Outliers);

impl Fault for SlowCollectives {
    fn tell(&self, view: &View, claim: &Claim) -> Words {
        let title = format!("{} waits for a peer", view.timeline.op_name(claim.ops[0]));
        Words { evidence: self.0.tell(view, claim).evidence, ..Words::titled(title) }
            .case("peer")
            .assuming("these launches moved no more data than the others; the peer is not in this trace")
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::{check, rounds};

    /// `receive` runs from 10 to 3,010, and so does `post` end.
    #[test]
    fn a_kernel_ends_with_each_post() {
        check!(rounds(5, |t, _| t.on(1).launch("receive", 3000).host(2980).on(2).launch("post", 10).drain("cudaDeviceSynchronize")), @"
        slow, 15 ms
        warning[spinning-kernel] ×5, held 15 ms
        ");
    }

    #[test]
    fn a_kernel_that_runs_on_after_the_post_was_not_waiting() {
        check!(rounds(5, |t, _| t.on(1).launch("receive", 3000).host(2000).on(2).launch("post", 10).drain("cudaDeviceSynchronize")), @"
        healthy, 15 ms
        note[wide-sync] ×4, saves 36 µs
        ");
    }
}
