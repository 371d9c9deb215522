//! Sortable tables, and shares as bars.

use maud::{Markup, html};
use unstall_analysis::report::{PartRow, Share, ShareGroup, Status, TableRow};
use unstall_analysis::units::{bytes, number, percent, share, shorten, time};
use unstall_analysis::views::explorer::bar_name;

/// Headers that sort their column. The first `texts` columns hold text, and the others numbers.
pub(super) fn sortable(headers: &[&str], texts: usize, rows: &Markup) -> Markup {
    html! {
        div.scroll tabindex="0" {
            table.sortable {
                thead { tr { @for (at, header) in headers.iter().enumerate() { th.number[at >= texts] scope="col" { button type="button" { (header) } } } } }
                tbody { (rows) }
            }
        }
    }
}

pub(super) fn time_cell(ns: i64) -> Markup {
    html! { td.number data-value=(ns) title={ (ns) " ns" } { (time(ns)) } }
}

pub(super) fn status_badge(status: Status) -> Markup {
    html! { span class={ "badge " (status.name()) } { (status.name().replace('-', " ")) } }
}

/// Shares are of `whole`, or else of the rows' sum.
pub(super) fn totals(title: &str, rows: &[TableRow], whole: Option<i64>, is_open: bool) -> Markup {
    let has_bytes = rows.iter().any(|row| row.bytes > 0);
    let all = whole.unwrap_or_else(|| rows.iter().fold(0i64, |sum, row| sum.saturating_add(row.total_ns)));
    let body = html! {
        @for row in rows {
            @let short = shorten(row.label.as_ref().filter(|_| row.name.len() > 70).unwrap_or(&row.name), 70);
            tr {
                td.name data-bar=(bar_name(row.label.as_ref().unwrap_or(&row.name))) {
                    a.locate.scripted-only href="#timeline" aria-label={ "Show " (short) " on the timeline" } { "show" }
                    @if short.len() + 5 < row.name.len() { details { summary { code { (short) } } code { (row.name) } } } @else { code { (short) } }
                }
                td.number data-value=(row.count) { (number(row.count)) }
                (time_cell(row.total_ns))
                td.number data-value=(row.total_ns) { (percent(share(row.total_ns, all))) }
                (time_cell(row.total_ns / row.count.max(1) as i64))
                (time_cell(row.min_ns))
                (time_cell(row.max_ns))
                @if has_bytes { td.number data-value=(row.bytes) { (bytes(row.bytes)) } }
            }
        }
    };
    let headers = ["Name", "Count", "Total", "Share", "Mean", "Least", "Most", "Bytes"];
    html! {
        @if !rows.is_empty() {
            details.totals open[is_open] {
                summary { h3 { (title) } " " span.faint { (number(rows.iter().map(|row| row.count).sum())) " in " (time(all)) } }
                (sortable(&headers[..7 + usize::from(has_bytes)], 1, &body))
            }
        }
    }
}

/// GPU and host time, for each step if the window has `steps` of them.
pub(super) fn parts(noun: &str, rows: &[PartRow], steps: Option<u64>, is_open: bool) -> Markup {
    let each = |ns: i64| time_cell(ns / steps.unwrap_or(1).max(1) as i64);
    let body =
        html! { @for row in rows { tr { td.name { code { (row.name) } } (each(row.gpu_ns)) (each(row.host_ns)) } } };
    html! {
        @if !rows.is_empty() {
            details.totals open[is_open] {
                summary { h3 { "By " (noun.to_lowercase()) } " " span.faint { @if steps.is_some() { "for each step; " } "host time includes waits" } }
                div.few { (sortable(&[noun, "GPU time", "Host time"], 1, &body)) }
            }
        }
    }
}

pub(super) fn shares(shares: &[Share], whole: i64, prefixed: bool) -> Markup {
    html! {
        table.shares {
            @for each in shares {
                @let (class, prefix) = match each.group {
                    ShareGroup::Kernel => ("kernel", "busy: "),
                    ShareGroup::Copy => ("copy", "busy: "),
                    ShareGroup::Host => ("host", ""),
                    _ => ("idle", "idle: "),
                };
                tr {
                    th scope="row" { @if prefixed { span.faint { (prefix) } } (each.label) }
                    td.number { (time(each.time_ns)) }
                    td.number { (percent(share(each.time_ns, whole))) }
                    td.meter { div class=(class) style=(format!("width:{:.1}%", 100.0 * share(each.time_ns, whole))) {} }
                }
            }
        }
    }
}
