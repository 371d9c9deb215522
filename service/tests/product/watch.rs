//! `unstall watch`, on real processes and the stand-in for CUPTI.

use std::fs;
use std::path::Path;
use std::process::Stdio;

use rayon::prelude::*;
use serde_json::{Value, json};

use crate::support::bench::{Bench, evidence};
use crate::support::server::Server;
use crate::support::*;

/// They end on line 5.
const STEPS: &str = "def steps(count, kernel=b'b'):\n    for _ in range(count):\n        \
                     cuda.cudaLaunchKernel(b'a'); cuda.cudaLaunchKernel(kernel); cuda.cudaDeviceSynchronize(); time.sleep(0.005)";
const SOON: [&str; 2] = ["--hang-after", "3s"];
const KILL: [&str; 4] = ["--hang-after", "3s", "--on-hang", "kill"];

fn watched(flags: &[&str], body: &str) -> (Bench, Ran, Value) {
    let bench = Bench::new();
    let ran = finish(&mut bench.watch(flags, &format!("{STEPS}\n{body}")));
    let status = read_json(bench.0.path("out/status.json"));
    assert_eq!(fs::read_dir(bench.0.path("tmp")).unwrap().count(), 0, "a temporary file is left");
    (bench, ran, status)
}

fn kinds(status: &Value) -> Vec<&str> {
    items(&status["incidents"]).iter().map(|incident| incident["kind"].as_str().unwrap()).collect()
}

fn incident(bench: &Bench) -> Value {
    read_json(bench.0.path("out/incident-1/report.json"))
}

#[test]
fn a_hung_kernel_is_named_sent_and_handed_to_the_hook_before_the_program_is_ended() {
    let data = Folder::new();
    let server = Server::start(&data.path("data"), &[]);
    let flags = [&KILL[..], &["--on-incident", "ls >hooked", "--server", &server.address]].concat();
    let (bench, ran, status) = watched(&flags, "steps(100); steps(1, b'hang_in_scan')");
    assert_eq!((ran.code, kinds(&status), &status["state"]), (Some(75), vec!["hang"], &json!("ended")), "{ran:?}");
    assert_eq!(incident(&bench)["findings"][0]["title"], "one of 2 launches never finished, most likely hang_in_scan");
    assert!(fs::read_to_string(bench.0.path("hooked")).unwrap().contains("recording.unstall\nreport.html"));
    assert_eq!(report(&bench.0.path("out/incident-1/recording.unstall"))["verdict"]["status"], "hung");
    assert!(ran.err.contains("sent it to http"), "{ran:?}");
    assert!(
        fs::read_to_string(bench.0.path("out/metrics.prom"))
            .unwrap()
            .contains("unstall_incidents_total{kind=\"hang\"} 1\n")
    );
}

/// A loop that launches so much would pay for GPU times. It ends on line 9.
const BUSY: &str = "def busy(seconds):\n    end = time.time() + seconds\n    while time.time() < end:\n        \
                    [cuda.cudaLaunchKernel(name) for name in (b'a', b'b', b'c')]; cuda.cudaDeviceSynchronize(); time.sleep(0.0002)";

#[test]
fn gpu_times_are_recorded_only_where_they_are_cheap_or_asked_for() {
    let cases: [(&[&str], &str, &str); 3] = [
        (&[], "busy(12)", "one of 2 launches before the wait at träin.py:11 never finished"),
        (&["--gpu-times", "always"], "busy(1)", "b never finished"),
        (&[], "steps(2400)", "b never finished"),
    ];
    let hang = "cuda.cudaLaunchKernel(b'a'); cuda.hangNow(); cuda.cudaLaunchKernel(b'b'); cuda.cudaDeviceSynchronize()";
    for (flags, steps, title) in cases {
        let (bench, ran, status) = watched(&[&KILL[..], flags].concat(), &format!("{BUSY}\n{steps}\n{hang}"));
        assert_eq!((ran.code, kinds(&status)), (Some(75), vec!["hang"]), "{steps}: {ran:?}");
        let found = incident(&bench);
        assert_eq!(found["findings"][0]["title"], title, "{steps}");
        assert_eq!(found["trace"]["is_untimed"], title.starts_with("one of"), "{steps}");
    }
}

#[test]
fn without_times_a_kernel_keeps_its_line_after_the_ring_has_lost_its_first_launch() {
    let body = format!("{BUSY}\nbusy(8); cuda.hangNow()\nbusy(1)");
    let (bench, ran, _) = watched(&[&KILL[..], &["--max-size", "1MiB"]].concat(), &body);
    let found = incident(&bench);
    assert!(found["lacks"].to_string().contains("the start of the run"), "{found}");
    assert!(evidence(&found).contains("1 launch of c, first launched at träin.py:9"), "{ran:?} {}", evidence(&found));
}

#[test]
fn without_times_launches_that_nobody_waits_for_are_no_hang_and_the_speed_is_not_judged() {
    let (bench, ran, status) = watched(&KILL, &format!("{BUSY}\nbusy(1); cuda.cudaLaunchKernel(b'a'); time.sleep(8)"));
    assert_eq!((ran.code, kinds(&status)), (Some(0), vec![]), "{ran:?}");
    let found = read_json(bench.0.path("out/report.json"));
    assert_eq!((&found["verdict"]["status"], &found["replay"]), (&json!("cannot-tell"), &Value::Null), "{found}");
}

/// Each of three kernels that have never run may take nearly `--hang-after`.
#[test]
fn without_times_new_kernels_are_a_stall_until_each_has_had_its_time() {
    let body =
        "cuda.hangNow(); [cuda.cudaLaunchKernel(name) for name in (b'x', b'y', b'z')]; cuda.cudaDeviceSynchronize()";
    let (_, ran, status) = watched(&KILL, &format!("{BUSY}\nbusy(1); {body}"));
    assert_eq!((ran.code, kinds(&status)), (Some(75), vec!["stall", "hang"]), "{ran:?}");
    let says_hung = |at: usize| status["incidents"][at]["verdict"].as_str().unwrap().contains("hung");
    assert_eq!([0, 1].map(says_hung), [false, true], "{status}");
}

#[test]
fn without_times_a_slowdown_still_has_its_line() {
    let body =
        "def fetch(): time.sleep(0.001)\nbusy(10)\nwhile not os.path.exists('out/incident-1'): busy(1e-5); fetch()";
    let (bench, ran, status) = watched(&[], &format!("{BUSY}\nimport signal; signal.alarm(150)\n{body}"));
    assert_eq!((ran.code, kinds(&status)), (Some(0), vec!["slowdown"]), "{ran:?}");
    let found = incident(&bench);
    assert_eq!(
        (&found["trace"]["is_untimed"], &found["findings"][0]["site"]["label"]),
        (&json!(true), &json!("träin.py:11"))
    );
}

#[test]
fn the_last_steps_before_a_hang_are_counted() {
    let (_, ran, status) = watched(&["--hang-after", "8s", "--on-hang", "kill"], "steps(300); steps(1, b'hang')");
    assert!((295..=300).contains(&int(&status["steps"])), "{status} {ran:?}");
}

#[test]
fn a_hang_on_the_host_is_one_incident_and_the_program_lives_on() {
    let (bench, ran, status) = watched(
        &SOON,
        "steps(100); lock = threading.Lock(); lock.acquire()\nlock.acquire(timeout=9)\nsteps(100); sys.exit(0)",
    );
    assert_eq!((ran.code, kinds(&status)), (Some(0), vec!["hang"]), "{ran:?}");
    let found = incident(&bench);
    assert_eq!(
        (&found["findings"][0]["rule"], &found["threads"][0]["own"][0]),
        (&json!("host-hang"), &json!("träin.py:7 in <module>"))
    );
}

#[test]
fn a_server_a_checkpoint_and_a_sleep_are_no_hangs_and_a_dead_pipe_is_not_killed() {
    let cases: [(&str, &[&str]); 4] = [
        ("import select, socket; select.select([socket.create_server(('127.0.0.1', 0))], [], [], 7)", &[]),
        ("end = time.time() + 7\nwhile time.time() < end: open('saved', 'w').write('x' * 100_000)", &[]),
        ("time.sleep(7)", &[]),
        (
            "source, sink = os.pipe(); threading.Timer(8, os.write, (sink, b'x')).start()\nos.read(source, 1)",
            &["stall"],
        ),
    ];
    let threads = cases.map(|(pause, expected)| {
        std::thread::spawn(move || {
            let (_, ran, status) = watched(&KILL, &format!("steps(100)\n{pause}\nsteps(100)"));
            assert_eq!((ran.code, &kinds(&status)[..]), (Some(0), expected), "{pause}: {ran:?}");
        })
    });
    threads.into_iter().for_each(|thread| thread.join().unwrap());
}

#[test]
fn a_slowdown_is_one_incident_with_its_step_and_its_line() {
    let body = "def fetch(): time.sleep(0.03)\nsteps(1500)\nwhile not os.path.exists('out/incident-1'): steps(1); fetch()\n\
                for _ in range(150): steps(1); fetch()";
    let (bench, ran, status) = watched(&[], &format!("import signal; signal.alarm(150)\n{body}"));
    assert_eq!((ran.code, kinds(&status)), (Some(0), vec!["slowdown"]), "{ran:?}");
    let finding = &incident(&bench)["findings"][0];
    assert_eq!((&finding["rule"], &finding["site"]["label"]), (&json!("slowdown"), &json!("träin.py:7")));
    let step: i64 = finding["title"].as_str().unwrap().split(' ').nth(2).unwrap().replace(',', "").parse().unwrap();
    assert!((step - 1500).abs() < 30 && status["step_seconds"].as_f64() > Some(0.03), "{finding}");
    assert_eq!(report(&bench.0.path("out/incident-1/recording.unstall"))["findings"][0]["rule"], "slowdown");
}

#[test]
fn crashes_keep_their_status_and_the_first_and_the_latest_incidents_stay() {
    let bench = Bench::new();
    for _ in 0..4 {
        let ran = finish(
            &mut bench
                .watch(&["--max-incidents", "2"], &format!("{STEPS}\nsteps(20); steps(1, b'crash'); sys.exit(3)")),
        );
        assert_eq!(ran.code, Some(3), "{ran:?}");
    }
    let kept = (1..=4).filter(|number| Path::new(&bench.0.path(&format!("out/incident-{number}"))).exists());
    assert_eq!((kept.collect::<Vec<_>>(), &incident(&bench)["verdict"]["status"]), (vec![1, 4], &json!("failed")));
}

#[test]
fn the_program_outlives_its_watcher_a_lost_folder_and_a_refusing_cupti() {
    let bodies = [
        ("os.kill(os.getppid(), 9); steps(300)", ""),
        ("import shutil; shutil.rmtree('out'); open('out', 'w'); steps(600)", ""),
        ("steps(100)", "MOCK_REFUSES"),
        (
            "import signal; signal.signal(signal.SIGHUP, lambda *_: 0); os.kill(os.getppid(), signal.SIGHUP); steps(100)",
            "",
        ),
    ];
    bodies.par_iter().for_each(|(body, setting)| {
        let bench = Bench::new();
        let mut command = bench.watch(&[], &format!("{STEPS}\nsteps(50); {body}; print('done')"));
        let ran = finish(command.envs((!setting.is_empty()).then_some((setting, "1"))));
        assert!(ran.out == "done\n" && (ran.code == Some(0) || body.contains("getppid(), 9")), "{body}: {ran:?}");
    });
}

/// Two ranks really run. The one that waits is copied to make up the job.
#[test]
fn merge_names_the_one_absent_rank_of_a_thousand_and_its_line() {
    let bench = Bench::new();
    let body = "steps(50, b'ncclDevKernel_AllReduce')\nif os.environ['RANK'] == '617': time.sleep(600)\nsteps(1, b'ncclDevKernel_AllReduce_hang')";
    let ranks = [0, 617].map(|rank| {
        let mut command = bench.watch(&SOON, &format!("import signal; signal.alarm(60)\n{STEPS}\n{body}"));
        command
            .envs([("RANK", rank.to_string()), ("WORLD_SIZE", "1000".to_owned())])
            .stderr(Stdio::null())
            .spawn()
            .unwrap()
    });
    let file = |rank: u32, name: &str| bench.0.path(&format!("out/rank-{rank}/{name}"));
    let is_examined = |rank| {
        fs::read_to_string(file(rank, "status.json"))
            .is_ok_and(|text| text.contains("\"idle\"") || text.contains("\"hung\""))
    };
    eventually("both ranks have reported", || is_examined(0) && is_examined(617));
    let [mut found, mut ledgers] = ["report.json", "collectives.json"].map(|name| read_json(file(0, name)));
    let absent = ["report.json", "collectives.json"].map(|name| (name, fs::read(file(617, name)).unwrap()));
    for mut rank in ranks {
        std::process::Command::new("kill").arg(rank.id().to_string()).status().unwrap();
        rank.wait().unwrap();
    }
    for rank in 0..1000 {
        (found["trace"]["rank"], ledgers["processes"][0]["rank"]) = (json!(rank), json!(rank));
        bench.0.write(&format!("job/rank-{rank}/report.json"), found.to_string());
        bench.0.write(&format!("job/rank-{rank}/collectives.json"), ledgers.to_string());
    }
    absent.iter().for_each(|(name, content)| _ = bench.0.write(&format!("job/rank-617/{name}"), content));
    let text = ok(&["merge", &bench.0.path("job")]);
    for words in [
        "Look at rank 617, which never entered",
        "999 stand at träin.py:6 in steps",
        "1 stands at träin.py:8 in <module> (rank 617)",
    ] {
        assert!(text.contains(words), "{words}: {text}");
    }
    assert!(ok(&["merge", &bench.0.path("out")]).contains("rank 617"));
}
