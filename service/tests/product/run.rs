//! `unstall run`, with the real recorder in real processes, and a stand-in for the driver and CUPTI.

use std::fs;
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::record::{assert_nothing_left, endless};
use crate::support::bench::{Bench, evidence};
use crate::support::*;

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
    assert_eq!([bench.count("calls"), bench.count("work")], [1001, 500]);
}

#[test]
fn a_signal_saves_the_times_that_a_blocked_cupti_holds() {
    let bench = Bench::new();
    let body = format!(
        "{HANGS}\ncuda.cudaLaunchKernel(b'hang'); cuda.cudaLaunchKernel(b'next'); open('ready', 'w'); \
         time.sleep(1)\ncuda.cudaMemcpy()"
    );
    let mut command = bench.command(&[], &["python3", &bench.script(&body)]);
    let child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    eventually("it hangs", || fs::exists(bench.0.path("ready")).unwrap());
    std::thread::sleep(std::time::Duration::from_secs(3));
    Command::new("kill").args(["-TERM", &child.id().to_string()]).status().unwrap();
    let output = child.wait_with_output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(
        (output.status.code(), alarms(&report), int(&report["totals"]["kernels"])),
        (Some(143), vec!["hung-kernel"], 500)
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
fn a_full_disk_or_the_size_limit_costs_only_the_oldest_records() {
    let bench = Bench::new();
    let body = "for _ in range(20000): cuda.cudaLaunchKernel(b'k')\ncuda.cudaLaunchKernel(b'last'); print('done')";
    let limited = format!(
        "import resource, signal; signal.signal(signal.SIGXFSZ, signal.SIG_DFL); \
         resource.setrlimit(resource.RLIMIT_FSIZE, (300000, 300000))\n{body}"
    );
    for (ran, report) in [bench.python(&[], &limited), bench.python(&["--max-size", "300kB"], body)] {
        assert!(
            ran.code == Some(0)
                && ran.err.contains("done")
                && report["lacks"].to_string().contains("the start of the run"),
            "{ran:?}"
        );
        assert!(
            (500..5000).contains(&int(&report["totals"]["kernels"]))
                && report["tables"].to_string().contains("\"last\""),
            "{ran:?}"
        );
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
        ["main.c:4", "cuInit(), cudaLaunchKernel(\"hang\");"],
        "{ran:?}"
    );
    assert!(evidence(&report).contains("called from main.c:5"));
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
    says(finish(bench.command(&[], &["python3", &script]).env("MOCK_VERSION", "140000")), "CUPTI has version 140000");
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
        (Some(124), &"scan is stuck at spins.cu:12".into()),
        "{ran:?}"
    );
    assert_eq!(fs::read(bench.0.path("run.unstall")).unwrap(), fs::read(dump).unwrap());
    assert!(bench.run(&[], &["env"]).0.err.contains("did not write it as this kind of file"));
    fs::remove_file(bench.0.path("run.unstall")).unwrap();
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

#[test]
fn each_kind_of_record_keeps_its_fields_and_its_call() {
    let bench = Bench::new();
    let body = "cuda.cuInit(); cuda.nvtxRangePushPayload(b'forward'); cuda.cudaLaunchKernel(b'k'); cuda.cudaMemcpy(); \
                cuda.cudaMemcpyPeer(); cuda.nvtxRangePop()";
    let (ran, report) = bench.python(&[], body);
    assert!(ran.code == Some(0) && alarms(&report).is_empty(), "a second start of CUDA is no loss: {ran:?}");
    let sql = "SELECT calls.name AS call, work.name AS work, bytes + blocks * threads AS size FROM work JOIN calls ON \
               call_id = calls.id WHERE work.duration_ns = 1000 AND stream = 7 ORDER BY work.id";
    assert_eq!(
        ok(&["query", &bench.0.path("run.unstall"), sql, "--format", "csv"]),
        "call,work,size\ncudaLaunchKernel,k,96\ncudaMemcpy,copy to host,4096\ncudaMemcpyPeer,copy to peer,8192\n"
    );
    assert_eq!(bench.count("ranges WHERE name = 'forward'"), 1);
}

#[test]
fn a_wait_that_holds_the_stream_is_blamed_and_a_write_is_not() {
    for (call, title) in [
        ("cuStreamBatchMemOp(1)", "stands at a wait for a value"),
        ("cuWaitExternalSemaphoresAsync()", "stands at a wait for a semaphore"),
        ("cuStreamBatchMemOp(2)", "hang never finished"),
    ] {
        let (ran, report) = Bench::new().python(&["--timeout", "3s"], &format!("{HANGS}\ncuda.{call}; step(b'hang')"));
        assert!(ran.code == Some(124) && report["verdict"]["text"].as_str().unwrap().contains(title), "{ran:?}");
    }
}

#[test]
fn a_crash_lists_the_launches_since_the_last_good_sync_with_their_lines() {
    let bench = Bench::new();
    let source = "void cuInit(), cudaLaunchKernel(char*); int cudaDeviceSynchronize();\nint main() {\n  cuInit(), cudaLaunchKernel(\"before\");\n  for (int step = 0; step < 2; step++) {\n    cudaDeviceSynchronize();\n    cudaLaunchKernel(step ? \"crash\" : \"other\");\n    cudaLaunchKernel(\"after\");\n  }\n  cudaDeviceSynchronize();\n}";
    bench.compile(&[&bench.0.write("main.c", source), "-g", "./libcupti.so.13", "-o", "main"]);
    let (ran, report) = bench.run(&[], &["./main"]);
    let listed = &items(&report["findings"][0]["evidence"])[1..];
    assert!(ran.code == Some(1) && listed[0].as_str().unwrap().contains("among the 2 launches"), "{ran:?}");
    assert_eq!(listed[1..], ["main.c:6: crash", "main.c:7: after"]);
}

#[test]
fn a_run_that_is_ended_in_a_silence_passes_nothing() {
    let asleep = format!("{HANGS}\ntime.sleep(60)");
    for (flags, status) in [
        (&["--timeout", "3s"][..], 124),
        (&["--timeout", "3s", "--fail-on", "error", "--ignore", "incomplete-capture"], 2),
    ] {
        let (ran, report) = Bench::new().python(flags, &asleep);
        assert_eq!((ran.code, &report["verdict"]["status"]), (Some(status), &"cannot-tell".into()), "{ran:?}");
        assert!(report["verdict"]["text"].as_str().unwrap().contains("sleeps at träin.py:7"), "{ran:?}");
    }
}

#[test]
fn a_kernel_that_hangs_after_the_size_limit_is_named() {
    let (ran, report) =
        Bench::new().python(&["--timeout", "3s", "--max-size", "64KiB"], &format!("{HANGS}\nstep(b'hang')"));
    assert_eq!((ran.code, &report["findings"][0]["title"]), (Some(124), &"hang never finished".into()), "{ran:?}");
}

#[test]
fn a_profiler_that_the_program_starts_is_pointed_out_while_it_runs() {
    let bench = Bench::new();
    bench.0.write(
        "torch/autograd/profiler.py",
        "class profile:\n  def _prepare_trace(cuda): cuda.cudaRuntimeGetVersion()",
    );
    let body = "import torch.autograd.profiler as p; p.profile._prepare_trace(cuda); \
                cuda.cudaLaunchKernel(b'k')\nwhile 'torch.profiler' not in open('said').read(): time.sleep(0.02)";
    let mut command = bench.command(&["--timeout", "60s"], &["python3", &bench.script(body)]);
    let ran = finish(command.stderr(fs::File::create(bench.0.path("said")).unwrap()));
    assert!(ran.code == Some(0) && ran.out.contains("the program started torch.profiler"), "{ran:?}");
}

#[test]
fn the_cupti_of_the_programs_python_comes_before_the_toolkits() {
    let bench = Bench::new();
    finish(Command::new("python3").args(["-m", "venv", "--without-pip", &bench.0.path("env")]));
    let packages = finish(
        Command::new(bench.0.path("env/bin/python")).args(["-c", "import site; print(site.getsitepackages()[0])"]),
    );
    let library = fs::read(bench.0.path("libcupti.so.13")).unwrap();
    bench.0.write(&format!("{}/nvidia/cuda_cupti/lib/libcupti.so.12", packages.out.trim()), &library);
    bench.0.write("toolkit/lib64/libcupti.so.12", &library);
    let program = "import ctypes, os; ctypes.CDLL(os.environ['CUDA_INJECTION64_PATH']).InitializeInjection(); \
                   print(open('/proc/self/maps').read())";
    let ran = finish(bench.command(&[], &["env/bin/python", "-c", program]).env("CUDA_HOME", bench.0.path("toolkit")));
    assert!(ran.err.contains("cuda_cupti/lib/libcupti") && !ran.err.contains("toolkit/lib64"), "{ran:?}");
}

#[test]
fn nothing_is_replaced_left_stale_or_leaked() {
    let bench = Bench::new();
    let export = bench.0.write("run.unstall", unpacked("free_in_loop"));
    assert!(bench.run(&[], &["true"]).0.err.contains("did not write it as this kind of file"));
    assert_eq!(fs::read(&export).unwrap(), unpacked("free_in_loop"));
    fs::remove_file(export).unwrap();

    let body = "assert os.stat(os.environ['UNSTALL_RECORDER_FOLDER']).st_mode & 0o77 == \
                0\ncuda.cudaLaunchKernel(b'crash'); cuda.cudaDeviceSynchronize(); '/home/ada/data'";
    let script = bench.0.write("home/ada/train.py", fs::read(bench.script(body)).unwrap());
    let (_, report) = bench.run(&["--out", "out"], &["sh", "-c", &format!("python3 {script} && TOKEN=secret.py")]);
    assert_eq!([&report["trace"]["name"], &report["findings"][0]["site"]["source"]], ["sh", "train.py:4"]);
    let written = files_in(bench.0.path("out"));
    let has = |word: &str| written.iter().any(|path| String::from_utf8_lossy(&fs::read(path).unwrap()).contains(word));
    assert!(written.len() == 3 && has("~/data") && !has("/ada") && !has("secret"));
    bench.run(&["--out", "out"], &["false"]);
    assert_eq!(files_in(bench.0.path("out")).len(), 0);
}
