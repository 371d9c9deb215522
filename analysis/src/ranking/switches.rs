//! One change can end several costs. A debugging switch adds a readback and host work; a handle in the loop, a free and a
//! sync. They are one finding, at the price of all.

use std::cmp::Reverse;

use super::pricer::Pricer;
use super::ranked::Ranked;
use crate::base::{distinct, grouped};
use crate::diagnosis::{View, Words, Worth};
use crate::libraries::Duty;

struct Told {
    found: Ranked,
    words: Words,
}

pub(super) fn join(pricer: &Pricer, view: &View, findings: Vec<Ranked>) -> Vec<Ranked> {
    let (candidates, mut kept): (Vec<_>, Vec<_>) =
        findings.into_iter().partition(|found| found.saving.is_some() && found.may_warn() && !found.is_estimate());
    let told = candidates.into_iter().map(|found| Told { words: found.tell(view), found });
    for same in grouped(told, |told| told.words.fix.clone()) {
        if same.len() > 1 && is_one_change(view, &same) {
            kept.push(joined(pricer, same));
        } else {
            kept.extend(same.into_iter().map(|told| told.found));
        }
    }
    kept
}

/// Equal words are not enough: two lines that each print a tensor, or two slow functions, need an edit each.
fn is_one_change(view: &View, same: &[Told]) -> bool {
    let is_switch = |told: &Told| told.words.is_a_switch(told.found.rule);
    let rules = distinct(same.iter().map(|told| told.found.rule.id)).len();
    let lines = distinct(same.iter().map(|told| told.found.diagnosis.main_place(view.timeline)?.source()));
    match rules {
        1 => same.iter().all(is_switch) && matches!(lines[..], [Some(_)]),
        _ => same.iter().all(|told| is_switch(told) || !told.found.diagnosis.is_own_code),
    }
}

/// A wait leads, so that the host work which it only exposes is still seen to depend on it. One that an algorithm needs
/// does not: it gets rarer, and stays.
fn joined(pricer: &Pricer, mut same: Vec<Told>) -> Ranked {
    same.sort_by_key(|Told { found, words }| {
        let is_needed = words.habit.is_some_and(|habit| habit.duty == Duty::Decides);
        Reverse((found.waits().is_empty() == is_needed, found.worth(), found.size()))
    });
    let edits: Vec<_> = same.iter().flat_map(|told| told.found.edits()).cloned().collect();
    let any = |is_one: fn(&Worth) -> bool| same.iter().any(|told| is_one(&told.found.diagnosis.worth));
    let cautious = any(|worth| matches!(worth, Worth::Priced { cautious: Some(_), .. }))
        .then(|| same.iter().flat_map(|told| told.found.cautious_edits()).cloned().collect());
    let is_lower_bound = any(|worth| matches!(worth, Worth::Priced { is_lower_bound: true, .. }));
    let size = same.iter().map(|told| told.found.size()).sum();
    let Told { mut found, words } = same.remove(0);
    let other = same.iter().find(|told| told.found.rule.id != found.rule.id);
    let also = other.map(|Told { found, words }| {
        let why = words.evidence.first().unwrap_or(&words.title);
        format!("the saving includes the {} that the same change removes: {why}", found.rule.id)
    });
    for Told { found: other, .. } in same {
        found.diagnosis.claim.add(other.diagnosis.claim);
        found.diagnosis.sites.extend(other.diagnosis.sites);
    }
    found.diagnosis.fault = Box::new(words.because(also));
    (found.saving, found.cautious_saving, found.times) = (Some(pricer.saving(&edits)), None, None);
    found.diagnosis.worth = Worth::Priced { size, edits, cautious, is_lower_bound };
    found
}
