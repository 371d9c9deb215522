//! What an export holds, in this project's terms.
//!
//! Times are nanoseconds from the capture's start. A `u32` named after a list of [`Trace`] is an index into
//! that list, or [`NONE`]. The order of those lists means nothing. Names hold no control characters.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::{Doing, Dump, Ending, Loss, OpenCall, Pending, Request, Source, table};

/// No index.
pub const NONE: u32 = u32::MAX;

table! {
    /// CUDA API calls, by start. A call that the export lists twice is here once.
    pub Calls, pub CallRows, Call {
        start: i64,
        end: i64,
        thread: u32,
        /// Indexes [`Trace::call_names`].
        name: u32,
        /// Ties the call to its GPU work, within one process. 0 is none.
        correlation: u32,
        /// What it returned.
        status: u32,
        stack: u32,
    }
}

table! {
    /// Kernels, copies, memsets and whole graphs, by start.
    pub Work, pub WorkRows, Op {
        start: i64,
        end: i64,
        stream: u32,
        correlation: u32,
        shape: u32,
    }
}

table! {
    /// What a sync, a query, an event record or an event wait was aimed at, by process and correlation.
    pub Targets, pub TargetRows, Target {
        process: u32,
        correlation: u32,
        /// Both are 0 for an event record, and where they were impossible.
        start: i64,
        end: i64,
        stream: u32,
        event: u32,
        /// Which record of the event. 0 means that it was never recorded; old exports have none.
        record: u32,
    }
}

table! {
    /// NVTX ranges, by start. One that never closed ends with the capture.
    pub Ranges, pub RangeRows, Range {
        start: i64,
        end: i64,
        thread: u32,
        /// Indexes [`Trace::range_names`].
        name: u32,
    }
}

table! {
    /// Stacks taken at an instant, by time.
    pub Samples, pub SampleRows, Sample {
        time: i64,
        thread: u32,
        stack: u32,
    }
}

/// What a thread was doing at one instant.
#[derive(Clone, Copy, Debug)]
pub struct Glimpse {
    pub time: i64,
    pub thread: u32,
    pub stack: u32,
    pub doing: Doing,
    /// The thread that has the lock for which it waits.
    pub holder: u32,
}

impl Glimpse {
    /// From a profiler that knows only the stack.
    pub fn running(time: i64, thread: u32, stack: u32) -> Self {
        Self { time, thread, stack, doing: Doing::Running, holder: NONE }
    }
}

/// One export.
#[derive(Clone, Debug)]
pub struct Trace {
    pub source: Source,
    pub calls: Calls,
    pub work: Work,
    pub targets: Targets,
    pub ranges: Ranges,
    /// Python stacks, each taken as a CUDA call began.
    pub python: Samples,
    /// By time. In an export they are all that shows a call that never returned.
    pub samples: Arc<[Glimpse]>,
    pub overheads: Vec<Overhead>,
    /// API names without their version suffixes.
    pub call_names: Vec<String>,
    pub range_names: Vec<RangeName>,
    pub shapes: Vec<Shape>,
    /// Each from its innermost frame.
    pub stacks: Vec<Vec<Frame>>,
    pub processes: Vec<Process>,
    pub threads: Vec<Thread>,
    pub streams: Vec<Stream>,
    pub devices: Vec<Device>,
    pub capture: Capture,
    pub totals: Totals,
    /// How many rows each kind of damage cost.
    pub damage: BTreeMap<Damage, u64>,
    /// Work that is not known to have ended, by process and correlation. Only `unstall run` records it.
    pub pending: Vec<Pending>,
    /// The same for calls that never returned.
    pub open_calls: Vec<OpenCall>,
    /// In the order of each thread. Only `unstall run` records them.
    pub allocations: Vec<crate::Allocation>,
    pub dump: Option<Dump>,
    /// By time.
    pub requests: Vec<Request>,
    /// The text of source lines, by file and line.
    pub lines: BTreeMap<(String, u32), String>,
}

impl Trace {
    /// What a trace of one process alone would hold. The lists keep their indexes.
    pub fn of_process(&self, process: u32) -> Self {
        let has_thread = |thread: u32| self.threads[thread as usize].process == process;
        let mut own = self.clone();
        own.calls = self.calls.only(|row| has_thread(self.calls.thread[row]));
        own.work = self.work.only(|row| self.streams[self.work.stream[row] as usize].process == process);
        own.targets = self.targets.only(|row| self.targets.process[row] == process);
        own.ranges = self.ranges.only(|row| has_thread(self.ranges.thread[row]));
        own.python = self.python.only(|row| has_thread(self.python.thread[row]));
        // A process with no rank of its own may be this one's worker.
        let is_kept = |thread: u32| {
            has_thread(thread) || self.processes[self.threads[thread as usize].process as usize].last_seen.is_none()
        };
        own.samples = self.samples.iter().copied().filter(|sample| is_kept(sample.thread)).collect();
        own.overheads.retain(|overhead| has_thread(overhead.thread));
        own.pending.retain(|work| work.process == process);
        own.open_calls.retain(|call| has_thread(call.thread));
        own.requests.retain(|request| request.correlation != 0 || has_thread(request.thread));
        (0..)
            .zip(&mut own.processes)
            .filter(|(other, _)| *other != process)
            .for_each(|(_, other)| other.unfinished = 0);
        own.capture.rank = self.processes[process as usize].rank;
        own
    }

    /// Adds a kernel that a debugger has found on the first GPU, with the frames of each spot.
    pub fn add_resident(&mut self, name: &str, grid: [u32; 3], threads: u32, spots: Vec<(Vec<Frame>, crate::Spot)>) {
        let full_name = crate::without_home(&crate::printable(name));
        let blocks = grid.iter().fold(1u64, |blocks, &side| blocks.saturating_mul(side.into()));
        let shape =
            Shape { name: crate::symbols::bare_kernel(&full_name), full_name, blocks, threads, ..Shape::default() };
        let lines = spots.iter().flat_map(|(frames, _)| frames).filter_map(|frame| Some((&*frame.file, frame.line?)));
        self.lines.extend(
            crate::sources::read(lines)
                .into_iter()
                .map(|(place, text)| (place, crate::without_home(&crate::printable(&text)))),
        );
        let blocks = spots.iter().map(|(_, spot)| spot.threads).sum::<u64>().div_ceil(threads.max(1).into());
        let keep = |(frames, spot)| crate::Spot { stack: crate::builder::append(&mut self.stacks, frames), ..spot };
        let (spots, shape) = (spots.into_iter().map(keep).collect(), crate::builder::append(&mut self.shapes, shape));
        self.devices.resize(self.devices.len().max(1), Device::default());
        self.dump.get_or_insert_default().kernels.push(crate::Resident {
            shape,
            device: 0,
            grid,
            blocks,
            spots,
            fault: None,
        });
    }

    /// Adds a thread that the export does not list, with id 0.
    pub fn add_thread(&mut self, process: u32, name: &str) -> u32 {
        self.threads.push(Thread { process, tid: 0, name: name.to_owned() });
        self.threads.len() as u32 - 1
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Kind {
    #[default]
    Kernel,
    Copy,
    Memset,
    Graph,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Direction {
    Upload,
    Download,
    Peer,
    Host,
    /// A page migration of unified memory, which no call issues.
    Migration,
    #[default]
    Device,
}

/// All that two pieces of GPU work can have in common.
#[derive(Clone, Debug, Default)]
pub struct Shape {
    pub kind: Kind,
    /// A kernel's bare name, or what kind of copy this is.
    pub name: String,
    /// With namespaces, templates and parameters.
    pub full_name: String,
    pub blocks: u64,
    pub threads: u32,
    pub registers: u32,
    pub shared_bytes: u32,
    pub cooperative: bool,
    pub bytes: u64,
    pub direction: Direction,
    pub pageable: bool,
}

impl Shape {
    pub(crate) fn named(kind: Kind, name: &str) -> Self {
        Self { kind, name: name.to_owned(), full_name: name.to_owned(), ..Self::default() }
    }

    pub(crate) fn copy(direction: Direction, bytes: u64, pageable: bool) -> Self {
        let name = match direction {
            Direction::Upload => "copy to device",
            Direction::Download => "copy to host",
            Direction::Peer => "copy to peer",
            Direction::Host => "copy within host",
            Direction::Migration => "page migration",
            Direction::Device => "copy within device",
        };
        Self { bytes, direction, pageable, ..Self::named(Kind::Copy, name) }
    }

    pub(crate) fn memset(bytes: u64) -> Self {
        Self { bytes, ..Self::named(Kind::Memset, "memset") }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RangeName {
    pub text: String,
    /// The NVTX domain, which libraries use. Empty for the default one.
    pub domain: String,
}

/// The domains of ranges that a framework's own profiler records.
impl RangeName {
    pub const OPERATORS: &str = "framework operators";
    pub const MODULES: &str = "framework modules";
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    /// Empty where the symbol is unknown.
    pub function: String,
    /// A source file, or the binary of a native frame that has no line.
    pub file: String,
    pub line: Option<u32>,
}

#[derive(Clone, Debug, Default)]
pub struct Process {
    pub pid: u32,
    /// The program's file name, if known.
    pub name: String,
    /// Pieces of GPU work that had not finished when the capture stopped.
    pub unfinished: u64,
    /// The profiler warned that CUDA records may be missing. It does so for every run that it stops itself.
    pub interrupted: bool,
    /// The rank that the job's launcher gave it.
    pub rank: Option<u32>,
    /// When it was last recorded, if the trace tells.
    pub last_seen: Option<i64>,
    /// Its first pending work is known to have been unfinished until then. After that it may only lack its times.
    pub timed_until: i64,
    /// The GPU's times were not recorded. Each piece of its work stands where it was issued and takes no time, but the
    /// last before a wait lasts until that ends.
    pub is_untimed: bool,
}

#[derive(Clone, Debug)]
pub struct Thread {
    pub process: u32,
    pub tid: u32,
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StreamKind {
    /// The legacy default stream.
    Default,
    Blocking,
    NonBlocking,
    Unknown,
}

#[derive(Clone, Debug)]
pub struct Stream {
    pub process: u32,
    /// Numbered from 0 across all processes.
    pub context: u32,
    pub device: u32,
    /// The number that Nsight Systems shows.
    pub id: u32,
    pub kind: StreamKind,
}

/// A GPU. A count that the export lacks is 0.
#[derive(Clone, Debug, Default)]
pub struct Device {
    pub id: u32,
    pub name: String,
    pub sms: u32,
    pub warps_per_sm: u32,
    pub blocks_per_sm: u32,
    pub registers_per_sm: u32,
    pub shared_bytes_per_sm: u32,
    pub copy_engines: u32,
    pub compute_major: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OverheadKind {
    Profiler,
    KernelLoad,
    QueueFull,
}

/// Time that the profiler or the driver accounted for itself.
#[derive(Clone, Debug)]
pub struct Overhead {
    pub start: i64,
    pub end: i64,
    pub thread: u32,
    pub kind: OverheadKind,
}

/// Facts about the recording as a whole.
#[derive(Clone, Debug, Default)]
pub struct Capture {
    pub end: i64,
    pub utc_start_ns: Option<i64>,
    pub exporter: Option<String>,
    /// The rank that the job's launcher gave the program.
    pub rank: Option<u32>,
    /// How many ranks the job has, if the trace says.
    pub ranks: Option<u32>,
    /// `CUDA_LAUNCH_BLOCKING` was set.
    pub launch_blocking: bool,
    /// `CUDA_DEVICE_MAX_CONNECTIONS`.
    pub connections: Option<u32>,
    /// Exports from before 2024 have none, so they do not count unfinished work.
    pub has_diagnostics: bool,
    /// Errors that the profiler reported.
    pub errors: Vec<String>,
    /// Set if the profiler failed to process its records: the share of them that it kept, or 0 if it does not say.
    pub kept: Option<f64>,
    /// Pieces of GPU work that are known to have been issued before the capture began.
    pub earlier_work: u64,
    /// Set if only this span, and the capture's last calls, were read.
    pub part: Option<(i64, i64)>,
    pub ending: Ending,
    /// When it came, if the trace tells. A program can outlast its last recorded process.
    pub ended_at: Option<i64>,
    pub losses: Vec<Loss>,
    /// Set if the events before this time were given up for later ones.
    pub kept_from: Option<i64>,
    pub attached: Option<crate::Attached>,
    /// What the recorder's own code took of a call, by the index of its name. Empty unless that was measured.
    pub own_costs: Vec<i64>,
    /// When the calls and the work with impossible times were issued, so far as their correlation ids tell.
    pub damaged: Option<(i64, i64)>,
}

/// Counts over the whole export, whatever part was read.
#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub kernels: u64,
    pub kernel_ns: i64,
    pub copies: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Damage {
    /// Calls with impossible times or no thread.
    Calls,
    /// GPU work with impossible times.
    Work,
    /// NVTX ranges with impossible times.
    Ranges,
    /// Ids that name no string.
    Names,
    /// Tables of calls or GPU work that could not be read to their end.
    CoreTables,
    OtherTables,
    /// Python stacks whose frames were not exported.
    PythonFrames,
    /// Events that could not be parsed.
    Events,
    /// The same, where they only name a Python frame, an operator or a range.
    Labels,
    /// Launches that were not recorded, and whose times are inferred.
    Launches,
    /// The file ends among its events.
    CutOff,
    /// Ids that name no string, where that is the name of a call.
    CallNames,
}
