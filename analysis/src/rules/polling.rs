use polars::prelude::{LazyFrame, PolarsResult, col};
use unstall_ingest::Class;

use crate::base::{counted, is};
use crate::diagnosis::{EXPLICIT_SYNC, Method, Rule, Waits, Words};
use crate::report::Role;

pub(super) const RULE: Rule = Rule {
    id: "polling",
    family: EXPLICIT_SYNC,
    summary: "A loop of query calls is a sync.",
    explanation: "`cudaStreamQuery` and `cudaEventQuery` do not block, but a loop that calls them until the work is \
                  done holds the thread just as a sync does, and burns a core. unstall takes three or more queries, \
                  at most 2 ms apart and with no other CUDA call between them, as one wait.",
    fix: "Go on with the next step's host work and launches, and wait only where the result is needed.",
    ignore_when: "The thread does useful work between its queries.",
    role: Role::Slowdown,
    methods: &[Method::Waits(query, |waits| waits.diagnosis(tell))],
};

fn query(waits: LazyFrame) -> PolarsResult<LazyFrame> {
    Ok(waits.filter(is(Class::Poll).and(col("needed").not())))
}

fn tell(waits: &Waits) -> Words {
    let polls: u32 = waits.iter().filter_map(|wait| waits.timeline.rare.polls.get(&wait.call)).sum();
    Words::titled(format!("a loop of {} calls waits for the GPU", waits.name()))
        .because(waits.story())
        .because(format!("{} in {}", counted(polls as usize, "query"), counted(waits.iter().len(), "loop")))
        .assuming(
            "the loop does nothing useful between queries, and what follows it does not need the result on the host",
        )
}

#[cfg(test)]
mod tests {
    use crate::testing::{check, rounds};

    /// Nine of the ten pauses of 500 could run beside a kernel.
    #[test]
    fn a_loop_of_queries_is_a_sync() {
        check!(rounds(10, |t, _| t.host(500).launch("step", 1000).poll()), @"
        slow, 15 ms
        warning[polling] ×10, saves 4.7 ms
        ");
    }

    #[test]
    fn one_query_a_round_is_no_loop() {
        check!(rounds(10, |t, _| t.host(500).launch("step", 1000).call("cudaStreamQuery", 10).returning(600)), @"healthy, 10 ms");
    }
}
