//! A report's findings.

use std::cmp::Reverse;

use anyhow::Result;
use maud::{Markup, html};
use unstall_analysis::report::{Finding, Severity, Status};
use unstall_analysis::views::explorer::Explorer;
use unstall_analysis::{Report, rules};

use super::prose::prose;
use crate::render::canvas::figure;
use crate::render::charts::excerpt;
use crate::render::words;

/// A finding and its number.
type Numbered<'a> = (usize, &'a Finding);

pub(super) struct Findings<'a> {
    pub report: &'a Report,
    pub explorer: &'a Explorer,
}

impl Findings<'_> {
    fn is_hung(&self) -> bool {
        self.report.verdict.status == Status::Hung
    }

    /// Those in the open, and those that are folded.
    fn parted(&self) -> (Vec<Numbered<'_>>, Vec<Numbered<'_>>) {
        (1..).zip(&self.report.findings).partition(|(_, finding)| {
            if self.is_hung() { finding.severity == Severity::Error } else { words::is_detailed(finding, self.report) }
        })
    }

    fn worth(&self, finding: &Finding) -> Markup {
        let worth = words::worth(finding, self.report);
        html! { @if let Some(worth) = worth { " " span.worth.gain[finding.saving_ns.is_some()] { (worth) } } }
    }

    fn paragraphs(&self, finding: &Finding, left_out: &[&str]) -> Markup {
        let (site, all) = (&finding.site, words::paragraphs(finding, self.report));
        html! {
            dl {
                @for (label, lines) in all.into_iter().filter(|(label, _)| !left_out.contains(label)) {
                    dt { (label) }
                    dd {
                        @for line in lines { p { @if label == words::CODE { code { (line) } } @else { (prose(&line)) } } }
                        @if label == "where" {
                            @if let Some(source) = site.source.as_ref().filter(|source| **source != site.label) { p.faint { code { (source) } } }
                            @if let Some(path) = site.nvtx.as_ref().filter(|path| **path != site.label) { p.faint { "inside " (prose(path)) } }
                        }
                    }
                }
            }
        }
    }

    fn picture(&self, (number, finding): Numbered) -> Result<Markup> {
        let description = format!("One occurrence of finding {number}");
        Ok(html! {
            @if finding.excerpt.is_some() {
                (figure(&description, |canvas, frame| excerpt::draw(canvas, frame, 0.0, finding, !self.is_hung()))?)
            }
            @if self.explorer.examples.iter().any(|example| example.finding == number) {
                p.scripted-only { a id={ "locate-" (number) } href="#timeline" { "Show on the timeline" } }
            }
        })
    }

    fn about(finding: &Finding) -> Markup {
        html! {
            @if let Some(rule) = rules().iter().find(|rule| rule.id == finding.rule) {
                details.about {
                    summary { "About " code { (rule.id) } }
                    p { (prose(rule.explanation)) }
                    p { b { "Fix. " } (prose(rule.fix)) }
                    p { b { "Ignore it when: " } (prose(rule.ignore_when)) }
                }
            }
        }
    }

    fn body(&self, found: Numbered) -> Result<Markup> {
        Ok(html! { (self.paragraphs(found.1, &[])) (self.picture(found)?) (Self::about(found.1)) })
    }

    fn section(&self, found @ (number, finding): Numbered) -> Result<Markup> {
        let severity = finding.severity.name();
        Ok(html! {
            section class={ "finding " (severity) } id={ "finding-" (number) } {
                @if let Some(lines) = words::hang_lines(finding) {
                    dl.hang { @for (label, line) in lines { dt { (label) } dd { (prose(&line)) } } }
                    (self.picture(found)?)
                    details {
                        summary { "The evidence" @if finding.otherwise.is_some() { ", and what to try next" } }
                        (self.paragraphs(finding, &["waiting", "fix"]))
                        (Self::about(finding))
                    }
                } @else {
                    h2.titled {
                        span { span class={ "badge " (severity) } { (severity) } " " (number) ". " (prose(&finding.title)) }
                        (self.worth(finding))
                    }
                    (self.body(found)?)
                }
            }
        })
    }

    pub(super) fn open(&self) -> Result<Markup> {
        let (open, _) = self.parted();
        let mut fixes: Vec<&Numbered> = open.iter().filter(|(_, finding)| finding.severity != Severity::Note).collect();
        fixes.sort_by_key(|(_, finding)| {
            let saving = finding.masked_by.as_ref().map(|mask| mask.adds_ns).or(finding.saving_ns).or(finding.held_ns);
            (finding.severity != Severity::Error, Reverse(saving))
        });
        Ok(html! {
            @if self.report.alarms().count() > 1 && !self.is_hung() {
                h2 { "Fixes, by what they are worth" }
                ol.ranked {
                    @for (number, finding) in fixes {
                        li value=(number) { div.titled {
                            span { a href={ "#finding-" (number) } { (prose(&finding.title)) } " " span.faint { (prose(&finding.site.label)) } }
                            (self.worth(finding))
                        } }
                    }
                }
            }
            @for found in open { (self.section(found)?) }
        })
    }

    pub(super) fn folded(&self) -> Result<Markup> {
        let (_, folded) = self.parted();
        Ok(html! {
            @if !folded.is_empty() { h2 { "Notes" } }
            @for found @ (number, finding) in folded {
                details.finding id={ "finding-" (number) } {
                    summary { code { (finding.rule) } " " (prose(&words::brief_note(finding, self.report))) }
                    (self.body(found)?)
                }
            }
        })
    }
}
