//! What was under way when a program was stopped. Indexes are those of a [`Trace`](crate::Trace).

/// GPU work that was issued, and is not known to have ended.
#[derive(Clone, Copy, Debug)]
pub struct Pending {
    pub process: u32,
    pub correlation: u32,
    pub stream: u32,
    pub shape: u32,
    /// The stack of its kernel's first launch, or [`NONE`](crate::NONE).
    pub origin: u32,
}

/// A call that never returned.
#[derive(Clone, Copy, Debug)]
pub struct OpenCall {
    pub start: i64,
    pub thread: u32,
    pub name: u32,
    pub stack: u32,
}

/// A call that asked for GPU memory, or gave it back.
#[derive(Clone, Copy, Debug)]
pub struct Allocation {
    /// When the call began.
    pub time: i64,
    pub thread: u32,
    /// Negative for a free.
    pub bytes: i64,
    pub has_failed: bool,
}

/// How the program ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Ending {
    /// The profiler does not say.
    #[default]
    Unknown,
    /// With this status.
    Exited(u32),
    /// Of this signal.
    Killed(u32),
    /// It was still running when the recording was ended: by this signal, or else by a time limit.
    Stopped(Option<u32>),
}

/// Why a recording of `unstall run` has less than it should.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Loss {
    /// Some processes could not record, for this reason.
    NoCupti(String),
    /// It reached its size limit at this time.
    OverLimit(i64),
    DiskFull(i64),
    /// It was not finished by `unstall run`, or its end is cut off.
    Unclosed,
    /// CUPTI had no room for some GPU times.
    Dropped,
    /// The stacks of this Python version cannot be read.
    UnknownPython(String),
    /// The program started this profiler, which then got no GPU events.
    OtherProfiler(String),
    /// Why some stacks could not be sampled.
    NoSamples(String),
}

/// The kernels that were on a process's GPUs at one moment.
#[derive(Clone, Debug, Default)]
pub struct Dump {
    pub kernels: Vec<Resident>,
    /// An exception that the dump ties to no thread.
    pub exception: Option<&'static str>,
}

#[derive(Clone, Debug, Default)]
pub struct Resident {
    pub shape: u32,
    pub device: u32,
    pub grid: [u32; 3],
    /// How many of its blocks were on an SM.
    pub blocks: u64,
    pub spots: Vec<Spot>,
    pub fault: Option<Fault>,
}

/// The threads that stand at one place.
#[derive(Clone, Debug)]
pub struct Spot {
    pub stack: u32,
    pub threads: u64,
    /// They wait for other threads of their block or warp, at a barrier.
    pub waits: bool,
    /// The block and the thread of the first of them.
    pub first: [[u32; 3]; 2],
}

#[derive(Clone, Debug)]
pub struct Fault {
    pub exception: &'static str,
    pub spot: Spot,
    /// The GPU kept the instruction that failed. Otherwise the threads had gone on a little.
    pub is_exact: bool,
}

/// What is known of a program that was looked at from outside, beside its samples.
#[derive(Clone, Debug, Default)]
pub struct Attached {
    /// The process that uses the GPU, or else the one that was asked for.
    pub pid: u32,
    /// For what percentage of the time its GPU ran kernels, and used its memory.
    pub gpu: Option<[u32; 2]>,
    /// Other programs use that GPU too.
    pub is_shared: bool,
    /// Why a debugger could not name its kernels.
    pub no_kernel: Option<String>,
}
