//! A report agrees with its account, and with itself.

use rayon::prelude::*;
use serde_json::{Value, json};

use crate::support::*;

fn window(report: &Value) -> i64 {
    int(&report["window"]["to_ns"]) - int(&report["window"]["from_ns"])
}

/// `1.20 s` in nanoseconds, where a text begins with it.
fn time_at(text: &str) -> f64 {
    let mut words = text.split([' ', ',', ')']);
    let number: f64 = words.next().unwrap().parse().unwrap_or_else(|_| panic!("no time in {text}"));
    number
        * 1000f64
            .powi(["ns", "µs", "ms", "s"].iter().position(|unit| words.clone().next() == Some(unit)).unwrap() as i32)
}

fn after<'a>(text: &'a str, marker: &str) -> &'a str {
    text.split_once(marker).unwrap_or_else(|| panic!("no {marker} in {text}")).1
}

fn is_near(a: f64, b: f64) -> bool {
    (a / b - 1.0).abs() < 0.11
}

pub fn check_invariants(report: &Value, context: &str) {
    let (window, findings) = (window(report), items(&report["findings"]));
    let total = |shares: &str| items(&report[shares]).iter().map(|share| int(&share["time_ns"])).sum::<i64>();
    assert_eq!(["account", "breakdown", "critical_path"].map(total), [window; 3], "{context}");
    let work = items(&report["account"]).iter().filter(|row| row["kind"] == "kernel" || row["kind"] == "copy");
    let busy: i64 = work.map(|row| int(&row["time_ns"])).sum();
    assert_eq!(busy, int(&report["gpu"]["busy_ns"]), "{context}");
    let savings = findings.iter().filter_map(|finding| finding["saving_ns"].as_i64());
    assert!(
        savings.chain([int(&report["combined_saving_ns"])]).all(|saving| (0..=window).contains(&saving)),
        "{context}"
    );
    assert!(
        report["verdict"]["status"] != "healthy"
            || 100 * busy > 85 * window
            || report["account"].to_string().contains("\"requests\""),
        "{context}"
    );

    let is_listed = |rule: &Value| rule.is_null() || findings.iter().any(|finding| finding["rule"] == *rule);
    for finding in findings {
        assert!(is_listed(&finding["masked_by"]["rule"]) && is_listed(&finding["covered_by"]), "{context}: {finding}");
        for line in
            items(&finding["evidence"]).iter().filter_map(Value::as_str).filter(|line| line.contains(" pauses, "))
        {
            let count = line.split_once(" pauses, ").unwrap().0.rsplit(' ').next().unwrap().replace(',', "");
            let all = time_at(line.split_once("idles for ").or(line.rsplit_once(": ")).unwrap().1);
            assert!(
                is_near(time_at(after(line, " pauses, ")) * count.parse::<f64>().unwrap(), all),
                "{context}: {line}"
            );
            // A rank that shares its GPU has an account of its own.
            assert!(all < 1.06 * (window - busy) as f64 || !report["ranks"].is_null(), "{context}: {line}");
        }
    }
}

#[test]
fn every_bundled_trace_has_a_whole_account() {
    let folders = [
        "advice",
        "host",
        "h100",
        "h200",
        "programs",
        "run",
        "torch",
        "edited",
        "jobs/groups.nsys",
        "jobs/groups.torch",
    ];
    let files = folders.iter().flat_map(|folder| files_in(root().join("fixtures/recordings").join(folder)));
    let files: Vec<_> =
        files.filter(|file| file.extension().is_some_and(|end| end == "zst" || end == "unstall")).collect();
    assert!(files.len() > 200);
    files.par_iter().for_each(|file| {
        let file = file.to_str().unwrap();
        let ran = run(&["analyze", file, "--format", "json"]);
        let Ok(report) = serde_json::from_str::<Value>(&ran.out) else { return assert_eq!(ran.code, Some(2)) };
        if !report["replay"].is_null() {
            check_invariants(&report, file);
        }
    });
}

#[test]
fn the_headline_gives_the_mean_step_and_both_ends_of_a_range() {
    let snapshots = "fixtures/recordings/programs/wave_snapshots.sqlite.zst";
    let (text, found) = (ok(&["analyze", snapshots]), report(snapshots));
    let (steps, lines) = (int(&found["steps"]["count"]), after(&text, "Where a step goes\n"));
    let mean = (window(&found) / steps) as f64;
    assert!(
        mean > 3.0 * int(&found["steps"]["median_ns"]) as f64 && is_near(time_at(after(&text, " steps of ")), mean)
    );
    assert!(is_near(lines.lines().take_while(|line| !line.is_empty()).map(|line| time_at(line.trim())).sum(), mean));
    let headline = ok(&["analyze", "fixtures/recordings/gpt/round3.sqlite.zst"]).lines().next().unwrap().to_owned();
    assert!(headline.contains(" ms to ") && !headline.contains("about"), "{headline}");
}

/// Each launch goes to the next of five GPUs, so that all idle during one pause.
#[test]
fn several_gpus_idle_for_no_more_than_the_window() {
    let folder = Folder::new();
    let spread = "UPDATE CUPTI_ACTIVITY_KIND_KERNEL SET deviceId = rowid % 5, streamId = 100 + rowid % 5";
    let found = report(&folder.edited("sync_every_kernel", spread));
    check_invariants(&found, "five GPUs");
    let by_gpu = json(&[
        "query",
        &folder.edited("launch_bound", spread),
        "SELECT sum(duration_ns) AS ns FROM account GROUP BY gpu",
    ]);
    assert!(items(&by_gpu).len() == 5 && items(&by_gpu).iter().all(|row| *row == by_gpu[0]), "{by_gpu}");
}

#[test]
fn the_account_can_be_queried_and_its_rows_tile_the_window() {
    let trace = "fixtures/recordings/programs/tokenizer_in_loop.sqlite.zst";
    let (found, rows) = (report(trace), json(&["query", trace, "SELECT * FROM account"]));
    let end = items(&rows).iter().fold(&found["window"]["from_ns"], |reached, row| {
        assert_eq!(&row["start_ns"], reached);
        &row["end_ns"]
    });
    assert_eq!(end, &found["window"]["to_ns"]);
    let claimed = |rows: &Value, time: &str| -> i64 {
        items(rows).iter().filter(|row| row["rule"] == "input-stall").map(|row| int(&row[time])).sum()
    };
    assert!(
        claimed(&rows, "duration_ns") == claimed(&found["account"], "time_ns") && claimed(&rows, "duration_ns") > 0
    );
}

#[test]
fn a_straggler_is_not_healthy_and_an_absent_rank_gets_no_advice_on_speed() {
    let members = |job: &str| json(&["analyze", &format!("fixtures/recordings/jobs/{job}")])["members"].take();
    let (late, absent) = (members("groups.nsys"), members("absent.nsys"));
    assert_eq!([&late[3]["status"], &late[3]["first_rule"]], [&json!("slow"), &json!("input-stall")]);
    assert_eq!([&absent[2]["status"], &absent[2]["first_rule"]], [&json!("hung"), &Value::Null]);
}

/// In the order of the table in docs/architecture.md.
#[test]
fn the_modules_of_the_analysis_import_only_those_before_them() {
    let page = std::fs::read_to_string(root().join("docs/architecture.md")).unwrap();
    let table = after(&page, "## analysis").split("## service").next().unwrap();
    let order: Vec<&str> =
        table.lines().filter_map(|line| line.strip_prefix("| `")?.split(['/', '`']).next()).collect();
    let (mut left, source) = (vec![root().join("analysis/src")], root().join("analysis/src"));
    while let Some(path) = left.pop() {
        if path.is_dir() {
            left.extend(std::fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
            continue;
        }
        let own = path.strip_prefix(&source).unwrap().to_str().unwrap().split(['/', '.']).next().unwrap().to_owned();
        let Some(place) = order.iter().position(|name| *name == own) else {
            assert!(own == "lib" || own == "testing", "{own} is not listed");
            continue;
        };
        let text = std::fs::read_to_string(&path).unwrap();
        let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        for later in &order[place + 1..] {
            assert!(!code.contains(&format!("crate::{later}")), "{} imports {later}", path.display());
        }
    }
}
