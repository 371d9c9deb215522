//! The upload page's list: windows, ticks and the search.

use std::fs;

use serde_json::json;

use super::Browser;
use super::app::{start, stored};
use crate::support::*;

fn fill(browser: &Browser, field: &str, text: &str) {
    browser.until("document.getElementById('windows').open");
    browser.eval(&format!("document.querySelector('{field}').value = ''"));
    browser.type_in(field, text);
}

#[test]
#[ignore = "needs a browser"]
fn a_window_is_named_as_chosen_a_wrong_one_leaves_no_row_and_all_go_with_their_trace() {
    let (folder, server, browser) = start(&[]);
    let id = stored(&server, "torch_item");
    let judge = |fields: &[(&str, &str)]| {
        fields.iter().for_each(|(field, text)| fill(&browser, field, text));
        browser.click("#windows-judge");
    };
    browser.click(&format!("#window-{id}"));
    judge(&[("#from", "2s"), ("#to", "1s")]);
    browser.await_text("#windows-problem", "swap the two");
    let known = browser.text("#steps-known");
    judge(&[("#range", "a range that is not listed")]);
    browser.await_text("#windows-problem", "a range that is not listed");
    browser.await_text("#count", "1 to 1 of 1");
    judge(&[("#first-step", "5"), ("#last-step", "10")]);
    browser.await_text("#traces li a", "torch_item (steps 5 to 10)");
    browser.until("!document.getElementById('windows').open");

    let report = server.get(&format!("/api/traces/{id}/report.json")).json();
    let from = int(&report["window"]["from_ns"]) / 1_000_000;
    let times = server.ask(&format!("POST /api/traces/{id}/windows?from={from}ms&to={}ms", from + 40), &[], &[]).id();
    browser.click(&format!("#window-{times}"));
    browser.until("document.getElementById('windows').open");
    assert_eq!(browser.text("#steps-known"), known);
    browser.click("#windows-cancel");

    browser.click(&format!("#delete-{id}"));
    let question = browser.get("/alert/text");
    assert_eq!(question, "Delete torch_item and its reports, with 2 windows of it?");
    browser.post("/alert/accept", json!({}));
    browser.await_text("#count", "No traces");
    assert_eq!((files_in(folder.path("data/traces")).len(), browser.text("#uploads")), (0, String::new()));
}

#[test]
#[ignore = "needs a browser"]
fn a_failed_file_and_a_dump_have_no_windows_and_a_refusal_names_what_is_taken() {
    let (folder, _server, browser) = start(&[]);
    browser.type_in("#files", &root().join("fixtures/recordings/run/misaligned.cudacore.zst").display().to_string());
    browser.type_in("#files", &folder.write("notes.txt", "some notes"));
    browser.until("document.querySelectorAll('#uploads button').length == 2");
    browser.await_text("#traces", "misaligned address");
    let refusal = browser.text("#uploads li:last-child");
    assert!(
        ["unstall run", "torch.profiler", "Nsight Systems", "core dumps"].iter().all(|kind| refusal.contains(kind)),
        "{refusal}"
    );
    assert_eq!(browser.eval("document.querySelectorAll('[id^=window-]').length"), 0);
    browser.set_width(390);
    browser.assert_accessible();
    (0..2).for_each(|_| browser.click("#uploads button"));
    assert_eq!(browser.text("#uploads"), "");
}

#[test]
#[ignore = "needs a browser"]
fn ticks_are_named_go_with_their_trace_and_tick_all_replaces_them() {
    let (_folder, server, browser) = start(&[]);
    let old = stored(&server, "torch_item");
    browser.click(&format!("#tick-{old}"));
    let ranks = files_in(root().join("fixtures/recordings/jobs/groups.nsys"));
    let upload =
        |(rank, path)| server.upload(&format!("?wait=true&name=job.rank{rank}"), &fs::read(path).unwrap()).id();
    let ids: Vec<String> = ranks.iter().enumerate().map(upload).collect();
    browser.type_in("#search", "job.rank");
    browser.await_text("#count", "of 4");
    assert_eq!(browser.text("#pair dd"), "torch_item");
    browser.click("#tick-all");
    browser.await_text("#hint", "4 ticked");
    assert!(!browser.text("#pair").contains("torch_item"));
    server.ask(&format!("DELETE /api/traces/{}", ids[1]), &[], &[]);
    browser.await_text("#hint", "3 ticked");
    assert!(!browser.text("#pair").contains("rank1"));
}

#[test]
#[ignore = "needs a browser"]
fn the_search_finds_what_the_list_shows_and_hides_no_new_upload() {
    let (_folder, server, browser) = start(&[]);
    let body = fs::read(recording("host_sleeps")).unwrap();
    ["first", "second"].iter().for_each(|name| _ = server.upload(&format!("?wait=true&name={name}"), &body));
    browser.await_text("#traces", "also named second");
    let shown = ["#traces b", "#traces p", "#traces p.faint"].map(|part| browser.text(part));
    for wanted in shown.iter().map(String::as_str).chain(["H200", "second"]) {
        browser.eval("void Object.assign(search, { value: 'zzz' }).oninput()");
        browser.await_text("#count", "No trace matches");
        browser.eval(&format!("void Object.assign(search, {{ value: {} }}).oninput()", json!(wanted)));
        browser.await_text("#count", "1 to 1 of 1");
    }
    browser.type_in("#files", &recording("free_in_loop"));
    browser.await_text("#traces", "free_in_loop");
}

#[test]
#[ignore = "needs a browser"]
fn of_runs_with_one_recorded_time_the_first_upload_is_before() {
    let (folder, server, browser) = start(&[]);
    let ids = [("run.sqlite", "healthy-pipeline"), ("run.fixed.sqlite", "healthy-training")].map(|(name, scenario)| {
        server.upload(&format!("?wait=true&name={name}"), &fs::read(folder.generated(scenario, &[])).unwrap()).json()
    });
    assert_eq!(ids[0]["recorded_at"], ids[1]["recorded_at"]);
    ids.iter().rev().for_each(|trace| browser.click(&format!("#tick-{}", trace["id"].as_str().unwrap())));
    assert_eq!(browser.text("#pair dd b"), "run.sqlite");
}
