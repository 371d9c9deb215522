//! One fault, with its place and its price.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Excerpt;

data! {
    pub struct Finding {
        /// The same in every run while the rule, the file, the function and the line's text are. The line may move.
        #[serde(default)]
        pub id: String,
        pub rule: String,
        #[serde(default)]
        pub role: Role,
        pub severity: Severity,
        pub confidence: Confidence,
        /// How often it happened.
        pub count: u64,
        /// What this fix alone saves; the optimistic end where there is a range. Null where it has no meaning.
        pub saving_ns: Option<i64>,
        /// The cautious and the optimistic end, where the model gives only a range.
        pub saving_range_ns: Option<[i64; 2]>,
        /// The fix also removes host time that the trace does not show.
        pub saving_is_lower_bound: bool,
        /// Set if another fault hides this one.
        pub masked_by: Option<Mask>,
        /// The rule of a finding whose fix leaves this one nothing to save.
        #[serde(default)]
        pub covered_by: Option<String>,
        /// The reason for which a team has accepted it, which makes it a note.
        pub accepted: Option<String>,
        /// How long its calls were blocked.
        pub blocked_ns: Option<i64>,
        /// How long a kernel held its stream or was held, or how long a hang had lasted.
        pub held_ns: Option<i64>,
        /// When a hang began.
        pub since_ns: Option<i64>,
        /// It is a hang or a wait inside a collective, so its cause may lie on another rank.
        #[serde(default)]
        pub in_collective: bool,
        pub title: String,
        pub site: Site,
        pub evidence: Vec<String>,
        /// What waits for a hang.
        pub waiting: Option<String>,
        pub fix: String,
        /// Other ways to fix it, each with its own price.
        #[serde(default)]
        pub alternatives: Vec<Alternative>,
        /// For a hang: what to try if the fix does not apply.
        pub otherwise: Option<String>,
        pub assumes: Vec<String>,
        /// One typical occurrence.
        pub excerpt: Option<Excerpt>,
    }

    /// What a rule's findings say of a run.
    #[derive(Copy, Eq)]
    #[serde(rename_all = "kebab-case")]
    pub enum Role {
        /// It is slower than it need be.
        #[default]
        Slowdown,
        /// Its GPU waits for host code that no rule explains.
        HostTime,
        Hang,
        /// A call failed.
        Failure,
        /// Its capture is incomplete.
        Capture,
    }

    /// Ordered from the least severe.
    #[derive(Copy, Eq, PartialOrd, Ord)]
    #[serde(rename_all = "kebab-case")]
    pub enum Severity {
        #[default]
        Note,
        Warning,
        Error,
    }

    #[derive(Copy, Eq, PartialOrd, Ord)]
    #[serde(rename_all = "kebab-case")]
    pub enum Confidence {
        Low,
        Medium,
        #[default]
        High,
    }

    pub struct Alternative {
        pub fix: String,
        pub saving_ns: i64,
    }

    pub struct Mask {
        /// The other finding's rule.
        pub rule: String,
        /// What this fix saves once that one is fixed.
        pub adds_ns: i64,
    }

    /// Where in the program.
    pub struct Site {
        /// The most exact of the fields below, ready to show.
        pub label: String,
        /// Which of them that is.
        #[serde(default)]
        pub kind: SiteKind,
        /// `file:line`. A whole path has lost its folders, but for those within an installed package.
        pub source: Option<String>,
        /// The text of that line, if it was at hand.
        pub text: Option<String>,
        pub function: Option<String>,
        /// The user's own frames, from the innermost, such as `train.py:74 in main`.
        #[serde(default)]
        pub stack: Vec<String>,
        /// NVTX ranges, from the outermost.
        pub nvtx: Option<String>,
        /// The framework's module and operator, where the label is a source line.
        pub operation: Option<String>,
        /// The kernels launched before and after, where the trace has no source line or function.
        pub neighbours: Option<String>,
        /// How to record a more exact place.
        pub hint: Option<String>,
        /// Further places that this finding covers.
        pub others: Vec<String>,
    }

    #[derive(Copy, Eq)]
    #[serde(rename_all = "kebab-case")]
    pub enum SiteKind {
        #[default]
        Unknown,
        /// Only the thread is known, whose number differs from run to run.
        Thread,
        Neighbours,
        Range,
        Function,
        Line,
    }
}

impl Severity {
    pub fn name(self) -> &'static str {
        match self {
            Self::Note => "note",
            Self::Warning => "warning",
            Self::Error => "error",
        }
    }
}

impl Confidence {
    pub fn name(self) -> &'static str {
        match self {
            Self::Low => "low",
            Self::Medium => "medium",
            Self::High => "high",
        }
    }
}
