//! The timeline to explore.

use serde_json::{Value, json};

use super::{Browser, ENTER, page_of};
use crate::support::server::{Server, serve};
use crate::support::*;

const CANVAS: &str = "#timeline-canvas";
const GUIDE: &str = "docs/guide/round0.sqlite.zst";

/// The span in view, in milliseconds, once the next frame is drawn.
fn view(browser: &Browser) -> (f64, f64) {
    browser.eval("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))");
    let flags = browser.text("#timeline-flags");
    let time = |text: &str| {
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap());
        number.parse::<f64>().unwrap() * if unit == "s" { 1000.0 } else { 1.0 }
    };
    let words: Vec<&str> = flags.split(' ').collect();
    (time(words[1]), time(words[3]))
}

fn length(browser: &Browser) -> f64 {
    let (from, to) = view(browser);
    to - from
}

#[test]
#[ignore = "needs a browser"]
fn it_zooms_and_pans_by_keyboard_mouse_and_touch() {
    let (_folder, browser) = page_of(&[&recording("free_in_loop")]);
    let before = length(&browser);
    browser.type_in(CANVAS, "+");
    assert!((length(&browser) / before - 0.5).abs() < 0.03);
    let (start, _) = view(&browser);
    browser.type_in(CANVAS, "\u{e014}");
    let (moved, _) = view(&browser);
    browser.drag(CANVAS, "mouse", &[(0, 100)]);
    assert!(moved > start && view(&browser).0 < moved);
    let before = length(&browser);
    browser.drag(CANVAS, "touch", &[(-40, -80), (40, 80)]);
    assert!((length(&browser) / before - 0.5).abs() < 0.1);
    assert_eq!(browser.log("browser"), [Value::Null; 0]);
}

#[test]
#[ignore = "needs a browser"]
fn a_finding_leads_to_its_wait_to_its_fix_and_back() {
    let (_folder, browser) = page_of(&[&recording("free_in_loop")]);
    browser.click("#timeline-all");
    let all = length(&browser);
    browser.click("#locate-1");
    assert!(length(&browser) < all / 10.0);
    let blocked = || {
        view(&browser);
        int(&browser.eval(
            "(({ width, height }, pen) => new Uint32Array(pen.getImageData(0, 0, width, height).data.buffer))
             (document.getElementById('timeline-canvas'), document.getElementById('timeline-canvas').getContext('2d'))
             .filter(pixel => pixel == 0xff009fe6).length",
        ))
    };
    let recorded = blocked();
    browser.click("#timeline-fix");
    assert!(recorded > 5000 && blocked() < recorded / 10);
    browser.await_text("#timeline-caveat", "prediction");
    browser.click("#timeline-fix");

    browser.type_in("#timeline-search", &format!("CUDAfree{ENTER}{ENTER}"));
    browser.await_text("#timeline-hits", " of 6");
    browser.await_text("#timeline-details", "waited for advect on stream 1");
    browser.click("#timeline-details a");
    assert_eq!(browser.eval("location.hash"), "#finding-1");
    browser.click("#timeline-details button");
    browser.await_text("#timeline-details", "kernel on stream 1");
    browser.assert_accessible();
}

#[test]
#[ignore = "needs a browser"]
fn a_step_is_shown_when_chosen_and_a_server_has_the_rest() {
    let (folder, browser) = page_of(&[GUIDE]);
    let steps = read_json(folder.path("out/report.json"))["steps"].take();
    let has_detail = || {
        view(&browser);
        browser.text("#timeline-caveat").is_empty()
    };
    browser.click("#timeline-typical");
    assert!(has_detail() && (length(&browser) * 1e6 / int(&steps["median_ns"]) as f64 - 1.02).abs() < 0.02);
    browser.click("#timeline-slowest");
    assert!(has_detail());
    browser.type_in("#timeline-steps", "\u{e010}");
    assert!(!has_detail());
    let last = int(&steps["first"]) + int(&steps["count"]) - 1;
    assert_eq!(browser.eval("+document.getElementById('timeline-steps').ariaValueNow"), last);

    let server = Server::spawn(serve(&folder.path("data"), &[]).env("UNSTALL_TOKEN", "secret"));
    let body = std::fs::read(root().join(GUIDE)).unwrap();
    let id = server.ask("POST /api/traces?wait=true", &["Authorization: Bearer secret"], &body).id();
    server.get(&format!("/api/timelines/{id}?at=0&key={}", "0".repeat(64))).assert_error(404, "no trace");
    browser.open(&format!("http://{}/api/traces/{id}/report.html", server.address));
    browser.type_in("#token", &format!("secret{ENTER}"));
    browser.type_in("#timeline-steps", "\u{e010}");
    eventually("the last step's bars", has_detail);
    browser.type_in(CANVAS, "\u{e015}");
    browser.await_text("#timeline-details", " on ");
}

#[test]
#[ignore = "needs a browser"]
fn without_scripts_the_charts_stay() {
    let (folder, browser) = page_of(&[&recording("free_in_loop")]);
    let shown = "['#timeline', '#steps ~ * svg'].map(each => document.querySelector(each).checkVisibility())";
    assert_eq!(browser.eval(shown), json!([true, false]));
    browser.devtools("Emulation.setScriptExecutionDisabled", json!({ "value": true }));
    browser.open(&folder.path("out/report.html"));
    assert_eq!(browser.eval(shown), json!([false, true]));
}
