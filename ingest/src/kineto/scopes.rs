//! Works out in which module and which function of the user's each call was made, from how events nest.
//!
//! The backward pass runs on a thread with no Python. It takes the module, the function and the operator of the
//! forward operator that it belongs to.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use crate::builder::{Range, Sample, TraceBuilder};
use crate::intern::Names;
use crate::{NONE, RangeName};

#[derive(Clone, Copy)]
pub(super) enum What {
    /// With the index of its stack.
    Function {
        stack: u32,
        is_library: bool,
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
    stack: u32,
    is_users: bool,
    class: u32,
    /// The range names of the innermost module and of the outermost operator.
    module: u32,
    operator: u32,
}

const NOWHERE: Place = Place { stack: NONE, is_users: false, class: NONE, module: NONE, operator: NONE };

/// Adds the ranges of modules and of linked backward passes, and a Python stack for each call.
pub(super) fn resolve(mut scopes: Vec<Scope>, classes: &[String], names: &mut Names<3>, trace: &mut TraceBuilder) {
    // With whole microseconds, events of different depth can have the same times.
    let depth = |what: What| u8::from(matches!(what, What::Forward { .. })) + 2 * u8::from(matches!(what, What::Call));
    scopes.sort_by_key(|scope| (scope.start, Reverse(scope.end), depth(scope.what)));
    let mut open: Vec<Vec<(i64, Place)>> = vec![Vec::new(); trace.threads.len()];
    let mut forward = FxHashMap::<u32, Place>::default();
    for Scope { start, end, thread, what } in scopes {
        let open = &mut open[thread as usize];
        while open.pop_if(|(until, _)| *until < start || *until == start && end > start).is_some() {}
        let mut place = open.last().map_or(NOWHERE, |&(_, place)| place);
        match what {
            What::Function { is_library: true, .. } if place.is_users => continue,
            What::Function { stack, is_library } => (place.stack, place.is_users) = (stack, !is_library),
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
                if place.stack != NONE {
                    trace.python.push(Sample { time: start, thread, stack: place.stack });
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
