//! What a process and each of its threads keep while they record, and the one guarded way in.

use std::cell::RefCell;
use std::collections::HashMap;
use std::env::{var, var_os};
use std::hash::{BuildHasherDefault, Hasher};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32};
use std::time::SystemTime;

use super::log::Log;
use super::sys;
use crate::format::{Record, StreamKind, Trouble};
use crate::{FOLDER_VARIABLE, GO, LIMIT_VARIABLE, TIMED, number_in, rank_by};

/// A thread forgets the texts or stacks that it has written once it knows this many, so its memory is bounded.
const MOST_KNOWN: usize = 1 << 16;

/// A kernel's name is looked up on every launch, which the standard hash is too slow for.
#[derive(Default)]
pub struct Quick(u64);

impl Hasher for Quick {
    fn finish(&self) -> u64 {
        self.0
    }

    fn write(&mut self, bytes: &[u8]) {
        let (words, rest) = bytes.as_chunks();
        words.iter().for_each(|word| self.write_u64(u64::from_le_bytes(*word)));
        rest.iter().for_each(|&byte| self.write_u64(byte.into()));
    }

    fn write_u64(&mut self, word: u64) {
        let product = u128::from(self.0 ^ word ^ 0x243f_6a88_85a3_08d3) * 0x9e37_79b9_7f4a_7c15;
        self.0 = product as u64 ^ (product >> 64) as u64;
    }
}

pub type Map<K, V> = HashMap<K, V, BuildHasherDefault<Quick>>;

pub struct Recorder {
    pub log: Log,
    /// It records CUDA. In the child of a fork it does not: CUDA is of no use there, and locks may be held for good.
    pub has_cuda: AtomicBool,
    last_id: AtomicU32,
}

/// A thread's calls that have not returned.
#[derive(Default)]
pub struct Open {
    pub depth: u32,
    /// When the outermost began, and its stack.
    pub since: u64,
    pub stack: u32,
    /// Of the thread's present run of queries: when it began, and when one of them was last written.
    pub queries: Option<(u64, u64)>,
    /// The query under way is not written, unless it ends the run. Then it has the aim of the last one.
    pub is_skipped: bool,
    pub aim: Option<Record>,
    /// How many calls the thread has made, and the recorder's time in the one under way, if that is timed.
    pub count: u32,
    pub spent: Option<u64>,
    /// Its stack, if it launches a kernel for the first time.
    pub origin: u32,
    /// The kind of the stream that it is creating.
    pub creating: Option<StreamKind>,
}

/// Each thread numbers its own texts and stacks, so threads never wait for each other.
#[derive(Default)]
pub struct Local {
    /// The address of the recorder that the rest belongs to.
    owner: usize,
    pub tid: u32,
    texts: Map<Box<[u8]>, u32>,
    /// By a hash of their frames.
    stacks: Map<u64, u32>,
    pub calls: Open,
    /// The numbers of its default streams, by their context's number and their handle.
    pub default_streams: Map<(u32, usize), u32>,
    pub binaries: Vec<sys::Binary>,
    /// How many NVTX ranges are pushed in each domain.
    pub depths: Map<u32, i32>,
}

static RECORDER: AtomicPtr<Recorder> = AtomicPtr::new(std::ptr::null_mut());
static IS_TRIED: AtomicBool = AtomicBool::new(false);

thread_local! {
    static LOCAL: RefCell<Local> = RefCell::default();
}

impl Recorder {
    fn create() -> Option<Self> {
        let folder = var_os(FOLDER_VARIABLE).filter(|folder| Path::new(folder).join(GO).exists())?;
        let log = Log::create(folder.as_ref(), crate::PROCESS_LOGS, var(LIMIT_VARIABLE).ok()?.parse().ok()?)?;
        let plus_one = |number: Option<u32>| number.map_or(0, |number| number.wrapping_add(1));
        let (rank, ranks) = rank_by(number_in).unzip();
        let process = Record::Process {
            time: sys::now(),
            utc: SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_nanos() as u64),
            rank: plus_one(rank),
            launch_blocking: (number_in("CUDA_LAUNCH_BLOCKING") == Some(1)).into(),
            connections: plus_one(number_in("CUDA_DEVICE_MAX_CONNECTIONS")),
        };
        let program = std::env::current_exe().unwrap_or_default();
        log.write(process, program.file_name().unwrap_or_default().as_encoded_bytes());
        ranks.flatten().into_iter().for_each(|ranks| log.write(Record::Job { ranks }, &[]));
        Some(Self { log, has_cuda: false.into(), last_id: 0.into() })
    }

    pub fn is_asked_for_times(&self) -> bool {
        self.log.folder().join(TIMED).exists()
    }

    pub fn new_id(&self) -> u32 {
        self.last_id.fetch_add(1, Relaxed).wrapping_add(1)
    }

    pub fn complain(&self, trouble: Trouble, detail: &[u8]) {
        self.log.write(Record::Trouble { kind: trouble as u32 }, detail);
    }
}

impl Local {
    /// It grows with each text that is new to this thread.
    pub fn texts(&self) -> usize {
        self.texts.len()
    }

    pub fn text(&mut self, recorder: &Recorder, text: &[u8]) -> u32 {
        if text.is_empty() {
            return 0;
        }
        self.texts.get(text).copied().unwrap_or_else(|| {
            let id = recorder.new_id();
            recorder.log.write(Record::Text { id }, text);
            if self.texts.len() >= MOST_KNOWN {
                self.texts.clear();
            }
            *self.texts.entry(text.into()).or_insert(id)
        })
    }

    /// The number of the stack with this hash. A new one is written with the words that `describe` gives.
    pub fn stack(
        &mut self,
        recorder: &Recorder,
        hash: u64,
        record: fn(u32) -> Record,
        describe: impl FnOnce(&mut Self) -> Vec<u32>,
    ) -> u32 {
        self.stacks.get(&hash).copied().unwrap_or_else(|| {
            let tail: Vec<u8> = describe(self).into_iter().flat_map(u32::to_le_bytes).collect();
            let id = recorder.new_id();
            recorder.log.write(record(id), &tail);
            if self.stacks.len() >= MOST_KNOWN {
                self.stacks.clear();
            }
            *self.stacks.entry(hash).or_insert(id)
        })
    }
}

/// A child of a fork has its parent's mapping, but not its threads. It starts a log of its own if it needs one.
extern "C" fn forget_in_child() {
    RECORDER.store(std::ptr::null_mut(), Release);
    IS_TRIED.store(false, Release);
}

/// The recorder, if this process has started one.
fn current() -> Option<&'static Recorder> {
    // SAFETY: it is null, or a recorder that was leaked.
    unsafe { RECORDER.load(Acquire).as_ref() }
}

/// The recorder, if it records this process's CUDA.
#[inline]
pub fn of_cuda() -> Option<&'static Recorder> {
    current().filter(|recorder| recorder.has_cuda.load(Acquire))
}

#[cold]
fn start() -> Option<&'static Recorder> {
    static IS_PREPARED: AtomicBool = AtomicBool::new(false);
    if IS_TRIED.load(Acquire) {
        return current();
    }
    if !IS_PREPARED.swap(true, AcqRel) {
        std::panic::set_hook(Box::new(|_| {}));
        sys::pthread_atfork(None, None, Some(forget_in_child));
    }
    // Two threads may race here. A lock would not survive a fork, and the loser only leaves a log without calls.
    if let Some(recorder) = Recorder::create() {
        _ = RECORDER.compare_exchange(std::ptr::null_mut(), Box::into_raw(Box::new(recorder)), AcqRel, Acquire);
    }
    IS_TRIED.store(true, Release);
    current()
}

/// Runs `work` unless recording is over, or this thread is inside the recorder already or is being torn down. No
/// panic leaves it, and `errno` is left as it was.
#[inline]
pub fn with<T>(work: impl FnOnce(&'static Recorder, &mut Local) -> T) -> Option<T> {
    let guarded = || {
        let recorder = current().or_else(start).filter(|recorder| !recorder.log.is_closed())?;
        let in_thread = |local: &RefCell<Local>| {
            let mut local = local.try_borrow_mut().ok()?;
            let owner = std::ptr::from_ref(recorder) as usize;
            if local.owner != owner {
                *local = Local { owner, tid: sys::thread_id(), ..Local::default() };
                let name = std::fs::read(format!("/proc/self/task/{}/comm", local.tid)).unwrap_or_default();
                recorder.log.write(Record::Thread { tid: local.tid }, name.trim_ascii());
            }
            Some(work(recorder, &mut local))
        };
        LOCAL.try_with(in_thread).ok()?
    };
    let errno = sys::__errno_location();
    // SAFETY: it is this thread's own `errno`.
    let before = unsafe { *errno };
    let result = catch_unwind(AssertUnwindSafe(guarded)).ok().flatten();
    // SAFETY: as above.
    unsafe { *errno = before };
    result
}
