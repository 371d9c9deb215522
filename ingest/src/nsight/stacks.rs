//! Native stacks: those of CUDA calls, and those of CPU samples.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::db::{ALL, Select};
use super::reader::Reader;
use crate::builder::Bounds;
use crate::trace::CallRows;
use crate::{Frame, Glimpse, NONE};

/// The most samples kept of one thread, up to its last CUDA call and after it. They are spread evenly.
const SAMPLES_PER_THREAD: [usize; 2] = [8192, 512];
/// Up to this many stacks are looked up by id; for more, the table is scanned.
const LOOKUP_LIMIT: usize = 20_000;

/// Replaces the export's stack ids by indexes of distinct stacks.
pub(super) fn resolve(reader: &Reader, table: &str, ids: &mut [u32]) {
    let mut chains: FxHashMap<u32, Vec<(u32, u32, u32)>> =
        ids.iter().filter(|&&id| id != NONE).map(|&id| (id, Vec::new())).collect();
    if chains.is_empty() {
        return;
    }
    let listed = || format!("id IN ({})", chains.keys().map(u32::to_string).collect::<Vec<_>>().join(","));
    let filter = if chains.len() <= LOOKUP_LIMIT { listed() } else { ALL.to_owned() };
    reader.db.each_where(Select::new(table, &["id", "stackDepth", "symbol", "module"]), &filter, |row| {
        if let Some(chain) = chains.get_mut(&row.small(0)) {
            chain.push((row.small(1), row.small(2), row.small(3)));
        }
    });
    let text = |id: u32| reader.strings.raw(id.into()).unwrap_or_default().to_owned();
    let frame = |&(_, symbol, module): &(u32, u32, u32)| Frame {
        function: Some(text(symbol))
            .filter(|name| !name.starts_with("0x") && !name.starts_with('['))
            .unwrap_or_default(),
        file: text(module),
        line: None,
    };
    let mut distinct = FxHashMap::default();
    let mut indexes = FxHashMap::default();
    for (id, mut chain) in chains.into_iter().filter(|(_, chain)| !chain.is_empty()) {
        chain.sort_unstable();
        let index =
            distinct.entry(chain).or_insert_with_key(|chain| reader.stacks.index(chain.iter().map(frame).collect()));
        indexes.insert(id, *index);
    }
    ids.iter_mut().for_each(|id| *id = indexes.get(id).copied().unwrap_or(NONE));
}

pub(super) fn samples(reader: &Reader, calls: &CallRows, bounds: Bounds) -> Vec<Glimpse> {
    let select = Select::new("COMPOSITE_EVENTS", &["start", "globalTid", "id"]);
    let mut rows = Vec::new();
    if !reader.db.has(select.table) {
        return rows;
    }
    let threads = reader.ids.threads.keys();
    let mut last_ends = vec![i64::MIN; threads.len()];
    for call in calls.rows().filter(|call| call.thread != NONE && bounds.hold(call.start, call.end)) {
        last_ends[call.thread as usize] = call.end.max(last_ends[call.thread as usize]);
    }
    let last_ends: FxHashMap<i64, i64> = threads.into_iter().zip(last_ends).collect();
    let mut by_thread: BTreeMap<(i64, bool), Vec<(i64, u32)>> = BTreeMap::new();
    reader.db.each(select, |row| {
        let time = reader.clock.time(row.int(0));
        if let Some(thread) = row.int(1) {
            let is_after = last_ends.get(&thread).is_none_or(|&end| end < time);
            by_thread.entry((thread, is_after)).or_default().push((time, row.small(2)));
        }
    });
    for ((global, is_after), mut samples) in by_thread {
        samples.sort_unstable();
        let thread = reader.ids.threads.index(global);
        // nsys takes a stack with every second or fourth sample; an odd step cannot miss them all.
        let step = samples.len().div_ceil(SAMPLES_PER_THREAD[usize::from(is_after)]) | 1;
        samples.iter().rev().step_by(step).for_each(|&(time, stack)| rows.push(Glimpse::running(time, thread, stack)));
    }
    let mut stacks: Vec<u32> = rows.iter().map(|row| row.stack).collect();
    resolve(reader, "SAMPLING_CALLCHAINS", &mut stacks);
    rows.iter_mut().zip(stacks).for_each(|(row, stack)| row.stack = stack);
    rows
}
