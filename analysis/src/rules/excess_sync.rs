use polars::prelude::{LazyFrame, PolarsResult, col};
use unstall_ingest::Class;

use crate::base::{is, is_any};
use crate::diagnosis::{EXPLICIT_SYNC, Method, Rule, Waits, Words};
use crate::report::Role;

pub(super) const RULE: Rule = Rule {
    id: "excess-sync",
    family: EXPLICIT_SYNC,
    summary: "A sync between kernels of one stream is needless, as they run in order anyway.",
    explanation: "Work in one stream runs in the order in which it was issued, so a kernel sees the results of the \
                  kernel before it without any sync. Each needless sync empties the queue: the GPU idles while the \
                  host wakes and launches again. Time spent inside a sync is not its cost, since the GPU works \
                  meanwhile; the replay gives the cost. Syncs that cover a download are not reported.",
    fix: "Remove the syncs, and keep one where the host reads a result. If the results then change, look for a race \
          between streams or threads, or for a call that failed: check `cudaGetLastError()` after each launch.",
    ignore_when: "The host reads managed or mapped memory after the sync, times the kernel, or hands the buffer to \
                  MPI.",
    role: Role::Slowdown,
    methods: &[Method::Waits(query, |waits| waits.diagnosis(tell))],
};

fn query(waits: LazyFrame) -> PolarsResult<LazyFrame> {
    let has_a_use = col("reads").or(col("for_copy")).or(col("wakes")).or(col("needed")).or(col("unmaps"));
    Ok(waits.filter(
        is_any(Class::SYNCS).or(is(Class::OutsideWait)).and(col("ordered")).and(has_a_use.or(col("for_others")).not()),
    ))
}

fn tell(waits: &Waits) -> Words {
    let name = if waits.class() == Class::OutsideWait { "block_until_ready" } else { waits.name() };
    let words = Words::titled(format!("{name} is not needed between work on one stream"))
        .because(waits.story())
        .because("stream order already runs the next work after the previous, so these syncs order nothing".to_owned())
        .case(if waits.name().starts_with("cuda") { "runtime" } else { "driver" })
        .assuming("the host does not read the results in between, through managed or mapped memory, MPI or a timer");
    waits.unless_a_librarys(words)
}

#[cfg(test)]
mod tests {
    use unstall_ingest::Direction::Download;

    use crate::testing::{check, rounds};

    /// Nine of the ten pauses of 500 could run beside a kernel.
    #[test]
    fn the_stream_orders_the_kernels_anyway() {
        check!(rounds(10, |t, _| t.host(500).launch("step", 1000).sync()), @"
        slow, 15 ms
        warning[excess-sync] ×9, saves 4.6 ms
        ");
    }

    #[test]
    fn a_sync_that_covers_a_download_is_needed() {
        check!(rounds(10, |t, _| t.host(150).copy_async(Download, 4096, 5).launch("step", 1000).sync()), @"healthy, 12 ms");
    }
}
