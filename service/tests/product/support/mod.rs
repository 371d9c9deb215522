//! Running the binary, and editing copies of recordings.

pub mod bench;
pub mod proxy;
pub mod server;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

pub fn recording_of(gpu: &str, name: &str) -> String {
    format!("{}/fixtures/recordings/{gpu}/{name}.sqlite.zst", root().display())
}

pub fn recording(name: &str) -> String {
    recording_of("h200", name)
}

pub fn unpacked(name: &str) -> Vec<u8> {
    zstd::decode_all(fs::File::open(recording(name)).unwrap()).unwrap()
}

pub fn unstall(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_unstall"));
    command.args(args).current_dir(root()).env("NO_PROXY", "127.0.0.1");
    for setting in ["COLUMNS", "UNSTALL_TOKEN", "CLICOLOR_FORCE", "NO_COLOR"] {
        command.env_remove(setting);
    }
    command
}

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

pub fn finish(command: &mut Command) -> Ran {
    let output = command.output().unwrap();
    Ran {
        code: output.status.code(),
        out: String::from_utf8(output.stdout).unwrap(),
        err: String::from_utf8_lossy(&output.stderr).into(),
    }
}

pub fn run(args: &[&str]) -> Ran {
    finish(&mut unstall(args))
}

#[track_caller]
pub fn ok(args: &[&str]) -> String {
    let ran = run(args);
    assert_eq!(ran.code, Some(0), "{args:?}: {}", ran.err);
    ran.out
}

#[track_caller]
pub fn json(args: &[&str]) -> Value {
    serde_json::from_str(&ok(&[args, &["--format", "json"]].concat())).unwrap()
}

#[track_caller]
pub fn report(trace: &str) -> Value {
    json(&["analyze", trace])
}

/// Checks for exit status 2 and a message.
#[track_caller]
pub fn refused(args: &[&str], cause: &str) -> Ran {
    let ran = run(args);
    assert!(ran.code == Some(2) && ran.err.contains(cause), "{args:?} should be refused for `{cause}`: {ran:?}");
    ran
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

#[track_caller]
pub fn int(value: &Value) -> i64 {
    value.as_i64().unwrap()
}

/// The rules of a report's errors and warnings about waiting. Most workloads also multiply in float32, for simplicity.
pub fn alarms(report: &Value) -> Vec<&str> {
    all_alarms(report).into_iter().filter(|rule| *rule != "slow-kernels").collect()
}

pub fn all_alarms(report: &Value) -> Vec<&str> {
    items(&report["findings"])
        .iter()
        .filter(|finding| finding["severity"] != "note")
        .map(|finding| finding["rule"].as_str().unwrap())
        .collect()
}

pub fn read_json(path: impl AsRef<Path>) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// Every file below a folder.
pub fn files_in(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    walkdir::WalkDir::new(folder)
        .sort_by_file_name()
        .into_iter()
        .flatten()
        .filter(|entry| entry.file_type().is_file())
        .map(|entry| entry.into_path())
        .collect()
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(120), "never happened: {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> String {
        self.0.path().join(name).to_str().unwrap().to_owned()
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.path(name);
        fs::create_dir_all(Path::new(&path).parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    pub fn script(&self, name: &str, body: &str) -> String {
        // A file that this process has open for writing, even in a forked child, cannot be run.
        let (source, path) = (self.write(&format!("{name}.text"), format!("#!/bin/sh\n{body}\n")), self.path(name));
        assert!(Command::new("install").args(["-m", "755", &source, &path]).status().unwrap().success());
        path
    }

    /// A copy of a recording, changed by SQL.
    pub fn edited(&self, name: &str, sql: &str) -> String {
        let path = self.write(&format!("{name}.sqlite"), unpacked(name));
        rusqlite::Connection::open(&path).unwrap().execute_batch(&format!("PRAGMA synchronous = OFF; {sql}")).unwrap();
        path
    }

    pub fn generated(&self, scenario: &str, options: &[&str]) -> String {
        let path = self.path(&format!("{scenario}.sqlite"));
        ok(&[&["generate", scenario, "--out", &path], options].concat());
        path
    }
}

pub fn truth_of(trace: &str) -> Value {
    read_json(Path::new(trace).with_extension("truth.json"))
}
