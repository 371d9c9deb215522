//! What every other folder builds on: typed indexes, spans of time, frames, figures in words, and the thresholds.

mod error;
mod frame;
mod ids;
mod intervals;
mod items;
mod options;
mod stop;
mod thresholds;
pub mod units;

pub use error::Error;
pub(crate) use frame::*;
pub(crate) use ids::*;
pub use intervals::*;
pub(crate) use items::*;
pub use options::{Options, Selection};
pub use stop::Stop;
pub(crate) use thresholds::*;
pub(crate) use units::*;
