//! Runs a program with the recorder injected, and makes one file of its processes' logs.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::fs::{StatVfsMountFlags, statvfs};
use tempfile::TempDir;
use unstall_recorder::format::{Ending, Header, State};
use unstall_recorder::{CUPTI_VARIABLE, FOLDER_VARIABLE, GO, LIBRARY, LIMIT_VARIABLE, LOG_EXTENSION, SEARCH_VARIABLE};

use super::program::{Ended, Program, wait_until};
use crate::files;
use crate::messages::tell;

pub const INJECTION_VARIABLE: &str = "CUDA_INJECTION64_PATH";
/// The recorder gives a blocked CUPTI two seconds. A process that has died never answers.
const LAST_FETCH: Duration = Duration::from_secs(4);

/// The temporary folder of one run.
pub struct Logs(TempDir);

/// Where toolkits keep CUPTI.
fn toolkit_folders() -> Vec<PathBuf> {
    let named = ["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"].into_iter().filter_map(std::env::var_os).map(PathBuf::from);
    let of_nvcc =
        which::which("nvcc").ok().and_then(|nvcc| Some(nvcc.canonicalize().ok()?.parent()?.parent()?.to_owned()));
    let roots = named.chain(of_nvcc).chain(["/usr/local/cuda".into()]);
    roots
        .flat_map(|root| ["lib64", "extras/CUPTI/lib64", "lib"].map(|folder| root.join(folder)))
        .filter(|folder| folder.is_dir())
        .collect()
}

fn header(log: &Path) -> Option<Header> {
    let mut bytes = [0; Header::BYTES];
    File::open(log).ok()?.read_exact(&mut bytes).ok()?;
    Header::parse(&bytes)
}

impl Logs {
    pub fn new() -> Result<Self> {
        ensure!(!LIBRARY.is_empty(), "`unstall run` records on Linux only; use `unstall record`, which needs nsys");
        let no_room =
            || format!("cannot write to {}; set TMPDIR to a folder with room", std::env::temp_dir().display());
        let logs = Self(tempfile::Builder::new().prefix("unstall").tempdir().with_context(no_room)?);
        ensure!(
            !statvfs(logs.0.path())?.f_flag.contains(StatVfsMountFlags::NOEXEC),
            "{} is mounted noexec, so the recorder cannot be loaded from it; set TMPDIR to another folder",
            std::env::temp_dir().display()
        );
        fs::write(logs.library(), LIBRARY)
            .and_then(|()| fs::write(logs.0.path().join(GO), ""))
            .with_context(no_room)?;
        Ok(logs)
    }

    fn library(&self) -> PathBuf {
        self.0.path().join("libunstall_recorder.so")
    }

    /// In the order in which they were begun.
    fn list(&self) -> Vec<(PathBuf, Header)> {
        let files = self.0.path().read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        let logs = files.filter(|path| path.extension().is_some_and(|end| end == LOG_EXTENSION));
        let mut logs: Vec<_> = logs.filter_map(|log| header(&log).map(|header| (log, header))).collect();
        logs.sort_by(|a, b| a.0.cmp(&b.0));
        logs
    }

    pub fn is_empty(&self) -> bool {
        self.list().is_empty()
    }

    /// Asks every process to fetch its last times and to stop recording.
    fn stop(&self, is_interrupted: &dyn Fn() -> bool) {
        _ = fs::remove_file(self.0.path().join(GO));
        // A process that has never fetched times has not started CUDA.
        let records = |(_, header): &(PathBuf, Header)| {
            let is_alive = Path::new(&format!("/proc/{}/exe", header.pid)).exists();
            State::of(header.state) == Some(State::Recording) && header.fetched != 0 && is_alive
        };
        wait_until(Some(LAST_FETCH), || !self.list().iter().any(records) || is_interrupted());
    }

    pub fn record(&self, program: &Program, limit: u64, cupti: Option<&Path>) -> Result<Ended> {
        let mut variables: Vec<(&str, OsString)> = vec![
            (INJECTION_VARIABLE, self.library().into()),
            ("NVTX_INJECTION64_PATH", self.library().into()),
            (FOLDER_VARIABLE, self.0.path().into()),
            (LIMIT_VARIABLE, limit.to_string().into()),
            (SEARCH_VARIABLE, std::env::join_paths(toolkit_folders()).unwrap_or_default()),
        ];
        variables.extend(cupti.map(std::path::absolute).transpose()?.map(|path| (CUPTI_VARIABLE, path.into())));
        let ended = program.run(&variables, |is_interrupted| {
            tell("Ending the recording, and then the program.");
            self.stop(is_interrupted);
        })?;
        // What the program left running in the background goes on, unrecorded.
        self.stop(&|| false);
        Ok(ended)
    }

    /// If that fails, the logs are left where they are.
    pub fn pack(self, ended: Ended, target: &Path) -> Result<()> {
        let (ending, code) = match ended.0.map(|status| (status.code(), status.signal())) {
            Some((Some(code), _)) => (Ending::Exit, code),
            Some((_, signal)) => (Ending::Signal, signal.unwrap_or(0)),
            None => (Ending::Stopped, 0),
        };
        let logs: Vec<PathBuf> = self.list().into_iter().map(|(log, _)| log).collect();
        files::Partial::filled(target, |out| Ok(unstall_ingest::pack_recording(&logs, ending, code as u32, out)?))
            .and_then(|packed| files::put_in_place(&[packed]))
            .with_context(|| {
                format!(
                    "the recording could not be saved; `cat {}/*.{LOG_EXTENSION} > run.unstall` makes one",
                    self.0.keep().display()
                )
            })
    }
}
