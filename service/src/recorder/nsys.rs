//! Runs a program under `nsys profile`, and ends it so that the evidence survives.
//!
//! A program that dies of a signal loses all its CUDA records, so the capture is always stopped first. nsys blocks
//! there if a thread is stuck in a copy; the program is then killed, which lets nsys save what it has.

use std::ffi::OsString;
use std::io::Read;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::family::Family;
use super::program::{Interrupts, has_ended, spawn, wait_until};
use crate::messages::tell;

/// How long nsys may take to collect the program's records before it counts as blocked.
const FLUSH: Duration = Duration::from_secs(10);
/// How long nsys may then go without using the processor before it counts as stuck for good.
const IDLE: Duration = Duration::from_secs(15);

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
            flags.extend(is_python.then_some("--python-backtrace=cuda"));
        }
        flags.retain(|flag| !self.flags.iter().any(|own| own.split('=').next() == flag.split('=').next()));
        flags
            .into_iter()
            .map(str::to_owned)
            .chain([format!("--session-new={session}")])
            .chain(self.flags.iter().cloned())
            .collect()
    }

    fn start(&self, session: &str, report: &Path) -> Result<Child> {
        let mut command = Command::new(self.nsys);
        command.arg("profile").args(self.profile_flags(session)).arg("--output").arg(report).args(self.command);
        spawn(&mut command, self.keeps_stdout_clean)
    }

    fn stop(&self, session: &str, profiler: &mut Child, family: &mut Family, interrupts: &Interrupts) -> Result<()> {
        let mut command = Command::new(self.nsys);
        let mut stopper = command
            .args(["stop", &format!("--session={session}")])
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .process_group(0)
            .spawn()?;
        let again = || interrupts.take();
        if !wait_until(Some(FLUSH), || has_ended(&mut stopper) || again()) {
            tell(
                "nsys is blocked, most likely by a thread that is stuck in a copy. Killing the program, so that it \
                 saves what it has.",
            );
        }
        family.kill_program(&[profiler.id(), stopper.id()]);
        let mut used = family.processor_time();
        while !wait_until(Some(IDLE), || has_ended(&mut stopper) && has_ended(profiler) || again()) {
            if std::mem::replace(&mut used, family.processor_time()) + IDLE / 50 > used {
                break;
            }
        }
        Ok(())
    }

    /// Records, and returns the report, which it keeps beside `trace`.
    pub fn run(&self, trace: &Path) -> Result<PathBuf> {
        let interrupts = Interrupts::catch()?;
        // nsys expands % in its output's path, so it writes to a folder of ours.
        let (folder, session) =
            (tempfile::Builder::new().prefix("unstall").tempdir()?, format!("unstall{}", std::process::id()));
        if self.stacks && self.is_python() {
            tell(
                "With --stacks, nsys copies every loaded library into its report. For PyTorch that takes minutes and \
                 gigabytes.",
            );
        }
        let mut family = Family::new(Some(self.nsys));
        let mut profiler = self.start(&session, &folder.path().join("trace"))?;
        wait_until(self.timeout, || has_ended(&mut profiler) || interrupts.take());
        match profiler.try_wait()? {
            Some(status) if !status.success() => tell(&format!("The program, or nsys, ended with {status}.")),
            Some(_) => {}
            None => {
                tell("Stopping the capture; the program is killed afterwards.");
                self.stop(&session, &mut profiler, &mut family, &interrupts).inspect_err(|_| family.kill_all())?;
            }
        }
        family.kill_all();
        drop(interrupts);
        self.keep(folder.path(), trace)
    }

    fn keep(&self, folder: &Path, trace: &Path) -> Result<PathBuf> {
        let made = |extension: &str| Some(folder.join("trace").with_extension(extension)).filter(|path| path.exists());
        if let (None, Some(raw), Some(importer)) = (made("nsys-rep"), made("qdstrm"), self.importer()) {
            Command::new(importer).arg("-i").arg(raw).output()?;
        }
        let Some(found) = made("nsys-rep").or_else(|| made("qdrep")).or_else(|| made("qdstrm")) else {
            bail!("nsys wrote no report; its own message is above");
        };
        let kept = trace.with_extension(found.extension().unwrap_or_default());
        std::fs::copy(&found, &kept).with_context(|| format!("could not write {}", kept.display()))?;
        if Some(found) == made("qdstrm") {
            bail!(
                "this nsys cannot make a report, so the raw recording is kept as {0}; on a machine with the whole \
                 Nsight Systems of the same version, run `QdstrmImporter -i {0}`, and analyse the .nsys-rep",
                kept.display()
            );
        }
        Ok(kept)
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
