//! One process that is sampled.

use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use unstall_recorder::format::Doing;

use super::native::Native;
use super::python::Python;

const NO_RIGHT: &str = "the system does not let unstall read the program's memory; in a container, add the \
                        capability SYS_PTRACE, and elsewhere set kernel.yama.ptrace_scope to 1 or 0";
const ODD_PYTHON: &str = "this version or build of Python cannot be sampled";
/// An interpreter that has just been started cannot be read yet.
const TRIES: u32 = 6;

/// A native frame has no function. Its file is a binary, and its line an address within that.
pub(super) struct Frame {
    pub function: String,
    pub file: String,
    pub line: u32,
}

pub(super) struct Seen {
    pub tid: u32,
    pub name: String,
    pub time: u64,
    /// From the innermost.
    pub frames: Vec<Frame>,
    pub doing: Doing,
    pub holder: u32,
}

pub(super) struct Process {
    pub pid: u32,
    pub program: String,
    pub trouble: Option<&'static str>,
    exe: PathBuf,
    python: Option<Python>,
    /// How often Python was looked for in vain, and when to look again.
    tries: (u32, Instant),
    native: Native,
    names: FxHashMap<u32, String>,
}

impl Process {
    pub(super) fn new(pid: u32) -> Option<Self> {
        let exe = fs::read_link(format!("/proc/{pid}/exe")).ok()?;
        let is_barred =
            fs::File::open(format!("/proc/{pid}/mem")).is_err_and(|error| error.kind() == ErrorKind::PermissionDenied);
        Some(Self {
            pid,
            program: exe.file_name()?.to_string_lossy().into_owned(),
            trouble: is_barred.then_some(NO_RIGHT),
            exe,
            python: None,
            tries: (0, Instant::now()),
            native: Native::new(pid),
            names: FxHashMap::default(),
        })
    }

    pub(super) fn is_same_program(&self) -> bool {
        fs::read_link(format!("/proc/{}/exe", self.pid)).is_ok_and(|exe| exe == self.exe)
    }

    /// Says whether the process is a Python, read or not.
    fn find_python(&mut self) -> bool {
        let (tries, next) = self.tries;
        let is_named = self.program.starts_with("python");
        if self.python.is_none() && tries < TRIES && Instant::now() >= next {
            let is_embedded =
                || fs::read_to_string(format!("/proc/{}/maps", self.pid)).is_ok_and(|maps| maps.contains("/libpython"));
            self.python = (is_named || is_embedded()).then(|| Python::attach(self.pid)).flatten();
            self.tries = (tries + 1, Instant::now() + Duration::from_millis(50 << tries));
            let has_failed = is_named && self.python.is_none() && tries + 1 == TRIES && self.is_same_program();
            self.trouble = self.trouble.or(has_failed.then_some(ODD_PYTHON));
        }
        is_named || self.python.is_some()
    }

    /// Of a Python program, the threads that run no Python are looked at only if `is_thorough`.
    pub(super) fn look(&mut self, is_thorough: bool) -> Vec<Seen> {
        if self.trouble == Some(NO_RIGHT) {
            return Vec::new();
        }
        let is_python = self.find_python();
        // A stack that changes while it is read is torn.
        let tries = if is_thorough { 20 } else { 2 };
        let mut seen =
            self.python.as_mut().and_then(|python| (0..tries).find_map(|_| python.look())).unwrap_or_default();
        if !is_python || is_thorough {
            let tasks = fs::read_dir(format!("/proc/{}/task", self.pid)).into_iter().flatten().flatten();
            let mut tids: Vec<u32> = tasks.filter_map(|task| task.file_name().to_str()?.parse().ok()).collect();
            self.names.retain(|tid, _| tids.contains(tid));
            tids.retain(|tid| seen.iter().all(|known| known.tid != *tid));
            seen.extend(self.native.look(&tids));
            self.trouble = self.trouble.or(self.native.trouble.filter(|_| !is_python));
        }
        for thread in seen.iter_mut().filter(|thread| thread.name.is_empty()) {
            let name =
                || fs::read_to_string(format!("/proc/{}/task/{}/comm", self.pid, thread.tid)).unwrap_or_default();
            thread.name = self.names.entry(thread.tid).or_insert_with(name).trim().to_owned();
        }
        // The recorder's own.
        seen.retain(|thread| thread.name != "unstall" || thread.tid == self.pid);
        seen
    }
}
