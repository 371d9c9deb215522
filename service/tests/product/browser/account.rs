//! The top of a report: where a step goes, the flame graph, the fixes, and the threads of a hang.

use serde_json::json;

use super::{page_of, page_of_own};
use crate::support::bench::Bench;
use crate::support::*;

#[test]
#[ignore = "needs a browser"]
fn the_bar_is_the_whole_step_and_each_part_leads_to_its_finding_or_its_stack() {
    let (_folder, browser) = page_of_own("host/vision_decode");
    assert_eq!(browser.text("h2"), "Where a step goes");
    let widths = "[...document.querySelectorAll('.bar a')].map(part => Math.round(parseFloat(part.style.width)))";
    assert_eq!(browser.eval(widths), json!([5, 92, 3, 1]));
    browser.click(".bar a:nth-child(2)");
    assert!(browser.text(":target").contains("prepares its input"));
    browser.click(".parts li:nth-child(3) a");
    assert!(browser.text(":target").contains("launching: vision_decode.py:"));
    let widest =
        "[...document.querySelectorAll('.flames > .level > :first-child span')].map(frame => frame.textContent)";
    assert_eq!(
        browser.eval(widest),
        json!(["vision_decode.py:25 in <module>", "_BaseDataLoaderIter.__next__ (torch)"])
    );
    for width in [1366, 390] {
        browser.set_width(width);
        browser.assert_accessible();
        assert_eq!(browser.eval("document.documentElement.scrollWidth <= innerWidth"), true);
    }

    let (_folder, browser) = page_of_own("run/event_pipeline");
    assert_eq!(browser.eval("['.bar', '.flames'].map(each => document.querySelectorAll(each).length)"), json!([1, 0]));
}

#[test]
#[ignore = "needs a browser"]
fn fixes_come_by_their_worth_and_a_phone_has_every_column_of_the_phases() {
    let (_folder, browser) = page_of_own("run/nanogpt");
    let shares = browser
        .eval("[...document.querySelectorAll('.ranked .worth')].map(each => +each.textContent.match(/([0-9.]+)%/)[1])");
    assert!(items(&shares).len() > 2 && items(&shares).is_sorted_by(|a, b| a.as_f64() >= b.as_f64()), "{shares}");
    let (_folder, browser) = page_of(&["fixtures/recordings/torch/train.pt.trace.json.zst"]);
    browser.set_width(390);
    assert_eq!(
        browser.eval("(box => box.scrollWidth <= box.clientWidth)(document.querySelector('.few .scroll'))"),
        true
    );
}

#[test]
#[ignore = "needs a browser"]
fn a_hang_shows_each_stack_once() {
    let (bench, browser) = (Bench::new(), super::Browser::start());
    let body = "import threading\nlock = threading.Lock()\nlock.acquire()\ndef work(): lock.acquire()\n\
                for _ in range(20): cuda.cudaLaunchKernel(b'k'); cuda.cudaDeviceSynchronize()\n\
                for _ in range(3): threading.Thread(target=work).start()\nlock.acquire()";
    bench.python(&["--timeout", "8s", "--out", "out"], body);
    browser.open(&bench.0.path("out/report.html"));
    let shown = browser.text("#threads");
    assert!(
        shown.contains("3 threads") && shown.matches(" in work").count() == 1 && shown.contains("in <module>"),
        "{shown}"
    );
    browser.assert_accessible();
}

#[test]
#[ignore = "needs a browser"]
fn a_batch_has_its_table_first_and_leads_with_what_can_be_saved() {
    let inputs = Folder::new();
    for (name, from) in [("a", "free_in_loop"), ("b", "free_in_loop.fixed")] {
        std::fs::create_dir(inputs.path(name)).unwrap();
        inputs.write(&format!("{name}/run.sqlite"), unpacked(from));
    }
    inputs.edited("host_sleeps", "DELETE FROM CUPTI_ACTIVITY_KIND_KERNEL; DELETE FROM CUPTI_ACTIVITY_KIND_RUNTIME");
    let (_folder, browser) = page_of(&[&inputs.path("")]);
    assert!(browser.text("h1").starts_with("Look at a/run.sqlite first"), "{}", browser.text("h1"));
    assert!(browser.text("tbody").contains("cannot tell"));
    assert_eq!(browser.eval("document.querySelector('table').getBoundingClientRect().top < 400"), true);
}
