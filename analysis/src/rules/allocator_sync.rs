use polars::prelude::{LazyFrame, PolarsResult, col, lit};

use super::group::Group;
use super::rule::{Find, IMPLICIT_SYNC, Rule};
use crate::api::Class;
use crate::candidate::{Anchor, Candidate, Example, REPEATED, Worth};
use crate::frame::{ids, is_any};
use crate::ids::{CallId, WaitId};
use crate::intervals::Span;
use crate::items::distinct;
use crate::occupancy::fill;
use crate::replay::Edit;
use crate::report::{Confidence, Role};
use crate::scope::Scope;
use crate::timeline::Framework::{CuPy, Jax, PyTorch};
use crate::timeline::frames::Frames;
use crate::units::{MS, counted, time};

pub(super) const RULE: Rule = Rule {
    id: "allocator-sync",
    family: IMPLICIT_SYNC,
    summary: "Memory is freed inside a loop, and each free drains the whole GPU.",
    explanation: "`cudaFree`, `cudaFreeHost` and their kin wait for every stream of the device, and allocating the \
                  memory again takes time of its own. Thrust allocates and frees inside most calls, and \
                  `torch.cuda.empty_cache()` frees all that PyTorch had cached. The saving counts the frees and the \
                  allocations that follow them; a one-off allocation is never priced. A single free is reported too \
                  if it waits long for a small kernel, and the thread's next launch goes to another stream: if that \
                  kernel waits for the launch, only a time-out ends the deadlock.",
    fix: "Allocate once and reuse the buffer, or use the stream-ordered `cudaMallocAsync` and `cudaFreeAsync`.",
    ignore_when: "The memory is needed for something else between the iterations.",
    role: Role::Slowdown,
    find: Find::Each(&[Find::Waits { query, describe }, Find::Whole(near_deadlocks)]),
};

fn query(waits: LazyFrame) -> PolarsResult<LazyFrame> {
    Ok(waits.filter(
        is_any([Class::Free, Class::HostFree]).or(col("unmaps")).and(col("followed").or(col("blocked").gt(lit(0)))),
    ))
}

/// Frees that wait for a kernel which leaves the GPU mostly empty, and which the thread's next launch need not follow.
fn near_deadlocks(scope: &Scope, frames: &Frames) -> PolarsResult<Vec<Candidate>> {
    let timeline = &*scope.timeline;
    // In a loop, such frees are priced by the replay instead.
    let long = (frames.waits.clone())
        .filter(is_any([Class::Free, Class::HostFree]).and(col("followed")))
        .filter(col("blocked").gt_eq(lit((scope.window.length() / 4).max(10 * MS))).and(col("ordered").not()));
    let describe = |wait: WaitId| {
        let (free, running) = (timeline.waits[wait].call, timeline.waits[wait].awaited?);
        let next = timeline.calls_after(free).take(16).find_map(|call| timeline.calls[call].op)?;
        let is_small = fill(timeline.shape(running), timeline.device(running)).is_some_and(|fill| fill < 0.5);
        let (name, kernel, later) = (timeline.call_name(free), timeline.op_name(running), timeline.op_name(next));
        let (held, stretch) =
            (timeline.waits[wait].blocked, Span::new(timeline.ops[running].span.start, timeline.end_of(next)));
        (is_small && 10 * timeline.duration(next) < held).then(|| Candidate {
            title: format!("{name} waits for {kernel}, which may be waiting for {later}"),
            evidence: vec![
                format!(
                    "{name} waits for every stream, and so took {} until {kernel} ended on {}",
                    time(held),
                    timeline.stream_of(running)
                ),
                format!(
                    "the thread could issue {later} to {} only afterwards; if {kernel} spins until that runs, only a \
                     time-out ends the deadlock",
                    timeline.stream_of(next)
                ),
            ],
            fix: format!("free the memory after {later} is issued, or use cudaFreeAsync"),
            assumes: vec![format!(
                "{later} was meant to run beside {kernel}: the trace shows only their timing, not their code"
            )],
            confidence: Confidence::Medium,
            count: 1,
            worth: Worth::Held(held),
            blocked: Some(held),
            calls: vec![free],
            ops: vec![running],
            example: Some(Example {
                arrow: Some((Anchor::CallStart(free), Anchor::OpEnd(running))),
                ..Example::of_call(free, stretch)
            }),
            ..Candidate::default()
        })
    };
    let waits: Vec<WaitId> = ids(long, "wait")?;
    Ok(if waits.len() < REPEATED { waits.into_iter().filter_map(describe).collect() } else { Vec::new() })
}

/// The allocations that take back what these frees gave up.
fn reallocations(group: &Group, frees: &[CallId]) -> Vec<CallId> {
    let (timeline, process) = (group.timeline, group.timeline.process(frees[0]));
    let mut owed = [0usize; 2];
    let later = group.scope.window.calls.starting_at(frees[0]);
    let mut frees = frees.iter().peekable();
    let is_owed = |&call: &CallId| {
        let owed = &mut owed[usize::from(matches!(timeline.calls[call].class, Class::HostAlloc | Class::HostFree))];
        *owed += usize::from(frees.next_if_eq(&&call).is_some());
        let takes_back = *owed > 0
            && matches!(timeline.calls[call].class, Class::Alloc | Class::HostAlloc)
            && timeline.process(call) == process;
        *owed -= usize::from(takes_back);
        takes_back
    };
    later.iter().filter(is_owed).collect()
}

fn describe(group: &Group) -> Candidate {
    let (timeline, frees) = (group.timeline, group.calls());
    let allocations = reallocations(group, &frees);
    // With expandable segments, a free is a sync and then this call.
    let syncs = group.waits().filter(|wait| wait.signs.unmaps);
    let unmaps: Vec<CallId> = syncs.filter_map(|wait| timeline.calls_after(wait.call).next()).collect();
    let allocating: i64 = allocations.iter().map(|&call| timeline.calls[call].span.length()).sum();
    let mut evidence = vec![group.story()];
    let mut assumes = vec!["the buffer can be kept, and the host does not rely on the free as a sync".to_owned()];
    let streams = distinct(group.awaited().map(|op| timeline.ops[op].stream));
    if group.blocked() > 0 && streams.len() > 1 {
        evidence.push(format!(
            "{} do not overlap: each launch comes after the {} before it",
            timeline.streams_of(group.awaited()),
            group.name()
        ));
        assumes.push("the work on these streams is independent".to_owned());
    }
    if !allocations.is_empty() {
        let names = timeline.names_of_calls(allocations.iter().copied());
        evidence.push(format!(
            "{} to {names} take the memory back, in {}",
            counted(allocations.len(), "call"),
            time(allocating)
        ));
    }
    let is_host = group.class() == Class::HostFree;
    let cuda = if is_host {
        "allocate the pinned buffers once outside the loop, and reuse each once its last copy has ended"
    } else {
        "allocate once outside the loop, or use cudaMallocAsync and cudaFreeAsync on the stream that uses the memory; \
         give Thrust a caching allocator"
    };
    Candidate {
        title: if unmaps.is_empty() {
            format!("{} waits for every stream", group.name())
        } else {
            "each release of memory (cuMemUnmap) waits for its stream".to_owned()
        },
        evidence,
        fix: group.scope.advice(
            cuda,
            &[
                (
                    PyTorch,
                    "take torch.cuda.empty_cache() out of the loop; if there is none, the allocator is running out of \
                     memory: use smaller batches or PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True",
                ),
                (Jax, "use XLA's own allocator: unset XLA_PYTHON_CLIENT_ALLOCATOR"),
                (CuPy, "keep CuPy's memory pool on, and take free_all_blocks() out of the loop"),
            ],
        ),
        assumes,
        worth: Worth::priced(
            group.time_in_calls() + allocating,
            vec![Edit::Drop(frees), Edit::Drop(allocations), Edit::Drop(distinct(unmaps))],
        ),
        ..group.candidate()
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::{check, once, rounds};

    /// Nine allocations of 500 come after a free, with nothing queued.
    #[test]
    fn each_free_drains_the_gpu() {
        check!(rounds(10, |t, _| t.call("cudaMalloc", 500).launch("step", 1000).drain("cudaFree")), @"
        slow, 15 ms
        warning[allocator-sync] ×10, saves 4.6 ms
        ");
    }

    #[test]
    fn a_free_at_the_end_is_needed() {
        check!(rounds(10, |t, n| t.launch("step", 1000).when(n == 9, |t| t.drain("cudaFree"))), @"healthy, 10 ms");
    }

    #[test]
    fn one_free_stands_between_a_kernel_and_its_release() {
        check!(once(|t| t.on(1).launch("receive", 50_000).drain("cudaFree").on(2).launch("post", 10)), @"
        slow, 50 ms
        warning[allocator-sync] ×1, held 50 ms
        ");
    }
}
