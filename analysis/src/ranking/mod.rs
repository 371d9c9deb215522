//! From rules to findings, in stages: gather the candidates, price them by replay, keep one for each cause, try
//! those that mask each other in pairs, and grade what is left.

mod causes;
mod gather;
mod masks;
mod pricer;
mod ranked;
mod sites;

use std::cmp::Reverse;

use polars::prelude::PolarsResult;

use crate::candidate::Worth;
use crate::replay::{Edit, Times};
use crate::report::{Replay, Severity};
use crate::scope::Scope;
use pricer::Pricer;
pub(crate) use ranked::Ranked;

pub(crate) struct Ranking {
    pub findings: Vec<Ranked>,
    /// The errors and warnings that the user has asked to leave out. They still count for the verdict.
    pub ignored: Vec<Ranked>,
    pub replay: Option<Replay>,
    /// What all warnings' fixes save, and the replay with them.
    pub combined: Option<(i64, Times)>,
}

impl Ranking {
    /// Only the unchanged replay.
    pub(crate) fn without_findings(scope: &Scope) -> Self {
        let replay = || Replay { recorded_ns: scope.window.length(), replayed_ns: Pricer::new(scope).baseline() };
        Self {
            findings: Vec::new(),
            ignored: Vec::new(),
            replay: scope.window.has_work(&scope.timeline).then(replay),
            combined: None,
        }
    }
}

pub(crate) fn rank(scope: &Scope, ignore: &[String]) -> PolarsResult<Ranking> {
    let (pricer, has_work) = (Pricer::new(scope), scope.window.has_work(&scope.timeline));
    // No saving is known without the unchanged replay, so a free core begins it at once.
    rayon::join(|| rank_with(&pricer, ignore, has_work), || has_work.then(|| pricer.baseline())).0
}

fn rank_with(pricer: &Pricer, ignore: &[String], has_work: bool) -> PolarsResult<Ranking> {
    let scope = pricer.scope;
    let gather::Candidates { priced, unpriced: mut findings } = gather::candidates(scope)?;
    let is_wanted = |found: &Ranked| !ignore.iter().any(|id| id == found.rule.id);
    // In a run that hung, or a capture that cannot be trusted, a saving is no reason for a warning.
    let is_moot = findings.iter().any(|found| matches!(found.candidate.worth, Worth::Hung(_)))
        || findings
            .iter()
            .any(|found| is_wanted(found) && matches!(found.candidate.worth, Worth::Fixed(Severity::Warning)));
    if has_work {
        let mut priced = causes::keep_one_each(pricer, sites::price(pricer, priced));
        causes::settle_pauses_and_waits(pricer, &mut priced);
        findings.iter().for_each(|idle| causes::settle_rare_pauses(pricer, idle, &mut priced));
        masks::find(pricer, &mut priced);
        findings.extend(priced.into_iter().filter(|found| found.saving.is_some()));
    }
    findings.iter_mut().for_each(|found| found.severity = severity(pricer, found, is_moot));
    let mut ignored: Vec<Ranked> = findings.extract_if(.., |found| !is_wanted(found)).collect();
    ignored.retain(|found| found.severity != Severity::Note);
    let combined = price_together(pricer, &mut findings);

    // Idle time is worth a note only so far as the fixes leave it.
    let saved = combined.as_ref().map_or(0, |(saving, _)| *saving);
    findings.retain(|found| match found.candidate.worth {
        Worth::Leftover { idle, .. } => has_work && !is_moot && idle - saved >= 2 * pricer.threshold,
        _ => true,
    });
    [&mut findings, &mut ignored]
        .into_iter()
        .for_each(|all| all.sort_by_key(|found| Reverse((found.severity, found.weight()))));
    let replay = has_work.then(|| Replay { recorded_ns: scope.window.length(), replayed_ns: pricer.baseline() });
    Ok(Ranking { findings, ignored, replay, combined })
}

fn severity(pricer: &Pricer, found: &Ranked, is_moot: bool) -> Severity {
    match found.candidate.worth {
        Worth::Hung(_) => Severity::Error,
        Worth::Unseen => Severity::Warning,
        Worth::Fixed(severity) => severity,
        Worth::Priced { .. } if is_moot => Severity::Note,
        _ if pricer.pays(found) => Severity::Warning,
        _ => Severity::Note,
    }
}

/// Replays all warnings' fixes at once, and the cautious ends of the ranges that still lack one.
fn price_together(pricer: &Pricer, findings: &mut [Ranked]) -> Option<(i64, Times)> {
    pricer.price(findings, |_| false);
    let is_fixed = |found: &Ranked| found.severity == Severity::Warning && !found.edits().is_empty();
    let is_alone = findings.iter().filter(|found| is_fixed(found)).count() == 1;
    let mut known = None;
    for found in findings.iter_mut() {
        known = known.or(found.saving.zip(found.times.take()).filter(|_| is_alone && is_fixed(found)));
    }
    let fixes: Vec<&Edit> = findings.iter().filter(|found| is_fixed(found)).flat_map(Ranked::edits).collect();
    known.or_else(|| (!fixes.is_empty()).then(|| pricer.replay(fixes)))
}
