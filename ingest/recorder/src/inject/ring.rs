//! A log's events. The file grows while it may, and from then on the newest events replace the oldest.

use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::mapping::Mapping;
use crate::RING_SUFFIX;
use crate::format::{Record, Ring, State};

const SEGMENT: usize = Ring::SEGMENT;
/// The file starts at the first size and doubles, but grows by at most the second.
const FIRST_BYTES: usize = 4 * SEGMENT;
const MOST_GROWTH: usize = 4 << 20;

pub struct Events {
    file: Mapping,
    /// The rings whose names begin with this share the limit.
    family: &'static str,
    growing: Mutex<()>,
}

impl Events {
    pub fn create(path: PathBuf, family: &'static str, limit: usize) -> Option<Self> {
        let head = ((Ring::BYTES as u32 / 4) << 8).to_le_bytes();
        let file = Mapping::create(path, &head, Ring::BYTES + FIRST_BYTES, Ring::BYTES + limit)?;
        Some(Self { file, family, growing: Mutex::new(()) })
    }

    pub fn length(&self) -> usize {
        self.file.field(Ring::TAKEN_AT).load(Relaxed) as usize
    }

    #[inline]
    fn capacity(&self) -> usize {
        self.file.field(Ring::CAPACITY_AT).load(Acquire) as usize
    }

    #[inline]
    fn room(&self) -> usize {
        self.file.backed() - Ring::BYTES
    }

    /// `on_full` is called once, as the first events are given up.
    #[inline]
    pub fn write(&self, record: Record, tail: &[u8], on_full: impl Fn(State)) {
        let length = 4 * (record.head(tail.len()) >> 8) as usize;
        loop {
            let start = self.file.field(Ring::TAKEN_AT).fetch_add(length as u64, Relaxed) as usize;
            if self.capacity() == 0 && start + length > self.room() {
                self.make_room(start + length).into_iter().for_each(&on_full);
            }
            let (capacity, segment) = (self.capacity(), (start + length - 1) / SEGMENT * SEGMENT);
            if capacity > 0 && segment >= start {
                self.clear((segment + Ring::lead(capacity)) % capacity, SEGMENT);
            }
            if segment <= start {
                return self.file.put(Ring::BYTES + start.checked_rem(capacity).unwrap_or(start), record, tail);
            }
        }
    }

    fn clear(&self, from: usize, length: usize) {
        self.file.words(Ring::BYTES + from, length / 4).iter().for_each(|word| word.store(0, Relaxed));
    }

    /// Grows ahead of need, which spares the program's own threads the file system.
    pub fn prepare(&self) {
        let (taken, before, _alone) = (self.length(), self.file.backed(), self.growing.lock());
        let wanted = taken + (taken / 2).min(MOST_GROWTH / 2);
        if taken > 64 << 10 && self.capacity() == 0 && wanted > self.room() && self.grow(taken).is_ok() {
            self.file.populate(before);
        }
    }

    #[cold]
    fn make_room(&self, needed: usize) -> Option<State> {
        let _alone = self.growing.lock();
        let why = (self.capacity() == 0 && needed > self.room()).then(|| self.grow(needed).err())??;
        self.clear(0, Ring::lead(self.room()));
        self.file.field(Ring::CAPACITY_AT).store(self.room() as u64, Release);
        Some(why)
    }

    /// A ring may have a sixteenth of the limit whatever the others have taken.
    fn grow(&self, needed: usize) -> Result<(), State> {
        let (room, limit) = (self.room(), self.file.limit - Ring::BYTES);
        let files = self.file.path.parent().and_then(|folder| folder.read_dir().ok()).into_iter().flatten().flatten();
        let is_kin = |name: &str| name.starts_with(self.family) && name.ends_with(RING_SUFFIX);
        let rings = files.filter(|file| is_kin(&file.file_name().to_string_lossy()));
        let used: u64 = rings.filter_map(|file| Some(file.metadata().ok()?.len())).sum();
        let allowed = (room + limit.saturating_sub(room.max(used as usize))).max(limit / 16);
        let wanted = (room + room.min(MOST_GROWTH)).max(needed + SEGMENT).min(allowed) / SEGMENT * SEGMENT;
        if wanted < needed.max(room + 1) {
            return Err(State::OverLimit);
        }
        self.file.grow(Ring::BYTES + wanted).then_some(()).ok_or(State::DiskFull)
    }
}
