//! What `unstall run` sees between CUDA calls, in real processes.

use rayon::prelude::*;
use serde_json::Value;

use crate::support::bench::Bench;
use crate::support::*;

/// It ends on line 3, and a step takes the stand-in a few microseconds.
const STEP: &str = "def step(): cuda.cudaLaunchKernel(b'a'); cuda.cudaLaunchKernel(b'b'); cuda.cudaDeviceSynchronize()";

fn first(flags: &[&str], body: &str) -> (Value, Value) {
    let (ran, report) = Bench::new().python(flags, &format!("{STEP}\n{body}"));
    assert!(report.is_object(), "{ran:?}");
    (report["findings"][0].clone(), report)
}

fn rule_and_place(finding: &Value) -> [&str; 2] {
    [&finding["rule"], &finding["site"]["label"]].map(|text| text.as_str().unwrap_or_default())
}

#[test]
fn a_function_is_named_with_its_caller_on_the_cpu_and_off_it() {
    for work in ["sum(n * n for n in range(200_000))", "time.sleep(0.01)"] {
        let (finding, _) = first(&[], &format!("def score(): return {work}\nfor _ in range(60): step(); score()"));
        assert_eq!(rule_and_place(&finding), ["host-work", "träin.py:4"], "{finding}");
        assert_eq!(finding["site"]["stack"][1], "träin.py:5 in <module>");
    }
}

#[test]
fn a_wait_is_followed_into_the_process_that_works() {
    let body = "import multiprocessing; context = multiprocessing.get_context('fork'); batches = context.Queue(1)\n\
                def load():\n    while True: batches.put(sum(n for n in range(400_000)))\n\
                context.Process(target=load, daemon=True).start()\nfor _ in range(100): step(); batches.get()";
    let (finding, _) = first(&[], body);
    assert_eq!(rule_and_place(&finding), ["host-work", "träin.py:6"], "{finding}");
    assert!(finding["evidence"].to_string().contains("waits at träin.py:8"), "{finding}");
}

#[test]
fn the_holder_of_pythons_lock_and_the_collector_are_told_apart() {
    let spins = "def monitor():\n    while True: pass\nthreading.Thread(target=monitor, daemon=True).start()\nfor _ in range(60): step(); time.sleep(1e-4)";
    assert_eq!(rule_and_place(&first(&[], spins).0), ["gil-contention", "träin.py:5"]);
    let (finding, _) =
        first(&[], "import gc; rows = [[n] for n in range(300_000)]\nfor _ in range(40): step(); gc.collect()");
    assert_eq!(rule_and_place(&finding), ["gc-pause", "träin.py:5"]);
    assert!(finding["fix"].as_str().unwrap().starts_with("take gc.collect() out"));
}

#[test]
fn a_deadlock_has_both_lines_and_neither_a_server_nor_a_busy_program_is_hung() {
    let ended = |body: &str| first(&["--timeout", "4s"], &format!("for _ in range(200): step()\n{body}"));
    let deadlock = "a, b = threading.Lock(), threading.Lock()\ndef save():\n    with b: time.sleep(0.2); a.acquire()\n\
                    with a: threading.Thread(target=save).start(); time.sleep(0.1); b.acquire()";
    let server = "import socket; socket.create_server(('127.0.0.1', 0)).accept()";
    let waits_for_work =
        "def work():\n    while True: pass\nworker = threading.Thread(target=work); worker.start(); worker.join()";
    let found: Vec<_> = [deadlock, server, waits_for_work].par_iter().map(|body| ended(body)).collect();
    let (finding, report) = &found[0];
    assert!(
        finding["rule"] == "host-hang" && finding["fix"].as_str().unwrap().contains("träin.py:8 and at träin.py:7"),
        "{finding}"
    );
    assert_eq!(items(&report["threads"]).iter().filter(|thread| thread["state"] == "lock").count(), 2);
    assert!(
        !["hung", "cannot-tell"].contains(&found[1].1["verdict"]["status"].as_str().unwrap()),
        "{}",
        found[1].1["verdict"]
    );
    assert!(
        found[2].1["verdict"]["status"] == "cannot-tell"
            && found[2].1["verdict"].to_string().contains("computes at träin.py:6"),
        "{}",
        found[2].1["verdict"]
    );
}

/// A thread that waits is sampled without perf events, which a container may forbid.
#[test]
fn a_native_function_has_its_line_or_the_report_asks_for_it() {
    let source = "#include <unistd.h>\nvoid cuInit(), cudaLaunchKernel(char*);\nvoid assemble(void) {\n  usleep(10000);\n}\n\
                  int main() { cuInit(); for (int n = 0; n < 60; n++) {\n  cudaLaunchKernel(\"k\");\n  assemble();\n} }";
    for (flag, place) in [("-g", "main.c:4"), ("-g0", "assemble")] {
        let bench = Bench::new();
        bench.compile(&[&bench.0.write("main.c", source), flag, "./libcupti.so.13", "-o", "main"]);
        let finding = &bench.run(&[], &["./main"]).1["findings"][0];
        assert_eq!(rule_and_place(finding), ["host-work", place], "{finding}");
        assert_eq!(finding["site"]["hint"].is_string(), flag == "-g0");
    }
}

#[test]
fn a_deadlock_of_two_python_threads_has_both_lines() {
    let found = report("fixtures/recordings/hangs/lock_order.unstall");
    assert_eq!(rule_and_place(&found["findings"][0]), ["host-hang", "lock_order.py:28"]);
    assert!(found["findings"][0]["fix"].as_str().unwrap().contains("lock_order.py:18"));
    let waits = |thread: &Value| thread["state"] != "requests" && thread["moves"] == false;
    assert!(items(&found["threads"]).iter().all(waits), "{}", found["threads"]);
}

/// Each program marks its fault with a comment.
#[test]
fn programs_on_other_libraries_get_the_line_of_their_cause() {
    for recording in files_in(root().join("fixtures/recordings/host")) {
        let found = report(recording.to_str().unwrap());
        let is_cause = |finding: &Value| {
            finding["severity"] == "warning"
                && finding["site"]["text"].as_str().is_some_and(|text| text.ends_with(" cause"))
        };
        assert!(items(&found["findings"]).iter().any(is_cause), "{}", recording.display());
    }
}

#[test]
#[ignore = "needs perf events inside the system's kernel"]
fn a_function_that_runs_in_system_calls_has_its_line() {
    let source = "#include <fcntl.h>\n#include <unistd.h>\nvoid cuInit(), cudaLaunchKernel(char*);\nchar rows[1 << 26];\n\
                  int main() { cuInit(); for (int n = 0, file = open(\"/dev/zero\", 0); n < 100; n++) {\n\
                  cudaLaunchKernel(\"k\");\nread(file, rows, sizeof rows);\n} }";
    let bench = Bench::new();
    bench.compile(&[&bench.0.write("main.c", source), "-g", "./libcupti.so.13", "-o", "main"]);
    let finding = &bench.run(&[], &["./main"]).1["findings"][0];
    assert_eq!(rule_and_place(finding), ["host-work", "main.c:7"], "{finding}");
}
