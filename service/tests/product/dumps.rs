//! GPU core dumps: source text, uploads, and damage. `own_recordings` checks what each one says.

use std::fs;

use rand::{RngExt, SeedableRng};

use crate::support::server::Server;
use crate::support::*;

pub fn dump(name: &str) -> String {
    format!("{}/fixtures/recordings/run/{name}.cudacore.zst", root().display())
}

fn bytes(name: &str) -> Vec<u8> {
    zstd::decode_all(fs::File::open(dump(name)).unwrap()).unwrap()
}

#[test]
fn a_lines_text_is_read_for_a_local_file_and_never_for_an_upload() {
    let (folder, mut content) = (Folder::new(), bytes("interblock_wait"));
    // The sources get a folder whose path is as long as that which the dump names.
    let (recorded, sources) =
        (b"/////////opt/demo", tempfile::Builder::new().prefix("source").tempdir_in("/tmp").unwrap());
    while let Some(at) = content.windows(recorded.len()).position(|window| window == recorded) {
        content[at..at + recorded.len()].copy_from_slice(sources.path().as_os_str().as_encoded_bytes());
    }
    fs::copy(root().join("fixtures/workloads/spins.cu"), sources.path().join("spins.cu")).unwrap();
    let local = report(&folder.write("hang", &content));
    assert!(local["findings"][0]["site"]["text"].as_str().unwrap().starts_with("if (threadIdx.x == 0) atomicAdd("));

    let server = Server::start(&folder.path("data"), &[]);
    let id = server.upload("?wait=true", &content).id();
    let uploaded = server.get(&format!("/api/traces/{id}/report.json")).json();
    assert_eq!(uploaded["findings"][0]["title"], local["findings"][0]["title"]);
    assert!(!uploaded.to_string().contains("atomicAdd") && !uploaded.to_string().contains("__syncthreads"));
}

#[test]
fn a_cut_or_overlarge_dump_and_other_binaries_are_refused() {
    let (folder, content) = (Folder::new(), bytes("interblock_wait"));
    for length in [30, 64, 5000, content.len() - 1] {
        refused(&["analyze", &folder.write("cut", &content[..length])], "cut off or damaged");
    }
    // A count of 0 in the header means that the first section's size has it.
    let (mut huge, list) = (content.clone(), u64::from_le_bytes(content[40..48].try_into().unwrap()) as usize);
    huge[60..62].fill(0);
    huge[list + 32..list + 40].copy_from_slice(&4_000_000_000u64.to_le_bytes());
    refused(&["analyze", &folder.write("huge", huge)], "the limit is 16000000");
    refused(&["analyze", "/bin/sh"], "unstall run -- PROGRAM");
}

#[test]
fn damaged_dumps_and_recordings_never_crash_and_a_dump_is_never_healthy() {
    let recording =
        zstd::decode_all(fs::File::open(root().join("fixtures/recordings/run/stall_in_loop.unstall")).unwrap());
    let (folder, mut random) = (Folder::new(), rand::rngs::ChaCha8Rng::seed_from_u64(1));
    let rounds = std::env::var("MUTATIONS").map_or(60, |count| count.parse().unwrap());
    for (original, is_dump) in [(bytes("one_block_stuck"), true), (recording.unwrap(), false)] {
        for round in 0..rounds {
            let mut content = original.clone();
            for _ in 0..1 << (round % 9) {
                let at = random.random_range(20..content.len());
                content[at] = [0, 0xff, random.random()][round % 3];
            }
            let ran = run(&["analyze", &folder.write("damaged", content), "--out", &folder.path("out")]);
            assert!(
                matches!(ran.code, Some(0 | 2)) && !(is_dump && ran.out.contains("Nothing worth")),
                "{round}: {ran:?}"
            );
        }
    }
}
