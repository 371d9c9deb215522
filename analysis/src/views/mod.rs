//! What the command line offers beside the report. None of this is a stable interface; its output is.

pub mod accept;
pub mod calibrate;
pub mod diff;
pub mod events;
pub mod explorer;
pub mod job;
pub mod query;
pub mod what_if;
