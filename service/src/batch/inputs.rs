//! Which files a batch covers, and where each one's report goes.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use unstall_ingest::{FORMATS, is_trace, printable};
use walkdir::WalkDir;

use super::layout::OWN_FILES;
use crate::load::file_name;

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
    FORMATS.iter().find_map(|format| {
        let export = strip(name, format.suffixes).map(|stem| (stem.to_owned(), true));
        export.or_else(|| strip(name, format.raw_suffixes).map(|stem| (stem.to_owned(), false)))
    })
}

/// A folder's traces, in order. A report is passed over where its export lies beside it.
fn traces_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let is_visible =
        |entry: &walkdir::DirEntry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".");
    let mut found = Vec::new();
    for entry in WalkDir::new(folder).sort_by_file_name().into_iter().filter_entry(is_visible) {
        let path = entry?.into_path();
        if !path.is_dir() && (stem(&path).is_some() || path.is_file() && is_trace(&path)) {
            found.push(path);
        }
    }
    let key = |path: &Path| stem(path).map(|(stem, is_export)| (path.with_file_name(stem), is_export));
    let exports: std::collections::HashSet<_> = found.iter().filter_map(|path| key(path)).collect();
    found.retain(|path| key(path).is_none_or(|(stem, is_export)| is_export || !exports.contains(&(stem, true))));
    if found.is_empty() {
        bail!(
            "{}: no traces in this folder (.sqlite or .pt.trace.json, plain or packed, .nsys-rep or .qdrep)",
            folder.display()
        );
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
        let name = stem(path).map_or_else(|| file_name(path), |(stem, _)| stem);
        let safe: String =
            name.chars().take(60).map(|c| if c.is_alphanumeric() || "-_.".contains(c) { c } else { '_' }).collect();
        Some(safe.trim_matches('.').to_owned()).filter(|safe| !safe.is_empty()).unwrap_or_else(|| "trace".to_owned())
    };
    // The batch's own files count as taken, and some file systems ignore case.
    let mut uses: HashMap<String, usize> = OWN_FILES.iter().map(|name| ((*name).to_owned(), 1)).collect();
    paths.values().for_each(|path| *uses.entry(slug(path).to_lowercase()).or_default() += 1);
    let entry = |(absolute, path): (PathBuf, PathBuf)| match slug(&path) {
        folder if uses[&folder.to_lowercase()] == 1 => Entry { name: file_name(&path), folder, path },
        folder => {
            let hash = blake3::hash(absolute.as_os_str().as_encoded_bytes()).to_hex();
            Entry { name: printable(&path.to_string_lossy()), folder: format!("{folder}-{}", &hash[..8]), path }
        }
    };
    (paths.into_iter().map(entry).collect(), errors)
}
