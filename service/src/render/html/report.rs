//! One trace's report.

use anyhow::Result;
use maud::{Markup, html};
use unstall_analysis::report::{Finding, Severity, Status, Steps};
use unstall_analysis::units::{counted, time};
use unstall_analysis::{Report, rules};

use super::{page, tables};
use crate::render::canvas::svg;
use crate::render::charts::{WIDTH, excerpt, overview, steps};
use crate::render::words;

/// Text in which backticks mark code, as in the rules' explanations.
fn with_code(text: &str) -> Markup {
    html! { @for (at, part) in text.split('`').enumerate() { @if at % 2 == 1 { code { (part) } } @else { (part) } } }
}

fn badge(finding: &Finding) -> Markup {
    html! { span class={ "badge " (finding.severity.name()) } { (finding.severity.name()) } }
}

fn finding_body(finding: &Finding, report: &Report) -> Result<Markup> {
    let chart = |cut| {
        svg((WIDTH, excerpt::height(cut)), &format!("Timeline of one occurrence: {}", finding.title), |canvas| {
            excerpt::draw(canvas, 0.0, finding, cut)
        })
    };
    Ok(html! {
        dl {
            @for (label, lines) in words::paragraphs(finding, report) {
                dt { (label) }
                dd {
                    @for line in lines { p { @if label == words::CODE { code { (line) } } @else { (line) } } }
                    @if label == "where" {
                        @if let Some(source) = finding.site.source.as_ref().filter(|source| **source != finding.site.label) { p.faint { (source) } }
                        @if let Some(path) = finding.site.nvtx.as_ref().filter(|path| **path != finding.site.label) { p.faint { "inside " (path) } }
                    }
                }
            }
        }
        @if let Some(cut) = &finding.excerpt { (chart(cut)?) }
        @if let Some(rule) = rules().iter().find(|rule| rule.id == finding.rule) {
            details.about {
                summary { "About " code { (rule.id) } }
                p { (with_code(rule.explanation)) }
                p { b { "Fix. " } (with_code(rule.fix)) }
                p { b { "Ignore it when: " } (with_code(rule.ignore_when)) }
            }
        }
    })
}

fn findings(report: &Report) -> Result<Markup> {
    let worth = |finding: &Finding| words::worth(finding, report).unwrap_or_default();
    let numbered = || (1..).zip(&report.findings);
    Ok(html! {
        @if report.alarms().count() > 1 {
            h2 { "Fixes, by what they are worth" }
            ol.ranked {
                @for (number, finding) in numbered().filter(|(_, finding)| finding.severity != Severity::Note) {
                    li { a href={ "#finding-" (number) } { (finding.title) } " " span.faint { (finding.site.label) } span.worth { (worth(finding)) } }
                }
            }
        }
        @for (number, finding) in numbered().filter(|(_, finding)| words::is_detailed(finding, report)) {
            section class={ "finding " (finding.severity.name()) } id={ "finding-" (number) } {
                h2 { (badge(finding)) " " (number) ". " (finding.title) span.worth { (worth(finding)) } }
                (finding_body(finding, report)?)
            }
        }
        @if report.findings.iter().any(|finding| !words::is_detailed(finding, report)) {
            h2 { "Notes" }
            @for (number, finding) in numbered().filter(|(_, finding)| !words::is_detailed(finding, report)) {
                details.finding id={ "finding-" (number) } {
                    summary { code { (finding.rule) } " " (words::brief_note(finding, report)) }
                    (finding_body(finding, report)?)
                }
            }
        }
    })
}

fn step_times(report: &Report, steps: &Steps) -> Result<Markup> {
    Ok(html! {
        h2 #steps { "Steps" }
        p.faint {
            (counted(steps.count as usize, "step")) " from step " (steps.first) ", found from "
            @if let Some(range) = &steps.range { "the range " code { (range) } } @else { "the order of the GPU's work" }
            ". The median is " (time(steps.median_ns)) "."
        }
        (svg((WIDTH, steps::HEIGHT), "The time of each step", |canvas| steps::draw(canvas, steps))?)
        @if let Some((heading, slowest)) = words::slow_steps(report) {
            p { (heading) }
            ul { @for line in slowest { li { (line) } } }
        }
    })
}

fn time_spent(report: &Report) -> Result<Markup> {
    let window = report.window_ns();
    Ok(html! {
        h2 #time { "Where the time went" }
        p.faint {
            "The window is " (report.window.label) ": " (time(window)) ", starting at " (time(report.window.from_ns)) "."
            @if report.verdict.status == Status::Hung { " A kernel that never ends has no row, so the hang is not in these figures." }
        }
        div.columns {
            div { h3 { "GPU busy and idle" } (tables::shares(&report.breakdown, window, true)) }
            div { h3 { "Critical path" } (tables::shares(&report.critical_path, window, false)) }
        }
        @if let Some(parts) = &report.parts {
            @let steps = report.window_steps().map(|steps| steps.count);
            (tables::parts("Phase", &parts.phases, steps, true))
            (tables::parts("Operator", &parts.operators, steps, false))
            (tables::parts("Module", &parts.modules, steps, false))
        }
        h3 { "GPU busy against SM fill" }
        (svg((WIDTH, overview::USAGE_HEIGHT), "GPU busy and SM fill over time", |canvas| overview::usage(canvas, report))?)
        h3 { "The whole window" }
        (svg((WIDTH, overview::height(report)), "Activity of each thread and stream", |canvas| overview::draw(canvas, 0.0, report))?)
    })
}

pub fn report(report: &Report) -> Result<String> {
    let (trace, totals) = (&report.trace, &report.tables);
    let recorded = trace
        .utc_start_ns
        .map(|ns| chrono::DateTime::from_timestamp_nanos(ns).format("%Y-%m-%d %H:%M UTC").to_string());
    let body = html! {
        header {
            p.faint { b { (trace.name) } " · " (words::headline(report).join(" · ")) }
            h1 class=(report.verdict.status.name()) { (report.verdict.text) }
            @if let Some(line) = words::left_out(report) { p.faint { (line) } }
            @if let Some(replay) = report.replay.filter(|_| report.verdict.status != Status::Hung) { p.faint { (words::fidelity(replay)) } }
        }
        (findings(report)?)
        @if let Some(ranks) = &report.ranks { (super::job::lanes(ranks)?) p.faint { (ranks.headline) } }
        @if let Some(steps) = &report.steps { (step_times(report, steps)?) }
        @if report.replay.is_some() { (time_spent(report)?) }
        @if !totals.calls.is_empty() || !totals.kernels.is_empty() {
            h2 #totals { "Totals of the whole trace" }
            (tables::totals("Kernels and graphs", &totals.kernels, true))
            (tables::totals("API calls", &totals.calls, false))
            (tables::totals("Copies and memsets", &totals.copies, false))
            (tables::totals("Ranges", &totals.ranges, false))
        }
        @if !report.lacks.is_empty() {
            h2 #lacks { "What the capture lacks" }
            ul { @for lack in &report.lacks { li { (lack.what) ". " span.faint { "To get it: " (with_code(&lack.how)) "." } } } }
        }
        footer.faint {
            "Made by unstall " (report.unstall_version)
            @if let Some(exporter) = &trace.exporter { ", from an export of Nsight Systems " (exporter) }
            @if let Some(recorded) = recorded { ", recorded " (recorded) }
            "."
        }
    };
    Ok(page(&trace.name, &body))
}
