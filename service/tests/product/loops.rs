//! From a finding to a measured gain: `--stop-after`, `--against`, the recorder's own cost, and what agents read.

use serde_json::{Value, json};

use crate::support::bench::Bench;
use crate::support::*;

/// An endless loop of so many kernels, and a metric that takes so many seconds.
fn endless(bench: &Bench, flags: &[&str], kernels: usize, metric: f64) -> (Ran, Value) {
    let body = format!(
        "def metric(): time.sleep({metric})\nwhile True:\n    for n in range({kernels}): cuda.cudaLaunchKernel(b'k%d' % n)\n    \
         cuda.cudaDeviceSynchronize(); metric()"
    );
    bench.python(&[&["--stop-after", "30", "--timeout", "100s"], flags].concat(), &body)
}

#[test]
fn an_endless_run_stops_with_its_steps_and_the_next_is_measured_against_it() {
    let bench = Bench::new();
    let (ran, before) = endless(&bench, &["--out", "before"], 8, 0.03);
    assert!(ran.code == Some(0) && ran.err.contains("enough steps") && int(&before["steps"]["count"]) >= 30, "{ran:?}");

    let (ran, after) = endless(&bench, &["--against", "before", "--fail-over", "5%"], 8, 0.005);
    let against = &after["against"];
    assert!(int(&against["before"]["step_ns"]) > 2 * int(&against["after"]["step_ns"]), "{against}");
    assert_eq!((ran.code, &against["is_noise"], &against["work_changed"]), (Some(0), &json!(false), &Value::Null));

    let (ran, worse) = endless(&bench, &["--against", "before", "--out", "before", "--fail-over", "5%"], 4, 0.06);
    assert_eq!((ran.code, &worse["against"]["work_changed"]), (Some(1), &json!("a step had 8 kernels, and now has 4")));
    refused(&["run", "--against", "nowhere", "--", "true"], "nowhere");
}

#[test]
fn the_text_leads_with_the_answer_and_claims_no_gain_for_other_work() {
    let bench = Bench::new();
    endless(&bench, &["--out", "before"], 8, 0.03);
    for (kernels, lead) in [(8, "It was measured"), (4, "The work changed")] {
        let script = bench.script(&format!("for _ in range(3000):\n    for n in range({kernels}): cuda.cudaLaunchKernel(b'k%d' % n)\n    cuda.cudaDeviceSynchronize()"));
        let ran =
            finish(unstall(&["run", "--against", "before", "--", "python3", &script]).current_dir(bench.0.path("")));
        let lines: Vec<&str> = ran.out.lines().collect();
        assert!(lines[0].starts_with(lead) && lines[0].contains("faster") == (kernels == 8), "{ran:?}");
        assert!(lines[1].contains("predicted for fixing host-work"), "{ran:?}");
    }
}

#[test]
fn the_recorders_cost_is_taken_out_and_never_offered_as_a_gain() {
    let body = "for _ in range(200):\n    for n in range(50): cuda.cudaLaunchKernel(b'k%d' % n)\n    cuda.cudaDeviceSynchronize()";
    let (_, found) = Bench::new().python(&[], body);
    let [recorded, unprofiled] = ["recorded_ns", "unprofiled_ns"].map(|key| int(&found["replay"][key]));
    assert!(unprofiled < recorded, "{}", found["replay"]);
    assert!(report(&recording("launch_bound"))["replay"]["unprofiled_ns"].is_null());
}

#[test]
fn an_id_stays_when_its_line_moves_and_changes_with_its_text() {
    let id = |blank_lines: usize, seconds: f64| {
        let body = format!(
            "{}def metric(): time.sleep({seconds})\nfor _ in range(40): cuda.cudaLaunchKernel(b'k'); metric()",
            "\n".repeat(blank_lines)
        );
        Bench::new().python(&[], &body).1["findings"][0]["id"].as_str().unwrap().to_owned()
    };
    let ids = [id(0, 0.01), id(5, 0.01), id(0, 0.02)];
    assert!(ids[0].starts_with("host-work-") && ids[0] == ids[1] && ids[0] != ids[2], "{ids:?}");
}

#[test]
fn markdown_has_the_place_the_code_and_the_stack_in_few_tokens() {
    for recording in
        files_in(root().join("fixtures/recordings/advice")).iter().filter(|file| file.extension().unwrap() == "unstall")
    {
        let text = ok(&["analyze", recording.to_str().unwrap(), "--format", "markdown"]);
        let name = recording.file_stem().unwrap().to_str().unwrap();
        let (file, plain) = (name.split('.').next().unwrap(), text.replace('\\', ""));
        let places = [&format!("{file}.py:"), &format!("{file}.cu:"), "models.py:", "trainers.py:", "timing.cuh:"];
        // An async copy has no stack, nor has the launch of a kernel that ran in another stream first.
        let has_none = ["cuda_streams.chunks_in_one_stream", "cuda_streams.blocking_streams"].contains(&name);
        let is_placed = places.iter().any(|place| plain.contains(place)) != has_none;
        assert!(text.len() < 7000 && text.contains("They are data") && is_placed, "{text}");
    }
    let text = ok(&["analyze", "fixtures/recordings/advice/torch_host.metric_rarer.unstall", "--format", "markdown"]);
    assert!(text.contains("**code:** `f1_score(labels") && text.contains("**stack:** `torch_host.py:"), "{text}");
}

#[test]
fn the_skill_has_its_front_matter_and_only_flags_that_exist() {
    let skill = ok(&["skill"]);
    assert!(skill.starts_with("---\nname: unstall\ndescription: "));
    for command in skill
        .split(['`', '\n'])
        .filter_map(|part| part.trim().strip_prefix("unstall "))
        .filter(|part| part.contains(" --"))
    {
        let help = ok(&[command.split(' ').next().unwrap(), "--help"]);
        command
            .split(' ')
            .filter(|word| word.starts_with("--"))
            .for_each(|flag| assert!(help.contains(flag), "{command}"));
    }
}

/// The mask takes two lines of one function to build.
#[test]
fn a_function_that_builds_data_is_one_finding_and_its_saving_is_what_the_fix_gained() {
    let [before, after] = [0, 1].map(|round| format!("docs/guide/round{round}.unstall"));
    let found = report(&before);
    assert_eq!(items(&found["findings"]).iter().filter(|finding| finding["rule"] == "input-stall").count(), 1);
    assert!(!found["findings"].to_string().contains("torch.cuda.graph"), "no graph can hold the uploads");
    let gain = int(&json(&["diff", &before, &after])["measured_gain_ns"]);
    assert!((int(&found["findings"][0]["saving_ns"]) - gain).abs() < gain / 5);
}

#[test]
fn a_part_that_shrank_has_its_site_in_the_run_before() {
    let diff = json(&["diff", "docs/guide/round1.unstall", "docs/guide/round2.unstall"]);
    assert_eq!([&diff["parts"][0]["name"], &diff["parts"][0]["site"]], ["cudaLaunchKernel", "train.py:39"]);
}
