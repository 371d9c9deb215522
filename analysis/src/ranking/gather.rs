//! Runs the rules, and checks progress.

use std::cmp::Reverse;

use polars::prelude::PolarsResult;
use rayon::prelude::*;

use super::{Ranked, Scope};
use crate::base::{Intervals, MS, OpId, Span, WaitId, distinct, grouped, ids_in};
use crate::diagnosis::{Diagnosis, Method, Rule, View, Waits, Worth};
use crate::report::Severity;
use crate::timeline::Timeline;
use crate::{progress, rules};

/// The most findings that one rule gives.
const PER_RULE: usize = 6;

/// Those with a fix to replay, and the others.
pub(super) fn diagnoses(scope: &Scope, view: &View) -> PolarsResult<(Vec<Ranked>, Vec<Ranked>)> {
    scope.stop.check();
    let whole = || {
        of_each_rule(view, |rule, method| match method {
            Method::Rows(find) => Ok(largest(rule, find(view)?)),
            _ => Ok(Vec::new()),
        })
    };
    let (whole, alarms) = rayon::join(whole, || progress::check(&scope.scene()));
    let (mut priced, mut unpriced): (Vec<_>, Vec<_>) = whole?.into_iter().partition(|found| !found.edits().is_empty());
    let spins = ends_of(view.timeline, &claim_kernels(&mut unpriced));
    let claimed = distinct(priced.iter().flat_map(|found| &found.diagnosis.claim.pauses).copied());
    let later = of_each_rule(view, |rule, method| match method {
        Method::Waits(query, diagnose) => {
            Ok(by_site(view, rule, ids_in(query(view.frames.waits.clone())?, "wait")?, diagnose, &spins))
        }
        Method::Rest(find) => Ok(largest(rule, find(view, &claimed)?)),
        Method::Rows(_) => Ok(Vec::new()),
    })?;
    later.into_iter().for_each(|found| if found.edits().is_empty() { &mut unpriced } else { &mut priced }.push(found));
    unpriced.extend(alarms.into_iter().flat_map(|(rule, found)| largest(rule, found)));
    if scope.window.steps.is_empty() && scope.account.cold_start(scope.window.length()) > 0 {
        priced.retain(|found| !rules::presumes_a_loop(found.rule.id));
    }
    Ok((priced, unpriced))
}

fn of_each_rule(
    view: &View,
    find: impl Fn(&'static Rule, Method) -> PolarsResult<Vec<Ranked>> + Sync + Send,
) -> PolarsResult<Vec<Ranked>> {
    let is_timed = !view.timeline.is_untimed();
    let apply = rules::RULES.iter().filter(|rule| is_timed || !rules::needs_times(rule.id));
    let all: Vec<_> = apply.flat_map(|rule| rule.methods.iter().map(move |&method| (rule, method))).collect();
    // A few rules take nearly all of the time, so none may queue behind another.
    let found: PolarsResult<Vec<_>> =
        all.into_par_iter().with_max_len(1).map(|(rule, method)| find(rule, method)).collect();
    Ok(found?.into_iter().flatten().collect())
}

fn largest(rule: &'static Rule, diagnoses: Vec<Diagnosis>) -> Vec<Ranked> {
    let mut found: Vec<Ranked> = diagnoses.into_iter().map(|found| Ranked::new(rule, found)).collect();
    let is_error = |found: &Ranked| matches!(found.diagnosis.worth, Worth::Fixed(Severity::Error));
    found.sort_by_key(|found| Reverse((is_error(found), found.size(), found.worth())));
    found.truncate(PER_RULE);
    found
}

/// A kernel goes to the claim that explains most: one that has a call to blame, or else more work. Returns them all.
fn claim_kernels(findings: &mut Vec<Ranked>) -> Vec<OpId> {
    findings.sort_by_key(|found| Reverse((found.diagnosis.claim.calls.len(), found.diagnosis.claim.ops.len())));
    let mut claimed: Vec<OpId> = Vec::new();
    findings.retain(|found| {
        let is_new = !found.diagnosis.claim.ops.iter().any(|op| claimed.binary_search(op).is_ok());
        claimed.extend(&found.diagnosis.claim.ops);
        claimed.sort_unstable();
        is_new
    });
    claimed
}

/// The moments in which a wait for one of these kernels would return.
fn ends_of(timeline: &Timeline, kernels: &[OpId]) -> Intervals {
    let ends = distinct(kernels.iter().map(|&op| timeline.end_of(op)));
    Intervals::union(ends.into_iter().map(|end| Span::new(end, end + MS / 10)), Span::ALL)
}

/// For a rule about waits: one diagnosis for each of the largest sites, and one for the rest.
fn by_site(
    view: &View,
    rule: &'static Rule,
    claimed: Vec<WaitId>,
    diagnose: fn(&Waits) -> Diagnosis,
    spins: &Intervals,
) -> Vec<Ranked> {
    let (timeline, waits) = (view.timeline, &view.timeline.waits);
    let span = |row: WaitId| timeline.calls[waits[row].call].span;
    // The replay keeps a spinning kernel's length, which is an effect. It cannot price the waits for one.
    let rows = claimed.into_iter().filter(|&row| spins.overlap(span(row)) == 0);
    let mut sites = grouped(rows, |&row| (waits[row].site, waits[row].signs.counts, timeline.process(waits[row].call)));
    sites.sort_by_cached_key(|rows| Reverse(rows.iter().map(|&row| span(row).length()).sum::<i64>()));
    if sites.len() > PER_RULE {
        let rest = distinct(sites.split_off(PER_RULE - 1).concat());
        sites.push(rest);
    }
    sites.iter().map(|rows| Ranked::of_site(rule, diagnose(&Waits::new(view, rows)))).collect()
}
