//! The pages behind a proxy.

use std::sync::atomic::{AtomicBool, Ordering};

use super::{Browser, ENTER};
use crate::support::server::{Server, serve};
use crate::support::*;

#[test]
#[ignore = "needs a browser"]
fn the_pages_work_through_it_outlast_its_errors_and_say_what_to_change() {
    let (folder, browser) = (Folder::new(), Browser::start());
    let server = Server::spawn(serve(&folder.path("data"), &[]).env("UNSTALL_TOKEN", "secret"));
    let sign_in = |address: String| {
        browser.open(&format!("http://{address}/"));
        browser.type_in("#token", &format!("secret{ENTER}"));
    };
    let upstream = format!("Host: {}", server.address);
    let own_host = move |line: &str| format!("{}\r\n", if line.starts_with("Host:") { &upstream } else { line });
    sign_in(proxy::start(&server.address, move |head| Ok(head.lines().map(&own_host).collect())));
    browser.await_text("#refusal", "pass the Host header on");

    static HAS_FAILED: AtomicBool = AtomicBool::new(false);
    sign_in(proxy::start(&server.address, |head| match head {
        _ if proxy::body_length(&head) > 2 << 20 => Err(413),
        _ if head.contains("/api/timelines/") && !HAS_FAILED.swap(true, Ordering::Relaxed) => Err(503),
        _ => Ok(head),
    }));
    browser.type_in("#files", &folder.write("large.sqlite", vec![1; 3 << 20]));
    browser.await_text("#uploads", "a proxy answered 413 in the server's place; raise its limit");
    browser.type_in("#files", &root().join(super::timeline::LARGE).display().to_string());
    browser.click("#uploads a");
    browser.type_in("#timeline-steps", "\u{e010}");
    eventually("the last step's bars", || {
        browser.drawn("document.getElementById('timeline-caveat').textContent") == ""
    });
    assert!(HAS_FAILED.load(Ordering::Relaxed));
}
