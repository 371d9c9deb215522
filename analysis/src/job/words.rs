//! Phrases about ranks.

use crate::base::{bytes, list, number, time};
use crate::report::{Ranks, Who};

/// `0-3, 7`.
pub fn number_ranges(numbers: &[u32]) -> String {
    let range =
        |run: &[u32]| if run.len() == 1 { run[0].to_string() } else { format!("{}-{}", run[0], run[run.len() - 1]) };
    numbers.chunk_by(|a, b| a + 1 == *b).map(range).collect::<Vec<_>>().join(", ")
}

/// `ranks 0-3`, or the processes' own labels.
pub(super) fn ranks(who: &[Who]) -> String {
    match who.iter().map(|who| who.rank).collect::<Option<Vec<u32>>>() {
        Some(ranks) if ranks.len() > 1 => format!("ranks {}", number_ranges(&crate::base::distinct(ranks))),
        _ => list(&who.iter().map(|who| who.label.clone()).collect::<Vec<_>>()),
    }
}

/// A time of the whole window: `7.7 ms a step`, if that consists of steps.
pub(super) fn each(ranks: &Ranks, ns: i64) -> String {
    if ranks.steps > 0 { format!("{} a step", time(ns / ranks.steps as i64)) } else { time(ns) }
}

pub(super) fn times(count: u64) -> String {
    if count == 1 { "once".to_owned() } else { format!("{} times", number(count)) }
}

pub(super) fn size(count: u64) -> String {
    if count == 0 { String::new() } else { format!(" of {}", bytes(count)) }
}
