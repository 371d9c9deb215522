//! The index of a batch, which is a job view when its traces are the ranks of one run.

use anyhow::Result;
use maud::{Markup, html};
use unstall_analysis::job::{Job, Member, Shared};
use unstall_analysis::report::{Ranks, Status};
use unstall_analysis::units::{percent, share};

use super::prose::prose;
use super::{page, tables};
use crate::render::canvas::figure;
use crate::render::charts::{meetings, ranks};
use crate::render::job_words;

/// A finding names so many of its members.
const NAMED: usize = 8;

/// Gives the address of a member's report.
type Link<'a> = &'a dyn Fn(&Member) -> String;

fn member_link(job: &Job, place: usize, link: Link) -> Markup {
    html! { a href=(link(&job.members[place])) { (job_words::members(job, &[place])) } }
}

/// For the top of a member's own page. `index` is the address of the page of all.
pub fn part_in_job(job: &Job, place: usize, index: &str, link: Link) -> Markup {
    html! {
        a href=(index) { @if job.ranks.is_some() { "The whole job" } @else { "All traces of this batch" } }
        @if let Some((part, culprit)) = job_words::part(job, place) {
            p.part { (prose(&part)) @if let Some(culprit) = culprit { " Open " (member_link(job, culprit, link)) "." } }
        }
    }
}

fn finding(job: &Job, shared: &Shared, link: Link) -> Markup {
    let severity = shared.severity.name();
    html! {
        section class={ "finding " (severity) } {
            h2.titled {
                span { span class={ "badge " (severity) } { (severity) } " " (prose(&shared.title)) }
                @if let Some(worth) = job_words::worth(job, shared) { " " span.worth.gain { (worth) } }
            }
            dl {
                dt { "in" }
                dd {
                    @for (at, &place) in shared.members.iter().take(NAMED).enumerate() { @if at > 0 { ", " } (member_link(job, place, link)) }
                    @if shared.members.len() > NAMED { ", and " (job_words::members(job, &shared.members[NAMED..])) }
                }
                dt { "rule" } dd { code { (shared.rule) } }
                @if !shared.site.is_empty() { dt { "where" } dd { (prose(&shared.site)) } }
                dt { "fix" } dd { (prose(&shared.fix)) }
            }
        }
    }
}

pub(super) fn lanes(ranks: &Ranks) -> Result<Markup> {
    Ok(html! {
        h2 #ranks { "Ranks against time" }
        @if (ranks.lanes.len() as u64) < ranks.count { p.faint { (ranks.lanes.len()) " of " (ranks.count) " ranks are drawn." } }
        (figure("Each rank's waiting and transfer", |canvas, frame| meetings::draw(canvas, frame, ranks))?)
    })
}

/// By itself a rank that only waits seems to have much to save, so where the collectives are matched, it is the job's.
fn saving(job: &Job, place: usize) -> i64 {
    let first = job.findings.iter().find(|shared| shared.members.binary_search(&place).is_ok());
    let of_job = first.and_then(|shared| shared.job_saving_ns.or(shared.largest_saving_ns)).unwrap_or(0);
    if job.ranks.is_none() { job.members[place].combined_saving_ns } else { of_job }
}

/// `problems` are the inputs without a report, each with the cause.
pub fn job(job: &Job, problems: &[(String, String)], link: Link) -> Result<String> {
    let (highlights, order) = (job_words::highlights(job), job.worst_first());
    let worst = order.first().map(|&first| job.members[first].status).filter(|_| !job.is_ranked);
    let statuses = worst.or_else(|| job.members.iter().map(|member| member.status).min()).into_iter();
    let status = statuses.chain(problems.first().map(|_| Status::CannotTell)).min().unwrap_or(Status::CannotTell);
    let rows = html! {
        @for (place, member) in order.iter().map(|&place| (place, &job.members[place])) {
            tr {
                td.name { a href=(link(member)) { (member.name) } }
                td { (tables::status_badge(member.status)) }
                td.rule { code { (member.first_rule.as_deref().unwrap_or_default()) } }
                (tables::time_cell(member.window_ns))
                td.number data-value=(share(member.busy_ns, member.window_ns)) { (percent(share(member.busy_ns, member.window_ns))) }
                (tables::time_cell(saving(job, place)))
                @if job.is_ranked { (tables::time_cell(member.collective_ns)) td.number data-value=[member.rank] { (member.rank.unwrap_or(0)) } }
            }
        }
    };
    let headers = ["Trace", "Status", "First finding", "Window", "GPU busy", "Fixes save", "In collectives", "Rank"];
    let table = html! { h2 { "Reports" } (tables::sortable(&headers[..if job.is_ranked { 8 } else { 6 }], 3, &rows)) };
    let findings = html! { @for shared in &job.findings { (finding(job, shared, link)) } };
    let body = html! {
        header class={ "verdict " (status.name()) } {
            h1 { (prose(&highlights[0])) }
            @for line in &highlights[1..] { p { (prose(line)) } }
            @if let Some(&first) = order.first().filter(|_| status != Status::Healthy) { p { "Open " (member_link(job, first, link)) "." } }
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
            (figure("Each rank's time working, in collectives and idle", |canvas, frame| ranks::draw(canvas, frame, job, link))?)
        }
        // A job's findings are its answer, and a batch's are a long list.
        @if job.is_ranked { (findings) (table) } @else { (table) (findings) }
    };
    Ok(page(if job.is_ranked { "Job" } else { "Batch" }, &body))
}
