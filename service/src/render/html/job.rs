//! The index of a batch, which is a job view when its traces are the ranks of one run.

use anyhow::Result;
use maud::html;
use unstall_analysis::units::{percent, share, time};
use unstall_analysis::views::job::Job;

use super::{page, tables};
use crate::render::canvas::svg;
use crate::render::charts::{WIDTH, ranks};
use crate::render::words;

/// `problems` are the inputs without a report, each with the cause.
pub fn job(job: &Job, problems: &[(String, String)]) -> Result<String> {
    let highlights = words::job_highlights(job);
    let rows = html! {
        @for member in &job.members {
            tr {
                td.name { a href=(words::report_link(member)) { (member.name) } }
                td { (member.status.name()) }
                td { (member.first_rule.as_deref().unwrap_or_default()) }
                (tables::time_cell(member.window_ns))
                td.number data-value=(share(member.busy_ns, member.window_ns)) { (percent(share(member.busy_ns, member.window_ns))) }
                (tables::time_cell(member.combined_saving_ns))
                @if job.is_ranked { (tables::time_cell(member.collective_ns)) td.number data-value=[member.rank] { (member.rank.unwrap_or(0)) } }
            }
        }
    };
    let headers = ["Trace", "Status", "First finding", "Window", "GPU busy", "Fixes save", "In collectives", "Rank"];
    let body = html! {
        header {
            h1 { (highlights.get(1).unwrap_or(&highlights[0])) }
            @if highlights.len() > 1 { @for (_, line) in highlights.iter().enumerate().filter(|(at, _)| *at != 1) { p { (line) } } }
        }
        @if !problems.is_empty() {
            section.finding.error {
                h2 { "No report" }
                ul { @for (name, cause) in problems { li { b { (name) } ": " (cause) } } }
            }
        }
        @if job.is_ranked {
            h2 { "Rank by rank" }
            (svg((WIDTH, ranks::HEIGHT), "Each rank's time working, in collectives and idle", |canvas| ranks::draw(canvas, job))?)
        }
        @for shared in &job.findings {
            section class={ "finding " (shared.severity.name()) } {
                h2 {
                    span class={ "badge " (shared.severity.name()) } { (shared.severity.name()) } " " (shared.title)
                    @if let Some(saving) = shared.largest_saving_ns { span.worth { "saves up to " (time(saving)) } }
                }
                dl {
                    dt { "in" } dd { a href=(words::report_link(&job.members[shared.members[0]])) { (words::members(job, &shared.members)) } }
                    dt { "rule" } dd { code { (shared.rule) } }
                    @if !shared.site.is_empty() { dt { "where" } dd { (shared.site) } }
                    dt { "fix" } dd { (shared.fix) }
                }
            }
        }
        h2 { "Reports" }
        (tables::sortable(&headers[..if job.is_ranked { 8 } else { 6 }], 3, &rows))
    };
    Ok(page(if job.is_ranked { "Job" } else { "Batch" }, &body))
}
