//! `unstall analyze`.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::Result;

use super::batch::Batch;
use super::input::Input;
use super::output::Output;
use super::print::Outcome;
use crate::batch::Shard;
use crate::load::file_name;

#[derive(clap::Args)]
pub struct Args {
    /// Recordings, exports, PyTorch profiler traces, core dumps (plain, gzip or zstd), .nsys-rep files, or folders
    #[arg(required = true, value_name = "TRACE")]
    traces: Vec<PathBuf>,
    /// How many traces to analyse at once [default: the number of cores, at most 8]
    #[arg(long, short, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// Analyse only share I of N (from 1), or the one that Slurm assigns; then run `unstall merge`
    #[arg(long, value_name = "I/N|slurm", requires = "out")]
    shard: Option<Shard>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    input: Input,
}

pub fn run(args: &Args) -> Result<Outcome> {
    let judged = match args.traces.as_slice() {
        [trace] if !trace.is_dir() && args.shard.is_none() => {
            args.output.diagnose(&args.input, file_name(trace), trace)
        }
        _ => Batch { input: &args.input, output: &args.output, jobs: args.jobs, shard: args.shard }.run(&args.traces),
    };
    Ok(judged?.outcome)
}
