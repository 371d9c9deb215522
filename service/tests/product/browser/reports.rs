//! Reports and batch pages say what is so, at any width.

use serde_json::{Value, json};

use super::{Browser, page_of};
use crate::support::*;

#[test]
#[ignore = "needs a browser"]
fn the_report_works_offline_and_by_keyboard() {
    let (folder, browser) = (Folder::new(), Browser::start());
    ok(&["analyze", &folder.edited("free_in_loop", crate::commands::HOSTILE), "--out", &folder.path("out")]);
    let page = format!("file://{}", folder.path("out/report.html"));
    browser.log("performance");
    browser.post("/url", json!({ "url": page }));
    browser.await_text("#finding-1", "<img src=x");
    assert_eq!(
        browser.eval(
            "[document.images.length, document.documentElement.scrollWidth <= innerWidth, \
             document.querySelectorAll('svg.wide').length]"
        ),
        json!([0, true, 4])
    );
    let first_count = || browser.eval("+document.querySelector('.sortable tbody td.number').dataset.value");
    browser.type_in(".sortable th.number button", "\u{e007}");
    assert_eq!(first_count(), 61);
    browser.type_in(".sortable th.number button", "\u{e007}");
    assert_eq!(first_count(), 1);
    browser.click("svg a .hover");
    assert_eq!(browser.eval("location.hash"), "#finding-1");
    assert_eq!(browser.log("browser"), [Value::Null; 0]);
    let events = browser
        .log("performance")
        .into_iter()
        .map(|entry| serde_json::from_str::<Value>(entry["message"].as_str().unwrap()).unwrap());
    let urls = events.filter_map(|event| Some(event["message"]["params"]["request"]["url"].as_str()?.to_owned()));
    assert_eq!(urls.filter(|url| !url.starts_with("data:") && !url.starts_with("chrome")).collect::<Vec<_>>(), [page]);
}

#[test]
#[ignore = "needs a browser"]
fn a_lane_is_as_full_as_its_stream_was_busy() {
    let trace = recording("gpt2_generate");
    let (folder, browser) = page_of(&[&trace]);
    let found = read_json(folder.path("out/report.json"));
    let joins = |finding: &&Value| items(&finding["excerpt"]["recorded"]).iter().any(|bar| int(&bar["count"]) > 5);
    let (number, finding) = (1..).zip(items(&found["findings"])).find(|(_, finding)| joins(finding)).unwrap();
    let [from, to] = ["from_ns", "to_ns"].map(|end| int(&finding["excerpt"][end]));
    let sql =
        format!("SELECT sum(duration_ns) AS ns FROM work WHERE kind = 'kernel' AND start_ns BETWEEN {from} AND {to}");
    let busy = int(&json(&["query", &trace, &sql])[0]["ns"]) as f64 / (to - from) as f64;
    let painted = browser.eval(&format!(
        "(() => {{
            const boxes = [...document.querySelectorAll('#finding-{number} svg.wide rect')].map(each => ({{
                fill: each.getAttribute('fill'), y: each.y.baseVal.value, area: each.width.baseVal.value * each.height.baseVal.value }}));
            const top = boxes.find(box => box.fill == '#0072B2').y;
            const lane = boxes.findLast(box => box.fill == '#F3F5F7' && box.area > 1e5 && box.y <= top);
            return boxes.filter(box => box.fill == '#0072B2' && box.y < lane.y + 66).reduce((sum, box) => sum + box.area, 0) / lane.area;
        }})()"
    ));
    assert!(busy < 0.3 && (painted.as_f64().unwrap() - busy).abs() < 0.03, "{painted} {busy}");
}

#[test]
#[ignore = "needs a browser"]
fn times_read_off_an_axis_select_that_stretch_and_its_tables() {
    let trace = recording("free_in_loop");
    let (folder, browser) = page_of(&[&trace]);
    let labels = "[...document.querySelectorAll('#finding-1 svg.wide text')].map(label => label.textContent.trim())";
    let ticks = browser.eval(&format!("{labels}.filter(text => /^[0-9.]+ m?s$/.test(text))"));
    let [from, to] = [items(&ticks).first(), items(&ticks).last()].map(|tick| tick.unwrap().as_str().unwrap());
    let excerpt = read_json(folder.path("out/report.json"))["findings"][0]["excerpt"].take();

    let (folder, browser) = page_of(&[&trace, "--from", from, "--to", to]);
    let window = read_json(folder.path("out/report.json"))["window"].take();
    let [from, to] = ["from_ns", "to_ns"].map(|end| int(&window[end]));
    assert!(int(&excerpt["from_ns"]) <= from && to <= int(&excerpt["to_ns"]), "{ticks}");
    let sql = format!("SELECT count(*) AS n FROM work WHERE kind = 'kernel' AND start_ns BETWEEN {from} AND {to}");
    let kernels = int(&json(&["query", &trace, &sql])[0]["n"]);
    assert_eq!(browser.text("#totals"), "Totals of the window");
    assert!(browser.text("#totals + details summary span").starts_with(&format!("{kernels} in ")));
}

#[test]
#[ignore = "needs a browser"]
fn shares_and_tooltips_agree_with_the_headline() {
    let (_folder, browser) = page_of(&[&recording("torch_item"), "--whole"]);
    let work = "[...document.querySelectorAll('tr')].find(row => row.cells[0].dataset.bar == 'work')";
    assert!(int(&browser.eval(&format!("parseInt({work}.cells[3].textContent.replace('>', ''))"))) >= 99);
    let tips = "[...document.querySelectorAll('svg title')].map(tip => tip.textContent.match(/kernels about (\\d+)/))";
    let busy = browser.eval(&format!("{tips}.filter(Boolean).map(found => +found[1])"));
    assert!(int(&busy[0]) < 70 && int(&busy[1]) > 95, "{busy}");

    let (_folder, browser) = page_of(&[&recording("copy_compute_serial.fixed")]);
    assert_eq!(browser.eval("document.querySelectorAll('.finding').length"), 0);
    browser.assert_accessible();
}

#[test]
#[ignore = "needs a browser"]
fn a_phone_shows_whole_charts_and_readable_names() {
    let job = format!("{}/fixtures/recordings/jobs/groups.nsys", root().display());
    for trace in ["fixtures/recordings/gpt/round0.sqlite.zst", &recording("stall_in_loop"), &job] {
        let (_folder, browser) = page_of(&[trace]);
        browser.set_width(390);
        browser.assert_accessible();
        let boxes = |selector: &str| {
            format!(
                "[...document.querySelectorAll('{selector}')].filter(each => each.checkVisibility()).map(each => each.getBoundingClientRect())"
            )
        };
        let all = |selector: &str, holds: &str| format!("{0}.length > 0 && {0}.every(box => {holds})", boxes(selector));
        assert_eq!(browser.eval("document.documentElement.scrollWidth <= 390"), true, "{trace}");
        assert_eq!(browser.eval(&all("svg", "box.width > 300 && box.right <= 390")), true, "{trace}");
        assert_eq!(browser.eval(&all("svg.narrow text", "box.height >= 11 && box.right <= 390")), true, "{trace}");
        assert_eq!(browser.eval(&all("td.name:not(.few *)", "box.width >= 200")), true, "{trace}");
        let is_inside = "each.getBoundingClientRect().bottom <= each.parentElement.getBoundingClientRect().bottom";
        assert_eq!(browser.eval(&format!("[...document.querySelectorAll('.worth')].every(each => {is_inside})")), true);
    }
}

#[test]
#[ignore = "needs a browser"]
fn a_hang_reads_in_three_lines_with_nothing_green() {
    for (name, advice) in [
        ("persistent_kernels.blocked", "unknown, as the GPU records are lost: unstall run --timeout 30s"),
        ("stall_in_loop", "unstall run --dump"),
    ] {
        let (_folder, browser) = page_of(&[&recording(name)]);
        let labels =
            "[...document.querySelectorAll('dt')].filter(dt => dt.checkVisibility()).map(dt => dt.textContent)";
        assert_eq!(browser.eval(labels), json!(["hangs", "waiting", "try first"]));
        assert!(browser.text(".hang dd:last-child").contains(advice));
        assert!(browser.text(".hang dd:last-child code").starts_with("unstall run"));
        assert_eq!(browser.text("main").matches("unstall r").count(), 1);
        let stuck = "[...document.querySelectorAll('svg.wide text')].some(text => /call returns|never returns/.test(text.textContent))";
        assert_eq!(browser.eval(stuck), true);
        browser.assert_accessible();
        assert!(!browser.text("main").contains("saves") && !browser.text("main").contains("unstall record --timeout"));
        let greens = "[...document.querySelectorAll('main *')].filter(each => each.checkVisibility()).flatMap(each => {
            const { color, backgroundColor, fill } = getComputedStyle(each);
            return [color, backgroundColor, fill].map(colour => (colour.match(/[0-9.]+/g) ?? []).map(Number))
        }).filter(([red, green, blue]) => green > red + 30 && green > blue + 20).length";
        assert_eq!(browser.eval(greens), 0);
    }
    let tone = |name: &str| {
        page_of(&[&recording(name)]).1.eval("getComputedStyle(document.querySelector('header')).borderLeftColor")
    };
    let [healthy, slow, hung] = ["free_in_loop.fixed", "free_in_loop", "stall_in_loop"].map(tone);
    assert!(healthy != slow && slow != hung && hung != healthy);
}

#[test]
#[ignore = "needs a browser"]
fn a_batch_leads_with_its_worst_and_links_each_trace() {
    let inputs = Folder::new();
    let other = inputs.edited("stall_in_loop", "UPDATE StringIds SET value = 'sweep' WHERE value = 'scan'");
    for (name, rank) in [("free_in_loop", 8), ("free_in_loop.2026", 16), ("stall_in_loop", 64)] {
        inputs.write(&format!("lora_rank{rank}.sqlite"), unpacked(name));
    }
    std::fs::rename(other, inputs.path("lora_rank128.sqlite")).unwrap();
    let (_folder, browser) = page_of(&[&inputs.path("")]);
    assert!(browser.text("h1").starts_with("Look at lora_rank128.sqlite first. The program hung"));
    assert!(!browser.text("header").contains("ranks"));
    let links = "[...document.querySelectorAll('.finding')].map(each => [...each.querySelectorAll('a')].map(a => a.href.match(/rank(\\d+)/)[1]))";
    assert_eq!(browser.eval(links), json!([["64"], ["128"], ["16", "8"]]));
    assert!(browser.text("tbody tr").contains("hung"));
    browser.assert_accessible();
    browser.click("header a");
    browser.await_text("h1", "sweep never finished");
    browser.click("#context a");
    browser.await_text("h1", "Look at");
}

#[test]
#[ignore = "needs a browser"]
fn a_ranks_page_says_its_part() {
    let (_folder, browser) = page_of(&[&format!("{}/fixtures/recordings/jobs/groups.nsys", root().display())]);
    assert!(browser.text("tbody tr").contains("input-stall"));
    browser.click("tbody tr:nth-child(2) a");
    browser.await_text(".part", "This is rank 0 of a job. It waits for another");
    browser.click(".part a");
    browser.await_text(".part", "This is rank 3 of a job. It is late");
}
