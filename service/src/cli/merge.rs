//! `unstall merge`.

use std::fs;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rayon::iter::Either;
use rayon::prelude::*;
use unstall_analysis::job::Member;
use unstall_ingest::printable;

use super::gates::Gates;
use super::print::{Format, Outcome};
use super::{index, progress};
use crate::batch::{Entry, Manifest, layout};
use crate::messages::{describe, tell};
use crate::report_files::{FAILURE, LEDGERS, REPORT_JSON, STAMP};
use crate::saved::read_member;

#[derive(clap::Args)]
pub struct Args {
    /// The folder that the shards, or the ranks under `unstall watch`, were given with --out
    folder: PathBuf,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    gates: Gates,
}

/// What the shards were asked for; in a folder that was put together by hand, whatever reports it holds.
pub(super) fn expected(folder: &Path) -> Result<Manifest> {
    let manifest = folder.join(layout::MANIFEST);
    if manifest.exists() {
        let manifest: Manifest =
            serde_json::from_slice(&fs::read(&manifest)?).with_context(|| manifest.display().to_string())?;
        let is_inside = |entry: &Entry| {
            matches!(Path::new(&entry.folder).components().collect::<Vec<_>>()[..], [Component::Normal(_)])
        };
        ensure!(
            manifest.inputs.iter().all(is_inside),
            "{}: {} names a folder outside it",
            folder.display(),
            layout::MANIFEST
        );
        ensure!(manifest.format_version <= 1, "{}: update unstall to read it", folder.display());
        return Ok(manifest);
    }
    let inside = fs::read_dir(folder).with_context(|| folder.display().to_string())?.flatten();
    let mut names: Vec<String> = inside
        .filter(|entry| [REPORT_JSON, FAILURE].iter().any(|name| entry.path().join(name).exists()))
        .map(|entry| entry.file_name().to_string_lossy().into_owned())
        .collect();
    names.sort();
    ensure!(
        !names.is_empty(),
        "{}: no saved reports in this folder; make them with `unstall analyze --out`",
        folder.display()
    );
    let inputs = names.into_iter().map(|name| Entry { folder: name.clone(), name, stamp: None, path: PathBuf::new() });
    Ok(Manifest { format_version: 1, inputs: inputs.collect(), problems: Vec::new() })
}

pub(super) fn load(out: &Path, entry: &Entry) -> Result<Member> {
    let folder = out.join(&entry.folder);
    let (report, stamp) = (folder.join(REPORT_JSON), fs::read_to_string(folder.join(STAMP)).ok());
    let old_failure = || {
        fs::read_to_string(folder.join(layout::OLD_FAILURE)).ok().filter(|_| entry.stamp.is_none() && !report.exists())
    };
    if let Some(cause) = fs::read_to_string(folder.join(FAILURE)).ok().or_else(old_failure) {
        bail!(cause);
    }
    ensure!(report.exists(), "its report is missing; run its shard again");
    ensure!(
        entry.stamp.is_none() || entry.stamp == stamp,
        "its report is of an earlier trace, or was made with other options; run its shard again"
    );
    read_member(&report, &folder.join(LEDGERS), entry.folder.clone())
}

pub fn run(args: &Args) -> Result<Outcome> {
    let Manifest { inputs, mut problems, .. } = expected(&args.folder)?;
    layout::claim(&args.folder)?;
    let (members, failures): (Vec<Member>, Vec<_>) = progress::during("reading reports", |_| {
        inputs.par_iter().partition_map(|entry| {
            load(&args.folder, entry)
                .map_or_else(|error| Either::Right((entry.name.clone(), describe(&error))), Either::Left)
        })
    });
    problems.extend(failures);
    problems.iter_mut().for_each(|(name, cause)| (*name, *cause) = (printable(name), printable(cause)));
    problems.iter().for_each(|(name, cause)| tell(&format!("error: {name}: {cause}")));
    let judged = args.gates.check_job(&index::deliver(members, &problems, Some(&args.folder), args.format)?);
    Ok(if problems.is_empty() { judged.outcome } else { Outcome::CouldNot })
}
