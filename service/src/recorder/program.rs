//! A program that runs as it would without unstall: in the same process group, with the same terminal and signals.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::time::Duration;

use anyhow::{Context, Result};
use unstall_ingest::Ending;

use super::family::{self, Family};
use super::wait_until;
use super::witness::Witness;
use crate::signals::{Caught, ENDING};

pub struct Program<'a> {
    pub command: &'a [OsString],
    pub timeout: Option<Duration>,
    /// Its output goes to standard error.
    pub keeps_stdout_clean: bool,
    /// A signal that asks for the end does not end the recording. Only the program's own end does.
    pub outlasts_signals: bool,
}

pub fn ending_of(status: ExitStatus) -> Ending {
    status.signal().map_or(Ending::Exited(status.code().unwrap_or(0) as u32), |signal| Ending::Killed(signal as u32))
}

impl Program<'_> {
    /// The script, for an interpreter or a launcher; otherwise the program. Any other word may hold a secret.
    pub fn name(&self) -> String {
        let mut words = self.command.iter().map(Path::new);
        let script = words.find(|word| word.extension().is_some_and(|end| end == "py") && word.is_file());
        crate::load::file_name(script.unwrap_or(self.command[0].as_ref()))
    }

    /// `command` is this program's, perhaps wrapped. `helper` is a process of ours that is no part of it.
    pub(super) fn start(&self, command: &mut Command, helper: Option<u32>) -> Result<Running> {
        let (caught, mut family, witness) = (Caught::new()?, Family::new(None), Witness::new());
        family.spared.extend(helper.into_iter().chain(witness.pid()));
        if self.keeps_stdout_clean {
            command.stdout(io::stderr());
        }
        let child = command.spawn().with_context(|| format!("cannot run {}", self.command[0].display()))?;
        let relay = Relay { pid: child.id(), status: None, caught, witness };
        Ok(Running { relay, family, timeout: self.timeout, outlasts_signals: self.outlasts_signals })
    }
}

struct Relay {
    pid: u32,
    status: Option<ExitStatus>,
    caught: Caught,
    witness: Witness,
}

impl Relay {
    /// Passes on the signals that the program has not got, and reaps. Returns one that asks for the end, if any came.
    fn tend(&mut self, family: &mut Family) -> Option<i32> {
        let mut ending = None;
        while let Some(signal) = self.caught.take() {
            if self.witness.has_died() {
                self.witness = Witness::new();
                family.spared.extend(self.witness.pid());
            } else if self.status.is_none() {
                family::send(self.pid, signal);
            }
            ending = ending.or(ENDING.contains(&signal).then_some(signal));
        }
        family::reap().filter(|&(pid, _)| pid == self.pid).for_each(|(_, status)| self.status = Some(status));
        ending
    }
}

pub struct Running {
    relay: Relay,
    family: Family,
    timeout: Option<Duration>,
    outlasts_signals: bool,
}

impl Running {
    /// Until the program ends, the time is up, or a signal asks for the end. `is_done` is called again and again, and
    /// can end it as the time does.
    pub(super) fn await_ending(&mut self, mut is_done: impl FnMut() -> bool) -> Ending {
        let mut signal = None;
        wait_until(self.timeout, || {
            signal = self.relay.tend(&mut self.family).or(signal);
            is_done() || signal.is_some() && !self.outlasts_signals || self.relay.status.is_some()
        });
        // A program can die of Ctrl-C before unstall has been told of it.
        if self.relay.status.is_some_and(|status| !status.success()) && signal.is_none() {
            std::thread::sleep(Duration::from_millis(20));
            signal = self.relay.tend(&mut self.family);
        }
        let own = self.relay.status.filter(|_| signal.is_none());
        own.map_or(Ending::Stopped(signal.map(|signal| signal as u32)), ending_of)
    }

    pub(super) fn pid(&self) -> u32 {
        self.relay.pid
    }

    /// Whether a further signal has asked for the end.
    pub(super) fn is_interrupted(&mut self) -> bool {
        self.relay.tend(&mut self.family).is_some()
    }

    /// Does some work, while the program may go on and is still looked after.
    pub fn during<T: Send>(&mut self, work: impl FnOnce() -> T + Send) -> T {
        std::thread::scope(|scope| {
            // As much stack as a main thread has.
            let worker = std::thread::Builder::new().stack_size(8 << 20).spawn_scoped(scope, work);
            let worker = worker.expect("one more thread can be started");
            wait_until(None, || (self.is_interrupted(), worker.is_finished()).1);
            worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    pub fn is_alive(&mut self) -> bool {
        self.family.has_program()
    }

    /// However long it takes.
    pub fn wait(&mut self) {
        wait_until(None, || (self.is_interrupted(), self.relay.status.is_some()).1);
    }

    /// For a program that hangs, and so may never get to its handler. Only the user can know that it will not.
    pub fn kill_when_asked(&mut self) {
        wait_until(None, || self.is_interrupted() || !self.is_alive());
        self.family.kill_all();
    }

    /// Ends the program and all that it started.
    pub fn end(&mut self) {
        self.family.end_gently(|family| self.relay.tend(family).is_some());
        self.family.kill_all();
    }

    /// How it ended after it was asked to, if it has.
    pub fn ending(&self) -> Option<Ending> {
        self.relay.status.map(ending_of)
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
