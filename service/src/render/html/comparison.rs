//! Two reports compared.

use maud::html;
use unstall_analysis::views::diff::Diff;

use super::page;
use super::prose::prose;
use crate::render::diff_words;

pub fn comparison(diff: &Diff) -> String {
    let (parts, changes) = (diff_words::parts(diff), diff_words::finding_changes(diff));
    let body = html! {
        header {
            p.faint { "Before: " b { (diff.before.name) } ". After: " b { (diff.after.name) } "." }
            @for line in &diff.caveats { p { b { (line) } } }
            h1 { (diff_words::gain(diff)) }
            @if let Some(line) = diff_words::spread(diff) { p.faint { (line) } }
        }
        @if !parts.is_empty() {
            h2 { (diff_words::parts_heading(diff)) }
            div.scroll tabindex="0" { table {
                thead { tr { th { "Part" } th.number { "Change" } th.number { "Before" } th.number { "After" } } }
                @for [change, what, before, after] in &parts { tr { td.name { (prose(what)) } td.number { (change) } td.number { (before) } td.number { (after) } } }
            } }
        }
        h2 { "Findings" }
        @if changes.is_empty() { p { "Neither has a warning." } }
        dl { @for (what, tag, rest) in &changes { dt { (what) } dd { code { (tag) } " " (prose(rest)) } } }
    };
    page("Comparison", &body)
}
