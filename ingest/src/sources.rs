//! Source files: which are a library's, and the text of their lines.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

/// Parts of the paths of Python's packages, of generated code, and of the compilers' own headers.
const LIBRARY_FILES: [&str; 16] = [
    "site-packages",
    "dist-packages",
    "/lib/python",
    "/libpython",
    "/bin/python",
    "<frozen",
    "<built-in",
    "<eval_with_key",
    "/torchinductor_",
    "/usr/include/",
    "/include/c++/",
    "/usr/local/cuda",
    "-linux/include/",
    "/tmpxft_",
    "/sysdeps/",
    "/csu/",
];
/// A file from someone else can name any path, so only what looks like source is opened.
const EXTENSIONS: [&str; 15] =
    ["py", "cu", "cuh", "c", "cc", "cpp", "cxx", "h", "hh", "hpp", "hxx", "inl", "f90", "cuf", "rs"];
const LARGEST_FILE: u64 = 16 << 20;
const LONGEST_LINE: usize = 200;

pub fn is_library_file(path: &str) -> bool {
    // torch.compile names its files by a hash, wherever its cache is.
    let stem = path.strip_suffix(".py").and_then(|path| path.rsplit('/').next()).unwrap_or_default();
    let is_hash = stem.len() == 52 && stem.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit());
    is_hash || LIBRARY_FILES.iter().any(|part| path.contains(part))
}

fn content(path: &Path) -> Option<String> {
    let extension = path.extension()?.to_ascii_lowercase();
    (EXTENSIONS.iter().any(|known| extension == *known) && path.is_file()).then_some(())?;
    let mut bytes = Vec::new();
    File::open(path).ok()?.take(LARGEST_FILE).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// The text of those of these lines, each a file and a number, whose file is at hand.
pub(crate) fn read<'a>(lines: impl Iterator<Item = (&'a str, u32)>) -> BTreeMap<(String, u32), String> {
    let mut wanted: Vec<(&str, u32)> = lines.collect();
    wanted.sort_unstable();
    let mut texts = BTreeMap::new();
    for same_file in wanted.chunk_by(|a, b| a.0 == b.0) {
        let Some(content) = content(same_file[0].0.as_ref()) else { continue };
        let lines: Vec<&str> = content.trim_start_matches('\u{feff}').lines().collect();
        for &(file, number) in same_file {
            let text =
                lines.get((number as usize).wrapping_sub(1)).map(|line| line.trim()).filter(|line| !line.is_empty());
            texts.extend(text.map(|text| ((file.to_owned(), number), text.chars().take(LONGEST_LINE).collect())));
        }
    }
    texts
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_source_files_are_read() {
        let folder = tempfile::tempdir().unwrap();
        let paths = ["train.py", "secrets.txt"].map(|name| folder.path().join(name).to_str().unwrap().to_owned());
        paths
            .iter()
            .for_each(|path| std::fs::write(path, b"\xef\xbb\xbfimport os\r\n    loss.item()  # \xe9\r\n").unwrap());
        let texts = super::read(paths.iter().flat_map(|path| [0, 1, 2, 3].map(|line| (path.as_str(), line))));
        assert_eq!(texts.into_values().collect::<Vec<_>>(), ["import os", "loss.item()  # \u{fffd}"]);
    }
}
