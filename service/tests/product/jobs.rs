//! Real NCCL jobs, as one file and as a file for each rank. Their ranks shared one GPU.

use std::fs;

use serde_json::{Value, json};

use crate::accuracy::Twin;
use crate::docs::check_section;
use crate::own_recordings::own;
use crate::recordings::expected;
use crate::support::server::Server;
use crate::support::*;

fn path(name: &str) -> String {
    format!("{}/fixtures/recordings/jobs/{name}", root().display())
}

fn headline(found: &Value) -> &str {
    found["ranks"]["headline"].as_str().unwrap()
}

#[test]
fn a_late_ranks_own_cause_comes_first_and_the_waits_for_it_are_no_findings() {
    for (job, late) in [("groups.nsys", 3), ("groups.torch", 3), ("pipeline.nsys", 0), ("pipeline.torch", 0)] {
        let found = json(&["analyze", &path(job)]);
        let (first, steps) = (&found["findings"][0], int(&found["ranks"]["steps"]));
        assert_eq!(
            (&found["straggler"]["member"], &first["rule"], &first["members"]),
            (&json!(late), &json!("input-stall"), &json!([late])),
            "{job}"
        );
        // The program prepares for 50 ms a step.
        for time in [&found["late_ns"], &first["job_saving_ns"]] {
            assert!((44_000_000..57_000_000).contains(&(int(time) / steps)), "{job}: {time}");
        }
        assert!(!found["findings"].to_string().contains("spinning-kernel") && found["caveats"] == json!([]), "{job}");
    }
}

#[test]
fn one_file_with_all_ranks_gives_the_same_answers() {
    for (job, says) in [
        ("late", "Look at rank 1: it arrives late because the GPU waits while the host prepares its input (job.py:44)"),
        ("groups", "Look at rank 3"),
        ("pipeline", "Look at rank 0"),
        ("turns", "late in turn"),
        ("turns", "prepares its input"),
        ("healthy", "No rank stands out"),
        ("absent", "Look at rank 2, which never entered the ncclAllReduce in which ranks 0-1 hang"),
        ("send_first", "does its send before its receive"),
    ] {
        let report = report(&own(&format!("job.{job}.unstall")));
        assert!(headline(&report).contains(says), "{job}: {}", headline(&report));
        let advice = report["findings"].to_string();
        assert!(!advice.contains("all ranks' traces") && !advice.contains("CooperativeKernel"), "{job}: {advice}");
        assert!(report["verdict"]["status"] != "hung" || alarms(&report) == ["hung-kernel"], "{job}");
    }
    let absent = report(&own("job.absent.unstall"));
    assert!(absent["ranks"]["hang"]["absent"][0]["last"].as_str().unwrap().contains("at job.py:48"));
    let (late, trace) = (report(&own("job.late.unstall")), own("job.late.unstall"));
    let predicted = int(&json(&["replay", &trace, "--fix", "input-stall"])["saving_ns"]);
    assert!(predicted.abs_diff(int(&late["findings"][0]["saving_ns"])) < predicted as u64 / 20);
}

/// Checks each prediction, and the manual's table of them.
pub fn twins() -> Vec<Twin> {
    let (cases, mut table) =
        (expected("run"), "| Job | Step, ms | Predicted | Measured | Error |\n|---|--:|--:|--:|--:|\n".to_owned());
    // In the last two, the ranks that wait take much of the GPU from the late one.
    let pairs = [
        ("groups", "groups.fixed"),
        ("pipeline", "pipeline.fixed"),
        ("late", "healthy"),
        ("late_large", "healthy_large"),
    ];
    let mut twins = Vec::new();
    for (place, (job, fixed)) in pairs.into_iter().enumerate() {
        let [late, twin] = [job, fixed].map(|job| format!("job.{job}.unstall"));
        let report = report(&own(&late));
        let [before, measured] = [&late, &twin].map(|name| int(&cases[name]["step_ns"]) as f64 / 1e6);
        let predicted = before
            * (1.0 - int(&report["findings"][0]["saving_ns"]) as f64 / int(&report["replay"]["recorded_ns"]) as f64);
        let error = 100.0 * (predicted / measured - 1.0);
        assert!(place >= 2 || error.abs() < 15.0, "{predicted}, not {measured}");
        table += &format!("| `{job}` | {before:.0} | {predicted:.0} | {measured:.0} | {error:+.0}% |\n");
        twins.push(Twin { before, predicted, measured });
    }
    check_section("docs/jobs.md", "twins", &table);
    twins
}

#[test]
fn an_absent_rank_is_found_among_exports_and_missing_ones_are_named() {
    let found = json(&["analyze", &path("absent.nsys")]);
    assert_eq!(
        (&found["absent_ranks"], &found["hung_first"], items(&found["findings"]).len()),
        (&json!([2]), &json!(2), 1)
    );
    let some = ok(&["analyze", &path("groups.torch/trace0.json.zst"), &path("groups.torch/trace1.json.zst")]);
    assert!(some.contains("only some of the job's ranks: there is no report for ranks 2-3"), "{some}");
}

#[test]
fn files_of_different_jobs_are_said_to_be_that() {
    for files in [
        ["groups.nsys/rank0.sqlite.zst", "pipeline.nsys/rank1.sqlite.zst"],
        ["groups.nsys/rank0.sqlite.zst", "pipeline.nsys/rank0.sqlite.zst"],
        ["groups.torch/trace0.json.zst", "pipeline.torch/trace1.json.zst"],
    ] {
        let found = json(&["analyze", &path(files[0]), &path(files[1])]);
        assert!(found["caveats"].to_string().contains("different jobs") && found["straggler"].is_null(), "{files:?}");
    }
}

#[test]
fn a_kernel_of_any_name_that_ends_on_all_ranks_together_is_a_collective() {
    let folder = Folder::new();
    ok(&["generate", "healthy-training", "--ranks", "4", "--slow-rank", "2", "--out", &folder.path("job")]);
    let named = json(&["analyze", &folder.path("job")]);
    for trace in files_in(folder.path("job")).iter().filter(|path| path.extension().unwrap() == "sqlite") {
        rusqlite::Connection::open(trace)
            .unwrap()
            .execute("UPDATE StringIds SET value = 'mix' WHERE value LIKE 'nccl%'", [])
            .unwrap();
    }
    let renamed = json(&["analyze", &folder.path("job")]);
    assert_eq!((&renamed["straggler"]["member"], &renamed["members"][0]["collectives"]), (&json!(2), &json!(0)));
    assert!(int(&renamed["late_ns"]).abs_diff(int(&named["late_ns"])) < int(&named["late_ns"]) as u64 / 10);
}

#[test]
fn merge_needs_no_trace_and_takes_folders_without_ledgers() {
    let (folder, job) = (Folder::new(), path("groups.nsys"));
    let whole = json(&["analyze", &job, "--out", &folder.path("out")]);
    assert_eq!(json(&["merge", &folder.path("out")]), whole);
    folder.write("out/rank1/collectives.json", "{");
    refused(&["merge", &folder.path("out")], "collectives.json is damaged");
    (0..4).for_each(|rank| fs::remove_file(folder.path(&format!("out/rank{rank}/collectives.json"))).unwrap());
    let old = json(&["merge", &folder.path("out")]);
    assert!(old["ranks"].is_null() && old["straggler"]["member"] == 3, "{old}");
}

#[test]
fn the_service_gives_the_same_job() {
    let (folder, job) = (Folder::new(), path("pipeline.nsys"));
    let server = Server::start(&folder.path("data"), &[]);
    let ids: Vec<String> = files_in(&job)
        .iter()
        .map(|file| {
            server
                .upload(&format!("?wait=true&name={}", file.file_name().unwrap().display()), &fs::read(file).unwrap())
                .id()
        })
        .collect();
    let served = server.get(&format!("/api/job.json?ids={}", ids.join(","))).json();
    assert_eq!(served["ranks"], json(&["analyze", &job])["ranks"]);
    let page = String::from_utf8(server.get(&format!("/api/job.html?ids={}", ids.join(","))).body).unwrap();
    assert!(page.contains("<h1>Look at rank 0") && page.contains(&format!("traces/{}/report.html", ids[0])));
    server.get("/api/job.html?ids=none").assert_error(404, "");
}

#[test]
fn a_jobs_gate_judges_its_page_and_fails_without_a_rank() {
    let (folder, job) = (Folder::new(), path("groups.nsys"));
    let (out, found) = (folder.path("out"), json(&["analyze", &job, "--out", &folder.path("out")]));
    let saved = 100 * int(&found["combined_saving_ns"]) / int(&found["ranks"]["window_ns"]);
    let over = |percent: i64| run(&["merge", &out, "--fail-over", &format!("{percent}%")]).code;
    assert_eq!([over(saved - 15), over(saved + 2)], [Some(1), Some(0)]);
    let some = ["analyze", &path("groups.torch/trace0.json.zst"), &path("groups.torch/trace1.json.zst")];
    let ran = run(&[&some[..], &["--fail-on", "error"]].concat());
    assert!(ran.code == Some(1) && ran.err.contains("no report for rank 2-3"), "{ran:?}");
    fs::remove_file(folder.path("out/rank3/collectives.json")).unwrap();
    assert!(ok(&["merge", &out]).contains("no collectives.json for rank3"));
}

#[test]
fn workers_that_inherit_one_rank_are_still_a_job() {
    let folder = Folder::new();
    ok(&["generate", "healthy-training", "--ranks", "3", "--slow-rank", "1", "--out", &folder.path("job")]);
    for trace in files_in(folder.path("job")).iter().filter(|path| path.extension().unwrap() == "sqlite") {
        let sql = "UPDATE META_DATA_CAPTURE SET value = 'SLURM_PROCID=\"0\"' WHERE value LIKE 'RANK=%'";
        assert_eq!(rusqlite::Connection::open(trace).unwrap().execute(sql, []).unwrap(), 1);
    }
    let found = json(&["analyze", &folder.path("job")]);
    assert_eq!((&found["straggler"]["member"], &found["caveats"]), (&json!(1), &json!([])));
}

#[test]
fn the_cycles_of_a_tensorboard_folder_are_one_job() {
    let folder = Folder::new();
    for (rank, file) in files_in(path("groups.torch")).iter().enumerate() {
        let mut trace: Value =
            serde_json::from_slice(&zstd::decode_all(fs::File::open(file).unwrap()).unwrap()).unwrap();
        for cycle in 0..2 {
            trace["baseTimeNanoseconds"] = json!(cycle * 600_000_000_000i64);
            folder.write(&format!("log/node_{rank}.{cycle}.pt.trace.json"), trace.to_string());
        }
    }
    let job = json(&["analyze", &folder.path("log")]);
    assert!(headline(&job).starts_with("Look at rank 3") && job["caveats"][0].as_str().unwrap().contains("2 cycles"));
    assert_eq!(items(&job["members"]).len(), 8);
}

#[test]
fn diff_takes_the_folders_of_two_jobs_as_traces_or_as_reports() {
    let folder = Folder::new();
    for (name, flags) in [("old", &[][..]), ("new", &["--slow-rank", "2"])] {
        let trace = folder.path(&format!("{name}/t.sqlite"));
        fs::create_dir(folder.path(name)).unwrap();
        ok(&[&["generate", "healthy-nvtx", "--ranks", "4", "--out", &trace], flags].concat());
        ok(&["analyze", &folder.path(name), "--out", &folder.path(&format!("{name}.out"))]);
    }
    for end in ["", ".out"] {
        let [old, new] = ["old", "new"].map(|name| folder.path(&format!("{name}{end}")));
        let ran = run(&["diff", &old, &new, "--fail-over", "5%"]);
        assert!(ran.code == Some(1) && ran.out.contains("4 ranks, timed on rank 2"), "{ran:?}");
    }
    refused(&["diff", &folder.path(""), &folder.path("new")], "not the ranks of one job");
}
