//! Lines up two ranks' runs of one series of collectives by their ends, since the ranks' clocks say nothing.

use crate::base::{US, median};

/// Captures start up to this many collectives apart.
const REACH: i64 = 64;
/// About this many pairs are compared.
const SAMPLES: usize = 200;
/// Ends that agree this well need no other shift to be tried.
const EXACT: i64 = 3 * US;

/// The end of each run, and what tells it from its neighbours: its name and size.
pub(super) type Series = [(i64, u64)];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Alignment {
    /// The other's run `n` is the model's run `n + shift`.
    pub shift: i64,
    /// What to add to the other's clock.
    pub offset: i64,
    /// By how much the time from one end to the next differs between the two, on average.
    pub jitter: i64,
}

fn try_shift(model: &Series, other: &Series, shift: i64, has_one_clock: bool) -> Option<Alignment> {
    let model = model.get(shift.max(0) as usize..)?;
    let other = other.get((-shift).max(0) as usize..)?;
    let common = model.len().min(other.len());
    let sampled = || (0..common).step_by(common.div_ceil(SAMPLES) | 1);
    let apart = |at: usize| model[at].0 - other[at].0;
    let unlike = sampled().filter(|&at| model[at].1 != other[at].1).count();
    (common > 0 && 4 * unlike <= sampled().count()).then_some(())?;
    let offset = if has_one_clock { 0 } else { median(sampled().map(apart)).unwrap_or(0) };
    // Clocks drift, so each pair is compared with the one before.
    let error = |at: usize| (apart(at) - if has_one_clock { 0 } else { apart(at.saturating_sub(1)) }).abs();
    Some(Alignment { shift, offset, jitter: sampled().map(error).sum::<i64>() / sampled().count() as i64 })
}

/// None if at no shift do the two end together, as those of different jobs do not.
pub(super) fn align(model: &Series, other: &Series, has_one_clock: bool) -> Option<Alignment> {
    let (surplus, shorter) = (model.len() as i64 - other.len() as i64, model.len().min(other.len()) as i64);
    let at = |shift: i64| try_shift(model, other, shift, has_one_clock);
    // Captures mostly start together or end together. A loop looks alike at other shifts, which must do far better.
    let likely = [0, surplus].into_iter().filter_map(at).min_by_key(|found| found.jitter);
    let reach = if likely.is_some_and(|found| found.jitter <= EXACT) { 0 } else { REACH.min(shorter / 3) };
    let shifts = (-reach..=reach)
        .chain(surplus - reach..=surplus + reach)
        .chain((0..surplus.abs().min(4 * REACH)).map(|shift| shift * surplus.signum()));
    let best = shifts.filter_map(at).min_by_key(|found| found.jitter)?;
    let found = likely.filter(|likely| likely.jitter <= 3 * best.jitter + EXACT).unwrap_or(best);
    let period = (model.last()?.0 - model[0].0) / model.len() as i64;
    (shorter < 4 || found.jitter <= period * 2 / 5 + EXACT).then_some(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn series(steps: impl Iterator<Item = i64>, clock: i64) -> Vec<(i64, u64)> {
        steps.map(|step| (clock + step * 10_000 * US + step * step % 7 * 300 * US + step % 5 * 100 * US, 0)).collect()
    }

    #[test]
    fn captures_that_start_apart_are_lined_up_whatever_their_clocks() {
        let found = align(&series(0..30, 0), &series(3..33, 95_000 * US), false);
        assert_eq!(found, Some(Alignment { shift: 3, offset: -95_000 * US, jitter: 0 }));
    }

    #[test]
    fn another_jobs_collectives_fit_nowhere() {
        let slower: Vec<_> = series(0..30, 0).into_iter().map(|(end, what)| (2 * end, what)).collect();
        assert_eq!(align(&series(0..30, 0), &slower, false), None);
    }
}
