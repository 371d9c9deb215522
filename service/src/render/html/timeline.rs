//! The timeline to explore: its controls, its data and its script.

use anyhow::Result;
use maud::{Markup, PreEscaped, html};
use unstall_analysis::views::explorer::Explorer;

/// Each after those that it imports. Joined without their imports they are one module, so no two may share a name.
const MODULES: [&str; 13] = [
    include_str!("../../assets/dom.js"),
    include_str!("../../assets/timeline/times.js"),
    include_str!("../../assets/timeline/scene.js"),
    include_str!("../../assets/timeline/layout.js"),
    include_str!("../../assets/timeline/painter.js"),
    include_str!("../../assets/timeline/gestures.js"),
    include_str!("../../assets/timeline/steps.js"),
    include_str!("../../assets/timeline/details.js"),
    include_str!("../../assets/timeline/tiles.js"),
    include_str!("../../assets/timeline/switch.js"),
    include_str!("../../assets/timeline/kernels.js"),
    include_str!("../../assets/timeline/viewer.js"),
    include_str!("../../assets/timeline/main.js"),
];

fn controls(explorer: &Explorer) -> Markup {
    html! {
        div.controls {
            span.group {
                @if explorer.typical.is_some() {
                    button #timeline-typical { "Typical step" }
                    button #timeline-slowest { "Slowest step" }
                }
                button #timeline-window { "Window" }
                button #timeline-all { "All" }
                button #timeline-out aria-label="Zoom out" { "−" }
                button #timeline-in aria-label="Zoom in" { "+" }
            }
            span.group {
                input #timeline-search type="search" autocomplete="off" placeholder="Search names" aria-label="Search the timeline";
                button #timeline-next { "Next" }
            }
        }
        div.controls {
            span #timeline-example {}
            span #timeline-hits .faint role="status" {}
            span #timeline-switch .group hidden {
                label.switch {
                    span aria-hidden="true" { "recorded" }
                    input #timeline-fix type="checkbox" role="switch" autocomplete="off";
                    span { "with this fix" }
                }
                span #timeline-gain .gain {}
            }
        }
    }
}

pub(super) fn section(explorer: &Explorer, is_untimed: bool) -> Result<Markup> {
    // Only a `<` can end a script early, and in JSON it stands only inside strings.
    let data = serde_json::to_string(explorer)?.replace('<', "\\u003c");
    let lines = MODULES.iter().flat_map(|module| module.split_inclusive('\n'));
    let script: String = lines.filter(|line| !line.starts_with("import ")).collect();
    Ok(html! {
        section #timeline .scripted-only {
            h2 { "Timeline" }
            @if let Some((first, last)) = explorer.steps.first().zip(explorer.steps.last()) {
                canvas #timeline-steps tabindex="0" role="slider" aria-label="The time of each step; choose one to show it"
                    aria-valuemin=(first.number) aria-valuemax=(last.number) aria-valuenow=(first.number) {}
                p #timeline-steps-legend .faint {
                    "The time of each step. Orange took at least 1.5 times as long as the typical one."
                    @if explorer.steps_a_bar > 1 { " Each bar is the longest of " (explorer.steps_a_bar) " steps." }
                }
            }
            (controls(explorer))
            div {
                canvas #timeline-canvas tabindex="0" role="application" aria-label="Timeline" aria-describedby="timeline-help" {}
                div #timeline-details aria-live="polite" {}
            }
            p #timeline-legend .faint {}
            p.faint { "In view: " span #timeline-length {} ", " code #timeline-flags {} ". " span #timeline-caveat {} }
            @if is_untimed { p { "The GPU's times were not recorded, so the lengths in its streams mean nothing." } }
            div #timeline-kernels hidden[is_untimed] {}
            p #timeline-help .faint {
                "Drag to pan. Pinch to zoom, or use the wheel with Ctrl or after a click. Click a bar for its details. A red line \
                 marks what the finding blames. Rows with nothing in view are left out. Keys: "
                kbd { "+" } " " kbd { "-" } " zoom, " kbd { "←" } " " kbd { "→" } " pan, " kbd { "↓" } " selects and the arrows move on, "
                kbd { "Enter" } " zooms to the selection, " kbd { "Esc" } " drops it and frees the wheel, " kbd { "/" } " searches."
            }
        }
        script #timeline-data type="application/json" { (PreEscaped(data)) }
        script type="module" { (PreEscaped(script)) }
    })
}
