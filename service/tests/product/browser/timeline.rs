//! The timeline to explore.

use serde_json::{Value, json};

use super::{Browser, ENTER, page_of, page_of_own};
use crate::support::server::{Server, serve};
use crate::support::*;

const CANVAS: &str = "#timeline-canvas";
pub(super) const LARGE: &str = "fixtures/recordings/gpt/round0.sqlite.zst";

/// The span in view, in milliseconds, once the next frame is drawn.
fn view(browser: &Browser) -> (f64, f64) {
    browser.drawn("0");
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
    let blocked = || browser.pixels(CANVAS, [0xe6, 0x9f, 0]);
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
    let (folder, browser) = page_of(&[LARGE]);
    let steps = read_json(folder.path("out/report.json"))["steps"].take();
    let has_detail = || {
        view(&browser);
        browser.text("#timeline-caveat").is_empty()
    };
    browser.click("#timeline-typical");
    assert!(has_detail() && (length(&browser) * 1e6 / int(&steps["median_ns"]) as f64 - 1.02).abs() < 0.02);
    browser.click("#timeline-slowest");
    assert!(has_detail());
    browser.type_in("#timeline-steps", "\u{e011}");
    assert!(!has_detail());
    assert_eq!(browser.eval("+document.getElementById('timeline-steps').ariaValueNow"), steps["first"]);

    let server = Server::spawn(serve(&folder.path("data"), &[]).env("UNSTALL_TOKEN", "secret"));
    let body = std::fs::read(root().join(LARGE)).unwrap();
    let id = server.ask("POST /api/traces?wait=true", &["Authorization: Bearer secret"], &body).id();
    server.get(&format!("/api/timelines/{id}?at=0&key={}", "0".repeat(64))).assert_error(404, "no trace");
    browser.open(&format!("http://{}/api/traces/{id}/report.html", server.address));
    browser.type_in("#token", &format!("secret{ENTER}"));
    browser.type_in("#timeline-steps", "\u{e011}");
    eventually("the first step's bars", has_detail);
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

#[test]
#[ignore = "needs a browser"]
fn the_wheel_scrolls_the_page_except_between_a_click_and_escape() {
    let (_folder, browser) = page_of_own("run/torch_item");
    let is_taken = || {
        let wheel = "new WheelEvent('wheel', { deltaY: 50, cancelable: true })";
        browser.drawn(&format!("!document.querySelector('{CANVAS}').dispatchEvent({wheel})")) == true
    };
    browser.click("#locate-1");
    assert!(!is_taken());
    browser.click(CANVAS);
    assert!(is_taken());
    browser.type_in(CANVAS, "\u{e00c}");
    assert!(!is_taken());
}

#[test]
#[ignore = "needs a browser"]
fn the_gpu_comes_first_empty_rows_are_left_out_and_details_stay_in_view() {
    let (_folder, browser) = page_of_own("run/jax_loss");
    assert!(int(&browser.drawn(&format!("document.querySelector('{CANVAS}').clientHeight"))) < 400);
    browser.set_width(390);
    browser.click("#timeline-all");
    browser.type_in(CANVAS, "\u{e015}");
    browser.await_text("#timeline-details", "on stream");
    browser.eval(&format!("scrollBy(0, document.querySelector('{CANVAS}').getBoundingClientRect().top - 500)"));
    assert_eq!(
        browser.drawn("document.getElementById('timeline-details').getBoundingClientRect().bottom <= innerHeight"),
        true
    );
}

#[test]
#[ignore = "needs a browser"]
fn the_names_of_the_tables_are_found_and_the_kernels_in_view_are_ranked() {
    let (_folder, browser) = page_of_own("run/torch_item");
    let missed = "[...document.querySelectorAll('[data-bar] code')].map(each => each.textContent).filter(name => {
        const search = Object.assign(document.getElementById('timeline-search'), { value: name });
        search.dispatchEvent(new Event('input'));
        return !/^[1-9]/.test(document.getElementById('timeline-hits').textContent);
    })";
    assert_eq!(browser.eval(missed), json!(["cudaEventCreateWithFlags", "cudaStreamDestroy"]));
    browser.eval("document.querySelector('[data-bar=cudaStreamDestroy] a').click()");
    browser.await_text("#timeline-hits", "only in the tables");
    let name = browser.eval("document.querySelector('[data-bar]').dataset.bar");
    browser.click("a.locate");
    browser.await_text("#timeline-details", name.as_str().unwrap());
    browser.click("#timeline-window");
    browser.await_text("#timeline-kernels li", name.as_str().unwrap());
}

#[test]
#[ignore = "needs a browser"]
fn it_has_sampled_functions_and_names_ranks() {
    let (_folder, browser) = page_of_own("advice/torch_host.metric_rarer");
    browser.await_text("#timeline-legend", "sampled function");
    assert!(browser.pixels(CANVAS, [0xd9, 0xc7, 0xa9]) > 5000);
    let (_folder, browser) = page_of_own("run/job.late");
    let labels =
        browser.eval("JSON.parse(document.getElementById('timeline-data').textContent).lanes.map(lane => lane.label)");
    assert!(
        items(&labels).iter().all(|label| label.to_string().contains("rank") || label.to_string().contains("other")),
        "{labels}"
    );
}

#[test]
#[ignore = "needs a browser"]
fn a_pause_and_a_launch_get_the_red_line_and_one_step_one_bar() {
    for name in ["host/vision_decode", "run/nanogpt"] {
        let (_folder, browser) = page_of_own(name);
        assert!(browser.pixels(CANVAS, [0xc2, 0x4e, 0]) > 100, "{name}");
    }
    let (_folder, browser) = page_of_own("run/torch_item");
    let bright = || browser.pixels("#timeline-steps", [0x0b, 0x62, 0xb0]);
    browser.click("#timeline-window");
    let all = bright();
    browser.click("#timeline-typical");
    assert_eq!((all as f64 / bright() as f64 / 10.0).round(), 4.0);
    let (_folder, browser) = page_of_own("run/fft_filter");
    assert!(
        browser.text("#timeline-steps-legend").contains("Orange took")
            && browser.text("#timeline-steps-legend").contains("longest of 2 steps")
    );
}
