//! Which finding of one run is which of the other.

use crate::report::{Finding, Report, Role, Severity, SiteKind};

type Pair<'a> = (Option<&'a Finding>, Option<&'a Finding>);

fn is_vague(finding: &Finding) -> bool {
    matches!(finding.site.kind, SiteKind::Unknown | SiteKind::Thread | SiteKind::Neighbours)
}

/// A finding can cover several sites, and which of them weighs most can change.
fn share_a_site(a: &Finding, b: &Finding) -> bool {
    let sites =
        |finding: &Finding| [&finding.site.label].into_iter().chain(&finding.site.others).cloned().collect::<Vec<_>>();
    // Small findings of one rule are joined into a note, which would hide a warning at any of its sites.
    sites(a).contains(&b.site.label) || sites(b).contains(&a.site.label) && a.severity == b.severity
}

fn file(finding: &Finding) -> Option<&str> {
    Some(finding.site.source.as_ref()?.rsplit_once(':')?.0)
}

/// `scan is stuck at spins.cu`, whichever line that is.
fn without_lines(title: &str) -> Vec<&str> {
    let is_number = |text: &str| text.parse::<u32>().is_ok();
    title
        .split(' ')
        .map(|word| word.rsplit_once(':').filter(|(_, line)| is_number(line)).map_or(word, |(file, _)| file))
        .collect()
}

/// Pairs in which one is a warning or an error. Lines move when a file is edited, so a finding is matched first by
/// its line's text, then by its site or its function, and last by being its rule's only one where a site is not known.
pub(super) fn pair_up<'a>(before: &'a Report, after: &'a Report) -> Vec<Pair<'a>> {
    let mut pairs: Vec<Pair> = before.findings.iter().map(|finding| (Some(finding), None)).collect();
    let mut left: Vec<&Finding> = after.findings.iter().collect();
    let is_only =
        |report: &Report, rule: &str| report.findings.iter().filter(|finding| finding.rule == rule).count() == 1;
    let is_same = |a: &Option<String>, b: &Option<String>| a.is_some() && a == b;
    type Test<'t> = &'t dyn Fn(&Finding, &Finding) -> bool;
    let is_same_text = |a: &Finding, b: &Finding| is_same(&a.site.text, &b.site.text);
    let tests: [Test; 8] = [
        &|a, b| a.site.label == b.site.label && a.title == b.title && a.site.text == b.site.text,
        &|a, b| is_same_text(a, b) && a.site.function == b.site.function,
        &is_same_text,
        &|a, b| a.site.label == b.site.label && a.title == b.title,
        &|a, b| a.site.label == b.site.label || a.site.kind == SiteKind::Thread && b.site.kind == SiteKind::Thread,
        // Of a finding that joins several lines, another one can come first.
        &|a, b| {
            let are_joined = !a.site.others.is_empty() && a.site.others.len() == b.site.others.len();
            is_same(&a.site.function, &b.site.function) && (a.site.text.is_none() || b.site.text.is_none())
                || are_joined && file(a) == file(b)
        },
        &share_a_site,
        &|a, b| {
            a.role != Role::Hang
                && (is_vague(a) || is_vague(b) || a.site.kind != b.site.kind)
                && is_only(before, &a.rule)
                && is_only(after, &a.rule)
        },
    ];
    // An error's title says which kernel hangs, or which call fails.
    let has_one_cause = |a: &Finding, b: &Finding| {
        a.rule == b.rule
            && (a.severity.max(b.severity) != Severity::Error
                || without_lines(&a.title) == without_lines(&b.title)
                    && (a.severity == b.severity || a.accepted.is_some() || b.accepted.is_some()))
    };
    for test in tests {
        for (old, new) in pairs.iter_mut().filter(|(_, new)| new.is_none()) {
            let found =
                left.iter().position(|&other| old.is_some_and(|old| has_one_cause(old, other) && test(old, other)));
            *new = found.map(|at| left.remove(at));
        }
    }
    pairs.extend(left.into_iter().map(|finding| (None, Some(finding))));
    let is_alarm = |finding: &Option<&Finding>| finding.is_some_and(|finding| finding.severity != Severity::Note);
    pairs.retain(|(old, new)| is_alarm(old) || is_alarm(new));
    // A note that is worth under a fifth of the warning is what a fix left over, or what a new fault grew from.
    let is_trace_of = |note: &Finding, warning: &Finding| {
        note.severity == Severity::Note
            && note.accepted.is_none()
            && note
                .saving_ns
                .zip(warning.saving_ns)
                .is_some_and(|(small, large)| small < large / 5 && note.count < warning.count / 2)
    };
    let split = |pair: Pair<'a>| match pair {
        (Some(old), Some(new)) if is_trace_of(new, old) => (Some(old), None),
        (Some(old), Some(new)) if is_trace_of(old, new) => (None, Some(new)),
        pair => pair,
    };
    pairs.into_iter().map(split).collect()
}
