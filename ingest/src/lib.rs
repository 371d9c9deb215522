//! Reads an Nsight Systems SQLite export into a [`Trace`].
//!
//! Any exporter from 2020 on is read, at tens of millions of rows. The input is never written to, and
//! nothing is left beside it. This crate does not judge: what is damaged or missing is counted in
//! [`Trace::damage`]. Nsight's table and column names do not leave it.

mod db;
mod error;
mod intern;
mod nsys;
mod read;
mod source;
#[doc(hidden)]
pub mod table;
mod trace;

use std::path::{Path, PathBuf};

#[doc(hidden)]
pub use db::printable;
pub use error::{Cause, Error};
#[doc(hidden)]
pub use nsys::{command_for as export_command, export as export_report, find as find_nsys};
#[doc(hidden)]
pub use source::{declared_size, is_nsys_report};
pub use trace::*;

/// The part of an export to read. Only large exports are cut down; small ones are read whole.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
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
#[non_exhaustive]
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
#[non_exhaustive]
pub struct Options {
    pub converter: Converter,
    pub part: Part,
    /// Refuse an export whose analysis would need more bytes of memory than this.
    pub max_memory: Option<u64>,
    /// Refuse a compressed file that unpacks to more bytes than this.
    pub max_unpacked: Option<u64>,
    pub progress: Option<Progress>,
}

/// Reads a plain, gzip or zstd export, whatever its name, or a report that nsys can export.
pub fn open(path: &Path, options: &Options) -> Result<Trace, Error> {
    source::prepare(path, options)
        .and_then(|source| read::trace(&db::Db::open(source.path())?, options))
        .map_err(|cause| Error { path: path.to_owned(), cause })
}

/// Fetches the large tables' columns that [`open`] uses and keeps nothing: the floor for benchmarks.
#[doc(hidden)]
pub fn bare_read(path: &Path) -> Result<u64, Cause> {
    Ok(read::bare(&db::Db::open(path)?))
}
