//! How the ranks of a job work together.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

data! {
    /// The collectives of several ranks, matched with each other.
    pub struct Ranks {
        /// Which rank to look at, and why.
        pub headline: String,
        pub evidence: Vec<String>,
        /// Null if nothing is wrong between the ranks.
        pub fix: Option<String>,
        /// How many ranks are known.
        pub count: u64,
        /// The median rank's window, and its steps; 0 if it has none.
        pub window_ns: i64,
        pub steps: u64,
        /// How many collectives, sends and receives in the window were matched.
        pub matched: u64,
        /// Of the mean rank: its time in those before the last rank had arrived, and after, and what it moved.
        pub waiting_ns: i64,
        pub transfer_ns: i64,
        pub bytes: u64,
        /// What the job loses because ranks arrive late.
        pub late_ns: i64,
        pub lateness: Lateness,
        /// The ranks that cost the most by being late, from the worst.
        pub late: Vec<LateRank>,
        pub hang: Option<RanksHang>,
        /// At most 48 of the ranks, over `lanes_ns` on one clock.
        pub lanes: Vec<RankLane>,
        pub lanes_ns: i64,
    }

    #[derive(Copy, Eq)]
    #[serde(rename_all = "kebab-case")]
    pub enum Lateness {
        /// It costs less than a warning is worth.
        #[default]
        Slight,
        OneRank,
        InTurn,
    }

    pub struct Who {
        /// `rank 2`, or `process 5002` if its rank is not known.
        pub label: String,
        pub rank: Option<u32>,
        /// The place of its trace among a job's members; in a report, among the trace's ranks.
        pub member: usize,
    }

    pub struct LateRank {
        pub who: Who,
        /// How often it came last by enough to matter, and what that cost the job.
        pub times: u64,
        pub cost_ns: i64,
        /// The rule and the site of its own finding that explains that.
        pub cause: Option<[String; 2]>,
    }

    pub struct RanksHang {
        pub collective: String,
        /// The ranks that are stuck in a collective.
        pub inside: Vec<Who>,
        /// Those that they wait for, which are in none.
        pub absent: Vec<AbsentRank>,
    }

    pub struct AbsentRank {
        pub who: Who,
        /// What it did last.
        pub last: String,
    }

    /// Percentages of equal slices.
    pub struct RankLane {
        pub who: Who,
        /// It is the late or an absent one.
        pub marked: bool,
        pub waiting: Vec<u8>,
        pub transfer: Vec<u8>,
    }
}
