//! What the command line offers beside the report.

pub mod accept;
pub mod calibrate;
pub mod diff;
pub mod events;
pub mod explorer;
pub mod pulse;
pub mod query;
