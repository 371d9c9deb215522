//! Runs a program with the recorder injected, and makes one file of its processes' logs.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::fs::{StatVfsMountFlags, statvfs};
use unstall_ingest::{Ending, litter};
use unstall_recorder::format::{Header, State};
use unstall_recorder::{
    CUPTI_VARIABLE, FOLDER_VARIABLE, GO, LIBRARY, LIMIT_VARIABLE, LOG_SUFFIX, OTHER_PROFILER, PROCESS_LOGS,
    RING_SUFFIX, SAMPLE_LOGS, SEARCH_VARIABLE, TIMED,
};

use super::keeper::Keeper;
use super::program::{Program, Running};
use super::wait_until;
use crate::files;
use crate::messages::tell;

const INJECTION_VARIABLE: &str = "CUDA_INJECTION64_PATH";
/// The recorder gives a blocked CUPTI two seconds. A process that has died never answers.
const LAST_FETCH: Duration = Duration::from_secs(4);

const LIBRARY_NAME: &str = "libunstall_recorder.so";

/// The temporary folder of one run, and the file that is to be made of it.
pub struct Logs {
    folder: PathBuf,
    target: PathBuf,
    keeper: Option<Keeper>,
    /// They could not be packed, so the folder stays.
    are_kept: bool,
}

/// Between two samples. The first costs a thread up to 2%.
pub const OFTEN: Duration = Duration::from_millis(4);
pub const SELDOM: Duration = Duration::from_millis(12);

pub struct Flags<'a> {
    /// How many bytes of events are kept.
    pub limit: u64,
    pub cupti: Option<&'a Path>,
    /// Between two samples of a process that uses CUDA.
    pub sampling: Duration,
}

impl Flags<'_> {
    pub fn check(&self) -> Result<()> {
        ensure!(
            std::env::var_os(INJECTION_VARIABLE).is_none_or(|path| path.is_empty()),
            "{INJECTION_VARIABLE} is set, as under nsys, and a program can have only one such tool; run unstall by itself"
        );
        ensure!(self.limit >= 1 << 16, "--max-size must be at least 64KiB");
        match self.cupti.filter(|cupti| !cupti.is_file()) {
            Some(cupti) => anyhow::bail!("--cupti must name a libcupti.so, and {} is no file", cupti.display()),
            None => Ok(()),
        }
    }
}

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

fn is_named(log: &Path, family: &str) -> bool {
    log.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(family.as_bytes()))
}

/// The processes' in the order in which they were begun, and then the sampler's.
fn logs_in(folder: &Path) -> Vec<(PathBuf, Header)> {
    let files = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let logs = files.filter(|path| path.to_string_lossy().ends_with(LOG_SUFFIX));
    let mut logs: Vec<_> = logs.filter_map(|log| header(&log).map(|header| (log, header))).collect();
    logs.sort_by(|a, b| a.0.cmp(&b.0));
    logs
}

/// Packs a folder's logs as they are now, into that folder.
pub fn snapshot(folder: &Path, ending: Ending, most: u64) -> Result<PathBuf> {
    let logs: Vec<PathBuf> = logs_in(folder).into_iter().map(|(log, _)| log).collect();
    let path = folder.join("snapshot.unstall");
    unstall_ingest::pack_recording(&logs, ending, unstall_recorder::now(), most, &mut File::create(&path)?)?;
    Ok(path)
}

impl Logs {
    pub fn new(target: &Path) -> Result<Self> {
        ensure!(!LIBRARY.is_empty(), "`unstall run` records on Linux only; use `unstall record`, which needs nsys");
        let no_room =
            || format!("cannot write to {}; set TMPDIR to a folder with room", std::env::temp_dir().display());
        let folder = std::path::absolute(litter::private_folder().with_context(no_room)?.keep())?;
        let keeper = Some(Keeper::new(&folder, target));
        let logs = Self { folder, target: target.to_owned(), keeper, are_kept: false };
        ensure!(
            !statvfs(&logs.folder)?.f_flag.contains(StatVfsMountFlags::NOEXEC),
            "{} is mounted noexec, so the recorder cannot be loaded from it; set TMPDIR to another folder",
            std::env::temp_dir().display()
        );
        fs::write(logs.folder.join(LIBRARY_NAME), LIBRARY)
            .and_then(|()| fs::write(logs.folder.join(GO), ""))
            .with_context(no_room)?;
        Ok(logs)
    }

    /// Asks all processes to record the GPU's times from now on.
    pub fn time_gpu(&self) -> Result<()> {
        fs::write(self.folder.join(TIMED), "").with_context(|| format!("cannot write to {}", self.folder.display()))
    }

    /// For the keeper: packs what an unstall that was killed has left.
    pub fn rescue(folder: PathBuf, target: PathBuf) -> Result<()> {
        ensure!(folder.join(LIBRARY_NAME).is_file(), "{} is not the folder of a recording", folder.display());
        let (logs, at) = (Self { folder, target, keeper: None, are_kept: false }, unstall_recorder::now());
        logs.stop(|| false);
        if logs.is_empty() { Ok(()) } else { logs.pack(Ending::Stopped(Some(signal_hook::consts::SIGKILL as u32)), at) }
    }

    /// Those of the program's processes.
    fn list(&self) -> Vec<(PathBuf, Header)> {
        logs_in(&self.folder).into_iter().filter(|(log, _)| !is_named(log, SAMPLE_LOGS)).collect()
    }

    /// The processes that have started CUDA, and still run.
    pub fn pids(&self) -> Vec<u32> {
        let started = self.list().into_iter().filter(|(_, header)| header.fetched != 0).map(|(_, header)| header.pid);
        started.filter(|pid| Path::new(&format!("/proc/{pid}")).exists()).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.list().is_empty()
    }

    /// Asks every process to fetch its last times and to stop recording. Whatever still runs goes on unrecorded.
    fn stop(&self, mut is_interrupted: impl FnMut() -> bool) {
        _ = fs::remove_file(self.folder.join(GO));
        // A process that has never fetched times has not started CUDA.
        let records = |(_, header): &(PathBuf, Header)| {
            let is_alive = Path::new(&format!("/proc/{}/exe", header.pid)).exists();
            State::of(header.state) == Some(State::Recording) && header.fetched != 0 && is_alive
        };
        wait_until(Some(LAST_FETCH), || is_interrupted() || !self.list().iter().any(records));
    }

    #[cfg(target_os = "linux")]
    fn sample(&self, pid: u32, limit: u64, period: Duration) -> Option<crate::sampler::Sampler> {
        let folder = self.folder.clone();
        // A process that has never fetched times has not started CUDA.
        let uses_cuda = move || {
            let logs =
                logs_in(&folder).into_iter().filter(|(log, header)| is_named(log, PROCESS_LOGS) && header.fetched != 0);
            logs.map(|(_, header)| header.pid).collect()
        };
        crate::sampler::Sampler::start(&self.folder, (limit / 8).max(1 << 20) as usize, period, pid, uses_cuda)
    }

    /// Returns when the recording has ended, with how and when. The program may still be running. `beside` is called
    /// five times a second on a thread of its own, and can end the recording as the time does.
    pub fn record(
        &self,
        program: &Program,
        flags: &Flags,
        mut beside: impl FnMut() -> bool + Send,
    ) -> Result<(Running, Ending, u64)> {
        let (is_over, is_done) = (AtomicBool::new(false), AtomicBool::new(false));
        std::thread::scope(|scope| {
            let attend = || {
                while !wait_until(Some(Duration::from_millis(200)), || is_over.load(Relaxed)) && !is_done.load(Relaxed)
                {
                    is_done.store(beside(), Relaxed);
                }
            };
            // As much stack as a main thread has.
            let attendant = std::thread::Builder::new().stack_size(8 << 20).spawn_scoped(scope, attend)?;
            let recorded = self.run(program, flags, &is_done);
            is_over.store(true, Relaxed);
            // Its panic is no reason to lose the recording.
            _ = attendant.join();
            recorded
        })
    }

    fn run(&self, program: &Program, flags: &Flags, is_done: &AtomicBool) -> Result<(Running, Ending, u64)> {
        let (limit, cupti) = (flags.limit.min(1 << 40), flags.cupti);
        let (mut command, library) = (Command::new(&program.command[0]), self.folder.join(LIBRARY_NAME));
        command.args(&program.command[1..]).env(INJECTION_VARIABLE, &library).env("NVTX_INJECTION64_PATH", &library);
        command.env(FOLDER_VARIABLE, &self.folder).env(LIMIT_VARIABLE, (limit - limit / 8).to_string());
        command.env(SEARCH_VARIABLE, std::env::join_paths(toolkit_folders()).unwrap_or_default());
        command.envs(cupti.map(std::path::absolute).transpose()?.map(|path| (CUPTI_VARIABLE, path)));
        let mut running = program.start(&mut command, self.keeper.as_ref().and_then(Keeper::pid))?;
        #[cfg(target_os = "linux")]
        let (sampler, mut is_said) = (self.sample(running.pid(), limit, flags.sampling), false);
        let mut sign = Some(self.folder.join(OTHER_PROFILER));
        let ending = running.await_ending(|| {
            #[cfg(target_os = "linux")]
            if let Some(why) = sampler.as_ref().and_then(|sampler| sampler.trouble()).filter(|_| !is_said) {
                is_said = true;
                tell(&format!("unstall: {why}. Until then, a pause is named by the lines before and after it."));
            }
            if let Some(name) =
                sign.as_ref().and_then(|sign| fs::read_to_string(sign).ok()).filter(|name| !name.is_empty())
            {
                sign = None;
                tell(&format!(
                    "unstall: the program has started {name}, which gets no GPU events while unstall records: a \
                     process can have only one profiler. Turn it off, or run without unstall and give its trace to \
                     `unstall analyze`."
                ));
            }
            is_done.load(Relaxed)
        });
        #[cfg(target_os = "linux")]
        drop(sampler);
        let at = unstall_recorder::now();
        self.stop(|| running.is_interrupted());
        Ok((running, ending, at))
    }

    /// When any process last issued GPU work, or some ended, if that was lately.
    pub fn last_progress(&self) -> Option<u64> {
        self.list().iter().filter_map(|(log, _)| unstall_ingest::last_progress(log)).max()
    }

    /// Removes the logs of processes that have ended, but for the latest so many.
    pub fn prune(&self, kept: usize) {
        let ended = self.list().into_iter().filter(|(_, header)| !Path::new(&format!("/proc/{}", header.pid)).exists());
        for (log, _) in ended.rev().skip(kept) {
            _ = fs::remove_file(log.with_extension(&RING_SUFFIX[1..])).and(fs::remove_file(&log));
        }
    }

    /// A recording of the last `most` bytes of each log, which go on. The next snapshot replaces it.
    pub fn snapshot(&self, ending: Ending, most: u64) -> Result<PathBuf> {
        snapshot(&self.folder, ending, most)
    }

    /// If that fails, the logs are left where they are.
    pub fn pack(mut self, ending: Ending, at: u64) -> Result<()> {
        let logs: Vec<PathBuf> = logs_in(&self.folder).into_iter().map(|(log, _)| log).collect();
        let packed = files::Partial::filled(&self.target, |out| {
            Ok(unstall_ingest::pack_recording(&logs, ending, at, u64::MAX, out)?)
        });
        let saved = packed.and_then(|packed| files::put_in_place(&[packed]));
        self.are_kept = saved.is_err();
        saved.with_context(|| {
            let folder = self.folder.display();
            format!("the recording could not be saved; `cat {folder}/*{LOG_SUFFIX} > run.unstall` makes one")
        })
    }
}

impl Drop for Logs {
    fn drop(&mut self) {
        if !self.are_kept {
            _ = fs::remove_dir_all(&self.folder);
        }
    }
}
