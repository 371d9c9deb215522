//! "Where a step goes" as a bar whose parts lead on, and the host's part of it as a flame graph.

use maud::{Markup, html};
use unstall_analysis::Report;
use unstall_analysis::report::{Cause, HostStack, Portion, Severity};
use unstall_analysis::units::{percent, share};

use super::prose::prose;
use crate::render::account_words::{self, Line};
use crate::render::charts::account::parts;

/// A frame with under this share of the graph is not drawn, and a stack with less is not listed.
const VISIBLE: f64 = 0.004;

/// Largest first, and without the recorder's cost, as the bar is. There are none unless the GPU waits for the host.
fn stacks(report: &Report) -> Vec<HostStack> {
    let of = |account: &[Portion], cause: Cause| -> i64 {
        account.iter().filter(|portion| portion.cause == Some(cause)).map(|portion| portion.time_ns).sum()
    };
    let (mut stacks, account) = (report.host_stacks.clone(), report.run_account());
    for stack in &mut stacks {
        stack.time_ns =
            (stack.time_ns as f64 * share(of(&account, stack.cause), of(&report.account, stack.cause))) as i64;
    }
    stacks.sort_by_key(|stack| -stack.time_ns);
    let placed: i64 = stacks.iter().filter(|stack| !stack.frames.is_empty()).map(|stack| stack.time_ns).sum();
    if 50 * placed >= report.run_ns() { stacks } else { Vec::new() }
}

fn total<'a>(stacks: impl IntoIterator<Item = &'a HostStack>) -> i64 {
    stacks.into_iter().map(|stack| stack.time_ns).sum()
}

struct Flames<'a> {
    report: &'a Report,
    stacks: Vec<HostStack>,
}

impl Flames<'_> {
    fn listed(&self) -> impl Iterator<Item = (usize, &HostStack)> {
        let all = total(&self.stacks);
        (1..)
            .zip(&self.stacks)
            .filter(move |(_, stack)| !stack.frames.is_empty() && share(stack.time_ns, all) >= VISIBLE)
    }

    /// The frames at one depth of stacks that agree before it.
    fn level(&self, stacks: &[&HostStack], depth: usize) -> Markup {
        let mut frames: Vec<(&String, Vec<&HostStack>)> = Vec::new();
        for (frame, stack) in stacks.iter().filter_map(|&stack| Some((stack.frames.get(depth)?, stack))) {
            match frames.iter_mut().find(|(known, _)| *known == frame) {
                Some((_, within)) => within.push(stack),
                None => frames.push((frame, vec![stack])),
            }
        }
        let mut frames: Vec<_> =
            frames.into_iter().map(|(frame, within)| (total(within.iter().copied()), frame, within)).collect();
        frames.sort_by_key(|(time, ..)| -time);
        let (whole, all) = (total(stacks.iter().copied()), total(&self.stacks));
        html! {
            div.level {
                @for (time, frame, within) in frames.into_iter().filter(|(time, ..)| share(*time, all) >= VISIBLE) {
                    @let claimed = total(within.iter().copied().filter(|stack| stack.rule.is_some()));
                    div style=(format!("width:{:.2}%", 100.0 * share(time, whole))) {
                        span.claimed[2 * claimed > time] title={ (frame) ": " (self.report.per_step(time)) } { (frame) }
                        (self.level(&within, depth + 1))
                    }
                }
            }
        }
    }

    fn section(&self) -> Markup {
        html! {
            @if !self.stacks.is_empty() {
                h3 { "The host time that the GPU waits for: " (self.report.per_step(total(&self.stacks))) }
                p.faint { "Callers are above what they call, and a library is one frame. Orange is what a finding explains." }
                div.flames role="img" aria-label="A flame graph of the stacks below" {
                    (self.level(&self.stacks.iter().collect::<Vec<_>>(), 0))
                }
                details.stacks {
                    summary { "These stacks as text" }
                    ul {
                        @for (number, stack) in self.listed() {
                            li id={ "stack-" (number) } {
                                b { (account_words::each(self.report, stack.time_ns)) } " " (stack.cause.words().0) ": "
                                code { (stack.frames.join(" > ")) }
                            }
                        }
                    }
                }
            }
        }
    }

    /// Where a part of the bar leads, and the words for that.
    fn link(&self, line: &Line) -> (String, String) {
        let findings = (1..).zip(&self.report.findings).filter(|(_, found)| Some(&found.rule) == line.rule.as_ref());
        let site = line.portion.as_ref().map(|portion| &portion.site);
        let finding =
            findings.min_by_key(|(_, found)| (found.severity == Severity::Note, Some(&found.site.label) != site));
        let stack = line.portion.as_ref().and_then(|portion| {
            let alike = self.listed().filter(|(_, stack)| Some(stack.cause) == portion.cause);
            alike.min_by_key(|(_, stack)| {
                (stack.rule != portion.rule, !line.detail.is_empty() && stack.name != portion.name)
            })
        });
        match (finding, stack) {
            (Some((number, found)), _) => (format!("#finding-{number}"), format!("finding {number}, {}", found.rule)),
            (_, Some((number, _))) => (format!("#stack-{number}"), "its stack".to_owned()),
            _ => ("#time".to_owned(), "details".to_owned()),
        }
    }
}

pub(super) fn section(report: &Report) -> Markup {
    let flames = Flames { report, stacks: stacks(report) };
    let part = |(line, colour): (Line, plotters::style::RGBColor)| {
        (flames.link(&line), line, format!("background:rgb({},{},{})", colour.0, colour.1, colour.2))
    };
    let parts: Vec<_> = parts(report).into_iter().map(part).collect();
    html! {
        @if !parts.is_empty() {
            section #account {
                h2 { (account_words::heading(report)) }
                // The list has the same links, for keys and screen readers.
                div.bar aria-hidden="true" {
                    @for ((address, _), line, colour) in &parts {
                        a href=(address) tabindex="-1" title={ (line.what) " " (line.detail) }
                            style=(format!("{colour};width:{:.2}%", 100.0 * share(line.time_ns, report.run_ns()))) {}
                    }
                }
                ul.parts {
                    @for ((address, words), line, colour) in &parts {
                        li {
                            i style=(colour) {}
                            b.number { (account_words::each(report, line.time_ns)) }
                            span.number { (percent(share(line.time_ns, report.run_ns()))) }
                            span { (line.what) " " span.faint { (prose(&line.detail)) } " → " a href=(address) { (words) } }
                        }
                    }
                }
                (flames.section())
            }
        }
    }
}
