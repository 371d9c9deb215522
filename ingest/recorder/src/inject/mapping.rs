//! A file that is mapped shared, so that all that was written survives SIGKILL, and that grows as it is needed.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};

use super::sys;
use crate::format::Record;

pub struct Mapping {
    /// The file is opened anew each time it grows, since a program may close descriptors that it does not know.
    pub path: PathBuf,
    /// The address of `limit` bytes, which are never unmapped.
    base: usize,
    pub limit: usize,
    /// Only so many bytes exist on disk. Touching any beyond them would kill the program.
    backed: AtomicUsize,
}

fn allocate(file: &File, from: usize, to: usize) -> bool {
    const INTERRUPTED: i32 = 4;
    let attempt = || sys::posix_fallocate(file.as_raw_fd(), from as i64, (to - from) as i64);
    to as u64 <= sys::largest_file() && std::iter::repeat_with(attempt).find(|&error| error != INTERRUPTED) == Some(0)
}

impl Mapping {
    pub fn create(path: PathBuf, start: &[u8], size: usize, limit: usize) -> Option<Self> {
        const READ_AND_WRITE: i32 = 3;
        const SHARED: i32 = 1;
        let (file, limit) =
            (File::options().read(true).write(true).create_new(true).open(&path).ok()?, limit.max(size));
        (start.len() <= size && allocate(&file, 0, size)).then_some(())?;
        // SAFETY: a new mapping at an address of the kernel's choice disturbs nothing.
        let base = unsafe { sys::mmap(std::ptr::null_mut(), limit, READ_AND_WRITE, SHARED, file.as_raw_fd(), 0) };
        (base as isize != -1).then_some(())?;
        // SAFETY: the first bytes are backed, and no one else has the address yet.
        unsafe { base.copy_from(start.as_ptr(), start.len()) };
        Some(Self { path, base: base as usize, limit, backed: size.into() })
    }

    #[inline]
    pub fn backed(&self) -> usize {
        self.backed.load(Acquire)
    }

    /// Says whether the disk had room. One thread at a time may call it.
    pub fn grow(&self, size: usize) -> bool {
        let file = || File::options().read(true).write(true).open(&self.path);
        let has_grown = size <= self.limit && file().is_ok_and(|file| allocate(&file, self.backed(), size));
        self.backed.fetch_max(if has_grown { size } else { 0 }, Release);
        has_grown
    }

    /// Spares the program's own threads the page faults.
    pub fn populate(&self, from: usize) {
        const POPULATE: i32 = 23;
        const PAGE: usize = 64 << 10;
        let from = from.min(self.backed()) / PAGE * PAGE;
        // SAFETY: the range is backed, and this advice changes no content. Old kernels refuse it.
        unsafe { sys::madvise((self.base + from) as *mut u8, self.backed() - from, POPULATE) };
    }

    #[inline]
    pub fn words(&self, offset: usize, count: usize) -> &[AtomicU32] {
        assert!(offset.is_multiple_of(4) && offset + 4 * count <= self.backed());
        // SAFETY: these bytes are backed and aligned.
        unsafe { std::slice::from_raw_parts((self.base + offset) as *const AtomicU32, count) }
    }

    /// Of the file's header.
    #[inline]
    pub fn field(&self, offset: usize) -> &AtomicU64 {
        assert!(offset.is_multiple_of(8) && offset < 64);
        // SAFETY: the header is backed, and the field is aligned.
        unsafe { AtomicU64::from_ptr((self.base + offset) as *mut u64) }
    }

    #[inline]
    pub fn put(&self, offset: usize, record: Record, tail: &[u8]) {
        let head = record.head(tail.len());
        let place = self.words(offset, (head >> 8) as usize);
        // The length comes first and the kind last, so a reader can step over a record that was cut short.
        place[0].store(head & !0xff, Release);
        let mut body = place[1..].iter();
        record.put_body(tail, &mut |word| body.next().into_iter().for_each(|place| place.store(word, Release)));
        place[0].store(head, Release);
    }
}
