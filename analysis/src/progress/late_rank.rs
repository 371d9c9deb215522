use crate::diagnosis::{Rule, SPIN_AND_HANG};
use crate::report::Role;

/// Its finding rests on the other findings of each rank, so the job view makes it.
pub(super) const RULE: Rule = Rule {
    id: "late-rank",
    family: SPIN_AND_HANG,
    summary: "Ranks wait in collectives for one that arrives late.",
    explanation: "A collective ends for all its ranks at once, so the rank with the shortest kernel came last, and \
                  the others waited. unstall matches the collectives of all ranks, and replays the job as if each \
                  began when its median rank arrived. It reports one rank that is late again and again, or ranks that \
                  are late in turn. Where a finding of that rank explains it, that finding is reported, and priced \
                  for the whole job.",
    fix: "Speed up what the late rank does before the collective. Nothing in the ranks that wait can help.",
    ignore_when: "The ranks are meant to do unequal work.",
    role: Role::Slowdown,
    methods: &[],
};
