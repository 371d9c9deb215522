//! Which files a batch covers, and where each one's report goes.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use unstall_ingest::{FORMATS, is_trace, printable};
use walkdir::WalkDir;

use super::layout::{OWN_FILES, is_own};
use crate::load::file_name;

const PACKED: [&str; 3] = [".zst", ".zstd", ".gz"];

#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    /// The file's name, with as many folders as tell it from another of that name.
    pub name: String,
    /// Of its report, inside the output folder.
    pub folder: String,
    /// What its report must have been made from. The first release wrote none.
    pub stamp: Option<String>,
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
    FORMATS.iter().find_map(|format| {
        let export = strip(name, format.suffixes).map(|stem| (stem.to_owned(), true));
        export.or_else(|| strip(name, format.raw_suffixes).map(|stem| (stem.to_owned(), false)))
    })
}

/// What a batch's arguments hold.
#[derive(Default)]
pub struct Listing {
    pub inputs: Vec<Entry>,
    /// What cannot be searched, and why.
    pub problems: Vec<(String, String)>,
    /// The files and folders that are not taken.
    pub passed_over: Vec<String>,
}

/// Files that were copied together differ in age by less.
const COPYING: Duration = Duration::from_secs(60);

/// Of a report and its export, the export counts, unless the report has been recorded anew since.
fn drop_twins(found: &mut Vec<PathBuf>, listing: &mut Listing) {
    let key = |path: &Path| stem(path).map(|(stem, is_export)| (path.with_file_name(stem), is_export));
    let ages: HashMap<_, _> =
        found.iter().filter_map(|path| Some((key(path)?, path.metadata().ok()?.modified().ok()?))).collect();
    found.retain(|path| {
        let Some((stem, is_export)) = key(path) else { return true };
        let Some((report, export)) = ages.get(&(stem.clone(), false)).zip(ages.get(&(stem, true))) else { return true };
        let is_stale = *export + COPYING < *report;
        listing
            .passed_over
            .extend((is_export && is_stale).then(|| format!("{} (its report is newer)", path.display())));
        is_export != is_stale
    });
}

/// A folder's traces, in order, those behind links too.
fn traces_in(folder: &Path, listing: &mut Listing) -> Vec<PathBuf> {
    let (mut found, mut walk) =
        (Vec::new(), WalkDir::new(folder).min_depth(1).follow_links(true).sort_by_file_name().into_iter());
    while let Some(entry) = walk.next() {
        let entry = match entry {
            Ok(entry) => entry,
            Err(error) => {
                let path = error.path().unwrap_or(folder);
                match error.io_error() {
                    Some(_) if path.is_symlink() && stem(path).is_none() => {
                        listing.passed_over.push(path.display().to_string())
                    }
                    Some(cause) => listing.problems.push((path.display().to_string(), cause.to_string())),
                    // A link to a folder that is being searched.
                    None => {}
                }
                continue;
            }
        };
        let (name, is_folder) = (entry.file_name().to_string_lossy(), entry.file_type().is_dir());
        let is_candidate = !is_folder && (stem(entry.path()).is_some() || is_trace(entry.path()));
        match (name.starts_with('.'), is_folder) {
            (false, _) if is_candidate => found.push(entry.path().to_owned()),
            (false, true) => {}
            (_, false) if is_own(&name) => {}
            _ => listing.passed_over.push(entry.path().display().to_string()),
        }
        if is_folder && name.starts_with('.') {
            walk.skip_current_dir();
        }
    }
    drop_twins(&mut found, listing);
    if found.is_empty() {
        let cause =
            "no traces in this folder (.sqlite, .pt.trace.json or .unstall, plain or packed, .nsys-rep or .qdrep)";
        listing.problems.push((folder.display().to_string(), cause.to_owned()));
    }
    found
}

/// `c`, `b/c`, `a/b/c`.
fn ends_of(path: &Path) -> impl Iterator<Item = PathBuf> {
    (0..path.iter().count()).rev().map(|skipped| path.iter().skip(skipped).collect())
}

pub fn list(given: &[PathBuf]) -> Listing {
    let (mut listing, mut paths, mut seen) = (Listing::default(), BTreeMap::new(), HashSet::new());
    for argument in given {
        let found = if argument.is_dir() { traces_in(argument, &mut listing) } else { vec![argument.clone()] };
        // A folder that is reached both directly and by a link, as `latest` is, counts once.
        let real = |path: &PathBuf| Some((path.parent()?.canonicalize().ok()?, path.file_name()?.to_owned()));
        let new = found.into_iter().filter(|path| real(path).is_none_or(|real| seen.insert(real)));
        paths.extend(new.map(|path| (std::path::absolute(&path).unwrap_or_else(|_| path.clone()), path)));
    }
    let slug = |path: &Path| {
        let name = stem(path).map_or_else(|| file_name(path), |(stem, _)| stem);
        let safe: String =
            name.chars().take(60).map(|c| if c.is_alphanumeric() || "-_.".contains(c) { c } else { '_' }).collect();
        Some(safe.trim_matches('.').to_owned()).filter(|safe| !safe.is_empty()).unwrap_or_else(|| "trace".to_owned())
    };
    // The batch's own files count as taken, and some file systems ignore case.
    let mut uses: HashMap<String, usize> = OWN_FILES.iter().map(|(name, _)| ((*name).to_owned(), 1)).collect();
    paths.values().for_each(|path| *uses.entry(slug(path).to_lowercase()).or_default() += 1);
    let mut ends: HashMap<PathBuf, usize> = HashMap::new();
    paths.keys().flat_map(|path| ends_of(path)).for_each(|end| *ends.entry(end).or_default() += 1);
    let entry = |(absolute, path): (&PathBuf, &PathBuf)| match slug(path) {
        folder if uses[&folder.to_lowercase()] == 1 => {
            Entry { name: file_name(path), folder, stamp: None, path: path.clone() }
        }
        folder => {
            let hash = blake3::hash(absolute.as_os_str().as_encoded_bytes()).to_hex();
            Entry {
                name: printable(&unstall_ingest::without_home(
                    &ends_of(absolute).find(|end| ends[end] == 1).unwrap_or_else(|| path.clone()).to_string_lossy(),
                )),
                folder: format!("{folder}-{}", &hash[..8]),
                stamp: None,
                path: path.clone(),
            }
        }
    };
    Listing { inputs: paths.iter().map(entry).collect(), ..listing }
}
