//! The names of processes and threads, and what the profiler said of each process.

use std::collections::HashMap;

use super::capture::Diagnostics;
use super::db::Select;
use super::ids::{pid, tid};
use super::reader::Reader;
use crate::{Process, Thread};

pub(super) fn threads(reader: &Reader) -> Vec<Thread> {
    let mut names = HashMap::new();
    reader.db.each(Select::new("ThreadNames", &["globalTid", "nameId", "priority"]), |row| {
        if let Some((thread, name)) = row.int(0).zip(row.int(1).and_then(|id| reader.strings.raw(id))) {
            let best = names.entry(thread).or_insert((row.int(2), name));
            *best = (*best).max((row.int(2), name));
        }
    });
    let thread = |global: i64| Thread {
        process: reader.ids.process(global),
        tid: tid(global),
        name: names.get(&global).map(|&(_, name)| name.to_owned()).unwrap_or_default(),
    };
    reader.ids.threads.keys().into_iter().map(thread).collect()
}

/// Call this last: describing threads and streams can add processes.
pub(super) fn processes(reader: &Reader, diagnostics: &HashMap<i64, Diagnostics>) -> Vec<Process> {
    let mut names = HashMap::new();
    reader.db.each(Select::new("PROCESSES", &["globalPid", "name"]), |row| {
        let path = row.text(1).unwrap_or_default();
        names.insert(row.int(0), path.rsplit(['/', '\\']).next().unwrap_or_default().to_owned());
    });
    let process = |global: i64| {
        let Diagnostics { unfinished, interrupted } = diagnostics.get(&global).copied().unwrap_or_default();
        Process {
            pid: pid(global),
            name: names.remove(&Some(global)).unwrap_or_default(),
            unfinished,
            interrupted,
            ..Process::default()
        }
    };
    reader.ids.processes.keys().into_iter().map(process).collect()
}
