//! `unstall query`.

use std::path::PathBuf;

use anyhow::Result;
use clap::ValueEnum;

use super::input::Input;
use super::print::{Outcome, print_with};
use crate::render::tabular;

#[derive(clap::Args)]
#[command(after_help = "Tables:
  calls     id, name, class, start_ns, end_ns, duration_ns, blocked_ns, waited_for, waited_for_id, site, status, pid, \
                        tid
  work      id, name, full_name, kind, start_ns, end_ns, duration_ns, queued_ns, cause, call_id, site, blocks, threads,
            sm_fill, bytes, stream, gpu, pid, label
  ranges    name, domain, start_ns, end_ns, duration_ns, tid
  steps     number, start_ns, end_ns, duration_ns, is_warm_up
  gaps      start_ns, end_ns, duration_ns, last_id, next_id, next_name, cause, site, step, gpu
  findings  rule, severity, title, site, count, saving_ns, blocked_ns, fix
docs/query.md defines each column.

Example:
  unstall query trace.sqlite 'SELECT name, sum(blocked_ns) AS blocked FROM calls GROUP BY name ORDER BY blocked DESC'")]
pub struct Args {
    trace: PathBuf,
    /// A query in the SQL of polars
    sql: String,
    #[arg(long, value_enum, default_value = "table")]
    format: Format,
    #[command(flatten)]
    input: Input,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    #[value(alias = "text")]
    Table,
    Csv,
    Json,
}

pub fn run(args: &Args) -> Result<Outcome> {
    // The analysis turns a panic of polars into an error. Where a query asks at once for more memory than there is, Rust
    // says so and aborts.
    std::panic::set_hook(Box::new(|_| {}));
    signal_hook::flag::register_conditional_shutdown(
        signal_hook::consts::SIGABRT,
        2,
        std::sync::Arc::new(true.into()),
    )?;
    let answer = args.input.with_analysis(&args.trace, |analysis| analysis.query(&args.sql))?;
    print_with(|out| match args.format {
        Format::Table => tabular::table(&answer, out),
        Format::Csv => tabular::csv(&answer, out),
        Format::Json => tabular::json(&answer, out),
    })
}
