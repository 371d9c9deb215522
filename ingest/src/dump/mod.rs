//! Reads a GPU core dump: which kernels were resident, and where their threads stood.
//!
//! Only the tables of devices, grids, blocks, warps and threads are read, and the resident kernels' code. Kernel
//! arguments, registers and memory are not.

mod cubin;
mod facts;
mod lines;
mod sections;
mod threads;

use std::collections::hash_map::Entry;
use std::fs::File;
use std::path::Path;

use object::ReadCache;
use rustc_hash::FxHashMap;

use crate::builder::{TraceBuilder, append};
use crate::formats::{Format, Reader};
use crate::{Cause, Dump, Fault, Frame, Options, Resident, Shape, Source, Spot, recording, sources, symbols};
use cubin::{Cubin, INSTRUCTION};
use sections::{Place, Sections, Table};
use threads::{Grid, Stand};

pub(crate) const FORMAT: Format = Format {
    source: Source::CoreDump,
    suffixes: &[".cudacore", ".nvcudmp"],
    raw_suffixes: &[],
    // A core file for NVIDIA's architecture.
    recognises: |head| head.starts_with(b"\x7fELF") && head.get(16..20) == Some(&[4, 0, 190, 0]),
    advice: recording::ADVICE,
    reader: Reader::File(read),
};

/// Whether the driver has finished writing a dump. It writes the list of sections last.
pub fn is_whole(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| Sections::new(&ReadCache::new(file)).is_ok())
}

fn read(path: &Path, options: &Options) -> Result<TraceBuilder, Cause> {
    let file = ReadCache::new(File::open(path)?);
    let sections = Sections::new(&file)?;
    let mut trace = TraceBuilder { source: Source::CoreDump, ..TraceBuilder::default() };
    trace.devices = facts::devices(&sections)?;
    trace.capture.utc_start_ns = facts::taken_at(&sections)?;
    let (mut dump, modules) = (Dump::default(), modules(&sections)?);
    let mut cubins: FxHashMap<u64, Cubin> = FxHashMap::default();
    for grid in threads::grids(&sections)?.into_iter().filter(|grid| !grid.stands.is_empty()) {
        let cubin = match cubins.entry(grid.module) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let image = modules.get(&grid.module).map(|&section| sections.cubin(section)).transpose()?;
                new.insert(image.map(Cubin::parse).transpose()?.unwrap_or_default())
            }
        };
        dump.kernels.push(resident(&mut trace, &grid, cubin));
    }
    if dump.kernels.iter().all(|kernel| kernel.fault.is_none()) {
        dump.exception = facts::loose_exception(&sections)?;
    }
    if options.read_sources {
        let lines = trace.stacks.iter().flatten().filter_map(|frame| Some((frame.file.as_str(), frame.line?)));
        trace.lines = sources::read(lines);
    }
    trace.dump = Some(dump);
    Ok(trace)
}

/// The section of each module's cubin, by the module's handle.
fn modules(sections: &Sections) -> Result<FxHashMap<u64, usize>, Cause> {
    let cubins: FxHashMap<Place, usize> =
        sections.of(Table::Cubin).map(|(section, parent)| (parent, section)).collect();
    let mut modules = FxHashMap::default();
    sections
        .each_row(Table::Modules, |row| modules.extend(cubins.get(&row.place).map(|&cubin| (row.wide(0), cubin))))?;
    Ok(modules)
}

/// Joins the threads that stand at one source line.
fn resident(trace: &mut TraceBuilder, grid: &Grid, cubin: &Cubin) -> Resident {
    let named = symbols::kernel(cubin.function_at(grid.entry).unwrap_or("a kernel"));
    let frames = |stand: &Stand, address: u64| -> Vec<Frame> {
        // A return address lies just after its call.
        let addresses = std::iter::once(address).chain(stand.callers.iter().map(|caller| caller.saturating_sub(1)));
        addresses.flat_map(|address| cubin.frames_at(address)).collect()
    };
    let (mut spots, mut places) = (Vec::<Spot>::new(), FxHashMap::default());
    let mut fault = None;
    for (stand, crowd) in &grid.stands {
        let mut spot = |frames: Vec<Frame>, waits: bool| Spot {
            stack: append(&mut trace.stacks, frames),
            threads: 0,
            waits,
            first: crowd.first,
        };
        if let Some(exception) = facts::exception(stand.exception) {
            // An assertion stops its threads at once, just after its call.
            let asserted = (stand.exception == facts::ASSERTION).then(|| stand.address.wrapping_sub(INSTRUCTION));
            let failed_at = stand.failed_at.or(asserted);
            let new = || Fault {
                exception,
                spot: spot(frames(stand, failed_at.unwrap_or(stand.address)), false),
                is_exact: failed_at.is_some(),
            };
            fault.get_or_insert_with(new).spot.threads += crowd.threads;
        }
        let barrier = cubin.barrier(stand.address);
        let key = (frames(stand, barrier.unwrap_or(stand.address)), stand.is_blocked || barrier.is_some());
        let place =
            *places.entry(key).or_insert_with_key(|(frames, waits)| append(&mut spots, spot(frames.clone(), *waits)));
        let spot = &mut spots[place as usize];
        (spot.threads, spot.first) = (spot.threads + crowd.threads, spot.first.min(crowd.first));
    }
    let volume = |sides: [u32; 3]| sides.into_iter().fold(1u64, |product, side| product.saturating_mul(side.into()));
    let (threads, registers, shared_bytes) =
        (volume(grid.block).try_into().unwrap_or(u32::MAX), grid.registers, grid.shared_bytes);
    let shape =
        append(&mut trace.shapes, Shape { blocks: volume(grid.grid), threads, registers, shared_bytes, ..named });
    Resident { shape, device: grid.device, grid: grid.grid, blocks: grid.resident, spots, fault }
}
