//! What a report's charts draw.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

data! {
    /// A short stretch of the timeline.
    pub struct Excerpt {
        pub from_ns: i64,
        pub to_ns: i64,
        pub lanes: Vec<Lane>,
        pub recorded: Vec<Bar>,
        /// The same calls and work, replayed with the fix. Empty if there is no fix to replay.
        pub replayed: Vec<Bar>,
        /// From what waited to what it waited for.
        pub arrow: Option<[Point; 2]>,
        /// What the fix does to the length of this stretch.
        #[serde(default)]
        pub gain: Option<Gain>,
    }

    #[derive(Copy)]
    pub struct Gain {
        /// How many steps the stretch consists of, or 0.
        pub steps: u32,
        /// Its length in the replay, without the fix and with it.
        pub before_ns: i64,
        pub after_ns: i64,
        /// What unstall's own recorder added to the recorded stretch.
        pub recorder_ns: i64,
    }

    pub struct Lane {
        pub label: String,
        pub is_gpu: bool,
    }

    #[derive(Copy)]
    pub struct Point {
        pub lane: usize,
        pub at_ns: i64,
    }

    pub struct Bar {
        pub lane: usize,
        pub start_ns: i64,
        pub end_ns: i64,
        pub kind: BarKind,
        pub label: String,
        /// More than one where bars too small to see were joined.
        pub count: u32,
        /// The gaps between those.
        #[serde(default)]
        pub idle_ns: i64,
        /// It is what the finding is about.
        pub marked: bool,
    }

    #[derive(Copy, Eq)]
    #[serde(rename_all = "kebab-case")]
    pub enum BarKind {
        #[default]
        Call,
        /// A call that was blocked.
        Wait,
        Kernel,
        Copy,
        /// It had not ended when the capture did.
        Unfinished,
        /// It was issued, and never started.
        Queued,
        /// The host's own code between two calls, if the finding blames it.
        Pause,
    }

    /// The whole window in equal slices.
    pub struct Overview {
        pub lanes: Vec<Lane>,
        /// One for each lane.
        pub recorded: Vec<Activity>,
        /// With all warnings fixed, on the same scale. Empty if nothing would change.
        pub predicted: Vec<Activity>,
    }

    /// Percentages of each slice.
    pub struct Activity {
        /// Kernels on a GPU lane, calls on a host lane.
        pub working: Vec<u8>,
        /// Copies on a GPU lane, blocked calls on a host lane.
        pub other: Vec<u8>,
    }
}
