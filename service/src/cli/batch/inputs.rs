//! Which files a batch covers, where each one's report goes, and which are this shard's.

use std::collections::{BTreeMap, HashMap};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use unstall_ingest::printable;
use walkdir::WalkDir;

const EXPORTS: [&str; 2] = [".sqlite", ".sqlite3"];
const REPORTS: [&str; 2] = [".nsys-rep", ".qdrep"];
const PACKED: [&str; 3] = [".zst", ".zstd", ".gz"];

#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    /// The file's name, or its path where two have one name.
    pub name: String,
    /// Of its report, inside the output folder.
    pub folder: String,
    #[serde(skip)]
    pub path: PathBuf,
}

fn strip<'a>(name: &'a str, suffixes: &[&str]) -> Option<&'a str> {
    let cut = |suffix: &&str| {
        name.len()
            .checked_sub(suffix.len())
            .and_then(|at| name.split_at_checked(at))
            .filter(|(_, end)| end.eq_ignore_ascii_case(suffix))
    };
    suffixes.iter().find_map(cut).map(|(stem, _)| stem)
}

/// A file's name without a trace's suffixes, and whether they were an export's; none if it has no such suffix.
fn stem(path: &Path) -> Option<(String, bool)> {
    let name = path.file_name()?.to_string_lossy();
    let name = strip(&name, &PACKED).unwrap_or(&name);
    strip(name, &EXPORTS)
        .map(|stem| (stem.to_owned(), true))
        .or_else(|| strip(name, &REPORTS).map(|stem| (stem.to_owned(), false)))
}

fn is_database(path: &Path) -> bool {
    let mut head = [0; 15];
    std::fs::File::open(path).and_then(|mut file| file.read_exact(&mut head)).is_ok() && &head == b"SQLite format 3"
}

/// A folder's traces, in order. A report is passed over where its export lies beside it.
fn traces_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let is_visible =
        |entry: &walkdir::DirEntry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".");
    let mut found = Vec::new();
    for entry in WalkDir::new(folder).sort_by_file_name().into_iter().filter_entry(is_visible) {
        let path = entry?.into_path();
        if !path.is_dir() && (stem(&path).is_some() || path.is_file() && is_database(&path)) {
            found.push(path);
        }
    }
    let key = |path: &Path| stem(path).map(|(stem, is_export)| (path.with_file_name(stem), is_export));
    let exports: std::collections::HashSet<_> = found.iter().filter_map(|path| key(path)).collect();
    found.retain(|path| key(path).is_none_or(|(stem, is_export)| is_export || !exports.contains(&(stem, true))));
    if found.is_empty() {
        bail!("{}: no traces in this folder (.sqlite, .sqlite.gz, .sqlite.zst, .nsys-rep or .qdrep)", folder.display());
    }
    Ok(found)
}

/// The inputs, and the folders among the arguments that gave none.
pub fn list(given: &[PathBuf]) -> (Vec<Entry>, Vec<anyhow::Error>) {
    let (mut paths, mut errors) = (BTreeMap::new(), Vec::new());
    for argument in given {
        match if argument.is_dir() { traces_in(argument) } else { Ok(vec![argument.clone()]) } {
            Ok(found) => paths.extend(
                found.into_iter().map(|path| (std::path::absolute(&path).unwrap_or_else(|_| path.clone()), path)),
            ),
            Err(error) => errors.push(error),
        }
    }
    let slug = |path: &Path| {
        let name = stem(path).map_or_else(|| crate::cli::input::file_name(path), |(stem, _)| stem);
        let safe: String =
            name.chars().take(60).map(|c| if c.is_alphanumeric() || "-_.".contains(c) { c } else { '_' }).collect();
        Some(safe.trim_matches('.').to_owned()).filter(|safe| !safe.is_empty()).unwrap_or_else(|| "trace".to_owned())
    };
    // The batch's own files count as taken, and some file systems ignore case.
    let mut uses: HashMap<String, usize> = super::OWN_FILES.iter().map(|name| ((*name).to_owned(), 1)).collect();
    paths.values().for_each(|path| *uses.entry(slug(path).to_lowercase()).or_default() += 1);
    let entry = |(absolute, path): (PathBuf, PathBuf)| match slug(&path) {
        folder if uses[&folder.to_lowercase()] == 1 => {
            Entry { name: crate::cli::input::file_name(&path), folder, path }
        }
        folder => {
            let hash = blake3::hash(absolute.as_os_str().as_encoded_bytes()).to_hex();
            Entry { name: printable(&path.to_string_lossy()), folder: format!("{folder}-{}", &hash[..8]), path }
        }
    };
    (paths.into_iter().map(entry).collect(), errors)
}

/// One of several shares of the inputs. `index` counts from 0.
#[derive(Clone, Copy)]
pub struct Shard {
    pub index: usize,
    pub count: usize,
}

impl Shard {
    /// A job array's task, a task of `srun`, or a task of `srun` inside an array.
    fn from_slurm() -> Result<Self> {
        let number =
            |name: &str| std::env::var(format!("SLURM_{name}")).ok().and_then(|value| value.parse::<usize>().ok());
        let step = number("PROCID").zip(
            number("STEP_NUM_TASKS")
                .or(number("NTASKS").filter(|_| number("STEP_ID").is_some() || number("ARRAY_TASK_ID").is_none())),
        );
        let Some(id) = number("ARRAY_TASK_ID") else {
            let (index, count) = step.context("this is neither a Slurm job array nor a task of srun")?;
            return Ok(Self { index, count });
        };
        let count = number("ARRAY_TASK_COUNT").context("SLURM_ARRAY_TASK_COUNT is not set")?;
        let (first, stride) = (number("ARRAY_TASK_MIN").unwrap_or(0), number("ARRAY_TASK_STEP").unwrap_or(1).max(1));
        if id < first || number("ARRAY_TASK_MAX").is_some_and(|last| last + stride != first + stride * count) {
            bail!("the job array has gaps; use a plain range such as --array=1-8, or give --shard I/N");
        }
        let (task, tasks) = step.unwrap_or((0, 1));
        Ok(Self { index: (id - first) / stride * tasks + task, count: count * tasks })
    }
}

impl FromStr for Shard {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let given = || {
            text.split_once('/').and_then(|(index, count)| {
                Some(Self {
                    index: index.trim().parse::<usize>().ok()?.checked_sub(1)?,
                    count: count.trim().parse().ok()?,
                })
            })
        };
        let shard = if text == "slurm" { Some(Self::from_slurm()?) } else { given() };
        shard.filter(|shard| shard.index < shard.count).context("expected I/N with I from 1 to N, or `slurm`")
    }
}
