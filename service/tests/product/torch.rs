//! Traces of the PyTorch profiler.

use std::fs;

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use rayon::prelude::*;
use serde_json::{Value, json};

use crate::damage::gzip;
use crate::support::server::Server;
use crate::support::*;

fn trace(name: &str) -> String {
    format!("fixtures/recordings/torch/{name}.pt.trace.json.zst")
}

/// It has one event a line.
fn text(name: &str) -> String {
    String::from_utf8(zstd::decode_all(fs::File::open(root().join(trace(name))).unwrap()).unwrap()).unwrap()
}

fn without(text: &str, is_gone: impl Fn(&str) -> bool) -> String {
    text.split_inclusive('\n').filter(|line| !is_gone(line)).collect()
}

fn finding<'a>(report: &'a Value, rule: &str) -> &'a Value {
    items(&report["findings"]).iter().find(|finding| finding["rule"] == rule).unwrap_or(&Value::Null)
}

fn savings(report: &Value) -> Vec<(&Value, i64)> {
    let warnings = items(&report["findings"]).iter().filter(|finding| finding["severity"] == "warning");
    warnings.map(|finding| (&finding["rule"], int(&finding["saving_ns"]) / 1_000_000)).collect()
}

#[test]
fn both_profilers_give_the_same_first_finding() {
    let pairs = [
        ("diffusion_sampler", recording_of("programs", "diffusion_sampler")),
        ("tokenizer_in_loop", recording_of("programs", "tokenizer_in_loop")),
        ("train", "fixtures/recordings/gpt/round0.sqlite.zst".to_owned()),
        ("train.syncs", "fixtures/recordings/gpt/round0.sqlite.zst".to_owned()),
    ];
    pairs.par_iter().for_each(|(name, export)| {
        let [ours, theirs] = [&trace(name), export].map(|path| report(path));
        assert_eq!(ours["findings"][0]["title"], theirs["findings"][0]["title"], "{name}");
        assert_eq!(alarms(&ours)[0], "input-stall", "{name}");
        crate::consistency::check_invariants(&ours, name);
    });
}

#[test]
fn a_site_names_the_function_the_module_and_the_operator() {
    let train = report(&trace("train"));
    let site =
        |rule: &str| ["source", "function", "operation"].map(|field| finding(&train, rule)["site"][field].clone());
    assert_eq!(site("input-stall"), ["train.py:14", "causal_mask", "Block"]);
    assert_eq!(site("scalar-readback"), ["train.py:46", "<genexpr>", "aten::item"]);
    assert_eq!((&train["steps"]["count"], &train["steps"]["range"]), (&json!(4), &json!("ProfilerStep#")));
}

#[test]
fn the_parts_add_up_and_the_backward_pass_is_named_by_its_forward_operator() {
    let train = report(&trace("train"));
    let column = |table: &str, field: &str| -> Vec<Value> {
        items(&train["parts"][table]).iter().map(|row| row[field].clone()).collect()
    };
    assert_eq!(column("phases", "name"), ["forward", "backward", "optimizer"]);
    let all = json(&["query", &trace("train"), "SELECT sum(duration_ns) AS ns FROM work"]);
    assert_eq!(column("phases", "gpu_ns").iter().map(int).sum::<i64>(), int(&all[0]["ns"]));
    assert!(column("operators", "name").contains(&json!("aten::linear (backward)")));
    assert!(column("modules", "name").contains(&json!("Block.MultiheadAttention")));
}

#[test]
fn without_step_marks_the_optimizer_ends_a_step() {
    let folder = Folder::new();
    let unmarked = without(&text("train"), |line| line.contains("ProfilerStep#"));
    assert_eq!(report(&folder.write("a.json", unmarked))["steps"]["total"], 4);
}

#[test]
fn what_is_not_recorded_is_inferred_and_counted() {
    let (folder, whole) = (Folder::new(), text("train.syncs"));
    let told = report(&trace("train.syncs"));
    let inferred = report(&folder.write("a.json", without(&whole, |line| line.contains("\"cuda_sync\""))));
    let says = |report: &Value| report["lacks"].to_string().contains("enable_cuda_sync_events");
    assert_eq!((savings(&inferred), says(&inferred), says(&told)), (savings(&told), true, false));
    assert!(told["trace"]["unchecked"].as_str().unwrap().contains("failed calls"));

    let unlaunched = report(&folder.write("b.json", without(&whole, |line| line.contains("\"cuda_driver\""))));
    assert_eq!((alarms(&unlaunched), &unlaunched["parts"]["phases"]), (alarms(&told), &told["parts"]["phases"]));
    assert!(finding(&unlaunched, "incomplete-capture")["evidence"][0].as_str().unwrap().contains("not recorded"));
}

#[test]
fn every_way_in_takes_one_and_no_name_of_a_user_or_host_gets_out() {
    let folder = Folder::new();
    let named = text("train")
        .replacen('{', r#"{"username": "secret", "host_name": "secret", "traceName": "/secret/a", "#, 1)
        .replace("\"train.py(", "\"/home/secret/train.py(");
    let plain = folder.write("ranks/plain", format!("\u{feff}{}", named.replace('\n', "\r\n")));
    let packed = folder.write("ranks/packed.json.gz", gzip(named.as_bytes()));
    folder.write("ranks/config.json", "{\"rate\": 1}");
    ok(&["export", &packed, "--perfetto", &folder.path("ranks/timeline.json")]);
    ok(&["analyze", &folder.path("ranks"), "--out", &folder.path("out")]);
    assert_eq!(items(&read_json(folder.path("out/job.json"))["members"]).len(), 2);
    for file in files_in(folder.path("out")) {
        assert!(!String::from_utf8_lossy(&fs::read(&file).unwrap()).contains("secret"), "{file:?}");
    }
    assert_eq!(json(&["diff", &plain, &trace("train")])["measured_gain_ns"], 0);
    assert!(int(&json(&["replay", &packed, "--fix", "input-stall"])["saving_ns"]) > 30_000_000);
    let answer = Server::start(&folder.path("data"), &[]).upload("?wait=true", &fs::read(&packed).unwrap());
    assert_eq!(answer.json()["verdict_status"], "slow");
}

#[test]
fn a_cut_off_file_gives_what_it_has() {
    let (folder, whole) = (Folder::new(), text("train.syncs"));
    let all = int(&report(&trace("train.syncs"))["totals"]["kernels"]);
    let packed = gzip(whole.as_bytes());
    for content in [whole.as_bytes(), &packed] {
        let cut = report(&folder.write("cut", &content[..content.len() * 9 / 10]));
        assert_eq!(alarms(&cut), ["incomplete-capture"]);
        assert!((all / 2..all).contains(&int(&cut["totals"]["kernels"])));
    }
    let on_cpu = without(&whole, |line| line.contains("\"correlation\""));
    let on_cpu = report(&folder.write("cpu", on_cpu));
    assert_eq!(on_cpu["verdict"]["status"], "cannot-tell");
    assert!(on_cpu["findings"][0]["fix"].as_str().unwrap().contains("ProfilerActivity.CUDA"));
}

#[test]
fn other_json_is_named_and_limits_hold() {
    let folder = Folder::new();
    let event = |fields: String| format!("{{\"schemaVersion\": 1, \"traceEvents\": [{{\"ph\": \"X\", {fields}}}]}}\n");
    let cases = [
        (ok(&["demo", "--format", "json"]), "a report of unstall's"),
        (r#"{"schema": "1.0.1", "pid": 1, "nodes": []}"#.to_owned(), "execution trace"),
        (r#"{"segments": [], "device_traces": []}"#.to_owned(), "memory snapshot"),
        (r#"{"traceEvents": [{"ph": "B"}]}"#.to_owned(), "another tool"),
        (r#"{"schemaVersion": 1 "traceEvents" []}"#.to_owned(), "malformed near byte"),
        (event(format!("\"name\": \"{}\"", "x".repeat(18 << 20))), "longer than the limit"),
        (event(format!("\"deep\": {}", "[".repeat(18 << 20))), "longer than the limit"),
    ];
    for (content, cause) in cases {
        refused(&["analyze", &folder.write("other.json", content)], cause);
    }
    refused(&["analyze", &trace("train"), "--max-memory", "1MB"], "profile fewer steps");
    // The garbage at its end is never reached.
    let launch = r#"{"ph":"X","cat":"cuda_runtime","name":"cudaLaunchKernel","ts":1,"dur":1},"#;
    let events = format!(r#"{{"schemaVersion":1,"traceEvents":[{}"#, launch.repeat(200_000));
    let packed = [zstd::encode_all(events.as_bytes(), 1).unwrap(), vec![7; 99]].concat();
    refused(&["analyze", &folder.write("large.json.zst", packed), "--max-memory", "1MB"], "profile fewer steps");
}

#[test]
fn generated_traces_get_the_diagnosis_of_their_exports() {
    let scenarios = [
        "input-stall",
        "output-stall",
        "scalar-readback",
        "blocking-copy",
        "pageable-copy",
        "allocator-sync",
        "excess-sync",
        "launch-bound",
        "slow-call",
        "healthy-training",
    ];
    scenarios.par_iter().for_each(|scenario| {
        let folder = Folder::new();
        let [export, trace] = ["new", "torch"].map(|schema| report(&folder.generated(scenario, &["--schema", schema])));
        assert_eq!((&trace["totals"], alarms(&trace)), (&export["totals"], alarms(&export)), "{scenario}");
    });
}

/// `MUTATIONS=5000` runs more.
#[test]
fn mutations_give_no_panic_and_lost_rows_are_reported() {
    let folder = Folder::new();
    let source = folder.generated("healthy-training", &["--schema", "torch", "--events", "3000"]);
    let kernels = int(&report(&source)["totals"]["kernels"]);
    let real: Vec<String> = text("train").lines().step_by(9).map(str::to_owned).collect();
    let sources = [fs::read_to_string(source).unwrap(), real.join("\n") + "\n{\"ph\": \"i\"}]}\n"];
    let seeds = std::env::var("MUTATIONS").map_or(200, |count| count.parse().unwrap());
    (0..seeds).into_par_iter().for_each(|seed: u64| {
        let (folder, mut dice, is_real) = (Folder::new(), ChaCha8Rng::seed_from_u64(seed), seed % 4 == 3);
        let mut bytes = sources[usize::from(is_real)].clone().into_bytes();
        let odd = ["null", "-1", "1e308", "9223372036854775", "-9223372036854775", "\"\"", "[]", "{}", "0"];
        for _ in 0..dice.random_range(1..20u32) {
            let at = dice.random_range(0..bytes.len() as u32) as usize;
            let next = |from: usize, ends: &[u8]| (from..bytes.len()).find(|&at| ends.contains(&bytes[at]));
            match (seed / 4 % 4, next(at, b":").and_then(|colon| Some(colon + 1..next(colon, b",}")?))) {
                (0, _) => bytes[at] = dice.random(),
                (1, _) => _ = bytes.drain(at..(at + 3000).min(bytes.len() - 1)),
                (2, Some(value)) => _ = bytes.splice(value, odd[at % odd.len()].bytes()),
                _ => bytes.truncate(bytes.len() - at / 50),
            }
        }
        let ran = run(&["analyze", &folder.write("a.json", bytes), "--format", "json"]);
        assert!(!ran.err.contains("panic") && matches!(ran.code, Some(0 | 2)), "seed {seed}: {}", ran.err);
        if let Some(report) = serde_json::from_str::<Value>(&ran.out).ok().filter(|_| !is_real) {
            let is_whole = int(&report["totals"]["kernels"]) >= kernels;
            assert!(is_whole || !finding(&report, "incomplete-capture").is_null(), "seed {seed}");
        }
    });
}
