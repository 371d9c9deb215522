//! One cause gives one finding.

use rayon::prelude::*;

use super::pricer::Pricer;
use super::ranked::Ranked;
use crate::candidate::Worth;
use crate::rules::rules;

/// Of rules that claim the same calls, the earlier in the list stays unless the later wins far more.
pub(super) fn keep_one_each(pricer: &Pricer, mut findings: Vec<Ranked>) -> Vec<Ranked> {
    findings.sort_by_key(|found| rules().iter().position(|rule| rule.id == found.rule.id));
    let mut kept: Vec<Ranked> = Vec::new();
    for found in findings {
        let holds =
            |earlier: &Ranked| 2 * earlier.worth() >= found.worth() && (pricer.pays(earlier) || !pricer.pays(&found));
        if !kept.iter().any(|earlier| earlier.shares_cause(&found) && holds(earlier)) {
            kept.retain(|earlier| pricer.pays(earlier) || !earlier.shares_cause(&found));
            kept.push(found);
        }
    }
    kept
}

/// The GPU can idle because the host is slow, and also because a wait keeps it from running ahead. Where either fix
/// leaves the other little to save, they are one cause.
pub(super) fn settle_pauses_and_waits(pricer: &Pricer, findings: &mut [Ranked]) {
    let paying = |is_wanted: fn(&Ranked) -> bool| -> Vec<usize> {
        (0..findings.len()).filter(|&at| pricer.pays(&findings[at]) && is_wanted(&findings[at])).collect()
    };
    let (slow, waits) = (paying(|found| found.rule.is_about_host_work()), paying(|found| !found.rows.is_empty()));
    let pairs: Vec<(usize, usize)> =
        slow.iter().flat_map(|&slow| waits.iter().map(move |&wait| (slow, wait))).collect();
    let together = |&(a, b): &(usize, usize)| pricer.saving(findings[a].edits().iter().chain(findings[b].edits()));
    let savings: Vec<i64> = pairs.par_iter().map(together).collect();
    for ((slow, wait), both) in pairs.into_iter().zip(savings) {
        let (cause, other) =
            if names_the_host(pricer, &findings[slow], &findings[wait]) { (slow, wait) } else { (wait, slow) };
        if is_little(pricer, both - findings[cause].worth(), &findings[other]) && findings[cause].covered_by.is_none() {
            findings[other].covered_by = Some(findings[cause].rule);
        }
    }
}

fn is_little(pricer: &Pricer, left: i64, found: &Ranked) -> bool {
    left < pricer.threshold.max(found.worth() / 4)
}

/// Whether the host's time is the cause, and the wait only makes it visible.
fn names_the_host(pricer: &Pricer, slow: &Ranked, wait: &Ranked) -> bool {
    // A slow call is a fault in itself. Some time for preparing data is normal, and then the fault is the wait that
    // exposes it; but if that time is large, and the wait is for a copy that may well be needed, it is not.
    let is_for_a_copy = pricer.scope.timeline.waits[wait.rows[0]].copy.is_some();
    let least_share = match slow.candidate.is_own_code {
        false => 0.7,
        true if is_for_a_copy && 5 * slow.worth() >= pricer.scope.window.length() => 0.9,
        true => 1.2,
    };
    slow.worth() as f64 >= least_share * wait.worth() as f64
}

/// Without a wait, a host could run so far ahead that the GPU outlasts a rare long pause. No real fix lets it, so a
/// wait whose saving comes from such pauses is not their cause.
pub(super) fn settle_rare_pauses(pricer: &Pricer, idle: &Ranked, findings: &mut [Ranked]) {
    let Worth::Leftover { stalls, .. } = &idle.candidate.worth else { return };
    let mut waits = findings.iter_mut().filter(|found| pricer.pays(found) && !found.rows.is_empty()).peekable();
    if stalls.is_empty() || waits.peek().is_none() {
        return;
    }
    let alone = pricer.saving(stalls);
    for found in waits {
        if is_little(pricer, pricer.saving(stalls.iter().chain(found.edits())) - alone, found) {
            found.covered_by = Some(idle.rule);
        }
    }
}
