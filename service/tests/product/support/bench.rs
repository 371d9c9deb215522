//! A folder in which programs run under the real recorder, with a stand-in for the driver and CUPTI.

use std::fs;
use std::process::Command;

use serde_json::Value;

use super::*;

pub struct Bench(pub Folder);

impl Bench {
    pub fn new() -> Self {
        let bench = Self(Folder::new());
        bench.compile(&[
            &format!("{}/service/tests/mock/cupti.c", root().display()),
            "-shared",
            "-fPIC",
            "-o",
            "libcupti.so.13",
        ]);
        fs::create_dir(bench.0.path("tmp")).unwrap();
        bench
    }

    pub fn compile(&self, args: &[&str]) {
        assert!(
            Command::new("cc")
                .args(args)
                .args(["-ldl", "-lpthread"])
                .current_dir(self.0.path(""))
                .status()
                .unwrap()
                .success()
        );
    }

    /// `body` begins on line 3. ctypes releases Python's lock for each call, as PyTorch does.
    pub fn script(&self, body: &str) -> String {
        let head = "import ctypes, os, sys, threading, time\ncuda = ctypes.CDLL('./libcupti.so.13'); cuda.cuInit()";
        self.0.write("träin.py", format!("{head}\n{body}\n"))
    }

    pub fn command(&self, flags: &[&str], program: &[&str]) -> Command {
        let mut command =
            unstall(&[&["run", "--trace", "run.unstall", "--format", "json"], flags, &["--"], program].concat());
        command.current_dir(self.0.path("")).env("TMPDIR", self.0.path("tmp"));
        command
    }

    pub fn run(&self, flags: &[&str], program: &[&str]) -> (Ran, Value) {
        let ran = finish(&mut self.command(flags, program));
        assert_eq!(fs::read_dir(self.0.path("tmp")).unwrap().count(), 0, "a temporary file is left");
        let report = serde_json::from_str(&ran.out).unwrap_or_default();
        (ran, report)
    }

    pub fn python(&self, flags: &[&str], body: &str) -> (Ran, Value) {
        // PYTHON names another version to try.
        self.run(flags, &[&std::env::var("PYTHON").unwrap_or("python3".to_owned()), &self.script(body)])
    }

    /// Watches a script into the folder `out`.
    pub fn watch(&self, flags: &[&str], body: &str) -> Command {
        let mut command =
            unstall(&[&["watch", "--out", "out"], flags, &["--", "python3", &self.script(body)]].concat());
        command.current_dir(self.0.path("")).env("TMPDIR", self.0.path("tmp"));
        command
    }

    pub fn count(&self, rows: &str) -> i64 {
        let answer =
            ok(&["query", &self.0.path("run.unstall"), &format!("SELECT count(*) FROM {rows}"), "--format", "csv"]);
        answer.lines().last().unwrap().parse().unwrap()
    }
}

pub fn evidence(report: &Value) -> String {
    items(&report["findings"]).iter().map(|finding| finding["evidence"].to_string()).collect()
}
