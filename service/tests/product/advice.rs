//! Advice that was applied as it is worded, and timed with no profiler.

use crate::accuracy::Twin;
use crate::docs::check_section;
use crate::recordings::expected;
use crate::support::*;

/// Checks each prediction, and the manual's table of them.
pub fn twins() -> Vec<Twin> {
    let mut table =
        "| Workload | Rule | Advice | Step, ms | Predicted saving | Measured |\n|---|---|---|--:|--:|--:|\n".to_owned();
    let (mut errors, mut twins) = (Vec::new(), Vec::new());
    for (name, case) in expected("advice").as_object().unwrap() {
        let (report, advice) =
            (report(&format!("fixtures/recordings/advice/{name}.unstall")), case["advice"].as_str().unwrap());
        let finding = &report["findings"][0];
        assert_eq!(finding["rule"], case["first"], "{name}");
        let way = [finding]
            .into_iter()
            .chain(items(&finding["alternatives"]))
            .find(|way| way["fix"].as_str().unwrap().contains(advice));
        let whole = report["replay"]["unprofiled_ns"].as_i64().unwrap_or(int(&report["replay"]["recorded_ns"]));
        let predicted =
            100.0 * int(&way.unwrap_or_else(|| panic!("{name}: {finding}"))["saving_ns"]) as f64 / whole as f64;
        let [[before, after], results] =
            ["step_ms", "results"].map(|key| [0, 1].map(|at| case[key][at].as_f64().unwrap()));
        assert!((results[0] / results[1] - 1.0).abs() < 1e-4, "{name} changed its result");
        let measured = 100.0 * (1.0 - after / before);
        twins.push(Twin { before, predicted: before * (1.0 - predicted / 100.0), measured: after });
        errors.push((predicted - measured).abs());
        table += &format!(
            "| `{name}` | {} | {advice} | {before:.1} | {predicted:.0}% | {measured:.0}% |\n",
            case["first"].as_str().unwrap()
        );
    }
    errors.sort_by(f64::total_cmp);
    assert!(errors[errors.len() / 2] < 5.0, "{table}");
    check_section("docs/accuracy.md", "advice", &table);
    twins
}
