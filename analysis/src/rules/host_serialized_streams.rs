use polars::prelude::{LazyFrame, PolarsResult, col, lit};

use super::group::Group;
use super::rule::{Find, Rule, SERIALIZATION};
use crate::api::Class;
use crate::candidate::Candidate;
use crate::frame::is_any;
use crate::report::Role;
use crate::timeline::Framework::PyTorch;

pub(super) const RULE: Rule = Rule {
    id: "host-serialized-streams",
    family: SERIALIZATION,
    summary: "The host syncs each stream before it feeds the next.",
    explanation: "Streams overlap only if several have work queued at once. A loop that launches into one stream, \
                  waits for it and moves on to the next runs exactly as one stream would. The replay knows how full \
                  each kernel makes the GPU, so kernels that fill it are promised no overlap.",
    fix: "Feed all streams first and sync once afterwards. Where one stream needs another's result, use an event.",
    ignore_when: "Each stream's work needs the previous stream's result.",
    role: Role::Slowdown,
    find: Find::Waits { query, describe },
};

fn query(waits: LazyFrame) -> PolarsResult<LazyFrame> {
    let syncs = is_any(Class::SYNCS);
    let waiting = waits.filter(syncs.and(col("scalar").or(col("needed")).not()).and(col("blocked").gt(lit(0))));
    let mostly = col("switches").mean().over([col("site"), col("class")])?.gt(lit(0.45));
    Ok(waiting.filter(col("switches").and(mostly)))
}

fn describe(group: &Group) -> Candidate {
    let timeline = group.timeline;
    let streams = timeline.streams_of(group.awaited());
    Candidate {
        title: format!("{} makes the streams take turns", group.name()),
        evidence: vec![group.story(), format!("{streams} must drain before the host feeds the next stream")],
        fix: group.scope.advice(
            "launch into all streams first and sync once after the loop; use cudaStreamWaitEvent where one needs \
             another's result",
            &[(
                PyTorch,
                "queue the work on all streams first and synchronize once afterwards; where one needs another's \
                 tensor, use wait_stream, and record_stream on that tensor",
            )],
        ),
        assumes: vec!["the streams' work is independent, and the host does not need its results in between".to_owned()],
        ..group.candidate()
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::{check, rounds};

    /// Two streams with five kernels each could take half the time.
    #[test]
    fn a_sync_after_each_stream_makes_them_take_turns() {
        check!(rounds(10, |t, n| t.on(1 + n % 2).launch("step", 1000).sync()), @"
        slow, 10 ms
        warning[host-serialized-streams] ×9, saves 5.1 ms
        ");
    }

    #[test]
    fn kernels_that_fill_the_gpu_would_not_overlap() {
        check!(rounds(10, |t, n| t.on(1 + n % 2).launch_grid("step", 800, 1000).sync()), @"
        healthy, 10 ms
        note[host-serialized-streams] ×9, saves 90 µs
        ");
    }
}
