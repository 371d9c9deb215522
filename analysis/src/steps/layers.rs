//! Tells the equal layers of one pass through a model from the steps of a loop.

use super::rhythm::Rhythm;
use super::sequence::Sequence;
use crate::base::{CallId, distinct};
use crate::libraries::PYTORCH;

/// Hardly a model has more.
const MOST_LAYERS: usize = 128;
/// A model has work of its own before and after its layers, which takes at least this share of their time. A timing loop
/// has less round it.
const OWN_WORK: f64 = 0.02;

/// Layers come from one thread in one go, with no wait among them, and between other kernels of the same go.
pub(super) fn are_layers(sequence: &Sequence, rhythm: &Rhythm) -> bool {
    let (timeline, calls) = (sequence.timeline, &sequence.calls);
    let (first, last) = (rhythm.places[0] as usize, rhythm.places[rhythm.count()] as usize);
    if timeline.framework != PYTORCH
        || rhythm.count() > MOST_LAYERS
        || timeline.source == unstall_ingest::Source::Recorder
    {
        return false;
    }
    let rounds = &calls[first..last];
    let mut between =
        timeline.calls.ids().starting_at(rounds[0]).iter().take_while(|&call| call <= rounds[rounds.len() - 1]);
    let is_one_go = distinct(rounds.iter().map(|&call| timeline.calls[call].thread)).len() == 1
        && !between.any(|call| timeline.calls[call].wait.is_some() && !timeline.calls[call].class.is_allocator());
    let repeated = distinct(sequence.symbols[first..last].iter().copied());
    let time = |call: CallId| timeline.launched(call).map_or(0, |op| timeline.duration(op));
    let own = |places: std::ops::Range<usize>| -> i64 {
        places
            .filter(|&place| repeated.binary_search(&sequence.symbols[place]).is_err())
            .map(|place| time(calls[place]))
            .sum()
    };
    let (before, after, inside) =
        (own(0..first), own(last..calls.len()), rounds.iter().copied().map(time).sum::<i64>());
    is_one_go && before > 0 && after > 0 && (before + after) as f64 >= OWN_WORK * inside as f64
}
