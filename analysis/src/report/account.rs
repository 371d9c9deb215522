//! Where the window's time went.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

data! {
    /// The rows of the account that have one cause, name and rule. With several GPUs, its time is the mean of theirs.
    pub struct Portion {
        pub kind: PortionKind,
        /// Null in a report from before the account had causes.
        #[serde(default)]
        pub cause: Option<Cause>,
        /// The kernel, the copy, the call or the host's function. Empty for the rest of its cause.
        pub name: String,
        /// The site with most of this time, and its `file:line` if it has one.
        pub site: String,
        #[serde(default)]
        pub source: Option<String>,
        /// The rule whose warning claims it.
        #[serde(default)]
        pub rule: Option<String>,
        pub time_ns: i64,
    }

    pub struct HostStack {
        /// From the outermost: your own frames, or else the ranges, and last the library's function or the CUDA call.
        /// Empty for the rest of its cause.
        pub frames: Vec<String>,
        /// These three are as in `account`.
        pub cause: Cause,
        pub name: String,
        pub rule: Option<String>,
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
        /// Time in any other CUDA call, and a framework's dispatch between launches.
        Call,
        /// The host's own code.
        Host,
        /// The GPU idles, and no thread of the program is known to be why.
        Gap,
    }

    /// What a GPU did, or why it did nothing.
    #[derive(Copy, Eq, PartialOrd, Ord, Hash)]
    #[serde(rename_all = "kebab-case")]
    pub enum Cause {
        #[default]
        Kernel,
        Graph,
        /// These two count only while nothing computes beside them.
        Collective,
        Copy,
        HostCode,
        /// Nothing is asked of the program.
        Requests,
        /// What a process pays once: loading kernels, compiling, setting libraries up and filling its allocator.
        FirstUse,
        Launching,
        Returning,
        Allocating,
        OtherCall,
        Queued,
        Profiler,
        Unexplained,
        NotRecorded,
    }
}

impl Cause {
    pub fn kind(self) -> PortionKind {
        match self {
            Self::Kernel | Self::Graph | Self::Collective => PortionKind::Kernel,
            Self::Copy => PortionKind::Copy,
            Self::HostCode => PortionKind::Host,
            Self::Returning => PortionKind::Wait,
            Self::FirstUse | Self::Launching | Self::Allocating | Self::OtherCall => PortionKind::Call,
            Self::Requests | Self::Queued | Self::Profiler | Self::Unexplained | Self::NotRecorded => PortionKind::Gap,
        }
    }

    pub fn is_idle(self) -> bool {
        self > Self::Copy
    }

    /// In a word or two, and as it reads after "while".
    pub fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Kernel | Self::Collective => ("kernels", "kernels"),
            Self::Graph => ("graphs", "graphs"),
            Self::Copy => ("copies", "copies and memsets only"),
            Self::HostCode => ("host code", "the host runs its own code"),
            Self::Requests => ("no requests", "the program waits for requests"),
            Self::FirstUse => ("first use", "the host pays what is paid only once"),
            Self::Launching => ("launching", "the host is launching work"),
            Self::Returning => ("after waits", "the host returns from a wait"),
            Self::Allocating => ("allocating", "the host allocates or frees"),
            Self::OtherCall => ("CUDA calls", "the host is in other CUDA calls"),
            Self::Queued => ("gaps", "queued work is handed over"),
            Self::Profiler => ("profiler", "the profiler does its own work"),
            Self::Unexplained => ("unexplained", "it waits for something that the trace does not show"),
            Self::NotRecorded => ("not recorded", "the host's calls were not recorded"),
        }
    }
}

impl Portion {
    pub fn is_idle(&self) -> bool {
        self.kind > PortionKind::Copy
    }

    /// `metrics.py:18 in macro_f1`, `cudaMalloc at solver.cu:40`, or whatever is known of it.
    pub fn label(&self) -> String {
        match &self.source {
            Some(_) if self.name == self.site => self.site.clone(),
            Some(_) if self.kind == PortionKind::Host && self.name.contains(' ') && !self.name.contains('(') => {
                format!("{}, at {}", self.name, self.site)
            }
            Some(_) if self.kind == PortionKind::Host => format!("{} in {}", self.site, self.name),
            Some(_) if self.is_idle() && !self.name.is_empty() => format!("{} at {}", self.name, self.site),
            _ => self.name.clone(),
        }
    }
}

impl super::Report {
    /// The account of [`Self::run_ns`]. The recorder's cost comes out of the calls first, and then out of all other idle time.
    pub fn run_account(&self) -> Vec<Portion> {
        let (mut account, mut cost) = (self.account.clone(), self.window_ns() - self.run_ns());
        let in_calls =
            |portion: &Portion| matches!(portion.cause, Some(Cause::Launching | Cause::Returning | Cause::Queued));
        for (pays, most) in [(in_calls as fn(&Portion) -> bool, 0.9), (Portion::is_idle, 1.0)] {
            let mut left: i64 = account.iter().filter(|portion| pays(portion)).map(|portion| portion.time_ns).sum();
            let mut due = cost.min((most * left as f64) as i64);
            cost -= due;
            for portion in account.iter_mut().filter(|portion| pays(portion) && portion.time_ns > 0) {
                let own = (i128::from(due) * i128::from(portion.time_ns) / i128::from(left.max(1))) as i64;
                (left, due, portion.time_ns) = (left - portion.time_ns, due - own, portion.time_ns - own);
            }
        }
        account.sort_by_key(|portion| -portion.time_ns);
        account
    }

    /// The time in which the GPU worked, or nothing was asked of the program.
    pub fn needed_ns(&self) -> i64 {
        let unasked = self.account.iter().filter(|portion| portion.cause == Some(Cause::Requests));
        self.gpu.busy_ns + unasked.map(|portion| portion.time_ns).sum::<i64>()
    }

    /// The time in first uses, if that makes the window a cold start.
    pub fn cold_start_ns(&self) -> Option<i64> {
        let first = self.account.iter().filter(|portion| portion.cause == Some(Cause::FirstUse));
        Some(first.map(|portion| portion.time_ns).sum()).filter(|&time| crate::base::is_cold(time, self.window_ns()))
    }
}
