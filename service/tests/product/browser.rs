//! The pages in headless Chromium, driven through chromedriver.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use crate::support::server::{Server, serve};
use crate::support::{Folder, eventually, items, ok, recording};

struct Browser {
    driver: Child,
    session: String,
}

impl Browser {
    fn start() -> Self {
        let mut driver = Command::new("chromedriver").arg("--port=0").stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(driver.stdout.take().unwrap()).lines().map_while(Result::ok);
        let port = lines
            .find_map(|line| Some(line.split_once("successfully on port ")?.1.trim_end_matches('.').to_owned()))
            .unwrap();
        std::thread::spawn(move || lines.count());
        let mut args = vec![
            "--headless",
            "--disable-gpu",
            "--disable-background-networking",
            "--disable-dev-shm-usage",
            "--window-size=1366,768",
        ];
        args.extend(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        let wanted = json!({ "goog:chromeOptions": { "args": args }, "goog:loggingPrefs": { "browser": "ALL", "performance": "ALL" } });
        let mut browser = Self { driver, session: format!("http://127.0.0.1:{port}/session") };
        let id = browser.post("", json!({ "capabilities": { "alwaysMatch": wanted } }))["sessionId"].clone();
        browser.session += &format!("/{}", id.as_str().unwrap());
        browser
    }

    fn agent() -> ureq::Agent {
        ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().into()
    }

    fn post(&self, path: &str, body: Value) -> Value {
        Self::agent()
            .post(format!("{}{path}", self.session))
            .send_json(body)
            .unwrap()
            .body_mut()
            .read_json::<Value>()
            .unwrap()["value"]
            .take()
    }

    /// Waits for an element, and sends it a command.
    fn act(&self, selector: &str, command: &str, body: Value) {
        eventually(selector, || {
            let found = self.post("/element", json!({ "using": "css selector", "value": selector }));
            let id = found
                .as_object()
                .filter(|found| !found.contains_key("error"))
                .and_then(|found| found.values().next()?.as_str());
            id.is_some_and(|id| self.post(&format!("/element/{id}/{command}"), body.clone()).is_null())
        });
    }

    fn click(&self, selector: &str) {
        self.act(selector, "click", json!({}));
    }

    fn type_in(&self, selector: &str, text: &str) {
        self.act(selector, "value", json!({ "text": text }));
    }

    fn eval(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({ "script": format!("return {expression}"), "args": [] }))
    }

    fn await_text(&self, selector: &str, text: &str) {
        eventually(text, || {
            self.eval(&format!("document.querySelector('{selector}')?.textContent"))
                .as_str()
                .is_some_and(|shown| shown.contains(text))
        });
    }

    fn log(&self, kind: &str) -> Vec<Value> {
        items(&self.post("/se/log", json!({ "type": kind }))).to_vec()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        _ = Self::agent().delete(&self.session).call();
        _ = self.driver.kill();
        _ = self.driver.wait();
    }
}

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
             document.querySelectorAll('svg').length]"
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
fn a_visitor_signs_in_uploads_compares_and_deletes() {
    let (folder, browser) = (Folder::new(), Browser::start());
    let server = Server::spawn(serve(&folder.path("data"), &[]).env("UNSTALL_TOKEN", "secret"));
    let home = || browser.post("/url", json!({ "url": format!("http://{}/", server.address) }));
    home();
    browser.type_in("#token", "secret\u{e007}");
    browser.await_text("#count", "No traces");
    browser.log("browser");
    browser.type_in("#files", &recording("free_in_loop"));
    browser.click("#uploads a");
    browser.await_text("#finding-1", "cudaFree waits for every stream");

    home();
    browser.click("#samples option:nth-child(2)");
    browser.click("#try");
    browser.await_text("#traces", "Nothing worth fixing");
    ["#traces tr:nth-child(1) input", "#traces tr:nth-child(2) input", "#compare"]
        .into_iter()
        .for_each(|selector| browser.click(selector));
    browser.await_text("h1", "faster");

    home();
    browser.type_in("#search", "fixed");
    browser.await_text("#count", "1 to 1 of 1");
    browser.click("#traces button");
    browser.post("/alert/accept", json!({}));
    browser.await_text("#count", "No traces");
    assert_eq!(browser.log("browser"), [Value::Null; 0]);
}
