//! From rules to findings, in stages: gather the diagnoses, price them by replay, keep one for each cause, try those
//! that mask each other in pairs, grade what is left, and put it into words.

mod causes;
mod changes;
mod gather;
mod masks;
mod pricer;
mod ranked;
mod scope;
mod sites;
mod switches;

pub use changes::{Changes, Prediction, Speedup};
use std::cmp::Reverse;

use polars::prelude::PolarsResult;

use crate::account::Claims;
use crate::diagnosis::{Way, Worth};
use crate::replay::{Edit, Times};
use crate::report::{Alternative, Replay, Severity};
use pricer::Pricer;

pub(crate) use ranked::Ranked;
pub(crate) use scope::Scope;

#[derive(Default)]
pub(crate) struct Ranking {
    pub findings: Vec<Ranked>,
    /// The errors and warnings that the user has asked to leave out. They still count for the verdict.
    pub ignored: Vec<Ranked>,
    pub replay: Option<Replay>,
    /// What all warnings' fixes save, and the replay with them.
    pub combined: Option<(i64, Times)>,
    /// The cautious end of that, if any of them has a range.
    pub cautious: Option<i64>,
}

impl Ranking {
    /// Only the unchanged replay.
    pub(crate) fn without_findings(scope: &Scope) -> Self {
        let replay = || scope.replay(Pricer::new(scope).baseline());
        Self { replay: scope.window.has_work(&scope.timeline).then(replay), ..Self::default() }
    }

    /// The findings that are worth a word, and those that another says must be fixed first.
    pub(crate) fn listed(&self, window: i64) -> Vec<&Ranked> {
        let masks = || self.findings.iter().filter_map(|found| found.mask.as_ref());
        let is_listed =
            |found: &&Ranked| found.is_worth_a_word(window) || masks().any(|mask| mask.rule.id == found.rule.id);
        self.findings.iter().filter(is_listed).collect()
    }

    /// The rows of the account that warnings claim.
    pub(crate) fn claims(&self, scope: &Scope) -> Claims {
        let warnings = self.findings.iter().chain(&self.ignored).filter(|found| found.severity == Severity::Warning);
        Claims::new(&scope.account, warnings.map(|found| (found.rule.id, &found.diagnosis.claim)))
    }
}

pub(crate) fn rank(scope: &Scope, ignore: &[String]) -> PolarsResult<Ranking> {
    let (pricer, has_work) = (Pricer::new(scope), scope.window.has_work(&scope.timeline));
    // No saving is known without the unchanged replay, so a free core begins it at once.
    rayon::join(|| rank_with(&pricer, ignore, has_work), || has_work.then(|| pricer.baseline())).0
}

fn rank_with(pricer: &Pricer, ignore: &[String], has_work: bool) -> PolarsResult<Ranking> {
    let (scope, view) = (pricer.scope, pricer.scope.view()?);
    let (priced, mut findings) = gather::diagnoses(scope, &view)?;
    let is_wanted = |found: &Ranked| !ignore.iter().any(|id| id == found.rule.id);
    // In a run that hung, or a capture that cannot be trusted, a saving is no reason for a warning. Nor is a wait for
    // the peers of a rank that fell silent.
    let is_moot = findings.iter().any(|found| match found.diagnosis.worth {
        Worth::Fixed(Severity::Warning) => is_wanted(found),
        _ => matches!(found.diagnosis.worth, Worth::Hung(_)),
    });
    let is_unseen = findings.iter().any(|found| matches!(found.diagnosis.worth, Worth::Unseen));
    if has_work {
        let priced = causes::keep_one_each(pricer, sites::price(pricer, &view, priced));
        let mut priced = switches::join(pricer, &view, priced);
        causes::settle_by_standing(pricer, &mut priced);
        causes::settle_pauses_and_waits(pricer, &mut priced);
        findings.iter().for_each(|idle| causes::settle_rare_pauses(pricer, idle, &mut priced));
        masks::find(pricer, &mut priced, is_wanted);
        causes::settle_pauses_and_pairs(pricer, &mut priced);
        findings.extend(
            priced.into_iter().filter(|found| found.saving.is_some() && !(is_unseen && found.diagnosis.in_collective)),
        );
    }
    findings.iter_mut().for_each(|found| found.severity = severity(pricer, found, is_moot));
    let mut ignored: Vec<Ranked> = findings.extract_if(.., |found| !is_wanted(found)).collect();
    ignored.retain(|found| found.severity != Severity::Note);
    let combined = price_together(pricer, &mut findings);

    // Idle time is worth a note only so far as the fixes leave it.
    let saved = combined.as_ref().map_or(0, |(saving, _)| *saving);
    findings.retain(|found| match found.diagnosis.worth {
        Worth::Leftover { idle, .. } => has_work && !is_moot && idle - saved >= 2 * pricer.threshold,
        _ => true,
    });
    let listed: Vec<&str> = findings.iter().map(|found| found.rule.id).collect();
    for all in [&mut findings, &mut ignored] {
        all.sort_by_key(|found| Reverse((found.severity, found.weight())));
        for found in all {
            found.covered_by.take_if(|cause| !listed.contains(&cause.id));
            found.put_into_words(&view);
            let price = |way: &Way| {
                let fix = found.words.advice(found.rule, way.case, view.timeline);
                // A library may have one option for several ways.
                (fix != found.words.fix)
                    .then(|| Alternative { fix, saving_ns: pricer.saving(&way.edits).min(way.at_most) })
            };
            let ways = found.diagnosis.ways.iter().filter(|_| found.severity == Severity::Warning);
            found.alternatives = ways.filter_map(price).collect();
        }
    }
    let replay = has_work.then(|| scope.replay(pricer.baseline()));
    Ok(Ranking { cautious: cautious_together(pricer, &findings), findings, ignored, replay, combined })
}

fn severity(pricer: &Pricer, found: &Ranked, is_moot: bool) -> Severity {
    match found.diagnosis.worth {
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
    let is_alone = findings.iter().filter(|found| is_fixed(found)).count() == 1;
    let mut known = None;
    for found in findings.iter_mut() {
        known = known.or(found.saving.zip(found.times.take()).filter(|_| is_alone && is_fixed(found)));
    }
    let fixes: Vec<&Edit> = findings.iter().filter(|found| is_fixed(found)).flat_map(Ranked::edits).collect();
    known.or_else(|| (!fixes.is_empty()).then(|| pricer.replay(fixes)))
}

fn is_fixed(found: &Ranked) -> bool {
    found.severity == Severity::Warning && !found.edits().is_empty() && !found.is_estimate()
}

fn cautious_together(pricer: &Pricer, findings: &[Ranked]) -> Option<i64> {
    let fixed = || findings.iter().filter(|found| is_fixed(found));
    let (low, _) = fixed().find_map(|found| found.range(pricer.scope.window.length()))?;
    let edits = fixed().flat_map(Ranked::cautious_edits);
    let stretched: i64 = fixed().map(|found| found.profilers_part(pricer.scope.stretch()[1])).sum();
    let surest = fixed().filter_map(|found| found.cautious_saving.or(found.saving)).fold(low, i64::max);
    Some(if fixed().count() == 1 { low } else { (pricer.saving(edits) - stretched).max(surest) })
}
