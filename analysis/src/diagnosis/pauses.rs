//! The pauses of the host that one rule claims, and what all rules about pauses say of them.

use polars::prelude::{LazyFrame, PolarsResult, col, lit, when};

use crate::account::Claim;
use crate::base::{HOST_BOUND, PauseId, Span, counted, distinct, grouped, rows, share, time};
use crate::diagnosis::{Culprit, Diagnosis, Example, Fault, View, Words, Worth};
use crate::replay::{Edit, Trim};
use crate::report::Cause;
use crate::timeline::{Activity, Pause};

pub(crate) struct Pauses<'a> {
    pub view: &'a View<'a>,
    /// In the order of their calls, and never empty.
    pub ids: Vec<PauseId>,
}

/// A column to group by only where nothing shows what the host did.
pub(crate) fn unless_named(column: &'static str) -> polars::prelude::Expr {
    when(col("stage").is_null()).then(col(column)).otherwise(lit(0u32)).alias(column)
}

impl<'a> Pauses<'a> {
    pub(crate) fn new(view: &'a View<'a>, mut ids: Vec<PauseId>) -> Self {
        ids.sort_by_key(|&id| view.account.pauses[id].call);
        Self { view, ids }
    }

    /// One for each row of a query that lists them in `pause`.
    pub(crate) fn grouped_by(view: &'a View<'a>, query: LazyFrame) -> PolarsResult<Vec<Self>> {
        rows(query)?.iter().map(|group| Ok(Self::new(view, group.get("pause")?))).collect()
    }

    pub(crate) fn with_culprit(self) -> (Self, Option<Culprit>) {
        let culprit = self.culprit();
        (self, culprit)
    }

    /// The lines of a function that launches nothing are one cause.
    pub(crate) fn by_helper(all: impl Iterator<Item = (Self, Option<Culprit>)>) -> Vec<(Self, Option<Culprit>)> {
        let helper = |(pauses, culprit): &(Self, Option<Culprit>)| {
            let process = pauses.view.timeline.process(pauses.typical().call);
            (process, culprit.as_ref().and_then(|culprit| culprit.helper.clone()).ok_or(pauses.ids[0]))
        };
        let join = |mut same: Vec<(Self, Option<Culprit>)>| match same.len() {
            1 => same.remove(0),
            _ => Self::new(same[0].0.view, same.into_iter().flat_map(|(part, _)| part.ids).collect()).with_culprit(),
        };
        grouped(all, helper).into_iter().map(join).collect()
    }

    pub(crate) fn len(&self) -> usize {
        self.ids.len()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &'a Pause> + Clone {
        self.ids.iter().map(|&id| &self.view.account.pauses[id])
    }

    /// Their time in the account.
    pub(crate) fn idle(&self) -> i64 {
        self.view.account.mean(self.iter().map(|pause| pause.idle).sum())
    }

    /// The one in which the middle of all idle time falls, by length.
    pub(crate) fn typical(&self) -> &'a Pause {
        let mut by_length: Vec<&Pause> = self.iter().collect();
        by_length.sort_by_key(|pause| pause.idle);
        let mut left = by_length.iter().map(|pause| pause.idle).sum::<i64>() / 2;
        let is_middle = |pause: &&Pause| {
            left -= pause.idle;
            left < 0
        };
        by_length.iter().copied().find(is_middle).unwrap_or(by_length[0])
    }

    /// `1.20 s in 40 pauses, 30 ms on average`.
    pub(crate) fn idle_text(&self) -> String {
        let mean = format!(", {} on average", time(self.idle() / self.len() as i64));
        format!("{} in {}{}", time(self.idle()), counted(self.len(), "pause"), if self.len() > 1 { &mean } else { "" })
    }

    /// Takes this share of each away.
    pub(crate) fn trims(&self, part: f64) -> Vec<Trim> {
        self.iter().map(|pause| Trim { pause: (pause.length as f64 * part) as i64, ..Trim::of(pause.call) }).collect()
    }

    /// As [`Self::diagnosis`], at the place of what fills them.
    pub(crate) fn named(&self, culprit: Option<Culprit>, mut words: Words) -> Diagnosis {
        let Some(culprit) = culprit else { return self.diagnosis(Vec::new(), words) };
        words.evidence.extend(culprit.evidence());
        words.habit = culprit.habit;
        Diagnosis {
            place: Some(culprit.place),
            stack: culprit.stack,
            sites: Vec::new(),
            ..self.diagnosis(Vec::new(), words)
        }
    }

    /// A diagnosis that claims them, and whose fix is that they are gone, and `edits` too.
    pub(crate) fn diagnosis(&self, mut edits: Vec<Edit>, fault: impl Fault + 'static) -> Diagnosis {
        edits.push(Edit::Trim(self.trims(1.0)));
        let site = |pause: &Pause| self.view.timeline.calls[pause.call].site;
        let mut sites = grouped(self.iter(), |pause| site(pause));
        sites.sort_by_cached_key(|pauses| -pauses.iter().map(|pause| pause.idle).sum::<i64>());
        let Pause { call, span, .. } = *self.typical();
        let stretch = Span::new(span.start - span.length() / 2, span.end + span.length() / 2);
        Diagnosis {
            claim: Claim { pauses: distinct(self.ids.iter().copied()), ..Claim::default() },
            count: self.len(),
            is_own_code: true,
            worth: Worth::priced(self.idle(), edits),
            sites: sites.iter().map(|pauses| site(pauses[0])).collect(),
            example: Some(Example::of_call(call, stretch.clip(self.view.window.span))),
            ..Diagnosis::of(fault)
        }
    }
}

impl View<'_> {
    /// Whether it is a server with time to spare.
    pub(crate) fn keeps_up_with_requests(&self) -> bool {
        share(self.account.time_of(|cause| cause == Cause::Requests), self.window.length()) >= HOST_BOUND
    }

    /// Takes some activities out of all pauses.
    pub(crate) fn trims_of(&self, is_gone: impl Fn(&Activity) -> bool) -> Vec<Trim> {
        let trim = |(id, pause): (PauseId, &Pause)| {
            let gone = self.account.spent_in(id).filter(|&(activity, _)| is_gone(self.timeline.activity(activity)));
            Trim { pause: gone.map(|(_, time)| time).sum(), ..Trim::of(pause.call) }
        };
        self.account.pauses.entries().map(trim).filter(|trim| trim.pause > 0).collect()
    }
}
