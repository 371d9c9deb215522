//! A recording is one or more logs, end to end. A log is a [`Header`], then records, in little-endian 32-bit words.
//!
//! A record's first word has its kind in the low byte, and its length in words above that. Its fields follow, then
//! a tail of any length. A reader passes over words that are 0 between records, and over kind 0, which is a
//! record whose writer died before it was whole. A new kind or field needs a new version.
//!
//! Times are nanoseconds of `CLOCK_MONOTONIC`. Texts and stacks are numbered from 1 within their log; 0 is none.
//!
//! In version 1, `fetched` holds only for a process that was stopped or that exited, the last log has no `alive`,
//! [`Ending::Stopped`] has no signal, and there are no records of kind 22 or above.
//!
//! While a program runs, each log is two files. One has the header and the records that define something. The other is
//! a [`Ring`] of events, in which the newest replace the oldest. A recording has the first, then the ring in order.

pub const MAGIC: [u8; 8] = *b"unstall\n";
pub const VERSION: u32 = 2;
/// No stream.
pub const NO_STREAM: u32 = u32::MAX;
/// Longer texts are cut.
pub const LONGEST_TEXT: usize = 16 << 10;

/// The only part of a log that is rewritten.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Header {
    pub version: u32,
    /// 0 in the log that `unstall run` adds.
    pub pid: u32,
    /// When the process was last seen to record. In the log that `unstall run` adds, when the recording ended.
    pub alive: u64,
    /// The times of all GPU work that had ended by then were fetched.
    pub fetched: u64,
    /// A [`State`].
    pub state: u64,
}

impl Header {
    pub const BYTES: usize = 40;
    /// As `fetched`: a last fetch also listed all work that had not ended.
    pub const ALL_FETCHED: u64 = u64::MAX;
    pub(crate) const ALIVE_AT: usize = 16;
    pub(crate) const FETCHED_AT: usize = 24;
    pub(crate) const STATE_AT: usize = 32;

    pub fn to_bytes(self) -> Vec<u8> {
        let narrow = [self.version, self.pid].into_iter().flat_map(u32::to_le_bytes);
        let wide = [self.alive, self.fetched, self.state].into_iter().flat_map(u64::to_le_bytes);
        MAGIC.into_iter().chain(narrow).chain(wide).collect()
    }

    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let rest = &mut bytes.strip_prefix(&MAGIC)?;
        let (version, pid) = (Field::take(rest)?, Field::take(rest)?);
        Some(Self { version, pid, alive: Field::take(rest)?, fetched: Field::take(rest)?, state: Field::take(rest)? })
    }
}

/// The start of a file of events, which reads as a record of kind 0. The events follow it.
#[derive(Clone, Copy, Debug)]
pub struct Ring {
    /// How many bytes were ever written.
    pub taken: u64,
    /// 0 until the ring is full. From then on, byte `n` is at `n % capacity`.
    pub capacity: u64,
}

impl Ring {
    pub const BYTES: usize = 24;
    /// No record lies across a multiple of this.
    pub const SEGMENT: usize = 4 << 10;
    pub(crate) const TAKEN_AT: usize = 8;
    pub(crate) const CAPACITY_AT: usize = 16;

    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let rest = &mut bytes.get(Self::TAKEN_AT..)?;
        Some(Self { taken: Field::take(rest)?, capacity: Field::take(rest)? })
    }

    /// So many bytes ahead of the newest event are cleared.
    pub(crate) fn lead(capacity: usize) -> usize {
        (capacity / 16 / Self::SEGMENT).clamp(1, 256) * Self::SEGMENT
    }

    /// The first byte that has not been overwritten.
    pub fn oldest(self) -> u64 {
        let cleared = self.taken.next_multiple_of(Self::SEGMENT as u64) + Self::lead(self.capacity as usize) as u64;
        if self.capacity == 0 { 0 } else { cleared.saturating_sub(self.capacity) }
    }
}

macro_rules! codes {
    ($($(#[$doc:meta])* $name:ident { $($(#[$inner:meta])* $variant:ident = $code:literal,)+ })+) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $name { $($(#[$inner])* $variant = $code,)+ }

        impl $name {
            pub fn of(code: impl Into<u64>) -> Option<Self> {
                match code.into() { $($code => Some(Self::$variant),)+ _ => None }
            }
        }
    )+};
}

codes! {
    /// Why a log ends.
    State {
        /// It has not, or its process was killed.
        Recording = 0,
        Exited = 1,
        /// `unstall run` asked for it.
        Stopped = 2,
        /// These two end a log of version 1 only.
        OverLimit = 3,
        DiskFull = 4,
    }

    Trouble {
        /// The tail is empty.
        NoCupti = 1,
        /// The tail is CUPTI's own message.
        CuptiRefused = 2,
        /// The tail is Python's version.
        UnknownPython = 3,
        /// CUPTI had no room for some GPU times.
        Dropped = 4,
        /// The tail is CUPTI's version.
        UnknownCupti = 5,
        /// The program started a profiler of its own, which CUPTI refuses. The tail is its name.
        OtherProfiler = 6,
        /// Some stacks could not be sampled. The tail says why.
        NoSamples = 7,
    }

    /// What a thread was doing when it was sampled.
    Doing {
        Running = 0,
        /// It runs, and has Python's lock.
        HoldsGil = 1,
        AwaitsGil = 2,
        /// It runs Python's garbage collector, or waits for the thread that does.
        Collecting = 3,
        /// It waits for a lock, a condition, or another thread's end.
        Locked = 4,
        Sleeping = 5,
        /// It waits for a connection, or for what a user types.
        Accepting = 6,
        /// It waits for any of some sockets or pipes.
        Polling = 7,
        /// It waits to read or write one socket or pipe.
        Receiving = 8,
        AwaitsChild = 9,
        /// It reads or writes a file.
        Disk = 10,
        /// It does not run, and the system does not say why.
        Blocked = 11,
    }

    StreamKind {
        Unknown = 0,
        Default = 1,
        Blocking = 2,
        NonBlocking = 3,
    }

    /// How the program ended.
    Ending {
        Exit = 0,
        Signal = 1,
        /// It was still running. The code is the signal that ended the recording, or 0 for `--timeout`.
        Stopped = 2,
    }
}

trait Field: Sized {
    const WORDS: usize;
    fn put(self, put: &mut impl FnMut(u32));
    fn take(bytes: &mut &[u8]) -> Option<Self>;
}

macro_rules! fields {
    ($($type:ty),+) => {$(
        impl Field for $type {
            const WORDS: usize = size_of::<Self>() / 4;

            #[inline]
            fn put(self, put: &mut impl FnMut(u32)) {
                (0..Self::WORDS).for_each(|word| put((u64::from(self) >> (32 * word)) as u32));
            }

            #[inline]
            fn take(bytes: &mut &[u8]) -> Option<Self> {
                let (own, rest) = bytes.split_first_chunk()?;
                *bytes = rest;
                Some(Self::from_le_bytes(*own))
            }
        }
    )+};
}

fields!(u32, u64);

macro_rules! records {
    ($($(#[$doc:meta])* $kind:literal $name:ident { $($field:ident: $type:ty),+ $(,)? })+) => {
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum Record { $($(#[$doc])* $name { $($field: $type),+ },)+ }

        impl Record {
            /// Its first word, with a tail of so many bytes.
            #[inline]
            pub(crate) fn head(self, tail: usize) -> u32 {
                let (kind, fields) = match self { $(Self::$name { .. } => ($kind, 0 $(+ <$type>::WORDS)+),)+ };
                kind | ((1 + fields + tail.div_ceil(4)) as u32) << 8
            }

            #[inline]
            fn put_fields(self, put: &mut impl FnMut(u32)) {
                match self { $(Self::$name { $($field),+ } => { $($field.put(put);)+ })+ }
            }

            /// The record and its tail, from all that follows its first word.
            #[inline]
            pub fn parse(kind: u8, mut body: &[u8]) -> Option<(Self, &[u8])> {
                let record = match kind {
                    $($kind => Self::$name { $($field: Field::take(&mut body)?),+ },)+
                    _ => return None,
                };
                Some((record, body))
            }
        }
    };
}

// 117 is never a kind: it is the first byte of `MAGIC`.
records! {
    /// The tail is the text, padded with zeros.
    1 Text { id: u32 }
    /// `rank` and `connections` are one more than their values, or 0. The tail is the program's name.
    2 Process { time: u64, utc: u64, rank: u32, launch_blocking: u32, connections: u32 }
    /// The tail is its name.
    3 Thread { tid: u32 }
    /// `identity` is the same in all processes that use this GPU. The tail is its name.
    4 Device {
        ordinal: u32, identity: u32, sms: u32, threads_per_sm: u32, blocks_per_sm: u32, registers_per_sm: u32,
        shared_bytes_per_sm: u32, copy_engines: u32, compute_major: u32,
    }
    /// A later record of the same stream replaces it.
    5 Stream { id: u32, context: u32, device: u32, kind: u32 }
    /// The tail has a function, a file and a line for each frame, from the innermost.
    6 PythonStack { id: u32 }
    /// The tail has a binary's path and an address within it for each frame, from the innermost.
    7 NativeStack { id: u32 }
    8 Enter { tid: u32, time: u64, name: u32, correlation: u32, stack: u32 }
    /// What the thread's open call is for.
    9 Aim { tid: u32, correlation: u32, context: u32, stream: u32, event: u64 }
    /// The kernel that the thread's open call launches. `name` is mangled.
    10 Launch { tid: u32, name: u32, blocks: u64, threads: u32 }
    /// It has a stack if the call turned out to wait, or was a kernel's first launch.
    11 Exit { tid: u32, time: u64, status: u32, stack: u32 }
    /// In this and the next two, the times are 0 if the work had not ended.
    12 Kernel {
        start: u64, end: u64, stream: u32, correlation: u32, name: u32, blocks: u64, threads: u32, registers: u32,
        shared_bytes: u32, cooperative: u32,
    }
    /// `kinds` has CUPTI's kind of copy, of source and of destination in its three low bytes.
    13 Copy { start: u64, end: u64, stream: u32, correlation: u32, bytes: u64, kinds: u32 }
    14 Memset { start: u64, end: u64, stream: u32, correlation: u32, bytes: u64 }
    /// An NVTX range opens. `id` is 0 for one that is pushed. The tail is the start of NCCL's payload.
    16 Open { tid: u32, time: u64, domain: u32, name: u32, id: u32 }
    17 Close { tid: u32, time: u64, domain: u32, id: u32 }
    18 Trouble { kind: u32 }
    /// One frame at an address of a binary. Inlined functions give several, from the innermost.
    19 Symbol { binary: u32, address: u32, function: u32, file: u32, line: u32 }
    /// The tail is the text of a source line.
    20 Line { file: u32, line: u32 }
    /// The last record of a recording.
    21 Ending { kind: u32, code: u32 }
    /// How many ranks the process's job has, if its launcher says.
    22 Job { ranks: u32 }
    /// Older events were overwritten. `why` is a [`State`].
    23 Overwritten { why: u32 }
    /// This and the next two are in the sampler's log, which is about all processes. The tail is the thread's name.
    24 Sampled { pid: u32, tid: u32, program: u32 }
    /// The stack `caller`, with one more frame. A native frame has no function: its file is a binary, and its line an
    /// address within that.
    25 Frame { id: u32, caller: u32, function: u32, file: u32, line: u32 }
    /// `doing` is a [`Doing`], and `holder` the thread that has what it waits for. A thread that has stood still for a
    /// second is written four times a second.
    26 Sample { tid: u32, time: u64, stack: u32, doing: u32, holder: u32 }
    /// The thread's open call takes so many bytes of GPU memory, or with 0 bytes frees it. The address is 0 if that failed.
    27 Memory { tid: u32, address: u64, bytes: u64 }
    /// How long the recorder's own code ran in one call of this name. Only some calls are timed.
    28 Cost { name: u32, nanoseconds: u32 }
    /// Where a thread first launched the kernel of this name.
    29 Origin { name: u32, stack: u32 }
    /// GPU work has its times only from then on. The last of these holds; without any, all work has them.
    30 Timed { since: u64 }
}

impl Record {
    /// As [`Record::Timed`]'s `since`.
    pub const NEVER: u64 = u64::MAX;

    /// Whether it goes into the ring. Such a record is far shorter than a segment.
    #[inline]
    pub(crate) fn is_event(self) -> bool {
        matches!(self.head(0) as u8, 8..=17 | 26..=28)
    }

    /// Hands over every word but the first.
    #[inline]
    pub(crate) fn put_body(self, tail: &[u8], put: &mut impl FnMut(u32)) {
        self.put_fields(put);
        let word = |bytes: &[u8]| bytes.iter().rfold(0, |word, &byte| word << 8 | u32::from(byte));
        tail.chunks(4).map(word).for_each(put);
    }

    pub fn append_to(self, log: &mut Vec<u8>, tail: &[u8]) {
        let tail = &tail[..tail.len().min(LONGEST_TEXT)];
        log.extend(self.head(tail.len()).to_le_bytes());
        self.put_body(tail, &mut |word| log.extend(word.to_le_bytes()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_is_its_words() {
        let (record, mut log) = (Record::Close { tid: 7, time: 1 << 32 | 2, domain: 3, id: 4 }, Vec::new());
        record.append_to(&mut log, b"abcde");
        let words: Vec<u32> = log.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word)).collect();
        assert_eq!(words, [17 | 8 << 8, 7, 2, 1, 3, 4, 0x6463_6261, 0x65]);
        assert_eq!(Record::parse(17, &log[4..]), Some((record, &b"abcde\0\0\0"[..])));
        assert_eq!(Record::parse(17, &log[4..20]), None);
    }
}
