//! Runs the rules, prices their candidates by replay, and keeps one finding for each cause.

use std::cmp::Reverse;
use std::sync::OnceLock;

use polars::prelude::PolarsResult;
use rayon::prelude::*;

use crate::candidate::{Candidate, Group, REPEATED, Worth};
use crate::intervals::Intervals;
use crate::replay::{Edit, Times};
use crate::report::{Replay, Severity};
use crate::rules::{Find, Rule, rules};
use crate::scope::{Scope, grouped, select};
use crate::units::MS;

/// The most sites that are priced one by one. The others are priced together, rule by rule.
const PRICED_SITES: usize = 12;
/// A fix is tried together with each of this many of the largest others.
const PARTNERS: usize = 4;
/// From this many calls on, a replay takes long enough to be spared for a candidate of no consequence.
const LARGE_WINDOW: usize = 100_000;
/// The most findings that one rule gives.
const PER_RULE: usize = 6;

pub(crate) struct Ranked {
    pub rule: &'static Rule,
    pub candidate: Candidate,
    pub severity: Severity,
    pub saving: Option<i64>,
    pub cautious_saving: Option<i64>,
    pub mask: Option<Mask>,
    /// For a rule about waits, the rows that it claims.
    rows: Vec<u32>,
}

/// Another fix, and what this one adds to it.
pub(crate) struct Mask {
    pub rule: &'static Rule,
    pub edits: Vec<Edit>,
    pub adds: i64,
}

pub(crate) struct Ranking<'a> {
    pub findings: Vec<Ranked>,
    pub replay: Option<Replay>,
    /// What all warnings' fixes save, and the replay with them.
    pub combined: Option<(i64, Times<'a>)>,
}

impl Ranked {
    fn new(rule: &'static Rule, candidate: Candidate, rows: Vec<u32>) -> Self {
        Self { rule, candidate, severity: Severity::Note, saving: None, cautious_saving: None, mask: None, rows }
    }

    pub(crate) fn edits(&self) -> &[Edit] {
        if let Worth::Priced { edits, .. } = &self.candidate.worth { edits } else { &[] }
    }

    fn size(&self) -> i64 {
        if let Worth::Priced { size, .. } = self.candidate.worth { size } else { 0 }
    }

    fn worth(&self) -> i64 {
        match self.candidate.worth {
            Worth::Priced { .. } => self.mask.as_ref().map_or(self.saving.unwrap_or(0), |mask| mask.adds),
            Worth::Held(time) => time,
            // A hang comes before a failed call, and a capture that cannot be trusted before all that it shows.
            Worth::Hung { since } => i64::MAX - since.max(0),
            Worth::Fixed(Severity::Warning) => i64::MAX,
            Worth::Fixed(_) | Worth::Leftover(_) => -1,
        }
    }

    /// Whether most of the calls of the smaller of two findings are the other's too.
    fn shares_cause(&self, other: &Self) -> bool {
        let [mut few, mut many] = [&self.candidate.calls, &other.candidate.calls];
        if few.len() > many.len() {
            std::mem::swap(&mut few, &mut many);
        }
        2 * few.iter().filter(|call| many.binary_search(call).is_ok()).count() > few.len()
    }
}

struct Pricer<'a> {
    scope: &'a Scope<'a>,
    /// The window's length, replayed unchanged.
    baseline: OnceLock<i64>,
    /// What a warning is worth at least.
    threshold: i64,
}

impl Pricer<'_> {
    fn length<'e>(&self, edits: impl IntoIterator<Item = &'e Edit>) -> i64 {
        self.scope.graph.replay(&self.scope.window, edits).length(&self.scope.window)
    }

    fn baseline(&self) -> i64 {
        *self.baseline.get_or_init(|| self.length([]))
    }

    fn saving_at(&self, length: i64) -> i64 {
        (self.baseline() - length).clamp(0, self.scope.window.length())
    }

    fn saving<'e>(&self, edits: impl IntoIterator<Item = &'e Edit>) -> i64 {
        self.saving_at(self.length(edits))
    }

    fn is_negligible(&self, found: &Ranked) -> bool {
        self.scope.window.calls.len() >= LARGE_WINDOW && found.size() < self.threshold / 50
    }

    fn price(&self, findings: &mut [Ranked], is_wanted: impl Fn(&Ranked) -> bool + Sync) {
        let unpriced = findings.par_iter_mut().filter(|found| found.saving.is_none() && is_wanted(found));
        rayon::join(|| self.baseline(), || unpriced.for_each(|found| found.saving = Some(self.saving(found.edits()))));
    }

    fn pays(&self, found: &Ranked) -> bool {
        found.worth() >= self.threshold
    }

    /// Prices the largest sites one by one. Those that do not pay alone may together, so each rule's are joined.
    fn price_sites(&self, mut sites: Vec<Ranked>) -> Vec<Ranked> {
        sites.sort_by_key(|found| Reverse(found.size()));
        let waits = &self.scope.timeline.waits;
        let is_repeated = |rows: &[u32]| {
            rows.chunk_by(|&a, &b| waits.round[a as usize] == waits.round[b as usize]).nth(REPEATED - 1).is_some()
        };
        let (mut priced, mut rest): (Vec<_>, Vec<_>) =
            sites.into_iter().partition(|found| found.rows.is_empty() || is_repeated(&found.rows));
        rest.extend(priced.split_off(priced.len().min(PRICED_SITES)));
        self.price(&mut priced, |found| !self.is_negligible(found));
        let (mut kept, small): (Vec<_>, Vec<_>) =
            priced.into_iter().partition(|found| self.pays(found) || found.rows.is_empty());
        rest.extend(small);
        for rule in rules() {
            let Find::Waits { describe, .. } = rule.find else { continue };
            let mut parts: Vec<Ranked> = rest.extract_if(.., |found| found.rule.id == rule.id).collect();
            let mut rows: Vec<u32> = parts.iter().flat_map(|part| part.rows.iter().copied()).collect();
            rows.sort_unstable();
            match parts.len() {
                _ if !is_repeated(&rows) => {}
                1 if parts[0].saving.is_some() => kept.append(&mut parts),
                _ => kept.push(Ranked::new(rule, describe(&Group::new(self.scope, &rows)), rows)),
            }
        }
        self.price(&mut kept, |found| !self.is_negligible(found));
        kept
    }

    /// Of rules that claim the same calls, the earlier in the list stays unless the later wins far more.
    fn keep_one_per_cause(&self, mut findings: Vec<Ranked>) -> Vec<Ranked> {
        findings.sort_by_key(|found| rules().iter().position(|rule| rule.id == found.rule.id));
        let mut kept: Vec<Ranked> = Vec::new();
        for found in findings {
            let holds =
                |earlier: &Ranked| 2 * earlier.worth() >= found.worth() && (self.pays(earlier) || !self.pays(&found));
            if !kept.iter().any(|earlier| earlier.shares_cause(&found) && holds(earlier)) {
                kept.retain(|earlier| self.pays(earlier) || !earlier.shares_cause(&found));
                kept.push(found);
            }
        }
        kept
    }

    /// Two faults can hide each other, so a fix that does not pay alone is tried on top of one other.
    fn unmask(&self, findings: &mut [Ranked]) {
        findings.sort_by_key(|found| Reverse((found.worth().max(self.threshold), found.size())));
        let hidden: Vec<usize> = (0..findings.len()).filter(|&at| !self.pays(&findings[at])).collect();
        if findings.len() < 2 || hidden.is_empty() {
            return;
        }
        // What the small fixes cannot add together, to a larger one or to each other, none can add alone.
        let all = self.saving(findings.iter().flat_map(Ranked::edits));
        let small = || hidden.iter().map(|&at| &findings[at]);
        let pay_together = match hidden.len() {
            count if count == findings.len() => all >= self.threshold,
            count => {
                count > 1
                    && small().map(Ranked::size).sum::<i64>() >= self.threshold
                    && self.saving(small().flat_map(Ranked::edits)) >= self.threshold
            }
        };
        let is_partner = |&at: &usize| {
            if hidden.contains(&at) { pay_together } else { all - findings[at].worth() >= self.threshold }
        };
        let partners: Vec<usize> = (0..findings.len().min(PARTNERS)).filter(is_partner).collect();
        self.price(findings, |_| !partners.is_empty());
        let mut pairs: Vec<(usize, usize)> = hidden
            .iter()
            .flat_map(|&a| partners.iter().map(move |&b| (a.min(b), a.max(b))))
            .filter(|(a, b)| a != b)
            .collect();
        pairs.sort_unstable();
        pairs.dedup();
        let together = |&(a, b): &(usize, usize)| {
            if findings.len() == 2 { all } else { self.saving(findings[a].edits().iter().chain(findings[b].edits())) }
        };
        let savings: Vec<i64> = pairs.par_iter().map(together).collect();
        for (&(a, b), both) in pairs.iter().zip(savings) {
            for (own, other) in [(a, b), (b, a)].into_iter().filter(|(own, _)| hidden.contains(own)) {
                let adds = both - findings[other].saving.unwrap_or(0);
                if adds >= self.threshold && adds > findings[own].worth() {
                    findings[own].mask =
                        Some(Mask { rule: findings[other].rule, edits: findings[other].edits().to_vec(), adds });
                }
            }
        }
    }
}

/// The candidates of the rules that are not about single waits.
fn whole_candidates(scope: &Scope, rule: &'static Rule) -> PolarsResult<Vec<Ranked>> {
    let Find::Whole(find) = rule.find else { return Ok(Vec::new()) };
    let mut found: Vec<Ranked> =
        find(scope)?.into_iter().map(|candidate| Ranked::new(rule, candidate, Vec::new())).collect();
    found.sort_by_key(|found| Reverse((found.size(), found.worth())));
    found.truncate(PER_RULE);
    Ok(found)
}

/// One candidate for each of the largest sites, and one for the rest.
fn wait_candidates(scope: &Scope, rule: &'static Rule, spins: &Intervals) -> PolarsResult<Vec<Ranked>> {
    let Find::Waits { query, describe } = rule.find else { return Ok(Vec::new()) };
    let timeline = scope.timeline;
    let span = |row: u32| timeline.call_span(timeline.waits.call[row as usize]);
    // The replay keeps a spinning kernel's length, which is an effect. It cannot price the waits for one.
    let rows = select(query(scope)?, "row")?.into_iter().filter(|&row| spins.overlap(span(row)) == 0);
    let mut sites =
        grouped(rows, |row| (timeline.waits.site[row as usize], timeline.process(timeline.waits.call[row as usize])));
    sites.sort_by_cached_key(|rows| Reverse(rows.iter().map(|&row| span(row).1 - span(row).0).sum::<i64>()));
    if sites.len() > PER_RULE {
        let mut rows = sites.split_off(PER_RULE - 1).concat();
        rows.sort_unstable();
        sites.push(rows);
    }
    Ok(sites.into_iter().map(|rows| Ranked::new(rule, describe(&Group::new(scope, &rows)), rows)).collect())
}

pub(crate) fn rank<'a>(scope: &'a Scope<'a>, ignore: &[String]) -> PolarsResult<Ranking<'a>> {
    let window = &scope.window;
    let threshold = MS.max(window.length() / 20);
    let run = |find: &dyn Fn(&'static Rule) -> PolarsResult<Vec<Ranked>>| -> PolarsResult<Vec<Ranked>> {
        Ok(rules().iter().map(find).collect::<PolarsResult<Vec<_>>>()?.into_iter().flatten().collect())
    };
    let (mut priced, mut findings): (Vec<_>, Vec<_>) =
        run(&|rule| whole_candidates(scope, rule))?.into_iter().partition(|found| !found.edits().is_empty());
    // A kernel that an earlier rule explains is not a later rule's too.
    let mut held: Vec<u32> = Vec::new();
    findings.retain(|found| {
        let is_new = !found.candidate.ops.iter().any(|op| held.binary_search(op).is_ok());
        held.extend(&found.candidate.ops);
        held.sort_unstable();
        is_new
    });
    let mut ends: Vec<i64> = held.iter().map(|&op| scope.timeline.op_span(op).1).collect();
    ends.sort_unstable();
    let spins = Intervals::union(ends.into_iter().map(|end| (end, end + MS / 10)), (i64::MIN, i64::MAX));

    let pricer = Pricer { scope, baseline: OnceLock::new(), threshold };
    let is_wanted = |found: &Ranked| !ignore.iter().any(|id| id == found.rule.id);
    let has_work = window.has_work(scope.timeline);
    let is_hung = findings.iter().any(|found| matches!(found.candidate.worth, Worth::Hung { .. }));
    if has_work {
        priced.extend(run(&|rule| wait_candidates(scope, rule, &spins))?);
        priced = pricer.keep_one_per_cause(pricer.price_sites(priced));
        priced.retain(is_wanted);
        pricer.unmask(&mut priced);
        findings.extend(priced.into_iter().filter(|found| found.saving.is_some()));
    }
    findings.retain(is_wanted);
    let replay = has_work.then(|| Replay { recorded_ns: window.length(), replayed_ns: pricer.baseline() });
    for found in &mut findings {
        found.severity = match found.candidate.worth {
            Worth::Hung { .. } => Severity::Error,
            Worth::Fixed(severity) => severity,
            Worth::Priced { .. } if is_hung => Severity::Note,
            _ if pricer.pays(found) => Severity::Warning,
            _ => Severity::Note,
        };
    }

    let fixes: Vec<&Edit> =
        findings.iter().filter(|found| found.severity == Severity::Warning).flat_map(Ranked::edits).collect();
    let cautious = |found: &Ranked| match &found.candidate.worth {
        Worth::Priced { cautious: Some(edits), .. } => Some(pricer.saving(edits)).min(found.saving),
        _ => None,
    };
    let (combined, cautious): (_, Vec<_>) = rayon::join(
        || {
            (!fixes.is_empty())
                .then(|| scope.graph.replay(window, fixes))
                .map(|times| (pricer.saving_at(times.length(window)), times))
        },
        || findings.par_iter().map(cautious).collect(),
    );
    findings.iter_mut().zip(cautious).for_each(|(found, saving)| found.cautious_saving = saving);
    let saved = combined.as_ref().map_or(0, |(saving, _)| *saving);
    findings.retain(
        |found| !matches!(found.candidate.worth, Worth::Leftover(idle) if is_hung || replay.is_none() || idle - saved < 2 * threshold),
    );
    findings.sort_by_key(|found| Reverse((found.severity, found.worth())));
    Ok(Ranking { findings, replay, combined })
}
