//! `unstall run`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail, ensure};

use super::batch::Batch;
use super::input::Input;
use super::output::Output;
use super::print::{Format, Outcome};
use crate::files;
use crate::messages::tell;
use crate::recorder::dump::Dumps;
use crate::recorder::inject::{INJECTION_VARIABLE, Logs};
use crate::recorder::program::{Ended, Program, missing_driver};
use crate::signals::Interrupts;
use crate::values;

#[derive(clap::Args)]
#[command(after_help = "If the program fails, its exit status is that of unstall.")]
pub struct Args {
    /// End the recording after this long, such as 30s, and then the program. Ctrl-C does the same
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    timeout: Option<i64>,
    /// Record nothing, but take a GPU core dump at the timeout, on Ctrl-C or on a crash: it gives the line in the kernel
    #[arg(long)]
    dump: bool,
    /// Where to keep the recording [default: unstall-DATE-TIME-PID.unstall, in the --out folder or here; a dump is not kept]
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Stop recording at this size, before compression; the program runs on
    #[arg(long, value_name = "SIZE", value_parser = values::size, default_value = "1GiB", conflicts_with = "dump")]
    max_size: u64,
    /// The libcupti.so to use if the program has loaded none [default: that of its Python packages or the toolkit]
    #[arg(long, value_name = "FILE", conflicts_with = "dump")]
    cupti: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    input: Input,
    /// The program and its arguments, which are passed on untouched
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

const NEVER_STARTED: &str = "the program never started CUDA, or started it on another machine, in a container or with \
                             its environment cleared; in those cases put `unstall run` directly before the program";

pub fn run(args: &Args) -> Result<Outcome> {
    ensure!(
        std::env::var_os(INJECTION_VARIABLE).is_none_or(|path| path.is_empty()),
        "{INJECTION_VARIABLE} is set, as under nsys, and a program can have only one such tool; run unstall by itself"
    );
    let program = Program {
        command: &args.command,
        timeout: args.timeout.map(|ns| Duration::from_nanos(ns as u64)),
        keeps_stdout_clean: !matches!(args.output.format, Format::Text),
    };
    let (ended, diagnosis) = if args.dump { args.dump(&program)? } else { args.record(&program)? };
    Outcome::of_run(ended.failure(), diagnosis)
}

impl Args {
    fn diagnose(&self, program: &Program, trace: &Path) -> Result<Outcome> {
        self.output.diagnose(&self.input, program.name(), trace)
    }

    fn record(&self, program: &Program) -> Result<(Ended, Result<Outcome>)> {
        ensure!(self.max_size >= 1 << 16, "--max-size must be at least 64KiB");
        if let Some(cupti) = self.cupti.as_ref().filter(|cupti| !cupti.is_file()) {
            bail!("--cupti must name a libcupti.so, and {} is no file", cupti.display());
        }
        // Under a launcher, each rank may have an unstall of its own.
        let trace = self.output.trace_path(self.trace.as_deref(), &format!("-{}.unstall", std::process::id()))?;
        let logs = Logs::new()?;
        // No interrupt may come between the program's end and the saving of its recording.
        let interrupts = Interrupts::catch();
        let ended = logs.record(program, self.max_size.min(1 << 40), self.cupti.as_deref())?;
        let diagnose = || {
            ensure!(!logs.is_empty(), "nothing was recorded: {}", missing_driver().unwrap_or(NEVER_STARTED));
            super::progress::during("saving the recording", |_| logs.pack(ended, &trace))?;
            drop(interrupts);
            tell(&format!("Recorded {}. It holds the program's paths and some of its source lines.", trace.display()));
            self.diagnose(program, &trace)
        };
        Ok((ended, diagnose()))
    }

    /// Several processes' dumps get their process ids before the name.
    fn keep(&self, taken: &[PathBuf]) -> Result<()> {
        for (dump, wanted) in taken.iter().filter_map(|dump| Some((dump, self.trace.as_ref()?))) {
            let own = [dump.file_stem(), wanted.file_name()].map(Option::unwrap_or_default).join("-".as_ref());
            let target = if taken.len() == 1 { wanted.clone() } else { wanted.with_file_name(own) };
            files::copy(dump, &target)?;
            tell(&format!("Kept {}. It holds the program's GPU code and its kernels' arguments.", target.display()));
        }
        Ok(())
    }

    fn dump(&self, program: &Program) -> Result<(Ended, Result<Outcome>)> {
        self.trace.as_deref().map(|trace| self.output.trace_path(Some(trace), "")).transpose()?;
        let dumps = Dumps::new()?;
        let ended = dumps.arm(program)?;
        let taken = dumps.taken();
        let diagnosis = match &taken[..] {
            [] if !dumps.was_armed() && (ended.0.is_none() || missing_driver().is_some()) => {
                Err(anyhow::anyhow!("no dump was taken: {}", missing_driver().unwrap_or(NEVER_STARTED)))
            }
            [] if ended.0.is_none() => {
                Err(anyhow::anyhow!("the driver wrote no dump; any message of its own is above. Try without --dump"))
            }
            [] if self.output.gates.are_set() => {
                Err(anyhow::anyhow!("the program ended by itself and left no dump, so a gate has nothing to judge"))
            }
            [] => {
                tell("The program ended by itself, and the driver wrote no dump.");
                Ok(Outcome::Done)
            }
            [dump] => self.diagnose(program, dump),
            _ => Batch { input: &self.input, output: &self.output, jobs: None, shard: None }.run(&taken),
        };
        Ok((ended, self.keep(&taken).and(diagnosis)))
    }
}
