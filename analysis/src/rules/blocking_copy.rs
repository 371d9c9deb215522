use polars::prelude::{LazyFrame, PolarsResult, col};
use unstall_ingest::{Class, Direction, Kind};

use crate::base::is_any;
use crate::diagnosis::{Diagnosis, IMPLICIT_SYNC, Method, Rule, Waits, Words};
use crate::report::{Confidence, Role};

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
    methods: &[Method::Waits(query, diagnose)],
};

fn query(waits: LazyFrame) -> PolarsResult<LazyFrame> {
    // A sync that closes one stream's turn before the next is `host-serialized-streams`, whatever came last in it.
    let closes_a_turn = is_any(Class::SYNCS).and(col("switches"));
    Ok(waits.filter(col("for_copy").and(col("scalar").or(col("staged")).or(closes_a_turn).or(col("needed")).not())))
}

fn is_download(waits: &Waits) -> bool {
    waits.timeline.shape(waits.copy().1).direction == Direction::Download
}

fn diagnose(waits: &Waits) -> Diagnosis {
    // Most programs download because they need the data.
    let confidence = if is_download(waits) { Confidence::Medium } else { Confidence::High };
    Diagnosis { confidence, count: waits.copies().len(), ..waits.diagnosis(tell) }
}

fn tell(waits: &Waits) -> Words {
    let (timeline, (copy, op)) = (waits.timeline, waits.copy());
    let name = timeline.call_name(copy);
    let (title, change) = match () {
        () if copy != waits.call() => (
            "is followed by a wait for it",
            "drop the sync, as stream order already protects later kernels; copy".to_owned(),
        ),
        () if name.starts_with("cuda") => {
            ("waits for its stream", format!("use {}Async", name.trim_end_matches("_ptds")))
        }
        () => ("waits for its stream", "use the Async form of the copy".to_owned()),
    };
    let (case, need) =
        if is_download(waits) { ("download", "read the data") } else { ("upload", "overwrite the source") };
    let words = Words::titled(format!("{name} {title}"))
        .because(waits.story())
        .because(format!("it is for {}, by {}", waits.copies_text(), timeline.names_of_calls(waits.copies())))
        .case(if timeline.shape(op).kind == Kind::Memset { "memset" } else { case })
        .naming("change", change)
        .assuming(&format!("the host does not {need} straight after the copy"));
    waits.unless_a_librarys_copy(words)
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
