//! How a trace is to be read.

use std::path::PathBuf;

/// About what a whole analysis needs of a large trace. docs/performance.md has the range.
pub(crate) const BYTES_PER_ROW: u64 = 120;

/// The part of an export to read. Only large exports are cut down; small ones are read whole.
#[derive(Clone, Debug, Default)]
pub enum Part {
    #[default]
    All,
    /// Nanoseconds from the capture's start.
    Between(Option<i64>, Option<i64>),
    /// The span of the NVTX ranges with this name.
    Range(String),
}

/// What to do with a `.nsys-rep` or `.qdrep` file.
#[derive(Clone, Debug, Default)]
pub enum Converter {
    /// Export it with the `nsys` on PATH, if there is one.
    #[default]
    OnPath,
    Given(PathBuf),
    /// Refuse it, and say how to export it.
    Never,
}

/// Told the number of rows read so far and the number to read.
pub type Progress = Box<dyn Fn(u64, u64) + Send + Sync>;

/// How to read an export.
#[derive(Default)]
pub struct Options {
    pub converter: Converter,
    pub part: Part,
    /// Refuse an export whose analysis would need more bytes of memory than this.
    pub max_memory: Option<u64>,
    /// Refuse a compressed file that unpacks to more bytes than this.
    pub max_unpacked: Option<u64>,
    pub progress: Option<Progress>,
    /// Read the source lines that a core dump names from this machine's files. Never set it for an upload.
    pub read_sources: bool,
}
