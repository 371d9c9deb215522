//! Batches: their inputs, their shards and their output folder.

mod inputs;
pub mod layout;
mod shard;

use serde::{Deserialize, Serialize};

pub use inputs::{Entry, Listing, list};
pub use shard::Shard;

/// Every input of the batch, of all shards, so that `merge` can name the missing.
#[derive(Serialize, Deserialize)]
pub struct Manifest {
    pub format_version: u32,
    pub inputs: Vec<Entry>,
    /// The arguments that gave no input, and why.
    #[serde(default)]
    pub problems: Vec<(String, String)>,
}
