//! The "with this fix" switch.

use serde_json::json;

use super::{Browser, page_of_own};

const KERNEL: [u8; 3] = [0, 0x72, 0xb2];
const BLOCKED: [u8; 3] = [0xe6, 0x9f, 0];
const CANVAS: &str = "#timeline-canvas";

/// Whether the switch is on, and whether a replay is drawn.
fn state(browser: &Browser) -> serde_json::Value {
    browser.drawn("[document.getElementById('timeline-fix').checked, document.getElementById('timeline-caveat').textContent.includes('prediction')]")
}

#[test]
#[ignore = "needs a browser"]
fn it_gives_the_gain_moves_no_lane_and_lasts_through_steps_and_back() {
    let (_folder, browser) = page_of_own("run/torch_item");
    assert!(browser.text("#timeline-gain").ends_with("13 ms → 9.6 ms, saves 3.1 ms (24%)"));
    let place =
        || browser.drawn(&format!("(canvas => [canvas.offsetTop, canvas.height])(document.querySelector('{CANVAS}'))"));
    let (before, green) = (place(), || browser.pixels(CANVAS, [0, 0x6b, 0x4e]));
    assert_eq!(green(), 0);
    browser.click("#timeline-fix");
    assert!(place() == before && green() > 100);
    for choose in ["#timeline-typical", "#timeline-slowest", "#timeline-steps"] {
        browser.click(choose);
        assert_eq!(state(&browser), json!([true, true]), "{choose}");
        assert!(browser.text("#timeline-gain").starts_with("This step"));
    }
    browser.click("#timeline-all");
    assert_eq!(state(&browser), json!([false, false]));
    browser.click("#timeline-typical");
    assert_eq!(state(&browser), json!([true, true]));
    browser.open("data:text/html,elsewhere");
    browser.post("/back", json!({}));
    let after = state(&browser);
    assert!(after[0].is_boolean() && after[0] == after[1], "{after}");
}

#[test]
#[ignore = "needs a browser"]
fn the_picture_shows_what_is_promised() {
    let (_folder, browser) = page_of_own("run/fft_filter");
    let last_kernel = || {
        browser.pixels(CANVAS, KERNEL);
        let row = format!(
            "(canvas => [...new Uint32Array(canvas.getContext('2d').getImageData(0, 50, canvas.width, 1).data.buffer)])(document.querySelector('{CANVAS}'))"
        );
        browser
            .eval(&format!("(row => (row.lastIndexOf(0xffb27200) - 230) / (row.length - 230))({row})"))
            .as_f64()
            .unwrap()
    };
    assert!(last_kernel() > 0.95);
    browser.click("#timeline-fix");
    assert!((last_kernel() - 0.63).abs() < 0.05);

    let (_folder, browser) = page_of_own("run/default_stream_barrier");
    let [kernels, blocked] = [KERNEL, BLOCKED].map(|colour| browser.pixels(CANVAS, colour));
    browser.click("#timeline-fix");
    assert!(browser.pixels(CANVAS, BLOCKED) < blocked / 2 && browser.pixels(CANVAS, KERNEL) > kernels * 3 / 4);
}

/// Four steps then run at once, so one alone would seem to take no time.
#[test]
#[ignore = "needs a browser"]
fn no_single_step_is_priced_where_the_fix_lets_steps_overlap() {
    let (_folder, browser) = page_of_own("run/default_stream_barrier");
    browser.await_text("#timeline-gain", "(75%)");
    browser.click("#timeline-typical");
    browser.await_text("#timeline-gain", "no replay of this stretch");
    browser.click("#timeline-fix");
    browser.await_text("#timeline-gain", "(75%)");
}
