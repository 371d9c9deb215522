use polars::prelude::col;

use super::group::Group;
use super::rule::{EXPLICIT_SYNC, Find, Rule};
use crate::api::Class;
use crate::candidate::Candidate;
use crate::frame::is;
use crate::report::Role;
use crate::timeline::Framework::PyTorch;
use crate::units::counted;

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
    find: Find::Waits { query: |waits| Ok(waits.filter(is(Class::Poll).and(col("needed").not()))), describe },
};

fn describe(group: &Group) -> Candidate {
    let polls: usize =
        group.calls().iter().filter_map(|call| group.timeline.rare.polls.get(call)).map(|&polls| polls as usize).sum();
    Candidate {
        title: format!("a loop of {} calls waits for the GPU", group.name()),
        evidence: vec![
            group.story(),
            format!("{} in {}", counted(polls, "query"), counted(group.waits().len(), "loop")),
        ],
        fix: group.scope.advice(
            "remove the loop: do the next step's host work first, and order other streams with cudaStreamWaitEvent; \
             keep one wait where the host reads a result",
            &[(
                PyTorch,
                "remove the loop around query(): do the next step's host work first, and order other streams with \
                 wait_event; keep one wait where the host reads a result",
            )],
        ),
        assumes: vec![
            "the loop does nothing useful between queries, and what follows it does not need the result on the host"
                .to_owned(),
        ],
        ..group.candidate()
    }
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
