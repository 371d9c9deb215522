//! Choosing the window by steps, and what goes by steps.

use crate::support::*;

const GPT: &str = "fixtures/recordings/gpt/round0.sqlite.zst";

#[test]
fn the_default_window_is_the_steady_steps_and_flags_choose_others() {
    let (steady, whole) = (report(GPT), json(&["analyze", GPT, "--whole"]));
    let steps = &steady["steps"];
    assert_eq!((&steady["window"]["kind"], &whole["window"]["kind"]), (&"steps".into(), &"whole".into()));
    let parts = [&steps["before_ns"], &steady["replay"]["recorded_ns"], &steps["after_ns"]];
    assert_eq!(parts.map(int).iter().sum::<i64>(), int(&whole["replay"]["recorded_ns"]));
    assert_eq!(whole["steps"], *steps);

    let some = json(&["analyze", GPT, "--steps", "10..20"]);
    assert_eq!((&some["steps"]["first"], &some["steps"]["count"]), (&10.into(), &10.into()));
    let from_tenth = 10 - int(&steps["first"]) as usize;
    assert_eq!(
        int(&some["replay"]["recorded_ns"]),
        items(&steps["times_ns"])[from_tenth..][..10].iter().map(int).sum::<i64>()
    );
    refused(&["analyze", GPT, "--steps", "500.."], "the loop has steps 0 to");
    refused(&["analyze", GPT, "--steps", "20..10"], "must be above the first");
    refused(&["analyze", &recording("long_compute"), "--steps", "1..2"], "no regular loop");
    assert!(report(&recording("long_compute"))["steps"].is_null());
}

#[test]
fn the_slowest_steps_say_what_they_have() {
    let report = report(&recording_of("programs", "wave_snapshots"));
    assert_eq!(report["steps"]["slowest"][0]["extra"][0]["label"], "copy to host");
}

#[test]
fn a_run_with_fewer_steps_is_not_faster() {
    let folder = Folder::new();
    let generated = |events: &str| {
        let path = folder.path(&format!("{events}.sqlite"));
        ok(&["generate", "healthy-training", "--events", events, "--out", &path]);
        path
    };
    let diff = json(&["diff", &generated("20000"), &generated("10000")]);
    assert!(100 * int(&diff["measured_gain_ns"]).abs() < int(&diff["before"]["window_ns"]), "{diff}");
}

#[test]
fn a_saved_whole_run_is_compared_with_the_whole_of_the_other() {
    let folder = Folder::new();
    let saved = folder.write("whole.json", ok(&["analyze", GPT, "--whole", "--format", "json"]));
    assert_eq!(json(&["diff", &saved, GPT])["measured_gain_ns"], 0);
}

#[test]
fn a_pattern_speeds_up_all_kernels_that_it_fits() {
    let saving =
        |speedups: &[&str]| int(&json(&[&["replay", &recording("sync_every_kernel")], speedups].concat())["saving_ns"]);
    let both = saving(&["--speedup", "advect=2", "--speedup", "diffuse=2"]);
    assert!(saving(&["--speedup", "*D*=2"]) == both && saving(&["--speedup", "adv*=2"]) < both);
    refused(&["replay", &recording("sync_every_kernel"), "--speedup", "*attention*=2"], "has no kernel");
}
