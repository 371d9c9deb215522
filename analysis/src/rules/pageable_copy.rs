use polars::prelude::col;
use unstall_ingest::Direction;

use super::group::Group;
use super::rule::{Find, IMPLICIT_SYNC, Rule};
use crate::candidate::{Candidate, Worth};
use crate::ids::OpId;
use crate::replay::Edit;
use crate::report::Role;
use crate::timeline::Framework::{CuPy, Jax, PyTorch};
use crate::timeline::Timeline;

pub(super) const RULE: Rule = Rule {
    id: "pageable-copy",
    family: IMPLICIT_SYNC,
    summary: "An async copy blocks because its host memory is pageable.",
    explanation: "The GPU can only reach pinned host memory. For memory from `malloc`, `new` or NumPy, \
                  `cudaMemcpyAsync` waits for its stream and stages the data through a pinned buffer, so it is \
                  neither asynchronous nor fast. The saving is a range: from the host merely not waiting, to the \
                  copies also running at the speed of pinned memory.",
    fix: "Allocate the host buffer once with `cudaMallocHost`. In PyTorch, use `pin_memory=True` and \
          `non_blocking=True`.",
    ignore_when: "The host reads or overwrites the buffer straight after the copy, so it would have to wait anyway.",
    role: Role::Slowdown,
    find: Find::Waits { query: |waits| Ok(waits.filter(col("staged"))), describe },
};

/// Bytes a nanosecond for pinned memory: the best that this trace shows, else what sixteen lanes carry of the
/// PCIe generation that came with the GPU.
fn pinned_rate(timeline: &Timeline, like: OpId) -> f64 {
    let is_pinned =
        |&op: &OpId| timeline.shape(op).direction == timeline.shape(like).direction && !timeline.shape(op).pageable;
    let large = timeline.ops.ids().iter().filter(|&op| timeline.shape(op).bytes >= 1 << 20).filter(is_pinned);
    let seen = large.map(|op| timeline.shape(op).bytes as f64 / timeline.duration(op).max(1) as f64).reduce(f64::max);
    seen.unwrap_or(match timeline.device(like).compute_major {
        0..=7 => 12.0,
        8 => 25.0,
        _ => 55.0,
    })
}

fn describe(group: &Group) -> Candidate {
    let (timeline, copies) = (group.timeline, group.copies());
    let ((copy, op), unblock) = (group.copy(), Edit::Unblock(group.calls()));
    let (way, use_of_buffer) =
        if timeline.shape(op).direction == Direction::Upload { ("from", "overwrite") } else { ("into", "read") };
    let edits = vec![unblock.clone(), Edit::Accelerate(copies.clone(), pinned_rate(timeline, op))];
    Candidate {
        title: format!("{} blocks on pageable memory", timeline.call_name(copy)),
        evidence: vec![
            group.story(),
            format!("{} go {way} pageable memory, which the driver must stage", group.copies_text()),
        ],
        fix: group.scope.advice(
            "allocate the host buffer once with cudaMallocHost, or pin it with cudaHostRegister, and sync only where \
             the host uses it",
            &[
                (
                    PyTorch,
                    "pin the host tensor (DataLoader(pin_memory=True), or torch.empty(..., pin_memory=True)) and copy \
                     with non_blocking=True",
                ),
                (Jax, "start the transfer a step early, with jax.device_put or copy_to_host_async()"),
                (CuPy, "use a pinned host array (cupyx.empty_pinned), with blocking=False"),
            ],
        ),
        assumes: vec![format!("the host does not {use_of_buffer} the buffer straight after the copy")],
        count: copies.len(),
        worth: Worth::Priced {
            size: group.time_in_calls(),
            edits,
            cautious: Some(vec![unblock]),
            is_lower_bound: false,
        },
        ..group.candidate()
    }
}

#[cfg(test)]
mod tests {
    use unstall_ingest::Direction::Download;

    use crate::testing::{check, rounds};

    /// Nine pauses of 150 are hidden, and ten copies of 1 MiB take 19 each and not 200.
    #[test]
    fn an_async_copy_blocks_on_pageable_memory() {
        check!(rounds(10, |t, _| t.host(150).launch("step", 1000).copy_pageable(Download, 1 << 20, 200)), @"
        slow, 13 ms
        warning[pageable-copy] ×10, saves 3.2 ms
        ");
    }

    #[test]
    fn pinned_memory_does_not_block() {
        check!(rounds(10, |t, _| t.host(150).launch("step", 1000).copy_async(Download, 1 << 20, 20)), @"healthy, 10 ms");
    }
}
