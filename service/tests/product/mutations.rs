//! Damaged bytes, in every format, never make a bad run look healthy.

use std::fs;

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use rayon::prelude::*;

use crate::support::*;

/// None of them is healthy.
const SOURCES: [&str; 12] = [
    "h200/free_in_loop.sqlite.zst",
    "h200/failed_launch.sqlite.zst",
    "h200/interblock_wait.sqlite.zst",
    "h200/stall_in_loop.sqlite.zst",
    "h200/blocking_memcpy.sqlite.zst",
    "torch/tokenizer_in_loop.pt.trace.json.zst",
    "run/free_in_loop.unstall",
    "run/stall_in_loop.unstall",
    "run/persistent_kernels.unstall",
    "run/bad_address.unstall",
    "run/interblock_wait.cudacore.zst",
    "run/misaligned.cudacore.zst",
];
const PAGE: usize = 4096;

fn plain(source: &str) -> Vec<u8> {
    zstd::decode_all(fs::File::open(root().join("fixtures/recordings").join(source)).unwrap()).unwrap()
}

/// What is wrong with unstall's answer, if anything.
fn fault(bytes: &[u8]) -> Option<String> {
    let folder = Folder::new();
    let ran = run(&["analyze", &folder.write("trace", bytes), "--format", "json"]);
    match ran.code {
        Some(0) => Some(serde_json::from_str::<serde_json::Value>(&ran.out).unwrap()["verdict"].take())
            .filter(|verdict| verdict["status"] == "healthy")
            .map(|verdict| verdict.to_string()),
        Some(2) if ran.err.lines().count() == 1 => None,
        _ => Some(ran.err),
    }
}

/// Without this, an unstall that refused every file would pass the tests below.
#[test]
fn unmutated_files_are_judged_and_a_healthy_one_is_noticed() {
    for source in SOURCES {
        let verdict = report(&Folder::new().write("trace", plain(source)))["verdict"].take();
        assert!(["slow", "hung", "failed"].contains(&verdict["status"].as_str().unwrap()), "{source}: {verdict}");
    }
    assert!(fault(&unpacked("free_in_loop.fixed")).is_some());
}

/// `MUTATIONS=5000` runs more.
#[test]
fn zeroed_cut_and_garbled_files_give_no_panic_and_no_false_health() {
    let (sources, seeds) = (SOURCES.map(plain), std::env::var("MUTATIONS").map_or(360, |count| count.parse().unwrap()));
    let mutate = |seed: usize| {
        let (mut bytes, mut dice) = (sources[seed % SOURCES.len()].clone(), ChaCha8Rng::seed_from_u64(seed as u64));
        let length = bytes.len();
        let mut anywhere = || dice.random_range(0..length as u64) as usize;
        let (way, page) = (seed / SOURCES.len() % 3, anywhere() / PAGE * PAGE);
        match way {
            0 => bytes[page..length.min(page + PAGE)].fill(0),
            1 => bytes.truncate(anywhere()),
            _ => (0..3).for_each(|_| bytes[anywhere()] ^= 1 << (anywhere() % 8)),
        }
        fault(&bytes).map(|fault| format!("seed {seed}, {}, way {way}: {fault}", SOURCES[seed % SOURCES.len()]))
    };
    assert_eq!((0..seeds).into_par_iter().filter_map(mutate).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn no_tables_zeroed_root_makes_a_hang_healthy() {
    let (folder, clean) = (Folder::new(), unpacked("interblock_wait"));
    let db = rusqlite::Connection::open(folder.write("clean", &clean)).unwrap();
    let mut roots =
        db.prepare("SELECT rootpage FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'ENUM%'").unwrap();
    let roots: Vec<u32> = roots.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect();
    assert!(roots.len() > 15);
    for root in roots {
        let mut bytes = clean.clone();
        bytes[(root as usize - 1) * PAGE..][..PAGE].fill(0);
        assert_eq!(fault(&bytes), None, "page {root}");
    }
}
