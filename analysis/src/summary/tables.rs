//! Totals by name, as `nsys stats` gives them.

use rustc_hash::FxHashMap;
use unstall_ingest::{Kind, Trace};

use crate::base::{Span, clip, number, split_first};
use crate::libraries::tell_apart;
use crate::report::{TableRow, Tables};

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

    fn of(length: i64) -> Self {
        Self { count: 1, total: length, min: length, max: length, bytes: 0 }
    }

    fn add(&mut self, other: Self) {
        (self.count, self.total, self.bytes) =
            (self.count + other.count, self.total.saturating_add(other.total), self.bytes.saturating_add(other.bytes));
        (self.min, self.max) = (self.min.min(other.min), self.max.max(other.max));
    }

    fn row(self, name: String) -> TableRow {
        TableRow {
            name,
            label: None,
            count: self.count,
            total_ns: self.total,
            min_ns: self.min,
            max_ns: self.max,
            bytes: self.bytes,
        }
    }
}

/// Of the rows that start in a span. They are sorted by their starts.
fn sums(keys: usize, key: &[u32], start: &[i64], end: &[i64], span: Span) -> Vec<Sum> {
    let mut sums = vec![Sum::NOTHING; keys];
    let first_from = |time: i64| start.partition_point(|&start| start < time);
    for row in first_from(span.start)..first_from(span.end) {
        sums[key[row] as usize].add(Sum::of(end[row] - start[row]));
    }
    sums
}

/// Each name's ranges, cut to a span, and the time inside any range, added up over the threads.
fn range_sums(trace: &Trace, span: Span) -> (Vec<Sum>, i64) {
    let (ranges, mut sums) = (&trace.ranges, vec![Sum::NOTHING; trace.range_names.len()]);
    let (mut reached, mut covered) = (vec![i64::MIN; trace.threads.len()], 0i64);
    for row in 0..ranges.len() {
        let Span { start, end } = Span::new(ranges.start[row], ranges.end[row]).clip(span);
        if start <= end {
            sums[ranges.name[row] as usize].add(Sum::of(end - start));
            let reached = &mut reached[ranges.thread[row] as usize];
            covered = covered.saturating_add((end - start.max(*reached)).max(0));
            *reached = end.max(*reached);
        }
    }
    (sums, covered)
}

fn table<'a>(named: impl Iterator<Item = (&'a str, Sum)>) -> Vec<TableRow> {
    let mut by_name = FxHashMap::default();
    named.filter(|(_, sum)| sum.count > 0).for_each(|(name, sum)| by_name.entry(name).or_insert(Sum::NOTHING).add(sum));
    let mut all: Vec<(&str, Sum)> = by_name.into_iter().collect();
    let (largest, rest) = split_first(&mut all, ROWS, |&(name, sum)| (-sum.total, name));
    let mut rows: Vec<TableRow> = largest.iter().map(|&(name, sum)| sum.row(clip(name, NAME_CHARS))).collect();
    let mut others = Sum::NOTHING;
    rest.iter().for_each(|&(_, sum)| others.add(sum));
    rows.extend((!rest.is_empty()).then(|| others.row(format!("({} others)", number(rest.len() as u64)))));
    rows
}

pub(crate) fn tables(trace: &Trace, span: Span) -> Tables {
    let (calls, work) = (&trace.calls, &trace.work);
    let (by_call, by_shape) = rayon::join(
        || sums(trace.call_names.len(), &calls.name, &calls.start, &calls.end, span),
        || sums(trace.shapes.len(), &work.shape, &work.start, &work.end, span),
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
    let (by_range, in_ranges_ns) = range_sums(trace, span);
    let mut kernels = shapes(true);
    let mut unlabelled: FxHashMap<String, &mut Option<String>> =
        kernels.iter_mut().map(|row| (row.name.clone(), &mut row.label)).collect();
    for shape in &trace.shapes {
        if let Some(label) = unlabelled.remove(&clip(&shape.full_name, NAME_CHARS)) {
            *label = Some(clip(&tell_apart(shape.clone()).name, NAME_CHARS));
        }
    }
    Tables {
        kernels,
        calls: table(trace.call_names.iter().map(String::as_str).zip(by_call)),
        copies: shapes(false),
        ranges: table(trace.range_names.iter().map(|name| name.text.as_str()).zip(by_range)),
        in_ranges_ns,
    }
}
