//! A profiler with a schedule writes a file for each of its cycles, so a job's folder can have several for each rank.

use super::Member;
use super::merge::{Job, merge_on_clock};
use crate::base::{counted, grouped};

/// Whether some of several ranks have more than one file, and each rank's are of one process at different times.
pub(super) fn are_cycles(members: &[Member]) -> bool {
    let process = |member: &Member| member.ledgers.first().map(|ledger| ledger.pid);
    let is_one_process = |same: &Vec<&Member>| {
        same.iter()
            .all(|member| member.rank.is_some() && member.ledgers.len() == 1 && process(member) == process(same[0]))
            && grouped(same, |member| member.utc_start_ns).len() == same.len()
    };
    let by_rank = grouped(members, |member| member.rank);
    (2..members.len()).contains(&by_rank.len()) && by_rank.iter().all(is_one_process)
}

/// Each cycle is matched by itself. The job is the worst of them, with the others' members and further findings.
pub(super) fn merge(mut members: Vec<Member>) -> Job {
    members.sort_by_key(|member| member.utc_start_ns);
    let mut cycles: Vec<Vec<Member>> = Vec::new();
    for member in members {
        match cycles.last_mut().filter(|cycle| cycle.iter().all(|other| other.rank != member.rank)) {
            Some(cycle) => cycle.push(member),
            None => cycles.push(vec![member]),
        }
    }
    let mut jobs: Vec<(usize, Job)> = (1..).zip(cycles.into_iter().map(|cycle| merge_on_clock(cycle, false))).collect();
    jobs.sort_by_key(|(_, job)| {
        (job.missing_ranks.len(), job.members.iter().map(|member| member.status).min(), -job.saving_ns())
    });
    let (count, (number, mut job)) = (jobs.len(), jobs.remove(0));
    for (_, other) in jobs {
        let first = job.members.len();
        for mut shared in other.findings {
            if job.findings.iter().all(|known| (&known.rule, &known.site) != (&shared.rule, &shared.site)) {
                shared.members.iter_mut().for_each(|place| *place += first);
                job.findings.push(shared);
            }
        }
        job.members.extend(other.members);
        job.members[first..].iter_mut().flat_map(|member| &mut member.waits_for).for_each(|place| *place += first);
    }
    job.caveats.push(format!(
        "The profiler ran for {}; the figures are of cycle {number}, the worst.",
        counted(count, "cycle")
    ));
    job
}
