//! Findings that a team has decided to live with.

use serde::Deserialize;

use crate::report::{Finding, Report, Role, Severity, Status, Verdict};
use crate::units::counted;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Acceptance {
    pub rule: String,
    /// As a report prints it: a line, a function or a range.
    pub site: String,
    pub reason: String,
}

impl Acceptance {
    /// A capture that cannot be judged stays that.
    pub fn matches(&self, finding: &Finding) -> bool {
        let (site, wanted) = (&finding.site, self.site.trim());
        let names = [Some(&site.label), site.source.as_ref(), site.function.as_ref()];
        let is_named = |name: &String| name == wanted || wanted.strip_prefix("in ") == Some(name);
        finding.rule == self.rule && finding.role != Role::Capture && names.into_iter().flatten().any(is_named)
    }
}

/// Makes the accepted findings notes. The saving of the rest together is then at most the sum of theirs.
pub fn apply(report: &mut Report, accepted: &[Acceptance]) {
    let alarms = report.alarms().count();
    for finding in &mut report.findings {
        if let Some(entry) = accepted.iter().find(|entry| entry.matches(finding)) {
            (finding.severity, finding.accepted) = (Severity::Note, Some(unstall_ingest::printable(&entry.reason)));
        }
    }
    let fewer = alarms - report.alarms().count();
    if fewer == 0 {
        return;
    }
    report.findings.sort_by_key(|finding| std::cmp::Reverse(finding.severity));
    report.combined_saving_ns =
        report.combined_saving_ns.min(report.alarms().filter_map(|finding| finding.saving_ns).sum());
    report.overview.predicted.clear();
    let accepted = counted(fewer, "accepted finding");
    let first = report.alarms().next().map(|first| (first.role, first.title.clone()));
    report.verdict = match first {
        None if report.replay.is_none_or(|replay| replay.is_off()) => {
            let text =
                format!("This trace cannot tell: apart from {accepted}, it has no replay that explains its time.");
            Verdict { status: Status::CannotTell, text }
        }
        None => Verdict { status: Status::Healthy, text: format!("Nothing worth fixing, apart from {accepted}.") },
        Some((role, title)) => {
            let status = match role {
                Role::Hang => Status::Hung,
                Role::Failure => Status::Failed,
                Role::Capture => Status::CannotTell,
                Role::Slowdown | Role::HostTime => Status::Slow,
            };
            Verdict { status, text: format!("The main cause, apart from {accepted}: {title}.") }
        }
    };
}
