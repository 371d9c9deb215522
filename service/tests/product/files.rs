//! Nothing of the user's is lost or left behind.

use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::process::{Command, Stdio};

use crate::support::server::Server;
use crate::support::*;

const FOREIGN: &str = "unstall did not write it";

/// With files limited to so many blocks of 512 bytes, as on a disk that is nearly full.
fn cramped(blocks: u64, args: &[&str]) -> Ran {
    let script = format!("ulimit -f {blocks}; exec \"$@\"");
    finish(Command::new("sh").args(["-c", &script, "sh", env!("CARGO_BIN_EXE_unstall")]).args(args))
}

#[test]
fn no_output_replaces_an_input_or_a_file_of_the_users() {
    let (folder, clean) = (Folder::new(), unpacked("free_in_loop"));
    let (trace, notes) = (folder.write("in/run/run.sqlite", &clean), folder.write("notes.json", "mine"));
    for target in [&trace, &notes] {
        refused(&["calibrate", &trace, "--out", target], FOREIGN);
        refused(&["generate", "polling", "--out", target], FOREIGN);
        assert_eq!(run(&["export", &trace, "--perfetto", target]).code, Some(2));
    }
    refused(&["run", "--trace", &notes, "--", "true"], FOREIGN);
    let input = folder.path("in");
    for name in ["inputs.json", "index.html", "summary.csv", "job.json", "run/report.html", "run/collectives.json"] {
        let own = folder.write(&format!("in/{name}"), "mine");
        refused(&["analyze", &input, "--out", &input], FOREIGN);
        assert_eq!(fs::read_to_string(&own).unwrap(), "mine");
        fs::remove_file(own).unwrap();
        _ = ["inputs.json", "index.html", "summary.csv", "job.json"]
            .map(|name| fs::remove_file(format!("{input}/{name}")).ok());
    }
    let log = folder.write("in/run/error.txt", "mine");
    for _again in 0..2 {
        ok(&["analyze", &input, "--out", &input]);
        ok(&["analyze", &trace, "--out", &folder.path("out")]);
        ok(&["calibrate", &trace, "--out", &folder.path("fit.json")]);
        ok(&["generate", "polling", "--out", &folder.path("made.sqlite")]);
    }
    assert!(fs::read(trace).unwrap() == clean && [notes, log].iter().all(|path| fs::read(path).unwrap() == b"mine"));
}

#[test]
fn a_pipe_and_a_link_are_written_through() {
    let (folder, trace) = (Folder::new(), recording("free_in_loop"));
    let [pipe, link] = ["pipe", "link"].map(|name| folder.path(name));
    finish(Command::new("mkfifo").arg(&pipe));
    let read = std::thread::scope(|scope| {
        let reader = scope.spawn(|| fs::read(&pipe).unwrap());
        ok(&["export", &trace, "--perfetto", &pipe]);
        reader.join().unwrap()
    });
    std::os::unix::fs::symlink("real.json", &link).unwrap();
    ok(&["export", &trace, "--perfetto", &link]);
    assert!(fs::metadata(&pipe).unwrap().file_type().is_fifo() && fs::read_link(link).is_ok());
    assert!(read == fs::read(folder.path("real.json")).unwrap());
}

#[test]
fn a_write_that_fails_names_its_file_and_leaves_no_part_of_any_report() {
    let folder = Folder::new();
    let (out, hung) = (folder.path("out"), folder.edited("persistent_kernels.blocked", ""));
    ok(&["analyze", &hung, "--out", &folder.path("sizes")]);
    ok(&["analyze", &recording("free_in_loop"), "--out", &out]);
    let page = fs::metadata(folder.path("sizes/report.html")).unwrap().len();
    let ran = cramped(page / 512 + 1, &["analyze", &hung, "--out", &out]);
    assert!(
        ran.code == Some(2) && ran.err.contains("report.png: File too large") && files_in(&out).is_empty(),
        "{ran:?}"
    );
    let ran = cramped(40, &["generate", "polling", "--out", &folder.path("made/big.sqlite")]);
    assert!(ran.err.contains("big.sqlite") && files_in(folder.path("made")).is_empty(), "{ran:?}");
}

#[test]
fn an_interrupt_leaves_no_partial_file() {
    let folder = Folder::new();
    let nsys = folder.script("nsys", "[ $2 = --help ] || exec sleep 5");
    let (report, scratch) = (folder.write("a.nsys-rep", "NVIDIA Tegra Profiler Report"), folder.path("scratch"));
    fs::create_dir(&scratch).unwrap();
    for (signal, args) in [
        ("-INT", ["generate", "polling", "--events=900000000", "--out", &scratch].as_slice()),
        ("-TERM", &["analyze", &report, "--nsys", &nsys]),
    ] {
        let mut child = unstall(args).env("TMPDIR", &scratch).stderr(Stdio::null()).spawn().unwrap();
        eventually("a partial file", || !files_in(&scratch).is_empty());
        finish(Command::new("kill").args([signal, &child.id().to_string()]));
        assert_eq!((child.wait().unwrap().code(), fs::read_dir(&scratch).unwrap().count()), (None, 0));
    }
}

#[test]
fn generated_jobs_keep_apart_and_earlier_ranks_are_named() {
    let folder = Folder::new();
    let generate =
        |ranks: &str, out: &str| run(&["generate", "healthy-training", "--ranks", ranks, "--out", &folder.path(out)]);
    for (ranks, out, files) in [("3", "job.v1/", 4), ("2", "job.v2/", 3), ("1", "one/", 2)] {
        assert_eq!((generate(ranks, out).code, files_in(folder.path(out)).len()), (Some(0), files));
    }
    let said = generate("2", "job.v1/").err;
    assert!(said.contains("Left from an earlier job") && said.contains("rank002"), "{said}");
}

#[test]
fn the_service_repairs_what_it_has_lost() {
    let (folder, trace) = (Folder::new(), unpacked("free_in_loop"));
    let server = Server::start(&folder.path("data"), &[]);
    let id = server.upload("?wait=true&name=first", &trace).id();
    let (kept, report) = (folder.path(&format!("data/traces/{id}")), format!("/api/traces/{id}/report.json"));
    let losses: [&dyn Fn() -> std::io::Result<()>; 3] = [
        &|| fs::remove_file(format!("{kept}/report.json")),
        &|| fs::write(format!("{kept}/report.json"), "{"),
        &|| fs::remove_dir_all(&kept),
    ];
    for lose in losses {
        lose().unwrap();
        let again = server.upload("?wait=true&name=second", &trace).json();
        assert_eq!(
            [&again["id"], &again["name"], &server.get(&report).json()["trace"]["name"]],
            [&*id, "first", "first"]
        );
    }
    fs::remove_dir_all(&kept).unwrap();
    server.get(&report).assert_error(404, "upload the trace again");
    assert_eq!(server.ask(&format!("DELETE /api/traces/{id}"), &[], &[]).status, 204);
}
