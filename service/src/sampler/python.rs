//! Python's threads, through py-spy: their stacks, who has the interpreter's lock, and whether it collects garbage.

use py_spy::config::LockingStrategy;
use py_spy::{Config, PythonSpy, StackTrace};
use remoteprocess::ProcessMemory;
use unstall_ingest::is_library_file;
use unstall_recorder::format::Doing;

use super::process::{Frame, Seen};
use super::waits;

/// The lock's condition lies within this many bytes of what py-spy reads to find its holder. No other lock does.
const NEAR_GIL: usize = 1024;
/// Where glibc keeps a thread's id, which Python itself has only from 3.11.
const TID_AT: usize = if cfg!(target_arch = "x86_64") { 0x2d0 } else { 0xd0 };

pub(super) struct Python {
    spy: PythonSpy,
    /// The address of the flag that is set during a garbage collection.
    collecting: Option<usize>,
}

/// From 3.13 the flag has a fixed place. Before that it is found by the collector's pointer to its own first
/// generation, which lies 72 bytes after that and 104 before the flag.
fn find_collecting(spy: &PythonSpy) -> Option<usize> {
    let interpreter = spy.addresses.interpreter_address;
    let from = match spy.version.minor {
        ..=8 => spy.addresses.threadstate_address.checked_sub(1536)?,
        9..=12 => interpreter,
        13 | 14 => return Some(interpreter + 7600),
        15 => return Some(interpreter + 7512),
        _ => return None,
    };
    let words: Vec<usize> = spy.process.copy_vec(from, 192).ok()?;
    (from..).step_by(8).zip(words).find(|&(at, word)| word == at - 72).map(|(at, _)| at + 104)
}

impl Python {
    pub(super) fn attach(pid: u32) -> Option<Self> {
        let config = Config {
            blocking: LockingStrategy::NonBlocking,
            full_filenames: true,
            collect_thread_names: true,
            ..Config::default()
        };
        let spy = PythonSpy::new(pid as i32, &config).ok()?;
        Some(Self { collecting: find_collecting(&spy), spy })
    }

    fn tid(&self, thread: &StackTrace) -> Option<u32> {
        thread
            .os_thread_id
            .map(|tid| tid as u32)
            .or_else(|| self.spy.process.copy_struct(thread.thread_id as usize + TID_AT).ok())
    }

    pub(super) fn look(&mut self) -> Option<Vec<Seen>> {
        let began = unstall_recorder::now();
        let threads = self.spy.get_stack_traces().ok()?;
        let time = began.midpoint(unstall_recorder::now());
        let is_collecting =
            self.collecting.is_some_and(|flag| self.spy.process.copy_struct::<i32>(flag).is_ok_and(|flag| flag == 1));
        let owner = threads.iter().find(|thread| thread.owns_gil).and_then(|thread| self.tid(thread));
        let see = |thread: StackTrace| {
            // A forked process has a record of the thread that forked, under its old id.
            let tid = self.tid(&thread)?;
            let pid = self.spy.pid as u32;
            let (tid, wait) = [tid, pid]
                .into_iter()
                .take(1 + usize::from(!thread.frames.is_empty()))
                .find_map(|tid| Some((tid, waits::of(&self.spy.process, tid)?)))?;
            let awaits_gil = wait.lock != 0 && wait.lock.abs_diff(self.spy.addresses.threadstate_address) < NEAR_GIL;
            // A library's own thread has no frames, and can wait for the lock all the same.
            (awaits_gil || !thread.frames.is_empty()).then_some(())?;
            let (doing, holder) = match wait.doing {
                _ if is_collecting && (thread.owns_gil || awaits_gil) => (Doing::Collecting, 0),
                _ if thread.owns_gil && (awaits_gil || wait.doing == Doing::Running) => (Doing::HoldsGil, 0),
                _ if awaits_gil => (Doing::AwaitsGil, owner.unwrap_or(0)),
                doing => (doing, wait.holder),
            };
            // The lines within libraries would multiply the stacks, and matter only where a thread stands still.
            let moves = matches!(doing, Doing::Running | Doing::HoldsGil | Doing::AwaitsGil | Doing::Collecting);
            let frame = |frame: py_spy::Frame| {
                let line = if moves && is_library_file(&frame.filename) { 0 } else { frame.line.max(0) as u32 };
                Frame { function: frame.name, file: frame.filename, line }
            };
            // A forked worker still has its parent's frames.
            let frames = thread.frames.into_iter().take_while(|frame| {
                !frame.filename.ends_with("multiprocessing/popen_fork.py") || !frame.name.ends_with("_launch")
            });
            let frames = frames.filter(|frame| !frame.name.is_empty() && !frame.name.ends_with("_call_impl"));
            Some(Seen {
                tid,
                name: thread.thread_name.unwrap_or_default(),
                time,
                frames: frames.map(frame).collect(),
                doing,
                holder,
            })
        };
        Some(threads.into_iter().filter_map(see).collect())
    }
}
