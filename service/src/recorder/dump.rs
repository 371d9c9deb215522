//! Runs a program that is armed for GPU core dumps, and triggers them.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::fs::OFlags;
use tempfile::TempDir;
use unstall_ingest::{Ending, litter};

use super::program::Program;
use super::wait_until;
use crate::messages::tell;

/// A dump has no use for memory here, which would be gigabytes. Without `skip_abort` the program would leave a CPU
/// core file too.
const FLAGS: &str = "skip_nonrelocated_elf_images,skip_global_memory,skip_shared_memory,skip_local_memory,\
                     skip_constbank_memory,skip_abort";
/// A full GPU takes about 6 s.
const PATIENCE: Duration = Duration::from_secs(120);
const PIPE: &str = "pipe";
const DUMP: &str = "cudacore";

/// The temporary folder of one run. Each process makes `PID.pipe` there, and writes `PID.cudacore`.
pub struct Dumps(TempDir);

impl Dumps {
    pub fn new() -> Result<Self> {
        let folder = litter::private_folder().context("set TMPDIR to a folder with room")?;
        ensure!(
            !folder.path().to_string_lossy().contains('%'),
            "the driver expands % in a path; set TMPDIR to a folder without one"
        );
        Ok(Self(folder))
    }

    fn files(&self, extension: &str) -> Vec<PathBuf> {
        let files = self.0.path().read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        let mut files: Vec<PathBuf> =
            files.filter(|path| path.extension().is_some_and(|end| end == extension)).collect();
        files.sort();
        files
    }

    pub fn taken(&self) -> Vec<PathBuf> {
        self.files(DUMP)
    }

    /// Whether any process has started CUDA.
    pub fn was_armed(&self) -> bool {
        !self.files(PIPE).is_empty()
    }

    fn trigger(&self, mut is_interrupted: impl FnMut() -> bool) {
        // The pipe of a process that has ended has no reader, and must not block.
        let open = |pipe: &PathBuf| File::options().write(true).custom_flags(OFlags::NONBLOCK.bits() as i32).open(pipe);
        let mut asked = self.files(PIPE);
        asked.retain(|pipe| open(pipe).and_then(|mut pipe| pipe.write_all(b"1")).is_ok());
        if !asked.is_empty() {
            tell("Taking a core dump, which ends the program.");
        }
        wait_until(Some(PATIENCE), || {
            asked.retain(|pipe| {
                let is_alive = PathBuf::from("/proc").join(pipe.file_stem().unwrap_or_default()).join("exe").exists();
                is_alive && !unstall_ingest::is_whole_dump(&pipe.with_extension(DUMP))
            });
            asked.is_empty() || is_interrupted()
        });
    }

    pub fn arm(&self, program: &Program) -> Result<Ending> {
        which::which(&program.command[0]).with_context(|| format!("cannot run {}", program.command[0].display()))?;
        let path = |extension: &str| self.0.path().join("%p").with_extension(extension);
        // Ctrl-C asks for the dump, so the program must outlive it.
        let mut command = Command::new("sh");
        command.args(["-c", "trap '' INT; exec \"$@\"", "sh"]).args(program.command);
        command.envs([("CUDA_ENABLE_USER_TRIGGERED_COREDUMP", "1"), ("CUDA_ENABLE_COREDUMP_ON_EXCEPTION", "1")]);
        command.envs([("CUDA_COREDUMP_PIPE", path(PIPE)), ("CUDA_COREDUMP_FILE", path(DUMP))]);
        let mut running = program.start(command.env("CUDA_COREDUMP_GENERATION_FLAGS", FLAGS), None)?;
        let ending = running.await_ending(|| false);
        if matches!(ending, Ending::Stopped(_)) {
            self.trigger(|| running.is_interrupted());
            running.end();
        }
        Ok(ending)
    }
}
