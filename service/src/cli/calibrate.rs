//! `unstall calibrate`.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use unstall_analysis::units::{counted, list};
use unstall_analysis::views::calibrate::Measurements;
use unstall_fixtures::generator::{Calibration, Gpu};

use super::print::{Outcome, print};
use crate::load::Request;
use crate::messages::tell;
use crate::{batch, files, render};

#[derive(clap::Args)]
pub struct Args {
    /// Recordings of one GPU model, or folders of them
    #[arg(required = true, value_name = "TRACE")]
    traces: Vec<PathBuf>,
    /// Write the calibration to this file [default: standard output]
    #[arg(long, short, value_name = "FILE")]
    out: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<Outcome> {
    let listed = batch::list(&args.traces);
    listed.problems.first().map_or(Ok(()), |(name, cause)| Err(anyhow!("{name}: {cause}")))?;
    let (mut measured, mut used) = (Measurements::default(), 0);
    for entry in &listed.inputs {
        let open = || unstall_ingest::open(&entry.path, &Request::default().reading());
        if super::progress::during("measuring", |_| open().map(|trace| measured.add(trace)))? {
            used += 1;
        } else {
            tell(&format!("Passed over {}: it was recorded with stacks, which slow every call down.", entry.name));
        }
    }
    ensure!(used > 0, "no recording is left to fit to; record one without stacks");
    ensure!(
        measured.gpus.len() <= 1,
        "these recordings are from different GPUs ({}); calibrate one model at a time",
        list(&measured.gpus)
    );
    let device = measured.device.context("none of these recordings has GPU work on a GPU that it describes")?;
    let gpu = Gpu {
        name: device.name,
        sms: device.sms,
        warps_per_sm: device.warps_per_sm,
        blocks_per_sm: device.blocks_per_sm,
        registers_per_sm: device.registers_per_sm,
        shared_bytes_per_sm: device.shared_bytes_per_sm,
        compute_major: device.compute_major,
    };
    let calibration = Calibration::fit(gpu, measured.samples)?;
    tell(&format!("Fitted to {} of the {}.", counted(used, "recording"), calibration.gpu.name));
    let borrowed = calibration.borrowed();
    if !borrowed.is_empty() {
        tell(&format!("They hardly show these timings, so the bundled H200's stand in: {}.", borrowed.join(", ")));
    }
    let text = render::json(&calibration)?;
    let Some(path) = &args.out else { return print(&text) };
    files::write_named(path, b"\"timings\"", |out| Ok(out.write_all(text.as_bytes())?)).map(|()| Outcome::Done)
}
