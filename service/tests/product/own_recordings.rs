//! What `unstall run` recorded and dumped on a real GPU.

use std::fs;

use rayon::prelude::*;

use crate::recordings::expected;
use crate::support::server::Server;
use crate::support::*;

pub fn own(name: &str) -> String {
    format!("{}/fixtures/recordings/run/{name}", root().display())
}

#[test]
fn each_gets_its_cause_first_and_says_where() {
    let cases = expected("run");
    cases.as_object().unwrap().iter().filter(|(name, _)| !name.starts_with("job.")).par_bridge().for_each(
        |(name, case)| {
            let report = report(&own(name));
            assert_eq!(alarms(&report).first().copied(), case["first"].as_str(), "{name}");
            assert!(case["status"].is_null() || case["status"] == report["verdict"]["status"], "{name}");
            let said = report["findings"][0].to_string();
            items(&case["says"])
                .iter()
                .for_each(|text| assert!(said.contains(text.as_str().unwrap()), "{name}: {text}"));
        },
    );
}

/// The program marks each of its faults with a comment.
#[test]
fn each_wait_of_a_training_loop_has_the_line_of_its_fault() {
    let report = report(&own("nanogpt.unstall"));
    let source = fs::read_to_string(root().join("fixtures/workloads/nanogpt.py")).unwrap();
    let mut faults = Vec::new();
    for finding in items(&report["findings"]).iter().filter(|finding| finding["severity"] == "warning") {
        let line: usize =
            finding["site"]["label"].as_str().unwrap().strip_prefix("nanogpt.py:").unwrap().parse().unwrap();
        let text = source.lines().nth(line - 1).unwrap().trim();
        assert_eq!(finding["site"]["text"], text);
        faults.extend(text.split_once("# sin: ").map(|(_, fault)| (finding["rule"].as_str().unwrap(), fault)));
    }
    assert!(
        [("input-stall", "mask"), ("scalar-readback", "gradnorm")].iter().all(|fault| faults.contains(fault)),
        "{faults:?}"
    );
}

#[test]
fn every_command_and_the_service_take_a_recording() {
    let (folder, trace) = (Folder::new(), own("free_in_loop.unstall"));
    assert!(int(&json(&["replay", &trace, "--fix", "allocator-sync"])["saving_ns"]) > 0);
    assert!(ok(&["diff", &trace, &own("event_pipeline.unstall")]).contains("allocator-sync"));
    assert!(ok(&["query", &trace, "SELECT DISTINCT name FROM calls"]).contains("cudaFree"));
    ok(&["export", &trace, "--perfetto", &folder.path("timeline.json")]);
    assert!(fs::read_to_string(folder.path("timeline.json")).unwrap().contains("cudaFree"));
    let server = Server::start(&folder.path("data"), &[]);
    let id = server.upload("?wait=true", &fs::read(&trace).unwrap()).id();
    assert_eq!(server.get(&format!("/api/traces/{id}/report.json")).json()["findings"], report(&trace)["findings"]);
}

#[test]
fn a_newer_or_cut_recording_is_said_to_be_that() {
    let (folder, mut content) =
        (Folder::new(), zstd::decode_all(fs::File::open(own("event_pipeline.unstall")).unwrap()).unwrap());
    let cut = report(&folder.write("cut", &content[..content.len() / 2]));
    assert!(cut["verdict"]["status"] == "cannot-tell" && cut.to_string().contains("never closed"), "{cut}");
    for end in (1..40).map(|part| content.len() * part / 80 + part) {
        assert_eq!(report(&folder.write("cut", &content[..end]))["verdict"]["status"], "cannot-tell", "at {end}");
    }
    content[8] = 99;
    refused(&["analyze", &folder.write("newer", content)], "format version 99");
}

#[test]
fn autograds_work_counts_as_the_backward_phase() {
    let phases = report(&own("torch_item.unstall"))["parts"]["phases"].take();
    let gpu = |name: &str| int(&items(&phases).iter().find(|row| row["name"] == name).unwrap()["gpu_ns"]);
    assert!(gpu("backward") > gpu("other"), "{phases}");
}

#[test]
fn on_a_gpu_a_small_pageable_upload_waits_for_its_stream_unless_it_is_async() {
    let sql = "SELECT calls.name, count(*) AS n FROM calls JOIN work ON work.call_id = calls.id WHERE bytes BETWEEN 1 \
               AND 65536 AND blocked_ns > 19000000 GROUP BY calls.name";
    assert_eq!(
        json(&["query", &own("small_uploads.unstall"), sql]),
        serde_json::json!([{ "name": "cudaMemcpy", "n": 16 }])
    );
}
