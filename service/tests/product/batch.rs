//! Many traces at once, shards, and the job view.

use std::fs;

use crate::support::*;

#[test]
fn a_bad_file_is_named_and_the_rest_go_on_without_colliding() {
    let folder = Folder::new();
    for (path, name) in [
        ("in/a/run.sqlite", "free_in_loop"),
        ("in/b/run.sqlite", "long_compute"),
        ("in/=index.html.sqlite", "stall_in_loop"),
    ] {
        folder.write(path, unpacked(name));
    }
    folder.write("in/bad.sqlite", "");
    folder.write("in/notes.txt", "not a trace");
    let command = ["analyze", &folder.path("in"), "--out", &folder.path("out"), "--jobs", "2"];
    assert!(
        refused(&command, "bad.sqlite: the file is empty").err.contains("3 traces analysed, 0 up to date, 1 failed")
    );
    assert_eq!(files_in(folder.path("out")).iter().filter(|path| path.ends_with("report.png")).count(), 3);
    let summary = fs::read_to_string(folder.path("out/summary.csv")).unwrap();
    assert!(
        summary.lines().count() == 5
            && summary.contains("\n'=index.html.sqlite,,hung,")
            && summary.contains(",no-report,"),
        "{summary}"
    );

    refused(&command, "0 traces analysed, 3 up to date");
    folder.write("in/bad.sqlite", unpacked("host_sleeps"));
    assert!(run(&command).err.contains("1 trace analysed, 3 up to date, 0 failed"));
    assert!(run(&[&command[..], &["--ignore", "polling"]].concat()).err.contains("4 traces analysed"));
}

fn job(folder: &Folder, scenario: &str, ranks: &str, slow: &str) -> String {
    ok(&["generate", scenario, "--ranks", ranks, "--slow-rank", slow, "--out", &folder.path("job")]);
    folder.path("job")
}

pub fn assert_same_job(folder: &Folder, sharded: &str) {
    ok(&["analyze", &folder.path("job"), "--out", &folder.path("whole")]);
    for file in ["job.json", "summary.csv", "index.html"] {
        assert!(
            fs::read(folder.path(&format!("whole/{file}"))).unwrap() == fs::read(format!("{sharded}/{file}")).unwrap(),
            "{file}"
        );
    }
}

#[test]
fn shards_and_merge_equal_one_process_and_find_the_straggler() {
    let folder = Folder::new();
    let (job, out) = (job(&folder, "healthy-training", "7", "4"), folder.path("out"));
    ok(&["analyze", &job, "--out", &out, "--shard", "1/3"]);
    let array = [("TASK_ID", "12"), ("TASK_MIN", "10"), ("TASK_MAX", "14"), ("TASK_STEP", "2"), ("TASK_COUNT", "3")]
        .map(|(name, value)| (format!("SLURM_ARRAY_{name}"), value));
    assert_eq!(finish(unstall(&["analyze", &job, "--out", &out, "--shard", "slurm"]).envs(array)).code, Some(0));
    let missing = refused(&["merge", &out], "rank002.sqlite: its report is missing").err;
    assert_eq!(missing.matches("is missing").count(), 2);

    // A shard that was killed left half a file behind.
    let debris = folder.write("out/healthy-training.rank002/.unstall-partial-x", "half");
    assert_eq!(
        finish(
            unstall(&["analyze", &job, "--out", &out, "--shard", "slurm"])
                .envs([("SLURM_PROCID", "2"), ("SLURM_NTASKS", "3")])
        )
        .code,
        Some(0)
    );
    assert!(ok(&["merge", &out]).contains("Look at rank 4") && !fs::exists(debris).unwrap());
    assert_same_job(&folder, &out);
    refused(&["analyze", &job, "--out", &out, "--shard", "0/3"], "from 1 to N");
}

#[test]
fn a_job_shows_each_finding_once_and_the_rank_that_hung_first() {
    let (slow, hung, even) = (Folder::new(), Folder::new(), Folder::new());
    ok(&["generate", "scalar-readback", "--ranks", "4", "--out", &slow.path("job")]);
    assert!(ok(&["analyze", &slow.path("job")]).contains("ranks 0-3"));
    assert!(ok(&["analyze", &job(&hung, "hung-kernel", "4", "2")]).contains("Look at rank 2, which never entered"));
    ok(&["generate", "healthy-training", "--ranks", "4", "--out", &even.path("job")]);
    assert!(json(&["analyze", &even.path("job")])["straggler"].is_null());
}

#[test]
#[ignore = "needs Slurm"]
fn slurm_runs_the_shipped_script_over_64_ranks() {
    let folder = Folder::new();
    let (job, out) = (job(&folder, "healthy-training", "64", "37"), folder.path("out"));
    let mut sbatch = std::process::Command::new("sbatch");
    sbatch
        .arg("--wait")
        .arg(root().join("slurm/unstall.sbatch"))
        .args([&job, &out])
        .current_dir(folder.path(""))
        .env("UNSTALL", env!("CARGO_BIN_EXE_unstall"));
    assert_eq!(finish(&mut sbatch).code, Some(0));
    eventually("the merge job ends", || fs::exists(folder.path("out/index.html")).unwrap());
    assert_eq!(read_json(folder.path("out/job.json"))["straggler"]["member"], 37);
    assert_same_job(&folder, &out);
}
