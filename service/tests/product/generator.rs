//! Generated traces against the recordings that they mirror.

use std::fs;

use rayon::prelude::*;

use crate::docs::check_section;
use crate::support::*;

/// Each scenario, and the recording that it mirrors.
pub fn scenarios() -> Vec<(String, Option<String>)> {
    let parse = |line: &str| {
        (
            line.split(' ').next().unwrap().to_owned(),
            line.split_once("(as in ").map(|(_, name)| name.trim_end_matches(')').to_owned()),
        )
    };
    ok(&["generate", "--list"]).lines().map(parse).collect()
}

#[test]
fn every_rule_has_a_scenario_that_raises_it_in_both_schemas() {
    let rules: Vec<String> = ok(&["explain"]).lines().map(|line| line.split(' ').next().unwrap().to_owned()).collect();
    // A late rank takes several traces, which `jobs` has. A hang on the host takes real threads, which `sampling` has.
    rules.par_iter().filter(|rule| !["late-rank", "host-hang"].contains(&rule.as_str())).for_each(|rule| {
        let folder = Folder::new();
        for schema in ["new", "old"] {
            assert_eq!(
                report(&folder.generated(rule, &["--schema", schema]))["findings"][0]["rule"],
                **rule,
                "{schema}"
            );
        }
        assert!(!alarms(&report(&folder.generated(rule, &["--fixed"]))).contains(&rule.as_str()), "{rule}");
    });
}

#[test]
fn healthy_scenarios_raise_nothing() {
    let folder = Folder::new();
    for (scenario, _) in scenarios().into_iter().filter(|(name, _)| name.starts_with("healthy")) {
        assert_eq!(alarms(&report(&folder.generated(&scenario, &[]))), [""; 0], "{scenario}");
    }
}

#[test]
fn mirrored_scenarios_take_as_long_as_their_recordings_and_get_the_same_diagnosis() {
    // A recording gets one row, though several scenarios may mirror it.
    let mut listed = std::collections::HashSet::new();
    let mirrors: Vec<_> = scenarios()
        .into_iter()
        .filter(|(_, name)| listed.insert(name.clone()))
        .filter_map(|(scenario, name)| Some((scenario, name?)))
        .flat_map(|pair| [(pair.clone(), ""), (pair, ".fixed")])
        .collect();
    let row = |((scenario, name), twin): &((String, String), &str)| {
        let name = if twin.is_empty() { name.clone() } else { format!("{}.fixed", name.trim_end_matches(".blocked")) };
        let cells = ["h200", "h100"].map(|gpu| {
            let real = Some(recording_of(gpu, &name)).filter(|path| fs::exists(path).unwrap())?;
            let folder = Folder::new();
            let trace =
                folder.generated(scenario, &["--calibration", gpu, "--fixed"][..2 + usize::from(!twin.is_empty())]);
            let (made, recorded) = (report(&trace), report(&real));
            assert_eq!(alarms(&made).first(), alarms(&recorded).first(), "{scenario}{twin} on {gpu}");
            let work = items(&recorded["tables"]["ranges"]).iter().find(|range| range["name"] == "work");
            let times = truth_of(&trace)["run_ns"].as_f64().zip(work.map(|range| int(&range["total_ns"]) as f64));
            let error = times.map(|(made, real)| 100.0 * (made / real - 1.0));
            Some((
                alarms(&made).first().map_or("none", |rule| rule).to_owned(),
                error,
                times.map_or("hangs | hangs".to_owned(), |(made, real)| {
                    format!("{:.1} | {:.1}", real / 1e6, made / 1e6)
                }),
            ))
        });
        let diagnosis = &cells.iter().flatten().next()?.0;
        let errors: Vec<(String, f64)> =
            cells.iter().flatten().filter_map(|cell| Some((format!("{scenario}{twin}"), cell.1?))).collect();
        let columns = cells.iter().map(|cell| {
            cell.as_ref().map_or("| | ".to_owned(), |(_, error, times)| {
                format!("{times} | {}", error.map_or(String::new(), |error| format!("{error:+.1}%")))
            })
        });
        Some((
            errors,
            format!(
                "| `{scenario}`{} | `{name}` | {diagnosis} | {} |\n",
                twin.replace('.', " "),
                columns.collect::<Vec<_>>().join(" | ")
            ),
        ))
    };
    let (errors, rows): (Vec<_>, Vec<String>) = mirrors.par_iter().filter_map(row).unzip();
    // These last as long as a few microseconds' cost happens to be; the manual names them as misses.
    let limit = |name: &str| {
        if ["launch-bound", "launch-bound.fixed", "lazy-loading.fixed", "excess-sync"].contains(&name) {
            11.0
        } else {
            5.0
        }
    };
    let misses: Vec<_> = errors.concat().into_iter().filter(|(name, error)| error.abs() > limit(name)).collect();
    let header = "| Scenario | Recording that it mirrors | First warning in both | H200: recorded, ms | Generated, ms \
                  | Difference | H100: recorded, ms | Generated, ms | Difference \
                  |\n|---|---|---|--:|--:|--:|--:|--:|--:|\n";
    check_section("docs/generator.md", "mirrors", &(header.to_owned() + &rows.concat()));
    assert!(misses.is_empty(), "{misses:?}");
}

#[test]
fn a_seed_gives_the_same_file_and_options_set_the_size_and_shape() {
    let folder = Folder::new();
    let bytes = |seed: &str| fs::read(folder.generated("wide-sync", &["--seed", seed])).unwrap();
    assert!(bytes("7") == bytes("7") && bytes("7") != bytes("8"));
    let trace = folder.generated(
        "healthy-training",
        &["--events", "30000", "--streams", "3", "--threads", "2", "--processes", "2", "--gpus", "4"],
    );
    assert!((29_000..31_000).contains(&int(&truth_of(&trace)["rows"])));
    let counts = json(&[
        "query",
        &trace,
        "SELECT pid, count(DISTINCT gpu) AS gpus, count(DISTINCT stream) AS streams FROM work GROUP BY pid",
    ]);
    assert!(
        items(&counts).len() == 2
            && items(&counts).iter().all(|process| process["gpus"] == 2 && process["streams"] == 6),
        "{counts}"
    );
    refused(&["generate", "polling", "--out", &folder.path("x.sqlite"), "--slow-rank", "3"], "there is no rank 3");
}

#[test]
fn the_bundled_calibrations_are_what_the_recordings_give() {
    for gpu in ["h200", "h100"] {
        crate::docs::check_file(
            &format!("fixtures/calibrations/{gpu}.json"),
            &ok(&["calibrate", &format!("fixtures/recordings/{gpu}")]),
        );
    }
    assert!(run(&["calibrate", &recording("free_in_loop")]).err.contains("stand in: "));
    refused(&["calibrate", &recording("free_in_loop"), &recording_of("h100", "free_in_loop")], "different GPUs");
}
