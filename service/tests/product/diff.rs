//! `diff`: what it blames, what it compares, and its gates.

use rayon::prelude::*;
use serde_json::Value;

use crate::support::*;

const GATES: [&str; 4] = ["--fail-over", "0.1%", "--fail-on", "new-warning"];

fn program(name: &str) -> String {
    recording_of("programs", name)
}

fn gated(args: &[&str]) -> Ran {
    run(&[&["diff"], args, &GATES].concat())
}

fn slowdown(diff: &Value) -> f64 {
    -int(&diff["measured_gain_ns"]) as f64 / int(&diff["before"]["window_ns"]) as f64
}

fn rules(briefs: &Value) -> Vec<&str> {
    items(briefs).iter().map(|brief| brief["rule"].as_str().unwrap()).collect()
}

/// The trace as a machine that is so many times slower would give it.
fn stretched(trace: String, factor: f64) -> String {
    let file = rusqlite::Connection::open(&trace).unwrap();
    let timed = "SELECT t.name FROM sqlite_master t, pragma_table_info(t.name) c WHERE c.name = 'end'";
    let tables: Vec<String> = file.prepare(timed).unwrap().query_map([], |row| row.get(0)).unwrap().flatten().collect();
    for table in tables {
        let scale = |column: &str| format!("\"{column}\" = CAST(\"{column}\" * {factor} AS INTEGER)");
        file.execute(&format!("UPDATE {table} SET {}, {}", scale("start"), scale("end")), []).unwrap();
    }
    trace
}

fn training(folder: &Folder, events: &str, factor: f64) -> String {
    let path = folder.path(&format!("{events}x{factor}.sqlite"));
    ok(&["generate", "healthy-training", "--events", events, "--out", &path]);
    stretched(path, factor)
}

fn edited_report(folder: &Folder, name: &str, trace: &str, edit: impl FnOnce(&mut Value)) -> String {
    let mut saved = report(trace);
    edit(&mut saved);
    folder.write(name, saved.to_string())
}

#[test]
fn the_largest_part_is_the_cause() {
    let parts = |name: &str| json(&["diff", &program(&format!("{name}.fixed")), &program(name)])["parts"].take();
    assert_eq!(parts("tokenizer_in_loop")[0]["kind"], "host");
    assert_eq!(parts("wave_snapshots")[0]["name"], "copy to host");
    // CuPy copies an array into pinned memory before it uploads that.
    let round_trip = parts("image_pipeline");
    assert_eq!(
        [0, 1].map(|at| round_trip[at]["name"].clone()),
        ["before a copy to device of 16.0 MiB", "copy to host"]
    );
}

#[test]
fn a_slower_kernel_is_named() {
    let folders = [Folder::new(), Folder::new()];
    let [before, after] = [0, 1].map(|rank| {
        folders[rank].generated("healthy-training", &["--ranks", "2", "--slow-rank", "1"]);
        folders[rank].path(&format!("healthy-training.rank00{rank}.sqlite"))
    });
    let diff = json(&["diff", &before, &after]);
    let grown = items(&diff["parts"]).iter().find(|part| int(&part["after_ns"]) > int(&part["before_ns"])).unwrap();
    assert_eq!(grown["kind"], "kernel");
    assert!((int(&grown["after_ns"]) as f64 / int(&grown["before_ns"]) as f64 - 1.5).abs() < 0.1, "{grown}");
}

#[test]
fn half_as_many_slower_steps_are_slower() {
    let folder = Folder::new();
    let (before, after) = (training(&folder, "20000", 1.0), training(&folder, "10000", 1.54));
    assert!((slowdown(&json(&["diff", &before, &after])) - 0.54).abs() < 0.02);
    assert_eq!(run(&["diff", &before, &after, "--fail-over", "50%"]).code, Some(1));
    assert_eq!(run(&["diff", &before, &after, "--fail-over", "60%"]).code, Some(0));
}

#[test]
fn a_saved_report_brings_its_window_and_its_ignored_rules() {
    let (folder, trace) = (Folder::new(), recording("torch_item"));
    let flags: [&[&str]; 6] = [
        &[],
        &["--nvtx", "work"],
        &["--whole"],
        &["--steps", "5..15"],
        &["--from", "1ms"],
        &["--ignore", "scalar-readback"],
    ];
    for flags in flags {
        let saved = folder.write("saved.json", ok(&[&["analyze", &trace, "--format", "json"], flags].concat()));
        for [before, after] in [[&saved, &trace], [&trace, &saved]] {
            let diff = json(&[&["diff", before, after][..], &GATES].concat());
            assert_eq!(
                (int(&diff["measured_gain_ns"]), rules(&diff["new"]), rules(&diff["gone"])),
                (0, vec![], vec![])
            );
        }
    }
    let whole = folder.write("whole.json", ok(&["analyze", &trace, "--whole", "--format", "json"]));
    refused(&["diff", &whole, &trace, "--nvtx", "work"], "give its trace");
}

#[test]
fn a_report_of_the_first_release_is_a_whole_run() {
    let (folder, trace) = (Folder::new(), recording("torch_item"));
    let mut saved = json(&["analyze", &trace, "--whole"]);
    saved.as_object_mut().unwrap().retain(|key, _| !["steps", "account", "ignored"].contains(&key.as_str()));
    saved["window"].as_object_mut().unwrap().remove("kind");
    let saved = folder.write("old.json", saved.to_string());
    assert_eq!(json(&["diff", &saved, &trace])["measured_gain_ns"], 0);
    let diff = json(&["diff", &saved, &recording("torch_item.fixed")]);
    let change: i64 = items(&diff["parts"]).iter().map(|part| int(&part["after_ns"]) - int(&part["before_ns"])).sum();
    assert_eq!(change, -int(&diff["measured_gain_ns"]));
}

#[test]
fn what_differs_in_the_setup_comes_first() {
    let own = format!("{}/fixtures/recordings/run/free_in_loop.unstall", root().display());
    let base = recording("free_in_loop");
    for (before, after, words) in [
        (&base, &recording_of("h100", "free_in_loop"), "different GPUs"),
        (&base, &own, "different profilers"),
        (&base, &recording("free_in_loop.stacks"), "different profiler options"),
        (&base, &recording("torch_item"), "share hardly any kernels"),
    ] {
        assert!(json(&["diff", before, after])["caveats"].to_string().contains(words), "{words}");
        for format in ["text", "markdown"] {
            let said = ok(&["diff", before, after, "--format", format]);
            let timing = said.rfind("measured").or(said.find("within the noise")).unwrap();
            assert!(said[..timing].contains(words), "{said}");
        }
    }
    assert_eq!(json(&["diff", &base, &recording("free_in_loop.fixed")])["caveats"], serde_json::json!([]));
}

#[test]
fn a_change_within_the_spread_of_the_steps_is_noise() {
    let folders = [Folder::new(), Folder::new()];
    let [a, b] = [0, 1].map(|at| folders[at].generated("gpu-idle", &["--seed", &(at + 1).to_string()]));
    for [before, after] in [[&a, &b], [&b, &a]] {
        let diff = json(&["diff", before, after, "--fail-over", "0.001%"]);
        assert!(diff["is_noise"] == true && int(&diff["measured_gain_ns"]) != 0, "{diff}");
        assert!(int(&diff["after"]["spread"]["p10_ns"]) < int(&diff["after"]["spread"]["p90_ns"]));
    }
}

#[test]
fn several_baselines_give_the_noise_between_runs() {
    let folder = Folder::new();
    let [fast, middle, slow, near, far] = [1.0, 1.05, 1.12, 1.1, 1.3].map(|factor| training(&folder, "8000", factor));
    assert_eq!(gated(&[&fast, &near]).code, Some(1));
    let against_all = |after: &str| gated(&[&fast, after, "--baseline", &middle, "--baseline", &slow]);
    assert!(against_all(&near).code == Some(0) && against_all(&near).out.contains("within the noise"));
    assert!(against_all(&far).code == Some(1) && against_all(&far).err.contains("24% slower"));
}

#[test]
fn a_finding_that_crosses_from_note_to_warning_is_not_new() {
    let (folder, trace) = (Folder::new(), recording("free_in_loop"));
    let as_note = edited_report(&folder, "note.json", &trace, |saved| saved["findings"][0]["severity"] = "note".into());
    for [before, after] in [[&as_note, &trace], [&trace, &as_note]] {
        let diff = json(&["diff", before, after, "--fail-on", "new-warning"]);
        assert_eq!((rules(&diff["new"]), rules(&diff["gone"]), items(&diff["changed"]).len()), (vec![], vec![], 1));
    }
}

#[test]
fn a_fault_elsewhere_is_new() {
    let (folder, trace) = (Folder::new(), recording("torch_item"));
    let moved = edited_report(&folder, "moved.json", &trace, |saved| {
        saved["findings"][0]["site"]["label"] = "work > validate".into();
    });
    assert_eq!(gated(&[&moved, &trace]).code, Some(1));
    let hangs = gated(&[&recording("interblock_wait"), &recording("stall_in_loop")]);
    assert!(hangs.code == Some(1) && hangs.err.contains("new error"), "{hangs:?}");
}

#[test]
fn the_gate_says_what_it_asked_and_what_to_do() {
    let (before, after) = (recording("free_in_loop.fixed"), recording("free_in_loop"));
    let failed = run(&["diff", &before, &after, "--fail-on", "new-warning", "--fail-over", "5%", "--format", "json"]);
    let gate = &serde_json::from_str::<Value>(&failed.out).unwrap()["gate"];
    assert_eq!((failed.code, &gate["passed"], &gate["fail_over"]), (Some(1), &false.into(), &0.05.into()));
    let comment = run(&["diff", &before, &after, "--fail-over", "5%", "--format", "markdown"]).out;
    for words in ["Gate failed (at most 5.0% slower)", "**why:**", "**fix:**"] {
        assert!(comment.contains(words), "{comment}");
    }
    let ignoring = ok(&["diff", &before, &after, "--fail-on", "new-warning", "--ignore", "allocator-sync"]);
    assert!(ignoring.contains("Gate passed (no new warning)"), "{ignoring}");
}

#[test]
fn a_trace_against_itself_passes_every_gate() {
    let is_trace = |path: &std::path::PathBuf| path.extension().is_some_and(|end| end == "zst" || end == "unstall");
    let traces: Vec<_> = files_in(root().join("fixtures/recordings")).into_iter().filter(is_trace).collect();
    assert!(traces.len() > 150);
    traces.par_iter().for_each(|trace| {
        let (folder, trace) = (Folder::new(), trace.to_str().unwrap());
        let analyzed = run(&["analyze", trace, "--format", "json"]);
        let Ok(saved) = serde_json::from_str::<Value>(&analyzed.out) else { return };
        let ran = gated(&[&folder.write("saved.json", &analyzed.out), trace]);
        // How long a run lasts that hung, or that was stopped and has no steps, says nothing of its speed.
        let is_untimed = saved["trace"]["was_stopped"] == true && saved["window"]["kind"] != "steps";
        let is_unjudged = ["cannot-tell", "hung"].contains(&saved["verdict"]["status"].as_str().unwrap());
        let status = if is_unjudged || is_untimed { 2 } else { 0 };
        assert_eq!(ran.code, Some(status), "{trace}: {ran:?}");
    });
}

#[test]
fn an_accepted_finding_passes_at_its_site_alone() {
    let (folder, before, after) = (Folder::new(), recording("torch_item.fixed"), recording("torch_item"));
    let entry =
        |site: &str| format!("[[accept]]\nrule = \"scalar-readback\"\nsite = \"{site}\"\nreason = \"For the log\"\n");
    let here = entry(report(&after)["findings"][0]["site"]["label"].as_str().unwrap());
    for text in [here.clone(), format!("\u{feff}{}", here.replace('\n', "\r\n"))] {
        let file = folder.write("accept.toml", text);
        let analyzed =
            json(&["analyze", &after, "--ignore", "slow-kernels", "--accept", &file, "--fail-on", "warning"]);
        assert!(items(&analyzed["findings"]).iter().any(|finding| finding["accepted"] == "For the log"));
        ok(&["diff", &before, &after, "--accept", &file, "--fail-on", "new-warning"]);
    }
    let elsewhere = folder.write("elsewhere.toml", entry("eval.py:3"));
    for command in
        [&["analyze", &after, "--fail-on", "warning"][..], &["diff", &before, &after, "--fail-on", "new-warning"]]
    {
        let ran = run(&[command, &["--accept", &elsewhere]].concat());
        assert!(ran.code == Some(1) && ran.err.contains("\"eval.py:3\" matches no finding"), "{ran:?}");
    }
    for (text, cause) in [
        (here.replace("For the log", " "), "needs a reason"),
        (here.replace("scalar-readback", "readback"), "there is no rule"),
        (here.replace("site", "place"), "unknown field `place`"),
    ] {
        refused(&["analyze", &after, "--accept", &folder.write("bad.toml", text)], cause);
    }
}

/// A saved report whose steps have these times, in milliseconds. Its kernels grow with the usual one.
fn with_steps(folder: &Folder, name: &str, base: &Value, times: &[i64]) -> String {
    let (mut saved, times) = (base.clone(), times.iter().map(|time| time * 1_000_000).collect::<Vec<_>>());
    let (count, sum) = (times.len() as i64, times.iter().sum::<i64>());
    saved["window"]["to_ns"] = (int(&saved["window"]["from_ns"]) + sum).into();
    saved["totals"]["kernels"] = (10 * count).into();
    let own = serde_json::json!({
        "count": count, "total": count, "first": 0, "warm_up": 0, "mean_ns": sum / count, "median_ns": times[0],
        "kernel_ns": times[0], "times_ns": times,
    });
    saved["steps"].as_object_mut().unwrap().extend(own.as_object().unwrap().clone());
    folder.write(name, saved.to_string())
}

#[test]
fn stalls_longer_steps_and_one_odd_baseline_fail_the_gate() {
    let folder = Folder::new();
    let base = report(&training(&folder, "20000", 1.0));
    let steps = |name: &str, times: &[i64]| with_steps(&folder, name, &base, times);
    let gate = |runs: &[&str]| run(&[&["diff", "--fail-over", "5%"], runs].concat()).code;
    let (usual, near) = (steps("usual", &[100; 48]), steps("near", &[102; 48]));
    let stalling = steps("stalling", &[&[100; 45][..], &[20_000; 3]].concat());
    assert_eq!(
        [&near, &stalling, &steps("longer", &[400; 12])].map(|after| gate(&[&usual, after])),
        [0, 1, 1].map(Some)
    );
    let (slower, odd) = (steps("slower", &[118; 48]), steps("odd", &[120; 48]));
    assert_eq!(gate(&[&usual, &slower, "--baseline", &near, "--baseline", &odd]), Some(1));
    assert_eq!(gate(&[&usual, &slower, "--baseline", &steps("between", &[110; 48]), "--baseline", &odd]), Some(0));
}

#[test]
fn a_gate_does_not_pass_what_it_cannot_time() {
    let (folder, hung, slow) = (Folder::new(), recording("stall_in_loop"), recording("free_in_loop"));
    refused(&["diff", &hung, &hung, "--fail-over", "5%"], "could not be judged and timed");
    refused(
        &["diff", &slow, &slow, "--from", "1ms", "--to", "2ms", "--fail-over", "5%"],
        "could not be judged and timed",
    );
    let stopped = crate::own_recordings::own("cut_in_long_kernel.unstall");
    refused(&["diff", &stopped, &stopped, "--whole", "--fail-over", "5%"], "could not be judged and timed");
    let odd = edited_report(&folder, "odd.json", &slow, |saved| saved["steps"]["mean_ns"] = (-5).into());
    refused(&["diff", &odd, &slow], "times are impossible");
}

#[test]
fn a_line_that_moved_is_the_same_finding_and_the_largest_change_comes_first() {
    let (folder, trace) = (Folder::new(), crate::own_recordings::own("nanogpt.unstall"));
    let moved = edited_report(&folder, "moved.json", &trace, |saved| {
        for (at, finding) in saved["findings"].as_array_mut().unwrap().iter_mut().enumerate() {
            finding["site"]["label"] = format!("nanogpt.py:{}", 900 + at).into();
            finding["site"]["function"] = "renamed".into();
            if at == 1 {
                finding["saving_ns"] = (20 * int(&finding["saving_ns"])).into();
            }
        }
    });
    let diff = json(&["diff", &trace, &moved]);
    assert!(items(&diff["new"]).is_empty() && items(&diff["gone"]).is_empty(), "{diff}");
    let text = ok(&["diff", &trace, &moved]);
    assert!(text.split_once("Findings:\n").unwrap().1.lines().next().unwrap().contains("nanogpt.py:901"), "{text}");
}
