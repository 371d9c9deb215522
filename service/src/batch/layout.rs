//! The files of a batch's output folder.

use std::path::Path;

use crate::files::{self, Mark};
use crate::report_files::{FAILURE, MARKS, STAMP};

pub const MANIFEST: &str = "inputs.json";
pub const INDEX: &str = "index.html";
pub const SUMMARY: &str = "summary.csv";
pub const JOB: &str = "job.json";
pub const OWN_FILES: [(&str, Mark); 4] =
    [(MANIFEST, files::VERSIONED), (INDEX, files::PAGE), (SUMMARY, b"trace,rank,status,"), (JOB, b"\"is_ranked\"")];
/// Where the first release kept the cause of a failure.
pub const OLD_FAILURE: &str = "error.txt";

/// Whether unstall gives files this name.
pub fn is_own(name: &str) -> bool {
    let is_listed = OWN_FILES.iter().chain(&MARKS).any(|(own, _)| *own == name);
    is_listed || [STAMP, FAILURE].contains(&name) || name.starts_with(files::PARTIAL) || name.ends_with(".truth.json")
}

/// Creates the folder, and checks that the index would replace nothing else.
pub fn claim(out: &Path) -> anyhow::Result<()> {
    files::create_folder(out)?;
    OWN_FILES.iter().try_for_each(|(name, mark)| files::claim(&out.join(name), mark))
}
