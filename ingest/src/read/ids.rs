//! Dense indexes for the processes, threads and streams that rows mention.

use std::collections::HashMap;

use super::Reader;
use super::capture::Diagnostics;
use crate::db::{Select, printable};
use crate::intern::Interner;
use crate::{Process, Thread};

/// A global id holds the thread in its low 24 bits, and the process in the next 24.
const ID_MASK: i64 = 0xff_ffff;

/// The global id of the process of a global process or thread id.
pub(super) fn process_key(global: i64) -> i64 {
    global & !ID_MASK
}

pub(super) fn pid(global: i64) -> u32 {
    (global >> 24 & ID_MASK) as u32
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
    processes: Interner<i64>,
    pub threads: Interner<i64>,
    pub streams: Interner<StreamKey>,
}

impl Ids {
    pub(super) fn process(&self, global: i64) -> u32 {
        self.processes.index(process_key(global))
    }

    pub(super) fn describe(
        &self,
        reader: &Reader,
        diagnostics: &HashMap<i64, Diagnostics>,
    ) -> (Vec<Process>, Vec<Thread>) {
        let (mut thread_names, mut process_names) = (HashMap::new(), HashMap::new());
        reader.db.each(Select::new("ThreadNames", &["globalTid", "nameId", "priority"]), |row| {
            if let Some((thread, name)) = row.int(0).zip(row.int(1).and_then(|id| reader.strings.raw(id))) {
                let best = thread_names.entry(thread).or_insert((row.int(2), name));
                *best = (*best).max((row.int(2), name));
            }
        });
        reader.db.each(Select::new("PROCESSES", &["globalPid", "name"]), |row| {
            let path = row.text(1).unwrap_or_default();
            process_names.insert(row.int(0), printable(path.rsplit(['/', '\\']).next().unwrap_or_default()));
        });
        let thread = |global: i64| Thread {
            process: self.process(global),
            tid: (global & ID_MASK) as u32,
            name: thread_names.get(&global).map(|(_, name)| printable(name)).unwrap_or_default(),
        };
        let threads = self.threads.keys().into_iter().map(thread).collect();
        let process = |global: i64| {
            let Diagnostics { unfinished, interrupted } = diagnostics.get(&global).copied().unwrap_or_default();
            Process {
                pid: pid(global),
                name: process_names.remove(&Some(global)).unwrap_or_default(),
                unfinished,
                interrupted,
            }
        };
        (self.processes.keys().into_iter().map(process).collect(), threads)
    }
}
