//! A guess at a loop: places that cut a sequence into rounds, most of which are alike.

use std::ops::Range;

use rustc_hash::FxHashSet;

use super::sequence::{Sequence, Symbol};
use crate::base::median;

/// Two rounds are alike if their amounts of work differ by no more than this, in percent.
const TOLERANCE: usize = 15;
/// About this many rounds are enough for a median.
const TIMED_ROUNDS: usize = 1000;

#[derive(Clone)]
pub(super) struct Rhythm {
    /// Round `n` runs from `places[n]` to `places[n + 1]`.
    pub places: Vec<u32>,
    /// The usual round's amount of work.
    pub length: usize,
    /// How many rounds are like that, with no kernel that is new.
    pub settled: usize,
    /// How much time those rounds account for. The median is used, so that a rare stall does not count.
    pub weight: i64,
}

impl Rhythm {
    /// None unless at least `fewest` rounds, and half of all, are alike and launch something.
    pub(super) fn new(sequence: &Sequence, places: Vec<u32>, fewest: usize) -> Option<Self> {
        let length = median(places.windows(2).map(|pair| (pair[1] - pair[0]) as usize))?;
        let mut rhythm = Self { places, length, settled: 0, weight: 0 };
        let settled = rhythm.usual_rounds().filter(|round| !sequence.has_novelty(round.start, round.end));
        let (mut times, mut count, stride) = (Vec::new(), 0, rhythm.count().div_ceil(TIMED_ROUNDS) | 1);
        for round in settled {
            times.extend((count % stride == 0).then(|| sequence.time_at(round.end) - sequence.time_at(round.start)));
            count += 1;
        }
        rhythm.settled = count;
        // A round that runs beside the one before adds no time of its own.
        let mean = times.iter().sum::<i64>() / times.len().max(1) as i64;
        rhythm.weight = Some(median(times)?).filter(|&usual| usual > 0).unwrap_or(mean) * rhythm.settled as i64;
        let is_regular = rhythm.settled >= fewest && 2 * rhythm.usual_rounds().count() >= rhythm.count();
        let computes = || sequence.symbols[rhythm.typical()].iter().any(|&symbol| sequence.computes[symbol]);
        (is_regular && rhythm.weight > 0 && computes()).then_some(rhythm)
    }

    pub(super) fn count(&self) -> usize {
        self.places.len() - 1
    }

    pub(super) fn rounds(&self) -> impl DoubleEndedIterator<Item = Range<usize>> + ExactSizeIterator + Clone {
        self.places.windows(2).map(|pair| pair[0] as usize..pair[1] as usize)
    }

    pub(super) fn is_usual(&self, round: &Range<usize>) -> bool {
        100 * round.len().abs_diff(self.length) <= TOLERANCE * self.length
    }

    fn usual_rounds(&self) -> impl Iterator<Item = Range<usize>> {
        self.rounds().filter(|round| self.is_usual(round))
    }

    /// A round of the usual length, from the later half if there is one there.
    fn typical(&self) -> Range<usize> {
        let mut rounds = self.rounds().skip(self.count() / 2).chain(self.rounds());
        rounds.find(|round| round.len() == self.length).unwrap_or_default()
    }

    /// The first round that starts at a place or later.
    fn first_from(&self, place: usize) -> usize {
        self.places.partition_point(|&start| (start as usize) < place)
    }

    /// How many rounds of another loop start within a typical round of this one.
    pub(super) fn repeats_of(&self, other: &Self) -> usize {
        let round = self.typical();
        other.first_from(round.end) - other.first_from(round.start)
    }

    /// Whether this is only the loop `inner` with something that comes every so many rounds, as a log line, an
    /// evaluation or a checkpoint does. A true outer loop has a fair share of kernels of its own: a model has more
    /// than its layers.
    pub(super) fn only_punctuates(&self, inner: &Self, sequence: &Sequence) -> bool {
        let round = self.typical();
        let (first, repeats) = (inner.first_from(round.start), self.repeats_of(inner));
        let usual: Vec<_> = inner.rounds().skip(first).take(repeats).filter(|own| inner.is_usual(own)).collect();
        // The round that holds the extra is not a usual one, but has the usual work too.
        let covered = (usual.len() + 1).min(repeats) * inner.length;
        if 10 * covered < 7 * round.len() {
            return false;
        }
        // Rounds that are a little longer may hold the extra, so the shortest says what every round has.
        let shortest = usual.into_iter().min_by_key(Range::len).unwrap_or_default();
        // A copy after every second or third round is no rare extra either.
        if repeats <= 3 && round.len() > repeats * shortest.len() {
            return false;
        }
        let shared = &kernels_in(sequence, shortest);
        // Nor is it an extra if one kernel of its own outweighs all those of the inner loop.
        let times = |is_shared: bool| {
            let places = round.clone().filter(move |&place| shared.contains(&sequence.symbols[place]) == is_shared);
            places
                .filter_map(|place| sequence.timeline.launched(sequence.calls[place]))
                .map(|op| sequence.timeline.duration(op))
        };
        if times(false).max() > Some(times(true).sum()) {
            return false;
        }
        let all = kernels_in(sequence, round.clone());
        let own = all.difference(shared).count();
        // Extras seldom come as often as every few rounds, and a loop seldom has just a few rounds.
        let (least, percent) = match (repeats, self.count()) {
            (..=4, _) => (1, 0),
            (5..=8, _) => (1, 8),
            (_, ..5) => (3, 40),
            _ => (3, 25),
        };
        own < least || 100 * own < percent * all.len()
    }
}

fn kernels_in(sequence: &Sequence, round: Range<usize>) -> FxHashSet<Symbol> {
    sequence.symbols[round].iter().copied().filter(|&symbol| sequence.computes[symbol]).collect()
}
