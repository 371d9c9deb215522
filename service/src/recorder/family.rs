//! The processes that a recording started, also those that have left their parents.

use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::time::Duration;

use rustix::process::{WaitOptions, wait};
use sysinfo::{Pid, Process, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, Signal, System, UpdateKind};

pub struct Family {
    system: System,
    /// Where the profiler's own programs are.
    nsys_folder: Option<PathBuf>,
}

impl Family {
    pub fn new(nsys: Option<&Path>) -> Self {
        // Orphans then become our children, and can still be found.
        #[cfg(target_os = "linux")]
        let _ = rustix::process::set_child_subreaper(Some(rustix::process::getpid()));
        Self {
            system: System::new(),
            nsys_folder: nsys.and_then(|nsys| Some(nsys.canonicalize().ok()?.parent()?.to_owned())),
        }
    }

    fn members(&mut self) -> Vec<&Process> {
        self.system.refresh_processes_specifics(
            ProcessesToUpdate::All,
            true,
            ProcessRefreshKind::nothing().without_tasks().with_cpu().with_exe(UpdateKind::Always),
        );
        let (system, own) = (&self.system, Pid::from_u32(std::process::id()));
        let is_ours = |process: &Process| {
            std::iter::successors(process.parent(), |&pid| system.process(pid)?.parent())
                .take(1000)
                .any(|pid| pid == own)
        };
        system
            .processes()
            .values()
            .filter(|process| process.status() != ProcessStatus::Zombie && is_ours(process))
            .collect()
    }

    /// All but the profiler: the processes in `spared`, and the helpers that they started.
    fn program(&mut self, spared: &[u32]) -> Vec<&Process> {
        let folder = self.nsys_folder.clone();
        let is_helper = |exe: &Path| {
            let name = exe.file_name().unwrap_or_default().to_string_lossy();
            name.starts_with("nsys")
                || name.starts_with("Qdstrm")
                || exe.parent() == folder.as_deref() && exe.with_file_name("nsys-launcher").exists()
        };
        let mut members = self.members();
        members.retain(|process| {
            !spared.contains(&process.pid().as_u32()) && (folder.is_none() || !process.exe().is_some_and(is_helper))
        });
        members
    }

    pub fn has_program(&mut self, spared: &[u32]) -> bool {
        !self.program(spared).is_empty()
    }

    pub fn signal_program(&mut self, spared: &[u32], signal: Signal) {
        self.program(spared).iter().for_each(|process| _ = process.kill_with(signal));
    }

    pub fn processor_time(&mut self) -> Duration {
        Duration::from_millis(self.members().iter().map(|process| process.accumulated_cpu_time()).sum())
    }

    /// Gives the orphans a moment to end, and returns the status of the first that failed.
    pub fn failure_of_orphans(&mut self) -> Option<ExitStatus> {
        super::program::wait_until(Some(Duration::from_secs(5)), || self.members().is_empty());
        let mut ended = std::iter::from_fn(|| wait(WaitOptions::NOHANG).ok().flatten());
        ended.find_map(|(_, status)| Some(ExitStatus::from_raw(status.as_raw())).filter(|status| !status.success()))
    }

    pub fn kill_all(&mut self) {
        // A process with a kernel running can take seconds to go. All have gone when no child is left to wait for.
        super::program::wait_until(Some(Duration::from_secs(20)), || {
            self.members().iter().for_each(|process| _ = process.kill());
            std::iter::repeat_with(|| wait(WaitOptions::NOHANG))
                .find(|ended| !matches!(ended, Ok(Some(_))))
                .is_some_and(|ended| ended.is_err())
        });
    }
}
