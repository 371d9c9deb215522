use polars::prelude::col;

use super::group::Group;
use super::rule::{Find, IMPLICIT_SYNC, Rule};
use crate::api::Class;
use crate::candidate::{Candidate, Worth};
use crate::ids::CallId;
use crate::items::distinct;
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
                  before or after them. It leaves out those after which the next launch's grid changes, since the \
                  host needs them.",
    fix: "Keep the value on the GPU and read it every so many steps, or copy it asynchronously into pinned memory and \
          use it one step late, after waiting for an event behind the copy.",
    ignore_when: "The very next launch depends on the value, and the decision cannot move to the GPU.",
    role: Role::Slowdown,
    find: Find::Waits { query: |waits| Ok(waits.filter(col("scalar").and(col("needed").not()))), describe },
};

/// So many readbacks in a step come from a loop inside it.
const IN_A_LOOP: usize = 16;

/// Takes away all that lies between two readbacks with no more than so many other calls between them.
fn whole_loop(group: &Group, copies: &[CallId], others: usize) -> Edit {
    let body = |pair: &[CallId]| {
        // The next copy, the others, the sync, and the first copy.
        let calls: Vec<CallId> =
            [pair[1]].into_iter().chain(group.timeline.calls_before(pair[1])).take(others + 3).collect();
        let length = calls.iter().position(|&call| call == pair[0]).unwrap_or(0);
        calls.into_iter().take(length)
    };
    Edit::Graph { calls: distinct(copies.windows(2).flat_map(body)), back_to_back: true }
}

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
    let is_mask = 2 * group.waits().filter(|wait| wait.signs.counts).count() > group.waits().len();
    let is_loop =
        !is_mask && copies.len() >= IN_A_LOOP * group.scope.window.steps.len() && !group.scope.window.steps.is_empty();
    // A loop that only reads goes altogether. One that also launches something may, or may keep its launches.
    let mut cautious = None;
    if is_loop && is_framework {
        cautious = Some([edits.clone(), vec![whole_loop(group, &copies, 0)]].concat());
        edits.push(whole_loop(group, &copies, 2));
    }
    let (title, torch) = match () {
        () if is_mask => (
            "the host waits to learn how many elements a mask selects",
            "x[mask], nonzero() and torch.where(mask) must read the count back: keep the shape fixed, with \
             torch.where(mask, a, b) or masked_fill (for a mean, divide by mask.sum()); or sort once and read all the \
             counts together",
        ),
        () if is_loop => (
            "the host reads values from the GPU one by one",
            "a Python loop calls .item(), float() or `if` on one tensor after another: compute on the whole tensor or \
             on torch.stack of them, and read once, if at all",
        ),
        () => (
            "the host waits for a value from the GPU",
            "for .item(), float() or `if` on a tensor: keep it on the GPU (accumulate loss.detach()) and read it \
             every N steps",
        ),
    };
    Candidate {
        title: title.to_owned(),
        evidence: vec![group.story(), format!("it is for {} to the host, by {through}", group.copies_text())],
        fix: group.scope.advice(
            "keep the value on the device, or copy it with cudaMemcpyAsync into pinned memory and read it a step \
             later, after cudaEventSynchronize on an event behind the copy; inside a library, use cuBLAS's device \
             pointer mode, or CUB in place of a Thrust reduction",
            &[
                (PyTorch, torch),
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
        worth: Worth::Priced {
            size: group.time_in_calls(),
            edits,
            is_lower_bound: is_lower_bound && cautious.is_none(),
            cautious,
        },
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
