//! The short, cold and damaged captures that people really have, and the files of other profilers.

use serde_json::{Value, json};

use crate::support::*;

/// A PyTorch trace of one thread and one stream. Times are microseconds.
#[derive(Default)]
struct Torch {
    events: Vec<Value>,
    host: f64,
    gpu: f64,
}

impl Torch {
    fn event(&mut self, category: &str, name: &str, start: f64, length: f64, args: Value) {
        let (pid, tid) = if category.starts_with("gpu") || category == "kernel" { (0, 7) } else { (1, 1) };
        let ts = 1e12 + start;
        self.events.push(json!({"ph": "X", "cat": category, "name": name, "pid": pid, "tid": tid, "ts": ts, "dur": length, "args": args}));
    }

    fn call(&mut self, name: &str, length: f64) {
        self.event("cuda_runtime", name, self.host, length, json!({"correlation": self.events.len() + 1}));
        self.host += length + 2.0;
    }

    fn work(&mut self, call: (&str, f64), category: &str, name: &str, length: f64) {
        let args =
            json!({"correlation": self.events.len() + 1, "device": 0, "stream": 7, "bytes": 4, "blocks per SM": 1.5});
        self.call(call.0, call.1);
        let start = self.gpu.max(self.host) + 1.0;
        self.event(category, name, start, length, args);
        self.gpu = start + length;
    }

    fn launch(&mut self, name: &str, length: f64) {
        self.work(("cudaLaunchKernel", 5.0), "kernel", &format!("void at::native::{name}()"), length);
    }

    fn item(&mut self) {
        self.work(("cudaMemcpyAsync", 5.0), "gpu_memcpy", "Memcpy DtoH (Device -> Pinned)", 2.0);
        self.call("cudaStreamSynchronize", self.gpu - self.host + 4.0);
    }

    fn within(&mut self, category: &str, name: &str, body: impl Fn(&mut Self)) {
        let start = self.host;
        body(self);
        self.event(category, name, start, self.host - start, json!({}));
        self.host += 1.0;
    }

    fn forward(&mut self) {
        self.launch("embed", 900.0);
        (0..8).for_each(|_| ["norm", "attend", "project"].into_iter().for_each(|name| self.launch(name, 400.0)));
        self.launch("head", 900.0);
    }

    /// Each step reads forty values back.
    fn readbacks(steps: usize) -> Self {
        let mut trace = Self::default();
        for step in 0..steps {
            trace.within("user_annotation", &format!("ProfilerStep#{step}"), |trace| {
                trace.launch("layer", 1000.0);
                trace.within("python_function", "train.py(7): clip", |trace| {
                    (0..40).for_each(|_| (trace.launch("norm", 30.0), trace.item(), trace.host += 40.0).0)
                });
            });
        }
        trace
    }

    fn text(&self) -> String {
        json!({"schemaVersion": 1, "traceEvents": self.events}).to_string()
    }
}

fn of(text: impl AsRef<[u8]>) -> Value {
    report(&Folder::new().write("trace.json", text))
}

fn gist(report: &Value) -> Value {
    json!([
        report["verdict"]["status"],
        all_alarms(report),
        report["combined_saving_ns"],
        report["findings"][0]["site"]["label"]
    ])
}

#[test]
fn the_layers_of_one_pass_are_no_steps_but_the_passes_of_a_loop_are() {
    let mut trace = Torch::default();
    trace.forward();
    let pass = of(trace.text());
    assert!(pass["steps"].is_null() && int(&pass["replay"]["recorded_ns"]) > 11_400_000, "{}", pass["window"]);
    (0..9).for_each(|_| trace.forward());
    assert!((11_400_000..11_500_000).contains(&int(&of(trace.text())["steps"]["median_ns"])));
}

#[test]
fn of_three_marked_steps_a_slow_first_one_stays_unless_it_is_cold() {
    for (is_cold, judged) in [(false, 3), (true, 2)] {
        let mut trace = Torch::default();
        for step in 0..3 {
            trace.within("user_annotation", &format!("ProfilerStep#{step}"), |trace| {
                trace.launch("first", 100.0);
                match (step, is_cold) {
                    (0, true) => trace.call("cuModuleLoadData", 60_000.0),
                    (0, false) => trace.host += 60_000.0,
                    _ => {}
                }
                trace.forward();
                trace.item();
            });
        }
        assert_eq!(of(trace.text())["steps"]["count"], judged);
    }
}

#[test]
fn a_cold_start_is_named_with_its_share_and_gets_no_advice_for_a_loop() {
    let mut trace = Torch::default();
    trace.launch("fill", 10.0);
    (0..30).for_each(|_| trace.call("cudaMalloc", 500.0));
    trace.work(("cudaLaunchKernel", 40_000.0), "kernel", "gemm", 100.0);
    trace.host += 300_000.0;
    trace.launch("x", 1.0);
    trace.events.last_mut().unwrap()["name"] = json!("triton_poi_fused_add_0");
    trace.forward();
    let report = of(trace.text());
    let verdict = report["verdict"]["text"].as_str().unwrap();
    for words in
        ["cold start: 97%", "compiling (300 ms)", "loading kernels (40 ms)", "GPU is busy for 99", "warm steps"]
    {
        assert!(verdict.contains(words), "{words}: {verdict}");
    }
    assert_eq!(all_alarms(&report), [""; 0]);
}

#[test]
fn a_short_window_of_a_slow_loop_has_its_cause_or_is_too_short() {
    let folder = Folder::new();
    for scenario in ["input-stall", "host-work", "scalar-readback", "slow-call"] {
        let trace = folder.generated(scenario, &[]);
        for steps in ["10", "10..12", "10..14", "10..30"] {
            let cut = json(&["analyze", &trace, "--steps", steps]);
            let is_short = cut["verdict"]["text"].as_str().unwrap().contains("too short to judge");
            assert!(
                alarms(&cut).first() == Some(&scenario) || is_short && steps != "10..30",
                "{scenario} {steps}: {}",
                cut["verdict"]
            );
        }
    }
}

#[test]
fn tiny_launches_between_readbacks_are_priced() {
    let mut trace = Torch::default();
    (0..2000).for_each(|_| (trace.launch("a", 1.0), trace.launch("b", 1.0), trace.launch("c", 1.0), trace.item()).0);
    let report = of(trace.text());
    assert!(
        alarms(&report).contains(&"launch-bound")
            && 2 * int(&report["combined_saving_ns"]) > int(&report["replay"]["recorded_ns"])
    );
}

#[test]
fn damage_that_cannot_change_the_answer_does_not() {
    let clean = Torch::readbacks(6).text();
    let expected = gist(&of(&clean));
    assert_eq!((&expected[1][0], &expected[3]), (&json!("scalar-readback"), &json!("train.py:7")));
    let edits = [
        (":1.5", ":inf"),
        ("\"schemaVersion\":1", "\"loss\":NaN,\"schemaVersion\":1"),
        ("\"train.py", "\"C:\\Users\\me\\train.py"),
        ("\"train.py", "\"C:\\train.py"),
        ("): clip", "): cl\"i\tp"),
        ("Memcpy DtoH (Device -> Pinned)\"", "Memcpy\""),
    ];
    for (old, new) in edits {
        let cuspy = "\"copy kind\":\"DtoH\",\"src kind\":\"device\",\"dst kind\":\"pinned\",\"bytes\"";
        assert!(clean.contains(old), "{old}");
        let edited = clean.replace(old, new);
        assert_eq!(
            gist(&of(if new == "Memcpy\"" { edited.replace("\"bytes\"", cuspy) } else { edited })),
            expected,
            "{new}"
        );
    }
}

#[test]
fn lost_times_veto_only_if_they_lie_among_the_steps() {
    for (is_lost, status) in
        [((|at, all| 3 * at > 2 * all) as fn(usize, usize) -> bool, "slow"), (|at, _| at % 3 == 0, "cannot-tell")]
    {
        let mut trace = Torch::readbacks(6);
        let all = trace.events.len();
        for (_, event) in
            trace.events.iter_mut().enumerate().filter(|(at, event)| is_lost(*at, all) && event["args"] != json!({}))
        {
            (event["ts"], event["dur"]) = (json!(0), json!(0));
        }
        assert_eq!(of(trace.text())["verdict"]["status"], status);
    }
}

#[test]
fn launches_without_rows_are_a_note_and_a_cut_is_called_a_cut() {
    let mut trace = Torch::readbacks(6);
    trace.events.retain(|event| event["name"] != "cudaLaunchKernel");
    assert_eq!(of(trace.text())["verdict"]["status"], "slow");
    trace.events.sort_by_key(|event| event["args"] != json!({}));
    let verdict = of(&trace.text()[..900])["verdict"].to_string();
    assert!(verdict.contains("cut off") && !verdict.contains("not traced"), "{verdict}");
}

#[test]
fn other_profilers_and_packings_are_refused_by_name() {
    let folder = Folder::new();
    let utf16: Vec<u8> = "\u{feff}{}".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let intel = Torch::readbacks(1).text().replace("cuda_runtime", "xpu_runtime");
    let files: [(&[u8], &str); 10] = [
        (b"\n\x90\x01\x12\x09/host:CPU\x1a", "XProf"),
        (br#"{"traceEvents":[{"ph":"M","args":{"name":"/device:GPU:0"}}]}"#, "XProf"),
        (b"NVR\0\x02\0", "Nsight Compute"),
        (br#"{"traceEvents":[{"args":{"name":"CPU HIP API"}}]}"#, "rocprof"),
        (b"\x80\x02}(X\x09\0\0\0pg_config", "Flight Recorder"),
        (br#"[{"name": "add", "ph": "X", "pid": "CPU functions"}]"#, "legacy autograd"),
        (intel.as_bytes(), "Intel GPU"),
        (b"\xfd7zXZ\0\0", "xz -dc"),
        (b"BZh91AY", "bzip2 -dc"),
        (&utf16, "iconv -f UTF-16"),
    ];
    let mut cases: Vec<_> =
        (0..).zip(files).map(|(at, (content, name))| (folder.write(&format!("{at}"), content), name)).collect();
    for (table, name) in [("CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL", "nvprof"), ("rocpd_event_1", "rocprof")] {
        let sql = format!("CREATE TABLE {table} (a); CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME (a)");
        rusqlite::Connection::open(folder.path(table)).unwrap().execute_batch(&sql).unwrap();
        cases.push((folder.path(table), name));
    }
    cases.iter().for_each(|(path, name)| assert!(!refused(&["analyze", path], name).err.contains("nsys export")));
}
