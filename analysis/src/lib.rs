//! Turns a [`Trace`] into a [`Report`]: what waits, where, and what each fix is worth.
//!
//! It handles tens of millions of rows in time that grows with their number. It never touches files, sockets,
//! SQLite or pixels.

mod api;
mod candidate;
mod intervals;
mod occupancy;
mod ranking;
mod replay;
pub mod report;
mod rules;
mod scope;
mod summary;
mod timeline;
#[doc(hidden)]
pub mod units;
#[doc(hidden)]
pub mod views;
mod window;

use polars::error::PolarsError;
pub use report::Report;
pub use rules::{Rule, rules};
use unstall_ingest::Trace;

/// The stretch of a trace to judge.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub enum Selection {
    /// From the first GPU work to the last.
    #[default]
    Work,
    /// From the first NVTX range of this name to the end of the last, and of the work issued in them.
    Nvtx(String),
    /// Nanoseconds from the capture's start.
    Between { from: Option<i64>, to: Option<i64> },
}

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// What the report calls the trace.
    pub name: String,
    pub window: Selection,
    /// Rules whose findings are left out.
    pub ignore: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("the trace has no NVTX range \"{name}\"; {known}")]
    NoSuchRange { name: String, known: String },
    #[error("the window is empty: {0}")]
    EmptyWindow(String),
    #[error("the window holds no GPU work to replay")]
    NothingToReplay,
    #[error("there is no `{rule}` finding with a fix to replay; {known}")]
    NoSuchFix { rule: String, known: String },
    #[error("the trace has no kernel \"{name}\"; it has {known}")]
    NoSuchKernel { name: String, known: String },
    #[error("{}", .0.to_string().lines().next().unwrap_or_default())]
    Query(#[from] PolarsError),
}

/// Runs every rule, and prices the fixes by replay.
pub fn analyze(trace: Trace, options: &Options) -> Result<Report, Error> {
    let (tables, timeline) = (summary::tables(&trace), timeline::Timeline::new(trace, false));
    let scope = scope::Scope::new(&timeline, &options.window)?;
    let ranking = ranking::rank(&scope, &options.ignore)?;
    Ok(summary::report(&scope, &ranking, tables, &options.name))
}
