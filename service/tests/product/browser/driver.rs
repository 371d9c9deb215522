//! Headless Chromium, driven through chromedriver.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use crate::support::{eventually, items, root};

pub struct Browser {
    driver: Child,
    session: String,
}

fn start_driver() -> Option<(Child, String)> {
    let mut driver = Command::new("chromedriver").arg("--port=0").stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(driver.stdout.take().unwrap()).lines().map_while(Result::ok);
    let port =
        lines.find_map(|line| Some(line.split_once("successfully on port ")?.1.trim_end_matches('.').to_owned()));
    std::thread::spawn(move || lines.count());
    if port.is_none() {
        driver.wait().unwrap();
    }
    Some((driver, port?))
}

impl Browser {
    pub fn start() -> Self {
        // It picks a port that is free for one IP version, and gives up if that is taken for the other.
        let (driver, port) = (0..5).find_map(|_| start_driver()).expect("chromedriver found no free port");
        let mut args = vec![
            "--headless",
            "--disable-gpu",
            "--disable-background-networking",
            "--disable-dev-shm-usage",
            "--window-size=1366,768",
            "--force-prefers-reduced-motion",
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

    pub fn post(&self, path: &str, body: Value) -> Value {
        Self::agent()
            .post(format!("{}{path}", self.session))
            .send_json(body)
            .unwrap()
            .body_mut()
            .read_json::<Value>()
            .unwrap()["value"]
            .take()
    }

    pub fn get(&self, path: &str) -> Value {
        Self::agent().get(format!("{}{path}", self.session)).call().unwrap().body_mut().read_json::<Value>().unwrap()["value"].take()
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

    pub fn click(&self, selector: &str) {
        self.act(selector, "click", json!({}));
    }

    pub fn type_in(&self, selector: &str, text: &str) {
        self.act(selector, "value", json!({ "text": text }));
    }

    pub fn eval(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({ "script": format!("return {expression}"), "args": [] }))
    }

    #[track_caller]
    pub fn await_text(&self, selector: &str, text: &str) {
        eventually(text, || {
            self.eval(&format!("document.querySelector('{selector}')?.textContent"))
                .as_str()
                .is_some_and(|shown| shown.contains(text))
        });
    }

    pub fn open(&self, address: &str) {
        let scheme = if address.starts_with('/') { "file://" } else { "" };
        assert_eq!(self.post("/url", json!({ "url": format!("{scheme}{address}") })), Value::Null);
    }

    #[track_caller]
    pub fn until(&self, expression: &str) {
        eventually(expression, || self.eval(expression) == true);
    }

    /// What a reader sees of an element, without what is folded or hidden.
    #[track_caller]
    pub fn text(&self, selector: &str) -> String {
        self.eval(&format!("document.querySelector('{selector}').innerText")).as_str().unwrap().to_owned()
    }

    pub fn devtools(&self, command: &str, params: Value) -> Value {
        self.post("/goog/cdp/execute", json!({ "cmd": command, "params": params }))
    }

    pub fn set_width(&self, width: u32) {
        let metrics = json!({ "width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false });
        self.devtools("Emulation.setDeviceMetricsOverride", metrics);
    }

    /// Once the next frame is drawn.
    pub fn drawn(&self, expression: &str) -> Value {
        self.eval("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))");
        self.eval(expression)
    }

    /// How many pixels of a canvas have a colour.
    pub fn pixels(&self, canvas: &str, [red, green, blue]: [u8; 3]) -> i64 {
        crate::support::int(&self.drawn(&format!(
            "(canvas => new Uint32Array(canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height).data.buffer))
             (document.querySelector('{canvas}')).filter(pixel => pixel == {}).length",
            u32::from_le_bytes([red, green, blue, 255])
        )))
    }

    /// Each pointer presses at one x, and lets go at another. They count from an element's middle.
    pub fn drag(&self, selector: &str, kind: &str, moves: &[(i64, i64)]) {
        self.eval(&format!("document.querySelector('{selector}').scrollIntoView({{block: 'center'}})"));
        let origin = self.post("/element", json!({ "using": "css selector", "value": selector }));
        let to = |x: i64| json!({ "type": "pointerMove", "origin": origin, "x": x, "y": 0, "duration": 50 });
        let pointer = |&(from, end): &(i64, i64)| {
            let [down, up] = ["pointerDown", "pointerUp"].map(|kind| json!({ "type": kind, "button": 0 }));
            let actions = [to(from), down, to(from.midpoint(end)), to(end), up];
            json!({ "type": "pointer", "id": format!("{kind}{from}"), "parameters": { "pointerType": kind }, "actions": actions })
        };
        let actions: Vec<Value> = moves.iter().map(pointer).collect();
        assert_eq!(self.post("/actions", json!({ "actions": actions })), Value::Null);
    }

    /// With everything unfolded, in light and in dark. `npm ci` in `service` installs axe.
    #[track_caller]
    pub fn assert_accessible(&self) {
        let axe = std::fs::read_to_string(root().join("service/node_modules/axe-core/axe.min.js")).unwrap();
        let script = axe
            + ";document.querySelectorAll('details:not(td *)').forEach(fold => fold.open = true);
               return axe.run().then(found => found.violations.map(each => [each.id, each.nodes[0].html]))";
        for scheme in ["dark", "light"] {
            let features = json!([{ "name": "prefers-color-scheme", "value": scheme }]);
            self.devtools("Emulation.setEmulatedMedia", json!({ "features": features }));
            assert_eq!(self.post("/execute/sync", json!({ "script": script, "args": [] })), json!([]), "{scheme}");
        }
    }

    pub fn log(&self, kind: &str) -> Vec<Value> {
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
