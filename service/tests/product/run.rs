//! `unstall run`, with the real recorder in real processes, and a stand-in for the driver and CUPTI.

use std::fs;
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::record::{assert_nothing_left, endless};
use crate::support::*;

struct Bench(Folder);

impl Bench {
    fn new() -> Self {
        let bench = Self(Folder::new());
        bench.compile(&[
            &format!("{}/service/tests/mock/cupti.c", root().display()),
            "-shared",
            "-fPIC",
            "-o",
            "libcupti.so.13",
        ]);
        fs::create_dir(bench.0.path("tmp")).unwrap();
        bench
    }

    fn compile(&self, args: &[&str]) {
        assert!(
            Command::new("cc")
                .args(args)
                .args(["-ldl", "-lpthread"])
                .current_dir(self.0.path(""))
                .status()
                .unwrap()
                .success()
        );
    }

    /// `body` begins on line 3. ctypes releases Python's lock for each call, as PyTorch does.
    fn script(&self, body: &str) -> String {
        let head = "import ctypes, os, sys, threading, time\ncuda = ctypes.CDLL('./libcupti.so.13'); cuda.cuInit()";
        self.0.write("träin.py", format!("{head}\n{body}\n"))
    }

    fn command(&self, flags: &[&str], program: &[&str]) -> Command {
        let mut command =
            unstall(&[&["run", "--trace", "run.unstall", "--format", "json"], flags, &["--"], program].concat());
        command.current_dir(self.0.path("")).env("TMPDIR", self.0.path("tmp"));
        command
    }

    fn run(&self, flags: &[&str], program: &[&str]) -> (Ran, Value) {
        let ran = finish(&mut self.command(flags, program));
        assert_eq!(fs::read_dir(self.0.path("tmp")).unwrap().count(), 0, "a temporary file is left");
        let report = serde_json::from_str(&ran.out).unwrap_or_default();
        (ran, report)
    }

    fn python(&self, flags: &[&str], body: &str) -> (Ran, Value) {
        // PYTHON names another version to try.
        self.run(flags, &[&std::env::var("PYTHON").unwrap_or("python3".to_owned()), &self.script(body)])
    }

    fn count(&self, rows: &str) -> i64 {
        let answer =
            ok(&["query", &self.0.path("run.unstall"), &format!("SELECT count(*) FROM {rows}"), "--format", "csv"]);
        answer.lines().last().unwrap().parse().unwrap()
    }
}

fn evidence(report: &Value) -> String {
    items(&report["findings"]).iter().map(|finding| finding["evidence"].to_string()).collect()
}

const HANGS: &str = "def step(kernel):\n    cuda.cudaLaunchKernel(kernel)\n    cuda.cudaDeviceSynchronize()\nfor _ in \
                     range(500): step(b'_Z6advectPfi')";

#[test]
fn every_call_survives_sigkill_and_so_does_the_one_that_never_returned() {
    let bench = Bench::new();
    let (ran, report) =
        bench.python(&[], &format!("{HANGS}\nthreading.Timer(2, os.kill, (os.getpid(), 9)).start()\nstep(b'hang')"));
    assert_eq!((ran.code, &report["findings"][0]["title"]), (Some(137), &"hang never finished".into()), "{ran:?}");
    let site = &report["findings"][0]["site"];
    assert_eq!(
        [&site["label"], &site["function"], &site["text"]],
        ["träin.py:4", "step", "cuda.cudaLaunchKernel(kernel)"]
    );
    assert!(evidence(&report).contains("stuck in cudaDeviceSynchronize, called from träin.py:5"), "{report}");
    assert_eq!(bench.count("calls"), 1001);
}

#[test]
fn ctrl_c_saves_the_times_that_a_blocked_cupti_holds() {
    let bench = Bench::new();
    let body = format!(
        "{HANGS}\ncuda.cudaLaunchKernel(b'hang'); cuda.cudaLaunchKernel(b'next'); open('ready', 'w'); \
         time.sleep(1)\ncuda.cudaMemcpy()"
    );
    let mut command = bench.command(&[], &["python3", &bench.script(&body)]);
    let child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    eventually("it hangs", || fs::exists(bench.0.path("ready")).unwrap());
    std::thread::sleep(std::time::Duration::from_secs(3));
    Command::new("kill").args(["-INT", &child.id().to_string()]).status().unwrap();
    let output = child.wait_with_output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(
        (output.status.code(), alarms(&report), int(&report["totals"]["kernels"])),
        (Some(0), vec!["hung-kernel"], 500)
    );
    assert!(
        ["1 later call (next)", "stuck in cudaMemcpy", "3 blocks of 32"]
            .iter()
            .all(|text| evidence(&report).contains(text)),
        "{report}"
    );
}

#[test]
fn threads_processes_forks_and_ranges_are_all_recorded() {
    let bench = Bench::new();
    let body = "def work():\n    cuda.nvtxRangePushA(b'work')\n    for _ in range(5000): \
                cuda.cudaLaunchKernel(b'k')\n    cuda.nvtxRangePop()\nif os.fork() == 0:\n    \
                [cuda.nvtxRangePushA(b'child') for _ in range(9000)]; os._exit(0)\nthreads = \
                [threading.Thread(target=work) for _ in range(4)]\n[t.start() for t in threads]; [t.join() for t in \
                threads]; os.wait()";
    let script = bench.script(body);
    let (ran, report) = bench.run(&[], &["sh", "-c", "RANK=0 python3 $0 & RANK=1 python3 $0; wait", &script]);
    assert_eq!((ran.code, int(&report["totals"]["kernels"])), (Some(0), 40_000), "{ran:?}");
    assert_eq!([bench.count("calls WHERE site = 'träin.py:5'"), bench.count("ranges")], [40_000, 8]);
    assert!(!report.to_string().contains("incomplete-capture"));
}

#[test]
fn the_programs_output_and_status_are_its_own() {
    let bench = Bench::new();
    let script = bench.script("cuda.cudaLaunchKernel(b'k'); print(sys.argv[1:], input()); sys.exit(3)");
    let mut command = unstall(&["run", "--", "python3", &script, "a b", "--help"]);
    let ran =
        finish(command.current_dir(bench.0.path("")).stdin(fs::File::open(bench.0.write("input", "typed\n")).unwrap()));
    assert!(ran.code == Some(3) && ran.out.starts_with("['a b', '--help'] typed\nträin.py"), "{ran:?}");
    assert!(ran.out.contains("the program failed, with exit status 3"));
}

#[test]
fn a_full_disk_or_the_size_limit_costs_only_records() {
    let bench = Bench::new();
    let body = "for _ in range(20000): cuda.cudaLaunchKernel(b'k')\nprint('done')";
    let limited = format!(
        "import resource, signal; signal.signal(signal.SIGXFSZ, signal.SIG_DFL); \
         resource.setrlimit(resource.RLIMIT_FSIZE, (300000, 300000))\n{body}"
    );
    for ((ran, report), cause) in
        [(bench.python(&[], &limited), "full disk"), (bench.python(&["--max-size", "300kB"], body), "size limit")]
    {
        assert!(ran.code == Some(0) && ran.err.contains("done") && evidence(&report).contains(cause), "{ran:?}");
        assert!((500..5000).contains(&int(&report["totals"]["kernels"])) && report["verdict"]["status"] != "hung");
    }
}

#[test]
fn a_native_wait_has_its_line_and_an_unknown_python_costs_only_stacks() {
    let bench = Bench::new();
    let source = "void cuInit(), cudaLaunchKernel(char*), cudaDeviceSynchronize();\nchar* Py_GetVersion() { return \
                  \"3.99.1 (main)\"; }\nint main() {\n  cuInit(), cudaLaunchKernel(\"hang\");\n  \
                  cudaDeviceSynchronize();\n}";
    bench.compile(&[&bench.0.write("main.c", source), "-g", "-rdynamic", "./libcupti.so.13", "-o", "main"]);
    let (ran, report) = bench.run(&["--timeout", "2s"], &["./main"]);
    assert_eq!(
        [&report["findings"][0]["site"]["label"], &report["findings"][0]["site"]["text"]],
        ["main.c:5", "cudaDeviceSynchronize();"],
        "{ran:?}"
    );
    assert!(evidence(&report).contains("the stacks of Python 3.99.1 cannot be read"));
}

#[test]
fn what_is_missing_is_named() {
    let bench = Bench::new();
    let says = |ran: Ran, text: &str| assert!(ran.code == Some(2) && ran.err.contains(text), "{ran:?}");
    says(bench.run(&[], &["true"]).0, "nothing was recorded");
    says(bench.run(&[], &["./no-such-program"]).0, "cannot run ./no-such-program");
    let script = bench.script("cuda.cudaLaunchKernel(b'k')");
    says(
        finish(bench.command(&[], &["python3", &script]).env("MOCK_REFUSES", "1")),
        "CUPTI_ERROR_INSUFFICIENT_PRIVILEGES",
    );
    says(finish(bench.command(&[], &["true"]).env("CUDA_INJECTION64_PATH", "other.so")), "only one such tool");
    // Under another name the stand-in is only a driver, and the CUPTI that is named is no library.
    fs::rename(bench.0.path("libcupti.so.13"), bench.0.path("libdriver.so")).unwrap();
    let program = ["python3", "-c", "import ctypes; ctypes.CDLL('./libdriver.so').cuInit()"];
    says(bench.run(&["--cupti", &script], &program).0, "pip install nvidia-cuda-cupti");
}

#[test]
fn a_stopped_program_gets_sigterm_first_and_nothing_of_it_is_left() {
    let bench = Bench::new();
    let body = "import signal; signal.signal(signal.SIGTERM, lambda *_: (time.sleep(0.3), print('saved'), \
                sys.exit(0)))\nwhile True: cuda.cudaLaunchKernel(b'k'); time.sleep(0.001)";
    let (ran, report) =
        bench.run(&["--timeout", "3s"], &["sh", "-c", "$0 & python3 $1", &endless(&bench.0), &bench.script(body)]);
    assert!(ran.code == Some(0) && ran.err.contains("saved") && report["verdict"]["status"] != "hung", "{ran:?}");
    assert_nothing_left(&bench.0);
}

#[test]
fn a_dump_is_triggered_through_its_pipe_and_then_removed() {
    let bench = Bench::new();
    let dump = bench
        .0
        .write("dump", zstd::decode_all(fs::File::open(crate::dumps::dump("interblock_wait")).unwrap()).unwrap());
    // As the driver does, it holds the pipe open, and writes the dump a piece at a time.
    let driver = r#"pipe=$(echo $CUDA_COREDUMP_PIPE | sed s/%p/$$/) file=$(echo $CUDA_COREDUMP_FILE | sed s/%p/$$/)
        mkfifo $pipe; exec 3<>$pipe; head -c 1 <&3; head -c 999 $0 > $file; sleep 0.3; tail -c +1000 $0 >> $file; sleep 600"#;
    let (ran, report) = bench.run(&["--dump", "--timeout", "2s"], &["sh", "-c", driver, &dump]);
    assert_eq!(
        (ran.code, &report["findings"][0]["title"]),
        (Some(0), &"scan is stuck at spins.cu:12".into()),
        "{ran:?}"
    );
    assert_eq!(fs::read(bench.0.path("run.unstall")).unwrap(), fs::read(dump).unwrap());
    assert!(!bench.run(&[], &["env"]).0.err.contains("COREDUMP"), "a dump is armed only when asked for");
}

#[test]
fn a_gate_does_not_pass_a_run_that_left_no_dump() {
    let bench = Bench::new();
    // It makes its pipe, as the driver does when CUDA starts, and then ends.
    let program = ["sh", "-c", "mkfifo $(echo $CUDA_COREDUMP_PIPE | sed s/%p/$$/)"];
    assert_eq!(bench.run(&["--dump"], &program).0.code, Some(0));
    let (ran, _) = bench.run(&["--dump", "--fail-on", "warning"], &program);
    assert!(ran.code == Some(2) && ran.err.contains("a gate has nothing to judge"), "{ran:?}");
}
