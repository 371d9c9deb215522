//! One process's log: a file that is mapped shared, so that all that was written survives SIGKILL.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};

use super::sys;
use crate::LOG_EXTENSION;
use crate::format::{Header, LONGEST_TEXT, Record, State, VERSION};

/// The file starts at the first size and doubles, but grows by at most the second.
const FIRST_BYTES: usize = 4 << 10;
const MOST_GROWTH: usize = 4 << 20;

pub struct Log {
    /// The file is opened anew each time it grows, since a program may close descriptors that it does not know.
    path: PathBuf,
    /// For all logs in the folder together.
    limit: usize,
    /// The address of a mapping of `limit` bytes, which is never unmapped.
    base: usize,
    /// Only so many bytes exist on disk. Touching any beyond them would kill the program.
    backed: AtomicUsize,
    taken: AtomicUsize,
    growing: Mutex<()>,
    is_closed: AtomicBool,
}

fn allocate(file: &File, from: usize, to: usize) -> bool {
    const INTERRUPTED: i32 = 4;
    let attempt = || sys::posix_fallocate(file.as_raw_fd(), from as i64, (to - from) as i64);
    to as u64 <= sys::largest_file() && std::iter::repeat_with(attempt).find(|&error| error != INTERRUPTED) == Some(0)
}

impl Log {
    pub fn create(folder: &Path, limit: usize) -> Option<Self> {
        const READ_AND_WRITE: i32 = 3;
        const SHARED: i32 = 1;
        let (pid, now, limit) = (std::process::id(), sys::now(), limit.max(FIRST_BYTES));
        let path = folder.join(format!("{now:020}-{pid}.{LOG_EXTENSION}"));
        let file = File::options().read(true).write(true).create_new(true).open(&path).ok()?;
        allocate(&file, 0, FIRST_BYTES).then_some(())?;
        // SAFETY: a new mapping at an address of the kernel's choice disturbs nothing.
        let base = unsafe { sys::mmap(std::ptr::null_mut(), limit, READ_AND_WRITE, SHARED, file.as_raw_fd(), 0) };
        (base as isize != -1).then_some(())?;
        let header = Header { version: VERSION, pid, alive: now, ..Header::default() }.to_bytes();
        // SAFETY: the first bytes are backed, and no one else has the address yet.
        unsafe { base.copy_from(header.as_ptr(), header.len()) };
        Some(Self {
            path,
            limit,
            base: base as usize,
            backed: FIRST_BYTES.into(),
            taken: Header::BYTES.into(),
            growing: Mutex::new(()),
            is_closed: false.into(),
        })
    }

    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    /// Does nothing once the log is closed.
    #[inline]
    pub fn write(&self, record: Record, tail: &[u8]) {
        if self.is_closed() {
            return;
        }
        let tail = &tail[..tail.len().min(LONGEST_TEXT)];
        let head = record.head(tail.len());
        let words = (head >> 8) as usize;
        let start = self.taken.fetch_add(4 * words, Relaxed);
        if start + 4 * words > self.backed.load(Acquire) && !self.grow(start + 4 * words) {
            return;
        }
        // SAFETY: these bytes are backed, aligned, and were handed to this call alone.
        let place = unsafe { std::slice::from_raw_parts((self.base + start) as *const AtomicU32, words) };
        // The length comes first and the kind last, so a reader can step over a record that was cut short.
        place[0].store(head & !0xff, Release);
        let mut body = place[1..].iter();
        record.put_body(tail, &mut |word| body.next().into_iter().for_each(|place| place.store(word, Release)));
        place[0].store(head, Release);
    }

    pub fn length(&self) -> usize {
        self.taken.load(Relaxed)
    }

    /// Makes room ahead of need, which spares the program's own threads the file system and the page faults.
    pub fn prepare(&self) {
        const POPULATE: i32 = 23;
        const PAGE: usize = 64 << 10;
        let (taken, before) = (self.taken.load(Relaxed), self.backed.load(Acquire));
        if taken > PAGE && self.extend(taken + (taken / 2).min(MOST_GROWTH / 2)).is_ok() {
            let (from, to) = (before / PAGE * PAGE, self.backed.load(Acquire));
            // SAFETY: the range is backed, and this advice changes no content. Old kernels refuse it.
            (to > before).then(|| unsafe { sys::madvise((self.base + from) as *mut u8, to - from, POPULATE) });
        }
    }

    /// Closes the log if it cannot have so many bytes.
    #[cold]
    fn grow(&self, needed: usize) -> bool {
        self.extend(needed).inspect_err(|&state| self.close(state)).is_ok()
    }

    fn extend(&self, needed: usize) -> Result<(), State> {
        let _alone = self.growing.lock();
        let backed = self.backed.load(Acquire);
        if needed <= backed {
            return Ok(());
        }
        let logs = self.folder().read_dir().into_iter().flatten().flatten();
        let logs = logs.filter(|entry| entry.path().extension() == self.path.extension());
        let used: u64 = logs.filter_map(|entry| Some(entry.metadata().ok()?.len())).sum();
        let room = backed + self.limit.saturating_sub(backed.max(used as usize));
        let wanted = (backed + backed.min(MOST_GROWTH)).max(needed).min(room) / 4 * 4;
        if wanted < needed {
            return Err(State::OverLimit);
        }
        let file = File::options().read(true).write(true).open(&self.path);
        if !file.is_ok_and(|file| allocate(&file, backed, wanted)) {
            return Err(State::DiskFull);
        }
        self.backed.store(wanted, Release);
        Ok(())
    }

    fn set(&self, offset: usize, value: u64) {
        if !self.is_closed() {
            // SAFETY: the header is backed, and its wide fields are aligned.
            unsafe { AtomicU64::from_ptr((self.base + offset) as *mut u64) }.store(value, Release);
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
