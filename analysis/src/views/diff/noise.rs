//! How much of a difference between two runs their own steps' spread explains.

use std::ops::Range;

use serde::Serialize;

use crate::report::Steps;

/// A difference of up to so many standard errors is noise.
const ERRORS: f64 = 2.0;

/// Of a run's steps. A long run's report lists only the longest of each few, so these then lie a little high.
#[derive(Debug, Serialize)]
pub struct Spread {
    pub steps: u64,
    pub p10_ns: i64,
    pub median_ns: i64,
    pub p90_ns: i64,
}

impl Spread {
    pub(super) fn of(steps: &Steps) -> Self {
        let mut times = steps.times_ns.clone();
        times.sort_unstable();
        let [p10_ns, p90_ns] = [times.len() / 10, (times.len() * 9).div_ceil(10).saturating_sub(1)]
            .map(|at| times.get(at).copied().unwrap_or(steps.median_ns));
        Self { steps: steps.count, p10_ns: p10_ns.min(steps.median_ns), median_ns: steps.median_ns, p90_ns }
    }
}

/// The variance of a step's time as it bears on the mean step, and on the median one.
fn variances(steps: &Steps) -> [f64; 2] {
    let (listed, spread) = (steps.times_ns.len().max(1) as f64, Spread::of(steps));
    let mean = steps.times_ns.iter().map(|&time| time as f64).sum::<f64>() / listed;
    let squares: f64 = steps.times_ns.iter().map(|&time| (time as f64 - mean).powi(2)).sum();
    // For a normal distribution, the tenth and the ninetieth percentile lie 2.56 deviations apart, and a median's
    // error is 1.25 times a mean's.
    let robust = 1.25 * (spread.p90_ns as f64 - spread.p10_ns as f64) / 2.56;
    [squares / (listed - 1.0).max(1.0), robust.powi(2)]
}

/// The noise over the first run's steps, and whether the runs differ by no more. A few stalls make the mean uncertain
/// but not the median, so both must agree. The spread is that of the faster run: stalls that only the slower one has
/// are the difference itself.
pub(super) fn between(before: &Steps, after: &Steps) -> (i64, bool) {
    let faster = if before.mean_ns <= after.mean_ns { before } else { after };
    let samples = 1.0 / before.count as f64 + 1.0 / after.count as f64;
    let [mean, median] = variances(faster).map(|variance| ERRORS * (variance * samples).sqrt());
    let is_within = |a: i64, b: i64, noise: f64| a.abs_diff(b) as f64 <= noise;
    let is_noise = is_within(before.mean_ns, after.mean_ns, mean)
        && is_within(before.median_ns, after.median_ns, median.max(before.median_ns as f64 / 100.0));
    ((mean * before.count as f64) as i64, is_noise)
}

/// Of runs' times in order, those that are near their median. A run is odd if it is a quarter away, which is as far as
/// host-bound runs spread, or a tenth and four times as far as any other.
pub(super) fn usual_runs(times: &[f64]) -> Range<usize> {
    let off = |at: usize| (times[at] / times[times.len() / 2] - 1.0).abs();
    let is_usual = |&at: &usize| {
        let others = (0..times.len()).filter(|&other| other != at && other != times.len() / 2).map(off);
        off(at) <= 0.1 || off(at) <= 0.25 && others.reduce(f64::max).is_none_or(|next| off(at) <= 4.0 * next)
    };
    let mut usual = (0..times.len()).filter(is_usual);
    usual.clone().next().unwrap_or(0)..usual.next_back().map_or(0, |last| last + 1)
}
