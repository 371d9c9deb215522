//! A gate passes only on a run that was judged, now.

use std::fs;
use std::time::{Duration, SystemTime};

use crate::support::*;

const HEALTHY: &str = "free_in_loop.fixed";

#[test]
fn every_gate_fails_a_hang_and_refuses_a_run_that_cannot_be_judged() {
    for gate in [["--fail-on", "error"], ["--fail-over", "50%"]] {
        let with = |name: &str| run(&["analyze", &recording(name), gate[0], gate[1]]);
        assert_eq!([HEALTHY, "stall_in_loop", "interrupted"].map(|name| with(name).code), [0, 1, 2].map(Some));
        assert!(with("interrupted").err.contains("not judged"));
    }
}

#[test]
fn clocks_that_disagree_are_damage() {
    for (name, shift, said) in
        [("free_in_loop", -50, "before being launched"), (HEALTHY, 20, "before the work ahead ended")]
    {
        let (folder, shift) = (Folder::new(), shift * 1_000_000);
        let sql = format!("UPDATE CUPTI_ACTIVITY_KIND_KERNEL SET start = start + {shift}, end = end + {shift}");
        let found = report(&folder.edited(name, &sql));
        assert_eq!((alarms(&found), int(&found["combined_saving_ns"])), (vec!["incomplete-capture"], 0));
        assert!(found["verdict"]["text"].as_str().unwrap().contains(said), "{}", found["verdict"]);
    }
}

#[test]
fn rows_in_a_log_beside_the_export_are_not_ignored() {
    let folder = Folder::new();
    let trace = folder.edited(HEALTHY, "PRAGMA journal_mode = WAL");
    let batch = ["analyze", &folder.path(""), "--out", &folder.path("out")];
    ok(&batch);
    let writer = rusqlite::Connection::open(&trace).unwrap();
    writer.execute_batch("UPDATE CUPTI_ACTIVITY_KIND_RUNTIME SET returnValue = 700 WHERE rowid = 90").unwrap();
    refused(&["analyze", &trace], "-wal, so it is still being written");
    refused(&batch, "still being written");
    drop(writer);
    assert_eq!(alarms(&report(&trace)), ["failed-call"]);
}

#[test]
fn merge_takes_only_reports_of_these_inputs_with_these_options() {
    let folder = Folder::new();
    let (input, out) = (folder.path("in"), folder.path("out"));
    let analyze = |more: &[&str]| run(&[&["analyze", &input, "--out", &out], more].concat()).code;
    let earlier = || refused(&["merge", &out], "b.sqlite: its report is of an earlier trace, or was made with other");
    let [_, second] = ["in/a.sqlite", "in/b.sqlite"].map(|name| folder.write(name, unpacked(HEALTHY)));
    assert_eq!([analyze(&["--ignore", "polling"]), analyze(&["--shard", "1/2"])], [Some(0); 2]);
    earlier();
    analyze(&[]);
    folder.write("in/b.sqlite", unpacked("stall_in_loop"));
    analyze(&["--shard", "1/2"]);
    earlier();
    analyze(&[]);
    assert_eq!(run(&["merge", &out, "--fail-on", "error"]).code, Some(1));

    // A single report written into the batch's folder is not the batch's.
    ok(&["analyze", &second, "--out", &folder.path("out/b"), "--ignore", "hung-kernel"]);
    earlier();
    fs::create_dir(folder.path("empty")).unwrap();
    assert_eq!(analyze(&[&folder.path("empty")]), Some(2));
    refused(&["merge", &out], "empty: no traces in this folder");
}

#[test]
fn a_batch_analyses_or_names_all_that_its_folder_holds() {
    let folder = Folder::new();
    let export = folder.write("in/a.sqlite", unpacked(HEALTHY));
    folder.write("elsewhere/b.db.gz", crate::damage::gzip(&unpacked("stall_in_loop")));
    folder.write("in/.c.sqlite", unpacked("stall_in_loop"));
    for (link, target) in [("in/node", "elsewhere"), ("in/latest", "elsewhere"), ("in/loop", "in")] {
        std::os::unix::fs::symlink(folder.path(target), folder.path(link)).unwrap();
    }
    let batch = ["analyze", &folder.path("in"), "--fail-on", "error", "--nsys", "false"];
    let ran = run(&batch);
    assert!(ran.code == Some(1) && ran.err.contains("2 traces analysed") && ran.err.contains(".c.sqlite"), "{ran:?}");

    folder.write("in/a.nsys-rep", "NVIDIA Tegra Profiler Report");
    assert_eq!(run(&batch).code, Some(1));
    fs::File::open(export).unwrap().set_modified(SystemTime::now() - Duration::from_secs(3600)).unwrap();
    assert!(refused(&batch, "a.nsys-rep: nsys could not export it").err.contains("a.sqlite (its report is newer)"));
    finish(std::process::Command::new("mkfifo").arg(folder.path("in/pipe.sqlite")));
    refused(&batch, "pipe.sqlite: this is a pipe");
    refused(&["diff", &folder.path("in/pipe.sqlite"), &recording(HEALTHY)], "this is a pipe");
}

#[test]
fn a_batch_script_without_srun_analyses_every_trace() {
    let folder = Folder::new();
    ["in/a.sqlite", "in/b.sqlite"].iter().for_each(|name| _ = folder.write(name, unpacked(HEALTHY)));
    let shard = |step: &[(&str, &str)]| {
        let mut command = unstall(&["analyze", &folder.path("in"), "--out", &folder.path("out"), "--shard", "slurm"]);
        finish(command.envs([("SLURM_PROCID", "0"), ("SLURM_NTASKS", "4")]).envs(step.to_vec())).err
    };
    assert!(shard(&[("SLURM_STEP_ID", "0")]).contains("1 trace analysed, 0 up to date"));
    assert!(shard(&[]).contains("1 trace analysed, 1 up to date"));
}

#[test]
fn ignoring_and_accepting_open_the_gates_and_leave_the_verdict() {
    let folder = Folder::new();
    let own = crate::own_recordings::own;
    for (trace, status) in [
        (recording("stall_in_loop"), "hung"),
        (own("bad_address.unstall"), "failed"),
        (own("job.absent.unstall"), "hung"),
        (recording("free_in_loop"), "slow"),
        (own("job.late.unstall"), "slow"),
    ] {
        let plain = report(&trace);
        let entry = |finding: &serde_json::Value| {
            format!("[[accept]]\nrule = {}\nsite = {}\nreason = 'known'\n", finding["rule"], finding["site"]["label"])
        };
        let accept = folder.write("accept.toml", items(&plain["findings"]).iter().map(entry).collect::<String>());
        let ignored = json(&["analyze", &trace, "--ignore", &alarms(&plain).join(","), "--fail-on", "warning"]);
        for found in [ignored, json(&["analyze", &trace, "--accept", &accept])] {
            assert_eq!(found["verdict"]["status"], status, "{trace}");
        }
    }
}

#[test]
fn an_accepted_site_does_not_cover_the_others_of_its_finding() {
    let (folder, trace) = (Folder::new(), recording("free_in_loop"));
    let mut joined = report(&trace);
    let (rule, site) = (joined["findings"][0]["rule"].to_string(), joined["findings"][0]["site"]["label"].to_string());
    joined["findings"][0]["site"]["others"] = serde_json::json!(["new.cu:9"]);
    let joined = folder.write("joined.json", joined.to_string());
    let gate = |sites: &[&str]| {
        let entries = sites.iter().map(|site| format!("[[accept]]\nrule = {rule}\nsite = {site}\nreason = 'known'\n"));
        let accept = folder.write("accept.toml", entries.collect::<String>());
        run(&["diff", &recording(HEALTHY), &joined, "--fail-on", "new-warning", "--accept", &accept]).code
    };
    assert_eq!([gate(&[&site]), gate(&[&site, "'/any/folder/new.cu:9'"])], [Some(1), Some(0)]);
}

#[test]
fn an_idle_gpu_fails_its_gate_whatever_is_ignored() {
    let with =
        |name: &str| run(&["analyze", &recording(name), "--fail-idle", "15%", "--ignore", "scalar-readback"]).code;
    assert_eq!([with(HEALTHY), with("torch_item")], [Some(0), Some(1)]);
}

#[test]
fn a_failed_analysis_leaves_no_earlier_report() {
    let folder = Folder::new();
    let out = folder.path("out");
    ok(&["analyze", &recording(HEALTHY), "--out", &out]);
    refused(&["analyze", &folder.path("out/report.json"), "--out", &out], "a report of unstall's");
    assert_eq!(files_in(&out).len(), 3);
    refused(&["analyze", &folder.write("empty", ""), "--out", &out], "is empty");
    assert_eq!(files_in(&out).len(), 0);
}

#[test]
fn a_setting_that_costs_precision_fails_only_a_comparison() {
    let (folder, other) = (Folder::new(), Folder::new());
    let [slow, fixed] = [folder.generated("slow-kernels", &[]), other.generated("slow-kernels", &["--fixed"])];
    assert!(ok(&["analyze", &slow, "--fail-on", "warning"]).contains("warning[slow-kernels]"));
    assert_eq!(run(&["diff", &fixed, &slow, "--fail-on", "new-warning"]).code, Some(1));
}
