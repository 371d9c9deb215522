//! Reads the SQLite export of Nsight Systems: one module for each group of its tables.

mod advice;
mod batch;
mod calls;
mod capture;
mod db;
mod devices;
pub(crate) mod export;
mod ids;
mod nvtx;
mod overheads;
mod owners;
mod part;
mod reader;
mod stacks;
mod strings;
mod targets;
mod work;

use std::path::Path;

use crate::builder::{Bounds, TraceBuilder};
use crate::formats::{self, Format};
use crate::{Cause, Options, Source};
use db::{Db, Select};
use part::Slice;
use reader::Reader;

pub(crate) const FORMAT: Format = Format {
    source: Source::Nsight,
    suffixes: &[".sqlite", ".sqlite3"],
    raw_suffixes: &[".nsys-rep", ".qdrep"],
    recognises: |head| head.starts_with(b"SQLite format 3\0"),
    advice: advice::ADVICE,
    reader: formats::Reader::File(read),
};

/// The tables that hold nearly all of an export's rows.
const LARGE: [Select; 8] = [
    calls::RUNTIME,
    work::KERNELS,
    work::COPIES,
    work::MEMSETS,
    work::GRAPHS,
    targets::SYNCS,
    targets::EVENTS,
    nvtx::EVENTS,
];

fn check_is_export(db: &Db) -> Result<(), Cause> {
    if let Some(cause) = db.table_names().find_map(crate::foreign::by_table) {
        return Err(cause);
    }
    if !db.has(strings::TABLE.table) && !db.has(calls::RUNTIME.table) && !db.has(work::KERNELS.table) {
        return Err(Cause::OtherDatabase);
    }
    if db.table_names().all(|name| ["StringIds", "ANALYSIS_FILE", "ProcessStreams"].contains(&name)) {
        return Err(Cause::FailedExport);
    }
    Ok(())
}

fn read(path: &Path, options: &Options) -> Result<TraceBuilder, Cause> {
    let db = &Db::open(path)?;
    check_is_export(db)?;
    let (capture, clock) = capture::read(db);
    let rows = LARGE.iter().map(|select| db.estimate_rows(select.table)).sum();
    let wants_part = part::worthwhile(rows, options)?;
    let strings = strings::Strings::read(db);
    let reader = Reader { db, clock, strings, ids: Default::default(), stacks: Default::default(), options, rows };
    let mut trace = TraceBuilder { source: Source::Nsight, capture, ..TraceBuilder::default() };
    let diagnostics = capture::diagnostics(db, &mut trace.capture);
    let has_unfinished = diagnostics.values().any(|process| process.unfinished > 0);
    let part = if wants_part { Slice::choose(&reader, &LARGE, has_unfinished)? } else { None };
    let filter = |of_part: &dyn Fn(&Slice) -> String| part.as_ref().map_or(db::ALL.to_owned(), of_part);

    let timed = filter(&Slice::by_time);
    let issued = if part.is_some() {
        (trace.calls, trace.call_names) = calls::read(&reader, &timed);
        let issued = filter(&|part| part.by_call(&trace.calls));
        (trace.work, trace.shapes) = work::read(&reader, &format!("{timed} OR {issued}"));
        issued
    } else {
        // Side by side, each fills the time in which the other joins its chunks.
        ((trace.calls, trace.call_names), (trace.work, trace.shapes)) =
            rayon::join(|| calls::read(&reader, db::ALL), || work::read(&reader, db::ALL));
        db::ALL.to_owned()
    };
    let ranges = || nvtx::read(&reader, &filter(&Slice::overlapping), &mut trace);
    trace.targets = rayon::join(|| targets::read(&reader, &timed, &issued), ranges).0;
    trace.samples = stacks::samples(&reader, &trace.calls, Bounds::of(trace.capture.end));
    trace.overheads = overheads::read(&reader);
    trace.totals = part.as_ref().map(|_| work::totals(db));
    trace.capture.part = part.as_ref().map(Slice::span);
    (trace.streams, trace.devices) = devices::read(&reader);
    trace.threads = owners::threads(&reader);
    trace.processes = owners::processes(&reader, &diagnostics);
    trace.stacks = reader.stacks.keys();
    trace.damage = db.damage();
    Ok(trace)
}
