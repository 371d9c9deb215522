//! One log while it is written: a file of definitions, which all stay, and a ring of events.

use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use super::mapping::Mapping;
use super::ring::Events;
use super::sys;
use crate::format::{Header, LONGEST_TEXT, Record, State, VERSION};
use crate::{LOG_SUFFIX, RING_SUFFIX};

/// Names and stacks beyond this are left out, and the events that would have them go unnamed.
const MOST_DEFINED: usize = 64 << 20;

pub struct Log {
    definitions: Mapping,
    defined: AtomicUsize,
    growing: Mutex<()>,
    events: Events,
    is_closed: AtomicBool,
}

impl Log {
    /// The events of all logs of one `family` in the folder take up to `limit` bytes.
    pub fn create(folder: &Path, family: &'static str, limit: usize) -> Option<Self> {
        let (pid, now) = (std::process::id(), sys::now());
        let path = |suffix: &str| folder.join(format!("{family}-{now:020}-{pid}{suffix}"));
        let header = Header { version: VERSION, pid, alive: now, ..Header::default() }.to_bytes();
        Some(Self {
            events: Events::create(path(RING_SUFFIX), family, limit)?,
            definitions: Mapping::create(path(LOG_SUFFIX), &header, 16 << 10, MOST_DEFINED)?,
            defined: Header::BYTES.into(),
            growing: Mutex::new(()),
            is_closed: false.into(),
        })
    }

    pub fn folder(&self) -> &Path {
        self.definitions.path.parent().unwrap_or(&self.definitions.path)
    }

    /// Does nothing once the log is closed.
    #[inline]
    pub fn write(&self, record: Record, tail: &[u8]) {
        match () {
            () if self.is_closed() => {}
            () if record.is_event() => {
                self.events.write(record, tail, |why| self.define(Record::Overwritten { why: why as u32 }, &[]))
            }
            () => self.define(record, &tail[..tail.len().min(LONGEST_TEXT)]),
        }
    }

    #[cold]
    fn define(&self, record: Record, tail: &[u8]) {
        let (file, length) = (&self.definitions, 4 * (record.head(tail.len()) >> 8) as usize);
        let start = self.defined.fetch_add(length, Relaxed);
        // With some to spare, so that a full disk can still be noted.
        let wanted = start + length + 1024;
        if wanted > file.backed() {
            let _alone = self.growing.lock();
            _ = wanted <= file.backed() || file.grow(wanted.next_power_of_two());
        }
        if start + length <= file.backed() {
            file.put(start, record, tail);
        }
    }

    /// Whether so much is defined that only kernels and stacks should get what room is left.
    pub fn is_crowded(&self) -> bool {
        self.defined.load(Relaxed) > MOST_DEFINED / 2
    }

    pub fn length(&self) -> usize {
        self.events.length()
    }

    pub fn prepare(&self) {
        self.events.prepare();
    }

    fn set(&self, offset: usize, value: u64) {
        if !self.is_closed() {
            self.definitions.field(offset).store(value, Release);
        }
    }

    pub fn mark_alive(&self) {
        self.set(Header::ALIVE_AT, sys::now());
    }

    pub fn mark_fetched(&self, until: u64) {
        self.set(Header::FETCHED_AT, until);
    }

    pub fn close(&self, state: State) {
        self.mark_alive();
        self.set(Header::STATE_AT, state as u64);
        self.is_closed.store(true, Relaxed);
    }

    #[inline]
    pub fn is_closed(&self) -> bool {
        self.is_closed.load(Relaxed)
    }
}
