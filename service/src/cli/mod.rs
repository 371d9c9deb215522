//! The command line: one module for each subcommand.

mod accepted;
mod analyze;
#[cfg(target_os = "linux")]
mod attach;
mod batch;
mod calibrate;
mod demo;
mod diff;
mod explain;
mod export;
mod gates;
mod generate;
pub mod guest;
mod index;
mod input;
mod merge;
mod output;
mod print;
mod progress;
mod query;
mod record;
mod replay;
mod run;
mod serve;
pub(crate) mod upload;
mod watch;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use crate::messages::complain;
use crate::recorder::inject::Logs;
use print::{Outcome, print, print_with};

/// Says why a CUDA program is slow or hangs, and what each fix is worth.
#[derive(Parser)]
#[command(version, after_help = "Exit status: 0 analysed, 1 a gate that you asked for failed, 2 could not analyse.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Record a program, with no profiler installed, and diagnose it
    Run(run::Args),
    /// Stay beside a long job, and explain a hang, a slowdown or a crash when it comes
    Watch(watch::Args),
    /// Say where a running program stands, which was started without unstall
    #[cfg(target_os = "linux")]
    Attach(attach::Args),
    /// Diagnose one trace, or many
    Analyze(analyze::Args),
    /// Show the report of a bundled recording
    Demo(demo::Args),
    /// Record a program with nsys, and diagnose it
    Record(record::Args),
    /// Predict the time with chosen fixes or faster kernels
    Replay(replay::Args),
    /// Compare two traces or saved reports
    Diff(diff::Args),
    /// Write the timeline for ui.perfetto.dev
    Export(export::Args),
    /// Run SQL on the enriched timeline
    Query(query::Args),
    /// Explain a rule, or list them
    Explain(explain::Args),
    /// Build the job view from the reports that shards, or watched ranks, have saved
    Merge(merge::Args),
    /// Take traces by HTTP upload, with a web page
    Serve(serve::Args),
    /// Send a trace to a server, and print its report's address
    Upload(upload::Args),
    /// Write a synthetic trace with known faults
    Generate(generate::Args),
    /// Fit the generator's timings to your own recordings
    Calibrate(calibrate::Args),
    /// One analysis on behalf of the server
    #[command(hide = true)]
    Worker,
    /// Pack the logs of a run whose unstall was killed
    #[command(hide = true, name = crate::recorder::keeper::COMMAND)]
    Rescue { logs: std::path::PathBuf, target: std::path::PathBuf },
    /// Print instructions for a coding agent, as a SKILL.md
    Skill,
    /// Print the JSON Schema of a report
    Schema,
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

impl Cli {
    fn run(self) -> Result<Outcome> {
        // Past a limit on file size, a write then fails as on a full disk.
        signal_hook::flag::register(signal_hook::consts::SIGXFSZ, std::sync::Arc::default())?;
        if !matches!(self.command, Command::Serve(_)) {
            crate::signals::watch()?;
        }
        match self.command {
            Command::Run(args) => run::run(&args),
            Command::Watch(args) => watch::run(&args),
            #[cfg(target_os = "linux")]
            Command::Attach(args) => attach::run(&args),
            Command::Analyze(args) => analyze::run(&args),
            Command::Replay(args) => replay::run(args),
            Command::Diff(args) => diff::run(&args),
            Command::Export(args) => export::run(args),
            Command::Query(args) => query::run(&args),
            Command::Explain(args) => explain::run(&args),
            Command::Merge(args) => merge::run(&args),
            Command::Demo(args) => demo::run(&args),
            Command::Record(args) => record::run(&args),
            Command::Serve(args) => serve::run(args),
            Command::Upload(args) => upload::run(&args),
            Command::Generate(args) => generate::run(&args),
            Command::Calibrate(args) => calibrate::run(&args),
            Command::Worker => crate::http::worker::work().map(|()| Outcome::Done),
            Command::Rescue { logs, target } => Logs::rescue(logs, target).map(|()| Outcome::Done),
            Command::Skill => print(include_str!("../../python/unstall/SKILL.md")),
            Command::Schema => print(&crate::render::json(&schemars::schema_for!(unstall_analysis::Report))?),
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "unstall", &mut script);
                print_with(|out| out.write_all(&script))
            }
        }
    }
}

fn status(words: impl IntoIterator<Item = std::ffi::OsString>) -> u8 {
    let outcome = Cli::parse_from(words).run().unwrap_or_else(|error| {
        complain(&error);
        Outcome::CouldNot
    });
    outcome.status()
}

/// Runs the process's command line.
pub fn main() -> ExitCode {
    ExitCode::from(status(std::env::args_os()))
}
