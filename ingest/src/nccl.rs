//! What a program asked of NCCL. NCCL's own NVTX ranges say so, and so does the PyTorch profiler.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verb {
    /// All ranks of the group take part.
    #[default]
    Collective,
    Send,
    Receive,
    /// Sends and receives in one kernel.
    Exchange,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Request {
    /// It belongs to the launch with this correlation id or, if that is 0, to the thread's next launch after `time`.
    pub correlation: u32,
    pub thread: u32,
    pub time: i64,
    pub verb: Verb,
    /// The same on all ranks of the group. Old versions do not say.
    pub group: Option<u64>,
    /// 0 if it is not known.
    pub bytes: u64,
    /// The other side of a send or a receive, by its rank within the group.
    pub peer: Option<u32>,
}

/// None for a range that is not one of NCCL's calls that move data.
pub(crate) fn verb_of(range: &str) -> Option<Verb> {
    match range.strip_prefix("nccl")? {
        "Send" => Some(Verb::Send),
        "Recv" => Some(Verb::Receive),
        "AllReduce" | "AllGather" | "ReduceScatter" | "Broadcast" | "Bcast" | "Reduce" | "AlltoAll" | "Gather"
        | "Scatter" => Some(Verb::Collective),
        _ => None,
    }
}
