//! What all logs of a recording have in common: the trace that they fill, and its clock, GPUs, names and symbols.

use rustc_hash::FxHashMap;

use crate::builder::{MISSING, TraceBuilder, append};
use crate::intern::Memo;
use crate::{Cause, Device, Direction, Frame, Kind, Loss, RangeName, Shape, Source, symbols};

/// A binary's path, as the index of a text, and an address in it.
pub(super) type Address = (u32, u32);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum ShapeKey {
    Kernel {
        name: u32,
        blocks: u64,
        threads: u32,
        registers: u32,
        shared_bytes: u32,
        cooperative: bool,
    },
    Copy {
        bytes: u64,
        kinds: u32,
    },
    Memset {
        bytes: u64,
    },
    /// Of a graph, a copy or a memset that has no times.
    Unknown(Kind),
}

#[derive(Default)]
pub(super) struct Shared {
    pub trace: TraceBuilder,
    /// The first process's first moment. The logs come in the order in which they were begun.
    pub origin: Option<u64>,
    texts: Vec<String>,
    text_indexes: FxHashMap<String, u32>,
    /// About how much memory is taken beside the trace's rows.
    pub other_bytes: u64,
    call_names: Memo<u32>,
    range_names: Memo<(u32, u32)>,
    shapes: Memo<ShapeKey>,
    devices: Memo<u32>,
    pub contexts: u32,
    /// Each with its place among the trace's stacks. Their symbols come in the last log.
    pub native_stacks: Vec<(u32, Vec<Address>)>,
    pub symbols: FxHashMap<Address, Vec<Frame>>,
    /// The recorder's own time in single calls, by their name.
    pub costs: FxHashMap<u32, Vec<u32>>,
    pub is_closed: bool,
}

/// CUPTI's kind of copy, of source and of destination.
fn copy(bytes: u64, kinds: u32) -> Shape {
    const PAGEABLE: u8 = 1;
    match kinds.to_le_bytes() {
        [1 | 3, source, ..] => Shape::copy(Direction::Upload, bytes, source == PAGEABLE),
        [2 | 4, _, destination, _] => Shape::copy(Direction::Download, bytes, destination == PAGEABLE),
        [9, ..] => Shape::copy(Direction::Host, bytes, false),
        [10, ..] => Shape::copy(Direction::Peer, bytes, false),
        _ => Shape::copy(Direction::Device, bytes, false),
    }
}

/// The mean without the slowest tenth, in which a new stack was written or the thread lost its core.
fn usual_cost(mut costs: Vec<u32>) -> Option<i64> {
    costs.sort_unstable();
    let kept = &costs[..costs.len() * 9 / 10];
    (kept.len() >= 3).then(|| kept.iter().map(|&cost| i64::from(cost)).sum::<i64>() / kept.len() as i64)
}

impl Shared {
    pub(super) fn rows(&self) -> u64 {
        let trace = &self.trace;
        (trace.calls.len() + trace.work.len() + trace.ranges.len() + trace.streams.len() + trace.threads.len()) as u64
    }

    pub(super) fn time(&self, time: u64) -> i64 {
        self.origin.and_then(|origin| time.checked_signed_diff(origin)).unwrap_or(MISSING)
    }

    pub(super) fn add_text(&mut self, text: String) -> u32 {
        *self.text_indexes.entry(text).or_insert_with_key(|text| {
            self.other_bytes += 3 * text.len() as u64;
            append(&mut self.texts, text.clone())
        })
    }

    pub(super) fn text(&self, index: u32) -> &str {
        self.texts.get(index as usize).map_or("", String::as_str)
    }

    pub(super) fn frame(&mut self, function: u32, file: u32, line: u32) -> Frame {
        let (function, file) = (self.text(function).to_owned(), self.text(file).to_owned());
        self.other_bytes += (size_of::<Frame>() + function.len() + file.len()) as u64;
        Frame { function, file, line: (line > 0).then_some(line) }
    }

    pub(super) fn call_name(&mut self, text: u32) -> u32 {
        let name = || self.texts.get(text as usize).cloned().unwrap_or_default();
        self.call_names.get(text, |_| append(&mut self.trace.call_names, name()))
    }

    pub(super) fn range_name(&mut self, domain: u32, name: u32) -> u32 {
        let text = |index: u32| self.texts.get(index as usize).cloned().unwrap_or_default();
        let add = |_| append(&mut self.trace.range_names, RangeName { text: text(name), domain: text(domain) });
        self.range_names.get((domain, name), add)
    }

    pub(super) fn shape(&mut self, key: ShapeKey) -> u32 {
        let describe = |key: ShapeKey| match key {
            ShapeKey::Kernel { name, blocks, threads, registers, shared_bytes, cooperative } => {
                let named = symbols::kernel(self.texts.get(name as usize).map_or("a kernel", String::as_str));
                Shape { blocks, threads, registers, shared_bytes, cooperative, ..named }
            }
            ShapeKey::Copy { bytes, kinds } => copy(bytes, kinds),
            ShapeKey::Memset { bytes } => Shape::memset(bytes),
            ShapeKey::Unknown(Kind::Graph) => Shape::named(Kind::Graph, "a graph"),
            ShapeKey::Unknown(kind) => Shape::named(kind, if kind == Kind::Copy { "copy" } else { "memset" }),
        };
        self.shapes.get(key, |key| {
            let shape = describe(key);
            self.other_bytes += shape.full_name.len() as u64;
            append(&mut self.trace.shapes, shape)
        })
    }

    /// Each process numbers the GPUs that it may use from 0, so a number that is taken gives way to the next.
    pub(super) fn device(&mut self, identity: u32, device: Device) -> u32 {
        self.devices.get(identity, |_| {
            let taken = || self.trace.devices.iter().map(|known| known.id);
            let id =
                if taken().any(|id| id == device.id) { taken().max().unwrap_or(0).wrapping_add(1) } else { device.id };
            append(&mut self.trace.devices, Device { id, ..device })
        })
    }

    pub(super) fn finish(mut self) -> Result<TraceBuilder, Cause> {
        for (stack, addresses) in std::mem::take(&mut self.native_stacks) {
            let unnamed =
                |binary: u32| vec![Frame { function: String::new(), file: self.text(binary).to_owned(), line: None }];
            let frames = |address: Address| self.symbols.get(&address).cloned().unwrap_or_else(|| unnamed(address.0));
            self.trace.stacks[stack as usize] = addresses.into_iter().flat_map(frames).take(128).collect();
        }
        let mut trace = self.trace;
        let mut own: Vec<_> =
            (0..trace.call_names.len() as u32).map(|name| usual_cost(self.costs.remove(&name)?)).collect();
        if let Some(least) = own.iter().flatten().copied().min() {
            trace.capture.own_costs = own.drain(..).map(|cost| cost.unwrap_or(least)).collect();
        }
        let (capture, processes) = (&mut trace.capture, &trace.processes);
        capture.losses.extend((!self.is_closed).then_some(Loss::Unclosed));
        capture.losses.sort();
        capture.losses.dedup_by_key(|loss| std::mem::discriminant(loss));
        let no_cupti =
            capture.losses.iter().find_map(|loss| if let Loss::NoCupti(why) = loss { Some(why) } else { None });
        if let Some(why) = no_cupti.filter(|_| trace.work.len() == 0) {
            return Err(Cause::NoCupti(why.clone()));
        }
        capture.end = processes.iter().filter_map(|process| process.last_seen).max().or(capture.ended_at).unwrap_or(0);
        let mut ranks = processes.iter().filter_map(|process| process.rank);
        capture.rank = ranks.next().filter(|&first| ranks.all(|rank| rank == first));
        (trace.source, capture.has_diagnostics) = (Source::Recorder, true);
        Ok(trace)
    }
}
