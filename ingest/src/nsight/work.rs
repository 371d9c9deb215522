//! Kernels, copies, memsets and graphs, as one table.

use rayon::prelude::*;

use super::db::{ALL, Db, Row, Select};
use super::ids::{StreamKey, process_key};
use super::reader::Reader;
use crate::intern::{Interner, Memo, ShortMemo};
use crate::trace::{Op, WorkRows};
use crate::{Direction, Kind, Shape, Totals};

/// Every table of work begins with the same seven columns.
macro_rules! work_table {
    ($table:literal $(, $column:literal)*) => {
        Select::core($table, &["start", "end", "globalPid", "deviceId", "contextId", "streamId", "correlationId" $(, $column)*])
    };
}

pub(super) const KERNELS: Select = work_table!(
    "CUPTI_ACTIVITY_KIND_KERNEL",
    "shortName",
    "demangledName",
    "gridX",
    "gridY",
    "gridZ",
    "blockX",
    "blockY",
    "blockZ",
    "registersPerThread",
    "staticSharedMemory",
    "dynamicSharedMemory",
    "launchType"
);
pub(super) const COPIES: Select = work_table!("CUPTI_ACTIVITY_KIND_MEMCPY", "bytes", "copyKind", "srcKind", "dstKind");
pub(super) const MEMSETS: Select = work_table!("CUPTI_ACTIVITY_KIND_MEMSET", "bytes");
pub(super) const GRAPHS: Select = work_table!("CUPTI_ACTIVITY_KIND_GRAPH_TRACE", "graphId");

const PAGEABLE: Option<i64> = Some(0);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key {
    Kernel {
        name: Option<i64>,
        full_name: Option<i64>,
        blocks: u64,
        threads: u32,
        registers: u32,
        shared: u32,
        cooperative: bool,
    },
    Copy {
        bytes: u64,
        direction: Direction,
        pageable: bool,
    },
    Memset {
        bytes: u64,
    },
    Graph {
        id: u32,
    },
}

fn kernel(row: &Row) -> Key {
    let product = |first: usize| {
        (first..first + 3).fold(1u64, |product, column| product.saturating_mul(row.small(column).into()))
    };
    Key::Kernel {
        name: row.int(7),
        full_name: row.int(8),
        blocks: product(9),
        threads: product(12).try_into().unwrap_or(u32::MAX),
        registers: row.small(15),
        shared: row.small(16).saturating_add(row.small(17)),
        cooperative: matches!(row.small(18), 2 | 3),
    }
}

fn bytes(row: &Row) -> u64 {
    row.int(7).and_then(|bytes| bytes.try_into().ok()).unwrap_or(0)
}

fn copy(row: &Row) -> Key {
    let (direction, pageable) = match row.small(8) {
        1 | 3 => (Direction::Upload, row.int(9) == PAGEABLE),
        2 | 4 => (Direction::Download, row.int(10) == PAGEABLE),
        9 => (Direction::Host, false),
        10 => (Direction::Peer, false),
        11..=13 => (Direction::Migration, false),
        _ => (Direction::Device, false),
    };
    Key::Copy { bytes: bytes(row), direction, pageable }
}

fn shape(reader: &Reader, key: Key) -> Shape {
    match key {
        Key::Kernel { name, full_name, blocks, threads, registers, shared, cooperative } => Shape {
            name: reader.strings.name(name.or(full_name)),
            full_name: reader.strings.name(full_name.or(name)),
            blocks,
            threads,
            registers,
            shared_bytes: shared,
            cooperative,
            ..Shape::default()
        },
        Key::Copy { bytes, direction, pageable } => Shape::copy(direction, bytes, pageable),
        Key::Memset { bytes } => Shape::memset(bytes),
        Key::Graph { id } => Shape::named(Kind::Graph, &format!("graph {id}")),
    }
}

#[derive(Default)]
struct Chunk {
    rows: WorkRows,
    streams: Memo<StreamKey>,
    shapes: ShortMemo<Key>,
}

pub(super) fn read(reader: &Reader, filter: &str) -> (WorkRows, Vec<Shape>) {
    let (shapes, mut rows) = (Interner::default(), WorkRows::default());
    if filter == ALL {
        rows.reserve(
            [KERNELS, COPIES, MEMSETS, GRAPHS].iter().map(|each| reader.db.estimate_rows(each.table) as usize).sum(),
        );
    }
    let mut table = |select: Select, key: fn(&Row) -> Key| {
        let each = |chunk: &mut Chunk, row: Row| {
            let (start, end) = reader.clock.span(row.int(0), row.int(1));
            let process = process_key(row.int(2).unwrap_or(0));
            let stream = StreamKey { process, device: row.small(3), context: row.small(4), id: row.small(5) };
            chunk.rows.push(Op {
                start,
                end,
                stream: chunk.streams.get(stream, |stream| reader.ids.streams.index(stream)),
                correlation: row.small(6),
                shape: chunk.shapes.get(key(&row), |key| shapes.index(key)),
            });
        };
        reader.scan(select.numeric(), filter, each, |chunk| rows.append(chunk.rows));
    };
    table(KERNELS, kernel);
    table(COPIES, copy);
    table(MEMSETS, |row| Key::Memset { bytes: bytes(row) });
    table(GRAPHS, |row| Key::Graph { id: row.small(7) });
    (rows, shapes.keys().into_par_iter().map(|key| shape(reader, key)).collect())
}

/// The totals of an export of which only a part is read.
pub(super) fn totals(db: &Db) -> Totals {
    let [kernels, kernel_ns] =
        db.values(&format!("SELECT count(*), sum(max([end] - start, 0)) FROM {}", KERNELS.table));
    let [copies] = db.values(&format!("SELECT count(*) FROM {}", COPIES.table));
    Totals {
        kernels: kernels.unwrap_or(0) as u64,
        kernel_ns: kernel_ns.unwrap_or(0),
        copies: copies.unwrap_or(0) as u64,
    }
}
