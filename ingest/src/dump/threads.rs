//! Follows each thread up through its warp and its block to its grid, and counts those that stand alike.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::sections::{Place, Row, Sections, Table, broken};
use crate::Cause;

/// Deeper callers are left out.
const MOST_CALLERS: usize = 16;
/// A grid's threads at further places are left out. A real one has no more than its kernel has instructions.
const MOST_STANDS: usize = 1 << 16;

/// Where a thread is, and in what state.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Stand {
    pub address: u64,
    /// Return addresses, from the innermost.
    pub callers: Vec<u64>,
    /// The GPU holds it at a barrier. Not every driver says.
    pub is_blocked: bool,
    pub exception: u32,
    pub failed_at: Option<u64>,
}

pub(super) struct Crowd {
    pub threads: u64,
    /// The lowest block and thread.
    pub first: [[u32; 3]; 2],
}

#[derive(Default)]
pub(super) struct Grid {
    pub device: u32,
    pub module: u64,
    pub entry: u64,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub registers: u32,
    pub shared_bytes: u32,
    /// How many of its blocks are on an SM.
    pub resident: u64,
    pub stands: BTreeMap<Stand, Crowd>,
}

fn by_place<'a>(sections: &Sections<'a>, table: Table) -> Result<FxHashMap<Place, Row<'a>>, Cause> {
    let mut rows = FxHashMap::default();
    sections.each_row(table, |row| _ = rows.insert(row.place, row))?;
    Ok(rows)
}

pub(super) fn grids(sections: &Sections) -> Result<Vec<Grid>, Cause> {
    let (devices, sms) = (by_place(sections, Table::Devices)?, by_place(sections, Table::Sms)?);
    let mut grids = BTreeMap::new();
    sections.each_row(Table::Grids, |row| {
        let (module, entry, registers) = (row.wide(32), row.wide(24), row.narrow(68));
        let (device, grid, block) = (row.parent.1 as u32, row.three(72), row.three(84));
        grids.insert(
            (row.parent, row.wide(0)),
            Grid { device, module, entry, grid, block, registers, ..Grid::default() },
        );
    })?;
    let grid_of = |block: &Row| {
        Some((sms.get(&block.parent)?.parent, block.wide(0))).filter(|(device, _)| devices.contains_key(device))
    };
    let (blocks, warps) = (by_place(sections, Table::Blocks)?, by_place(sections, Table::Warps)?);
    for key in blocks.values().filter_map(grid_of) {
        grids.entry(key).and_modify(|grid| grid.resident += 1);
    }
    let mut callers: FxHashMap<Place, Vec<u64>> = FxHashMap::default();
    sections.each_row(Table::Callers, |row| {
        let known = callers.entry(row.parent).or_default();
        known.extend((known.len() < MOST_CALLERS).then(|| row.wide(8)));
    })?;
    let mut has_orphans = false;
    sections.each_row(Table::Threads, |thread| {
        let family = warps.get(&thread.parent).and_then(|warp| {
            let block = blocks.get(&warp.parent)?;
            Some((warp, block, grids.get_mut(&grid_of(block)?)?))
        });
        let Some((warp, block, grid)) = family else { return has_orphans = true };
        let exception = thread.narrow(32);
        let stand = Stand {
            address: thread.wide(0),
            callers: callers.remove(&thread.place).unwrap_or_default(),
            // The states of a thread that waits for others of its warp, and a warp's scope of barrier.
            is_blocked: (6..32).contains(&thread.narrow(48)) || (1..=5).contains(&warp.narrow(64)),
            exception,
            failed_at: (exception != 0 && warp.narrow(24) != 0).then(|| warp.wide(0)),
        };
        grid.shared_bytes = warp.narrow(40);
        if grid.stands.len() < MOST_STANDS || exception != 0 && grid.stands.len() < 2 * MOST_STANDS {
            let first = [block.three(8), thread.three(20)];
            let crowd = grid.stands.entry(stand).or_insert(Crowd { threads: 0, first });
            (crowd.threads, crowd.first) = (crowd.threads + 1, crowd.first.min(first));
        }
    })?;
    // A dump that has lost its threads must not pass for one of an idle GPU.
    if has_orphans || grids.values().any(|grid| grid.resident > 0 && grid.stands.is_empty()) {
        return Err(broken("its tables of grids, blocks and threads do not agree"));
    }
    Ok(grids.into_values().collect())
}
