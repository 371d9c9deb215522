//! Findings that a team has decided to live with. They leave the lists and the gates, and the verdict's status stays.

use serde::Deserialize;
use unstall_ingest::{printable, shown_path};

use crate::base::list;
use crate::report::{Finding, Report, Role, Severity, Status};
use crate::rules::has_one_fix;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Acceptance {
    pub rule: String,
    /// As a report prints it: a line, a function or a range.
    pub site: String,
    pub reason: String,
}

impl Acceptance {
    fn names(&self, place: &str) -> bool {
        let wanted = self.site.trim();
        [Some(wanted), wanted.strip_prefix("in "), Some(shown_path(wanted))].contains(&Some(place))
    }

    fn names_main_site(&self, finding: &Finding) -> bool {
        let site = &finding.site;
        [Some(&site.label), site.source.as_ref(), site.function.as_ref()]
            .into_iter()
            .flatten()
            .any(|name| self.names(name))
    }

    /// Whether it is about any of a finding's sites. A capture that cannot be judged stays that.
    pub fn matches(&self, finding: &Finding) -> bool {
        finding.rule == self.rule
            && finding.role != Role::Capture
            && (self.names_main_site(finding) || finding.site.others.iter().any(|other| self.names(other)))
    }
}

/// A finding that joins several sites is accepted only if each of them is.
fn accept(finding: &mut Finding, entries: &[Acceptance]) {
    let entries: Vec<&Acceptance> = entries.iter().filter(|entry| entry.matches(finding)).collect();
    let Some(first) = entries.first() else { return };
    let main = Some(&finding.site.label).filter(|_| !entries.iter().any(|entry| entry.names_main_site(finding)));
    let others = finding.site.others.iter().filter(|other| !entries.iter().any(|entry| entry.names(other)));
    let left: Vec<String> = main.into_iter().chain(others).cloned().collect();
    if left.is_empty() || has_one_fix(&finding.rule) {
        (finding.severity, finding.accepted) = (Severity::Note, Some(printable(&first.reason)));
    } else if finding.severity != Severity::Note {
        finding.evidence.push(format!("{} is accepted, but not {}", printable(first.site.trim()), list(&left)));
    }
}

/// Makes the accepted findings notes. The saving of the rest together is then at most the sum of theirs.
pub fn apply(report: &mut Report, accepted: &[Acceptance]) {
    let mut hidden: Vec<Finding> = report.alarms().cloned().collect();
    report.findings.iter_mut().for_each(|finding| accept(finding, accepted));
    hidden.retain(|finding| !report.alarms().any(|left| (&left.rule, &left.site) == (&finding.rule, &finding.site)));
    if hidden.is_empty() {
        return;
    }
    report.findings.sort_by_key(|finding| std::cmp::Reverse(finding.severity));
    report.combined_saving_ns =
        report.combined_saving_ns.min(report.alarms().filter_map(|finding| finding.saving_ns).sum());
    report.overview.predicted.clear();
    report.combined_saving_range_ns = None;
    if report.verdict.status == Status::Slow {
        report.verdict = crate::verdict::judge(report, &hidden, "is accepted", false);
    }
}
