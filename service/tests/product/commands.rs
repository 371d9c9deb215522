//! The subcommands on one or two traces.

use std::fs;
use std::process::Stdio;

use crate::support::*;

pub const HOSTILE: &str = "UPDATE StringIds SET value = '=<img src=x onerror=alert(1)>|[a](b)`@team' || char(27) || \
                           '[31m' || char(10) WHERE value IN ('advect', 'advect(float *, int)');
    UPDATE NVTX_EVENTS SET text = '</script></svg><blink>&amp;';
    INSERT INTO META_DATA_CAPTURE VALUES ('PROCESS_0:ENVIRONMENT_VARIABLE', 'HF_TOKEN=\"hush-hush\"')";

#[test]
fn names_stay_text_in_every_format_and_the_environment_stays_private() {
    let folder = Folder::new();
    let trace = folder.edited("free_in_loop", HOSTILE);
    let text = ok(&["analyze", &trace, "--out", &folder.path("out")]);
    let (html, markdown) =
        (fs::read_to_string(folder.path("out/report.html")).unwrap(), ok(&["analyze", &trace, "--format", "markdown"]));
    assert!(
        text.contains("<img")
            && !finish(unstall(&["analyze", &trace]).env("CLICOLOR_FORCE", "1")).out.contains("team\x1b")
    );
    assert!(html.contains("&lt;img") && !html.contains("<img") && !html.contains("<blink>"));
    assert!(!markdown.contains("<img") && markdown.contains(r"\|\[a\](b)\`") && !markdown.contains("@team"));
    assert!(
        ok(&["query", &trace, "SELECT name FROM work WHERE stream = 13", "--format", "csv"])
            .lines()
            .skip(1)
            .all(|line| line.starts_with("'="))
    );
    for file in files_in(folder.path("out")) {
        assert!(!String::from_utf8_lossy(&fs::read(file).unwrap()).contains("hush-hush"));
    }
}

#[test]
fn colour_is_only_for_terminals_and_a_closed_pipe_is_no_error() {
    assert!(!ok(&["demo"]).contains('\x1b'));
    assert!(finish(unstall(&["demo"]).env("CLICOLOR_FORCE", "1")).out.contains("\x1b[33m"));
    let mut child = unstall(&["query", &recording("full_queue"), "SELECT * FROM calls", "--format", "csv"])
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    drop(child.stdout.take());
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty());
}

#[test]
fn the_page_stays_small_and_the_picture_is_a_png() {
    let folder = Folder::new();
    for (scenario, options) in [
        ("healthy-kernel-names", ["--events", "40000", "--threads", "1"]),
        ("default-stream-barrier", ["--streams", "300", "--threads", "8"]),
    ] {
        ok(&["analyze", &folder.generated(scenario, &options), "--out", &folder.path("out")]);
        assert!(fs::metadata(folder.path("out/report.html")).unwrap().len() < 3_000_000);
        assert!(fs::read(folder.path("out/report.png")).unwrap().starts_with(b"\x89PNG"));
    }
}

#[test]
fn gates_set_the_exit_status() {
    let code = |name: &str, flags: &[&str]| run(&[&["analyze", &recording(name)], flags].concat()).code.unwrap();
    assert_eq!(
        [
            code("free_in_loop", &[]),
            code("free_in_loop", &["--fail-on", "warning"]),
            code("free_in_loop", &["--fail-on", "error"])
        ],
        [0, 1, 0]
    );
    assert_eq!(
        [
            code("free_in_loop", &["--fail-over", "50%"]),
            code("free_in_loop", &["--fail-over", "60%"]),
            code("stall_in_loop", &["--fail-on", "error"])
        ],
        [1, 0, 1]
    );
    assert_eq!(code("free_in_loop", &["--fail-on", "warning", "--fail-over", "1%", "--ignore", "allocator-sync"]), 0);
    refused(&["analyze", &recording("free_in_loop"), "--ignore", "alocator-sync"], "allocator-sync");
}

#[test]
fn windows_are_checked() {
    let trace = recording("free_in_loop");
    assert_eq!(json(&["analyze", &trace, "--nvtx", "work"])["replay"]["recorded_ns"], 150_324_157);
    refused(&["analyze", &trace, "--nvtx", "step"], "it has \"work\"");
    refused(&["analyze", &trace, "--from", "2s"], "the window is empty");
    assert_eq!(json(&["analyze", &trace, "--from", "0", "--to", "100ms"])["verdict"]["status"], "cannot-tell");
}

#[test]
fn replay_applies_fixes_and_speedups() {
    let trace = recording("free_in_loop");
    let predicted = |flags: &[&str]| {
        int(&json(&[&["replay", &trace, "--nvtx", "work"], flags].concat())["predicted_ns"]) / 1_000_000
    };
    // Two streams of thirty 2.27 ms kernels each.
    assert_eq!(
        [predicted(&["--fix", "allocator-sync"]), predicted(&["--fix", "allocator-sync", "--speedup", "advect=2"])],
        [68, 34]
    );
    assert!((68..=69).contains(&(predicted(&[]) - predicted(&["--speedup", "advect=2"]))));
    refused(&["replay", &trace, "--speedup", "advec=2"], "it has advect");
    refused(&["replay", &trace, "--fix", "polling"], "this trace has allocator-sync");
}

#[test]
fn diff_compares_traces_and_saved_reports() {
    let (folder, before, after) = (Folder::new(), recording("free_in_loop"), recording("free_in_loop.fixed"));
    ok(&["analyze", &before, "--out", &folder.path("saved")]);
    let diff = json(&["diff", &folder.path("saved/report.json"), &after]);
    assert_eq!((&diff["gone"][0]["rule"], &diff), (&"allocator-sync".into(), &json(&["diff", &before, &after])));
    assert!((int(&diff["measured_gain_ns"]) - int(&diff["predicted_gain_ns"])).abs() < 2_000_000);
    assert_eq!(
        [
            run(&["diff", &after, &before, "--fail-over", "5%"]).code,
            run(&["diff", &before, &after, "--fail-over", "5%"]).code
        ],
        [Some(1), Some(0)]
    );
    assert_eq!(
        run(&["diff", &recording("interblock_wait.fixed"), &recording("interblock_wait"), "--fail-over", "5%"]).code,
        Some(1)
    );
    refused(&["diff", &folder.write("new.json", r#"{"schema_version": 99}"#), &after], "update unstall");
}

#[test]
fn export_has_findings_and_arrows_and_can_apply_a_fix() {
    let (folder, trace) = (Folder::new(), recording("free_in_loop"));
    let export = |flags: &[&str]| {
        ok(&[&["export", &trace, "--nvtx", "work", "--perfetto", &folder.path("out.json")], flags].concat());
        items(&read_json(folder.path("out.json"))["traceEvents"]).to_vec()
    };
    let (recorded, fixed) = (export(&[]), export(&["--fix", "allocator-sync"]));
    let count = |key: &str, value: &str| recorded.iter().filter(|event| event[key] == value).count();
    // The finding marks each free, and each allocation that follows one.
    assert_eq!([count("cat", "gpu"), count("cat", "finding"), count("ph", "s"), count("ph", "f")], [60, 119, 60, 60]);
    let last = |events: &[serde_json::Value]| {
        events
            .iter()
            .filter(|event| event["cat"] == "gpu")
            .map(|event| event["ts"].as_f64().unwrap())
            .fold(0.0, f64::max)
    };
    assert!((80_000.0..84_000.0).contains(&(last(&recorded) - last(&fixed))));
}

#[test]
fn query_sees_blocked_time_causes_and_sites() {
    let frees = json(&[
        "query",
        &recording("free_in_loop.stacks"),
        "SELECT site, count(*) AS n, min(blocked_ns) AS least FROM calls WHERE name = 'cudaFree' GROUP BY site",
    ]);
    assert!(
        frees[0]["site"] == "free_in_loop(bool)" && frees[0]["n"] == 60 && int(&frees[0]["least"]) > 2_000_000,
        "{frees}"
    );
    let fenced = json(&[
        "query",
        &recording("default_stream_barrier"),
        "SELECT count(*) AS n FROM work WHERE cause = 'default stream'",
    ]);
    assert_eq!(fenced[0]["n"], 159);
    refused(&["query", &recording("free_in_loop"), "SELECT nothing FROM calls"], "nothing");
}

#[test]
fn explain_and_completions_know_the_rules() {
    assert_eq!(ok(&["explain"]).lines().count(), 37);
    assert!(ok(&["explain", "wide-sync"]).contains("cudaDeviceSynchronize"));
    assert!(ok(&["completions", "bash"]).contains("allocator-sync"));
}

/// Files that the first release wrote.
#[test]
fn version_1_reports_and_calibrations_open() {
    let (folder, saved) = (Folder::new(), "service/tests/saved/v1");
    assert_eq!(
        json(&["diff", &format!("{saved}/report.json"), &recording("free_in_loop.fixed")])["gone"][0]["count"],
        60
    );
    assert_eq!(
        truth_of(&folder.generated("polling", &["--calibration", &format!("{saved}/calibration.json")]))["gpu"],
        "NVIDIA H100 80GB HBM3"
    );
}
