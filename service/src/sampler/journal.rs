//! Writes samples into a log, each text and each frame once.

use std::path::Path;

use rustc_hash::FxHashMap;
use unstall_recorder::format::{Doing, Record, Trouble};
use unstall_recorder::{Log, SAMPLE_LOGS};

use super::process::{Frame, Process, Seen};

/// A thread that has not moved for the first time is written only at the second interval.
const STILL_NS: u64 = 1_000_000_000;
const HEARTBEAT_NS: u64 = 250_000_000;
/// What is known is forgotten at this many entries, so that memory stays bounded.
const MOST_KNOWN: usize = 1 << 18;

struct Thread {
    name: String,
    state: (u32, Doing, u32),
    moved: u64,
    written: u64,
}

pub(super) struct Journal {
    log: Log,
    last_id: u32,
    texts: FxHashMap<String, u32>,
    frames: FxHashMap<[u32; 4], u32>,
    threads: FxHashMap<u32, Thread>,
    pub trouble: Option<&'static str>,
}

impl Journal {
    pub(super) fn create(folder: &Path, limit: usize) -> Option<Self> {
        let (log, (texts, frames, threads)) = (Log::create(folder, SAMPLE_LOGS, limit)?, Default::default());
        // Where no process has started CUDA, this gives the recording its start.
        let utc = std::time::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_nanos() as u64);
        log.write(
            Record::Process { time: unstall_recorder::now(), utc, rank: 0, launch_blocking: 0, connections: 0 },
            b"",
        );
        Some(Self { log, last_id: 0, texts, frames, threads, trouble: None })
    }

    fn text(&mut self, text: &str) -> u32 {
        self.texts.get(text).copied().or(text.is_empty().then_some(0)).unwrap_or_else(|| {
            self.last_id += 1;
            self.log.write(Record::Text { id: self.last_id }, text.as_bytes());
            *self.texts.entry(text.to_owned()).or_insert(self.last_id)
        })
    }

    fn stack(&mut self, frames: &[Frame]) -> u32 {
        frames.iter().rfold(0, |caller, frame| {
            let (function, file, line) = (self.text(&frame.function), self.text(&frame.file), frame.line);
            *self.frames.entry([caller, function, file, line]).or_insert_with(|| {
                self.last_id += 1;
                self.log.write(Record::Frame { id: self.last_id, caller, function, file, line }, &[]);
                self.last_id
            })
        })
    }

    pub(super) fn write(&mut self, process: &Process, all: Vec<Seen>, is_last: bool) {
        if let Some(why) = process.trouble.filter(|_| self.trouble.is_none()) {
            self.log.write(Record::Trouble { kind: Trouble::NoSamples as u32 }, self.trouble.insert(why).as_bytes());
        }
        if self.texts.len() + self.frames.len() + self.threads.len() > MOST_KNOWN {
            (self.texts, self.frames, self.threads) = Default::default();
        }
        for Seen { tid, name, time, frames, doing, holder } in all {
            let state @ (stack, ..) = (self.stack(&frames), doing, holder);
            if self.threads.get(&tid).is_none_or(|known| known.name != name) {
                let program = self.text(&process.program);
                self.log.write(Record::Sampled { pid: process.pid, tid, program }, name.as_bytes());
                self.threads.insert(tid, Thread { name, state, moved: time, written: 0 });
            }
            let Some(thread) = self.threads.get_mut(&tid) else { continue };
            if std::mem::replace(&mut thread.state, state) != state || matches!(doing, Doing::Running | Doing::HoldsGil)
            {
                thread.moved = time;
            }
            if is_last || time < thread.moved + STILL_NS || time > thread.written + HEARTBEAT_NS {
                thread.written = time;
                self.log.write(Record::Sample { tid, time, stack, doing: doing as u32, holder }, &[]);
            }
        }
    }
}
