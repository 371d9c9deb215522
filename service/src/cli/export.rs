//! `unstall export`.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::input::Input;
use super::print::Outcome;
use super::replay::ChangeArgs;
use crate::files;
use crate::messages::tell;
use crate::render::perfetto::{HEAD, Writer};

#[derive(clap::Args)]
pub struct Args {
    trace: PathBuf,
    /// Write Chrome trace JSON to this file
    #[arg(long, value_name = "OUT")]
    perfetto: PathBuf,
    #[command(flatten)]
    changes: ChangeArgs,
    #[command(flatten)]
    input: Input,
}

pub fn run(args: Args) -> Result<Outcome> {
    let is_the_trace =
        args.perfetto.canonicalize().is_ok_and(|target| args.trace.canonicalize().is_ok_and(|trace| trace == target));
    ensure!(!is_the_trace, "{}: this is the trace itself; give --perfetto another file", args.perfetto.display());
    files::write_named(&args.perfetto, HEAD.as_bytes(), |out| {
        let mut writer = Writer::new(out)?;
        args.input.or_whole().with_analysis(&args.trace, |analysis| {
            analysis.events(&args.changes.into(), &mut |event| writer.add(event))
        })?;
        Ok(writer.finish()?)
    })?;
    tell(&format!("Open {} at https://ui.perfetto.dev", args.perfetto.display()));
    Ok(Outcome::Done)
}
