//! The tables of `query`, and names that unstall prints and takes back.

use serde_json::Value;

use crate::support::*;

fn rows(trace: &str, sql: &str) -> Vec<Value> {
    items(&json(&["query", trace, sql])).to_vec()
}

#[test]
fn the_manual_defines_every_column() {
    let manual = std::fs::read_to_string(root().join("docs/query.md")).unwrap();
    for table in ["calls", "work", "ranges", "steps", "gaps", "findings"] {
        let section = manual.split("\n## ").find(|section| section.starts_with(&format!("`{table}`"))).unwrap();
        let first = rows(&recording("torch_item"), &format!("SELECT * FROM {table} LIMIT 1"));
        for column in first[0].as_object().unwrap().keys() {
            assert!(section.contains(&format!("`{column}`")), "{table}.{column}");
        }
    }
}

#[test]
fn steps_and_findings_are_those_of_the_report() {
    let trace = recording("torch_item");
    let report = report(&trace);
    let steps = &rows(&trace, "SELECT count(*) AS n, sum(duration_ns) AS ns FROM steps WHERE NOT is_warm_up")[0];
    assert_eq!(steps["n"], report["steps"]["count"]);
    assert_eq!(int(&steps["ns"]), int(&report["window"]["to_ns"]) - int(&report["window"]["from_ns"]));
    let key = |finding: &Value| ["rule", "severity", "saving_ns"].map(|field| finding[field].clone());
    assert_eq!(
        rows(&trace, "SELECT * FROM findings").iter().map(key).collect::<Vec<_>>(),
        items(&report["findings"]).iter().map(key).collect::<Vec<_>>()
    );
}

#[test]
fn gaps_and_work_fill_a_run_on_one_stream() {
    let trace = recording("blocking_memcpy");
    let work = &rows(&trace, "SELECT sum(duration_ns) AS busy, max(end_ns) - min(start_ns) AS span FROM work")[0];
    let gaps = &rows(&trace, "SELECT sum(duration_ns) AS idle FROM gaps")[0];
    assert_eq!(int(&work["busy"]) + int(&gaps["idle"]), int(&work["span"]));
}

#[test]
fn work_of_the_autograd_thread_is_in_the_range_that_waits_for_it() {
    let sql = "SELECT site, sum(duration_ns) AS ns FROM work GROUP BY site ORDER BY ns DESC";
    assert_eq!(rows(&recording("torch_item"), sql)[0]["site"], "work > step > backward");
}

#[test]
fn kernels_that_share_a_name_are_told_apart_and_taken_back() {
    const TRACE: &str = "fixtures/recordings/programs/tokenizer_in_loop.sqlite.zst";
    let report = report(TRACE);
    let names: Vec<&str> =
        items(&report["tables"]["kernels"]).iter().map(|row| row["label"].as_str().unwrap()).collect();
    let told_apart: Vec<_> = names.iter().filter(|name| name.starts_with("vectorized_elementwise_kernel<")).collect();
    assert!(told_apart.len() > 2, "{names:?}");
    let saving = |name: &str| int(&json(&["replay", TRACE, "--speedup", &format!("{name}=2")])["saving_ns"]);
    let (one, all) = (saving(told_apart[0]), saving("vectorized_elementwise_kernel"));
    assert!(0 < one && one < all, "{one} {all}");
    assert_eq!(saving("vectorized_elem…"), all);
}

#[test]
fn a_printed_range_is_taken_back() {
    let folder = Folder::new();
    let trace = folder.edited("torch_item", "UPDATE NVTX_EVENTS SET text = 'step ' || rowid WHERE text = 'step'");
    let site = report(&trace)["findings"][0]["site"]["label"].as_str().unwrap().to_owned();
    assert!(site.starts_with("work > step # > "), "{site}");
    let span = |trace: &str, range: &str| {
        let window = json(&["analyze", trace, "--nvtx", range])["window"].clone();
        [int(&window["from_ns"]), int(&window["to_ns"])]
    };
    assert_eq!(span(&trace, "step #"), span(&recording("torch_item"), "step"));
    assert_eq!(span(&trace, &site), span(&trace, site.rsplit(" > ").next().unwrap()));
}
