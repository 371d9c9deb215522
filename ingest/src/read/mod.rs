//! One module for each group of Nsight's tables, and the order in which they are read.

mod calls;
mod capture;
mod devices;
mod ids;
mod nvtx;
mod overheads;
mod part;
mod stacks;
mod strings;
mod targets;
mod work;

use crate::db::{Db, Row, Select};
use crate::{Cause, Options, Trace};

/// What all readers share.
struct Reader<'a> {
    db: &'a Db,
    clock: capture::Clock,
    strings: strings::Strings<'a>,
    ids: ids::Ids,
    stacks: stacks::Stacks,
    options: &'a Options,
    rows: u64,
}

impl Reader<'_> {
    /// [`Db::scan`], with progress reported.
    fn scan<C: Default + Send>(
        &self,
        select: Select,
        filter: &str,
        each: impl Fn(&mut C, Row) + Sync,
        mut done: impl FnMut(C),
    ) {
        self.db.scan(select, filter, each, |chunk, read| {
            done(chunk);
            if let Some(progress) = &self.options.progress {
                progress(read, self.rows);
            }
        });
    }
}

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

pub(crate) fn trace(db: &Db, options: &Options) -> Result<Trace, Cause> {
    if !db.has(strings::TABLE.table) && !db.has(calls::RUNTIME.table) && !db.has(work::KERNELS.table) {
        return Err(Cause::OtherDatabase);
    }
    if db.table_names().all(|name| ["StringIds", "ANALYSIS_FILE", "ProcessStreams"].contains(&name)) {
        return Err(Cause::FailedExport);
    }
    let (mut capture, clock) = capture::read(db);
    let rows = LARGE.iter().map(|select| db.estimate_rows(select.table)).sum();
    let wants_part = part::worthwhile(rows, options)?;
    let strings = strings::Strings::read(db);
    let reader =
        Reader { db, clock, strings, ids: ids::Ids::default(), stacks: stacks::Stacks::default(), options, rows };
    let diagnostics = capture::diagnostics(db, &mut capture);
    let part =
        if wants_part { part::Slice::choose(&reader, diagnostics.values().any(|d| d.unfinished > 0))? } else { None };
    let timed = part.as_ref().map_or("1".to_owned(), part::Slice::by_time);

    let (calls, call_names) = calls::read(&reader, &timed);
    let issued = part.as_ref().map_or("1".to_owned(), |part| part.by_call(&calls));
    let (work, shapes, mut totals) = work::read(&reader, &format!("{timed} OR {issued}"));
    let targets = targets::read(&reader, &timed, &issued);
    let last = calls.end.iter().chain(work.end.iter()).copied().max();
    capture.end = capture.end.max(last.unwrap_or(0));
    let nvtx = nvtx::read(&reader, &part.as_ref().map_or("1".to_owned(), part::Slice::overlapping), capture.end);
    let samples = stacks::samples(&reader, &calls);
    let overheads = overheads::read(&reader);
    if let Some(part) = part {
        totals = work::totals(db);
        capture.part = Some(part.span());
    }
    let (streams, devices) = devices::read(&reader);
    let (processes, threads) = reader.ids.describe(&reader, &diagnostics);
    Ok(Trace {
        calls,
        work,
        targets,
        ranges: nvtx.ranges,
        python: nvtx.python,
        samples,
        overheads,
        call_names,
        range_names: nvtx.names,
        shapes,
        stacks: reader.stacks.keys(),
        processes,
        threads,
        streams,
        devices,
        capture,
        totals,
        damage: db.damage(),
    })
}

pub(crate) fn bare(db: &Db) -> u64 {
    let mut rows = 0;
    for select in LARGE {
        let fetch = |count: &mut u64, row: Row| {
            (0..select.columns.len()).for_each(|column| _ = std::hint::black_box(row.int(column)));
            *count += 1;
        };
        db.scan(select, "1", fetch, |count, _| rows += count);
    }
    rows
}
