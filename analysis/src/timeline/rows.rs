//! The rows of a timeline.

use unstall_ingest::{Class, StreamKind};

use crate::base::{
    CallId, CallNameId, ContextId, DeviceId, Id, OpId, ProcessId, RangeNameId, ShapeId, SiteId, Span, StackId,
    StreamId, ThreadId, WaitId,
};

/// A call that matters. A run of polls is one call.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Call {
    pub span: Span,
    pub thread: ThreadId,
    pub name: CallNameId,
    pub class: Class,
    pub status: u32,
    pub site: SiteId,
    /// The call before it on its thread.
    pub previous: Option<CallId>,
    /// Its first piece of GPU work.
    pub op: Option<OpId>,
    /// The stream that it puts work or a marker into.
    pub stream: Option<StreamId>,
    /// The call on another stream that it is ordered behind: an event's record, or work that it was seen to follow.
    pub follows: Option<CallId>,
    /// Set if it can hold its thread.
    pub wait: Option<WaitId>,
    /// It is a launch that had to load its kernel.
    pub loads: bool,
    /// Its work ran although the default stream should have held it.
    pub unfenced: bool,
    /// Its work started while the GPU looked full.
    pub admitted: bool,
}

impl Call {
    pub(super) fn new(span: Span, thread: ThreadId, name: CallNameId, class: Class) -> Self {
        Self {
            span,
            thread,
            name,
            class,
            status: 0,
            site: SiteId::new(0),
            previous: None,
            op: None,
            stream: None,
            follows: None,
            wait: None,
            loads: false,
            unfenced: false,
            admitted: false,
        }
    }
}

/// A short call that does nothing to the GPU. To the replay it is part of the pause between two calls that matter.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bookkeeping {
    pub start: i64,
    pub length: u16,
    pub thread: ThreadId,
    pub name: CallNameId,
    /// It is no error.
    pub status: u16,
    pub site: SiteId,
}

impl Bookkeeping {
    pub(crate) fn span(&self) -> Span {
        Span::new(self.start, self.start + i64::from(self.length))
    }

    /// `named` is the class of its name, which a launch that was captured into a graph does not keep.
    pub(crate) fn as_call(&self, named: Class) -> Call {
        let class = if named.is_bookkeeping() { named } else { Class::Other };
        Call { status: self.status.into(), site: self.site, ..Call::new(self.span(), self.thread, self.name, class) }
    }
}

/// A kernel, a copy, a memset or a whole graph.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Op {
    pub span: Span,
    pub stream: StreamId,
    pub shape: ShapeId,
    /// Page migrations have none.
    pub call: Option<CallId>,
    pub cause: Trigger,
    /// The work whose start or end let it start.
    pub after: Option<OpId>,
    /// The time that it lost to other work on its GPU. Most lose none, and an `f32` keeps the rows small.
    pub(super) lost: f32,
}

impl Op {
    /// How long it would have taken with the GPU to itself.
    pub(crate) fn alone(&self) -> i64 {
        (self.span.length() - self.lost as i64).max(0)
    }

    pub(super) fn set_alone(&mut self, time: i64) {
        self.lost = (self.span.length() - time) as f32;
    }
}

/// Why a piece of GPU work started when it did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Trigger {
    Launch,
    Stream,
    Fence,
    Event,
    HardwareQueue,
    KernelLoad,
    HostFunction,
    Capacity,
    Unexplained,
}

impl Trigger {
    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Launch => "launch",
            Self::Stream => "stream order",
            Self::Fence => "default stream",
            Self::Event => "event",
            Self::HardwareQueue => "hardware queue",
            Self::KernelLoad => "kernel load",
            Self::HostFunction => "host function",
            Self::Capacity => "capacity",
            Self::Unexplained => "unexplained",
        }
    }
}

/// What a call waits for before it returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Block {
    No,
    Stream(StreamId),
    Context(ContextId),
    /// The work or the event record of another call.
    Call(CallId),
    /// Its own work.
    Own,
    /// Its stream, which drained at that time, before it stages pageable memory; and then its own work too, if `own`.
    Staged {
        own: bool,
        drained: i64,
    },
}

/// A call that can hold its thread, and what surrounds it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Wait {
    pub call: CallId,
    pub block: Block,
    /// The last piece of work that it covers.
    pub awaited: Option<OpId>,
    /// The last piece of work on the stream that its thread used last.
    pub own: Option<OpId>,
    /// A copy and its syncs share the most exact site that any of them has.
    pub site: SiteId,
    /// Time until the work that it waited for ended.
    pub blocked: i64,
    /// The part of that after the thread's own stream had drained.
    pub blocked_by_others: i64,
    /// How many kernels and graphs the process had launched. Calls in one burst share a round.
    pub round: u32,
    /// The call of the copy that this is, or that this sync is there for.
    pub copy: Option<CallId>,
    pub signs: Signs,
}

/// What tells one kind of wait from another.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Signs {
    /// Its copy brings a few bytes to the host.
    pub scalar: bool,
    /// Its copy is async by name, and blocks because its memory is pageable.
    pub staged: bool,
    /// The thread has an async download under way, which the host may be about to read.
    pub reads: bool,
    /// The thread's next work is ordered behind the awaited work anyway.
    pub ordered: bool,
    /// The thread's next work goes to another stream of the GPU, and it launched a kernel since its last wait.
    pub switches: bool,
    /// Its return wakes another thread, which then issues work to another stream.
    pub wakes: bool,
    /// The process issues more work afterwards.
    pub followed: bool,
    /// The trace shows that the host uses the data.
    pub needed: bool,
    /// The value is the number of elements that a mask selects, which PyTorch reads to size the result.
    pub counts: bool,
    /// It is the sync before a release of virtual memory, and so part of a free.
    pub unmaps: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Thread {
    pub process: ProcessId,
    pub tid: u32,
    pub name: String,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Stream {
    pub process: ProcessId,
    pub context: ContextId,
    pub device: DeviceId,
    /// The number that the profiler shows. None for the stand-in that a sync of a whole context names.
    pub number: Option<u32>,
    pub kind: StreamKind,
}

/// An NVTX range.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Range {
    pub span: Span,
    pub thread: ThreadId,
    pub name: RangeNameId,
}

/// A thread's stack at an instant.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sample {
    pub time: i64,
    pub thread: ThreadId,
    pub stack: Option<StackId>,
}

/// Work that was issued, and is not known to have ended.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pending {
    pub call: CallId,
    pub stream: StreamId,
    pub shape: ShapeId,
    /// The stack of its kernel's first launch.
    pub origin: Option<StackId>,
}

/// A call that never returned.
#[derive(Clone, Copy, Debug)]
pub(crate) struct OpenCall {
    pub start: i64,
    pub thread: ThreadId,
    pub name: CallNameId,
    pub stack: Option<StackId>,
}
