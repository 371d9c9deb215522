//! Wrong, awkward and damaged files.

use std::fs;
use std::io::Write;

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use rayon::prelude::*;

use crate::support::*;

const KERNEL: &str = "CUPTI_ACTIVITY_KIND_KERNEL";

fn strings(db: &rusqlite::Connection, sql: &str) -> Vec<String> {
    db.prepare(sql).unwrap().query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
}

pub fn tables(db: &rusqlite::Connection) -> Vec<String> {
    strings(db, "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'ENUM%'")
}

pub fn gzip(content: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(content).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn a_wrong_file_gets_one_line_with_its_name_and_the_cause() {
    let (folder, good) = (Folder::new(), unpacked("free_in_loop"));
    let database = |sql: &str| {
        let path = Folder::new();
        rusqlite::Connection::open(path.path("db")).unwrap().execute_batch(sql).unwrap();
        fs::read(path.path("db")).unwrap()
    };
    let cases: [(Vec<u8>, &str); 10] = [
        (Vec::new(), "empty"),
        (good[..good.len() / 2].to_vec(), "cut off"),
        ([&[0; 4096], &good[4096..]].concat(), "zeroed"),
        (b"version https://git-lfs.github.com/spec/v1\n".to_vec(), "git lfs pull"),
        (b"Time (%),Name\n100.0,cudaFree\n".to_vec(), "nsys stats"),
        (gzip(&good)[..5000].to_vec(), "gzip data is cut off"),
        (database("CREATE TABLE notes (body)"), "not an Nsight Systems export"),
        (database("CREATE TABLE StringIds (id, value)"), "`nsys export` failed"),
        (
            database(
                "CREATE VIEW StringIds AS WITH RECURSIVE n(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n) SELECT \
                 id, 'x' AS value FROM n",
            ),
            "views",
        ),
        (b"NVIDIA Tegra Profiler Report 1.\n\0".to_vec(), "nsys export --type sqlite '"),
    ];
    for (content, cause) in cases {
        let ran = finish(unstall(&["analyze", &folder.write("my trace", content)]).env("PATH", ""));
        assert!(
            ran.code == Some(2)
                && ran.err.contains(cause)
                && ran.err.contains("my trace")
                && ran.err.lines().count() == 1
                && ran.out.is_empty(),
            "{cause}: {ran:?}"
        );
    }
}

#[test]
fn packing_names_and_journal_mode_change_nothing_and_leave_nothing() {
    let (folder, other) = (Folder::new(), Folder::new());
    let wal = fs::read(other.edited("free_in_loop", "PRAGMA journal_mode = WAL")).unwrap();
    let clean = report(&recording("free_in_loop"));
    for (name, content) in [("a.txt", gzip(&wal)), ("résumé 100% #1?.SQLITE", wal)] {
        let path = folder.write(name, &content);
        assert_eq!(report(&path)["findings"], clean["findings"]);
        assert_eq!(fs::read(path).unwrap(), content);
    }
    assert_eq!(files_in(folder.path("")).len(), 2);
}

#[test]
fn times_since_the_epoch_are_shifted_back() {
    let shift = |table: &str| {
        format!("UPDATE {table} SET start = start + 1700000000000000000, end = end + 1700000000000000000;")
    };
    let sql = [KERNEL, "CUPTI_ACTIVITY_KIND_RUNTIME", "CUPTI_ACTIVITY_KIND_MEMSET", "NVTX_EVENTS", "PROFILER_OVERHEAD"]
        .map(shift)
        .concat();
    let folder = Folder::new();
    let shifted = folder.edited(
        "free_in_loop",
        &(sql + "UPDATE META_DATA_EXPORT SET value = '1700000000000000000' WHERE name = 'EXPORT_CONFIG_TIME_SHIFT'"),
    );
    assert_eq!(report(&shifted)["findings"], report(&recording("free_in_loop"))["findings"]);
}

#[test]
fn damage_is_counted_and_costs_only_what_depends_on_it() {
    for (sql, said, first) in [
        (format!("UPDATE {KERNEL} SET end = 0 WHERE rowid = 30"), "1 GPU row with impossible times", "allocator-sync"),
        (format!("UPDATE {KERNEL} SET correlationId = NULL WHERE rowid = 30"), "have no launch call", "allocator-sync"),
        (
            "DROP TABLE TARGET_INFO_CUDA_STREAM; DROP TABLE TARGET_INFO_CUDA_CONTEXT_INFO".to_owned(),
            "which streams block",
            "allocator-sync",
        ),
        ("DROP TABLE CUPTI_ACTIVITY_KIND_RUNTIME".to_owned(), "have no launch call", "incomplete-capture"),
        (format!("DROP TABLE {KERNEL}"), "the GPU work of 64 launches is missing", "incomplete-capture"),
    ] {
        let folder = Folder::new();
        let report = report(&folder.edited("free_in_loop", &sql));
        assert_eq!(alarms(&report)[0], first, "{sql}");
        assert!(report["findings"].to_string().contains(said), "{sql}");
    }
}

#[test]
fn a_trace_above_the_memory_limit_is_refused_but_a_window_of_it_is_read() {
    let trace = recording("sync_every_kernel");
    refused(&["analyze", &trace, "--max-memory", "600KB"], "narrow the window");
    let from = int(&report(&trace)["window"]["from_ns"]) + 50_000_000;
    let window = ["analyze", &trace, "--from", &format!("{from}ns"), "--to", &format!("{}ns", from + 25_000_000)];
    let (whole, part) = (json(&window), json(&[&window[..], &["--max-memory", "800KB"]].concat()));
    assert_eq!((&part["totals"], alarms(&part)), (&whole["totals"], vec!["excess-sync"]));
    assert!(int(&part["tables"]["kernels"][0]["count"]) < int(&whole["tables"]["kernels"][0]["count"]) / 2);
    assert!((int(&part["combined_saving_ns"]) - int(&whole["combined_saving_ns"])).abs() < 500_000);
}

/// One random fault, in a random table.
fn mutation(db: &rusqlite::Connection, dice: &mut ChaCha8Rng) -> String {
    let mut pick = |choices: Vec<String>| choices[dice.random_range(0..choices.len() as u32) as usize].clone();
    let all = tables(db);
    let table = pick(
        [
            all.iter()
                .filter(|table| table.starts_with("CUPTI") || table.starts_with("NVTX"))
                .cycle()
                .take(2 * all.len())
                .cloned()
                .collect(),
            all.clone(),
        ]
        .concat(),
    );
    let columns = strings(db, &format!("SELECT name FROM pragma_table_info('{table}')"));
    let column = pick([&columns[..], &columns[..columns.len().min(2)], &columns[..columns.len().min(7)]].concat());
    let own = [
        "NULL",
        "'text'",
        "x'ff00'",
        "1.5",
        "0",
        "1",
        "-1",
        "9223372036854775807",
        "-9223372036854775808",
        "4294967295",
        "4000000000000",
    ]
    .map(String::from);
    // The last three tie rows to the wrong partners, and turn time and order around, which makes waits cyclic.
    let value = pick(
        [
            &own[..],
            &[
                format!("[{column}] + 1"),
                format!("[{column}] * 2"),
                format!("(SELECT max([{column}]) FROM loose) - [{column}]"),
            ],
        ]
        .concat(),
    );
    let every = pick(["1", "2", "7", "50"].map(String::from).to_vec());
    let loosen = format!("CREATE TABLE loose AS SELECT * FROM {table}; DROP TABLE {table};");
    let change = pick(
        vec![format!("UPDATE loose SET [{column}] = {value}"); 5]
            .into_iter()
            .chain(["DELETE FROM loose".to_owned(), "INSERT INTO loose SELECT * FROM loose".to_owned()])
            .collect(),
    );
    pick(
        vec![format!("{loosen} {change} WHERE rowid % {every} = 0; ALTER TABLE loose RENAME TO {table}"); 7]
            .into_iter()
            .chain([format!("DROP TABLE {table}")])
            .collect(),
    )
}

#[test]
fn a_mutated_export_gives_a_report_or_a_clear_error() {
    let names = [
        "free_in_loop",
        "event_pipeline",
        "cross_thread_sync",
        "stall_in_loop",
        "default_stream_barrier",
        "waits_for_host",
        "graph_replay.nodes",
        "one_connection",
        "two_processes",
        "lazy_load_stall",
        "copy_compute_serial",
    ];
    let seeds = std::env::var("MUTATIONS").map_or(220, |count| count.parse().unwrap());
    (0..seeds).into_par_iter().for_each(|seed: u64| {
        let (folder, mut dice) = (Folder::new(), ChaCha8Rng::seed_from_u64(seed));
        let trace = folder.edited(names[seed as usize % names.len()], "");
        let db = rusqlite::Connection::open(&trace).unwrap();
        let edits: Vec<String> = (0..dice.random_range(1..4))
            .map(|_| {
                Some(mutation(&db, &mut dice))
                    .inspect(|sql| db.execute_batch(&format!("PRAGMA synchronous = OFF; {sql}")).unwrap())
                    .unwrap()
            })
            .collect();
        if seed.is_multiple_of(3) {
            let mut bytes = fs::read(&trace).unwrap();
            let length = bytes.len() as u32;
            (0..200).for_each(|_| bytes[dice.random_range(length / 4..length) as usize] = dice.random());
            fs::write(&trace, bytes).unwrap();
        }
        // At most a minute of processor time and 4 GB.
        let mut capped = std::process::Command::new("sh");
        capped.args([
            "-c",
            "ulimit -t 60; ulimit -d 4000000; exec \"$@\"",
            "sh",
            env!("CARGO_BIN_EXE_unstall"),
            "analyze",
            &trace,
            "--format",
            "json",
            "--out",
            &folder.path("out"),
        ]);
        let (ran, context) = (
            finish(capped.env("RAYON_NUM_THREADS", "2").env("POLARS_MAX_THREADS", "2")),
            format!("seed {seed}: {edits:?}"),
        );
        match ran.code {
            Some(0) => crate::consistency::check_invariants(&serde_json::from_str(&ran.out).unwrap(), &context),
            code => assert!(
                code == Some(2) && ran.err.lines().count() == 1 && ran.err.contains(&trace),
                "{context}: {}",
                ran.err
            ),
        }
    });
}
