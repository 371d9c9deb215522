//! A program under `unstall run` has its terminal, its signals and its time, and is still recorded.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use crate::server::is_alive;
use crate::support::bench::Bench;
use crate::support::*;

const WORKS: &str = "def work():\n    cuda.cudaLaunchKernel(b'k'); cuda.cudaDeviceSynchronize()\n    open('ready0', 'w').write(str(os.getpid()))\n    while True: cuda.cudaLaunchKernel(b'k'); time.sleep(0.002)";

fn on_terminal(bench: &Bench, presses: &str, body: &str) -> Ran {
    let mut command = Command::new("python3");
    command.arg(root().join("service/tests/mock/terminal.py")).args([presses, env!("CARGO_BIN_EXE_unstall")]);
    finish(
        command
            .args(["run", "--trace", "run.unstall", "--", "python3", &bench.script(body)])
            .current_dir(bench.0.path("")),
    )
}

/// In a process group of its own, once it is at work.
fn started(bench: &Bench, body: &str) -> Child {
    let mut command = bench.command(&[], &["python3", &bench.script(body)]);
    let child = command.process_group(0).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    eventually("it works", || fs::read(bench.0.path("ready0")).is_ok_and(|pid| !pid.is_empty()));
    child
}

fn kill(signal: &str, target: &str) {
    assert!(Command::new("kill").args([signal, "--", target]).status().unwrap().success());
}

#[test]
fn it_reads_from_its_terminal() {
    let bench = Bench::new();
    let body = "cuda.cudaLaunchKernel(b'k'); open('ready0', 'w'); open('ready1', 'w'); print('got', os.isatty(0), \
                open('/dev/tty').readline())";
    assert!(on_terminal(&bench, "y\n", body).out.contains("got True y"));
}

#[test]
fn ctrl_c_reaches_it_once_and_it_saves_for_as_long_as_it_likes() {
    let bench = Bench::new();
    let body = format!("{WORKS}\ntry: work()\nexcept KeyboardInterrupt: time.sleep(11); print('saved')");
    let ran = on_terminal(&bench, "\x03", &body);
    assert!(
        ran.code == Some(130) && ran.out.split_once("saved").is_some_and(|(_, rest)| rest.contains("GPU busy")),
        "{ran:?}"
    );
}

#[test]
fn ctrl_c_explains_a_hang_whether_or_not_the_program_dies_of_it() {
    for (prelude, is_stuck) in [("import signal; signal.signal(signal.SIGINT, signal.SIG_DFL)", false), ("", true)] {
        let body = format!(
            "{prelude}\nfor kernel in [b'good', b'hang', b'next']: cuda.cudaLaunchKernel(kernel)\nthreading.Timer(1, \
             open, ('ready0', 'w')).start(); cuda.cudaDeviceSynchronize()"
        );
        let ran = on_terminal(&Bench::new(), "\x03\x03", &body);
        assert!(ran.code == Some(130) && ran.out.contains("hang never finished"), "{ran:?}");
        assert_eq!(ran.out.contains("Another Ctrl-C kills it"), is_stuck);
    }
}

#[test]
fn a_signal_reaches_it_once_whether_it_is_sent_to_unstall_or_to_the_group() {
    let bench = Bench::new();
    let body = format!(
        "import signal\nnote = lambda number, _: (open('got', 'a').write(f'{{number}} '), number == 15 and \
         sys.exit(0))\nfor number in (10, 12, 15): signal.signal(number, note)\n{WORKS}\nwork()"
    );
    let mut child = started(&bench, &body);
    let (own, group) = (child.id().to_string(), format!("-{}", child.id()));
    for (count, (signal, target)) in
        [("-USR1", &own), ("-USR2", &group), ("-USR1", &own), ("-TERM", &own)].iter().enumerate()
    {
        kill(signal, target);
        eventually(signal, || fs::read(bench.0.path("got")).is_ok_and(|got| got.len() > 3 * count));
        std::thread::sleep(std::time::Duration::from_millis(300));
    }
    assert_eq!(child.wait().unwrap().code(), Some(143));
    assert_eq!(fs::read_to_string(bench.0.path("got")).unwrap(), "10 12 10 15 ");
    assert!(bench.count("work") > 0);
}

#[test]
fn killing_the_group_kills_it_and_keeps_the_recording() {
    let bench = Bench::new();
    let mut child = started(&bench, &format!("{WORKS}\nwork()"));
    kill("-KILL", &format!("-{}", child.id()));
    child.wait().unwrap();
    eventually("the program ends", || !is_alive(&fs::read_to_string(bench.0.path("ready0")).unwrap()));
    eventually("the logs are packed", || fs::read_dir(bench.0.path("tmp")).unwrap().count() == 0);
    assert!(bench.count("calls") >= 2);
}

#[test]
fn an_orphan_is_reaped_while_it_runs() {
    let program = "(true & echo $! > orphan); while kill -0 $(cat orphan) 2>&-; do sleep 0.05; done; exit 7";
    assert_eq!(Bench::new().run(&["--timeout", "60s"], &["sh", "-c", program]).0.code, Some(7));
}
