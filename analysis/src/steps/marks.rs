//! Steps by a framework's own ranges, for a capture that has too few steps for its work to show them.

use super::rhythm::Rhythm;
use super::sequence::Sequence;
use crate::base::RangeNameId;
use crate::libraries::{Layer, layer_of};

/// The places at which steps end: where the optimizer does, or else the model that takes the most time.
fn ends(sequence: &Sequence) -> Vec<u32> {
    let timeline = sequence.timeline;
    let rank = timeline.range_names.map(|name| match layer_of(name) {
        _ if name.text.starts_with("Optimizer.step") => 2,
        Some((Layer::Module, _)) => 1,
        _ => 0,
    });
    if rank.iter().all(|&rank| rank == 0) {
        return Vec::new();
    }
    let marks = || timeline.ranges().filter(|range| rank[range.name] > 0);
    let own = || marks().filter(|range| timeline.threads[range.thread].process == sequence.process);
    let mut work = timeline.range_names.each_with(0);
    own().for_each(|range| work[range.name] += sequence.place_at(range.span.end) - sequence.place_at(range.span.start));
    // A module with less than half of the work is not the model.
    let is_mark = |&name: &RangeNameId| work[name] > 0 && (rank[name] == 2 || 2 * work[name] > sequence.calls.len());
    let best = timeline.range_names.ids().iter().filter(is_mark).max_by_key(|&name| (rank[name], work[name]));
    own().filter(|range| Some(range.name) == best).map(|range| sequence.place_at(range.span.end) as u32).collect()
}

/// The loop that the work shows, unless that is an inner one, of layers or of parameters. Then it is the framework's,
/// which a single step does not make.
pub(super) fn overrule(sequence: &Sequence, by_work: Option<Rhythm>) -> Option<Rhythm> {
    let mut places = ends(sequence);
    if places.is_empty() || by_work.as_ref().is_some_and(|rhythm| rhythm.count() < 2 * places.len()) {
        return by_work;
    }
    places.insert(0, 0);
    places.dedup();
    Rhythm::new(sequence, places, 1).filter(|rhythm| rhythm.count() > 1)
}
