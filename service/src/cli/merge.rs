//! `unstall merge`.

use std::fs;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;
use unstall_analysis::views::job::{self, Member};
use unstall_ingest::printable;

use super::index;
use super::output::Gates;
use super::print::{Format, Outcome};
use crate::batch::{Entry, Manifest, layout};
use crate::files;
use crate::messages::{describe, tell};
use crate::saved::read_member;

#[derive(clap::Args)]
pub struct Args {
    /// The folder that the shards were given with --out
    folder: PathBuf,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    gates: Gates,
}

/// What the shards were asked for; in a folder that was put together by hand, whatever reports it holds.
fn expected(folder: &Path) -> Result<Vec<Entry>> {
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
        return Ok(manifest.inputs);
    }
    let inside = fs::read_dir(folder).with_context(|| folder.display().to_string())?.flatten();
    let mut names: Vec<String> = inside
        .filter(|entry| entry.path().join(files::REPORT_JSON).exists())
        .map(|entry| entry.file_name().to_string_lossy().into_owned())
        .collect();
    names.sort();
    ensure!(
        !names.is_empty(),
        "{}: no saved reports in this folder; make them with `unstall analyze --out`",
        folder.display()
    );
    Ok(names.into_iter().map(|name| Entry { folder: name.clone(), name, path: PathBuf::new() }).collect())
}

pub fn run(args: &Args) -> Result<Outcome> {
    let load = |entry: Entry| {
        let folder = args.folder.join(&entry.folder);
        let cause = match fs::read_to_string(folder.join(layout::FAILURE)) {
            Ok(cause) => cause,
            Err(_) if !folder.join(files::REPORT_JSON).exists() => {
                "its report is missing; run its shard again".to_owned()
            }
            Err(_) => match read_member(&folder.join(files::REPORT_JSON), &folder.join(files::LEDGERS), entry.folder) {
                Ok(member) => return rayon::iter::Either::Left(member),
                Err(error) => describe(&error),
            },
        };
        rayon::iter::Either::Right((printable(&entry.name), printable(&cause)))
    };
    let (members, problems): (Vec<Member>, Vec<(String, String)>) =
        expected(&args.folder)?.into_par_iter().partition_map(load);
    problems.iter().for_each(|(name, cause)| tell(&format!("error: {name}: {cause}")));
    let gates = members.iter().map(|member| args.gates.check(member)).max().unwrap_or(Outcome::Done);
    index::deliver(&job::merge(members), &problems, Some(&args.folder), args.format)?;
    Ok(if problems.is_empty() { gates } else { Outcome::CouldNot })
}
