use polars::prelude::{PolarsResult, col};

use crate::account::Claim;
use crate::base::{OpId, REPEATED, Row, bytes, counted, distinct, is, list, percent, rows, share};
use crate::diagnosis::{Diagnosis, Example, Method, Rule, SERIALIZATION, View, Words, Worth};
use crate::replay::{Edit, Trim};
use crate::report::{Cause, Confidence, Role};

pub(super) const RULE: Rule = Rule {
    id: "exposed-communication",
    family: SERIALIZATION,
    summary: "Collectives run while nothing else does.",
    explanation: "While a GPU runs only NCCL's kernels, it computes nothing. In one rank's trace that time includes \
                  waiting for the other ranks; with all ranks at hand only the transfer counts. The low end of the \
                  saving overlaps it only with the computation that the trace has; the high end hides all of it.",
    fix: "Overlap the collectives with computation, or send less.",
    ignore_when: "Each collective's result is needed at once, as in tensor parallelism, and the links are as fast as \
                  they can be.",
    role: Role::Slowdown,
    methods: &[Method::Rows(find)],
};

/// The account gives a collective only the time in which nothing computes beside it.
fn find(view: &View) -> PolarsResult<Vec<Diagnosis>> {
    let (timeline, account) = (view.timeline, view.account);
    if 100 * account.time_of(|cause| cause == Cause::Collective) < view.window.length().max(1) {
        return Ok(Vec::new());
    }
    let by_launch = (view.frames.account.clone())
        .filter(is(Cause::Collective).and(col("call").is_not_null()))
        .group_by_stable([col("call")])
        .agg([col("op").first(), col("time").sum()]);
    let read = |launch: &Row| {
        Ok((launch.get::<OpId>("op")?, Trim { work: launch.get("time")?, ..Trim::of(launch.get("call")?) }))
    };
    let (ops, trims): (Vec<OpId>, Vec<Trim>) = rows(by_launch)?.iter().map(read).collect::<PolarsResult<_>>()?;
    let size: i64 = trims.iter().map(|trim| trim.work).sum();
    let hidden = share(account.time_of(|cause| cause < Cause::Collective), account.mean(size)).min(1.0);
    let cautious = trims.iter().map(|trim| Trim { work: (trim.work as f64 * hidden) as i64, ..*trim }).collect();
    let shown = trims.iter().max_by_key(|trim| trim.work).map(|trim| Example::around(view, trim.call));
    let is_repeated = timeline.collectives_in(view.window.span).count() >= REPEATED && !ops.is_empty();
    Ok(Vec::from_iter(is_repeated.then(|| Diagnosis {
        confidence: Confidence::Medium,
        in_collective: true,
        example: shown,
        worth: Worth::range(size, vec![Edit::Trim(cautious)], vec![Edit::Trim(trims)]),
        ..Diagnosis::of_work(view, distinct(ops), tell)
    })))
}

fn tell(view: &View, claim: &Claim) -> Words {
    let (timeline, measured) = (view.timeline, view.account.communication(view.window).unwrap_or_default());
    let names =
        list(&distinct(timeline.collectives_in(view.window.span).map(|(collective, _)| collective.name(timeline))));
    let (part, launches) = (percent(measured.exposed_share), counted(claim.ops.len(), "launch"));
    Words::titled("collectives run while nothing else does")
        .because(format!("for {part} of the time the GPU runs only NCCL: {launches} of {names}"))
        .because(measured.bytes_per_second.map(|rate| {
            format!("they move {} in all, the larger ones at typically {}/s", bytes(measured.bytes), bytes(rate as u64))
        }))
        .assuming("there is work that does not need their result")
        .assuming(
            "the time is transfer: one rank's trace cannot tell that from waiting for a late peer, and all \
                   ranks' traces together can",
        )
}

#[cfg(test)]
mod tests {
    use crate::testing::{check, rounds};

    /// Each round computes for 600, and then communicates for 400.
    #[test]
    fn a_collective_follows_the_computation() {
        check!(rounds(10, |t, _| t.launch("step", 600).launch("ncclDevKernel_AllReduce", 400)), @"
        slow, 10 ms
        warning[exposed-communication] ×10, saves 4.0 ms
        ");
    }

    #[test]
    fn a_collective_beside_the_computation_costs_nothing() {
        check!(rounds(10, |t, _| t.on(1).launch("step", 1000).on(2).launch("ncclDevKernel_AllReduce", 400)), @"healthy, 10 ms");
    }
}
