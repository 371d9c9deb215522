use polars::prelude::{PolarsResult, col, len, lit};
use unstall_ingest::Doing;

use crate::base::{REPEATED, distinct};
use crate::diagnosis::{Culprit, Diagnosis, HOST_WORK, Method, Pauses, Rule, View, Words};
use crate::report::Role;

pub(super) const RULE: Rule = Rule {
    id: "gil-contention",
    family: HOST_WORK,
    summary: "The thread that launches waits for Python's lock, which another thread holds.",
    explanation: "Python runs one thread at a time. A framework gives the lock up for each operator, and a thread that \
                  computes or spins then keeps it for 5 ms, so each launch can cost that much. unstall sees in its \
                  samples that the launching thread waits for the lock while the GPU idles, and who has it. The saving \
                  is that of those waits.",
    fix: "Let the other thread block when it has nothing to do, and move what it computes to another process.",
    ignore_when: "The other thread does the program's main work.",
    role: Role::Slowdown,
    methods: &[Method::Rows(find)],
};

fn find(view: &View) -> PolarsResult<Vec<Diagnosis>> {
    let by_process = (view.frames.pauses.clone())
        .filter(col("in_loop").and(col("awaits_gil")))
        .group_by_stable([col("process")])
        .agg([col("pause"), len()])
        .filter(col("len").gt_eq(lit(REPEATED as u32)));
    Ok(Pauses::grouped_by(view, by_process)?.iter().map(diagnose).collect())
}

fn diagnose(pauses: &Pauses) -> Diagnosis {
    let timeline = pauses.view.timeline;
    let holders = distinct(pauses.spent().iter().filter_map(|&(activity, _)| timeline.activity(activity).holder));
    let mut seen = pauses.meanwhile(&holders);
    seen.retain(|&(_, activity)| timeline.activity(activity).doing == Doing::HoldsGil);
    let culprit = Culprit::of(timeline, &seen.iter().map(|&(_, activity)| (activity, 1)).collect::<Vec<_>>());
    let most = holders.iter().max_by_key(|&&holder| seen.iter().filter(|&&(thread, _)| thread == holder).count());
    let holder = most.map_or("another thread".to_owned(), |&holder| timeline.thread_name(holder));
    let name = culprit.as_ref().map_or("another thread", |culprit| &culprit.name).to_owned();
    let waiter = timeline.thread_of(pauses.typical().call);
    let words = Words::titled(format!("the GPU waits while {name} keeps Python's lock"))
        .because(format!(
            "{waiter} waits for the lock, which {holder} has, and the GPU idles for {}",
            pauses.idle_text()
        ))
        .naming("holder", name);
    pauses.named(culprit.map(|culprit| Culprit { habit: None, ..culprit }), words)
}

#[cfg(test)]
mod tests {
    use unstall_ingest::Doing::{AwaitsGil, HoldsGil};

    use crate::testing::{Tiny, check, rounds};

    fn program(kernel: i64) -> Tiny {
        rounds(20, |t, _| {
            t.thread(0).launch("step", kernel).seen(AwaitsGil, &["loop:7"], 5000).thread(1).host(10).seen(
                HoldsGil,
                &["monitor:4"],
                5000,
            )
        })
    }

    #[test]
    fn the_thread_that_has_the_lock_is_named() {
        check!(program(1000), @"
        slow, 96 ms
        warning[gil-contention] ×19, saves 76 ms
        ");
        assert_eq!(program(1000).report().findings[0].site.label, "p.py:4");
    }

    #[test]
    fn a_wait_for_the_lock_beside_a_long_kernel_costs_nothing() {
        check!(program(6000), @"healthy, 120 ms");
    }
}
