//! How much of a difference between two runs their own steps' spread explains.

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

/// The squared standard errors of the mean step and of the median one.
fn variances(steps: &Steps) -> [f64; 2] {
    let (listed, spread) = (steps.times_ns.len().max(1) as f64, Spread::of(steps));
    let mean = steps.times_ns.iter().map(|&time| time as f64).sum::<f64>() / listed;
    let squares: f64 = steps.times_ns.iter().map(|&time| (time as f64 - mean).powi(2)).sum();
    // For a normal distribution, the tenth and the ninetieth percentile lie 2.56 deviations apart, and a median's
    // error is 1.25 times a mean's.
    let robust = 1.25 * (spread.p90_ns as f64 - spread.p10_ns as f64) / 2.56;
    [squares / (listed - 1.0).max(1.0), robust.powi(2)].map(|variance| variance / steps.count as f64)
}

/// The noise over the first run's steps, and whether the runs differ by no more. A few stalls make the mean uncertain
/// but not the median, so both must agree.
pub(super) fn between(before: &Steps, after: &Steps) -> (i64, bool) {
    let (old, new) = (variances(before), variances(after));
    let [mean, median] = [0, 1].map(|which| ERRORS * (old[which] + new[which]).sqrt());
    let is_within = |a: i64, b: i64, noise: f64| a.abs_diff(b) as f64 <= noise;
    let is_noise = is_within(before.mean_ns, after.mean_ns, mean)
        && is_within(before.median_ns, after.median_ns, median.max(before.median_ns as f64 / 100.0));
    ((mean * before.count as f64) as i64, is_noise)
}
