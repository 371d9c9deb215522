//! Time that the profiler took, and what the driver reports of loading and of a full launch queue.

use super::db::Select;
use super::reader::Reader;
use crate::{Overhead, OverheadKind};

pub(super) fn read(reader: &Reader) -> Vec<Overhead> {
    let mut found = Vec::new();
    for (table, is_driver) in [("PROFILER_OVERHEAD", false), ("CUPTI_ACTIVITY_KIND_OVERHEAD", true)] {
        reader.db.each(Select::new(table, &["start", "end", "globalTid", "overheadType"]), |row| {
            let kind = match row.small(3) {
                6 | 7 if is_driver => OverheadKind::KernelLoad,
                8 if is_driver => OverheadKind::QueueFull,
                _ => OverheadKind::Profiler,
            };
            let (start, end) = reader.clock.span(row.int(0), row.int(1));
            if let Some(thread) = row.int(2) {
                found.push(Overhead { start, end, thread: reader.ids.threads.index(thread), kind });
            }
        });
    }
    found
}
