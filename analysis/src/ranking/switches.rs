//! One change can end several costs. A debugging switch adds a readback and host work; a handle in the loop, a free and a
//! sync. They are one finding, at the price of all.

use std::cmp::Reverse;

use super::pricer::Pricer;
use super::ranked::Ranked;
use crate::base::{distinct, grouped};
use crate::diagnosis::{View, Worth};
use crate::libraries::Duty;

pub(super) fn join(pricer: &Pricer, view: &View, findings: Vec<Ranked>) -> Vec<Ranked> {
    let (mut candidates, mut kept): (Vec<_>, Vec<_>) =
        findings.into_iter().partition(|found| found.saving.is_some() && found.may_warn() && !found.is_estimate());
    candidates.iter_mut().for_each(|found| found.put_into_words(view));
    for same in grouped(candidates, |found| found.words.fix.clone()) {
        if same.len() > 1 && is_one_change(view, &same) {
            kept.push(joined(pricer, same));
        } else {
            kept.extend(same);
        }
    }
    kept
}

/// Equal words are not enough: two lines that each print a tensor, or two slow functions, need an edit each.
fn is_one_change(view: &View, same: &[Ranked]) -> bool {
    let is_switch = |found: &Ranked| found.words.is_a_switch(found.rule);
    let rules = distinct(same.iter().map(|found| found.rule.id)).len();
    let lines = distinct(same.iter().map(|found| found.diagnosis.main_place(view.timeline)?.source()));
    match rules {
        1 => same.iter().all(is_switch) && matches!(lines[..], [Some(_)]),
        _ => same.iter().all(|found| is_switch(found) || !found.diagnosis.is_own_code),
    }
}

/// A wait leads, so that the host work which it only exposes is still seen to depend on it. One that an algorithm needs
/// does not: it gets rarer, and stays.
fn joined(pricer: &Pricer, mut same: Vec<Ranked>) -> Ranked {
    same.sort_by_key(|found| {
        let is_needed = found.words.habit.is_some_and(|habit| habit.duty == Duty::Decides);
        Reverse((found.waits().is_empty() == is_needed, found.worth(), found.size()))
    });
    let edits: Vec<_> = same.iter().flat_map(Ranked::edits).cloned().collect();
    let any = |is_one: fn(&Worth) -> bool| same.iter().any(|found| is_one(&found.diagnosis.worth));
    let cautious = any(|worth| matches!(worth, Worth::Priced { cautious: Some(_), .. }))
        .then(|| same.iter().flat_map(Ranked::cautious_edits).cloned().collect());
    let is_lower_bound = any(|worth| matches!(worth, Worth::Priced { is_lower_bound: true, .. }));
    let size = same.iter().map(Ranked::size).sum();
    let mut found = same.remove(0);
    if let Some(Ranked { rule, words, .. }) = same.iter().find(|other| other.rule.id != found.rule.id) {
        let why = words.evidence.first().unwrap_or(&words.title);
        found.words.evidence.push(format!("the saving includes the {} that the same change cuts: {why}", rule.id));
    }
    for other in same {
        found.diagnosis.claim.add(other.diagnosis.claim);
        found.diagnosis.sites.extend(other.diagnosis.sites);
    }
    (found.saving, found.cautious_saving, found.times) = (Some(pricer.saving(&edits)), None, None);
    found.diagnosis.worth = Worth::Priced { size, edits, cautious, is_lower_bound };
    found
}
