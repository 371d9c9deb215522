//! Predicted against measured times, by the same measures for every set of recordings.

use crate::docs::check_section;
use crate::{advice, jobs, programs, recordings};

/// The times of one fix, in any one unit.
pub struct Twin {
    pub before: f64,
    pub predicted: f64,
    pub measured: f64,
}

fn median_and_worst(twins: &[Twin], error: fn(&Twin) -> f64) -> [f64; 2] {
    let mut errors: Vec<f64> = twins.iter().map(|twin| 100.0 * error(twin).abs()).collect();
    errors.sort_by(f64::total_cmp);
    [(errors[(errors.len() - 1) / 2] + errors[errors.len() / 2]) / 2.0, errors[errors.len() - 1]]
}

#[test]
fn predictions_are_near_what_the_fixes_gained() {
    let sets = [
        ("Small programs with a planted fault", "All", recordings::twins()),
        ("Whole programs on real libraries", "2 of 7", programs::twins()),
        ("Advice, followed as worded", "All", advice::twins()),
        ("Jobs with a late rank, on one GPU", "All", jobs::twins()),
    ];
    let mut table =
        "| Set | Fixes | Used to develop the rules | Error of the saving: median, worst | Error of the time left: \
                     median, worst |\n|---|--:|---|--:|--:|\n"
            .to_owned();
    for (set, developed, twins) in sets {
        let [saving, worst_saving] = median_and_worst(&twins, |twin| (twin.predicted - twin.measured) / twin.before);
        let [left, worst_left] = median_and_worst(&twins, |twin| twin.predicted / twin.measured - 1.0);
        table += &format!(
            "| {set} | {} | {developed} | {saving:.1}, {worst_saving:.0} points | {left:.1}%, {worst_left:.0}% |\n",
            twins.len()
        );
    }
    check_section("README.md", "accuracy", &table);
}
