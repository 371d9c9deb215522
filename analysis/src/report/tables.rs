//! Totals by name.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

data! {
    /// The smallest rows are summed into a last one.
    pub struct Tables {
        pub kernels: Vec<TableRow>,
        pub calls: Vec<TableRow>,
        pub copies: Vec<TableRow>,
        pub ranges: Vec<TableRow>,
        /// The time inside any range, added up over the threads. Nested ranges count once.
        #[serde(default)]
        pub in_ranges_ns: i64,
    }

    /// The window's time by the ranges that PyTorch records. GPU time is that of the work issued inside a range, and
    /// host time includes its waits.
    pub struct Parts {
        /// Data, forward, backward and optimizer. Forward is every operator and module outside the other three.
        pub phases: Vec<PartRow>,
        /// The largest, by the outermost operator.
        pub operators: Vec<PartRow>,
        /// The largest, each without the modules inside it.
        pub modules: Vec<PartRow>,
    }

    pub struct PartRow {
        pub name: String,
        pub gpu_ns: i64,
        pub host_ns: i64,
    }

    pub struct TableRow {
        pub name: String,
        /// For a kernel: the short name that findings use, with the functor of a generic one.
        pub label: Option<String>,
        pub count: u64,
        pub total_ns: i64,
        pub min_ns: i64,
        pub max_ns: i64,
        pub bytes: u64,
    }
}
