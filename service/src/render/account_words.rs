//! "Where a step goes": the account in a few lines.

use unstall_analysis::Report;
use unstall_analysis::report::{Cause, Portion, Status};
use unstall_analysis::units::{clip, time};

const MOST_LINES: usize = 4;

pub struct Line {
    /// In the whole window.
    pub time_ns: i64,
    pub what: &'static str,
    pub detail: String,
    pub rule: Option<String>,
    /// The largest part of it, if the GPU idles in it.
    pub portion: Option<Portion>,
}

pub fn heading(report: &Report) -> &'static str {
    if report.window_steps().is_some() { "Where a step goes" } else { "Where the time goes" }
}

/// A time of the window, as that of a step.
pub fn each(report: &Report, ns: i64) -> String {
    time(ns / report.window_steps().map_or(1, |steps| steps.count as i64))
}

/// By phase where there are several, and else its largest kernel or copy.
fn work(report: &Report) -> String {
    let mut phases: Vec<_> = report.parts.iter().flat_map(|parts| &parts.phases).filter(|row| row.gpu_ns > 0).collect();
    phases.sort_by_key(|row| -row.gpu_ns);
    let named: Vec<(&str, i64)> = match phases.len() {
        2.. => phases.iter().map(|row| (row.name.as_str(), row.gpu_ns)).collect(),
        _ => report
            .account
            .iter()
            .filter(|row| !row.is_idle() && !row.name.is_empty() && 50 * row.time_ns >= report.run_ns())
            .take(2)
            .map(|row| (row.name.as_str(), row.time_ns))
            .collect(),
    };
    named.iter().map(|&(name, ns)| format!("{} {}", clip(name, 28), each(report, ns))).collect::<Vec<_>>().join(", ")
}

/// Host code goes by its place, and other idle time by its cause and rule.
fn idle(report: &Report) -> Vec<Line> {
    let account = report.run_account();
    let mut lines: Vec<(&Portion, Line)> = Vec::new();
    for portion in account.iter().filter(|portion| portion.is_idle()) {
        let is_same = |first: &Portion| (first.cause, &first.rule) == (portion.cause, &portion.rule);
        let is_place = portion.cause == Some(Cause::HostCode) && 50 * portion.time_ns >= report.run_ns();
        match lines
            .iter_mut()
            .find(|(first, line)| is_same(first) && (portion.cause != Some(Cause::HostCode) || line.detail.is_empty()))
        {
            Some((_, line)) if !is_place => line.time_ns += portion.time_ns,
            _ => {
                let is_named = is_place
                    || matches!(
                        portion.cause,
                        Some(Cause::FirstUse | Cause::Allocating | Cause::OtherCall | Cause::Returning)
                    );
                let (what, detail) = (
                    portion.cause.map_or("idle", |cause| cause.words().0),
                    if is_named { portion.label() } else { String::new() },
                );
                lines.push((
                    portion,
                    Line {
                        time_ns: portion.time_ns,
                        what,
                        detail,
                        rule: portion.rule.clone(),
                        portion: Some(portion.clone()),
                    },
                ));
            }
        }
    }
    lines.into_iter().map(|(_, line)| line).collect()
}

/// They sum to the window, within a thousandth. There are none for a run that hung, or that has no GPU work.
pub fn lines(report: &Report) -> Vec<Line> {
    if report.replay.is_none() || report.account.is_empty() || report.verdict.status == Status::Hung {
        return Vec::new();
    }
    let mut lines = idle(report);
    lines.sort_by_key(|line| -line.time_ns);
    lines.retain(|line| 50 * line.time_ns >= report.run_ns());
    lines.truncate(MOST_LINES);
    let kinds: Vec<&str> = lines.iter().map(|line| line.what).collect();
    for line in lines.iter_mut().filter(|line| line.detail.is_empty()) {
        let is_a_part = |own: &Portion| own.cause == Some(Cause::HostCode) && own.time_ns < line.time_ns;
        if line.rule.is_none() && kinds.iter().filter(|&&what| what == line.what).count() > 1 {
            line.detail = "elsewhere".to_owned();
        } else if line.portion.as_ref().is_some_and(is_a_part) {
            line.detail = "in several places".to_owned();
        }
    }
    let rule = report
        .account
        .iter()
        .filter(|row| !row.is_idle() && 10 * row.time_ns >= report.gpu.busy_ns)
        .find_map(|row| row.rule.clone());
    lines.insert(0, Line { time_ns: report.gpu.busy_ns, what: "GPU work", detail: work(report), rule, portion: None });
    let rest = report.run_ns() - lines.iter().map(|line| line.time_ns).sum::<i64>();
    lines.extend((1000 * rest >= report.run_ns()).then(|| Line {
        time_ns: rest,
        what: "the rest",
        detail: String::new(),
        rule: None,
        portion: None,
    }));
    lines
}
