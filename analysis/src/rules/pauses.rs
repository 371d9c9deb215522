//! The pauses of the host that one rule claims, and what all rules about pauses say of them.

use polars::prelude::PolarsResult;

use crate::candidate::{Candidate, Example, Worth};
use crate::frame::Row;
use crate::ids::PauseId;
use crate::intervals::Span;
use crate::items::grouped;
use crate::replay::{Edit, Trim};
use crate::scope::Scope;
use crate::timeline::Pause;
use crate::units::{counted, time};

pub(super) struct Pauses<'a> {
    scope: &'a Scope,
    /// In order, and never empty.
    all: Vec<&'a Pause>,
}

impl<'a> Pauses<'a> {
    /// From a group of the frame of pauses.
    pub(super) fn of(scope: &'a Scope, group: &Row) -> PolarsResult<Self> {
        let ids: Vec<PauseId> = group.get("pause")?;
        Ok(Self { scope, all: ids.into_iter().map(|id| &scope.breakdown.pauses[id]).collect() })
    }

    pub(super) fn len(&self) -> usize {
        self.all.len()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &'a Pause> + Clone {
        self.all.iter().copied()
    }

    pub(super) fn idle(&self) -> i64 {
        self.iter().map(|pause| pause.idle).sum()
    }

    /// The one in which the middle of all idle time falls, by length.
    pub(super) fn typical(&self) -> &'a Pause {
        let mut by_length = self.all.clone();
        by_length.sort_by_key(|pause| pause.idle);
        let mut left = self.idle() / 2;
        let is_middle = |pause: &&Pause| {
            left -= pause.idle;
            left < 0
        };
        by_length.into_iter().find(is_middle).unwrap_or(self.all[0])
    }

    pub(super) fn idle_text(&self) -> String {
        format!("the GPU idles for {} in {}", time(self.idle()), counted(self.len(), "such pause"))
    }

    /// The typical pause, with some of what comes before and after.
    pub(super) fn example(&self) -> Example {
        let Pause { call, span, .. } = *self.typical();
        let stretch = Span::new(span.start - span.length() / 2, span.end + span.length() / 2);
        Example::of_call(call, stretch.clip(self.scope.window.span))
    }

    /// A candidate whose fix is that the pauses are gone, and `edits` too.
    pub(super) fn candidate(&self, mut edits: Vec<Edit>) -> Candidate {
        let gone = |pause: &Pause| Trim { pause: pause.span.length(), ..Trim::of(pause.call) };
        edits.push(Edit::Trim(self.iter().map(gone).collect()));
        let site = |pause: &Pause| self.scope.timeline.calls[pause.call].site;
        let mut sites = grouped(self.iter(), |pause| site(pause));
        sites.sort_by_cached_key(|pauses| -pauses.iter().map(|pause| pause.idle).sum::<i64>());
        Candidate {
            count: self.len(),
            is_own_code: true,
            worth: Worth::priced(self.idle(), edits),
            sites: sites.iter().map(|pauses| site(pauses[0])).collect(),
            example: Some(self.example()),
            ..Candidate::default()
        }
    }
}
