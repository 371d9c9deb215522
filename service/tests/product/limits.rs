//! Limits hold, and values come out whole.

use std::io::{Read, Write};

use serde_json::json;

use crate::support::server::{Server, serve};
use crate::support::*;

#[test]
fn the_memory_limit_stops_an_analysis_and_a_query_that_its_rows_let_through() {
    let folder = Folder::new();
    let names = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 200)
                 INSERT INTO StringIds SELECT 1000000 + i, printf('%.*c', 1000000, 'x') FROM n";
    let trace = folder.edited("free_in_loop", names);
    refused(&["analyze", &trace, "--max-memory", "150MB"], "more memory than the limit of 143.1 MiB");
    let join = "SELECT * FROM calls CROSS JOIN work";
    refused(&["query", &recording("sync_every_kernel"), join, "--max-memory", "200MB"], "memory");
}

#[test]
fn a_connection_that_never_finishes_its_headers_is_dropped() {
    let folder = Folder::new();
    let server = Server::start(&folder.path("data"), &[]);
    let mut stream = std::net::TcpStream::connect(&server.address).unwrap();
    stream.set_read_timeout(Some(std::time::Duration::from_secs(120))).unwrap();
    stream.write_all(b"GET /healthz HTTP/1.1\r\nHost: loc").unwrap();
    stream.read_to_end(&mut Vec::new()).unwrap();
}

#[test]
fn another_programs_cookie_does_not_hide_ours() {
    let folder = Folder::new();
    let server = Server::spawn(serve(&folder.path("data"), &[]).env("UNSTALL_TOKEN", "secret"));
    let headers = server.ask("POST /api/session", &["Authorization: Bearer secret"], &[]).headers;
    let (name, value) =
        headers.split("set-cookie: ").nth(1).unwrap().split(';').next().unwrap().split_once('=').unwrap();
    let status =
        |name: &str| server.ask("GET /api/traces", &[&format!("Cookie: town=Malmö; {name}={value}")], &[]).status;
    assert_eq!([name, "unstall_session", "unstall_session_1"].map(status), [200, 401, 401]);
}

#[test]
fn a_query_gives_whole_lists_or_an_error_and_never_a_panic() {
    let (trace, lists) = (recording("free_in_loop"), "SELECT array_agg(id) AS ids FROM work");
    let all = json!((0..int(&json(&["query", &trace, "SELECT count(*) AS n FROM work"])[0]["n"])).collect::<Vec<_>>());
    assert_eq!(json(&["query", &trace, lists])[0]["ids"], all);
    assert!(ok(&["query", &trace, lists, "--format", "csv"]).contains(&all.to_string()));
    let ran = refused(&["query", &trace, "SELECT cast(start_ns AS date) FROM calls"], "cannot answer this query");
    assert!(ran.out.is_empty() && ran.err.lines().count() == 1, "{ran:?}");
}

#[test]
fn names_lose_their_direction_marks() {
    let folder = Folder::new();
    let trace =
        folder.edited("free_in_loop", "UPDATE NVTX_EVENTS SET text = 'a' || char(0x200f, 0x61c, 0x200e) || 'b'");
    assert_eq!(report(&trace)["tables"]["ranges"][0]["name"], "a   b");
    let server = Server::start(&folder.path("data"), &[]);
    server.upload("?wait=true&nvtx=x%1b%e2%80%ae", &unpacked("free_in_loop")).assert_error(422, "range \"x  \"");
}

#[test]
fn calibrate_says_what_it_passes_over() {
    let (plain, stacks) = (recording("free_in_loop"), recording("free_in_loop.stacks"));
    refused(&["calibrate", &stacks], "recorded with stacks");
    assert!(run(&["calibrate", &plain, &stacks]).err.contains("Fitted to 1 recording "));
}
