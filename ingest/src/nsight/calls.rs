//! CUDA runtime and driver calls.

use super::db::{ALL, Row, Select};
use super::reader::Reader;
use super::stacks;
use crate::NONE;
use crate::intern::{Interner, Memo};
use crate::trace::{Call, CallRows};

pub(super) const RUNTIME: Select = Select::core(
    "CUPTI_ACTIVITY_KIND_RUNTIME",
    &["start", "end", "globalTid", "nameId", "correlationId", "returnValue", "callchainId"],
);
const STACKS: &str = "CUDA_CALLCHAINS";

#[derive(Default)]
struct Chunk {
    rows: CallRows,
    threads: Memo<i64>,
    names: Memo<Option<i64>>,
}

pub(super) fn read(reader: &Reader, filter: &str) -> (CallRows, Vec<String>) {
    let names = Interner::default();
    let each = |chunk: &mut Chunk, row: Row| {
        let (start, end) = reader.clock.span(row.int(0), row.int(1));
        let thread = row.int(2).map(|global| chunk.threads.get(global, |global| reader.ids.threads.index(global)));
        chunk.rows.push(Call {
            start,
            end,
            thread: thread.unwrap_or(NONE),
            name: chunk.names.get(row.int(3), |id| {
                names.index(without_versions(&reader.strings.name_or(id, crate::Damage::CallNames)))
            }),
            correlation: row.small(4),
            status: row.small(5),
            stack: row.int(6).and_then(|id| id.try_into().ok()).unwrap_or(NONE),
        });
    };
    let mut rows = CallRows::default();
    if filter == ALL {
        rows.reserve(reader.db.estimate_rows(RUNTIME.table) as usize);
    }
    // The last column only points into the table of stacks.
    let columns = &RUNTIME.columns[..RUNTIME.columns.len() - usize::from(!reader.db.has(STACKS))];
    reader.scan(Select { columns, ..RUNTIME }.numeric(), filter, each, |chunk| rows.append(chunk.rows));
    if reader.db.has(STACKS) {
        stacks::resolve(reader, STACKS, &mut rows.stack);
    }
    (rows, names.keys())
}

/// `cuMemcpy_v2_v11030` is `cuMemcpy`, and `cudaMemcpy_ptds_v7000` is `cudaMemcpy_ptds`.
fn without_versions(name: &str) -> String {
    let is_version = |part: &str| part.strip_prefix('v').is_some_and(|number| number.parse::<u32>().is_ok());
    name.split('_').filter(|part| !is_version(part)).collect::<Vec<_>>().join("_")
}

#[cfg(test)]
mod tests {
    #[test]
    fn version_suffixes_go_and_stream_suffixes_stay() {
        assert_eq!(super::without_versions("cuMemcpyHtoD_v2_v11030"), "cuMemcpyHtoD");
        assert_eq!(super::without_versions("cudaMemcpy_ptds_v7000"), "cudaMemcpy_ptds");
    }
}
