//! `unstall demo`.

use anyhow::{Context, Result};
use clap::builder::{PossibleValue, PossibleValuesParser};
use unstall_fixtures::samples;
use unstall_ingest::litter::Litter;

use super::input::Input;
use super::output::Output;
use super::print::Outcome;

#[derive(clap::Args)]
pub struct Args {
    /// Each is a real program, recorded on an H200
    #[arg(default_value = samples()[0].name, value_parser = sample_names())]
    sample: String,
    #[command(flatten)]
    output: Output,
}

fn sample_names() -> PossibleValuesParser {
    PossibleValuesParser::new(samples().iter().map(|sample| PossibleValue::new(sample.name).help(sample.description)))
}

pub fn run(args: &Args) -> Result<Outcome> {
    let sample = samples().iter().find(|sample| sample.name == args.sample).context("there is no such sample")?;
    let folder = Litter::folder().context("set TMPDIR to a folder with room")?;
    std::fs::write(folder.join(sample.name), sample.export).context("set TMPDIR to a folder with room")?;
    Ok(args.output.diagnose(&Input::default(), sample.name.to_owned(), &folder.join(sample.name))?.outcome)
}
