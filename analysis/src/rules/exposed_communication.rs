use unstall_ingest::Kind;

use super::rule::{Find, Rule, SERIALIZATION};
use crate::api::is_collective;
use crate::candidate::{Candidate, Example, REPEATED, Worth};
use crate::ids::{ById, DeviceId, OpId};
use crate::intervals::{Intervals, Span};
use crate::items::distinct;
use crate::replay::{Edit, Trim};
use crate::report::{Communication, Confidence, Role};
use crate::scope::Scope;
use crate::timeline::Framework::{Jax, PyTorch};
use crate::timeline::{Collective, Timeline};
use crate::units::{bytes, counted, list, percent, share};

pub(super) const RULE: Rule = Rule {
    id: "exposed-communication",
    family: SERIALIZATION,
    summary: "Collectives run while nothing else does.",
    explanation: "While a GPU runs only NCCL's kernels, it computes nothing. In one rank's trace that time includes \
                  waiting for the other ranks; with all ranks at hand only the transfer counts. The saving ranges \
                  from hiding as much of it as there is other work, to hiding all of it.",
    fix: "Overlap the collectives with computation, or send less.",
    ignore_when: "Each collective's result is needed at once, as in tensor parallelism, and the links are as fast as \
                  they can be.",
    role: Role::Slowdown,
    find: Find::Plain(find),
};

const IS_TRANSFER: &str = "the time is transfer: one rank's trace cannot tell that from waiting for a late peer, and \
                           all ranks' traces together can";

/// The kernels and graphs in the window that are NCCL's, or that are not, for each GPU.
fn running(timeline: &Timeline, window: Span, wanted: impl Fn(bool) -> bool) -> ById<DeviceId, Intervals> {
    let counts = timeline
        .shapes
        .map(|shape| matches!(shape.kind, Kind::Kernel | Kind::Graph) && wanted(is_collective(&shape.name)));
    let mut spans = timeline.devices.each_with(Vec::new());
    timeline
        .ops_in(window)
        .filter(|&op| counts[timeline.ops[op].shape])
        .for_each(|op| spans[timeline.stream(op).device].push(timeline.ops[op].span));
    spans.map(|spans| Intervals::union(spans.iter().copied(), window))
}

fn in_window(scope: &Scope) -> impl Iterator<Item = (&Collective, OpId)> {
    let finished = scope.timeline.collectives.iter().filter_map(|collective| Some((collective, collective.op?)));
    finished.filter(|&(_, op)| scope.timeline.ops[op].span.meets(scope.window.span))
}

pub(crate) fn measure(scope: &Scope) -> Option<Communication> {
    in_window(scope).next()?;
    let (timeline, window) = (&*scope.timeline, scope.window.span);
    let (all, others) = (running(timeline, window, |_| true), running(timeline, window, |is_nccl| !is_nccl));
    let used = || all.iter().zip(others.iter()).filter(|(all, _)| !all.is_empty());
    let exposed =
        used().map(|(all, others)| all.length() - others.length()).sum::<i64>() / used().count().max(1) as i64;
    // A small message's time is all latency.
    let largest = in_window(scope).map(|(collective, _)| collective.request.bytes).max().unwrap_or(0);
    let large = in_window(scope).filter(|(collective, _)| collective.request.bytes > largest / 4);
    let mut rates: Vec<f64> = large
        .map(|(collective, op)| collective.request.bytes as f64 * 1e9 / timeline.duration(op).max(1) as f64)
        .collect();
    rates.sort_by(f64::total_cmp);
    Some(Communication {
        exposed_share: share(exposed, window.length()),
        bytes: in_window(scope).map(|(collective, _)| collective.request.bytes).fold(0, u64::saturating_add),
        bytes_per_second: rates.get(rates.len() / 2).copied(),
    })
}

fn find(scope: &Scope) -> Vec<Candidate> {
    let Some(measured) =
        measure(scope).filter(|measured| measured.exposed_share >= 0.01 && in_window(scope).count() >= REPEATED)
    else {
        return Vec::new();
    };
    let (timeline, window) = (&*scope.timeline, scope.window.span);
    let others = running(timeline, window, |is_nccl| !is_nccl);
    let exposed = |(collective, op): (&Collective, OpId)| {
        let transfer = timeline.ops[op].span.clip(window);
        Trim {
            work: (transfer.length() - others[timeline.stream(op).device].overlap(transfer)).max(0),
            ..Trim::of(collective.call)
        }
    };
    let mut trims: Vec<Trim> = in_window(scope).map(exposed).collect();
    trims.sort_by_key(|trim| trim.call);
    let size: i64 = trims.iter().map(|trim| trim.work).sum();
    let hidden = share(others.iter().map(Intervals::length).sum(), size).min(1.0);
    let cautious = trims.iter().map(|trim| Trim { work: (trim.work as f64 * hidden) as i64, ..*trim }).collect();
    let names = list(&distinct(in_window(scope).map(|(collective, _)| collective.name(timeline))));
    let mut evidence = vec![format!(
        "for {} of the time the GPU runs only NCCL: {} of {names}",
        percent(measured.exposed_share),
        counted(trims.len(), "launch")
    )];
    evidence.extend(measured.bytes_per_second.map(|rate| {
        format!("they move {} in all, the larger ones at typically {}/s", bytes(measured.bytes), bytes(rate as u64))
    }));
    let overlap = scope.advice(
        "put the collectives on a stream of their own, tied by events, and compute something else meanwhile, or send \
         less, as in half precision",
        &[
            (
                PyTorch,
                "overlap them with compute (smaller DDP buckets, FSDP prefetching, async_op=True with wait() before \
                 the result is used), or send less (bf16_compress_hook, which costs precision; no_sync while \
                 accumulating)",
            ),
            (
                Jax,
                "let XLA overlap them (XLA_FLAGS=--xla_gpu_enable_latency_hiding_scheduler=true), or shard so that \
                   less is sent",
            ),
        ],
    );
    let shown = trims.iter().max_by_key(|trim| trim.work).map(|trim| Example::around(scope, trim.call));
    vec![Candidate {
        title: "collectives run while nothing else does".to_owned(),
        evidence,
        fix: overlap,
        assumes: vec!["there is work that does not need their result".to_owned(), IS_TRANSFER.to_owned()],
        confidence: Confidence::Medium,
        count: trims.len(),
        calls: distinct(trims.iter().map(|trim| trim.call)),
        in_collective: true,
        example: shown,
        worth: Worth::Priced {
            size,
            edits: vec![Edit::Trim(trims)],
            cautious: Some(vec![Edit::Trim(cautious)]),
            is_lower_bound: false,
        },
        ..Candidate::default()
    }]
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
