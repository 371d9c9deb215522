//! `unstall attach`, on real processes without a GPU.

use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::support::*;

/// The report, and whether the program still ran afterwards. `body` begins on line 2.
fn attached(body: &str) -> (Value, bool) {
    let folder = Folder::new();
    let script =
        folder.write("p.py", format!("import multiprocessing, queue, threading, time; open('ready', 'w')\n{body}\n"));
    let mut program = Command::new("python3").arg(script).current_dir(folder.path("")).spawn().unwrap();
    eventually("it has started", || Path::new(&folder.path("ready")).exists());
    std::thread::sleep(std::time::Duration::from_secs(1));
    let report = json(&["attach", &program.id().to_string(), "--out", &folder.path("out")]);
    assert_eq!(report, read_json(folder.path("out/report.json")));
    let is_alive = program.try_wait().unwrap().is_none();
    items(&report["threads"])
        .iter()
        .for_each(|thread| _ = Command::new("kill").arg(thread["pid"].to_string()).output());
    program.wait().unwrap();
    (report, is_alive)
}

#[test]
fn a_wait_for_a_stuck_child_is_a_hang_at_the_childs_line() {
    let body = "def load(lock):\n    lock.acquire(); lock.acquire()\n\
                worker = multiprocessing.get_context('fork').Process(target=load, args=[threading.Lock()]); worker.start(); worker.join()";
    let (report, is_alive) = attached(body);
    assert!(is_alive && report["verdict"]["status"] == "hung", "{}", report["verdict"]);
    assert_eq!(report["findings"][0]["site"]["label"], "p.py:3");
    assert!(items(&report["threads"]).iter().all(|thread| thread["moves"] == false));
}

#[test]
fn a_program_that_moves_is_not_hung() {
    let (report, is_alive) = attached("while True:\n    time.sleep(0.1)\n    sum(range(2_000_000))");
    assert!(is_alive && report["verdict"]["text"].as_str().unwrap().contains("not hung"), "{}", report["verdict"]);
    assert_eq!(report["threads"][0]["moves"], true);
}

#[test]
fn a_process_that_does_not_exist_is_refused() {
    refused(&["attach", "4194305"], "there is no process");
}
