//! Which of a sequence's rhythms is the program's step.

use std::cmp::Reverse;

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::marks;
use super::rhythm::Rhythm;
use super::sequence::Sequence;
use crate::base::{Span, median};

/// A loop that the work alone shows needs this many settled rounds.
const FEWEST: usize = 3;
/// A range with one of these words in its name says that it is a step.
const STEP_WORDS: [&str; 3] = ["step", "iter", "batch"];

pub(super) struct Choice {
    /// Its places are the starts of the steps, and the end of the last.
    pub rhythm: Rhythm,
    /// The range that marks the steps, if there is one.
    pub range: Option<String>,
}

pub(super) fn choose(sequence: &Sequence) -> Option<Choice> {
    let by_work = outermost(sequence);
    let unnamed = |rhythm: Rhythm| Choice { rhythm, range: None };
    by_range(sequence, by_work.as_ref()).or_else(|| {
        let by_work = by_work.map(|rhythm| aligned(sequence, rhythm));
        marks::overrule(sequence, by_work.filter(|rhythm| !super::layers::are_layers(sequence, rhythm))).map(unnamed)
    })
}

fn outermost(sequence: &Sequence) -> Option<Rhythm> {
    let landmarks = sequence.landmarks(FEWEST + 1).into_par_iter();
    let mut rhythms: Vec<Rhythm> = landmarks.filter_map(|places| Rhythm::new(sequence, places, FEWEST)).collect();
    let heaviest = rhythms.iter().map(|rhythm| rhythm.weight).max()?;
    rhythms.retain(|rhythm| 4 * rhythm.weight >= heaviest);

    // Landmarks that come about equally often are of one loop. The best recurs in the most rounds, and comes first
    // within its round.
    rhythms.sort_by_key(|rhythm| (Reverse(rhythm.length), rhythm.places[0]));
    let same_loop = |a: &Rhythm, b: &Rhythm| 10 * (a.length - b.length) <= a.length;
    let best = |alike: &'_ [Rhythm]| {
        let most = alike.iter().map(|rhythm| rhythm.settled).max().unwrap_or(0);
        let complete = alike.iter().filter(|rhythm| 20 * (rhythm.settled + 1) >= 19 * most);
        complete
            .min_by_key(|rhythm| (rhythm.count() - rhythm.settled > most / 4 + 3, rhythm.places[rhythm.count()]))
            .cloned()
    };
    let loops: Vec<Rhythm> = rhythms.chunk_by(same_loop).filter_map(best).collect();
    let is_step = |&at: &usize| {
        let (outer, inner) = (&loops[at], &loops[at + 1..]);
        // A loop in another part of the run, such as its evaluation, yields to one that takes more time.
        let prevails = |inner: &Rhythm| match outer.repeats_of(inner) {
            ..2 => outer.weight >= inner.weight,
            _ => !outer.only_punctuates(inner, sequence),
        };
        inner.iter().all(prevails)
    };
    (0..loops.len()).find(is_step).map(|at| loops[at].clone())
}

/// A landmark can lie anywhere in its step. The point at which the last round stops repeating is a step's end.
fn aligned(sequence: &Sequence, mut rhythm: Rhythm) -> Rhythm {
    let symbols = &sequence.symbols;
    let (Some(model), Some(&last)) = (rhythm.rounds().rfind(|round| rhythm.is_usual(round)), rhythm.places.last())
    else {
        return rhythm;
    };
    let tail = &symbols[last as usize..];
    let matched = symbols[model.clone()].iter().zip(tail).take_while(|(a, b)| a == b).count();
    let (shift, start) = ((model.len() - matched) as u32, symbols[model.start + matched]);
    let agree = |&&place: &&u32| place.checked_sub(shift).is_some_and(|moved| symbols[moved as usize] == start);
    if 5 * rhythm.places.iter().filter(agree).count() >= 4 * rhythm.places.len() {
        rhythm.places.iter_mut().for_each(|place| *place = place.saturating_sub(shift));
        rhythm.places.push(last + matched as u32);
    } else {
        rhythm.places.push(last + tail.len().min(rhythm.length) as u32);
    }
    // A change from one step's last kernel to the next one's first is no landmark in the first step.
    let (first, length) = (rhythm.places[0] as usize, model.len());
    if first >= length && symbols[first - length..first] == symbols[first..(first + length).min(symbols.len())] {
        rhythm.places.insert(0, (first - length) as u32);
    }
    rhythm.places.dedup();
    rhythm
}

/// Ranges that each hold one whole round: those of the loop that the work shows, or those that call themselves steps.
fn by_range(sequence: &Sequence, by_work: Option<&Rhythm>) -> Option<Choice> {
    let timeline = sequence.timeline;
    let own = || timeline.ranges().filter(|range| timeline.threads[range.thread].process == sequence.process);
    let (mut by_name, mut counts) = (timeline.range_names.each_with(0), FxHashMap::<&str, usize>::default());
    own().for_each(|range| by_name[range.name] += 1);
    for (name, label) in timeline.range_labels.entries().filter_map(|(name, label)| Some((name, label.as_deref()?))) {
        *counts.entry(label).or_default() += by_name[name];
    }
    let is_named_step = |label: &str| STEP_WORDS.iter().any(|word| label.to_lowercase().contains(word));
    let agrees = |count: usize| by_work.is_some_and(|rhythm| count.abs_diff(rhythm.count()) <= 2 + rhythm.count() / 10);
    let mut labels: Vec<(&str, usize)> =
        counts.into_iter().filter(|&(label, count)| count >= 2 && (is_named_step(label) || agrees(count))).collect();
    labels.sort_by_key(|&(label, count)| (!is_named_step(label), !agrees(count), count, label));
    labels.into_iter().take(8).find_map(|(label, _)| {
        let is_wanted = timeline.range_labels.map(|known| known.as_deref() == Some(label));
        let spans: Vec<Span> = own().filter(|range| is_wanted[range.name]).map(|range| range.span).collect();
        let held = median(spans.iter().map(|span| sequence.place_at(span.end) - sequence.place_at(span.start)))?;
        let times = spans.iter().map(|span| span.start).chain(spans.iter().map(|span| span.end).max());
        let mut places: Vec<u32> = times.map(|time| sequence.place_at(time) as u32).collect();
        places.dedup();
        let rhythm = Rhythm::new(sequence, places, 1)?;
        let is_whole = 10 * held >= 9 * rhythm.length && by_work.is_none_or(|work| 4 * rhythm.weight >= work.weight);
        is_whole.then(|| Choice { rhythm, range: Some(label.to_owned()) })
    })
}
