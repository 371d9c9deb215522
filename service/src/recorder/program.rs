//! A program that runs until it ends, the time is up, or the user interrupts.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use sysinfo::Signal;

use super::family::Family;
use crate::messages::tell;
use crate::signals::Interrupts;

const TICK: Duration = Duration::from_millis(20);
/// How long a program may take to save its work once it is asked to end.
const GRACE: Duration = Duration::from_secs(10);

/// Waits until something holds or the time is up, and says whether it held.
pub(super) fn wait_until(limit: Option<Duration>, mut holds: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !holds() {
        if limit.is_some_and(|limit| start.elapsed() >= limit) {
            return false;
        }
        std::thread::sleep(TICK);
    }
    true
}

pub(super) fn has_ended(child: &mut Child) -> bool {
    !matches!(child.try_wait(), Ok(None))
}

/// Asks the program to end, and kills it if it has not after a while, or at a further interrupt.
pub(super) fn end_gently(family: &mut Family, spared: &[u32], interrupts: &Interrupts) {
    family.signal_program(spared, Signal::Term);
    if !wait_until(Some(GRACE), || !family.has_program(spared) || interrupts.take()) {
        tell(&format!("The program is still running {} s after SIGTERM, and is killed.", GRACE.as_secs()));
    }
    family.signal_program(spared, Signal::Kill);
}

/// In a process group of its own, so that Ctrl-C reaches only unstall.
pub(super) fn spawn(command: &mut Command, keeps_stdout_clean: bool) -> Result<Child> {
    if keeps_stdout_clean {
        command.stdout(io::stderr());
    }
    // Outside the terminal's own group, reading from it would stop the program.
    if io::stdin().is_terminal() {
        command.stdin(Stdio::piped());
    }
    let spawned = command.process_group(0).spawn();
    let mut child = spawned.with_context(|| format!("cannot run {}", command.get_program().display()))?;
    if let Some(mut pipe) = child.stdin.take() {
        std::thread::spawn(move || io::copy(&mut io::stdin(), &mut pipe));
    }
    Ok(child)
}

pub struct Program<'a> {
    pub command: &'a [OsString],
    pub timeout: Option<Duration>,
    /// Its output goes to standard error.
    pub keeps_stdout_clean: bool,
}

/// How a program ended: with this status, or None if unstall stopped it.
#[derive(Clone, Copy)]
pub struct Ended(pub Option<ExitStatus>);

impl Ended {
    /// As a shell gives it, if the program failed.
    pub fn failure(self) -> Option<u8> {
        let status = self.0.filter(|status| !status.success())?;
        Some(status.code().or(status.signal().map(|signal| 128 + signal))? as u8)
    }
}

impl Program<'_> {
    /// The script, for an interpreter or a launcher; otherwise the program.
    pub fn name(&self) -> String {
        let script = self.command.iter().find(|word| Path::new(word).extension().is_some_and(|end| end == "py"));
        crate::load::file_name(script.unwrap_or(&self.command[0]).as_ref())
    }

    /// If it has to be stopped, `before_stop` is called first, with a test for a further interrupt.
    pub(super) fn run(
        &self,
        variables: &[(&str, OsString)],
        before_stop: impl FnOnce(&dyn Fn() -> bool),
    ) -> Result<Ended> {
        let (interrupts, mut family) = (Interrupts::catch(), Family::new(None));
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]).envs(variables.iter().cloned());
        let mut child = spawn(&mut command, self.keeps_stdout_clean)?;
        wait_until(self.timeout, || has_ended(&mut child) || interrupts.take());
        let status = child.try_wait()?;
        if status.is_none() {
            before_stop(&|| interrupts.take());
            end_gently(&mut family, &[], &interrupts);
            family.kill_all();
        }
        Ok(Ended(status))
    }
}

/// None on a machine with an NVIDIA driver.
pub fn missing_driver() -> Option<&'static str> {
    let has_driver = ["/dev/nvidiactl", "/dev/dxg", "/dev/nvmap"].iter().any(|device| Path::new(device).exists());
    (!has_driver).then_some(
        "this machine has no NVIDIA GPU or driver (there is no /dev/nvidiactl). Run unstall where the program has its \
         GPU: inside the job or the container. `unstall analyze` and `unstall demo` need none",
    )
}
