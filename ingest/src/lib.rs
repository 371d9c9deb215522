//! Reads a profiler's output into a [`Trace`].
//!
//! It reads Nsight Systems exports from 2020 on, PyTorch profiler traces from 2021 on, recordings of `unstall run` and
//! GPU core dumps, at tens of millions of rows. The input is never written to, and nothing is left beside it. This
//! crate does not judge: what is damaged or missing is counted in [`Trace::damage`]. No format's table or field names
//! leave it.

pub mod builder;
mod dump;
mod error;
mod foreign;
mod formats;
mod input;
mod intern;
mod kineto;
pub mod litter;
mod nccl;
mod nsight;
mod options;
mod packed;
mod recording;
mod source;
mod sources;
mod stop;
mod symbols;
pub mod table;
mod text;
mod trace;

use std::path::Path;

pub use dump::is_whole as is_whole_dump;
pub use error::{Cause, Error};
pub use formats::{FORMATS, Format};
pub use input::{is_trace, source_of};
pub use nccl::{Request, Verb};
pub use nsight::export::{
    command_for as export_command, export as export_report, find as find_nsys, is_nsys_report, takes as nsys_takes,
};
pub use options::{Converter, Options, Part, Progress};
pub use packed::declared_size;
pub use recording::{last_progress, pack as pack_recording};
pub use source::Advice;
pub use source::Source;
pub use sources::is_library_file;
pub use stop::{Allocation, Attached, Dump, Ending, Fault, Loss, OpenCall, Pending, Resident, Spot};
pub use text::{printable, shown_path, without_home};
pub use trace::{
    Calls, Capture, Damage, Device, Direction, Frame, Glimpse, Kind, NONE, Overhead, OverheadKind, Process, RangeName,
    Ranges, Samples, Shape, Stream, StreamKind, Targets, Thread, Totals, Trace, Work,
};
pub use unstall_recorder::calls::{Chore, Class};
pub use unstall_recorder::format::Doing;

/// Reads a plain, gzip or zstd trace, whatever its name, or a report that nsys can export.
pub fn open(path: &Path, options: &Options) -> Result<Trace, Error> {
    input::read(path, options)
        .map(builder::TraceBuilder::finish)
        .map_err(|cause| Error { path: path.to_owned(), cause })
}
