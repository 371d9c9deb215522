//! The HTTP service's promises.

use std::fs;
use std::io::Write;
use std::process::Command;

use crate::support::server::{Answer, Server, serve};
use crate::support::*;

const NSYS_REPORT: &[u8] = b"NVIDIA Tegra Profiler Report 1.\n\0\0";

fn scratch_is_empty(data: &str) -> bool {
    fs::read_dir(format!("{data}/unstall-scratch")).unwrap().next().is_none()
}

/// An nsys that exports only once the file `go` exists, which holds an analysis for as long as a test likes.
fn slow_nsys(folder: &Folder) -> String {
    let (export, go, pid) = (folder.write("export", unpacked("free_in_loop")), folder.path("go"), folder.path("pid"));
    folder.script(
        "nsys",
        &format!(
            "[ \"$1\" = --version ] && exit; echo $$ > {pid}.new; mv {pid}.new {pid}; until [ -e {go} ]; do sleep \
             0.05; done; cp {export} \"$7\""
        ),
    )
}

pub fn is_alive(pid: &str) -> bool {
    fs::read_to_string(format!("/proc/{}/stat", pid.trim())).is_ok_and(|stat| !stat.contains(") Z "))
}

fn running_nsys(folder: &Folder) -> String {
    eventually("nsys starts", || fs::exists(folder.path("pid")).unwrap());
    fs::read_to_string(folder.path("pid")).unwrap()
}

#[test]
fn an_upload_gives_the_command_lines_reports_once_and_can_be_deleted() {
    let (folder, trace) = (Folder::new(), fs::read(recording("free_in_loop")).unwrap());
    let server = Server::start(&folder.path("data"), &[]);
    let answer = server.upload("?wait=true&name=free_in_loop.sqlite.zst", &trace);
    assert_eq!(
        (answer.status, &answer.json()["status"], &answer.json()["verdict_status"]),
        (200, &"done".into(), &"slow".into())
    );
    ok(&["analyze", &recording("free_in_loop"), "--out", &folder.path("out")]);
    let id = answer.id();
    let from_header = |page: Vec<u8>| String::from_utf8(page).unwrap().split_once("<header").unwrap().1.to_owned();
    let served = server.get(&format!("/api/traces/{id}/report.html")).body;
    assert!(from_header(served) == from_header(fs::read(folder.path("out/report.html")).unwrap()));
    for file in ["report.json", "report.png"] {
        assert!(
            server.get(&format!("/api/traces/{id}/{file}")).body
                == fs::read(folder.path(&format!("out/{file}"))).unwrap(),
            "{file}"
        );
    }
    let form = [
        b"--b\r\nContent-Disposition: form-data; name=\"file\"; filename=\"../../x\"\r\n\r\n",
        &trace[..],
        b"\r\n--b--\r\n",
    ]
    .concat();
    let multipart = |query: &str| {
        server.ask(&format!("POST /api/traces{query}"), &["Content-Type: multipart/form-data; boundary=b"], &form)
    };
    assert_eq!((multipart("").status, multipart("").id()), (202, id.clone()));
    let other = multipart("?nvtx=work&wait=true");
    assert!(
        other.id() != id
            && other.json()["name"] == "../../x"
            && !files_in(folder.path("")).iter().any(|path| path.ends_with("x"))
    );

    let page = server.get("/api/traces?limit=1&offset=1").json();
    assert_eq!((&page["total"], &page["traces"][0]["id"]), (&2.into(), &id.clone().into()));
    assert_eq!(server.get("/api/traces?q=FREE_IN").json()["total"], 1);
    assert_eq!(
        server.get(&format!("/api/diff.json?before={id}&after={}", other.id())).json()["unchanged"][0]["rule"],
        "allocator-sync"
    );
    server.get(&format!("/api/traces/{id}/trace")).assert_error(404, "no such route");
    server.get("/api/traces/..%2Flock").assert_error(404, "no trace");
    server.get("/api/traces?limit=many").assert_error(400, "limit");
    assert!(server.get("/openapi.json").json()["paths"]["/api/traces/{id}"]["delete"].is_object());
    assert_eq!(server.ask(&format!("DELETE /api/traces/{id}"), &[], &[]).status, 204);
    assert!(
        server.get(&format!("/api/traces/{id}/report.json")).status == 404
            && !fs::exists(folder.path(&format!("data/traces/{id}"))).unwrap()
    );
}

#[test]
fn bad_uploads_fail_alone_and_name_their_cause() {
    let folder = Folder::new();
    let server = Server::start(&folder.path("data"), &["--max-upload", "1MB", "--max-unpacked", "1MB"]);
    let endless = "DROP TABLE NVTX_EVENTS; CREATE VIEW NVTX_EVENTS AS WITH RECURSIVE n(start) AS (SELECT 1 UNION ALL \
                   SELECT start + 1 FROM n) SELECT * FROM n";
    server.upload("?wait=true", b"a,b\n").assert_error(422, "this is text");
    server.upload("?wait=true", &fs::read(folder.edited("free_in_loop", endless)).unwrap()).assert_error(422, "views");
    server.upload("?wait=true&nvtx=step", &unpacked("free_in_loop")).assert_error(422, "no NVTX range");
    server.upload("?name=a%20b.nsys-rep", NSYS_REPORT).assert_error(422, "nsys export --type sqlite 'a b.nsys-rep'");
    Answer::read(server.begin("POST /api/traces", &[], 1 << 40)).assert_error(413, "limit");
    server.upload("", &zstd::bulk::compress(&vec![0; 2_000_000], 1).unwrap()).assert_error(413, "unpacks to more");
    server
        .upload("?wait=true", &zstd::encode_all(&vec![0; 2_000_000][..], 1).unwrap())
        .assert_error(413, "unpacks to more");
    server
        .ask("POST /api/traces", &["Content-Type: multipart/form-data; boundary=b"], b"--b--\r\n")
        .assert_error(400, "no field named `file`");
    assert_eq!(server.upload("?wait=true", &unpacked("free_in_loop")).status, 200);
    assert!(scratch_is_empty(&folder.path("data")));
}

#[test]
fn a_broken_off_upload_or_a_full_disk_leaves_no_debris() {
    let (folder, data) = (Folder::new(), "data");
    let mut limited = Command::new("sh");
    limited
        .args(["-c", "ulimit -f 4000; exec \"$@\"", "sh", env!("CARGO_BIN_EXE_unstall")])
        .args(serve(&folder.path(data), &[]).get_args());
    let server = Server::spawn(&mut limited);
    let mut stream = server.begin("POST /api/traces", &[], 1_000_000);
    stream.write_all(&[1; 500_000]).unwrap();
    eventually("the upload begins", || !scratch_is_empty(&folder.path(data)));
    drop(stream);
    server.upload("", &vec![1; 6_000_000]).assert_error(507, "disk is full");
    eventually("the debris goes", || scratch_is_empty(&folder.path(data)));
    assert_eq!(server.get("/api/traces").json()["total"], 0);
}

#[test]
fn acknowledged_uploads_survive_kill_9_and_sigterm() {
    let folder = Folder::new();
    let (data, flags) = (folder.path("data"), ["--nsys", &slow_nsys(&folder), "--jobs", "1"]);
    let server = Server::start(&data, &flags);
    let ids = [server.upload("", NSYS_REPORT).id(), server.upload("", &unpacked("long_compute")).id()];
    let nsys = running_nsys(&folder);
    assert!(finish(&mut serve(&data, &[])).err.contains("another unstall server"));
    drop(server);
    eventually("the analysis dies with its server", || !is_alive(&nsys));

    let mut server = Server::start(&data, &flags);
    server.await_status(&ids[0], "running");
    Command::new("kill").arg(server.child.id().to_string()).status().unwrap();
    assert!(server.child.wait().unwrap().success());
    folder.write("go", "");
    let server = Server::start(&data, &flags);
    ids.iter().for_each(|id| server.await_status(id, "done"));
    drop(server);
    folder.write("data/format.json", r#"{"format_version": 2}"#);
    assert!(finish(&mut serve(&data, &[])).err.contains("from a newer unstall"));
}

#[test]
fn a_version_1_data_folder_opens() {
    let folder = Folder::new();
    let id = "00112233445566778899aabbccddeeff";
    folder.write("data/format.json", r#"{"format_version": 1}"#);
    folder.write(&format!("data/traces/{id}/trace"), unpacked("free_in_loop"));
    folder.write(
        &format!("data/traces/{id}/record.json"),
        fs::read(root().join("service/tests/saved/v1/record.json")).unwrap(),
    );
    Server::start(&folder.path("data"), &[]).await_status(id, "done");
}

#[test]
fn the_queue_the_time_and_the_memory_are_bounded() {
    let folder = Folder::new();
    let (nsys, report) = (slow_nsys(&folder), |tag: u8| [NSYS_REPORT, &[tag]].concat());
    let server = Server::start(&folder.path("a"), &["--nsys", &nsys, "--jobs", "1", "--queue", "1"]);
    let (running, queued, refusal) =
        (server.upload("", &report(1)).id(), server.upload("", &report(2)).id(), server.upload("", &report(3)));
    refusal.assert_error(503, "queue is full");
    assert!(refusal.headers.contains("retry-after: "));
    let pid = running_nsys(&folder);
    server.get(&format!("/api/traces/{queued}/report.json")).assert_error(409, "not finished");
    server.ask(&format!("DELETE /api/traces/{running}"), &[], &[]);
    eventually("a deletion stops the analysis", || !is_alive(&pid));
    server.await_status(&queued, "running");
    Server::start(&folder.path("b"), &["--nsys", &nsys, "--time-limit", "300ms"])
        .upload("?wait=true", NSYS_REPORT)
        .assert_error(422, "time limit");
    Server::start(&folder.path("c"), &["--max-memory", "1MB"])
        .upload("?wait=true", &unpacked("free_in_loop"))
        .assert_error(413, "memory limit");
}

#[test]
fn other_sites_and_strangers_are_kept_out() {
    let folder = Folder::new();
    refused(&["serve", "--listen", "0.0.0.0:0", "--data", &folder.path("a")], "UNSTALL_TOKEN");
    let open = Server::start(&folder.path("a"), &[]);
    for header in ["Host: evil.example", "Origin: https://evil.example", "Origin: null", "Sec-Fetch-Site: cross-site"] {
        assert_eq!(
            [open.ask("GET /api/traces", &[header], &[]).status, open.ask("POST /api/traces", &[header], b"x").status],
            [403; 2],
            "{header}"
        );
    }
    assert!(open.get("/").headers.contains("content-security-policy: default-src 'none'"));

    let locked = Server::spawn(serve(&folder.path("b"), &[]).env("UNSTALL_TOKEN", "secret"));
    let status = |path: &str, headers: &[&str]| locked.ask(&format!("GET {path}"), headers, &[]).status;
    assert_eq!(
        [
            status("/", &[]),
            status("/api/traces", &["Authorization: Bearer wrong"]),
            status("/healthz", &[]),
            status("/", &["Authorization: Bearer secret"])
        ],
        [401, 401, 200, 200]
    );
    let upload = ["upload", &recording("free_in_loop"), "--server", &locked.address];
    refused(&upload, "needs its token");
    let ran = finish(unstall(&upload).env("UNSTALL_TOKEN", "secret"));
    assert_eq!(
        status(
            ran.out.trim().strip_prefix(&format!("http://{}", locked.address)).unwrap(),
            &["Authorization: Bearer secret"]
        ),
        200
    );
}
