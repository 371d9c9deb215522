use polars::prelude::{LazyFrame, PolarsResult, col, lit};
use unstall_ingest::Direction;

use super::blocking_copy::{CUPY_DOWNLOAD, CUPY_UPLOAD};
use super::group::Group;
use super::rule::{Find, IMPLICIT_SYNC, Rule};
use crate::bandwidth::pinned_rate;
use crate::candidate::Candidate;
use crate::ids::CallId;
use crate::replay::Edit;
use crate::report::Role;
use crate::timeline::Framework::{CuPy, Jax, PyTorch};

pub(super) const RULE: Rule = Rule {
    id: "pageable-copy",
    family: IMPLICIT_SYNC,
    summary: "Copies are slow, or block, because their host memory is pageable.",
    explanation: "The GPU can only reach pinned host memory. Memory from `malloc`, `new` or NumPy is staged through a \
                  pinned buffer, at a fraction of the bus's speed, and even `cudaMemcpyAsync` then waits for its \
                  stream. The saving is that of the copies running at the speed of pinned memory, and of the async \
                  ones not waiting, unless the trace shows that the host uses their data.",
    fix: "Allocate the host buffer once with `cudaMallocHost`. In PyTorch, use `pin_memory=True` and \
          `non_blocking=True`. Wait for the copy before the host reads or overwrites the buffer.",
    ignore_when: "The buffer is used only once, as pinning it takes longer than one slow copy.",
    role: Role::Slowdown,
    find: Find::Waits { query, describe },
};

/// From this size on, the lower bandwidth matters even where the wait is meant or needed.
const BULK_BYTES: i64 = 256 << 10;

const TORCH_UPLOAD: &str = "pin the host tensor (DataLoader(pin_memory=True), or torch.empty(..., pin_memory=True)) \
                            and copy with non_blocking=True; wait for the copy before you overwrite that tensor";
const TORCH_DOWNLOAD: &str = "copy into a pinned tensor (torch.empty(..., pin_memory=True)) with non_blocking=True, \
                              and wait for it before the host reads it: record a torch.cuda.Event, and call its \
                              synchronize()";

fn query(waits: LazyFrame) -> PolarsResult<LazyFrame> {
    Ok(waits.filter(col("staged").and(col("needed").not()).or(col("pageable_bytes").gt_eq(lit(BULK_BYTES)))))
}

fn describe(group: &Group) -> Candidate {
    let (timeline, copies) = (group.timeline, group.copies());
    let (copy, op) = group.copy();
    let is_upload = timeline.shape(op).direction == Direction::Upload;
    let (way, use_of_buffer) = if is_upload { ("from", "overwrite") } else { ("into", "read") };
    let unblocked: Vec<CallId> =
        group.waits().filter(|wait| wait.signs.staged && !wait.signs.needed).map(|wait| wait.call).collect();
    let blocks = 2 * unblocked.len() >= group.waits().len();
    let (rate, moved) = (pinned_rate(timeline, op), timeline.bytes_of(copies.iter().copied()));
    let copying: i64 = copies.iter().filter_map(|&copy| timeline.calls[copy].op).map(|op| timeline.duration(op)).sum();
    let speed = moved as f64 / copying.max(1) as f64;
    let mut evidence =
        vec![group.story(), format!("{} go {way} pageable memory, which the driver must stage", group.copies_text())];
    let is_slow = 1.5 * speed < rate && timeline.shape(op).bytes >= BULK_BYTES as u64;
    evidence
        .extend(is_slow.then(|| format!("they move {speed:.1} GB/s, where pinned memory would move about {rate:.0}")));
    let mut assumes = vec!["the buffer can be pinned once and reused".to_owned()];
    assumes.extend(
        (!unblocked.is_empty()).then(|| format!("the host does not {use_of_buffer} it straight after the copy")),
    );
    let edits = vec![Edit::Unblock(unblocked), Edit::Accelerate(copies.clone(), rate)];
    Candidate {
        title: format!(
            "{} {} pageable memory",
            timeline.call_name(copy),
            if blocks { "blocks on" } else { "is slow on" }
        ),
        evidence,
        fix: group.scope.advice(
            "allocate the host buffer once with cudaMallocHost, or pin it with cudaHostRegister; the copy then returns \
             before it is done, so sync before the host reads or overwrites the buffer",
            &[
                (PyTorch, if is_upload { TORCH_UPLOAD } else { TORCH_DOWNLOAD }),
                (Jax, "start the transfer a step early, with jax.device_put or copy_to_host_async()"),
                (CuPy, if is_upload { CUPY_UPLOAD } else { CUPY_DOWNLOAD }),
            ],
        ),
        assumes,
        count: copies.len(),
        worth: group.worth(edits),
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
