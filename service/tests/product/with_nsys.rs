//! Against NVIDIA's own tool, which `NSYS` or PATH names.

use std::process::Command;

use rayon::prelude::*;
use serde_json::Value;

use crate::support::*;

fn nsys() -> String {
    std::env::var("NSYS").unwrap_or_else(|_| which::which("nsys").unwrap().display().to_string())
}

/// The count and the total time of one of the reports of `nsys stats`.
fn stats(trace: &str, report: &str, count: &str) -> (i64, i64) {
    let ran = finish(Command::new(nsys()).args(["stats", "-q", "--format", "json", "--report", report, trace]));
    let rows: Value = serde_json::from_str(&ran.out).unwrap_or_default();
    items(&rows).iter().fold((0, 0), |sum, row| (sum.0 + int(&row[count]), sum.1 + int(&row["Total Time (ns)"])))
}

fn assert_totals_agree(trace: &str) {
    let tables = &report(trace)["tables"];
    for (table, report, count) in [
        ("kernels", "cuda_gpu_kern_sum", "Instances"),
        ("calls", "cuda_api_sum", "Num Calls"),
        ("copies", "cuda_gpu_mem_time_sum", "Count"),
        ("ranges", "nvtx_sum", "Instances"),
    ] {
        let ours = items(&tables[table])
            .iter()
            .fold((0, 0), |sum, row| (sum.0 + int(&row["count"]), sum.1 + int(&row["total_ns"])));
        assert_eq!(ours, stats(trace, report, count), "{trace}: {table}");
    }
}

#[test]
#[ignore = "needs nsys"]
fn nsys_stats_agrees_on_recordings_and_generated_traces_and_nsys_analyze_reads_them() {
    let folder = Folder::new();
    assert_totals_agree(&folder.edited("torch_mask", ""));
    [("pageable-copy", "new"), ("healthy-pipeline", "new"), ("wide-sync", "old"), ("healthy-training", "old")]
        .into_par_iter()
        .for_each(|(scenario, schema)| {
            let trace = folder.generated(scenario, &["--schema", schema]);
            assert_totals_agree(&trace);
            let ran = finish(Command::new(nsys()).args(["analyze", &trace]));
            assert!(
                ran.code == Some(0) && ran.out.contains("cuda_api_sync") && !(ran.out + &ran.err).contains("ERROR"),
                "{scenario}: {}",
                ran.err
            );
        });
}

#[test]
#[ignore = "needs nsys"]
fn nsys_records_until_the_timeout_and_its_report_is_read() {
    let folder = Folder::new();
    let ran = run(&[
        "record",
        "--nsys",
        &nsys(),
        "--timeout",
        "6s",
        "--trace",
        &folder.path("run.sqlite"),
        "--",
        &crate::record::endless(&folder),
    ]);
    assert!(ran.code == Some(124) && ran.out.contains("incomplete-capture"), "{ran:?}");
    crate::record::assert_nothing_left(&folder);
    let files = files_in(folder.path(""));
    assert_eq!(alarms(&json(&["analyze", &folder.path("run.nsys-rep"), "--nsys", &nsys()])), ["incomplete-capture"]);
    assert_eq!(files_in(folder.path("")), files);
}

#[test]
#[ignore = "needs nsys"]
fn under_nsys_a_program_outlives_the_capture_and_every_repeated_range_is_kept() {
    let (folder, nsys) = (Folder::new(), nsys());
    let record =
        |name: &str, args: &[&str]| run(&[&["record", "--nsys", &nsys, "--trace", &folder.path(name)], args].concat());
    for (status, code) in [("0", 0), ("3", 3)] {
        let ran = record(
            "late.sqlite",
            &["--nsys-flag=--duration=1", "--", "sh", "-c", &format!("sleep 9; echo saved; exit {status}")],
        );
        assert!(ran.code == Some(code) && ran.out.contains("saved") && ran.err.contains("Recorded"), "{ran:?}");
    }
    let source = "#include <nvtx3/nvToolsExt.h>\n#include <unistd.h>\n\
                  int main() { for (int i = 0; i < 2; i++) { nvtxRangePushA(\"hot\"); sleep(1); nvtxRangePop(); sleep(5); } }";
    let headers = std::path::Path::new(&nsys).canonicalize().unwrap().with_file_name("nvtx/include");
    let program = folder.path("ranges");
    let built = finish(Command::new("cc").arg("-I").arg(headers).args([
        &folder.write("ranges.c", source),
        "-ldl",
        "-o",
        &program,
    ]));
    assert_eq!(built.code, Some(0), "{}", built.err);
    let flags = ["-cnvtx", "-phot", "--capture-range-end=repeat", "-eNSYS_NVTX_PROFILER_REGISTER_ONLY=0"]
        .map(|flag| format!("--nsys-flag={flag}"));
    let ran = record("twice.sqlite", &[&flags.each_ref().map(String::as_str)[..], &["--", &program]].concat());
    assert!(
        ran.err.contains("2 traces analysed") && std::fs::exists(folder.path("twice.2.nsys-rep")).unwrap(),
        "{ran:?}"
    );
}

#[test]
#[ignore = "needs nsys"]
fn a_server_with_nsys_exports_an_uploaded_report_and_says_when_it_cannot() {
    let (folder, nsys) = (Folder::new(), nsys());
    run(&["record", "--nsys", &nsys, "--trace", &folder.path("run.sqlite"), "--", "sleep", "1"]);
    let recorded = std::fs::read(folder.path("run.nsys-rep")).unwrap();
    let server = server::Server::start(&folder.path("data"), &["--nsys", &nsys]);
    assert_eq!(server.get("/api/terms").json()["takes_nsys_reports"], true);
    let served = server.upload("?wait=true&name=run.nsys-rep", &recorded).json();
    assert_eq!(served["verdict"], report(&folder.path("run.sqlite"))["verdict"]["text"], "{served}");
    server.upload("?wait=true", &recorded[..recorded.len() / 8]).assert_error(422, "could not export it");
    assert_eq!(files_in(folder.path("data/unstall-scratch")).len(), 0);
}
