use polars::prelude::{LazyFrame, PolarsResult, col, lit};
use unstall_ingest::Class;

use crate::base::is_any;
use crate::diagnosis::{Method, Rule, SERIALIZATION, Waits, Words};
use crate::report::Role;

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
    methods: &[Method::Waits(query, |waits| waits.diagnosis(tell))],
};

fn query(waits: LazyFrame) -> PolarsResult<LazyFrame> {
    let syncs = is_any(Class::SYNCS).and(col("scalar").or(col("needed")).or(col("wakes")).not());
    let mostly = col("switches").mean().over([col("site"), col("class")])?.gt(lit(0.45));
    Ok(waits.filter(syncs.and(col("blocked").gt(lit(0)))).filter(col("switches").and(mostly)))
}

fn tell(waits: &Waits) -> Words {
    Words::titled(format!("{} makes the streams take turns", waits.name()))
        .because(waits.story())
        .because(format!(
            "{} must drain before the host feeds the next stream",
            waits.timeline.streams_of(waits.awaited())
        ))
        .assuming("the streams' work is independent, and the host does not need its results in between")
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
