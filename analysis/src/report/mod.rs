//! The result of an analysis: all that a renderer, a comparison or a job view needs, at a bounded size.
//!
//! Saved reports must open in every later release, so a field that is added needs a default.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The version of the report's JSON. It changes only if a reader of an older one would be misled.
pub const SCHEMA_VERSION: u32 = 1;

macro_rules! data {
    ($($item:item)+) => {
        $(#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)] $item)+
    };
}

mod account;
mod finding;
mod pictures;
mod ranks;
mod tables;

pub use account::{Cause, HostStack, Portion, PortionKind};
pub use finding::{Alternative, Confidence, Finding, Mask, Role, Severity, Site, SiteKind};
pub use pictures::{Activity, Bar, BarKind, Excerpt, Gain, Lane, Overview, Point};
pub use ranks::{AbsentRank, LateRank, Lateness, RankLane, Ranks, RanksHang, Who};
pub use tables::{PartRow, Parts, TableRow, Tables};

data! {
    /// One trace, analysed. Times are nanoseconds, and instants count from the capture's start.
    pub struct Report {
        pub schema_version: u32,
        /// The version of unstall that wrote it.
        pub unstall_version: String,
        pub trace: TraceFacts,
        pub verdict: Verdict,
        pub window: WindowFacts,
        /// The program's outermost regular loop, so far as it lies in the window. Null if there is none.
        #[serde(default)]
        pub steps: Option<Steps>,
        /// Null if the trace has no ranges that tell.
        #[serde(default)]
        pub parts: Option<Parts>,
        /// Null if the window holds no collective.
        #[serde(default)]
        pub communication: Option<Communication>,
        /// Null unless the trace has several processes with collectives in common.
        #[serde(default)]
        pub ranks: Option<Ranks>,
        pub totals: Totals,
        /// Null if the window holds no GPU work.
        pub replay: Option<Replay>,
        /// What the fixes of all warnings save together.
        pub combined_saving_ns: i64,
        /// The cautious and the optimistic end of that, where the model gives only a range.
        #[serde(default)]
        pub combined_saving_range_ns: Option<[i64; 2]>,
        /// By severity, then by worth.
        pub findings: Vec<Finding>,
        pub gpu: GpuUse,
        /// GPU busy by kind of work and GPU idle by cause. The shares sum to the window.
        pub breakdown: Vec<Share>,
        /// The chain of work and host time that set the window's length. The shares sum to the window.
        pub critical_path: Vec<Share>,
        /// Where the window's time went, largest first. It sums to the window. The first release has none.
        #[serde(default)]
        pub account: Vec<Portion>,
        /// The part of it in which the GPU waits for the host, by call stack, as recorded.
        #[serde(default)]
        pub host_stacks: Vec<HostStack>,
        /// The rules whose findings were left out.
        #[serde(default)]
        pub ignored: Vec<String>,
        pub overview: Overview,
        /// Of the whole trace; of the window, if a large trace was read only around that.
        pub tables: Tables,
        /// Of what starts in the window. Null unless steps, a range or times were asked for.
        #[serde(default)]
        pub window_tables: Option<Tables>,
        /// Where each thread stood when the program hung, or was ended in a silence.
        #[serde(default)]
        pub threads: Vec<Thread>,
        /// What the capture lacks, and how to record it.
        pub lacks: Vec<Lack>,
    }

    pub struct TraceFacts {
        pub name: String,
        pub program: String,
        #[serde(default)]
        pub source: TraceSource,
        /// `CUDA`, `PyTorch`, `JAX` or `CuPy`.
        pub framework: String,
        /// The model of each GPU that ran work.
        pub gpus: Vec<String>,
        pub duration_ns: i64,
        /// The program was still running when the capture ended, so its length says nothing of its speed.
        #[serde(default)]
        pub was_stopped: bool,
        /// Nanoseconds since 1970.
        pub utc_start_ns: Option<i64>,
        /// The version of Nsight Systems that exported it.
        pub exporter: Option<String>,
        /// What its profiler never records, and so could not be checked.
        pub unchecked: Option<String>,
        /// `unstall watch` left the GPU's times out, so the report has steps, hangs and slowdowns, and no account.
        #[serde(default)]
        pub is_untimed: bool,
        /// What was switched on that slows a program down, such as stacks. Null if it is not known.
        pub options: Option<Vec<String>>,
        /// The rank that the job's launcher gave the program.
        pub rank: Option<u32>,
        /// NCCL kernels in the window, and their time.
        pub collectives: u64,
        pub collective_ns: i64,
    }

    /// What made a trace.
    #[derive(Copy, Eq)]
    #[serde(rename_all = "kebab-case")]
    pub enum TraceSource {
        #[default]
        Nsight,
        TorchProfiler,
        /// `unstall run`.
        Recorder,
        /// It shows one moment, so the report has no times.
        CoreDump,
        /// `unstall attach`, which has stacks and no GPU times.
        Attached,
    }

    pub struct Verdict {
        pub status: Status,
        pub text: String,
    }

    /// From the worst.
    #[derive(Copy, Eq, PartialOrd, Ord)]
    #[serde(rename_all = "kebab-case")]
    pub enum Status {
        Hung,
        /// A call returned an error.
        Failed,
        /// What is missing could change the answer: the capture is damaged, the window holds no GPU work, or the
        /// program was ended in a silence or unseen.
        CannotTell,
        /// There is a warning, or would be one if it were not accepted or ignored.
        Slow,
        /// The GPU idles for 15% of the window or more, and no rule has a fix.
        HostBound,
        #[default]
        Healthy,
    }

    pub struct WindowFacts {
        pub from_ns: i64,
        pub to_ns: i64,
        pub label: String,
        #[serde(default)]
        pub kind: WindowKind,
        /// The NVTX range's name, for a window of that kind.
        #[serde(default)]
        pub range: Option<String>,
        /// For a window of times: no GPU work comes after it.
        #[serde(default)]
        pub reaches_end: bool,
    }

    /// How the window was chosen.
    #[derive(Copy, Eq)]
    #[serde(rename_all = "kebab-case")]
    pub enum WindowKind {
        /// From the first GPU work to the last.
        #[default]
        Whole,
        Range,
        Times,
        Steps,
    }

    /// A step lasts from the end of the previous step's GPU work to the end of its own. Steps are numbered from 0,
    /// with those of the warm-up.
    pub struct Steps {
        pub count: u64,
        pub median_ns: i64,
        pub p95_ns: i64,
        pub mean_ns: i64,
        /// The number of the first of them.
        pub first: u64,
        /// How many steps the whole loop has, and how many of those are its warm-up.
        pub total: u64,
        pub warm_up: u64,
        /// The range that marks the steps, where one agrees with the work.
        pub range: Option<String>,
        /// From the trace's first GPU work to these steps, and from them to its last.
        pub before_ns: i64,
        pub after_ns: i64,
        /// The time in kernels of the median step.
        pub kernel_ns: i64,
        /// How many kernels the median step has, and how many threads those have together. 0 if it is not known.
        #[serde(default)]
        pub kernels: u64,
        #[serde(default)]
        pub threads: u64,
        /// In order. Each is the longest of `steps_per_time` steps.
        pub times_ns: Vec<i64>,
        pub steps_per_time: u64,
        /// How many steps take half as long again as the median, and the worst of them.
        pub slow: u64,
        pub slowest: Vec<SlowStep>,
    }

    pub struct SlowStep {
        pub number: u64,
        pub from_ns: i64,
        pub time_ns: i64,
        /// What it has that the median step lacks, largest first.
        pub extra: Vec<Share>,
    }

    /// NCCL's kernels in the window.
    pub struct Communication {
        /// The part of the window in which a GPU runs a collective and no other kernel, as the mean over GPUs.
        pub exposed_share: f64,
        /// The sizes of their messages, so far as the trace has them.
        pub bytes: u64,
        /// The median over the larger messages of size over time. In one rank's trace that time includes waiting.
        pub bytes_per_second: Option<f64>,
    }

    /// Of the whole export, whatever the window.
    pub struct Totals {
        pub kernels: u64,
        pub kernel_ns: i64,
        pub copies: u64,
    }

    /// The window's length as recorded, and as replayed with nothing changed.
    #[derive(Copy)]
    pub struct Replay {
        pub recorded_ns: i64,
        pub replayed_ns: i64,
        /// Without the cost of unstall's own recorder. Savings are then those of this run. Null for other profilers.
        #[serde(default)]
        pub unprofiled_ns: Option<i64>,
    }

    pub struct Thread {
        pub pid: u32,
        pub tid: u32,
        pub name: String,
        /// `running`, `gil`, `lock`, `sleep`, `requests`, `io`, `child` or `blocked`.
        pub state: String,
        /// From the innermost frame.
        pub stack: Vec<String>,
        /// Those of its frames that are the user's own.
        #[serde(default)]
        pub own: Vec<String>,
        /// It was at another line within the last two seconds.
        #[serde(default)]
        pub moves: bool,
    }

    pub struct GpuUse {
        /// Time in the window during which a GPU ran anything; with several GPUs, their mean.
        pub busy_ns: i64,
        /// The share of the SMs' block slots in use while kernels ran, if the export tells.
        pub sm_fill: Option<f64>,
        /// Both as percentages of equal slices of the window, averaged over the GPUs.
        pub busy_series: Vec<u8>,
        pub fill_series: Vec<u8>,
        /// For `unstall attach`, where NVML answers: `spins`, `works` or `idles`.
        #[serde(default)]
        pub state: Option<String>,
    }

    pub struct Share {
        pub group: ShareGroup,
        pub label: String,
        pub time_ns: i64,
    }

    #[derive(Copy, Eq, PartialOrd, Ord, Hash)]
    #[serde(rename_all = "kebab-case")]
    pub enum ShareGroup {
        #[default]
        Kernel,
        Copy,
        Host,
        Idle,
    }

    pub struct Lack {
        pub what: String,
        pub how: String,
    }
}

impl Report {
    pub fn window_ns(&self) -> i64 {
        self.window.to_ns - self.window.from_ns
    }

    /// The window as the user knows it: without the recorder's cost, where that is known.
    pub fn run_ns(&self) -> i64 {
        self.replay.and_then(|replay| replay.unprofiled_ns).unwrap_or(self.window_ns())
    }

    /// The window's length with all warnings fixed, if that is shorter: `about 9.6 ms a step`, or a range.
    pub fn prediction(&self) -> Option<String> {
        let left = |saving: i64| self.per_step((self.run_ns() - saving).max(0));
        let (best, worst) = (left(self.combined_saving_ns), self.combined_saving_range_ns.map(|[low, _]| left(low)));
        (self.combined_saving_ns > 0).then(|| match worst.filter(|worst| *worst != best) {
            Some(worst) => format!("{} to {worst}", best.trim_end_matches(" a step")),
            None => format!("about {best}"),
        })
    }

    /// The steps, if the window consists of them.
    pub fn window_steps(&self) -> Option<&Steps> {
        self.steps.as_ref().filter(|steps| self.window.kind == WindowKind::Steps && steps.count > 0)
    }

    /// A time of the whole window as users are told it: `7.7 ms a step`, if the window consists of steps.
    pub fn per_step(&self, ns: i64) -> String {
        let time = crate::base::time;
        self.window_steps().map_or(time(ns), |steps| format!("{} a step", time(ns / steps.count as i64)))
    }

    /// The errors and warnings.
    pub fn alarms(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| finding.severity != Severity::Note)
    }
}

impl Replay {
    /// By what share the replay misses the recording.
    pub fn error(self) -> f64 {
        crate::base::share(self.replayed_ns - self.recorded_ns, self.recorded_ns).abs()
    }

    /// Whether it misses by as much as a warning is worth, so that one could hide in the difference.
    pub(crate) fn is_off(self) -> bool {
        (self.replayed_ns - self.recorded_ns).abs() > crate::base::worth_a_warning(self.recorded_ns)
    }

    /// Whether it is close enough for its predictions to be believed.
    pub fn is_faithful(self) -> bool {
        self.error() <= crate::base::FAITHFUL
    }
}

impl Status {
    pub fn name(self) -> &'static str {
        match self {
            Self::Hung => "hung",
            Self::Failed => "failed",
            Self::CannotTell => "cannot-tell",
            Self::Slow => "slow",
            Self::HostBound => "host-bound",
            Self::Healthy => "healthy",
        }
    }
}
