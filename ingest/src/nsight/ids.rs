//! Nsight's global ids, and dense indexes for the processes, threads and streams that rows mention.

use crate::intern::Interner;

/// A global id holds the thread in its low 24 bits, and the process in the next 24.
const ID_MASK: i64 = 0xff_ffff;

/// The global id of the process of a global process or thread id.
pub(super) fn process_key(global: i64) -> i64 {
    global & !ID_MASK
}

pub(super) fn pid(global: i64) -> u32 {
    (global >> 24 & ID_MASK) as u32
}

pub(super) fn tid(global: i64) -> u32 {
    (global & ID_MASK) as u32
}

/// Stream ids repeat across processes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct StreamKey {
    pub process: i64,
    pub device: u32,
    pub context: u32,
    pub id: u32,
}

#[derive(Default)]
pub(super) struct Ids {
    pub processes: Interner<i64>,
    pub threads: Interner<i64>,
    pub streams: Interner<StreamKey>,
}

impl Ids {
    pub(super) fn process(&self, global: i64) -> u32 {
        self.processes.index(process_key(global))
    }
}
