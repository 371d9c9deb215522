//! `unstall attach`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use unstall_analysis::{Analysis, Options};

use super::output::Output;
use super::print::{Format, Outcome, print};
use crate::{attach, gpus, render, report_files};

#[derive(clap::Args)]
pub struct Args {
    /// The process to look at, with its children [default: list the GPUs' processes]
    pid: Option<u32>,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// Also write report.json, report.html and report.png into this folder
    #[arg(long, short, value_name = "DIR")]
    out: Option<PathBuf>,
}

fn list(format: Format) -> Result<Outcome> {
    let gpus = gpus::all().context("there is no NVIDIA driver to ask for the GPUs' processes; give a process id")?;
    // In a container NVML has the host's ids.
    let folders = std::fs::read_dir("/proc")?.flatten();
    let mut pids: Vec<u32> = folders.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    let on = |pid: u32| gpus.iter().filter(|gpu| gpu.pids.contains(&pid)).map(|gpu| gpu.index).collect::<Vec<_>>();
    let is_known = pids.iter().any(|&pid| !on(pid).is_empty());
    pids.retain(|&pid| if is_known { !on(pid).is_empty() } else { pid != std::process::id() && gpus::is_used_by(pid) });
    if matches!(format, Format::Json) {
        let row = |&pid: &u32| serde_json::json!({ "pid": pid, "program": attach::name_of(pid), "gpus": on(pid) });
        return print(&render::json(&pids.iter().map(row).collect::<Vec<_>>())?);
    }
    let row = |&pid: &u32| {
        let used: String = on(pid).iter().map(|index| format!("  GPU {index}")).collect();
        format!("{pid:>8}  {}{used}\n", attach::name_of(pid))
    };
    let next = if pids.is_empty() {
        "No process that you can see uses a GPU."
    } else {
        "Look at one with `unstall attach PID`."
    };
    print(&format!("{}{next}\n", pids.iter().map(row).collect::<String>()))
}

pub fn run(args: &Args) -> Result<Outcome> {
    let Some(pid) = args.pid else { return list(args.format) };
    attach::check_right(pid)?;
    args.out.iter().try_for_each(|folder| report_files::clear(folder))?;
    let name = format!("{} (process {pid})", attach::name_of(pid));
    let trace = super::progress::during("looking", |_| attach::look_at(pid))?;
    let analysis = Analysis::new(trace, &Options { name, ..Options::default() })?;
    let report = analysis.report()?;
    args.out.iter().try_for_each(|folder| report_files::write(folder, &report, || analysis.explorer(&report), None))?;
    Output { format: args.format, out: args.out.clone(), ..Output::default() }
        .show(&report)
        .map(|judged| judged.outcome)
}
