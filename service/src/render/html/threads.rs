//! Where the threads of a hang stand.

use maud::{Markup, html};
use unstall_analysis::Report;

use crate::render::thread_words::{HEADING, crowds};

/// Those in the user's code are unfolded.
pub(super) fn section(report: &Report) -> Markup {
    html! {
        @if !report.threads.is_empty() {
            section #threads {
                h2 { (HEADING) }
                p.faint { "Each stack begins with the innermost frame. Your own code is in bold." }
                @for (at, crowd) in crowds(report).iter().enumerate() {
                    @let thread = crowd.first();
                    details.stacks open[at == 0 || !thread.own.is_empty()] {
                        summary { (crowd.title()) }
                        ul {
                            @for frame in &thread.stack { li { code.own[thread.own.contains(frame)] { (frame) } } }
                            @if thread.stack.is_empty() { li.faint { "Its stack could not be read." } }
                        }
                    }
                }
            }
        }
    }
}
