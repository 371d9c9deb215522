//! One trace's report.

use std::borrow::Cow;

use anyhow::Result;
use maud::{Markup, html};
use unstall_analysis::Report;
use unstall_analysis::report::{Status, Steps};
use unstall_analysis::units::{counted, time};
use unstall_analysis::views::explorer::Explorer;

use super::findings::Findings;
use super::prose::prose;
use super::{account, page, tables, threads, timeline};
use crate::render::canvas::figure;
use crate::render::charts::{overview, steps};
use crate::render::words;

/// Under 3 MB, with room for what a job or a server adds.
const MOST_BYTES: usize = 2_950_000;

fn step_times(report: &Report, steps: &Steps) -> Result<Markup> {
    Ok(html! {
        h2 #steps { "Steps" }
        p.faint {
            (counted(steps.count as usize, "step")) " from step " (steps.first) ", found from "
            @if let Some(range) = &steps.range { "the range " code { (range) } } @else { "the order of the GPU's work" }
            ". The median is " (time(steps.median_ns)) "."
        }
        div.unscripted-only { (figure("The time of each step", |canvas, frame| steps::draw(canvas, frame, steps))?) }
        @if let Some((heading, slowest)) = words::slow_steps(report) {
            p { (heading) }
            ul { @for line in slowest { li { (prose(&line)) } } }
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
        (figure("GPU busy and SM fill over time", |canvas, frame| overview::usage(canvas, frame, report))?)
        h3 { "The whole window" }
        (figure("Activity of each thread and stream", |canvas, frame| overview::draw(canvas, frame, 0.0, report))?)
    })
}

fn totals(report: &Report) -> Markup {
    let (totals, what) = report.window_tables.as_ref().map_or((&report.tables, "whole trace"), |own| (own, "window"));
    html! {
        @if !totals.calls.is_empty() || !totals.kernels.is_empty() {
            h2 #totals { "Totals of the " (what) }
            (tables::totals("Kernels and graphs", &totals.kernels, None, true))
            (tables::totals("API calls", &totals.calls, None, false))
            (tables::totals("Copies and memsets", &totals.copies, None, false))
            (tables::totals("Ranges", &totals.ranges, Some(totals.in_ranges_ns), false))
        }
    }
}

/// All that follows the main findings.
fn background(findings: &Findings) -> Result<Markup> {
    let Findings { report, explorer } = findings;
    Ok(html! {
        (findings.folded()?)
        @if let Some(ranks) = &report.ranks { (super::job::lanes(ranks)?) p.faint { (prose(&ranks.headline)) } }
        @if !explorer.lanes.is_empty() { (timeline::section(explorer, report.trace.is_untimed)?) }
        @if let Some(steps) = &report.steps { (step_times(report, steps)?) }
        @if report.replay.is_some() { (time_spent(report)?) }
        (totals(report))
        @if !report.lacks.is_empty() {
            h2 #lacks { "What the capture lacks" }
            ul { @for lack in &report.lacks { li { (prose(&lack.what)) ". " span.faint { "To get it: " (prose(&lack.how)) "." } } } }
        }
    })
}

fn whole(report: &Report, explorer: &Explorer) -> Result<String> {
    let (trace, status, findings) = (&report.trace, report.verdict.status, Findings { report, explorer });
    let recorded = trace
        .utc_start_ns
        .map(|ns| chrono::DateTime::from_timestamp_nanos(ns).format("%Y-%m-%d %H:%M UTC").to_string());
    let body = html! {
        header class={ "verdict " (status.name()) } {
            p { (tables::status_badge(status)) " " b { (trace.name) } " · " (words::headline(report).join(" · ")) }
            h1 { (prose(&report.verdict.text)) }
            @if let Some(line) = words::left_out(report) { p.faint { (prose(&line)) } }
            @if report.window_tables.is_some() { p.faint { "Judged: " (report.window.label) "." } }
            @if let Some(replay) = report.replay.filter(|_| status != Status::Hung) { p.faint { (words::fidelity(replay)) } }
        }
        (account::section(report))
        (findings.open()?)
        (threads::section(report))
        @if status != Status::Hung { (background(&findings)?) } @else if !explorer.lanes.is_empty() {
            details #rest { summary { "The timeline, and what ran before the hang" } (background(&findings)?) }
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

/// Where long names make the page too large, the timeline gives up replayed steps, examples, and then its steps.
pub fn report(report: &Report, explorer: &Explorer) -> Result<String> {
    let mut explorer = Cow::Borrowed(explorer);
    loop {
        let page = whole(report, &explorer)?;
        match explorer.examples.len() {
            _ if page.len() <= MOST_BYTES => return Ok(page),
            _ if explorer.examples.iter().any(|example| example.fixed.len() > 1) => {
                explorer
                    .to_mut()
                    .examples
                    .iter_mut()
                    .for_each(|example| example.fixed.truncate(example.fixed.len().div_ceil(2)));
            }
            0 if explorer.to_mut().stretches.pop().is_none() => return Ok(page),
            examples => explorer.to_mut().examples.truncate(examples / 2),
        }
    }
}
