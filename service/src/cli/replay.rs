//! `unstall replay`.

use std::path::PathBuf;

use anyhow::Result;
use clap::ValueEnum;
use unstall_analysis::{Changes, Speedup};

use super::input::Input;
use super::print::{Outcome, print};
use crate::render;
use crate::values;

#[derive(clap::Args)]
pub struct Args {
    trace: PathBuf,
    #[command(flatten)]
    changes: ChangeArgs,
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    #[command(flatten)]
    input: Input,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(clap::Args)]
pub struct ChangeArgs {
    /// Apply the fix of this rule's findings (repeatable)
    #[arg(long, value_name = "RULE", value_delimiter = ',', value_parser = values::rule(), hide_possible_values = true)]
    fix: Vec<String>,
    /// Make kernels so many times faster, by name or pattern: advect=2, or '*attention*=2' (repeatable)
    #[arg(long, value_name = "KERNEL=FACTOR", value_parser = speedup)]
    speedup: Vec<Speedup>,
}

impl From<ChangeArgs> for Changes {
    fn from(args: ChangeArgs) -> Self {
        Self { fixes: args.fix, speedups: args.speedup }
    }
}

fn speedup(text: &str) -> Result<Speedup, &'static str> {
    let (kernel, factor) = text.rsplit_once('=').ok_or("expected KERNEL=FACTOR, such as advect=2")?;
    let factor =
        factor.trim().trim_end_matches(['x', '×']).parse().ok().filter(|factor| (0.001..=1e6).contains(factor));
    Ok(Speedup {
        kernel: kernel.trim().to_owned(),
        factor: factor.ok_or("the factor must be a number from 0.001 to 1000000")?,
    })
}

pub fn run(args: Args) -> Result<Outcome> {
    let prediction = args.input.with_analysis(&args.trace, |analysis| analysis.predict(args.changes.into()))?;
    print(&match args.format {
        Format::Text => render::text::prediction(&prediction),
        Format::Json => render::json(&prediction)?,
    })
}
