//! What others' tools must accept: Perfetto, Slurm and the CUDA headers.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::process::Command;

use crate::support::*;

#[test]
fn slices_on_one_perfetto_track_nest_and_none_is_lost() {
    let folder = Folder::new();
    // As with programmatic dependent launch, each kernel begins before the last has ended.
    let overlapping = folder.edited("free_in_loop.fixed", "UPDATE CUPTI_ACTIVITY_KIND_KERNEL SET end = end + 9000");
    for (trace, fix) in [(overlapping, &[][..]), (recording("copy_compute_serial"), &["--fix", "single-stream"])] {
        ok(&[&["export", &trace, "--perfetto", &folder.path("out.json")], fix].concat());
        let (events, mut tracks) = (read_json(folder.path("out.json"))["traceEvents"].take(), BTreeMap::new());
        for event in items(&events).iter().filter(|event| event["ph"] == "X") {
            let [start, length] = ["ts", "dur"].map(|key| (event[key].as_f64().unwrap() * 1e3).round() as i64);
            tracks.entry(int(&event["tid"])).or_insert_with(Vec::new).push((start, start + length));
        }
        for slices in tracks.values() {
            let crosses = |a: &(i64, i64)| slices.iter().any(|b| a.0 < b.0 && b.0 < a.1 && a.1 < b.1);
            assert!(!slices.iter().any(crosses), "{trace}");
        }
        let work = items(&events).iter().filter(|event| event["cat"] == "gpu").count() as i64;
        assert_eq!(work, int(&json(&["query", &trace, "SELECT count(*) AS n FROM work"])[0]["n"]));
        assert!(events.to_string().contains(", overlapping"));
    }
}

#[test]
fn the_slurm_script_passes_its_settings_on_and_works_without_the_merge_job() {
    let folder = Folder::new();
    folder.script("bin/sbatch", "echo \"$@\"; exit 1");
    folder.write("in/a.sqlite", unpacked("free_in_loop"));
    let settings = [
        ("ARRAY_TASK_ID", "1"),
        ("ARRAY_TASK_MIN", "1"),
        ("ARRAY_TASK_COUNT", "1"),
        ("ARRAY_JOB_ID", "7"),
        ("JOB_PARTITION", "cpu"),
        ("JOB_QOS", "short"),
        ("JOB_RESERVATION", "night"),
    ];
    let mut script = Command::new("bash");
    script.arg(root().join("slurm/unstall.sbatch")).args([folder.path("in"), folder.path("out")]);
    script.envs(settings.map(|(name, value)| (format!("SLURM_{name}"), value)));
    script.env("PATH", format!("{}:{}", folder.path("bin"), std::env::var("PATH").unwrap()));
    let ran = finish(script.env("UNSTALL", env!("CARGO_BIN_EXE_unstall")));
    assert!(ran.out.contains("--qos=short --reservation=night") && ran.err.contains("was refused"), "{ran:?}");
    assert!(ran.code == Some(0) && fs::exists(folder.path("out/a/report.json")).unwrap());
}

fn cuda_names(folder: &std::path::Path) -> BTreeSet<String> {
    let is_name = |word: &&str| {
        let rest = word.strip_prefix("cuda").or(word.strip_prefix("cu")).unwrap_or_default();
        rest.starts_with(|c: char| c.is_ascii_uppercase()) && rest[1..].starts_with(|c: char| c.is_ascii_lowercase())
    };
    let texts: Vec<String> = files_in(folder).iter().filter_map(|path| fs::read_to_string(path).ok()).collect();
    texts
        .iter()
        .flat_map(|text| text.split(|c: char| !c.is_ascii_alphanumeric()))
        .filter(is_name)
        .map(String::from)
        .collect()
}

/// `CUDA_HEADERS` is a toolkit's `include`, or a folder with NVIDIA's wheel of the runtime.
#[test]
#[ignore = "needs the CUDA headers"]
fn every_cuda_name_in_advice_is_in_the_headers() {
    let known = cuda_names(std::env::var("CUDA_HEADERS").unwrap().as_ref());
    let used: BTreeSet<String> = ["analysis/src/rules", "analysis/src/job", "docs"]
        .iter()
        .flat_map(|folder| cuda_names(&root().join(folder)))
        .collect();
    assert!(used.len() > 30);
    assert_eq!(used.difference(&known).collect::<Vec<_>>(), [""; 0]);
}

#[test]
#[ignore = "needs the CUDA headers"]
fn the_stand_ins_structs_are_those_of_the_headers() {
    let folders = walkdir::WalkDir::new(std::env::var("CUDA_HEADERS").unwrap()).into_iter().flatten();
    let includes =
        folders.filter(|entry| entry.file_name() == "include").map(|entry| format!("-I{}", entry.path().display()));
    let mut compiler = std::process::Command::new("cc");
    let ran = finish(compiler.arg("-fsyntax-only").args(includes).arg(root().join("service/tests/mock/layout.c")));
    assert_eq!(ran.code, Some(0), "{}", ran.err);
}
