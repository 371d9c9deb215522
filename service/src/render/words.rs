//! The phrases that every format shares.

use unstall_analysis::Report;
use unstall_analysis::report::{Confidence, Finding, Replay, Role, Severity, SiteKind, SlowStep, Status, TraceSource};
use unstall_analysis::units::{counted, number, percent, share, time};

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
    let count = report.window_steps().map_or(1, |steps| steps.count as i64);
    let [own, recorded] = [report.run_ns(), report.window_ns()].map(|ns| time(ns / count));
    let recording = (share(report.run_ns(), report.window_ns()) < 0.98).then(|| format!("{recorded} while recording"));
    let mut usage = report
        .window_steps()
        .map_or(own.clone(), |steps| format!("{} of {own}", counted(steps.count as usize, "step")));
    // Every other figure of a step is a mean too, as only means add up.
    let uneven =
        report.window_steps().filter(|steps| share(steps.mean_ns - steps.median_ns, steps.median_ns).abs() > 0.1);
    usage += uneven.map_or("", |_| " on average");
    let asides = recording.into_iter().chain(uneven.map(|steps| format!("median {}", time(steps.median_ns))));
    usage.extend(asides.reduce(|first, second| format!("{first}, {second}")).map(|asides| format!(" ({asides})")));
    if report.trace.source == TraceSource::CoreDump {
        usage = "core dump".to_owned();
    } else if report.trace.source == TraceSource::Attached {
        usage = format!("looked at for {}", time(report.trace.duration_ns));
        usage.extend(report.gpu.state.iter().map(|state| format!(", the GPU {state}")));
    } else if report.verdict.status == Status::Hung {
        usage = format!("captured for {}", time(report.trace.duration_ns));
        usage += &report
            .gpu
            .sm_fill
            .map_or(String::new(), |fill| format!(", SMs {} full in the kernels that finished", percent(fill)));
    } else if report.replay.is_some() {
        usage += &format!(", GPU busy {}", percent(share(report.gpu.busy_ns, report.run_ns())));
        usage +=
            &report.gpu.sm_fill.map_or(", SM fill unknown".to_owned(), |fill| format!(", SMs {} full", percent(fill)));
    }
    parts.push(usage);
    parts.extend(report.prediction().map(|fixed| format!("{fixed} if fixed")));
    parts
}

/// What the window leaves out of the run, and how long that took.
pub fn left_out(report: &Report) -> Option<String> {
    let steps = report.window_steps().filter(|_| report.verdict.status != Status::Hung)?;
    let before = if steps.first <= steps.warm_up {
        "of start-up and warm-up".to_owned()
    } else {
        format!("before step {}", steps.first)
    };
    let parts = [(steps.before_ns, before), (steps.after_ns, format!("after step {}", steps.first + steps.count - 1))];
    let parts = parts.iter().filter(|(part, _)| *part >= 1_000_000 && 100 * part >= report.window_ns());
    let parts: Vec<String> = parts.map(|(part, what)| format!("{} {what}", time(*part))).collect();
    (!parts.is_empty()).then(|| format!("Not judged: {}; --whole includes that.", parts.join(", and ")))
}

/// How many steps are slow, and a line for each of the slowest.
pub fn slow_steps(report: &Report) -> Option<(String, Vec<String>)> {
    let steps = report.steps.as_ref().filter(|steps| steps.slow > 0 && report.verdict.status != Status::Hung)?;
    let line = |step: &SlowStep| {
        let extra: Vec<String> =
            step.extra.iter().map(|part| format!("{} in {}", time(part.time_ns), part.label)).collect();
        let extra = if extra.is_empty() {
            ", with a little more of everything".to_owned()
        } else {
            format!(": {}", extra.join(", "))
        };
        format!("step {} took {}{extra}", step.number, time(step.time_ns))
    };
    let heading = format!(
        "{} of {} took 1.5 times the median, {}, or more; 95% took at most {}.",
        number(steps.slow),
        counted(steps.count as usize, "step"),
        time(steps.median_ns),
        time(steps.p95_ns)
    );
    Some((heading, steps.slowest.iter().map(line).collect()))
}

pub fn tag(finding: &Finding) -> String {
    format!("{}[{}]", finding.severity.name(), finding.rule)
}

/// `saves about 82 ms (55%)`, or whatever else says how much it matters.
pub fn worth(finding: &Finding, report: &Report) -> Option<String> {
    if report.verdict.status == Status::Hung && finding.saving_ns.is_some() {
        return None;
    }
    let of_window = |part: i64| percent(share(part, report.run_ns()).min(1.0));
    if let Some((cause, saving)) = finding.covered_by.as_ref().zip(finding.saving_ns) {
        return Some(format!("saves about {}, and nothing once {cause} is fixed", report.per_step(saving)));
    }
    Some(match (finding.saving_ns, finding.saving_range_ns, &finding.masked_by) {
        (_, _, Some(mask)) => {
            let other = if mask.rule == finding.rule { "the other " } else { "" };
            format!(
                "saves about {} ({}) once {other}{} is fixed",
                report.per_step(mask.adds_ns),
                of_window(mask.adds_ns),
                mask.rule
            )
        }
        (_, Some([low, high]), _) => {
            let low = time(low / report.window_steps().map_or(1, |steps| steps.count as i64));
            format!("saves {low} to {} (up to {})", report.per_step(high), of_window(high))
        }
        (Some(saving), ..) => format!(
            "saves {} {} ({})",
            if finding.saving_is_lower_bound { "at least" } else { "about" },
            report.per_step(saving),
            of_window(saving)
        ),
        _ if finding.since_ns.is_some() => format!("stuck for {}", time(finding.held_ns?)),
        _ => format!("held for {} ({})", time(finding.held_ns?), of_window(finding.held_ns?)),
    })
}

/// `6 times a step` for what every step has, else `12 times`.
fn how_often(finding: &Finding, report: &Report) -> String {
    let steps = report.window_steps().filter(|_| finding.role == Role::Slowdown);
    match steps.map(|steps| finding.count as f64 / steps.count as f64) {
        Some(each) if each >= 1.5 => format!("{} times a step", number(each.round() as u64)),
        Some(0.9..) if finding.count > 1 => "once a step".to_owned(),
        _ if finding.count == 1 => "once".to_owned(),
        _ => format!("{} times", number(finding.count)),
    }
}

pub fn place(finding: &Finding, report: &Report) -> String {
    let site = &finding.site;
    let mut parts = vec![match &site.function {
        Some(function) if site.source.is_some() => format!("{} in {function}", site.label),
        _ if site.kind == SiteKind::Range => format!("in {}", site.label),
        _ => site.label.clone(),
    }];
    if let Some(caller) = site.stack.get(1) {
        parts[0] += &format!(", from {}", caller.split(" in ").next().unwrap_or(caller));
    }
    parts.extend(site.operation.clone());
    parts.extend(site.neighbours.clone().filter(|neighbours| *neighbours != site.label));
    parts.extend((!site.others.is_empty()).then(|| format!("also {}", unstall_analysis::units::list(&site.others))));
    parts.retain(|part| !part.is_empty());
    if !parts.is_empty() && finding.count > 1 {
        parts.push(how_often(finding, report));
    }
    parts.extend(
        finding
            .blocked_ns
            .filter(|&blocked| blocked > 0)
            .map(|blocked| format!("{} blocked", report.per_step(blocked))),
    );
    parts.join(" · ")
}

/// The label of the paragraph that is a source line.
pub const CODE: &str = "code";

/// A finding's labelled paragraphs, without the empty ones.
pub fn paragraphs(finding: &Finding, report: &Report) -> Vec<(&'static str, Vec<String>)> {
    let (mut why, mut assumes) = (finding.evidence.clone(), finding.assumes.clone());
    if finding.confidence < Confidence::High {
        let last = if assumes.is_empty() { &mut why } else { &mut assumes };
        last.push(format!("confidence: {}", finding.confidence.name()));
    }
    let all = [
        ("where", vec![place(finding, report)]),
        (CODE, finding.site.text.iter().cloned().collect()),
        ("waiting", finding.waiting.iter().cloned().collect()),
        ("why", why),
        ("fix", vec![finding.fix.clone()]),
        (
            "or",
            finding
                .alternatives
                .iter()
                .map(|way| format!("{} (saves {})", way.fix, report.per_step(way.saving_ns)))
                .collect(),
        ),
        ("if not", finding.otherwise.iter().cloned().collect()),
        ("assumes", assumes),
    ];
    all.into_iter().filter(|(_, lines)| lines.iter().any(|line| !line.is_empty())).collect()
}

/// A hang in short: what hangs, what waits for it, and what to try first.
pub fn hang_lines(finding: &Finding) -> Option<[(&'static str, String); 3]> {
    let is_placed = matches!(finding.site.kind, SiteKind::Line | SiteKind::Function | SiteKind::Range);
    let site = Some(&finding.site.label).filter(|&label| is_placed && !finding.title.contains(label));
    let what = format!("{}{}", finding.title, site.map_or(String::new(), |site| format!(", in {site}")));
    let waiting = finding.waiting.clone().unwrap_or_else(|| "nothing that this trace shows".to_owned());
    (finding.role == Role::Hang && finding.severity == Severity::Error)
        .then(|| [("hangs", what), ("waiting", waiting), ("try first", finding.fix.clone())])
}

/// Whether a finding is shown in full. A note about a wait only takes a line. Beside a hang, lost records are its effect.
pub fn is_detailed(finding: &Finding, report: &Report) -> bool {
    match (finding.role, finding.severity) {
        (Role::Capture, _) => report.verdict.status != Status::Hung,
        (Role::HostTime, Severity::Note) => {
            report.verdict.status == Status::HostBound || report.alarms().next().is_none()
        }
        (_, severity) => severity != Severity::Note,
    }
}

pub fn brief_note(finding: &Finding, report: &Report) -> String {
    let times = if finding.saving_ns.is_some() { format!(", {}", how_often(finding, report)) } else { String::new() };
    let site = match finding.site.kind {
        SiteKind::Unknown | SiteKind::Thread => String::new(),
        _ => format!(" ({})", finding.site.label),
    };
    let times = times + &finding.accepted.as_ref().map_or(String::new(), |reason| format!("; accepted: {reason}"));
    format!(
        "{}{site}{times}{}",
        finding.title,
        worth(finding, report).map_or(String::new(), |worth| format!("; {worth}"))
    )
}

pub fn fidelity(replay: Replay) -> String {
    if replay.is_faithful() {
        format!("Replay matches the recording within {:.1}%.", (1000.0 * replay.error()).ceil().max(1.0) / 10.0)
    } else {
        format!("Replay misses the recording by {}, so take the savings as rough.", percent(replay.error()))
    }
}

/// A clause with a capital and a full stop.
pub fn sentence(clause: &str) -> String {
    let mut letters = clause.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).chain(['.']).collect()
}
