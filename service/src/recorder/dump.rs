//! Runs a program that is armed for GPU core dumps, and triggers them.

use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::fs::OFlags;
use tempfile::TempDir;

use super::program::{Ended, Program, wait_until};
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
        let folder =
            tempfile::Builder::new().prefix("unstall").tempdir().context("set TMPDIR to a folder with room")?;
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

    fn trigger(&self, is_interrupted: &dyn Fn() -> bool) {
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

    pub fn arm(&self, program: &Program) -> Result<Ended> {
        let path = |extension: &str| OsString::from(self.0.path().join("%p").with_extension(extension));
        let variables = [
            ("CUDA_ENABLE_USER_TRIGGERED_COREDUMP", "1".into()),
            ("CUDA_ENABLE_COREDUMP_ON_EXCEPTION", "1".into()),
            ("CUDA_COREDUMP_PIPE", path(PIPE)),
            ("CUDA_COREDUMP_FILE", path(DUMP)),
            ("CUDA_COREDUMP_GENERATION_FLAGS", FLAGS.into()),
        ];
        program.run(&variables, |is_interrupted| self.trigger(is_interrupted))
    }
}
