//! Works out from how events nest in which module each call was made, its Python stack, and the stack at regular
//! instants, as a sampler would have seen it.
//!
//! The backward pass runs on a thread with no Python. It takes the module, the stack and the operator of the
//! forward operator that it belongs to.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use crate::builder::{Range, Sample, TraceBuilder, append};
use crate::intern::Names;
use crate::{Frame, Glimpse, NONE, RangeName};

/// A trace is sampled at about this many instants, but they lie no closer than this many nanoseconds.
const SAMPLES: i64 = 10_000;
const LEAST_SPACING: i64 = 97_000;
const MOST_FRAMES: usize = 128;

#[derive(Clone, Copy)]
pub(super) enum What {
    /// With the index of its frame. Plumbing alone is no place for a call.
    Function {
        frame: u32,
        is_plumbing: bool,
    },
    /// With the index of its class's name.
    Module(u32),
    /// With its range's name, and autograd's number for it.
    Forward {
        name: u32,
        sequence: Option<u32>,
    },
    Backward {
        sequence: u32,
    },
    Call,
}

#[derive(Clone, Copy)]
pub(super) struct Scope {
    pub start: i64,
    pub end: i64,
    pub thread: u32,
    pub what: What,
}

/// Where a thread is. Each is an index, or [`NONE`].
#[derive(Clone, Copy)]
struct Place {
    node: u32,
    has_place: bool,
    class: u32,
    /// The range names of the innermost module and of the outermost operator.
    module: u32,
    operator: u32,
}

const NOWHERE: Place = Place { node: NONE, has_place: false, class: NONE, module: NONE, operator: NONE };

/// The tree of all stacks. Only those that a call or a sample has are spelt out.
#[derive(Default)]
struct Tree {
    /// The caller, the frame, and the stack in the trace.
    nodes: Vec<[u32; 3]>,
    children: FxHashMap<[u32; 2], u32>,
}

impl Tree {
    fn child(&mut self, caller: u32, frame: u32) -> u32 {
        *self.children.entry([caller, frame]).or_insert_with(|| append(&mut self.nodes, [caller, frame, NONE]))
    }

    fn stack(&mut self, node: u32, frames: &[Frame], trace: &mut TraceBuilder) -> u32 {
        if self.nodes[node as usize][2] == NONE {
            let chain =
                std::iter::successors(self.nodes.get(node as usize), |[caller, ..]| self.nodes.get(*caller as usize));
            let stack = chain.take(MOST_FRAMES).map(|&[_, frame, _]| frames[frame as usize].clone()).collect();
            self.nodes[node as usize][2] = append(&mut trace.stacks, stack);
        }
        self.nodes[node as usize][2]
    }
}

/// Adds the ranges of modules and of linked backward passes, the calls' stacks, and the samples.
pub(super) fn resolve(
    mut scopes: Vec<Scope>,
    (classes, frames): (&[String], &[Frame]),
    names: &mut Names<3>,
    trace: &mut TraceBuilder,
) {
    // With whole microseconds, events of different depth can have the same times.
    let depth = |what: What| u8::from(matches!(what, What::Forward { .. })) + 2 * u8::from(matches!(what, What::Call));
    scopes.sort_by_key(|scope| (scope.start, Reverse(scope.end), depth(scope.what)));
    let mut open: Vec<Vec<(i64, Place)>> = vec![Vec::new(); trace.threads.len()];
    let (mut forward, mut tree) = (FxHashMap::<u32, Place>::default(), Tree::default());
    // A few events with broken times must not set the pace.
    let start_at = |hundredths: usize| scopes.get(scopes.len() * hundredths / 100).map_or(0, |scope| scope.start);
    let spacing = (start_at(99).saturating_sub(start_at(1)) / SAMPLES).max(LEAST_SPACING);
    let mut next = i64::MIN;
    for Scope { start, end, thread, what } in scopes {
        next = next.max(start.saturating_sub(spacing.saturating_mul(2 * SAMPLES)));
        while next < start && !frames.is_empty() && trace.samples.len() < 1 << 20 {
            for (thread, open) in (0..).zip(&open) {
                if let Some((_, place)) =
                    open.iter().rfind(|(until, _)| *until > next).filter(|(_, place)| place.node != NONE)
                {
                    let stack = tree.stack(place.node, frames, trace);
                    trace.samples.push(Glimpse::running(next, thread, stack));
                }
            }
            next = next.saturating_add(spacing);
        }
        let open = &mut open[thread as usize];
        while open.pop_if(|(until, _)| *until < start || *until == start && end > start).is_some() {}
        let mut place = open.last().map_or(NOWHERE, |&(_, place)| place);
        match what {
            What::Function { frame, is_plumbing } => {
                (place.node, place.has_place) = (tree.child(place.node, frame), place.has_place || !is_plumbing);
            }
            What::Module(class) => {
                let own = &classes[class as usize];
                let path =
                    classes.get(place.class as usize).map_or_else(|| own.clone(), |outer| format!("{outer}.{own}"));
                (place.class, place.module) = (class, name(trace, names, RangeName::MODULES, &path));
                trace.ranges.push(Range { start, end, thread, name: place.module });
            }
            What::Forward { name, sequence } => {
                place.operator = if place.operator == NONE { name } else { place.operator };
                // Operators that make no node of the graph carry the next node's number, so the last one is right.
                forward.extend(sequence.map(|sequence| (sequence, place)));
            }
            What::Backward { sequence } => {
                let Some(origin) = forward.remove(&sequence) else { continue };
                place = origin;
                let text = format!("{} (backward)", trace.range_names[place.operator as usize].text);
                let operator = name(trace, names, RangeName::OPERATORS, &text);
                for name in [place.module, operator].into_iter().filter(|&name| name != NONE) {
                    trace.ranges.push(Range { start, end, thread, name });
                }
            }
            What::Call => {
                if place.has_place {
                    let stack = tree.stack(place.node, frames, trace);
                    trace.python.push(Sample { time: start, thread, stack });
                }
                continue;
            }
        }
        open.push((end, place));
    }
}

/// The index of a range's name.
pub(super) fn name(trace: &mut TraceBuilder, names: &mut Names<3>, domain: &str, text: &str) -> u32 {
    let list = [RangeName::MODULES, RangeName::OPERATORS].iter().position(|known| *known == domain).unwrap_or(2);
    names.index(list, text, || {
        trace.range_names.push(RangeName { text: text.to_owned(), domain: domain.to_owned() });
        trace.range_names.len() as u32 - 1
    })
}
