//! Whole programs on real libraries, analysed with no flag, against their fixed twins.

use rayon::prelude::*;
use serde_json::Value;

use crate::accuracy::Twin;
use crate::docs::check_section;
use crate::recordings::expected;
use crate::support::*;

fn program(name: &str) -> Value {
    report(&recording_of("programs", name))
}

#[test]
fn each_program_gets_its_cause_first_and_the_others_are_quiet() {
    expected("programs").as_object().unwrap().iter().par_bridge().for_each(|(name, case)| {
        let report = program(name);
        assert_eq!(alarms(&report).first().copied(), case["first"][0].as_str(), "{name}");
        assert_eq!(
            report["verdict"]["status"],
            if all_alarms(&report).is_empty() { "healthy" } else { "slow" },
            "{name}"
        );
        crate::consistency::check_invariants(&report, name);
    });
}

/// Each program times its own steps. `fft_filter` is left out: its frame repeats one pass, which is taken for the step.
#[test]
fn the_steps_take_as_long_as_the_programs_say() {
    let cases = expected("programs");
    cases.as_object().unwrap().iter().filter(|(name, _)| !name.starts_with("fft")).par_bridge().for_each(
        |(name, case)| {
            let ratio = int(&program(name)["steps"]["mean_ns"]) as f64 / int(&case["step_ns"]) as f64;
            assert!((ratio - 1.0).abs() < 0.1, "{name}: {ratio}");
        },
    );
}

/// Checks each prediction, and the manual's table of them.
pub fn twins() -> Vec<Twin> {
    let (cases, mut twins) = (expected("programs"), Vec::new());
    let mut table =
        "| Program | Cause | Step, ms | Predicted | Measured | Error |\n|---|---|--:|--:|--:|--:|\n".to_owned();
    for (name, case) in cases.as_object().unwrap().iter().filter(|(_, case)| case["first"].is_array()) {
        let report = program(name);
        let (rules, saving) = match case["combined"] == true {
            true => (alarms(&report).join(" + "), &report["combined_saving_ns"]),
            false => (alarms(&report)[0].to_owned(), &report["findings"][0]["saving_ns"]),
        };
        let [before, measured] = [case, &cases[format!("{name}.fixed")]].map(|case| int(&case["step_ns"]) as f64 / 1e6);
        let predicted = before * (1.0 - int(saving) as f64 / int(&report["replay"]["recorded_ns"]) as f64);
        assert!(((before - predicted) / (before - measured) - 1.0).abs() < 0.1, "{name}: {predicted}, not {measured}");
        let error = 100.0 * (predicted / measured - 1.0);
        table += &format!("| `{name}` | {rules} | {before:.2} | {predicted:.2} | {measured:.2} | {error:+.0}% |\n");
        twins.push(Twin { before, predicted, measured });
    }
    check_section("docs/accuracy.md", "programs", &table);
    twins
}

#[test]
fn a_busy_gpus_verdict_names_its_kernels() {
    assert!(program("wave_snapshots.fixed")["verdict"]["text"].as_str().unwrap().contains("most of all with advance"));
}

#[test]
fn each_part_of_an_eager_step_gets_its_own_advice() {
    let fixes = |round: u32| -> Vec<String> {
        let report = report(&format!("fixtures/recordings/gpt/round{round}.sqlite.zst"));
        let launch_bound = items(&report["findings"]).iter().filter(|finding| finding["rule"] == "launch-bound");
        launch_bound.map(|finding| finding["fix"].as_str().unwrap().to_owned()).collect()
    };
    let says = |round: u32, text: &str| fixes(round).iter().any(|fix| fix.contains(text));
    assert!(says(0, "fused=True") && says(0, "first remove") && !says(0, "torch.cuda.graph"));
    assert!(!says(3, "fused=True") && says(3, "torch.cuda.graph"));
}
