//! Faults that hide each other.

use std::cmp::Reverse;

use rayon::prelude::*;

use super::pricer::Pricer;
use super::ranked::{Mask, Ranked};

/// A fix is tried together with each of this many of the largest others.
const PARTNERS: usize = 4;

/// Two faults can hide each other, so a fix that does not pay alone is tried on top of one other.
pub(super) fn find(pricer: &Pricer, findings: &mut [Ranked], is_listed: impl Fn(&Ranked) -> bool) {
    // Launch overhead is no fault that hides others: without it, every wait in an eager program would seem to matter.
    let takes_part = |found: &Ranked| found.may_warn() && !found.is_estimate() && found.diagnosis.dispatch == 0;
    findings.sort_by_key(|found| !takes_part(found));
    let count = findings.partition_point(takes_part);
    let findings = &mut findings[..count];
    findings.sort_by_key(|found| Reverse((found.worth().max(pricer.threshold), found.size())));
    let hidden: Vec<usize> = (0..findings.len()).filter(|&at| !pricer.pays(&findings[at])).collect();
    if findings.len() < 2 || hidden.is_empty() {
        return;
    }
    // What the small fixes cannot add together, to a larger one or to each other, none can add alone.
    let all = pricer.saving(findings.iter().flat_map(Ranked::edits));
    let small = || hidden.iter().map(|&at| &findings[at]);
    let pay_together = match hidden.len() {
        count if count == findings.len() => all >= pricer.threshold,
        count => {
            count > 1
                && small().map(Ranked::size).sum::<i64>() >= pricer.threshold
                && pricer.saving(small().flat_map(Ranked::edits)) >= pricer.threshold
        }
    };
    let is_partner = |&at: &usize| {
        if hidden.contains(&at) { pay_together } else { all - findings[at].worth() >= pricer.threshold }
    };
    let partners: Vec<usize> = (0..findings.len().min(PARTNERS)).filter(is_partner).collect();
    pricer.price(findings, |_| !partners.is_empty());
    let mut pairs: Vec<(usize, usize)> = hidden
        .iter()
        .flat_map(|&a| partners.iter().map(move |&b| (a.min(b), a.max(b))))
        .filter(|(a, b)| a != b)
        .collect();
    pairs.sort_unstable();
    pairs.dedup();
    let together = |&(a, b): &(usize, usize)| {
        if findings.len() == 2 { all } else { pricer.saving(findings[a].edits().iter().chain(findings[b].edits())) }
    };
    let savings: Vec<i64> = pairs.par_iter().map(together).collect();
    for (&(a, b), both) in pairs.iter().zip(savings) {
        for (own, other) in [(a, b), (b, a)].into_iter().filter(|(own, _)| hidden.contains(own)) {
            let adds = both - findings[other].saving.unwrap_or(0);
            // A reader cannot make a fix first that the report leaves out.
            let is_known = is_listed(&findings[other]) || !is_listed(&findings[own]);
            if is_known && adds >= pricer.threshold && adds > findings[own].worth() {
                findings[own].mask =
                    Some(Mask { rule: findings[other].rule, edits: findings[other].edits().to_vec(), adds });
            }
        }
    }
}
