//! What a rule is.

use polars::prelude::{LazyFrame, PolarsResult};

use super::group::Group;
use crate::candidate::Candidate;
use crate::report::Role;
use crate::scope::Scope;
use crate::timeline::frames::Frames;

/// A kind of fault that unstall finds. The texts are Markdown.
#[non_exhaustive]
pub struct Rule {
    pub id: &'static str,
    pub family: &'static str,
    /// One sentence.
    pub summary: &'static str,
    /// What happens, and how unstall recognises it.
    pub explanation: &'static str,
    pub fix: &'static str,
    /// When the finding does not matter, or is wrong.
    pub ignore_when: &'static str,
    pub role: Role,
    pub(crate) find: Find,
}

#[derive(Clone, Copy)]
pub(crate) enum Find {
    /// `query` picks rows of the frame of waits. They are grouped by site, and `describe` is given each group.
    Waits { query: fn(LazyFrame) -> PolarsResult<LazyFrame>, describe: fn(&Group) -> Candidate },
    /// Any other query.
    Whole(fn(&Scope, &Frames) -> PolarsResult<Vec<Candidate>>),
    /// For rules that reason about rows that are missing, which no query can select.
    Plain(fn(&Scope) -> Vec<Candidate>),
    /// For a rule that has several cases.
    Each(&'static [Find]),
}

impl Rule {
    pub(crate) fn finds(&self) -> impl Iterator<Item = Find> {
        (if let Find::Each(all) = self.find { all } else { std::slice::from_ref(&self.find) }).iter().copied()
    }

    pub(crate) fn is_about_host_work(&self) -> bool {
        self.family == HOST_WORK
    }
}

pub(super) const IMPLICIT_SYNC: &str = "Implicit sync";
pub(super) const EXPLICIT_SYNC: &str = "Explicit sync";
pub(super) const SERIALIZATION: &str = "Serialization";
pub(super) const HOST_WORK: &str = "Host work";
pub(super) const SPIN_AND_HANG: &str = "Spin and hang";
pub(super) const TRUST: &str = "Trust";
