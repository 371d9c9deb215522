//! The phrases about a job that every format shares.

use unstall_analysis::job::number_ranges;
use unstall_analysis::job::{Job, Member, Shared, Stand};
use unstall_analysis::report::Status;
use unstall_analysis::units::{counted, number, percent, share, time};

/// `rank 3`, `ranks 0-63`, or the traces' names.
pub fn members(job: &Job, places: &[usize]) -> String {
    if job.is_ranked {
        let ranks: Vec<u32> = places.iter().filter_map(|&place| job.members[place].rank).collect();
        format!("rank{} {}", if ranks.len() == 1 { "" } else { "s" }, number_ranges(&ranks))
    } else {
        unstall_analysis::units::list(&places.iter().map(|&place| job.members[place].name.clone()).collect::<Vec<_>>())
    }
}

/// The address of a member's report, inside its batch's folder.
pub fn report_link(member: &Member) -> String {
    let escaped = |byte: u8| {
        if byte.is_ascii_alphanumeric() || b"-_.".contains(&byte) {
            char::from(byte).to_string()
        } else {
            format!("%{byte:02X}")
        }
    };
    format!("{}/report.html", member.folder.bytes().map(escaped).collect::<String>())
}

/// What a fix is worth to the job, or else to the member that gains most.
pub fn worth(job: &Job, shared: &Shared) -> Option<String> {
    let Some((ranks, saving)) = job.ranks.as_ref().zip(shared.job_saving_ns) else {
        return shared.largest_saving_ns.map(|saving| format!("saves up to {}", time(saving)));
    };
    if 100 * saving < ranks.window_ns {
        return Some("saves the job next to nothing, as other ranks set its pace".to_owned());
    }
    let each = if ranks.steps > 0 { format!("{} a step", time(saving / ranks.steps as i64)) } else { time(saving) };
    Some(format!("saves about {each} ({}) on all {} ranks", percent(share(saving, ranks.window_ns)), ranks.count))
}

/// What stands out in a job, a sentence each, from the most important.
pub fn highlights(job: &Job) -> Vec<String> {
    let mut lines = job.caveats.clone();
    match &job.ranks {
        Some(ranks) => {
            lines.insert(0, ranks.headline.clone());
            lines.extend(ranks.evidence.iter().map(|line| super::words::sentence(line)));
        }
        None => {
            lines.extend(
                job.hung_first
                    .map(|first| format!("The first to hang was {}, by the hosts' clocks.", members(job, &[first]))),
            );
            lines.extend(job.straggler.as_ref().map(|late| {
                let (who, wait) = (members(job, &[late.member]), time(late.others_wait_ns));
                format!("The straggler is {who}: the others spend about {wait} longer in collectives, waiting for it.")
            }));
        }
    }
    let stand = |stand: &Stand| {
        let (count, callers) =
            (stand.members.len(), stand.stack[1..].iter().take(2).map(|frame| format!(", from {frame}")));
        let verb = if count == 1 { "stands" } else { "stand" };
        format!(
            "{} {verb} at {}{} ({}).",
            number(count as u64),
            stand.stack[0],
            callers.collect::<String>(),
            members(job, &stand.members)
        )
    };
    lines.extend(job.stands.iter().filter(|_| job.is_ranked).map(stand));
    let worst = job.worst_first().first().map(|&place| &job.members[place]);
    if let Some(worst) = worst.filter(|worst| lines.len() == job.caveats.len() && worst.status != Status::Healthy) {
        lines.insert(0, format!("Look at {} first. {}", worst.name, worst.verdict));
    }
    let missing = || {
        format!(
            "These are only some of the job's ranks: there is no report for {} {}, and the cause may lie there.",
            if job.missing_ranks.len() == 1 { "rank" } else { "ranks" },
            number_ranges(&job.missing_ranks)
        )
    };
    lines.extend((!job.missing_ranks.is_empty()).then(missing));
    let alarmed = job.members.iter().filter(|member| member.first_rule.is_some()).count();
    let analysed = counted(job.size(), if job.is_ranked { "rank" } else { "trace" });
    lines.push(if job.ranks.is_some() {
        format!("{analysed} analysed.")
    } else {
        format!("{analysed} analysed, {alarmed} with a warning or an error.")
    });
    lines
}

/// A member's part in its job, and the member to look at if that is another.
pub fn part(job: &Job, place: usize) -> Option<(String, Option<usize>)> {
    let (ranks, member) = (job.ranks.as_ref()?, &job.members[place]);
    Some((
        format!("This is {} of a job. {} {}", members(job, &[place]), member.verdict, ranks.headline),
        member.waits_for,
    ))
}
