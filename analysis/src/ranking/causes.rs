//! One cause gives one finding.

use std::cmp::Reverse;

use rayon::prelude::*;

use super::pricer::Pricer;
use super::ranked::Ranked;
use crate::base::OUTBIDS;
use crate::diagnosis::{Standing, Worth};

/// Host work is the cause, and not the wait that exposes it, only if its fix saves so many times as much.
const AS_MUCH: f64 = 1.2;

/// Of claims on the same calls, the one that covers more of the account explains more. It stays, unless the other's fix
/// saves far more, or alone is worth a warning.
pub(super) fn keep_one_each(pricer: &Pricer, mut findings: Vec<Ranked>) -> Vec<Ranked> {
    let lies_in = |a: &Ranked, b: &Ranked| !std::ptr::eq(a, b) && a.diagnosis.claim.lies_in(&b.diagnosis.claim);
    let cover = |found: &Ranked| {
        let is_contested = findings.iter().any(|other| lies_in(found, other) || lies_in(other, found));
        if is_contested { pricer.scope.account.covered_by(&found.diagnosis.claim) } else { 0 }
    };
    let covers: Vec<i64> = findings.par_iter().map(cover).collect();
    let mut widest: Vec<(i64, Ranked)> = covers.into_iter().zip(findings.drain(..)).collect();
    widest.sort_by_key(|(cover, found)| Reverse((*cover, found.worth())));
    for (_, found) in widest {
        let holds = |wider: &Ranked| {
            let least = if wider.diagnosis.is_vague && !found.waits().is_empty() {
                AS_MUCH * found.worth() as f64
            } else {
                found.worth() as f64 / OUTBIDS as f64
            };
            wider.worth() as f64 >= least && (pricer.pays(wider) || !pricer.pays(&found))
        };
        if !findings.iter().any(|wider| lies_in(&found, wider) && holds(wider)) {
            findings.retain(|wider| pricer.pays(wider) || !lies_in(wider, &found));
            findings.push(found);
        }
    }
    findings
}

/// A leading finding covers those that its fix leaves little to save, and a trailing one is covered by any such. So is
/// host work with no fix of its own, by a far larger finding.
pub(super) fn settle_by_standing(pricer: &Pricer, findings: &mut [Ranked]) {
    let paying: Vec<usize> = (0..findings.len()).filter(|&at| pricer.pays(&findings[at])).collect();
    for (at, by) in paying.iter().flat_map(|&at| paying.iter().map(move |&by| (at, by))).filter(|(at, by)| at != by) {
        let (own, cause) = (&findings[at], &findings[by]);
        let may_cover = cause.diagnosis.standing == Standing::Leading
            || own.diagnosis.standing == Standing::Trailing
            || own.diagnosis.is_vague && !cause.is_estimate() && cause.worth() > OUTBIDS * own.worth();
        if may_cover && is_little(pricer, pricer.saving(own.edits().iter().chain(cause.edits())) - cause.worth(), own) {
            findings[at].covered_by = Some(findings[by].rule);
        }
    }
}

/// The GPU can idle because the host is slow, and also because a wait keeps it from running ahead. Where either fix
/// leaves the other little to save, they are one cause.
pub(super) fn settle_pauses_and_waits(pricer: &Pricer, findings: &mut [Ranked]) {
    let paying = |is_wanted: fn(&Ranked) -> bool| -> Vec<usize> {
        (0..findings.len()).filter(|&at| pricer.pays(&findings[at]) && is_wanted(&findings[at])).collect()
    };
    let (slow, waits) = (
        paying(|found| {
            found.rule.is_about_host_work()
                && !matches!(found.diagnosis.standing, Standing::Leading | Standing::Trailing)
        }),
        paying(|found| !found.waits().is_empty()),
    );
    let pairs: Vec<(usize, usize)> =
        slow.iter().flat_map(|&slow| waits.iter().map(move |&wait| (slow, wait))).collect();
    let together = |&(a, b): &(usize, usize)| pricer.saving(findings[a].edits().iter().chain(findings[b].edits()));
    let savings: Vec<i64> = pairs.par_iter().map(together).collect();
    for ((slow, wait), both) in pairs.into_iter().zip(savings) {
        let (cause, other) =
            if names_the_host(pricer, &findings[slow], &findings[wait]) { (slow, wait) } else { (wait, slow) };
        if is_little(pricer, both - findings[cause].worth(), &findings[other]) && findings[cause].covered_by.is_none() {
            findings[other].covered_by = Some(findings[cause].rule);
        } else if findings[other].diagnosis.standing == Standing::Hideable && both < findings[other].worth() * 3 / 2 {
            findings[other].diagnosis.standing = Standing::Blocked;
        }
    }
}

/// The same for two waits that hide each other, where the host's work has no fix of its own.
pub(super) fn settle_pauses_and_pairs(pricer: &Pricer, findings: &mut [Ranked]) {
    let is_pair = |found: &&Ranked| {
        !found.waits().is_empty() && found.mask.as_ref().is_some_and(|mask| !mask.rule.is_about_host_work())
    };
    let Some(pair) = findings.iter().filter(is_pair).max_by_key(|found| found.worth()) else { return };
    let (rule, edits) = (pair.rule, pair.edits_with_mask().into_iter().cloned().collect::<Vec<_>>());
    let alone = std::cell::LazyCell::new(|| pricer.saving(&edits));
    for found in findings.iter_mut().filter(|found| found.diagnosis.is_vague && pricer.pays(found)) {
        if is_little(pricer, pricer.saving(edits.iter().chain(found.edits())) - *alone, found) {
            found.covered_by = Some(rule);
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
    let is_for_a_copy = pricer.scope.timeline.waits[wait.waits()[0]].copy.is_some();
    let fills = |percent: i64| 100 * slow.worth() >= percent * pricer.scope.window.length();
    let least_share = match is_for_a_copy {
        _ if !slow.diagnosis.is_own_code => 0.7,
        true if slow.diagnosis.standing == Standing::Hideable => 2.0,
        _ if slow.diagnosis.is_vague => AS_MUCH,
        true if fills(20) => 0.9,
        false if fills(30) && slow.diagnosis.stack.is_some() => 0.9,
        _ => AS_MUCH,
    };
    slow.worth() as f64 >= least_share * wait.worth() as f64
}

/// Without a wait, a host could run so far ahead that the GPU outlasts a rare long pause. No real fix lets it, so a
/// wait whose saving comes from such pauses is not their cause.
pub(super) fn settle_rare_pauses(pricer: &Pricer, idle: &Ranked, findings: &mut [Ranked]) {
    let Worth::Leftover { stalls, .. } = &idle.diagnosis.worth else { return };
    let mut waits = findings.iter_mut().filter(|found| pricer.pays(found) && !found.waits().is_empty()).peekable();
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
