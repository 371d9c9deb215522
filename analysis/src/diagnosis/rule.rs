//! What a rule is, and what it sees.

use polars::prelude::{LazyFrame, PolarsResult};

use super::{Diagnosis, Waits};
use crate::account::{Account, Earlier, Frames};
use crate::base::PauseId;
use crate::report::Role;
use crate::steps::{Loop, Window};
use crate::timeline::Timeline;

/// A kind of fault that unstall finds. The texts are Markdown.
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
    /// Empty for those that progress or a job reports.
    pub(crate) methods: &'static [Method],
}

#[derive(Clone, Copy)]
pub(crate) enum Method {
    /// A query on the frame of waits. Its rows are grouped by site, and each group is diagnosed.
    Waits(fn(LazyFrame) -> PolarsResult<LazyFrame>, fn(&Waits) -> Diagnosis),
    /// Any other query.
    Rows(fn(&View) -> PolarsResult<Vec<Diagnosis>>),
    /// One that is given the pauses which those have claimed.
    Rest(fn(&View, &[PauseId]) -> PolarsResult<Vec<Diagnosis>>),
}

pub(crate) struct View<'a> {
    pub frames: Frames,
    /// What the frames' ids refer to.
    pub timeline: &'a Timeline,
    pub account: &'a Account,
    pub steps: Option<&'a Loop>,
    pub window: &'a Window,
    pub earlier: Option<&'a Earlier>,
}

impl Rule {
    pub(crate) fn is_about_host_work(&self) -> bool {
        self.family == HOST_WORK
    }
}

pub(crate) const IMPLICIT_SYNC: &str = "Implicit sync";
pub(crate) const EXPLICIT_SYNC: &str = "Explicit sync";
pub(crate) const SERIALIZATION: &str = "Serialization";
pub(crate) const HOST_WORK: &str = "Host work";
pub(crate) const KERNELS: &str = "Kernels";
pub(crate) const SPIN_AND_HANG: &str = "Spin and hang";
pub(crate) const TRUST: &str = "Trust";
