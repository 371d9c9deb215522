//! `unstall watch`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use unstall_ingest::Ending;

use super::print::Outcome;
use crate::messages::tell;
use crate::recorder::inject::{Flags, Logs, SELDOM};
use crate::recorder::program::Program;
use crate::watch::{Incidents, Watcher, status};
use crate::{files, report_files, values};

/// `EX_TEMPFAIL`, which a scheduler can be told to requeue.
const TRY_AGAIN: u8 = 75;

#[derive(clap::Args)]
#[command(after_help = "Exit status: the program's own; 75 if --on-hang kill ended it; 2 if it could not be started.")]
pub struct Args {
    /// The folder for status.json, metrics.prom and the incidents; each rank of a job gets rank-N inside it
    #[arg(long, short, value_name = "DIR")]
    out: PathBuf,
    /// No progress for this long is a hang [default: 5min, or three times the longest pause so far]
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    hang_after: Option<i64>,
    /// Whether a hang is only reported, or the program is also ended
    #[arg(long, value_enum, default_value_t)]
    on_hang: OnHang,
    /// Record the GPU's times only once they cost the job next to nothing, or from its start
    #[arg(long, value_enum, default_value_t)]
    gpu_times: GpuTimes,
    /// A shell command to run for each incident; it gets the incident's folder as a further argument
    #[arg(long, value_name = "COMMAND")]
    on_incident: Option<String>,
    /// Send each incident's recording to this `unstall serve`; its token comes from UNSTALL_TOKEN
    #[arg(long, value_name = "URL")]
    server: Option<String>,
    /// Keep this many incidents: the first, and the latest
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u16).range(2..))]
    max_incidents: u16,
    /// Keep this much of the recent past, before compression
    #[arg(long, value_name = "SIZE", value_parser = values::size, default_value = "64MiB")]
    max_size: u64,
    /// The libcupti.so to use if the program has loaded none [default: that of its Python packages or the toolkit]
    #[arg(long, value_name = "FILE")]
    cupti: Option<PathBuf>,
    /// The program and its arguments, which are passed on untouched
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
enum OnHang {
    #[default]
    Report,
    Kill,
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
enum GpuTimes {
    #[default]
    Auto,
    Always,
}

pub fn run(args: &Args) -> Result<Outcome> {
    let flags = Flags { limit: args.max_size, cupti: args.cupti.as_deref(), sampling: SELDOM };
    flags.check()?;
    ensure!(args.hang_after.is_none_or(|ns| ns >= 2_000_000_000), "--hang-after must be at least 2s");
    let rank = unstall_recorder::rank_among_several();
    let folder = rank.map_or(args.out.clone(), |rank| args.out.join(format!("rank-{rank}")));
    report_files::claim(&folder, true)?;
    status::FILES.iter().try_for_each(|(name, mark)| files::claim(&folder.join(name), mark))?;
    let rescued = folder.join("rescued.unstall");
    files::claim_for_trace(&rescued, unstall_ingest::Source::Recorder)?;
    files::Partial::new(&rescued)?;
    report_files::clear(&folder)?;

    let program = Program { command: &args.command, timeout: None, keeps_stdout_clean: false, outlasts_signals: true };
    let (logs, hang_after) = (Logs::new(&rescued)?, args.hang_after.map(|ns| Duration::from_nanos(ns as u64)));
    if args.gpu_times == GpuTimes::Always {
        logs.time_gpu()?;
    }
    let incidents = Incidents {
        folder,
        most: args.max_incidents.into(),
        hook: args.on_incident.clone(),
        server: args.server.clone(),
    };
    let mut watcher = Watcher::new(&logs, program.name(), incidents, hang_after, rank);
    let (mut running, ending, _) = logs.record(&program, &flags, || watcher.tend() && args.on_hang == OnHang::Kill)?;
    let status = match running.ending() {
        Some(Ending::Exited(status)) => status as u8,
        Some(Ending::Killed(signal)) => 128 + signal as u8,
        _ => {
            if rank.is_some() {
                // The launcher ends all ranks when one fails, and each must have written its report by then.
                std::thread::sleep(Duration::from_secs(10));
            }
            tell("unstall: the program is asked to end, as --on-hang kill says.");
            running.end();
            TRY_AGAIN
        }
    };
    watcher.finish(ending, status);
    Ok(Outcome::Program(status))
}
