//! The files of a batch's output folder.

pub const MANIFEST: &str = "inputs.json";
pub const INDEX: &str = "index.html";
pub const SUMMARY: &str = "summary.csv";
pub const JOB: &str = "job.json";
pub const OWN_FILES: [&str; 4] = [MANIFEST, INDEX, SUMMARY, JOB];
/// In a trace's folder: what its report was made from, or why there is none.
pub const STAMP: &str = ".stamp";
pub const FAILURE: &str = "error.txt";
