//! What the pictures and the flame graph show agrees with what the report says.

use rayon::prelude::*;

use crate::support::*;

fn recordings() -> Vec<String> {
    let files = ["run", "host", "advice"].iter().flat_map(|set| files_in(root().join("fixtures/recordings").join(set)));
    let paths = files.map(|path| path.display().to_string());
    paths.filter(|path| path.ends_with(".unstall") && !path.contains("/job.")).collect()
}

#[test]
fn each_warnings_picture_marks_its_cause_and_shows_its_saving() {
    let checked = recordings().into_par_iter().map(|path| {
        let found = report(&path);
        let window =
            || found["replay"]["unprofiled_ns"].as_i64().unwrap_or_else(|| int(&found["replay"]["recorded_ns"]));
        let is_drawn = |finding: &&serde_json::Value| {
            finding["severity"] == "warning" && finding["saving_ns"].is_i64() && finding["excerpt"].is_object()
        };
        let warnings: Vec<_> = items(&found["findings"]).iter().filter(is_drawn).collect();
        for finding in &warnings {
            let (excerpt, rule) = (&finding["excerpt"], &finding["rule"]);
            let shown = 1.0 - int(&excerpt["gain"]["after_ns"]) as f64 / int(&excerpt["gain"]["before_ns"]) as f64;
            let is_shown = shown > 0.6 * int(&finding["saving_ns"]) as f64 / window() as f64;
            assert!(is_shown, "{path}: {rule} shows {shown}");
            assert!(items(&excerpt["recorded"]).iter().any(|bar| bar["marked"] == true), "{path}: {rule}");
        }
        warnings.len()
    });
    assert!(checked.sum::<usize>() > 30);
}

#[test]
fn the_stacks_hold_the_hosts_part_of_the_account_and_nothing_else() {
    recordings().into_par_iter().for_each(|path| {
        let found = report(&path);
        let hosts = items(&found["account"]).iter().filter(|row| row["kind"] == "host" || row["kind"] == "call");
        let stacks: i64 = items(&found["host_stacks"]).iter().map(|stack| int(&stack["time_ns"])).sum();
        assert_eq!(stacks, hosts.map(|row| int(&row["time_ns"])).sum::<i64>(), "{path}");
    });
}

#[test]
fn the_predicted_host_ends_with_the_predicted_gpu() {
    let overview = &report("fixtures/recordings/advice/jax_steps.checkpoints.unstall")["overview"];
    let end = |is_gpu: bool| {
        let lanes = items(&overview["lanes"]).iter().zip(items(&overview["predicted"]));
        let series =
            lanes.filter(|(lane, _)| lane["is_gpu"] == is_gpu).flat_map(|(_, own)| [&own["working"], &own["other"]]);
        series.filter_map(|slices| items(slices).iter().rposition(|slice| int(slice) > 0)).max().unwrap()
    };
    assert!(end(false) <= end(true) + 1, "{} and {}", end(false), end(true));
}
