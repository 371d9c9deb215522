//! `unstall demo`.

use std::io::Write;

use anyhow::{Context, Result};
use clap::builder::{PossibleValue, PossibleValuesParser};
use unstall_fixtures::samples;

use super::input::Input;
use super::output::Output;
use super::print::Outcome;

#[derive(clap::Args)]
pub struct Args {
    /// Each is a real program, recorded on an H200
    #[arg(default_value = samples()[0].name, value_parser = PossibleValuesParser::new(samples().iter().map(|sample| PossibleValue::new(sample.name).help(sample.description))))]
    sample: String,
    #[command(flatten)]
    output: Output,
}

pub fn run(args: &Args) -> Result<Outcome> {
    let sample = samples().iter().find(|sample| sample.name == args.sample).context("there is no such sample")?;
    let mut file = tempfile::NamedTempFile::new()?;
    file.write_all(sample.export)?;
    args.output.diagnose(&Input::default(), sample.name.to_owned(), file.path())
}
