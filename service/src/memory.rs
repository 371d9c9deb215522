//! How much memory this process may use, and holding it to that.

use std::time::Duration;

use sysinfo::{Pid, Process, ProcessRefreshKind, ProcessesToUpdate, System};

/// Memory can grow by a few gigabytes a second on each core. Far from the limit, it is checked less often.
const CHECK: Duration = Duration::from_millis(5);
const BYTES_A_MICROSECOND: u64 = 100_000;

fn own(system: &mut System) -> Option<&Process> {
    let (pid, kind) = (Pid::from_u32(std::process::id()), ProcessRefreshKind::nothing().without_tasks().with_memory());
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, kind);
    system.process(pid)
}

/// The limit of this process's own cgroup, as a container or a Slurm job has one; else the machine's memory.
pub fn available() -> u64 {
    let mut system = System::new();
    system.refresh_memory();
    let limit = own(&mut system).and_then(Process::cgroup_limits).map(|limits| limits.total_memory);
    limit.into_iter().chain([system.total_memory()]).filter(|&bytes| bytes > 0).min().unwrap_or(u64::MAX)
}

/// Calls `end` on another thread if the process passes a limit. A limit on address space would count what the
/// allocator merely reserves, so resident memory is watched.
pub fn watch(limit: u64, end: impl FnOnce() + Send + 'static) {
    std::thread::spawn(move || {
        let mut system = System::new();
        while let Some(room) = limit.checked_sub(own(&mut system).map_or(0, Process::memory)) {
            std::thread::sleep(CHECK.max(Duration::from_micros(room / BYTES_A_MICROSECOND)));
        }
        end();
    });
}
