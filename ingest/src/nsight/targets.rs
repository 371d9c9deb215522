//! The streams and events that syncs, waits and event records name. The kind of sync is not read, because its
//! numbering contradicts itself between versions; the call's name tells it.

use std::cmp::Reverse;
use std::collections::HashMap;

use super::db::{Row, Select};
use super::ids::{StreamKey, process_key};
use super::reader::Reader;
use crate::NONE;
use crate::intern::Memo;
use crate::trace::{Target, TargetRows};

const COLUMNS: &[&str] =
    &["globalPid", "deviceId", "contextId", "streamId", "correlationId", "eventId", "eventSyncId", "start", "end"];
pub(super) const SYNCS: Select = Select::new("CUPTI_ACTIVITY_KIND_SYNCHRONIZATION", COLUMNS);
pub(super) const EVENTS: Select = Select::new("CUPTI_ACTIVITY_KIND_CUDA_EVENT", COLUMNS);

#[derive(Default)]
struct Chunk {
    rows: TargetRows,
    processes: Memo<i64>,
    streams: Memo<StreamKey>,
}

/// Sync and event rows say device 0 on every GPU, as CUPTI's record has no such field. The work tells the device.
struct Homes {
    by_stream: HashMap<(i64, u32, u32), u32>,
    by_context: HashMap<(i64, u32), u32>,
    by_process: HashMap<i64, u32>,
}

impl Homes {
    fn of_work(reader: &Reader) -> Self {
        let mut streams = reader.ids.streams.keys();
        // Where there are several, the lowest device is taken, whatever the order of the rows.
        streams.sort_unstable_by_key(|stream| Reverse(stream.device));
        Self {
            by_stream: streams.iter().map(|key| ((key.process, key.context, key.id), key.device)).collect(),
            by_context: streams.iter().map(|key| ((key.process, key.context), key.device)).collect(),
            by_process: streams.iter().map(|key| (key.process, key.device)).collect(),
        }
    }

    fn place(&self, key: StreamKey) -> StreamKey {
        let device = (self.by_stream.get(&(key.process, key.context, key.id)))
            .or_else(|| self.by_context.get(&(key.process, key.context)))
            .or_else(|| self.by_process.get(&key.process));
        StreamKey { device: device.copied().unwrap_or(key.device), ..key }
    }
}

/// Call this after the work is read. Event records have no time, so they have a filter of their own.
pub(super) fn read(reader: &Reader, sync_filter: &str, event_filter: &str) -> TargetRows {
    let homes = Homes::of_work(reader);
    let each = |chunk: &mut Chunk, row: Row| {
        let id = |column: usize| row.int(column).and_then(|id| id.try_into().ok()).unwrap_or(NONE);
        let process = process_key(row.int(0).unwrap_or(0));
        let stream = StreamKey { process, device: row.small(1), context: row.small(2), id: id(3) };
        let (start, end) = reader.clock.span(row.int(7), row.int(8));
        chunk.rows.push(Target {
            process: chunk.processes.get(process, |process| reader.ids.process(process)),
            correlation: row.small(4),
            start,
            end,
            stream: chunk.streams.get(stream, |stream| reader.ids.streams.index(homes.place(stream))),
            event: id(5),
            record: id(6),
        });
    };
    let mut rows = TargetRows::default();
    for (select, filter) in [(SYNCS, sync_filter), (EVENTS, event_filter)] {
        reader.scan(select.numeric(), filter, each, |chunk| rows.append(chunk.rows));
    }
    rows
}
