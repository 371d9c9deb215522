//! Totals by name, as `nsys stats` gives them.

use rustc_hash::FxHashMap;
use unstall_ingest::{Kind, Trace};

use crate::report::{TableRow, Tables};
use crate::units::{clip, number};

const ROWS: usize = 100;
const NAME_CHARS: usize = 500;

#[derive(Clone, Copy)]
struct Sum {
    count: u64,
    total: i64,
    min: i64,
    max: i64,
    bytes: u64,
}

impl Sum {
    const NOTHING: Self = Self { count: 0, total: 0, min: i64::MAX, max: 0, bytes: 0 };

    fn add(&mut self, other: Self) {
        (self.count, self.total, self.bytes) =
            (self.count + other.count, self.total.saturating_add(other.total), self.bytes.saturating_add(other.bytes));
        (self.min, self.max) = (self.min.min(other.min), self.max.max(other.max));
    }

    fn row(self, name: String) -> TableRow {
        TableRow {
            name,
            count: self.count,
            total_ns: self.total,
            min_ns: self.min,
            max_ns: self.max,
            bytes: self.bytes,
        }
    }
}

fn sums(keys: usize, key: &[u32], start: &[i64], end: &[i64]) -> Vec<Sum> {
    let mut sums = vec![Sum::NOTHING; keys];
    for ((&key, start), end) in key.iter().zip(start).zip(end) {
        sums[key as usize].add(Sum { count: 1, total: end - start, min: end - start, max: end - start, bytes: 0 });
    }
    sums
}

fn table<'a>(named: impl Iterator<Item = (&'a str, Sum)>) -> Vec<TableRow> {
    let mut by_name = FxHashMap::default();
    named.filter(|(_, sum)| sum.count > 0).for_each(|(name, sum)| by_name.entry(name).or_insert(Sum::NOTHING).add(sum));
    let mut sorted: Vec<(&str, Sum)> = by_name.into_iter().collect();
    sorted.sort_unstable_by_key(|&(name, sum)| (-sum.total, name));
    let rest = sorted.split_off(sorted.len().min(ROWS));
    let mut rows: Vec<TableRow> = sorted.into_iter().map(|(name, sum)| sum.row(clip(name, NAME_CHARS))).collect();
    let mut others = Sum::NOTHING;
    rest.iter().for_each(|&(_, sum)| others.add(sum));
    rows.extend((!rest.is_empty()).then(|| others.row(format!("({} others)", number(rest.len() as u64)))));
    rows
}

pub(crate) fn tables(trace: &Trace) -> Tables {
    let (calls, work, ranges) = (&trace.calls, &trace.work, &trace.ranges);
    let (by_call, by_shape) = rayon::join(
        || sums(trace.call_names.len(), &calls.name, &calls.start, &calls.end),
        || sums(trace.shapes.len(), &work.shape, &work.start, &work.end),
    );
    let shapes = |computes: bool| {
        let of_kind = trace
            .shapes
            .iter()
            .zip(&by_shape)
            .filter(move |(shape, _)| matches!(shape.kind, Kind::Kernel | Kind::Graph) == computes);
        table(of_kind.map(|(shape, &sum)| {
            (shape.full_name.as_str(), Sum { bytes: shape.bytes.saturating_mul(sum.count), ..sum })
        }))
    };
    let by_range = sums(trace.range_names.len(), &ranges.name, &ranges.start, &ranges.end);
    Tables {
        kernels: shapes(true),
        calls: table(trace.call_names.iter().map(String::as_str).zip(by_call)),
        copies: shapes(false),
        ranges: table(trace.range_names.iter().map(|name| name.text.as_str()).zip(by_range)),
    }
}
