//! One process's GPU work in the order in which it was issued, as a string of symbols.

use rayon::prelude::*;
use rustc_hash::{FxBuildHasher, FxHashMap};
use unstall_ingest::{Class, Kind};

use crate::base::{ById, CallId, ProcessId};
use crate::libraries::is_autotuning;
use crate::timeline::Timeline;

crate::base::declare_ids! {
    /// A kernel's full name, or a kind of copy, on one GPU. Sizes are left out, as they can differ from step to step.
    Symbol,
}

pub(super) struct Sequence<'a> {
    pub timeline: &'a Timeline,
    pub process: ProcessId,
    pub calls: Vec<CallId>,
    pub symbols: Vec<Symbol>,
    /// When the work of each call ended.
    ends: Vec<i64>,
    /// Whether a symbol is a kernel or a graph.
    pub computes: ById<Symbol, bool>,
    /// The places, in order, at which a kernel runs for the first time, a module was just loaded, or a compiler is at
    /// work.
    novelties: Vec<usize>,
    /// The places of graph launches.
    graphs: Vec<u32>,
}

impl<'a> Sequence<'a> {
    /// One for each process.
    pub(super) fn all(timeline: &'a Timeline) -> ById<ProcessId, Self> {
        let room = timeline.ops.len().min(timeline.calls.len()) / timeline.processes.len().max(1);
        let empty = |process: ProcessId| Self {
            timeline,
            process,
            calls: Vec::with_capacity(room),
            symbols: Vec::with_capacity(room),
            ends: Vec::with_capacity(room),
            computes: ById::default(),
            novelties: Vec::new(),
            graphs: Vec::new(),
        };
        let mut sequences: ById<ProcessId, Self> = timeline.processes.ids().iter().map(empty).collect();
        let mut by_name = FxHashMap::with_capacity_and_hasher(timeline.shapes.len(), FxBuildHasher);
        let mut by_shape = timeline.shapes.each_with(None);
        let [mut loads, mut tried] = [(); 2].map(|()| timeline.processes.each_with(Vec::new()));
        let (tunes, trials) = (timeline.shapes.map(is_autotuning), timeline.tuners_calls());
        for (id, call) in timeline.calls.entries() {
            let own = &mut sequences[timeline.process(id)];
            // An autotuner's trials are a loop of its own, and not the program's.
            if trials.binary_search(&id).is_ok() {
                tried[own.process].push(own.calls.len());
                continue;
            }
            loads[own.process].extend((call.class == Class::Module || call.loads).then_some(own.calls.len()));
            let Some(op) = call.op else { continue };
            own.novelties.extend(tunes[timeline.ops[op].shape].then_some(own.calls.len()));
            let (shape, owner) = (timeline.shape(op), (own.process, timeline.stream(op).device, timeline.computes(op)));
            let look_up = || {
                *by_name.entry((owner, &shape.full_name)).or_insert_with(|| {
                    own.novelties.extend((shape.kind == Kind::Kernel).then_some(own.calls.len()));
                    own.computes.push(timeline.computes(op))
                })
            };
            let known = &mut by_shape[timeline.ops[op].shape];
            let symbol = known.filter(|&(last, _)| last == owner).map_or_else(look_up, |(_, symbol)| symbol);
            *known = Some((owner, symbol));
            own.graphs.extend((call.class == Class::GraphLaunch).then_some(own.calls.len() as u32));
            own.calls.push(id);
            own.symbols.push(symbol);
            own.ends.push(timeline.end_of(timeline.last_op(id)));
        }
        // A load that comes all through the run, as with a plan for each transform, is part of the step. So are trials
        // that go on to its end.
        for ((own, loads), tried) in sequences.iter_mut().zip(loads.iter()).zip(tried.iter()) {
            let part = |place: &usize| 16 * place / (own.calls.len() + 1);
            if crate::base::distinct(loads.iter().map(part)).len() < 14 {
                own.novelties.extend(loads);
            }
            if tried.last().is_some_and(|last| part(last) < 12) {
                own.novelties.extend(tried);
            }
            own.novelties.sort_unstable();
        }
        sequences
    }

    /// When the work before a place ended. For the first place, when its own began.
    pub(super) fn time_at(&self, place: usize) -> i64 {
        place.checked_sub(1).map_or_else(
            || self.timeline.work_span(self.calls[0]).unwrap_or_default().start,
            |before| self.ends[before],
        )
    }

    /// How long the work before a place took.
    pub(super) fn last_duration(&self, place: usize) -> i64 {
        self.timeline.calls[self.calls[place - 1]].op.map_or(0, |op| self.timeline.duration(op))
    }

    /// The first place whose call starts at `time` or later.
    pub(super) fn place_at(&self, time: i64) -> usize {
        self.calls.partition_point(|&call| self.timeline.calls[call].span.start < time)
    }

    pub(super) fn has_novelty(&self, from: usize, to: usize) -> bool {
        self.novelties.get(self.novelties.partition_point(|&place| place < from)).is_some_and(|&place| place < to)
    }

    /// The places of each symbol, and of each change from one symbol to another, if there are `fewest` or more. A
    /// step that has no symbol just once still has some change just once.
    pub(super) fn landmarks(&self, fewest: usize) -> Vec<Vec<u32>> {
        let mut of_symbols = self.computes.each_with(Vec::new());
        (0..).zip(&self.symbols).for_each(|(place, &symbol)| of_symbols[symbol].push(place));
        let mut landmarks: Vec<Vec<u32>> =
            of_symbols.par_iter().flat_map_iter(|all| self.changes(all, fewest)).collect();
        // A program that instantiates its graph again gets another id for the same work.
        landmarks.push(self.graphs.clone());
        landmarks.extend(of_symbols.iter_mut().map(std::mem::take));
        landmarks.retain(|places| places.len() >= fewest);
        landmarks
    }

    /// Splits the places of one symbol by the symbol before. A part that holds most of them says nothing new.
    fn changes(&self, all: &[u32], fewest: usize) -> Vec<Vec<u32>> {
        let after = |&place: &u32| {
            let (&own, before) = self.symbols[..=place as usize].split_last()?;
            Some((*before.last().filter(|&&before| before != own)?, place))
        };
        let mut changes: Vec<(Symbol, u32)> = all.iter().filter_map(after).collect();
        changes.sort_by_key(|&(before, _)| before);
        let parts = changes.chunk_by(|a, b| a.0 == b.0).filter(|part| (fewest..=all.len() / 2).contains(&part.len()));
        parts.map(|part| part.iter().map(|&(_, place)| place).collect()).collect()
    }
}
