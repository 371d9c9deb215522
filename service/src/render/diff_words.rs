//! The phrases about a comparison that every format shares.

use unstall_analysis::Report;
use unstall_analysis::report::{PortionKind, Severity};
use unstall_analysis::units::{counted, number, percent, share, time};
use unstall_analysis::views::diff::{Brief, Changed, Diff, Part, Side};

const SHOWN_PARTS: usize = 8;

/// A time over one run's window as that of a step, if the runs are compared by their steps.
fn each(side: &Side, total: i64) -> String {
    time(side.spread.as_ref().map_or(total, |spread| total / spread.steps.max(1) as i64))
}

fn unit(diff: &Diff) -> &'static str {
    if diff.before.step_ns.is_some() { " a step" } else { "" }
}

pub fn gain(diff: &Diff) -> String {
    let Some(gain) = diff.measured_gain_ns else {
        let [before, after] = [&diff.before, &diff.after].map(|side| side.status.name());
        return format!(
            "The runs cannot be timed against each other. Their verdicts: {before} before, and {after} after."
        );
    };
    let (way, part) = (if gain >= 0 { "faster" } else { "slower" }, percent(share(gain.abs(), diff.before.window_ns)));
    let predicted = diff
        .predicted_gain_ns
        .map_or(String::new(), |predicted| format!("; predicted {} faster", each(&diff.before, predicted)));
    let [before, after] = [&diff.before, &diff.after].map(|side| time(side.step_ns.unwrap_or(side.window_ns)));
    let change = format!("{} {way} ({part})", each(&diff.before, gain.abs()));
    match () {
        () if gain == 0 => format!("{before} → {after}{}: no change.", unit(diff)),
        () if diff.is_noise => format!(
            "{before} → {after}{}: {change}, which is within the noise of {}{predicted}.",
            unit(diff),
            each(&diff.before, diff.noise_ns)
        ),
        () => format!("{before} → {after}{}: measured {change}{predicted}.", unit(diff)),
    }
}

/// What `run --against` leads with.
pub fn answer(diff: &Diff) -> Vec<String> {
    let [before, after] = [&diff.before, &diff.after].map(|side| time(side.step_ns.unwrap_or(side.window_ns)));
    let times = format!("{before} → {after}{}", unit(diff));
    let part = |ns: i64| {
        format!("{}{} ({})", each(&diff.before, ns.abs()), unit(diff), percent(share(ns.abs(), diff.before.window_ns)))
    };
    let measured = match (diff.measured_gain_ns, &diff.work_changed) {
        (None, work) => {
            format!("{}{}", gain(diff), work.as_ref().map_or(String::new(), |how| format!(" The work changed: {how}.")))
        }
        (_, Some(how)) => {
            format!("The work changed: {how}. The time is {times}, which counts only if the results are the same.")
        }
        (Some(0), _) => format!("No change was measured: {times}."),
        (Some(_), _) if diff.is_noise => {
            format!("No change beyond the noise of {} was measured: {times}.", each(&diff.before, diff.noise_ns))
        }
        (Some(gain), _) => {
            let noise = match diff.noise_ns {
                0 => "Without steps, the noise is not known".to_owned(),
                noise => format!("That is more than the noise of {}", each(&diff.before, noise)),
            };
            format!("It was measured {} {}: {times}. {noise}.", part(gain), if gain > 0 { "faster" } else { "slower" })
        }
    };
    // A fix that does something less often leaves a smaller finding.
    let shrunk =
        diff.changed.iter().filter(|pair| 2 * size(&diff.after, &pair.after) < size(&diff.before, &pair.before));
    let shrunk: Vec<&Brief> = shrunk.map(|pair| &pair.before).collect();
    let rules: Vec<String> = diff.gone.iter().chain(shrunk.iter().copied()).map(|brief| brief.rule.clone()).collect();
    let predicted = match diff.predicted_gain_ns.into_iter().chain(shrunk.iter().map(|brief| brief.worth_ns())).max() {
        Some(gain) => {
            format!("A gain of {} was predicted for fixing {}.", part(gain), unstall_analysis::units::list(&rules))
        }
        None => "No gain was predicted, as no warning has gone.".to_owned(),
    };
    diff.caveats.iter().cloned().chain([measured, predicted]).collect()
}

pub fn next(report: &Report) -> String {
    report.alarms().next().map_or("No warning is left to fix.".to_owned(), |first| {
        let worth = super::words::worth(first, report).map_or(String::new(), |worth| format!(" ({worth})"));
        format!("Fix next: {}{worth}.", first.title)
    })
}

/// What a fix saves in a step, or in a run without steps.
fn size(side: &Side, brief: &Brief) -> i64 {
    brief.worth_ns() / side.spread.as_ref().map_or(1, |spread| spread.steps.max(1) as i64)
}

pub fn spread(diff: &Diff) -> Option<String> {
    let of = |side: &Side| {
        side.spread.as_ref().map(|spread| {
            format!("{} to {} ({})", time(spread.p10_ns), time(spread.p90_ns), counted(spread.steps as usize, "step"))
        })
    };
    let steps = of(&diff.before)
        .zip(of(&diff.after))
        .map(|(before, after)| format!("As recorded, four in five steps took {before} before, and {after} after."));
    let runs = (diff.baselines > 1).then(|| {
        format!("Before is the median of {} runs; the noise is {}.", diff.baselines, each(&diff.before, diff.noise_ns))
    });
    let work = diff.work_changed.as_ref().map(|how| format!("The work changed: {how}."));
    steps.into_iter().chain(runs).chain(work).reduce(|steps, runs| format!("{steps} {runs}"))
}

pub fn gate(diff: &Diff) -> Option<String> {
    let gate = diff.gate.as_ref()?;
    let limits = gate
        .fail_over
        .map(|limit| format!("at most {} slower", percent(limit)))
        .into_iter()
        .chain(gate.fail_on_new_warning.then(|| "no new warning".to_owned()));
    let limits = limits.collect::<Vec<_>>().join(", and ");
    Some(if gate.passed {
        format!("Gate passed ({limits}).")
    } else {
        format!("Gate failed ({limits}): {}.", gate.reasons.join("; "))
    })
}

pub fn parts_heading(diff: &Diff) -> String {
    format!("What changed{}", if diff.before.step_ns.is_some() { " in a step" } else { "" })
}

fn what(part: &Part) -> String {
    let (named, rest) = match part.kind {
        PortionKind::Kernel => ("kernel ", "other kernels"),
        PortionKind::Copy => ("", "other copies"),
        PortionKind::Wait => ("waits in ", "other waits"),
        PortionKind::Call => ("calls to ", "other calls"),
        PortionKind::Host if ["before ", "between ", "in "].iter().any(|word| part.name.starts_with(word)) => {
            ("host code ", "")
        }
        PortionKind::Host => ("host code in ", "other host code"),
        _ => ("", "gaps between queued work"),
    };
    let site = if part.site.is_empty() || part.name.ends_with(&part.site) {
        String::new()
    } else {
        format!(" ({})", part.site)
    };
    if part.name.is_empty() { rest.to_owned() } else { format!("{named}{}{site}", part.name) }
}

/// The change, what it is of, and the times before and after. The rows add up to the whole change.
pub fn parts(diff: &Diff) -> Vec<[String; 4]> {
    let total = diff.measured_gain_ns.filter(|_| !diff.is_noise).unwrap_or(0).abs();
    let matters = |part: &&Part| 50 * part.change_ns().abs() >= total.max(diff.before.window_ns / 4) && total > 0;
    let (shown, rest) = diff.parts.split_at(diff.parts.iter().take(SHOWN_PARTS).take_while(matters).count());
    let signed = |change: i64| format!("{}{}", if change < 0 { "−" } else { "+" }, each(&diff.before, change.abs()));
    let row = |part: &Part| {
        [signed(part.change_ns()), what(part), each(&diff.before, part.before_ns), each(&diff.before, part.after_ns)]
    };
    let rest = Some(rest.iter().map(Part::change_ns).sum()).filter(|&change| change != 0 && !shown.is_empty());
    shown
        .iter()
        .map(row)
        .chain(rest.map(|change| [signed(change), "all else".to_owned(), String::new(), String::new()]))
        .collect()
}

fn worth(side: &Side, brief: &Brief, diff: &Diff) -> String {
    let (saving, mask) = brief
        .masked_by
        .as_ref()
        .map_or((brief.saving_ns, String::new()), |mask| (Some(mask.adds_ns), format!(" once {} is fixed", mask.rule)));
    let times = if brief.count == 1 { "once".to_owned() } else { format!("{} times", number(brief.count)) };
    times + &saving.map_or(String::new(), |saving| format!(", worth {}{}{mask}", each(side, saving), unit(diff)))
}

pub fn tag(brief: &Brief) -> String {
    format!("{}[{}]", brief.severity.name(), brief.rule)
}

/// Each change of a finding: what happened to it, its tag, and the rest. Errors come first, then the largest change.
pub fn finding_changes(diff: &Diff) -> Vec<(&'static str, String, String)> {
    let line = |what: &'static str, side: &Side, brief: &Brief, change: i64, was: String| {
        let site = if brief.site.is_empty() { String::new() } else { format!(" ({})", brief.site) };
        let order = (what == "same", brief.severity != Severity::Error, -change.abs());
        (order, (what, tag(brief), format!("{}{site}, {}{was}", brief.title, worth(side, brief, diff))))
    };
    let plain =
        [("new", &diff.after, &diff.new), ("gone", &diff.before, &diff.gone), ("same", &diff.after, &diff.unchanged)];
    let mut lines: Vec<_> = plain
        .into_iter()
        .flat_map(|(what, side, briefs)| {
            briefs.iter().map(move |brief| line(what, side, brief, size(side, brief), String::new()))
        })
        .collect();
    lines.extend(diff.changed.iter().map(|Changed { before, after }| {
        let severity =
            if before.severity == after.severity { String::new() } else { format!("a {}, ", before.severity.name()) };
        let was = format!("; was {severity}{}", worth(&diff.before, before, diff));
        line("changed", &diff.after, after, size(&diff.after, after) - size(&diff.before, before), was)
    }));
    lines.sort_by_key(|(order, _)| *order);
    lines.into_iter().map(|(_, line)| line).collect()
}
