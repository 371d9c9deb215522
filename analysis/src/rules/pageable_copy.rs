use polars::prelude::{LazyFrame, PolarsResult, col, lit};
use unstall_ingest::Direction;

use crate::base::{BULK_BYTES, CallId, distinct};
use crate::diagnosis::{Diagnosis, IMPLICIT_SYNC, Method, Rule, Waits, Words};
use crate::replay::Edit;
use crate::report::Role;
use crate::timeline::pinned_rate;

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
    methods: &[Method::Waits(query, diagnose)],
};

fn query(waits: LazyFrame) -> PolarsResult<LazyFrame> {
    Ok(waits.filter(col("staged").and(col("needed").not()).or(col("pageable_bytes").gt_eq(lit(BULK_BYTES)))))
}

/// The calls that would no longer wait.
fn unblocked(waits: &Waits) -> Vec<CallId> {
    waits.iter().filter(|wait| wait.signs.staged && !wait.signs.needed).map(|wait| wait.call).collect()
}

fn diagnose(waits: &Waits) -> Diagnosis {
    let (mut found, copies) = (waits.diagnosis(tell), waits.copies());
    found.claim.ops = distinct(copies.iter().filter_map(|&copy| waits.timeline.calls[copy].op));
    let pinned = Edit::Accelerate(copies, pinned_rate(waits.timeline, waits.copy().1));
    Diagnosis {
        count: found.claim.ops.len(),
        worth: waits.worth(vec![Edit::Unblock(unblocked(waits)), pinned]),
        ..found
    }
}

fn tell(waits: &Waits) -> Words {
    let (timeline, copies, (copy, op), unblocked) =
        (waits.timeline, waits.copies(), waits.copy(), unblocked(waits).len());
    let (case, way, use_of_buffer) = match timeline.shape(op).direction {
        Direction::Upload => ("upload", "from", "overwrite"),
        _ => ("download", "into", "read"),
    };
    let copying: i64 = copies.iter().filter_map(|&copy| timeline.calls[copy].op).map(|op| timeline.duration(op)).sum();
    let (speed, rate) = (timeline.bytes_of(copies) as f64 / copying.max(1) as f64, pinned_rate(timeline, op));
    let is_slow = 1.5 * speed < rate && timeline.shape(op).bytes >= BULK_BYTES as u64;
    let verb = if 2 * unblocked >= waits.iter().len() { "blocks on" } else { "is slow on" };
    let words = Words::titled(format!("{} {verb} pageable memory", timeline.call_name(copy)))
        .because(waits.story())
        .because(format!("{} go {way} pageable memory, which the driver must stage", waits.copies_text()))
        .because(is_slow.then(|| format!("they move {speed:.1} GB/s, where pinned memory would move about {rate:.0}")))
        .case(case)
        .assuming("the buffer can be pinned once and reused")
        .assuming_if(unblocked > 0, &format!("the host does not {use_of_buffer} it straight after the copy"));
    waits.unless_a_librarys_copy(words)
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
