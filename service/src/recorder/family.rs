//! The processes that a recording started, also those that have left their parents.

use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use rustix::process::{Pid as RawPid, Signal, WaitOptions, kill_process, wait};
use sysinfo::{Pid, Process, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System, UpdateKind};

use super::wait_until;
use crate::messages::tell;

/// How long a program may take to end once it is asked to. It gets that again while it writes this much, as a
/// checkpoint does, up to a limit.
const GRACE: Duration = Duration::from_secs(10);
const SAVING_BYTES: u64 = 1 << 20;
const LONGEST_SAVE: Duration = Duration::from_secs(600);

pub struct Family {
    system: System,
    /// Where the profiler's own programs are.
    nsys_folder: Option<PathBuf>,
    /// Our own helpers, and the profiler.
    pub spared: Vec<u32>,
}

pub fn send(pid: u32, signal: i32) {
    _ = RawPid::from_raw(pid as i32).zip(Signal::from_named_raw(signal)).map(|(pid, signal)| kill_process(pid, signal));
}

/// Every child that has ended, the orphans too.
pub fn reap() -> impl Iterator<Item = (u32, ExitStatus)> {
    let ended = std::iter::from_fn(|| wait(WaitOptions::NOHANG).ok().flatten());
    ended.map(|(pid, status)| (pid.as_raw_nonzero().get() as u32, ExitStatus::from_raw(status.as_raw())))
}

impl Family {
    pub fn new(nsys: Option<&Path>) -> Self {
        // Orphans then become our children, and can still be found.
        #[cfg(target_os = "linux")]
        let _ = rustix::process::set_child_subreaper(Some(rustix::process::getpid()));
        Self {
            system: System::new(),
            nsys_folder: nsys.and_then(|nsys| Some(nsys.canonicalize().ok()?.parent()?.to_owned())),
            spared: Vec::new(),
        }
    }

    /// With those that are on their way out, and have not been waited for.
    fn members(&mut self) -> Vec<&Process> {
        let kind = ProcessRefreshKind::nothing().without_tasks().with_cpu().with_disk_usage();
        self.system.refresh_processes_specifics(ProcessesToUpdate::All, true, kind.with_exe(UpdateKind::Always));
        let (system, own) = (&self.system, Pid::from_u32(std::process::id()));
        let is_ours = |process: &Process| {
            let mut ancestors =
                std::iter::successors(process.parent(), |&pid| system.process(pid)?.parent()).take(1000);
            ancestors.any(|pid| pid == own)
        };
        system.processes().values().filter(|process| is_ours(process)).collect()
    }

    /// All but the spared, and the helpers that the profiler started.
    fn program(&mut self) -> Vec<&Process> {
        let (folder, spared) = (self.nsys_folder.clone(), self.spared.clone());
        let is_helper = |exe: &Path| {
            let name = exe.file_name().unwrap_or_default().to_string_lossy();
            name.starts_with("nsys")
                || name.starts_with("Qdstrm")
                || exe.parent() == folder.as_deref() && exe.with_file_name("nsys-launcher").exists()
        };
        let mut members = self.members();
        members.retain(|process| {
            process.status() != ProcessStatus::Zombie
                && !spared.contains(&process.pid().as_u32())
                && (folder.is_none() || !process.exe().is_some_and(is_helper))
        });
        members
    }

    pub fn has_program(&mut self) -> bool {
        !self.program().is_empty()
    }

    pub fn signal_program(&mut self, signal: i32) {
        self.program().iter().for_each(|process| send(process.pid().as_u32(), signal));
    }

    pub fn processor_time(&mut self) -> Duration {
        Duration::from_millis(self.members().iter().map(|process| process.accumulated_cpu_time()).sum())
    }

    /// Asks the program to end, and kills it if it has not after a while, or at a further interrupt.
    pub fn end_gently(&mut self, mut is_interrupted: impl FnMut(&mut Self) -> bool) {
        let written = |family: &mut Self| -> u64 {
            family.program().iter().map(|process| process.disk_usage().total_written_bytes).sum()
        };
        let (began, mut before) = (Instant::now(), written(self));
        self.signal_program(Signal::TERM.as_raw());
        while !wait_until(Some(GRACE), || is_interrupted(self) || !self.has_program()) {
            if std::mem::replace(&mut before, written(self)) + SAVING_BYTES > before || began.elapsed() > LONGEST_SAVE {
                tell(&format!(
                    "The program is still running {} s after SIGTERM, and is killed.",
                    began.elapsed().as_secs()
                ));
                break;
            }
        }
        self.signal_program(Signal::KILL.as_raw());
    }

    /// Gives the orphans a moment to end, and returns the status of the first that failed.
    pub fn failure_of_orphans(&mut self) -> Option<ExitStatus> {
        let is_over = |process: &&Process| process.status() == ProcessStatus::Zombie;
        wait_until(Some(Duration::from_secs(5)), || self.members().iter().all(is_over));
        reap().map(|(_, status)| status).find(|status| !status.success())
    }

    /// All but the spared. A process with a kernel running can take seconds to go.
    pub fn kill_all(&mut self) {
        let spared = self.spared.clone();
        wait_until(Some(Duration::from_secs(20)), || {
            reap().for_each(drop);
            let left = self.members().into_iter().filter(|process| !spared.contains(&process.pid().as_u32()));
            left.map(Process::kill).count() == 0
        });
    }
}
