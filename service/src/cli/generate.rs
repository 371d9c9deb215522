//! `unstall generate`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use clap::builder::PossibleValuesParser;
use clap::{ValueEnum, value_parser};
use unstall_analysis::units::{counted, list, time};
use unstall_fixtures::generator::{self, Calibration, Options, scenarios};

use super::print::{Outcome, print};
use super::progress::during;
use crate::files::Partial;
use crate::messages::tell;
use crate::{files, render};

const MOST_RANKS: u32 = 1024;

#[derive(clap::Args)]
pub struct Args {
    /// See --list
    #[arg(required_unless_present = "list", value_parser = PossibleValuesParser::new(scenarios().map(|scenario| scenario.name)), hide_possible_values = true)]
    scenario: Option<String>,
    /// List the scenarios
    #[arg(long)]
    list: bool,
    /// The export to write; the truth goes beside it. With --ranks, X.sqlite becomes X.rank000.sqlite and so on
    #[arg(long, short, value_name = "X.sqlite", required_unless_present = "list")]
    out: Option<PathBuf>,
    /// The same seed gives the same rows
    #[arg(long, default_value = "1")]
    seed: u64,
    /// Write the twin without the faults
    #[arg(long)]
    fixed: bool,
    /// About how many rows to write, for each rank
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=2_000_000_000))]
    events: Option<u64>,
    /// How many streams each thread's work goes to
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=10_000))]
    streams: Option<u32>,
    /// How many threads run the program, in each process
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=256))]
    threads: Option<u32>,
    /// How many processes run it
    #[arg(long, value_name = "N", default_value = "1", value_parser = value_parser!(u32).range(1..=64))]
    processes: u32,
    /// How many GPUs they are spread over
    #[arg(long, value_name = "N", default_value = "1", value_parser = value_parser!(u32).range(1..=64))]
    gpus: u32,
    /// Write one export for each of so many ranks, tied by a collective in every iteration
    #[arg(long, value_name = "N", default_value = "1", value_parser = value_parser!(u32).range(1..=i64::from(MOST_RANKS)))]
    ranks: u32,
    /// This rank's kernels take half as long again; in a scenario that hangs, it is the rank that hangs
    #[arg(long, value_name = "RANK")]
    slow_rank: Option<u32>,
    #[arg(long, value_enum, default_value = "new")]
    schema: Schema,
    /// h200, h100, or a file from `unstall calibrate`
    #[arg(long, value_name = "NAME|FILE", default_value = "h200")]
    calibration: PathBuf,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Schema {
    /// 2.9.1, of Nsight Systems 2022
    Old,
    /// 3.20.3, of Nsight Systems 2025.3
    New,
    /// The JSON of torch.profiler, for one process
    Torch,
}

fn calibration(source: &Path) -> Result<Calibration> {
    let from_file = || anyhow::Ok(Calibration::parse(&std::fs::read_to_string(source)?)?);
    let bundled = Calibration::bundled(&source.to_string_lossy().to_lowercase());
    bundled.map_or_else(from_file, Ok).with_context(|| format!("calibration {}", source.display()))
}

/// Each rank's export, and the truth. Several ranks go into `out` if it is a folder or has no extension.
fn paths(out: &Path, scenario: &str, ranks: u32, extension: &str) -> (Vec<PathBuf>, PathBuf) {
    let is_folder =
        out.is_dir() || out.as_os_str().as_encoded_bytes().ends_with(b"/") || ranks > 1 && out.extension().is_none();
    let base = if is_folder { out.join(scenario) } else { out.to_owned() };
    // Only an export's own ending is replaced, so that `run.v1` and `run.v2` stay apart.
    let is_own = base.extension().is_some_and(|end| ["sqlite", "sqlite3", "db", "json"].iter().any(|own| end == *own));
    let stem = if is_own { base.with_extension("") } else { base.clone() };
    let exports = match ranks {
        1 => vec![if is_folder { stem.with_added_extension(extension) } else { base }],
        _ => (0..ranks).map(|rank| stem.with_added_extension(format!("rank{rank:03}.{extension}"))).collect(),
    };
    (exports, stem.with_added_extension("truth.json"))
}

pub fn run(args: &Args) -> Result<Outcome> {
    let Some((scenario, out)) = scenarios()
        .find(|scenario| Some(scenario.name) == args.scenario.as_deref())
        .zip(args.out.as_ref())
        .filter(|_| !args.list)
    else {
        let line = |scenario: &generator::Scenario| {
            format!(
                "{:28}{}{}\n",
                scenario.name,
                scenario.summary,
                scenario.mirrors.map_or(String::new(), |name| format!(" (as in {name})"))
            )
        };
        return print(&scenarios().map(line).collect::<String>());
    };
    let Args { seed, fixed, events, streams, threads, processes, gpus, ranks, slow_rank, .. } = *args;
    let options = Options {
        seed,
        fixed,
        events,
        streams,
        threads,
        processes,
        gpus,
        ranks,
        slow_rank,
        old_schema: args.schema == Schema::Old,
    };
    let calibration = calibration(&args.calibration)?;
    let is_torch = args.schema == Schema::Torch;
    ensure!(!is_torch || processes == 1, "a trace of torch.profiler holds one process; use --ranks for several");
    let paths = |ranks: u32| paths(out, scenario.name, ranks, if is_torch { "pt.trace.json" } else { "sqlite" });
    let (exports, truth_path) = paths(ranks);
    files::create_folder(std::path::absolute(&truth_path)?.parent().context("--out must name a file")?)?;
    // An export was generated if its truth lies beside it.
    files::claim(&truth_path, b"\"scenario\"")?;
    let is_foreign = |path: &&PathBuf| !truth_path.exists() && path.metadata().is_ok_and(|file| file.len() > 0);
    exports.iter().find(is_foreign).map_or(Ok(()), |path| Err(anyhow!(files::not_ours(path))))?;
    let mut partials = exports.iter().map(|path| Partial::new(path)).collect::<Result<Vec<_>>>()?;
    let failure = || format!("could not generate {}", exports[0].display());
    let places: Vec<&Path> = partials.iter().map(Partial::path).collect();
    let truth = during("generating", |_| generator::generate(scenario, &options, &calibration, &places))
        .with_context(failure)?;
    for (rank, partial) in partials.iter_mut().enumerate().filter(|_| is_torch) {
        let trace = Partial::new(&exports[rank])?;
        during("converting", |_| {
            generator::write_torch_trace(partial.path(), (ranks > 1).then_some(rank), trace.path())
        })
        .with_context(failure)?;
        *partial = trace;
    }
    partials.push(Partial::with(&truth_path, render::json(&truth)?.as_bytes())?);
    files::put_in_place(&partials)?;
    let earlier =
        paths(1).0.into_iter().chain(paths(MOST_RANKS).0).filter(|path| path.exists() && !exports.contains(path));
    let earlier: Vec<String> = earlier.map(|path| path.display().to_string()).collect();
    if !earlier.is_empty() {
        tell(&format!("Left from an earlier job, and no part of this one: {}.", list(&earlier)));
    }
    let run = truth.run_ns.map_or("never ends".to_owned(), |run| format!("takes {}", time(run)));
    let more = if ranks > 1 { format!(" and {} more", ranks - 1) } else { String::new() };
    tell(&format!(
        "Wrote {}{more}: {}; the program {run}. The truth is in {}.",
        exports[0].display(),
        counted(truth.rows as usize, "row"),
        truth_path.display()
    ));
    Ok(Outcome::Done)
}
