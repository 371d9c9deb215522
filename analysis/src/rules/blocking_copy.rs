use polars::prelude::{LazyFrame, PolarsResult, col};
use unstall_ingest::{Direction, Kind};

use super::group::Group;
use super::rule::{Find, IMPLICIT_SYNC, Rule};
use crate::api::Class;
use crate::candidate::Candidate;
use crate::frame::is_any;
use crate::report::{Confidence, Role};
use crate::timeline::Framework::{CuPy, Jax, PyTorch};

pub(super) const RULE: Rule = Rule {
    id: "blocking-copy",
    family: IMPLICIT_SYNC,
    summary: "A copy holds the host until its stream has drained.",
    explanation: "`cudaMemcpy`, the symbol copies, and an async copy with a sync straight after it return only when \
                  all earlier work of their stream is done. PyTorch does the last of these for `.to(device)`, \
                  `.cuda()` and `torch.tensor(..., device=...)`. Whatever the host does next cannot overlap that work.",
    fix: "Use the `Async` form with pinned memory, and sync only where the host needs the data. In PyTorch, pass \
          `non_blocking=True` and wait before the host touches that memory, and create constant tensors once.",
    ignore_when: "The host needs the data at once, or reuses the source buffer at once.",
    role: Role::Slowdown,
    find: Find::Waits { query, describe },
};

pub(super) const CUPY_UPLOAD: &str = "upload from a pinned host array (cupyx.empty_pinned) with cupy.asarray, and wait \
                                      for an event before you overwrite that array";
pub(super) const CUPY_DOWNLOAD: &str = "copy with .get(out=pinned, blocking=False) into a pinned host array \
                                        (cupyx.empty_pinned), and wait for an event before the host reads it";

fn query(waits: LazyFrame) -> PolarsResult<LazyFrame> {
    // A sync that closes one stream's turn before the next is `host-serialized-streams`, whatever came last in it.
    let closes_a_turn = is_any(Class::SYNCS).and(col("switches"));
    Ok(waits.filter(col("for_copy").and(col("scalar").or(col("staged")).or(closes_a_turn).or(col("needed")).not())))
}

fn describe(group: &Group) -> Candidate {
    let timeline = group.timeline;
    let (copy, op) = group.copy();
    let (name, shape) = (timeline.call_name(copy), timeline.shape(op));
    let is_download = shape.direction == Direction::Download;
    let has_sync = copy != group.call();
    let cuda = match () {
        () if has_sync => "drop the sync, as stream order already protects later kernels; use pinned memory, and sync \
                           only where the host touches it"
            .to_owned(),
        () if shape.kind == Kind::Memset => "use cudaMemsetAsync".to_owned(),
        () if name.starts_with("cuda") => format!(
            "use {}Async with pinned memory (cudaMallocHost), and sync only where the host touches it",
            name.trim_end_matches("_ptds")
        ),
        () => "use the Async form of the copy with pinned memory, and sync only where the host touches it".to_owned(),
    };
    let torch = if is_download {
        "copy into a pinned tensor with non_blocking=True instead of calling .cpu(), and wait for an event or a later \
         sync before you read it; or collect the tensors on the GPU"
    } else {
        "pass non_blocking=True to .to() and .cuda(), with pinned memory (DataLoader(pin_memory=True)) that you do not \
         overwrite before the next sync; build torch.tensor(..., device=...) constants and index lists once, outside \
         the loop"
    };
    let need = if is_download {
        "the host does not read the data straight after the copy"
    } else {
        "the host does not overwrite the source straight after the copy"
    };
    Candidate {
        title: if has_sync {
            format!("{name} is followed by a wait for it")
        } else {
            format!("{name} waits for its stream")
        },
        evidence: vec![
            group.story(),
            format!("it is for {}, by {}", group.copies_text(), timeline.names_of_calls(group.copies())),
        ],
        fix: group.scope.advice(
            &cuda,
            &[
                (PyTorch, torch),
                (Jax, "start the transfer a step early, with jax.device_put or copy_to_host_async()"),
                (CuPy, if is_download { CUPY_DOWNLOAD } else { CUPY_UPLOAD }),
            ],
        ),
        assumes: vec![need.to_owned()],
        // Most programs download because they need the data.
        confidence: if is_download { Confidence::Medium } else { Confidence::High },
        count: group.copies().len(),
        ..group.candidate()
    }
}

#[cfg(test)]
mod tests {
    use unstall_ingest::Direction::Upload;

    use crate::testing::{check, rounds};

    /// Nine of the ten pauses of 500 could run beside a kernel.
    #[test]
    fn an_upload_waits_for_the_kernel_before_it() {
        check!(rounds(10, |t, _| t.copy(Upload, 4096, 5).host(500).launch("step", 1000)), @"
        slow, 15 ms
        warning[blocking-copy] ×10, saves 4.6 ms
        ");
    }

    #[test]
    fn one_upload_before_the_loop_is_set_up() {
        check!(rounds(10, |t, n| t.when(n == 0, |t| t.copy(Upload, 4096, 5)).host(500).launch("step", 1000)), @"healthy, 11 ms");
    }
}
