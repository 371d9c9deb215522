//! Sessions, proxies, and what a deletion leaves.

use std::fs;

use crate::support::server::{Server, serve};
use crate::support::*;

fn with_token(folder: &Folder) -> Server {
    Server::spawn(serve(&folder.path("data"), &[]).env("UNSTALL_TOKEN", "secret"))
}

#[test]
fn a_copy_of_a_cookie_ends_with_its_sign_out_also_after_a_restart_and_others_go_on() {
    let (folder, host) = (Folder::new(), "Host: unstall.test");
    let server = with_token(&folder);
    let [ended, other] = [(); 2].map(|()| {
        let headers = server.ask("POST /api/session", &[host, "Authorization: Bearer secret"], &[]).headers;
        format!("Cookie: {}", headers.split("set-cookie: ").nth(1).unwrap().split(';').next().unwrap())
    });
    let statuses =
        |server: &Server| [&ended, &other].map(|cookie| server.ask("GET /api/traces", &[host, cookie], &[]).status);
    assert_eq!(statuses(&server), [200, 200]);
    assert_eq!(server.ask("DELETE /api/session", &[host, &ended], &[]).status, 204);
    assert_eq!(statuses(&server), [401, 200]);
    assert_eq!(server.ask("GET /api/traces", &[host, &ended.replace('=', "=0")], &[]).status, 401);
    drop(server);
    assert_eq!(statuses(&with_token(&folder)), [401, 200]);
}

#[test]
fn behind_a_proxy_an_upload_needs_the_token_and_gets_the_proxys_address() {
    let (folder, trace) = (Folder::new(), recording("free_in_loop"));
    let upload = |server: &Server, token: &str| {
        let address = format!("http://{}", proxy::start(&server.address, Ok));
        (finish(unstall(&["upload", &trace, "--server", &address]).env("UNSTALL_TOKEN", token)), address)
    };
    let (ran, _) = upload(&Server::start(&folder.path("open"), &[]), "");
    assert!(ran.code == Some(2) && ran.err.contains("start it with UNSTALL_TOKEN"), "{ran:?}");
    let (ran, address) = upload(&with_token(&folder), "secret");
    assert!(ran.code == Some(0) && (ran.out + &ran.err).contains(&format!("{address}/api/traces/")));
}

#[test]
fn windows_go_with_their_trace_but_another_uploads_window_stays() {
    let folder = Folder::new();
    let (server, body) = (Server::start(&folder.path("data"), &[]), fs::read(recording("free_in_loop")).unwrap());
    let window =
        |id: &str, steps: &str| server.ask(&format!("POST /api/traces/{id}/windows?steps={steps}"), &[], &[]).id();
    let left_after = |id: &str| {
        assert_eq!(server.ask(&format!("DELETE /api/traces/{id}"), &[], &[]).status, 204);
        fs::read_dir(folder.path("data/traces")).unwrap().count()
    };
    let [first, second] = ["?steps=1..9", "?steps=9..19"].map(|query| server.upload(query, &body).id());
    window(&window(&first, "2..5"), "3..5");
    assert_eq!(left_after(&first), 1);
    let whole = server.upload("", &body).id();
    assert_eq!(left_after(&window(&whole, "5..11")), 2);
    assert_eq!(server.get(&format!("/api/traces/{second}")).json()["title"], "trace (steps 9 to 18)");
    assert_eq!(left_after(&whole), 0);
}
