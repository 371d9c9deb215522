//! The critical path in the detail that a comparison needs.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

data! {
    pub struct Portion {
        pub kind: PortionKind,
        /// The kernel, the copy or the call; for the host, where it was. Empty for the rest of its kind.
        pub name: String,
        /// The site with most of this time.
        pub site: String,
        pub time_ns: i64,
    }

    #[derive(Copy, Eq, PartialOrd, Ord, Hash)]
    #[serde(rename_all = "kebab-case")]
    pub enum PortionKind {
        #[default]
        Kernel,
        Copy,
        /// Time in a call that can wait, beyond the work that it waits for.
        Wait,
        /// Time in any other CUDA call.
        Call,
        /// The host's own code.
        Host,
        /// Between queued pieces of GPU work.
        Gap,
    }
}
