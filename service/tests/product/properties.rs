//! What holds for every trace, tried on seeded random programs.

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use rayon::prelude::*;
use serde_json::Value;

use crate::consistency::check_invariants;
use crate::support::*;

#[test]
fn random_faults_are_found_again_and_their_twins_are_quiet() {
    (0..80u64).into_par_iter().for_each(|seed| {
        let (folder, context, seed) = (Folder::new(), format!("seed {seed}"), seed.to_string());
        let trace = folder.generated("random", &["--seed", &seed]);
        let (truth, found) = (truth_of(&trace), report(&trace));
        let mut planted: Vec<&str> =
            items(&truth["faults"]).iter().map(|fault| fault["rule"].as_str().unwrap()).collect();
        let mut raised = alarms(&found);
        planted.sort_unstable();
        raised.sort_unstable();
        assert_eq!(raised, planted, "{context}");
        check_invariants(&found, &context);

        // No edit of the host makes a stream run its kernels faster.
        let busiest = json(&[
            "query",
            &trace,
            "SELECT sum(duration_ns) AS ns FROM work WHERE kind = 'kernel' GROUP BY stream ORDER BY ns DESC",
        ]);
        assert!(
            int(&found["replay"]["replayed_ns"]) - int(&found["combined_saving_ns"]) >= int(&busiest[0]["ns"]),
            "{context}"
        );
        assert_eq!(
            alarms(&report(&folder.generated("random", &["--seed", &seed, "--fixed"]))),
            [""; 0],
            "{context}, fixed"
        );
    });
}

#[test]
fn the_parts_of_a_change_add_up_to_it() {
    (0..40u64).into_par_iter().for_each(|seed| {
        let folders = [Folder::new(), Folder::new(), Folder::new()];
        let random = |at: usize, seed: u64, more: &[&str]| {
            folders[at].generated("random", &[&["--seed", &seed.to_string()], more].concat())
        };
        let before = random(0, seed, &[]);
        for after in [random(1, seed, &["--fixed", "--events", "1500"]), random(2, seed + 1, &[])] {
            let diff = json(&["diff", &before, &after]);
            let changes: Vec<i64> =
                items(&diff["parts"]).iter().map(|part| int(&part["after_ns"]) - int(&part["before_ns"])).collect();
            assert_eq!(changes.iter().sum::<i64>(), -int(&diff["measured_gain_ns"]), "seed {seed}");
            assert!(changes.is_sorted_by(|a, b| a.abs() + 1000 >= b.abs()), "seed {seed}: {changes:?}");
        }
    });
}

#[test]
fn kernels_that_fill_the_gpu_gain_nothing_from_streams() {
    let folder = Folder::new();
    let trace = folder.edited("host_serializes_streams", "UPDATE CUPTI_ACTIVITY_KIND_KERNEL SET gridX = 4224");
    let report = report(&trace);
    assert_eq!(alarms(&report), [""; 0]);
    assert!(
        int(&report["replay"]["replayed_ns"]) - int(&report["findings"][0]["saving_ns"])
            >= int(&report["totals"]["kernel_ns"])
    );
}

#[test]
fn the_order_of_rows_changes_nothing() {
    let names = [
        "cross_thread_sync",
        "default_stream_barrier",
        "event_pipeline",
        "stall_in_loop.stacks",
        "threads_share_stream",
        "torch_item.stacks",
        "two_processes",
        "waits_for_peer",
    ];
    names.into_par_iter().enumerate().for_each(|(seed, name)| {
        let (folder, mut dice) = (Folder::new(), ChaCha8Rng::seed_from_u64(seed as u64));
        let trace = folder.edited(name, "");
        let (before, db) = (report(&trace), rusqlite::Connection::open(&trace).unwrap());
        for table in crate::damage::tables(&db) {
            let factor: u32 = dice.random_range(1000..1_000_000);
            let shuffle = format!(
                "CREATE TEMP TABLE t AS SELECT * FROM {table} ORDER BY rowid * {factor} % 1000003; DELETE FROM \
                 {table}; INSERT INTO {table} SELECT * FROM t; DROP TABLE t"
            );
            db.execute_batch(&format!("PRAGMA synchronous = OFF; {shuffle}")).unwrap();
        }
        assert!(report(&trace) == before, "{name}");
    });
}

/// As in real exports, the rows of syncs and events keep saying device 0.
const RENUMBERINGS: [(&str, &[&str], &str); 3] = [
    ("GPUs", &["deviceId", "cuDevice", "cudaId", "gpuId"], "{} + 1"),
    ("processes", &["globalPid", "globalTid"], "{} + (777 << 24)"),
    ("streams", &["streamId", "nullStreamId"], "CASE WHEN {} < 4294967295 THEN 2 * {} + 100 ELSE {} END"),
];

fn renumber(trace: &str, what: &str, columns: &[&str], formula: &str) {
    let db = rusqlite::Connection::open(trace).unwrap();
    let mut edits: Vec<(String, &str, &str)> = Vec::new();
    for table in crate::damage::tables(&db) {
        let keeps_device = what == "GPUs" && ["SYNCHRONIZATION", "CUDA_EVENT"].iter().any(|kind| table.ends_with(kind));
        edits.extend(columns.iter().filter(|_| !keeps_device).map(|&column| (table.clone(), column, formula)));
        edits.extend(
            ["pid", "processId"]
                .map(|column| (table.clone(), column, "{} + 777"))
                .into_iter()
                .filter(|_| what == "processes"),
        );
    }
    edits.extend((what == "GPUs").then(|| ("TARGET_INFO_GPU".to_owned(), "id", formula)));
    let has = |table: &str, column: &str| db.prepare(&format!("SELECT {column} FROM {table}")).is_ok();
    for (table, column, formula) in edits.into_iter().filter(|(table, column, _)| has(table, column)) {
        let update =
            format!("PRAGMA synchronous = OFF; UPDATE {table} SET {column} = {}", formula.replace("{}", column));
        db.execute_batch(&update).unwrap();
    }
}

#[test]
fn renumbering_gpus_processes_or_streams_changes_no_finding() {
    let cases = crate::recordings::expected("h200");
    let names: Vec<&String> = cases.as_object().unwrap().keys().filter(|name| !name.ends_with(".fixed")).collect();
    let findings = |trace: &str| -> Vec<[Value; 5]> {
        let facts =
            |finding: &Value| ["rule", "severity", "count", "saving_ns", "held_ns"].map(|key| finding[key].clone());
        items(&report(trace)["findings"]).iter().map(facts).collect()
    };
    names.into_par_iter().for_each(|name| {
        let folder = Folder::new();
        let trace = folder.edited(name, "");
        let before = findings(&trace);
        for (what, columns, formula) in RENUMBERINGS {
            renumber(&trace, what, columns, formula);
            assert_eq!(findings(&trace), before, "{name}, with other {what}");
        }
    });
}

#[test]
fn any_window_keeps_the_invariants() {
    let mut dice = ChaCha8Rng::seed_from_u64(1);
    for name in ["free_in_loop", "cross_thread_sync", "event_pipeline", "torch_mask", "graph_replay.nodes"] {
        let whole = report(&recording(name))["window"].clone();
        for _ in 0..4 {
            let from = dice.random_range(int(&whole["from_ns"]) - 1_000_000..int(&whole["to_ns"]) - 30_000_000);
            let report = json(&[
                "analyze",
                &recording(name),
                "--from",
                &format!("{from}ns"),
                "--to",
                &format!("{}ns", from + 30_000_000),
            ]);
            check_invariants(&report, &format!("{name} from {from}"));
            assert!(
                (int(&report["replay"]["replayed_ns"]) - 30_000_000).abs() < 900_000,
                "{name} from {from}: {}",
                report["replay"]
            );
        }
    }
}
