use polars::prelude::col;

use super::group::Group;
use super::rule::{Find, IMPLICIT_SYNC, Rule};
use crate::api::Class;
use crate::candidate::{Candidate, Worth};
use crate::replay::Edit;
use crate::report::{Confidence, Role};
use crate::timeline::Framework::{CuPy, Cuda, Jax, PyTorch};

pub(super) const RULE: Rule = Rule {
    id: "scalar-readback",
    family: IMPLICIT_SYNC,
    summary: "A few bytes come back to the host, and the host waits for them.",
    explanation: "`.item()`, `if tensor:`, indexing with a boolean mask, `float(loss)` in JAX, a convergence test, \
                  `thrust::reduce` and cuBLAS in host pointer mode all copy one value to the host. The copy is tiny, \
                  but it waits for all work queued before it, and the GPU then stands idle while the host prepares \
                  more. unstall looks for downloads of at most 128 bytes that block, or that have a sync straight \
                  before or after them.",
    fix: "Keep the value on the GPU and read it every so many steps, or copy it asynchronously into pinned memory and \
          use it one step late.",
    ignore_when: "The very next launch depends on the value, and the decision cannot move to the GPU.",
    role: Role::Slowdown,
    find: Find::Waits { query: |waits| Ok(waits.filter(col("scalar"))), describe },
};

fn describe(group: &Group) -> Candidate {
    let (timeline, copies, base) = (group.timeline, group.copies(), group.candidate());
    let is_outside = group.class() == Class::OutsideWait;
    let mut edits = vec![Edit::Unblock(group.calls())];
    // In a framework the fix removes the copy as well, and the Python around it, which the trace does not show.
    let is_framework = timeline.framework != Cuda;
    edits.extend(is_framework.then(|| Edit::Drop(copies.clone())));
    let is_lower_bound = is_framework && group.blocked() < group.time_in_calls() * 3 / 4;
    let through = timeline.names_of_calls(copies.iter().copied());
    let mut assumes = vec!["the host does not need the value before its next launches".to_owned()];
    assumes.extend(is_outside.then(|| {
        "the thread's pause is a wait for this copy: it happens outside CUDA, so the trace only implies it".to_owned()
    }));
    Candidate {
        title: "the host waits for a value from the GPU".to_owned(),
        evidence: vec![group.story(), format!("it is for {} to the host, by {through}", group.copies_text())],
        fix: group.scope.advice(
            "keep the value on the device, or copy it with cudaMemcpyAsync into pinned memory and read it a step \
             later; inside a library, use cuBLAS's device pointer mode, or CUB in place of a Thrust reduction",
            &[
                (
                    PyTorch,
                    "for .item(), float() or `if` on a tensor: keep it on the GPU (accumulate loss.detach()) and read \
                     it every N steps; for x[mask] or nonzero(): keep the shape fixed with torch.where or masked_fill",
                ),
                (
                    Jax,
                    "keep the array instead of calling float(), print or np.asarray on it, and read it every N steps, \
                     or call copy_to_host_async() and read it a step later",
                ),
                (
                    CuPy,
                    "keep the result as a CuPy array instead of calling float(), .get() or `if` on it, and test it \
                     every N iterations",
                ),
            ],
        ),
        assumes,
        confidence: if is_outside { Confidence::Medium } else { Confidence::High },
        count: copies.len(),
        worth: Worth::Priced { size: group.time_in_calls(), edits, cautious: None, is_lower_bound },
        ..base
    }
}

#[cfg(test)]
mod tests {
    use unstall_ingest::Direction::Download;

    use crate::testing::{check, rounds};

    /// Nine of the ten pauses of 500 could run beside a kernel.
    #[test]
    fn host_work_cannot_overlap_the_kernel() {
        check!(rounds(10, |t, _| t.host(500).launch("step", 1000).copy(Download, 4, 2)), @"
        slow, 15 ms
        warning[scalar-readback] ×10, saves 4.6 ms
        ");
    }

    #[test]
    fn a_value_that_is_fetched_asynchronously_is_no_wait() {
        check!(rounds(10, |t, _| t.host(500).launch("step", 1000).copy_async(Download, 4, 2)), @"healthy, 10 ms");
    }
}
