//! Turns a trace into a [`Report`]: where the time goes, why, and what each fix is worth.
//!
//! It handles tens of millions of rows in time that grows with their number. It never touches files, sockets,
//! SQLite or pixels. Each module imports only those that docs/architecture.md lists before it.

mod account;
mod analysis;
mod base;
mod diagnosis;
pub mod job;
mod libraries;
mod progress;
mod ranking;
mod replay;
pub mod report;
mod rules;
mod steps;
mod summary;
#[cfg(test)]
mod testing;
mod timeline;
mod verdict;
pub mod views;

pub use analysis::Analysis;
pub use base::{Error, Options, Selection, Stop, units};
pub use diagnosis::Rule;
pub use ranking::{Changes, Prediction, Speedup};
pub use report::Report;
pub use rules::is_estimate;

/// Every rule, family by family.
pub fn rules() -> Vec<&'static Rule> {
    base::grouped(rules::RULES.iter().chain(progress::RULES), |rule| rule.family).concat()
}
