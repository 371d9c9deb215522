//! Turns a [`Trace`] into a [`Report`]: what waits, where, and what each fix is worth.
//!
//! It handles tens of millions of rows in time that grows with their number. It never touches files, sockets,
//! SQLite or pixels.

mod analysis;
mod api;
mod bandwidth;
mod breakdown;
mod candidate;
mod error;
mod errors;
mod frame;
mod ids;
mod intervals;
mod items;
#[doc(hidden)]
pub mod job;
mod occupancy;
mod options;
mod ranking;
mod replay;
pub mod report;
mod rules;
mod scope;
mod steps;
mod stop;
mod summary;
#[cfg(test)]
mod testing;
mod timeline;
#[doc(hidden)]
pub mod units;
#[doc(hidden)]
pub mod views;
mod window;

#[doc(hidden)]
pub use analysis::Analysis;
pub use error::Error;
pub use options::{Options, Selection};
pub use report::Report;
pub use rules::{Rule, rules};
#[doc(hidden)]
pub use stop::Stop;
use unstall_ingest::Trace;

/// Runs every rule, and prices the fixes by replay.
pub fn analyze(trace: Trace, options: &Options) -> Result<Report, Error> {
    Analysis::new(trace, options)?.report()
}
