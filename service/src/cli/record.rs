//! `unstall record`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use unstall_ingest::{Source, export_report};

use super::batch::Batch;
use super::input::Input;
use super::output::Output;
use super::print::{Format, Outcome, RUN_STATUSES};
use crate::files::{self, Partial};
use crate::load::file_name;
use crate::messages::tell;
use crate::recorder::nsys::{Recording, is_report};
use crate::values;

#[derive(clap::Args)]
#[command(after_help = RUN_STATUSES)]
pub struct Args {
    /// For a hang: stop the capture after this long, such as 30s, and only then end the program
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    timeout: Option<i64>,
    /// Take native and Python stacks, so that findings name a function or a line; it slows the host down
    #[arg(long)]
    stacks: bool,
    /// Where to keep the export [default: unstall-DATE-TIME.sqlite, in the --out folder or here]
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// A further flag for `nsys profile`, such as --nsys-flag=--capture-range=cudaProfilerApi (repeatable)
    #[arg(long, value_name = "FLAG", allow_hyphen_values = true)]
    nsys_flag: Vec<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    input: Input,
    /// The program and its arguments, which are passed on untouched
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

pub fn run(args: &Args) -> Result<Outcome> {
    let nsys = unstall_ingest::find_nsys(&args.input.converter()).context(
        "nsys is not on PATH; it comes with the CUDA toolkit, or from https://developer.nvidia.com/nsight-systems; or \
         give its path with --nsys",
    )?;
    ensure!(
        !args.trace.iter().any(|trace| is_report(trace)),
        "--trace names the export, such as run.sqlite; the report is kept beside it"
    );
    let trace = args.output.prepare_recording(args.trace.as_deref(), ".sqlite", Source::Nsight)?;
    let recording = Recording {
        nsys: &nsys,
        command: &args.command,
        timeout: args.timeout.map(|ns| Duration::from_nanos(ns as u64)),
        stacks: args.stacks,
        flags: &args.nsys_flag,
        keeps_stdout_clean: !matches!(args.output.format, Format::Text),
    };
    let (ending, reports) = recording.run(&trace)?;
    let input = Input { ending: Some(ending), ..args.input.clone() };
    let diagnose = |reports: Vec<PathBuf>| {
        let beside =
            |report: &PathBuf| if reports.len() == 1 { trace.clone() } else { report.with_extension("sqlite") };
        let exports: Vec<PathBuf> = reports.iter().map(beside).collect();
        for (report, export) in reports.iter().zip(&exports) {
            files::claim_for_trace(export, Source::Nsight)?;
            let partial = Partial::new(export)?;
            super::progress::during("exporting", |_| export_report(&nsys, report, partial.path()))
                .with_context(|| report.display().to_string())?;
            files::put_in_place(&[partial])?;
            tell(&format!(
                "Recorded {}. It holds the program's environment, so mind whom you give it to.",
                export.display()
            ));
        }
        match &exports[..] {
            [export] => args.output.diagnose(&input, file_name(export), export),
            _ => Batch { input: &input, output: &args.output, jobs: None, shard: None }.run(&exports),
        }
    };
    Outcome::of_run(ending, reports.and_then(diagnose))
}
