//! Prices diagnoses site by site.

use std::cmp::Reverse;

use super::pricer::Pricer;
use super::ranked::Ranked;
use crate::base::{REPEATED, WaitId};
use crate::diagnosis::{Method, View, Waits};

/// The most sites that are priced one by one. The others are priced together, rule by rule.
const PRICED_SITES: usize = 12;

/// Prices the largest sites one by one. Those that do not pay alone may together, so each rule's are joined.
pub(super) fn price(pricer: &Pricer, view: &View, mut sites: Vec<Ranked>) -> Vec<Ranked> {
    sites.sort_by_key(|found| Reverse(found.size()));
    let waits = &pricer.scope.timeline.waits;
    let is_repeated =
        |rows: &[WaitId]| rows.chunk_by(|&a, &b| waits[a].round == waits[b].round).nth(REPEATED - 1).is_some();
    let (mut priced, mut rest): (Vec<_>, Vec<_>) =
        sites.into_iter().partition(|found| found.waits().is_empty() || is_repeated(found.waits()));
    rest.extend(priced.split_off(priced.len().min(PRICED_SITES)));
    pricer.price_largest(&mut priced);
    let (mut kept, small): (Vec<_>, Vec<_>) =
        priced.into_iter().partition(|found| pricer.pays(found) || found.waits().is_empty());
    rest.extend(small);
    for rule in crate::rules::RULES {
        let Some(Method::Waits(_, diagnose)) = rule.methods.iter().find(|method| matches!(method, Method::Waits(..)))
        else {
            continue;
        };
        let mut parts: Vec<Ranked> = rest.extract_if(.., |found| found.rule.id == rule.id).collect();
        let mut rows: Vec<WaitId> = parts.iter().flat_map(|part| part.waits().iter().copied()).collect();
        rows.sort_unstable();
        match parts.len() {
            _ if !is_repeated(&rows) => {}
            1 if parts[0].saving.is_some() => kept.append(&mut parts),
            _ => kept.push(Ranked::of_site(rule, diagnose(&Waits::new(view, &rows)))),
        }
    }
    pricer.price(&mut kept, |found| !pricer.is_negligible(found));
    kept
}
