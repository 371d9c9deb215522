//! The library that `unstall run` injects into a CUDA program, and the [`format`] that it writes.
//!
//! It runs inside someone else's process, so it prints nothing, takes neither Python's lock nor the driver's, waits
//! for nothing without a limit, and gives up records sooner than fail. It is the only crate with `unsafe` code.
//! Nothing here is a stable interface; the format is.

pub mod calls;
pub mod format;
#[cfg(target_os = "linux")]
mod inject;

#[cfg(target_os = "linux")]
pub use inject::Log;
/// The time on the recordings' clock.
#[cfg(target_os = "linux")]
pub use inject::now;
#[cfg(not(target_os = "linux"))]
pub fn now() -> u64 {
    0
}

/// This crate as a shared library. It is empty except on Linux.
#[cfg(not(injected))]
pub static LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libunstall_recorder.so"));

/// The folder in which each process makes its log.
pub const FOLDER_VARIABLE: &str = "UNSTALL_RECORDER_FOLDER";
/// How many bytes the events of all processes may have together.
pub const LIMIT_VARIABLE: &str = "UNSTALL_RECORDER_LIMIT";
/// A CUPTI library to use in place of any other.
pub const CUPTI_VARIABLE: &str = "UNSTALL_RECORDER_CUPTI";
/// Folders that may hold CUPTI, joined like `PATH`.
pub const SEARCH_VARIABLE: &str = "UNSTALL_RECORDER_SEARCH";
/// The processes record while the folder has a file of this name.
pub const GO: &str = "go";
/// They time the GPU's work from when the folder has a file of this name. That cannot be undone: most of what CUPTI
/// then adds to a launch stays when it is switched off again.
pub const TIMED: &str = "timed";
/// A process writes the name of a profiler that the program starts into a file of this name, for the user to be told.
pub const OTHER_PROFILER: &str = "other-profiler";
/// A log's name has its family, when it began, its writer's process id, and one of the suffixes.
pub const PROCESS_LOGS: &str = "process";
pub const SAMPLE_LOGS: &str = "samples";
pub const LOG_SUFFIX: &str = ".log";
pub const RING_SUFFIX: &str = ".ring.log";

pub fn number_in(variable: &str) -> Option<u32> {
    std::env::var(variable).ok()?.trim().parse().ok()
}

/// A process's rank and its job's size, from the numbers in its environment. Slurm's tasks need not all use a GPU, so
/// their count is not taken for the size.
pub fn rank_by(number: impl Fn(&str) -> Option<u32>) -> Option<(u32, Option<u32>)> {
    let launchers = [
        ("RANK", Some("WORLD_SIZE")),
        ("OMPI_COMM_WORLD_RANK", Some("OMPI_COMM_WORLD_SIZE")),
        ("PMIX_RANK", None),
        ("PMI_RANK", Some("PMI_SIZE")),
        ("SLURM_PROCID", None),
    ];
    launchers.into_iter().find_map(|(rank, size)| Some((number(rank)?, size.and_then(&number))))
}

/// None unless a launcher has started several of this command.
pub fn rank_among_several() -> Option<u32> {
    let (rank, size) = rank_by(number_in)?;
    // A batch script has a task's number too, but no step.
    let is_task = number_in("SLURM_STEP_NUM_TASKS") > Some(1)
        || number_in("SLURM_STEP_ID").is_some() && number_in("SLURM_NTASKS") > Some(1);
    (rank > 0 || size > Some(1) || is_task || number_in("PMIX_RANK").is_some()).then_some(rank)
}
