//! Advice that was applied as it is worded, and timed with no profiler.

use rayon::prelude::*;
use serde_json::Value;

use crate::accuracy::Twin;
use crate::docs::check_section;
use crate::recordings::expected;
use crate::support::*;

/// In percent. Where the recording is too large to bundle, it was noted from its report.
fn predicted(name: &str, case: &Value) -> f64 {
    if let Some(noted) = case["predicted"].as_f64() {
        return noted;
    }
    let rank = int(&case["rank"]) as usize;
    let report = report(&format!("fixtures/recordings/advice/{name}.unstall"));
    let finding = &report["findings"][rank - 1];
    assert_eq!((&finding["rule"], finding["severity"].as_str()), (&case["rule"], Some("warning")), "{name}");
    // A workload has one fault, so any further warning is listed with its case.
    let warnings =
        items(&report["findings"]).iter().filter(|other| other["severity"] == "warning" && *other != finding);
    let others: Vec<Value> = warnings.map(|other| other["rule"].clone()).collect();
    assert_eq!(others, case["others"].as_array().cloned().unwrap_or_default(), "{name}");
    let way = [finding].into_iter().chain(items(&finding["alternatives"])).find(|way| way["fix"] == case["fix"]);
    let way = way.unwrap_or_else(|| panic!("{name}'s twin applies other advice than {finding}"));
    let saving = if case["together"] == true { &report["combined_saving_ns"] } else { &way["saving_ns"] };
    let whole = report["replay"]["unprofiled_ns"].as_i64().unwrap_or(int(&report["replay"]["recorded_ns"]));
    100.0 * int(saving) as f64 / whole as f64
}

fn row(name: &str, case: &Value, twin: &Twin) -> String {
    let saving = |after: f64| format!("{:.0}%", 100.0 * (1.0 - after / twin.before));
    let rank = if case["rank"] == 1 { String::new() } else { format!(" (warning {})", case["rank"]) };
    let words = case["fix"].as_str().unwrap().split(' ').take(7).collect::<Vec<_>>().join(" ");
    let advice = format!("{}{rank}: `{words}`", case["rule"].as_str().unwrap());
    let predicted = saving(twin.predicted) + if case["predicted"].is_null() { "" } else { "†" };
    format!("| `{name}` | {advice} | {:.2} | {predicted} | {} |\n", twin.before, saving(twin.measured))
}

/// Checks each prediction, and the manual's table of them.
pub fn twins() -> Vec<Twin> {
    let mut table =
        "| Workload | Rule, and how its advice begins | Step, ms | Predicted saving | Measured |\n|---|---|--:|--:|--:|\n"
            .to_owned();
    let cases = expected("advice");
    let cases: Vec<_> = cases.as_object().unwrap().iter().collect();
    let predictions: Vec<_> = cases.par_iter().map(|(name, case)| predicted(name, case)).collect();
    let mut twins = Vec::new();
    for ((name, case), saving) in cases.into_iter().zip(predictions).filter(|((_, case), _)| case["step_ms"].is_array())
    {
        let [[before, measured], results] =
            ["step_ms", "results"].map(|key| [0, 1].map(|at| case[key][at].as_f64().unwrap()));
        // TF32, and the GPU's own sine, round differently.
        let tolerance = if case["rounds"] == true { 5e-4 } else { 1e-4 };
        assert!((results[0] - results[1]).abs() <= tolerance * results[0].abs(), "{name} changed its result");
        let twin = Twin { before, predicted: before * (1.0 - saving / 100.0), measured };
        table += &row(name, case, &twin);
        twins.push(twin);
    }
    let near = twins.iter().filter(|twin| (twin.predicted - twin.measured).abs() < 0.05 * twin.before).count();
    assert!(2 * near > twins.len(), "{table}");
    check_section("docs/accuracy.md", "advice", &table);
    twins
}

#[test]
fn nobody_is_told_to_rewrite_a_trainers_own_loop() {
    let found = report("fixtures/recordings/advice/lightning_trainer.pageable_upload.unstall");
    let inside = items(&found["findings"]).iter().find(|finding| finding["rule"] == "host-work").unwrap();
    assert!(inside["title"].as_str().unwrap().contains("_TrainingEpochLoop.advance"), "{inside}");
    assert!(inside["fix"].as_str().unwrap().contains("not yours to rewrite"), "{inside}");
    assert!(items(&inside["alternatives"]).is_empty(), "{inside}");
}

#[test]
fn an_autotuners_trials_are_not_the_steps() {
    let found = report("fixtures/recordings/advice/triton_kernels.size_in_key.unstall");
    assert_eq!([&found["steps"]["count"], &found["findings"][0]["count"]], [20, 5]);
}
