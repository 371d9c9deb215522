//! GPU work whose launch the trace lacks. Some versions of the profiler miss launches through the driver.
//!
//! Correlation ids count up as calls are made, so a missing call lies between its neighbours by id. A kernel also
//! names the operator that launched it.

use rustc_hash::FxHashMap;

use crate::builder::{Call, Op, TraceBuilder};
use crate::{Damage, NONE};

/// From a launch to its kernel's start on an idle GPU.
const LATENCY: i64 = 5000;

/// The profiler records the GPU for at most this long before the first call.
const HEAD_START: i64 = 50_000_000;

/// What the profiler's own ids say.
#[derive(Default)]
pub(super) struct Links {
    /// Each operator's id and row, and each piece of work's operator.
    pub operators: Vec<(u32, u32)>,
    pub of_work: Vec<u32>,
}

pub(super) fn infer(trace: &mut TraceBuilder, links: Links) -> Vec<Call> {
    let calls = &trace.calls;
    let order = calls.order_by(|rows, row| rows.correlation[row]);
    let neighbours = |op: &Op| {
        let at = order.partition_point(|&row| calls.correlation[row as usize] < op.correlation);
        let [before, after] = [at.checked_sub(1)?, at].map(|at| order.get(at).map(|&row| calls.row(row as usize)));
        Some((before?, after?)).filter(|(before, after)| after.correlation != op.correlation && before.end <= op.start)
    };
    let orphans =
        trace.work.rows().zip(links.of_work).filter_map(|(op, operator)| Some((op, operator, neighbours(&op)?)));
    let mut orphans: Vec<_> = orphans.collect();
    if orphans.is_empty() {
        return Vec::new();
    }
    orphans.sort_by_key(|(op, ..)| (op.correlation, op.start));
    orphans.dedup_by_key(|(op, ..)| op.correlation);

    let operators: FxHashMap<u32, u32> = links.operators.into_iter().collect();
    let mut launchers = FxHashMap::default();
    let mut by_id = trace.work.rows().map(|op| (op.correlation, op.stream)).collect::<Vec<_>>();
    by_id.sort_unstable();
    let mut by_id = by_id.into_iter().peekable();
    let name = trace.call_names.len() as u32;
    let stand_in = |(op, operator, (before, after)): (Op, u32, (Call, Call))| {
        while let Some((correlation, stream)) = by_id.next_if(|&(correlation, _)| correlation < op.correlation) {
            let at = order.binary_search_by_key(&correlation, |&row| calls.correlation[row as usize]);
            launchers.extend(at.ok().map(|at| (stream, calls.thread[order[at] as usize])));
        }
        let latest = after.start.min(op.start.saturating_sub(LATENCY)).max(before.end);
        // Some versions write another id in the operator's place.
        let range = operators.get(&operator).map(|&row| trace.ranges.row(row as usize));
        let (time, thread) = match range.filter(|range| range.start <= latest && range.end >= before.end) {
            Some(range) => (latest.min(range.end.saturating_sub(1)).max(before.end), range.thread),
            None => (latest, launchers.get(&op.stream).copied().unwrap_or(before.thread)),
        };
        Call { start: time, end: time, thread, name, correlation: op.correlation, status: 0, stack: NONE }
    };
    let inferred: Vec<Call> = orphans.into_iter().map(stand_in).collect();
    trace.call_names.push("cuLaunchKernel (inferred)".to_owned());
    trace.count_damage(Damage::Launches, inferred.len());
    inferred
}

/// How much of the work was issued before the profiler started, and ran after. A host that runs ahead leaves some.
pub(super) fn count_earlier(trace: &TraceBuilder) -> u64 {
    let first = trace.calls.rows().filter(|call| call.correlation != 0).min_by_key(|call| call.correlation);
    let is_earlier = |op: &Op| {
        first
            .is_some_and(|first| op.correlation < first.correlation && op.end >= first.start.saturating_sub(HEAD_START))
    };
    trace.work.rows().filter(is_earlier).count() as u64
}
