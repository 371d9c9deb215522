//! The index of a batch, which is a job view when its traces are the ranks of one run.

use anyhow::Result;
use maud::{Markup, html};
use unstall_analysis::report::Ranks;
use unstall_analysis::units::{percent, share};
use unstall_analysis::views::job::{Job, Member};

use super::{page, tables};
use crate::render::canvas::svg;
use crate::render::charts::{WIDTH, meetings, ranks};
use crate::render::job_words;

pub(super) fn lanes(ranks: &Ranks) -> Result<Markup> {
    Ok(html! {
        h2 #ranks { "Ranks against time" }
        @if (ranks.lanes.len() as u64) < ranks.count { p.faint { (ranks.lanes.len()) " of " (ranks.count) " ranks are drawn." } }
        (svg((WIDTH, meetings::height(ranks)), "Each rank's waiting and transfer", |canvas| meetings::draw(canvas, ranks))?)
    })
}

/// A member's first rule and its saving. By itself a rank that only waits seems to have much to save, so where the
/// collectives are matched, both are the job's.
fn first_finding(job: &Job, place: usize) -> (&str, i64) {
    let member = &job.members[place];
    if job.ranks.is_none() {
        return (member.first_rule.as_deref().unwrap_or_default(), member.combined_saving_ns);
    }
    let first = job.findings.iter().find(|shared| shared.members.binary_search(&place).is_ok());
    first.map_or(("", 0), |shared| (&shared.rule, shared.job_saving_ns.or(shared.largest_saving_ns).unwrap_or(0)))
}

/// `problems` are the inputs without a report, each with the cause. `link` gives the address of a member's report.
pub fn job(job: &Job, problems: &[(String, String)], link: fn(&Member) -> String) -> Result<String> {
    let highlights = job_words::highlights(job);
    let rows = html! {
        @for (place, member) in job.members.iter().enumerate() {
            @let (rule, saving) = first_finding(job, place);
            tr {
                td.name { a href=(link(member)) { (member.name) } }
                td { (member.status.name()) }
                td { (rule) }
                (tables::time_cell(member.window_ns))
                td.number data-value=(share(member.busy_ns, member.window_ns)) { (percent(share(member.busy_ns, member.window_ns))) }
                (tables::time_cell(saving))
                @if job.is_ranked { (tables::time_cell(member.collective_ns)) td.number data-value=[member.rank] { (member.rank.unwrap_or(0)) } }
            }
        }
    };
    let headers = ["Trace", "Status", "First finding", "Window", "GPU busy", "Fixes save", "In collectives", "Rank"];
    let body = html! {
        header {
            h1 { (highlights[0]) }
            @for line in &highlights[1..] { p { (line) } }
        }
        @if !problems.is_empty() {
            section.finding.error {
                h2 { "No report" }
                ul { @for (name, cause) in problems { li { b { (name) } ": " (cause) } } }
            }
        }
        @if let Some(together) = &job.ranks { (lanes(together)?) }
        @if job.is_ranked && job.ranks.is_none() {
            h2 { "Rank by rank" }
            (svg((WIDTH, ranks::HEIGHT), "Each rank's time working, in collectives and idle", |canvas| ranks::draw(canvas, job, link))?)
        }
        @for shared in &job.findings {
            section class={ "finding " (shared.severity.name()) } {
                h2 {
                    span class={ "badge " (shared.severity.name()) } { (shared.severity.name()) } " " (shared.title)
                    @if let Some(worth) = job_words::worth(job, shared) { span.worth { (worth) } }
                }
                dl {
                    dt { "in" } dd { a href=(link(&job.members[shared.members[0]])) { (job_words::members(job, &shared.members)) } }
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
