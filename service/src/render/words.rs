//! The phrases that every format shares.

use unstall_analysis::Report;
use unstall_analysis::report::{Confidence, Finding, Replay, Role, Severity, SiteKind, Status};
use unstall_analysis::units::{counted, number, percent, share, time};
use unstall_analysis::views::diff::{Brief, Diff, KernelChange};
use unstall_analysis::views::job::{Job, Member};

/// `H200`, or `4 × Tesla V100`.
pub fn gpus(names: &[String]) -> Option<String> {
    names.first().map(|first| match names.len() {
        1 => first.clone(),
        count if names.iter().all(|name| name == first) => format!("{count} × {first}"),
        count => format!("{count} GPUs"),
    })
}

/// The parts of the first line, after the trace's name.
pub fn headline(report: &Report) -> Vec<String> {
    let mut parts: Vec<String> = gpus(&report.trace.gpus).into_iter().collect();
    let mut usage = time(report.window_ns());
    if report.verdict.status == Status::Hung {
        usage = format!("captured for {}", time(report.trace.duration_ns));
        usage += &report
            .gpu
            .sm_fill
            .map_or(String::new(), |fill| format!(", SMs {} full in the kernels that finished", percent(fill)));
    } else if report.replay.is_some() {
        usage += &format!(", GPU busy {}", percent(share(report.gpu.busy_ns, report.window_ns())));
        usage +=
            &report.gpu.sm_fill.map_or(", SM fill unknown".to_owned(), |fill| format!(", SMs {} full", percent(fill)));
    }
    parts.push(usage);
    parts.extend(report.predicted_ns().map(|predicted| format!("about {} if fixed", time(predicted))));
    parts
}

pub fn tag(finding: &Finding) -> String {
    format!("{}[{}]", finding.severity.name(), finding.rule)
}

/// `saves about 82 ms (55%)`, or whatever else says how much it matters.
pub fn worth(finding: &Finding, window: i64) -> Option<String> {
    let of_window = |part: i64| percent(share(part, window));
    Some(match (finding.saving_ns, finding.saving_range_ns, &finding.masked_by) {
        (_, _, Some(mask)) => {
            let other = if mask.rule == finding.rule { "the other " } else { "" };
            format!(
                "saves about {} ({}) once {other}{} is fixed",
                time(mask.adds_ns),
                of_window(mask.adds_ns),
                mask.rule
            )
        }
        (_, Some([low, high]), _) => format!("saves {} to {} (up to {})", time(low), time(high), of_window(high)),
        (Some(saving), ..) => format!(
            "saves {} {} ({})",
            if finding.saving_is_lower_bound { "at least" } else { "about" },
            time(saving),
            of_window(saving)
        ),
        _ if finding.since_ns.is_some() => format!("stuck for {}", time(finding.held_ns?)),
        _ => format!("held for {} ({})", time(finding.held_ns?), of_window(finding.held_ns?)),
    })
}

pub fn place(finding: &Finding) -> String {
    let site = &finding.site;
    let mut parts = vec![match &site.function {
        Some(function) if site.source.is_some() => format!("{} in {function}", site.label),
        _ if site.kind == SiteKind::Range => format!("NVTX range {}", site.label),
        _ => site.label.clone(),
    }];
    parts.extend(site.neighbours.clone().filter(|neighbours| *neighbours != site.label));
    parts.extend((!site.others.is_empty()).then(|| format!("also {}", unstall_analysis::units::list(&site.others))));
    parts.retain(|part| !part.is_empty());
    if !parts.is_empty() && finding.count > 1 {
        parts.push(format!("{} times", number(finding.count)));
    }
    parts.extend(finding.blocked_ns.filter(|&blocked| blocked > 0).map(|blocked| format!("{} blocked", time(blocked))));
    parts.join(" · ")
}

/// A finding's labelled paragraphs, without the empty ones.
pub fn paragraphs(finding: &Finding) -> Vec<(&'static str, Vec<String>)> {
    let mut assumes = finding.assumes.clone();
    if finding.confidence < Confidence::High {
        assumes.push(format!("(confidence: {})", finding.confidence.name()));
    }
    let all = [
        ("where", vec![place(finding)]),
        ("why", finding.evidence.clone()),
        ("fix", vec![finding.fix.clone()]),
        ("assumes", assumes),
    ];
    all.into_iter().filter(|(_, lines)| lines.iter().any(|line| !line.is_empty())).collect()
}

/// Whether a finding is shown in full. A note about a wait only takes a line.
pub fn is_detailed(finding: &Finding, report: &Report) -> bool {
    finding.severity != Severity::Note
        || finding.role == Role::Capture
        || finding.role == Role::HostTime && report.verdict.status == Status::HostBound
}

pub fn brief_note(finding: &Finding, window: i64) -> String {
    let times = if finding.saving_ns.is_some() { format!(", {} times", number(finding.count)) } else { String::new() };
    format!("{}{times}{}", finding.title, worth(finding, window).map_or(String::new(), |worth| format!("; {worth}")))
}

pub fn fidelity(replay: Replay) -> String {
    if replay.is_faithful() {
        format!("Replay matches the recording within {:.1}%.", (1000.0 * replay.error()).ceil().max(1.0) / 10.0)
    } else {
        format!("Replay misses the recording by {}, so take the savings as rough.", percent(replay.error()))
    }
}

pub fn gain(diff: &Diff) -> String {
    let Some(gain) = diff.measured_gain_ns else {
        return format!(
            "The runs cannot be timed against each other: before {}, after {}.",
            diff.before.status.name(),
            diff.after.status.name()
        );
    };
    let change = format!(
        "{} {} ({})",
        time(gain.abs()),
        if gain >= 0 { "faster" } else { "slower" },
        percent(share(gain.abs(), diff.before.window_ns))
    );
    let predicted =
        diff.predicted_gain_ns.map_or(String::new(), |predicted| format!("; predicted {} faster", time(predicted)));
    let other_gpu = if diff.before.gpus == diff.after.gpus { "" } else { " The runs are from different GPUs." };
    format!(
        "{} → {}: measured {change}{predicted}.{other_gpu}",
        time(diff.before.window_ns),
        time(diff.after.window_ns)
    )
}

/// Each change of a finding: what happened to it, its tag, and the rest.
pub fn finding_changes(diff: &Diff) -> Vec<(&'static str, String, String)> {
    let saving = |brief: &Brief| brief.saving_ns.map_or(String::new(), |saving| format!(", worth {}", time(saving)));
    let line = |what: &'static str, brief: &Brief, was: String| {
        let site = if brief.site.is_empty() { String::new() } else { format!(" ({})", brief.site) };
        (
            what,
            format!("{}[{}]", brief.severity.name(), brief.rule),
            format!("{}{site}, {} times{}{was}", brief.title, number(brief.count), saving(brief)),
        )
    };
    let plain = [("gone", &diff.gone), ("new", &diff.new), ("same", &diff.unchanged)];
    let mut lines: Vec<_> = plain
        .into_iter()
        .flat_map(|(what, briefs)| briefs.iter().map(move |brief| line(what, brief, String::new())))
        .collect();
    lines.extend(diff.changed.iter().map(|pair| {
        line("changed", &pair.after, format!("; was {} times{}", number(pair.before.count), saving(&pair.before)))
    }));
    lines
}

pub fn kernel_change(change: &KernelChange) -> [String; 3] {
    let side = |total: i64, count: u64| format!("{} in {}", time(total), counted(count as usize, "launch"));
    [
        unstall_analysis::units::shorten(&change.name, 70),
        side(change.before_ns, change.before_count),
        side(change.after_ns, change.after_count),
    ]
}

/// `0-3, 7`.
pub fn number_ranges(numbers: &[u32]) -> String {
    let range =
        |run: &[u32]| if run.len() == 1 { run[0].to_string() } else { format!("{}-{}", run[0], run[run.len() - 1]) };
    numbers.chunk_by(|a, b| a + 1 == *b).map(range).collect::<Vec<_>>().join(", ")
}

/// `rank 3`, `ranks 0-63`, or the traces' names.
pub fn members(job: &Job, places: &[usize]) -> String {
    if job.is_ranked {
        let ranks: Vec<u32> = places.iter().filter_map(|&place| job.members[place].rank).collect();
        format!("rank{} {}", if ranks.len() == 1 { "" } else { "s" }, number_ranges(&ranks))
    } else {
        unstall_analysis::units::list(&places.iter().map(|&place| job.members[place].name.clone()).collect::<Vec<_>>())
    }
}

/// The address of a member's report, from its batch's index.
pub fn report_link(member: &Member) -> String {
    let escaped = |byte: u8| {
        if byte.is_ascii_alphanumeric() || b"-_.".contains(&byte) {
            char::from(byte).to_string()
        } else {
            format!("%{byte:02X}")
        }
    };
    format!("./{}/report.html", member.folder.bytes().map(escaped).collect::<String>())
}

/// What stands out in a job, a sentence each.
pub fn job_highlights(job: &Job) -> Vec<String> {
    let alarmed = job.members.iter().filter(|member| member.first_rule.is_some()).count();
    let mut lines = vec![format!(
        "{} analysed, {alarmed} with a warning or an error.",
        counted(job.members.len(), if job.is_ranked { "rank" } else { "trace" })
    )];
    lines.extend(
        job.hung_first.map(|first| format!("The first to hang was {}, by the hosts' clocks.", members(job, &[first]))),
    );
    lines.extend(job.straggler.as_ref().map(|straggler| {
        let wait = time(straggler.others_wait_ns);
        format!(
            "The straggler is {}: the others spend about {wait} longer in collectives, waiting for it.",
            members(job, &[straggler.member])
        )
    }));
    lines.extend(
        (!job.missing_ranks.is_empty()).then(|| format!("No report for rank {}.", number_ranges(&job.missing_ranks))),
    );
    lines
}
