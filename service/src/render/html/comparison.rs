//! Two reports compared.

use maud::html;
use unstall_analysis::views::diff::Diff;

use super::page;
use crate::render::words;

pub fn comparison(diff: &Diff) -> String {
    let changes = words::finding_changes(diff);
    let body = html! {
        header {
            p.faint { b { (diff.before.name) } " → " b { (diff.after.name) } }
            h1 { (words::gain(diff)) }
        }
        h2 { "Findings" }
        @if changes.is_empty() { p { "Neither has a warning." } }
        dl { @for (what, tag, rest) in &changes { dt { (what) } dd { code { (tag) } " " (rest) } } }
        h2 { "Kernel time, over the whole trace" }
        @if diff.kernels.is_empty() {
            p { "No kernel's time changed noticeably." }
        } @else {
            table {
                thead { tr { th { "Kernel" } th { "Before" } th { "After" } } }
                @for [name, before, after] in diff.kernels.iter().map(words::kernel_change) { tr { td.name { (name) } td { (before) } td { (after) } } }
            }
        }
    };
    page("Comparison", &body)
}
