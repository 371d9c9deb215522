//! The upload page.

use std::fs;

use serde_json::{Value, json};

use super::{Browser, ENTER};
use crate::support::server::{Server, serve};
use crate::support::*;

fn home(browser: &Browser, server: &Server) {
    browser.open(&format!("http://{}/", server.address));
}

pub(super) fn start(flags: &[&str]) -> (Folder, Server, Browser) {
    let (folder, browser) = (Folder::new(), Browser::start());
    let server = Server::start(&folder.path("data"), flags);
    home(&browser, &server);
    browser.await_text("#count", "No traces");
    (folder, server, browser)
}

pub(super) fn stored(server: &Server, name: &str) -> String {
    server.upload(&format!("?wait=true&name={name}"), &fs::read(recording(name)).unwrap()).id()
}

/// On the same port, with the same data.
fn restarted(folder: &Folder, address: &str, token: &str) -> Server {
    Server::spawn(unstall(&["serve", "--listen", address, "--data", &folder.path("data")]).env("UNSTALL_TOKEN", token))
}

#[test]
#[ignore = "needs a browser"]
fn the_earlier_run_is_before_whichever_upload_ends_first() {
    for order in [["free_in_loop", "free_in_loop.fixed"], ["free_in_loop.fixed", "free_in_loop"]] {
        let (_folder, server, browser) = start(&[]);
        let ids = order.map(|name| stored(&server, name));
        ids.iter().for_each(|id| browser.click(&format!("#tick-{id}")));
        let pair = browser.text("#pair");
        assert!(pair.starts_with("Before\nfree_in_loop H200 · 60 steps of 2.") && pair.contains("recorded"), "{pair}");
        browser.assert_accessible();
        browser.click("#swap");
        browser.click("#compare");
        browser.await_text("h1", "slower");
        browser.click("#swap");
        browser.await_text("h1", "faster");
        browser.assert_accessible();
    }
}

#[test]
#[ignore = "needs a browser"]
fn uploads_go_on_while_a_report_is_opened() {
    let (_folder, server, browser) = start(&[]);
    let id = stored(&server, "free_in_loop");
    browser.await_text("#traces", "free_in_loop");
    let network = |rate: i64| {
        let conditions = json!({ "offline": false, "latency": 0, "downloadThroughput": -1, "uploadThroughput": rate });
        browser.devtools("Network.emulateNetworkConditions", conditions);
    };
    network(100);
    browser.type_in("#files", &recording("torch_item"));
    browser.click(&format!("#html-{id}"));
    eventually("a second tab", || {
        items(&browser.devtools("Target.getTargets", json!({}))["targetInfos"])
            .iter()
            .any(|tab| tab["url"].to_string().contains(&id))
    });
    network(-1);
    browser.await_text("#uploads", "Open the report");
}

#[test]
#[ignore = "needs a browser"]
fn another_window_is_chosen_from_what_the_trace_has_and_is_not_compared_with_it() {
    let (_folder, server, browser) = start(&[]);
    let id = stored(&server, "torch_item");
    browser.click(&format!("#window-{id}"));
    browser.until("[...ranges.options].some(option => option.value == 'step')");
    browser.assert_accessible();
    browser.type_in("#from", "soon");
    browser.click("#windows-judge");
    browser.await_text("#windows-problem", "such as 200ms");
    browser.type_in("#range", "step");
    browser.click("#windows-judge");
    browser.await_text("#uploads", "Open the report");
    browser.await_text("#traces li:first-child a", "torch_item (range step)");
    (1..=2).for_each(|row| browser.click(&format!("#traces li:nth-child({row}) input")));
    browser.await_text("#hint", "cannot be compared");
    assert_eq!(browser.eval("document.getElementById('compare').hidden"), true);
    let part = server.get("/api/traces").json()["traces"][0]["id"].as_str().unwrap().to_owned();
    server.get(&format!("/api/diff.html?before={id}&after={part}")).assert_error(422, "two windows of one run");
    assert_eq!(server.get(&format!("/api/diff.json?before={id}&after={part}")).json()["measured_gain_ns"], Value::Null);
    browser.click("#uploads a");
    browser.await_text("header", "with all that lies between");
}

#[test]
#[ignore = "needs a browser"]
fn the_page_catches_up_after_a_restart_and_asks_for_a_new_token() {
    let (folder, server, browser) = start(&[]);
    let address = server.address.clone();
    drop(server);
    browser.type_in("#files", &recording("free_in_loop"));
    browser.until("!document.getElementById('away').hidden");
    let server = restarted(&folder, &address, "");
    browser.await_text("#traces", "cudaFree waits");
    assert_eq!(browser.eval("document.getElementById('away').hidden"), true);

    drop(server);
    browser.type_in("#files", &recording("torch_item"));
    let server = restarted(&folder, &address, "secret");
    browser.type_in("#token", &format!("gueß{ENTER}"));
    browser.await_text("#refusal", "not the token");
    browser.assert_accessible();
    drop(server);
    browser.eval("document.getElementById('token').value = ''");
    browser.type_in("#token", &format!("secret{ENTER}"));
    browser.await_text("#refusal", "does not answer");
}

#[test]
#[ignore = "needs a browser"]
fn two_servers_on_one_host_sign_in_and_out_apart() {
    let (folder, browser) = (Folder::new(), Browser::start());
    let servers =
        ["one", "two"].map(|token| (Server::spawn(serve(&folder.path(token), &[]).env("UNSTALL_TOKEN", token)), token));
    for (server, token) in &servers {
        home(&browser, server);
        browser.type_in("#token", &format!("{token}{ENTER}"));
        browser.await_text("#count", "No traces");
    }
    home(&browser, &servers[0].0);
    browser.click("#sign-out");
    browser.await_text("form", "token");
    home(&browser, &servers[1].0);
    browser.click("#try");
    browser.await_text("#traces", "cudaFree waits");
}

#[test]
#[ignore = "needs a browser"]
fn the_list_keeps_its_place_and_tells_what_became_of_a_trace() {
    let (folder, server, browser) = start(&[]);
    let [slow, healthy] = ["free_in_loop", "free_in_loop.fixed"].map(|name| stored(&server, name));
    browser.type_in("#files", &folder.write("renamed.zst", fs::read(recording("free_in_loop")).unwrap()));
    browser.await_text("#uploads", "renamed.zst: already here as free_in_loop.");
    browser.set_width(683);
    browser.until("[...document.querySelectorAll('#traces p')].map(line => line.offsetWidth > 500).join() == 'true,true,true,true'");
    browser.click(&format!("#tick-{healthy}"));
    browser.type_in("#search", "slow");
    browser.await_text("#count", "1 to 1 of 1");
    browser.type_in(&format!("#html-{slow}"), ENTER);
    browser.click("#context a");
    browser.until(&format!("document.activeElement.id == 'html-{slow}'"));
    assert_eq!(browser.eval("[search.value, untick.hidden]"), json!(["slow", false]));
    assert_eq!(browser.log("browser"), [Value::Null; 0]);

    // Someone else deletes it first.
    browser.click(&format!("#delete-{slow}"));
    assert_eq!(server.ask(&format!("DELETE /api/traces/{slow}"), &[], &[]).status, 204);
    browser.post("/alert/accept", json!({}));
    browser.await_text("#count", "No trace matches");
    assert_eq!(browser.eval("problem.hidden"), true);
    browser.open(&format!("http://{}/api/traces/{slow}/report.html", server.address));
    browser.await_text("header", "it may have been deleted");
    browser.assert_accessible();
    browser.click("#context a");
    browser.await_text("#count", "No trace");
}

#[test]
#[ignore = "needs a browser"]
fn each_refusal_gives_a_next_step() {
    let (folder, _server, browser) = start(&["--max-upload", "1MiB"]);
    browser.await_text("#terms", "up to 1.0 MiB");
    let export = browser.text("#terms code").replace("FILE", "run");
    let packed = zstd::encode_all(&b"NVIDIA Tegra Profiler Report"[..], 1).unwrap();
    browser.type_in("#files", &folder.write("run.nsys-rep.zst", packed));
    browser.await_text("#uploads li:last-child code", &format!("unzstd run.nsys-rep.zst && {export}"));
    browser.type_in("#files", &folder.write("large.sqlite", vec![1; 2 << 20]));
    browser.await_text("#uploads li:last-child", "limit of 1.0 MiB; compress it");
    let data = json!({ "items": [], "files": [folder.path("data")], "dragOperationsMask": 1 });
    for kind in ["dragEnter", "dragOver", "drop"] {
        browser.devtools("Input.dispatchDragEvent", json!({ "type": kind, "x": 400, "y": 150, "data": data }));
    }
    browser.await_text("#uploads li:last-child", "drop the files inside it");
}

#[test]
#[ignore = "needs a browser"]
fn the_files_of_a_job_are_uploaded_together_and_shown_as_one() {
    let (_folder, _server, browser) = start(&[]);
    let ranks = files_in(root().join("fixtures/recordings/jobs/groups.nsys"));
    browser.type_in("#files", &ranks.iter().map(|path| path.to_str().unwrap()).collect::<Vec<_>>().join("\n"));
    browser.until("document.querySelectorAll('#traces input:enabled').length == 4");
    (1..=4).for_each(|row| browser.click(&format!("#traces li:nth-child({row}) input")));
    browser.click("#job");
    browser.await_text("h1", "rank 3");
    browser.click("header a");
    browser.await_text(".part", "It is late");
}
