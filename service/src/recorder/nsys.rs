//! Runs a program under `nsys profile`, and ends it so that the evidence survives.
//!
//! A program that dies of a signal loses all its CUDA records, so the capture is always stopped first. nsys blocks
//! there if a thread is stuck in a copy; the program is then ended, which lets nsys save what it has.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Read};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use unstall_ingest::{Ending, litter};

use super::family::Family;
use super::program::ending_of;
use super::wait_until;
use crate::files;
use crate::messages::{complain, tell};
use crate::signals::{Caught, ENDING};

/// How long nsys may take to collect the program's records before it counts as blocked.
const FLUSH: Duration = Duration::from_secs(10);
/// How long nsys may then go without using the processor before it counts as stuck for good.
const IDLE: Duration = Duration::from_secs(15);

/// How long after nsys a program may end, and still count as having ended with it.
const SETTLING: Duration = Duration::from_millis(200);

pub struct Recording<'a> {
    pub nsys: &'a Path,
    pub command: &'a [OsString],
    pub timeout: Option<Duration>,
    pub stacks: bool,
    /// The user's own, which replace ours of the same name.
    pub flags: &'a [String],
    /// The program's output goes to standard error.
    pub keeps_stdout_clean: bool,
}

/// `--trace` for `--trace=cuda`, `-t` and `-tcuda`.
fn long_name(flag: &str) -> &str {
    let short = [("-t", "--trace"), ("-s", "--sample"), ("-b", "--backtrace"), ("-o", "--output")];
    let long = short.into_iter().find(|(short, _)| flag.starts_with(short)).map(|(_, long)| long);
    long.unwrap_or_else(|| flag.split(['=', ' ']).next().unwrap_or(flag))
}

fn has_ended(child: &mut Child) -> bool {
    !matches!(child.try_wait(), Ok(None))
}

/// A signal that asks for the end, if one has come. The program gets any other.
fn interrupt(caught: &Caught, family: &mut Family) -> Option<i32> {
    loop {
        match caught.take()? {
            signal if ENDING.contains(&signal) => return Some(signal),
            signal => family.signal_program(signal),
        }
    }
}

impl Recording<'_> {
    /// By the command's first words, or by the first line of a script.
    fn is_python(&self) -> bool {
        let mut head = Vec::new();
        let program = which::which(&self.command[0]).ok().and_then(|path| std::fs::File::open(path).ok());
        _ = program.map(|file| file.take(200).read_to_end(&mut head));
        let shebang = head.starts_with(b"#!").then(|| String::from_utf8_lossy(&head));
        let mut words = self.command.iter().take(6).map(|word| word.to_string_lossy()).chain(shebang);
        words.any(|word| word.contains("python") || word.ends_with(".py") || word.ends_with("torchrun"))
    }

    fn profile_flags(&self, session: &str) -> Vec<String> {
        let is_python = self.is_python();
        let mut flags = vec!["--trace=cuda,nvtx", "--cpuctxsw=none", "--kill=none"];
        // Only CPU samples show a call that never returns, and only DWARF unwinds from the driver to its caller. But
        // with samples nsys copies every loaded library into its report: 2.5 GB and minutes for PyTorch.
        flags.extend(if self.stacks || !is_python {
            &["--sample=process-tree", "--backtrace=dwarf"][..]
        } else {
            &["--sample=none"]
        });
        if self.stacks {
            // A stack for every launch is slow in Python, and is needed only to name a kernel that hangs.
            let calls = if is_python && self.timeout.is_none() {
                "--cudabacktrace=sync:0,memory:0"
            } else {
                "--cudabacktrace=all:0"
            };
            flags.push(calls);
            // Any other program dies of this flag at its first CUDA call.
            let is_taken = is_python && unstall_ingest::nsys_takes(self.nsys, "profile", "--python-backtrace");
            flags.extend(is_taken.then_some("--python-backtrace=cuda"));
            if is_python && !is_taken {
                tell("This nsys cannot take Python stacks; `unstall run` can.");
            }
        }
        flags.retain(|flag| !self.flags.iter().any(|own| long_name(own) == long_name(flag)));
        flags
            .into_iter()
            .map(str::to_owned)
            .chain([format!("--session-new={session}")])
            .chain(self.flags.iter().cloned())
            .collect()
    }

    /// In a process group of its own, so that Ctrl-C reaches only unstall.
    fn start(&self, session: &str, report: &Path) -> Result<Child> {
        let mut command = Command::new(self.nsys);
        command.arg("profile").args(self.profile_flags(session)).arg("--output").arg(report).args(self.command);
        if self.keeps_stdout_clean {
            command.stdout(io::stderr());
        }
        // Outside the terminal's own group, reading from it would stop the program.
        if io::stdin().is_terminal() {
            command.stdin(Stdio::piped());
        }
        let mut child =
            command.process_group(0).spawn().with_context(|| format!("cannot run {}", self.nsys.display()))?;
        if let Some(mut pipe) = child.stdin.take() {
            std::thread::spawn(move || io::copy(&mut io::stdin(), &mut pipe));
        }
        Ok(child)
    }

    fn stop(&self, session: &str, profiler: &mut Child, family: &mut Family, caught: &Caught) -> Result<()> {
        let mut command = Command::new(self.nsys);
        let mut stopper = command
            .args(["stop", &format!("--session={session}")])
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .process_group(0)
            .spawn()?;
        family.spared.push(stopper.id());
        let again = |family: &mut Family| interrupt(caught, family).is_some();
        if !wait_until(Some(FLUSH), || has_ended(&mut stopper) || again(family)) {
            tell(
                "nsys is blocked, most likely by a thread that is stuck in a copy. Ending the program, so that it \
                 saves what it has.",
            );
        }
        family.end_gently(again);
        let mut used = family.processor_time();
        while !wait_until(Some(IDLE), || has_ended(&mut stopper) && has_ended(profiler) || again(family)) {
            if std::mem::replace(&mut used, family.processor_time()) + IDLE / 50 > used {
                break;
            }
        }
        Ok(())
    }

    /// Records, and returns how the program ended and the reports, which it keeps beside `trace`.
    pub fn run(&self, trace: &Path) -> Result<(Ending, Result<Vec<PathBuf>>)> {
        ensure!(self.flags.iter().all(|flag| long_name(flag) != "--output"), "give --trace, and not nsys's --output");
        let (caught, began, mut signal) = (Caught::new()?, Instant::now(), None);
        // nsys expands % in its output's path, so it writes to a folder of ours.
        let (folder, session) = (litter::private_folder()?, format!("unstall{}", std::process::id()));
        if self.stacks && self.is_python() {
            tell(
                "With --stacks, nsys copies every loaded library into its report. For PyTorch that takes minutes and \
                 gigabytes.",
            );
        }
        let mut family = Family::new(Some(self.nsys));
        let mut profiler = self.start(&session, &folder.path().join("trace"))?;
        family.spared.push(profiler.id());
        let mut is_interrupted = |family: &mut Family| {
            let taken = interrupt(&caught, family);
            signal = signal.or(taken);
            taken.is_some()
        };
        wait_until(self.timeout, || has_ended(&mut profiler) || is_interrupted(&mut family));
        let mut status = profiler.try_wait()?;
        if status.is_none() {
            tell("Stopping the capture, and then the program.");
            self.stop(&session, &mut profiler, &mut family, &caught).unwrap_or_else(|error| complain(&error));
        } else if wait_until(Some(SETTLING), || !family.has_program()) {
            // If the capture ended first, the program's status is that of nsys's launcher, which is left behind.
            status = status.filter(|status| !status.success()).or_else(|| family.failure_of_orphans()).or(status);
        } else {
            tell("The capture has ended, and the program runs on. Ctrl-C ends it, and keeps the recording.");
            let left = self.timeout.map(|timeout| timeout.saturating_sub(began.elapsed()));
            wait_until(left, || !family.has_program() || is_interrupted(&mut family));
            status = if family.has_program() { None } else { family.failure_of_orphans().or(status) };
            family.end_gently(&mut is_interrupted);
        }
        family.spared.clear();
        family.kill_all();
        if let Some(status) = status.filter(|status| !status.success()) {
            tell(&format!("The program, or nsys, ended with {status}."));
        }
        let made = self.made(folder.path());
        let kept = keep(&made, trace).with_context(|| format!("the recording is left in {}", folder.keep().display()));
        let ending = status.map_or(Ending::Stopped(signal.map(|signal| signal as u32)), ending_of);
        Ok((ending, kept.and_then(check)))
    }

    /// All that nsys wrote. A raw stream is imported if that can be done here.
    fn made(&self, folder: &Path) -> Vec<PathBuf> {
        let list = || folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        let is_unimported = |path: &PathBuf| is_raw(path) && !path.with_extension("nsys-rep").exists();
        for (raw, importer) in list().filter(is_unimported).filter_map(|raw| Some((raw, self.importer()?))) {
            _ = Command::new(importer).arg("-i").arg(raw).output();
        }
        let mut made: Vec<PathBuf> = list().filter(|path| !is_raw(path) || is_unimported(path)).collect();
        made.sort_by_key(|path| (path.as_os_str().len(), path.clone()));
        made
    }

    /// It lies in a folder beside that of nsys.
    fn importer(&self) -> Option<PathBuf> {
        let nsys = self.nsys.canonicalize().ok()?;
        nsys.parent()?
            .parent()?
            .read_dir()
            .ok()?
            .flatten()
            .map(|entry| entry.path().join("QdstrmImporter"))
            .find(|path| path.exists())
    }
}

pub fn is_report(path: &Path) -> bool {
    path.extension().is_some_and(|end| end == "nsys-rep" || end == "qdrep")
}

fn is_raw(path: &Path) -> bool {
    path.extension().is_some_and(|end| end == "qdstrm")
}

/// `trace.2.nsys-rep` is kept as `NAME.2.nsys-rep`, or as `NAME-2.2.nsys-rep` and so on if that is taken.
fn keep(made: &[PathBuf], trace: &Path) -> Result<Vec<PathBuf>> {
    let name = trace.file_name().unwrap_or_default().to_string_lossy();
    let stem = name.strip_suffix(".sqlite").unwrap_or(&name);
    let named = |mark: String| -> Vec<PathBuf> {
        let ending = |path: &PathBuf| path.file_name().unwrap_or_default().to_string_lossy().replacen("trace", "", 1);
        made.iter().map(|path| trace.with_file_name(format!("{stem}{mark}{}", ending(path)))).collect()
    };
    let marks = [String::new()].into_iter().chain((2..).map(|count| format!("-{count}")));
    let is_free = |path: &PathBuf| path.symlink_metadata().is_err();
    let kept = marks.map(named).find(|paths| paths.iter().all(is_free)).unwrap_or_default();
    for (from, to) in made.iter().zip(&kept) {
        files::copy(from, to)?;
    }
    Ok(kept)
}

/// The reports among the kept files.
fn check(mut kept: Vec<PathBuf>) -> Result<Vec<PathBuf>> {
    if let Some(raw) = kept.iter().find(|path| is_raw(path)) {
        anyhow::bail!(
            "this nsys cannot make a report, so the raw recording is kept as {0}; on a machine with the whole Nsight \
             Systems of the same version, run `QdstrmImporter -i {0}`, and analyse the .nsys-rep",
            raw.display()
        );
    }
    kept.retain(|path| is_report(path));
    ensure!(!kept.is_empty(), "nsys wrote no report; its own message is above");
    Ok(kept)
}
