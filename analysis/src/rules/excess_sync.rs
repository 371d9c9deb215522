use polars::prelude::{LazyFrame, PolarsResult, col};

use super::group::Group;
use super::rule::{EXPLICIT_SYNC, Find, Rule};
use crate::api::Class;
use crate::candidate::Candidate;
use crate::frame::is_any;
use crate::report::Role;
use crate::timeline::Framework::{CuPy, Jax, PyTorch};

pub(super) const RULE: Rule = Rule {
    id: "excess-sync",
    family: EXPLICIT_SYNC,
    summary: "A sync provides an order that the stream provides already.",
    explanation: "Work in one stream runs in the order in which it was issued, so a kernel sees the results of the \
                  kernel before it without any sync. Each needless sync empties the queue: the GPU idles while the \
                  host wakes and launches again. Time spent inside a sync is not its cost, since the GPU works \
                  meanwhile; the replay gives the cost. Syncs that cover a download are not reported.",
    fix: "Remove the syncs, and keep one where the host reads a result. If the results then change, look for a race \
          between streams or threads, or for a call that failed: check `cudaGetLastError()` after each launch.",
    ignore_when: "The host reads managed or mapped memory after the sync, times the kernel, or hands the buffer to \
                  MPI.",
    role: Role::Slowdown,
    find: Find::Waits { query, describe },
};

fn query(waits: LazyFrame) -> PolarsResult<LazyFrame> {
    let syncs = is_any(Class::SYNCS);
    Ok(waits.filter(
        syncs
            .and(col("ordered"))
            .and(col("reads").or(col("for_copy")).or(col("wakes")).or(col("needed")).or(col("unmaps")).not()),
    ))
}

fn describe(group: &Group) -> Candidate {
    let race =
        "if the results then change, look for a race or for a failed call (check cudaGetLastError after each launch)";
    let openacc = "with OpenACC or OpenMP, add async or nowait clauses, and a wait before the host uses the data";
    let is_driver = !group.name().starts_with("cuda");
    Candidate {
        title: format!("{} is not needed between work on one stream", group.name()),
        evidence: vec![
            group.story(),
            "stream order already runs the next work after the previous, so these syncs order nothing".to_owned(),
        ],
        fix: group.scope.advice(
            &format!(
                "remove these syncs and keep one where the host reads a result; {}",
                if is_driver { openacc } else { race }
            ),
            &[
                (
                    PyTorch,
                    "remove torch.cuda.synchronize() from the loop; to time steps, record pairs of \
                     torch.cuda.Event(enable_timing=True), and read them after one sync at the end",
                ),
                (Jax, "remove block_until_ready() from the loop"),
                (CuPy, "remove synchronize() from the loop"),
            ],
        ),
        assumes: vec![
            "the host does not read the results in between, through managed or mapped memory, MPI or a timer"
                .to_owned(),
        ],
        ..group.candidate()
    }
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
