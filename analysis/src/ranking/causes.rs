//! One cause gives one finding.

use super::pricer::Pricer;
use super::ranked::Ranked;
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
