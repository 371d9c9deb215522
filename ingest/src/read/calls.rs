//! CUDA runtime and driver calls.

use std::cmp::Reverse;

use super::{Reader, stacks};
use crate::db::{Row, Select};
use crate::intern::{Interner, Memo};
use crate::trace::{Call, CallRows};
use crate::{Calls, Damage, NONE};

pub(super) const RUNTIME: Select = Select::core(
    "CUPTI_ACTIVITY_KIND_RUNTIME",
    &["start", "end", "globalTid", "nameId", "correlationId", "returnValue", "callchainId"],
);

#[derive(Default)]
struct Chunk {
    rows: CallRows,
    threads: Memo<i64>,
    names: Memo<Option<i64>>,
    damaged: u64,
}

pub(super) fn read(reader: &Reader, filter: &str) -> (Calls, Vec<String>) {
    let names = Interner::default();
    let each = |chunk: &mut Chunk, row: Row| {
        let Some(((start, end), thread)) = reader.clock.span(row.int(0), row.int(1)).zip(row.int(2)) else {
            chunk.damaged += 1;
            return;
        };
        chunk.rows.push(Call {
            start,
            end,
            thread: chunk.threads.get(thread, |thread| reader.ids.threads.index(thread)),
            name: chunk.names.get(row.int(3), |id| names.index(without_versions(&reader.strings.name(id)))),
            correlation: row.small(4),
            status: row.small(5),
            stack: row.int(6).and_then(|id| id.try_into().ok()).unwrap_or(NONE),
        });
    };
    let mut rows = CallRows::default();
    if filter == "1" {
        rows.reserve(reader.db.estimate_rows(RUNTIME.table) as usize);
    }
    reader.scan(RUNTIME, filter, each, |chunk| {
        rows.append(chunk.rows);
        reader.db.count_damage(Damage::Calls, chunk.damaged);
    });
    rows.sort_by(|rows, row| (rows.start[row], Reverse(rows.end[row]), rows.correlation[row]));
    fold_twins(&mut rows, reader.ids.threads.keys().len());
    stacks::resolve(reader, "CUDA_CALLCHAINS", &mut rows.stack);
    (rows.freeze(), names.keys())
}

/// `cuMemcpy_v2_v11030` is `cuMemcpy`, and `cudaMemcpy_ptds_v7000` is `cudaMemcpy_ptds`.
fn without_versions(name: &str) -> String {
    let is_version = |part: &str| part.strip_prefix('v').is_some_and(|number| number.parse::<u32>().is_ok());
    name.split('_').filter(|part| !is_version(part)).collect::<Vec<_>>().join("_")
}

/// With backtraces on, a call has a second row that holds its stack, and a runtime call can enclose a driver
/// call of the same correlation id. Either pair is one call: the outer name, and the stack that there is.
fn fold_twins(rows: &mut CallRows, threads: usize) {
    let mut last = vec![NONE; threads];
    let mut kept = Vec::with_capacity(rows.len());
    for row in 0..rows.len() {
        let call = rows.row(row);
        let outer = last[call.thread as usize] as usize;
        if outer == NONE as usize
            || call.correlation == 0
            || rows.correlation[outer] != call.correlation
            || call.start > rows.end[outer]
        {
            last[call.thread as usize] = row as u32;
            kept.push(row as u32);
            continue;
        }
        if rows.name[outer] == call.name {
            // The row with the stack also spans the time that taking it took, and returns nothing.
            rows.status[outer] = rows.status[outer].max(call.status);
            rows.end[outer] = rows.end[outer].min(call.end);
        }
        rows.stack[outer] = rows.stack[outer].min(call.stack);
    }
    if kept.len() < rows.len() {
        rows.select(&kept);
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn version_suffixes_go_and_stream_suffixes_stay() {
        assert_eq!(super::without_versions("cuMemcpyHtoD_v2_v11030"), "cuMemcpyHtoD");
        assert_eq!(super::without_versions("cudaMemcpy_ptds_v7000"), "cudaMemcpy_ptds");
    }
}
