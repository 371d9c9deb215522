//! Advice that was applied as it is worded, and timed with no profiler.

use rayon::prelude::*;
use serde_json::Value;

use crate::accuracy::Twin;
use crate::docs::check_section;
use crate::recordings::expected;
use crate::support::*;

/// `NAME_or_WAY` is a further twin of the workload `NAME`. It has that one's case, with its own times and results.
fn with_its_workload(name: &str, cases: &Value) -> (String, Value) {
    let workload = name.split("_or_").next().unwrap();
    let mut case = cases[workload].clone();
    case.as_object_mut().unwrap().extend(cases[name].as_object().unwrap().clone());
    (workload.to_owned(), case)
}

/// In percent, if the finding has a price. Where the recording is too large to bundle, it was noted from its report.
fn predicted(name: &str, case: &Value) -> Option<f64> {
    if case["predicted"].is_number() || case["undrawn"] == true {
        return case["predicted"].as_f64();
    }
    let rank = int(&case["rank"]) as usize;
    let ending = if case["nsys"] == true { "sqlite.zst" } else { "unstall" };
    let report = report(&format!("fixtures/recordings/advice/{name}.{ending}"));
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
    Some(100.0 * saving.as_f64()? / whole as f64)
}

fn row(name: &str, case: &Value, [before, after]: [f64; 2], saving: Option<f64>) -> String {
    let rank =
        case["rank"].as_i64().filter(|&rank| rank > 1).map_or(String::new(), |rank| format!(" (warning {rank})"));
    let fix = case["fix"].as_str().unwrap();
    let words =
        case["way"].as_str().map_or_else(|| fix.split(' ').take(7).collect::<Vec<_>>().join(" "), str::to_owned);
    assert!(fix.contains(&words), "{name}'s twin applies {words}, which its advice does not name");
    let advice = format!("{}{rank}: `{words}`", case["rule"].as_str().unwrap());
    let predicted = match saving {
        Some(saving) => format!("{saving:.0}%{}", if case["predicted"].is_null() { "" } else { "†" }),
        None if case["undrawn"] == true => "not advised".to_owned(),
        None => "no price".to_owned(),
    };
    let measured = format!(
        "{}%{}",
        (100.0 * (1.0 - after / before)).round() as i64,
        if case["shares_gpu"] == true { "‡" } else { "" }
    );
    format!("| `{name}` | {advice} | {before:.2} | {predicted} | {measured} |\n")
}

/// Checks each prediction, and the manual's table of them.
pub fn twins() -> Vec<Twin> {
    let mut table =
        "| Workload | Rule, and the advice that was applied | Step, ms | Predicted saving | Measured |\n|---|---|--:|--:|--:|\n"
            .to_owned();
    let cases = expected("advice");
    let cases: Vec<_> = cases.as_object().unwrap().keys().map(|name| (name, with_its_workload(name, &cases))).collect();
    let predictions: Vec<_> = cases.par_iter().map(|(_, (workload, case))| predicted(workload, case)).collect();
    let mut twins = Vec::new();
    for ((name, (_, case)), saving) in cases.iter().zip(predictions) {
        let [[before, measured], results] =
            ["step_ms", "results"].map(|key| [0, 1].map(|at| case[key][at].as_f64().unwrap()));
        // TF32, half precision and the GPU's own sine round differently.
        let tolerance = if case["rounds"] == true { 5e-4 } else { 1e-4 };
        assert!((results[0] - results[1]).abs() <= tolerance * results[0].abs(), "{name} changed its result");
        table += &row(name, case, [before, measured], saving);
        let twin = |saving: f64| Twin { before, predicted: before * (1.0 - saving / 100.0), measured };
        twins.extend(saving.filter(|_| case["shares_gpu"] != true).map(twin));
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

#[test]
fn cudnns_search_in_each_step_is_priced_with_its_trials() {
    let found = report("fixtures/recordings/advice/torch_habits.benchmarked_in_float32.unstall");
    assert_eq!([&found["steps"]["count"], &found["findings"][0]["count"]], [10, 10]);
    assert!(int(&found["findings"][0]["saving_ns"]) > int(&found["replay"]["unprofiled_ns"]) * 9 / 10);
}

#[test]
fn threads_that_each_step_starts_anew_are_counted_once() {
    let found = &report("fixtures/recordings/advice/cuda_streams.threads_share_stream.unstall")["findings"][0];
    assert_eq!(found["title"], "4 threads launch into one stream");
}

#[test]
fn a_copy_that_a_library_makes_by_itself_is_not_the_users_to_change() {
    let found = &report("fixtures/recordings/advice/transformers_trainer.eager_attention.unstall")["findings"][1];
    assert_eq!(found["rule"], "blocking-copy");
    assert!(found["fix"].as_str().unwrap().contains("(transformers)'s own, and not yours to remove"), "{found}");
}

#[test]
fn an_option_that_serves_two_ways_is_named_once() {
    let found = &report("fixtures/recordings/advice/lightning_trainer.drawn_bar.unstall")["findings"][2];
    assert!(found["fix"].as_str().unwrap().contains("refresh_rate") && items(&found["alternatives"]).is_empty());
}

#[test]
fn the_sleep_of_a_librarys_threads_is_not_drawn_as_host_code() {
    let excerpt = &report("fixtures/recordings/advice/jax_steps.checkpoints.unstall")["findings"][0]["excerpt"];
    let pauses = items(&excerpt["recorded"]).iter().filter(|bar| bar["kind"] == "pause");
    let lanes: Vec<_> = pauses.map(|bar| excerpt["lanes"][int(&bar["lane"]) as usize]["label"].to_string()).collect();
    assert!(!lanes.is_empty() && lanes.iter().all(|lane| lane.contains("MainThread")), "{lanes:?}");
}

#[test]
fn host_time_from_several_places_says_so() {
    let text = ok(&["analyze", "fixtures/recordings/advice/lightning_trainer.progress_bar.unstall"]);
    assert!(text.contains("host code    in several places  → scalar-readback"), "{text}");
}
