//! Every real recording gets the diagnosis that its program calls for, and a prediction that its twin bears out.

use std::fmt::Write;

use rayon::prelude::*;
use serde_json::Value;

use crate::accuracy::Twin;
use crate::docs::check_section;
use crate::support::*;

const GPUS: [&str; 2] = ["h200", "h100"];

pub fn expected(gpu: &str) -> Value {
    read_json(root().join(format!("fixtures/recordings/{gpu}/expected.json")))
}

fn cases() -> Vec<(&'static str, String, Value)> {
    GPUS.into_iter()
        .flat_map(|gpu| {
            expected(gpu).as_object().unwrap().clone().into_iter().map(move |(name, case)| (gpu, name, case))
        })
        .collect()
}

fn names(value: &Value) -> Vec<&str> {
    items(value).iter().map(|name| name.as_str().unwrap()).collect()
}

#[test]
fn each_recording_gets_its_diagnosis() {
    cases().par_iter().for_each(|(gpu, name, case)| {
        let report = report(&recording_of(gpu, name));
        let (raised, wanted) = (alarms(&report), names(&case["first"]));
        let context = format!("{gpu}/{name} raised {raised:?}");
        assert_eq!(report["totals"], case["totals"], "{context}");
        assert!(case["healthy"] != true || raised.is_empty(), "{context}");
        assert!(!names(&case["absent"]).iter().any(|rule| raised.contains(rule)), "{context}");
        let is_hang = |rule: &&str| rule.starts_with("hung");
        assert_eq!(raised.iter().any(is_hang), wanted.iter().any(is_hang), "{context}");
        assert!(wanted.is_empty() || raised.first().is_some_and(|first| wanted.contains(first)), "{context}");
        let mut first = report["findings"][0].clone();
        first.as_object_mut().map(|finding| finding.remove("excerpt"));
        names(&case["mentions"])
            .iter()
            .for_each(|text| assert!(first.to_string().contains(text), "{context}, without {text}"));
        if case["kind"] != "stall" && !report["replay"].is_null() {
            let ratio = int(&report["replay"]["replayed_ns"]) as f64 / int(&report["replay"]["recorded_ns"]) as f64;
            assert!(
                int(&report["replay"]["recorded_ns"]) < 10_000_000 || (ratio - 1.0).abs() < 0.05,
                "{context}, replayed at {ratio}"
            );
        }
        crate::consistency::check_invariants(&report, &context);
    });
}

/// Checks each prediction, and the manual's table of them.
pub fn twins() -> Vec<Twin> {
    let twins: Vec<_> = cases().into_iter().filter(|(.., case)| case["work_ns"].is_i64()).collect();
    let row = |(gpu, name, case): &(&str, String, Value)| {
        let report = json(&["analyze", &recording_of(gpu, name), "--nvtx", "work"]);
        let rules = names(&case["first"]);
        let finding = items(&report["findings"])
            .iter()
            .find(|finding| rules.is_empty() || rules.contains(&finding["rule"].as_str().unwrap()))
            .unwrap();
        let (rule, saving) = if case["combined"] == true {
            (alarms(&report).join(" + "), &report["combined_saving_ns"])
        } else {
            (finding["rule"].as_str().unwrap().to_owned(), &finding["saving_ns"])
        };
        let [recorded, predicted, measured] =
            [int(&case["work_ns"]), int(&case["work_ns"]) - int(saving), int(&case["fixed_work_ns"])]
                .map(|ns| ns as f64 / 1e6);
        let error = 100.0 * (predicted / measured - 1.0);
        let is_first_slice = ["free_in_loop", "pageable_async", "default_stream_barrier"].contains(&name.as_str());
        let cautious = finding["saving_range_ns"][0].as_i64().map(|low| recorded - low as f64 / 1e6);
        // Where the model gives a range, the measured time lies inside it.
        let is_in_range = cautious.is_some_and(|cautious| (predicted..=cautious).contains(&measured));
        assert!(
            error.abs() <= if is_first_slice { 3.0 } else { 10.0 } || is_in_range,
            "{gpu}/{name} is off by {error:.1}%"
        );
        let range = cautious
            .filter(|_| case["combined"] != true)
            .map_or(String::new(), |cautious| format!(" to {cautious:.1}"));
        let blamed: Vec<&Value> = match case["combined"] == true {
            true => items(&report["findings"]).iter().filter(|finding| finding["severity"] == "warning").collect(),
            false => vec![finding],
        };
        let naive =
            100.0 * ((recorded - crate::naive::saving(&recording_of(gpu, name), &blamed) / 1e6) / measured - 1.0);
        (
            ([error.abs(), naive.abs()], Twin { before: recorded, predicted, measured }),
            format!(
                "| {} | `{name}` | {rule} | {recorded:.1} | {predicted:.1}{range} | {measured:.1} | {error:+.1}% | \
                 {naive:+.1}% |\n",
                gpu.to_uppercase()
            ),
        )
    };
    let ((errors, times), rows): ((Vec<[f64; 2]>, _), Vec<String>) = twins.par_iter().map(row).unzip();
    let programs: std::collections::BTreeSet<_> = twins.iter().map(|(_, name, _)| name.split('.').next()).collect();
    let mut table = format!(
        "{} programs give {} pairs of recordings.\n\n| | Pairs within 3% | Median error | Worst |\n|---|--:|--:|--:|\n",
        programs.len(),
        twins.len()
    );
    for (at, method) in ["Replay", "Naive guess"].into_iter().enumerate() {
        let mut errors: Vec<f64> = errors.iter().map(|both| both[at]).collect();
        errors.sort_by(f64::total_cmp);
        let (near, median) = (errors.partition_point(|&error| error <= 3.0), errors[errors.len() / 2]);
        assert!(at == 1 || median <= 1.5, "the median error is {median}");
        writeln!(table, "| {method} | {near} | {median:.1}% | {:.0}% |", errors[errors.len() - 1]).unwrap();
    }
    write!(
        table,
        "\n| GPU | Program | Fix | Recorded ms | Predicted ms | Measured ms | Error | Naive error \
         |\n|---|---|---|--:|--:|--:|--:|--:|\n{}",
        rows.concat()
    )
    .unwrap();
    check_section("docs/accuracy.md", "twins", &table);
    times
}

#[test]
fn faults_that_mask_each_other_are_both_reported() {
    let report = report(&recording_of("h100", "two_faults"));
    assert_eq!(alarms(&report).len(), 2);
    for finding in &items(&report["findings"])[..2] {
        assert!(int(&finding["masked_by"]["adds_ns"]) > 10 * int(&finding["saving_ns"]));
    }
}

#[test]
fn one_cause_gives_one_finding() {
    for name in [
        "cross_thread_sync",
        "sync_too_wide",
        "host_serializes_streams",
        "torch_item",
        "lazy_load_stall",
        "waits_for_host",
    ] {
        assert_eq!(alarms(&report(&recording(name))).len(), 1, "{name}");
    }
}

#[test]
fn advice_and_sites_are_in_the_users_terms() {
    let torch = &report(&recording("torch_item.stacks"))["findings"][0];
    assert_eq!((&torch["site"]["label"], &torch["site"]["function"]), (&"frameworks.py:60".into(), &"step".into()));
    assert!(torch["fix"].as_str().unwrap().contains(".item()"));
    assert!(
        report(&recording_of("h100", "jax_loss"))["findings"][0]["fix"]
            .as_str()
            .unwrap()
            .contains("copy_to_host_async")
    );
    assert_eq!(report(&recording("free_in_loop.stacks"))["findings"][0]["site"]["label"], "free_in_loop(bool)");
    assert!(report(&recording_of("h100", "torch_item_per_parameter"))["findings"][0]["saving_range_ns"].is_array());
}

#[test]
fn polls_that_nsys_does_not_list_are_found() {
    assert_eq!(alarms(&report(&recording("query_polling.default"))), ["polling"]);
}

#[test]
fn a_hang_is_seen_whatever_the_window() {
    assert_eq!(alarms(&json(&["analyze", &recording("stall_in_loop"), "--to", "100ms"])), ["hung-kernel"]);
}

#[test]
fn a_collective_that_ends_with_its_release_waits_for_a_peer() {
    let folder = Folder::new();
    let report = report(
        &folder
            .edited("waits_for_peer", "UPDATE StringIds SET value = 'ncclDevKernel_SendRecv' WHERE value = 'receive'"),
    );
    assert_eq!(report["findings"][0]["title"], "ncclDevKernel_SendRecv waits for a peer");
}
