//! The rules. Each file holds one: its explanation for users, its query, and the edit that its fix amounts to.

mod stuck;

use polars::prelude::{LazyFrame, PolarsResult};

use crate::candidate::{Candidate, Group};
use crate::scope::Scope;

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
    pub(crate) find: Find,
}

#[derive(Clone, Copy)]
pub(crate) enum Find {
    /// `query` picks rows of the timeline's waits. They are grouped by site, and `describe` is given each group.
    Waits {
        query: fn(&Scope) -> PolarsResult<LazyFrame>,
        describe: fn(&Group) -> Candidate,
    },
    Whole(fn(&Scope) -> PolarsResult<Vec<Candidate>>),
}

const IMPLICIT_SYNC: &str = "Implicit sync";
const EXPLICIT_SYNC: &str = "Explicit sync";
const SERIALIZATION: &str = "Serialization";
const SPIN_AND_HANG: &str = "Spin and hang";
const TRUST: &str = "Trust";

macro_rules! list {
    ($($rule:ident,)+) => {
        $(mod $rule;)+

        /// Every rule. Where two claim the same calls or kernels, the earlier is preferred.
        pub fn rules() -> &'static [Rule] {
            const RULES: &[Rule] = &[$($rule::RULE),+];
            RULES
        }
    };
}

list! {
    scalar_readback,
    pageable_copy,
    blocking_copy,
    allocator_sync,
    lazy_loading,
    launch_blocking,
    polling,
    cross_thread_sync,
    host_serialized_streams,
    wide_sync,
    excess_sync,
    default_stream_barrier,
    single_stream,
    false_dependency,
    launch_bound,
    gpu_idle,
    hung_kernel,
    hung_call,
    spinning_kernel,
    runaway_kernel,
    failed_call,
    incomplete_capture,
}
