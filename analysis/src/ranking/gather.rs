//! Runs the rules.

use std::cmp::Reverse;
use std::sync::Arc;

use polars::prelude::PolarsResult;
use rayon::prelude::*;

use super::ranked::Ranked;
use crate::candidate::{Candidate, Worth};
use crate::frame::ids;
use crate::ids::{OpId, WaitId};
use crate::intervals::{Intervals, Span};
use crate::items::{distinct, grouped};
use crate::report::Severity;
use crate::rules::{Find, Group, Rule, rules};
use crate::scope::Scope;
use crate::steps::Loop;
use crate::timeline::frames::Frames;
use crate::units::MS;

/// The most findings that one rule gives.
const PER_RULE: usize = 6;

pub(super) struct Candidates {
    /// Those with a fix to replay.
    pub priced: Vec<Ranked>,
    pub unpriced: Vec<Ranked>,
}

pub(super) fn candidates(scope: &Scope) -> PolarsResult<Candidates> {
    scope.stop.check();
    let steady =
        |found: Arc<Loop>| Arc::new(move |time: i64| found.at(time).filter(|&step| step >= found.warm_up)) as _;
    let (window, steps) = (&scope.window, scope.steps.clone().map(steady));
    let frames = Frames::new(&scope.timeline, window.calls, window.span, &scope.breakdown.pauses, &steps)?;
    let whole = of_each_rule(|rule, find| match find {
        Find::Whole(find) => Ok(largest(rule, find(scope, &frames)?)),
        Find::Plain(find) => Ok(largest(rule, find(scope))),
        Find::Waits { .. } | Find::Each(_) => Ok(Vec::new()),
    })?;
    let (mut priced, mut unpriced): (Vec<_>, Vec<_>) = whole.into_iter().partition(|found| !found.edits().is_empty());
    let spins = ends_of(scope, &claim_kernels(&mut unpriced));
    priced.extend(of_each_rule(|rule, find| by_site(scope, &frames, rule, find, &spins))?);
    Ok(Candidates { priced, unpriced })
}

fn of_each_rule(
    find: impl Fn(&'static Rule, Find) -> PolarsResult<Vec<Ranked>> + Sync + Send,
) -> PolarsResult<Vec<Ranked>> {
    let all: Vec<_> = rules().iter().flat_map(|rule| rule.finds().map(move |how| (rule, how))).collect();
    // A few rules take nearly all of the time, so none may queue behind another.
    Ok(all
        .into_par_iter()
        .with_max_len(1)
        .map(|(rule, how)| find(rule, how))
        .collect::<PolarsResult<Vec<_>>>()?
        .into_iter()
        .flatten()
        .collect())
}

fn largest(rule: &'static Rule, candidates: Vec<Candidate>) -> Vec<Ranked> {
    let mut found: Vec<Ranked> = candidates.into_iter().map(|found| Ranked::new(rule, found, Vec::new())).collect();
    let is_error = |found: &Ranked| matches!(found.candidate.worth, Worth::Fixed(Severity::Error));
    found.sort_by_key(|found| Reverse((is_error(found), found.size(), found.worth())));
    found.truncate(PER_RULE);
    found
}

/// A kernel that an earlier rule explains is not a later rule's too. Returns all the kernels that are explained.
fn claim_kernels(findings: &mut Vec<Ranked>) -> Vec<OpId> {
    let mut claimed: Vec<OpId> = Vec::new();
    findings.retain(|found| {
        let is_new = !found.candidate.ops.iter().any(|op| claimed.binary_search(op).is_ok());
        claimed.extend(&found.candidate.ops);
        claimed.sort_unstable();
        is_new
    });
    claimed
}

/// The moments in which a wait for one of these kernels would return.
fn ends_of(scope: &Scope, kernels: &[OpId]) -> Intervals {
    let ends = distinct(kernels.iter().map(|&op| scope.timeline.end_of(op)));
    Intervals::union(ends.into_iter().map(|end| Span::new(end, end + MS / 10)), Span::ALL)
}

/// For a rule about waits: one candidate for each of the largest sites, and one for the rest.
fn by_site(
    scope: &Scope,
    frames: &Frames,
    rule: &'static Rule,
    find: Find,
    spins: &Intervals,
) -> PolarsResult<Vec<Ranked>> {
    let Find::Waits { query, describe } = find else { return Ok(Vec::new()) };
    let (timeline, waits) = (&scope.timeline, &scope.timeline.waits);
    let span = |row: WaitId| timeline.calls[waits[row].call].span;
    let claimed: Vec<WaitId> = ids(query(frames.waits.clone())?, "wait")?;
    // The replay keeps a spinning kernel's length, which is an effect. It cannot price the waits for one.
    let rows = claimed.into_iter().filter(|&row| spins.overlap(span(row)) == 0);
    let mut sites = grouped(rows, |&row| (waits[row].site, waits[row].signs.counts, timeline.process(waits[row].call)));
    sites.sort_by_cached_key(|rows| Reverse(rows.iter().map(|&row| span(row).length()).sum::<i64>()));
    if sites.len() > PER_RULE {
        let rest = distinct(sites.split_off(PER_RULE - 1).concat());
        sites.push(rest);
    }
    Ok(sites.into_iter().map(|rows| Ranked::new(rule, describe(&Group::new(scope, &rows)), rows)).collect())
}
