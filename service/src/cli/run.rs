//! `unstall run`.

mod against;
mod steps;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use unstall_analysis::Report;
use unstall_analysis::report::Status;
use unstall_ingest::{Ending, Source};

use super::batch::Batch;
use super::input::Input;
use super::output::Output;
use super::print::{Format, Judged, Outcome, RUN_STATUSES};
use crate::files;
use crate::messages::tell;
use crate::recorder::dump::Dumps;
use crate::recorder::inject::{Flags, Logs, OFTEN};
use crate::recorder::program::{Program, missing_driver};
use crate::values;

#[derive(clap::Args)]
#[command(after_help = RUN_STATUSES)]
pub struct Args {
    /// End the recording after this long, such as 30s, and then the program
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    timeout: Option<i64>,
    /// End the recording once it has this many steady steps, and then the program
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..), conflicts_with = "dump")]
    stop_after: Option<u32>,
    /// Lead with the gain over this earlier report or recording. --fail-over is then the share by which the run may be
    /// slower, and --fail-on also takes new-warning
    #[arg(long, value_name = "BEFORE", conflicts_with = "dump")]
    against: Option<PathBuf>,
    /// Record nothing, but take a GPU core dump at the timeout, on Ctrl-C or on a crash: it gives the line in the kernel
    #[arg(long)]
    dump: bool,
    /// Where to keep the recording [default: unstall-DATE-TIME-PID.unstall, in the --out folder or here; a dump is not kept]
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Keep at most this much, before compression; the newest events replace the oldest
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
    args.flags().check()?;
    let program = Program {
        command: &args.command,
        timeout: args.timeout.map(|ns| Duration::from_nanos(ns as u64)),
        keeps_stdout_clean: !matches!(args.output.format, Format::Text),
        outlasts_signals: false,
    };
    let (ending, diagnosis) = if args.dump { args.dump(&program)? } else { args.record(&program)? };
    Outcome::of_run(ending, diagnosis)
}

impl Args {
    fn flags(&self) -> Flags<'_> {
        Flags { limit: self.max_size, cupti: self.cupti.as_deref(), sampling: OFTEN }
    }

    fn record(&self, program: &Program) -> Result<(Ending, Result<Judged>)> {
        // This run may replace it.
        let before =
            self.against.as_ref().map(|path| super::diff::side(path, &self.input, &self.output.ignore)).transpose()?;
        let show = |report: Report| match &before {
            Some(before) => against::show(before, &report, &self.output),
            None => self.output.show(&report),
        };
        // Under a launcher, each rank may have an unstall of its own.
        let suffix = format!("-{}.unstall", std::process::id());
        let trace = self.output.prepare_recording(self.trace.as_deref(), &suffix, Source::Recorder)?;
        let logs = Logs::new(&trace)?;
        logs.time_gpu()?;
        let mut steps = steps::Steps::new(self.stop_after.map(|count| count as usize));
        let (mut running, ending, at) = logs.record(program, &self.flags(), || steps.count(&logs))?;
        let why = if steps.are_enough { "There are enough steps" } else { "The time is up" };
        drop(steps);
        if ending == Ending::Stopped(None) {
            tell(&format!("{why}: the recording has ended, and the program is asked to."));
            running.end();
        }
        // A program that was asked to end may take long over its saving, or be killed in it with unstall.
        let report = running.during(|| {
            ensure!(!logs.is_empty(), "nothing was recorded: {}", missing_driver().unwrap_or(NEVER_STARTED));
            super::progress::during("saving the recording", |_| logs.pack(ending, at))?;
            tell(&format!("Recorded {}. It holds the program's paths and some of its source lines.", trace.display()));
            self.output.save(&self.input, program.name(), &trace)
        });
        let Ending::Stopped(Some(_)) = ending else {
            return Ok((ending, report.and_then(show)));
        };
        let status = report.as_ref().map(|report| report.verdict.status).ok();
        if !matches!(status, Some(Status::Hung | Status::CannotTell)) {
            running.wait();
        }
        let judged = report.and_then(show);
        if status == Some(Status::Hung) && running.is_alive() {
            tell("The program is still running, and may never get to its handler. Another Ctrl-C kills it.");
            running.kill_when_asked();
        } else {
            running.wait();
        }
        Ok((running.ending().filter(|own| matches!(own, Ending::Exited(1..))).unwrap_or(ending), judged))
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

    fn dump(&self, program: &Program) -> Result<(Ending, Result<Judged>)> {
        self.output.prepare_recording(self.trace.as_deref(), "", Source::CoreDump)?;
        let dumps = Dumps::new()?;
        let ending = dumps.arm(program)?;
        let (taken, was_stopped) = (dumps.taken(), matches!(ending, Ending::Stopped(_)));
        let diagnosis = match &taken[..] {
            [] if !dumps.was_armed() && (was_stopped || missing_driver().is_some()) => {
                Err(anyhow!("no dump was taken: {}", missing_driver().unwrap_or(NEVER_STARTED)))
            }
            [] if was_stopped => {
                Err(anyhow!("the driver wrote no dump; any message of its own is above. Try without --dump"))
            }
            [] if self.output.gates.are_set() => {
                Err(anyhow!("the program ended by itself and left no dump, so a gate has nothing to judge"))
            }
            [] => {
                tell("The program ended by itself, and the driver wrote no dump.");
                Ok(Judged { outcome: Outcome::Done, status: Status::CannotTell })
            }
            [dump] => self.output.diagnose(&self.input, program.name(), dump),
            _ => Batch { input: &self.input, output: &self.output, jobs: None, shard: None }.run(&taken),
        };
        Ok((ending, self.keep(&taken).and(diagnosis)))
    }
}
