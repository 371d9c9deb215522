//! The memory limit, and reading only a window's share of a large export.

use super::db::Select;
use super::reader::Reader;
use super::{calls, nvtx};
use crate::options::BYTES_PER_ROW;
use crate::trace::CallRows;
use crate::{Cause, Options, Part};

/// Below this, cutting an export down saves nothing that a user would notice.
const LARGE_ROWS: u64 = 500_000;
/// Read on either side of the window, so that its first calls have their history.
const MARGIN_NS: i64 = 10_000_000;
/// The last calls of a capture with unfinished work are read whatever the window, to find a hang.
const TAIL_CALLS: u32 = 20_000;

fn check(rows: u64, options: &Options) -> Result<(), Cause> {
    let needs = rows.saturating_mul(BYTES_PER_ROW);
    options
        .max_memory
        .filter(|&limit| needs > limit)
        .map_or(Ok(()), |limit| Err(Cause::TooLarge { rows, needs, limit }))
}

/// Whether to read only a part. An export that is too large and has no window is refused.
pub(super) fn worthwhile(rows: u64, options: &Options) -> Result<bool, Cause> {
    match options.part {
        Part::All => check(rows, options).map(|()| false),
        _ => Ok(rows >= LARGE_ROWS || check(rows, options).is_err()),
    }
}

/// The rows to read. Times are the export's own.
pub(super) struct Slice {
    from: i64,
    to: i64,
    tail: i64,
    shift: i64,
}

impl Slice {
    /// None if the window's range does not exist, which the analysis then reports.
    pub(super) fn choose(reader: &Reader, large: &[Select], with_tail: bool) -> Result<Option<Self>, Cause> {
        let shift = reader.clock.shift;
        let raw = |time: Option<i64>, default: i64| time.map_or(default, |time| time.saturating_add(shift));
        let span = match &reader.options.part {
            Part::Between(from, to) => Some((raw(*from, i64::MIN), raw(*to, i64::MAX))),
            Part::Range(name) => range_span(reader, name),
            Part::All => None,
        };
        let Some((from, to)) = span else { return check(reader.rows, reader.options).map(|()| None) };
        let last_calls = format!(
            "SELECT min(start) FROM (SELECT start FROM {} ORDER BY start DESC LIMIT {TAIL_CALLS})",
            calls::RUNTIME.table
        );
        let [tail] = if with_tail { reader.db.values(&last_calls) } else { [None] };
        let slice = Self {
            from: from.saturating_sub(MARGIN_NS),
            to: to.saturating_add(MARGIN_NS),
            tail: tail.unwrap_or(i64::MAX),
            shift,
        };
        if check(reader.rows, reader.options).is_err() {
            let count = |select: &Select| {
                reader.db.values::<1>(&format!("SELECT count(*) FROM {} WHERE {}", select.table, slice.by_time()))[0]
            };
            check(large.iter().filter_map(count).sum::<i64>() as u64, reader.options)?;
        }
        Ok(Some(slice))
    }

    pub(super) fn span(&self) -> (i64, i64) {
        (self.from.saturating_sub(self.shift), self.to.saturating_sub(self.shift))
    }

    pub(super) fn by_time(&self) -> String {
        format!("(start <= {} AND [end] >= {} OR [end] >= {})", self.to, self.from, self.tail)
    }

    /// As [`Self::by_time`], for rows that may have no end.
    pub(super) fn overlapping(&self) -> String {
        format!("({} OR [end] IS NULL)", self.by_time())
    }

    /// The rows that belong to the calls that were read, whenever their work ran.
    pub(super) fn by_call(&self, calls: &CallRows) -> String {
        let between = |is_tail: bool| {
            let ids = || {
                let own = calls.rows().filter(|call| (call.start > self.span().1) == is_tail);
                own.map(|call| call.correlation).filter(|&id| id != 0)
            };
            let bounds = ids().min().zip(ids().max());
            bounds.map_or("0".to_owned(), |(low, high)| format!("correlationId BETWEEN {low} AND {high}"))
        };
        format!("({} OR {})", between(false), between(true))
    }
}

fn range_span(reader: &Reader, name: &str) -> Option<(i64, i64)> {
    let ids: Vec<String> =
        reader.strings.iter().filter(|(_, text)| *text == name).map(|(id, _)| id.to_string()).collect();
    let hex: String = name.bytes().map(|byte| format!("{byte:02x}")).collect();
    let [from, to] = reader.db.values(&format!(
        "SELECT min(start), max(coalesce([end], {})) FROM {} WHERE text = CAST(x'{hex}' AS TEXT) OR textId IN ({})",
        i64::MAX,
        nvtx::EVENTS.table,
        ids.join(",")
    ));
    from.zip(to)
}
