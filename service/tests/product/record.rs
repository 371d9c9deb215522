//! `unstall record`, with a stand-in for nsys.

use std::fs;
use std::process::{Command, Stdio};

use crate::server::is_alive;
use crate::support::*;

/// Runs the program, and logs whether it was alive when the capture was stopped. With the file `blocks`, stopping
/// lasts until the program has gone. A stopping nsys must survive the program's death, so it does not fork. Like the
/// 2023 version, it rejects the newer flags.
fn nsys(folder: &Folder) -> String {
    let (here, export) = (folder.path(""), folder.write("export", unpacked("stall_in_loop")));
    let body = format!(
        r#"cd {here}
        case "$*" in
        "$1 --help") echo --output ;;
        *--include-json* | *--python-backtrace*) exit 1 ;;
        profile*)
            echo "$@" > flags; until [ "$1" = --output ]; do shift; done; out=$2; shift 2
            case $(cat flags) in
            *--duration*) "$@" & echo > $out.nsys-rep ;;
            *repeat*) "$@"; echo 1 > $out.1.nsys-rep; echo 2 > $out.2.nsys-rep ;;
            *) "$@"; status=$?; echo > $out.nsys-rep; exit $status ;;
            esac ;;
        stop*) kill -0 $(cat program) && echo alive > stopped; while [ -e blocks ] && kill -0 $(cat program) 2>&-; do sleep 0.1; done ;;
        export*) cp {export} "$6"; [ ! -e fails ] ;;
        esac"#
    );
    folder.script("bin/nsys", &body)
}

fn record(folder: &Folder, args: &[&str]) -> Ran {
    run(&[&["record", "--nsys", &nsys(folder), "--trace", &folder.path("kept/run.sqlite")], args].concat())
}

fn kept(folder: &Folder) -> Vec<String> {
    files_in(folder.path("kept")).iter().map(|path| path.file_name().unwrap().display().to_string()).collect()
}

pub fn endless(folder: &Folder) -> String {
    folder.script(
        "endless",
        &format!("cd {}; setsid sleep 600 & echo $! > daemon; echo $$ > program; exec sleep 600", folder.path("")),
    )
}

pub fn assert_nothing_left(folder: &Folder) {
    assert!(["program", "daemon"].iter().all(|name| !is_alive(&fs::read_to_string(folder.path(name)).unwrap())));
}

#[test]
fn arguments_pass_untouched_and_json_stays_clean() {
    let folder = Folder::new();
    let ran = run(&[
        "record",
        "--nsys",
        &nsys(&folder),
        "--out",
        &folder.path("out"),
        "--format",
        "json",
        "--",
        "printf",
        "[%s]",
        "a b",
        "",
        "$HOME",
        "--help",
    ]);
    assert!(ran.err.contains("[a b][][$HOME][--help]"), "{ran:?}");
    assert_eq!(alarms(&serde_json::from_str(&ran.out).unwrap()), ["hung-kernel"]);
    assert!(finish(unstall(&["record", "--", "true"]).env("PATH", "")).err.contains("developer.nvidia.com"));
}

#[test]
fn a_timeout_stops_the_capture_first_even_if_nsys_blocks() {
    let folder = Folder::new();
    folder.write("blocks", "");
    let ran = run(&[
        "record",
        "--nsys",
        &nsys(&folder),
        "--out",
        &folder.path("out"),
        "--timeout",
        "2s",
        "--",
        &endless(&folder),
    ]);
    assert!(
        ran.err.contains("nsys is blocked")
            && ran.out.contains("hung-kernel")
            && fs::exists(folder.path("stopped")).unwrap(),
        "{ran:?}"
    );
    assert_nothing_left(&folder);
}

#[test]
fn ctrl_c_takes_the_same_way_out() {
    let folder = Folder::new();
    let mut command =
        unstall(&["record", "--nsys", &nsys(&folder), "--out", &folder.path("out"), "--", &endless(&folder)]);
    let child = std::os::unix::process::CommandExt::process_group(&mut command, 0)
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    eventually("the program starts", || fs::exists(folder.path("program")).unwrap());
    Command::new("kill").args(["-INT", "--", &format!("-{}", child.id())]).status().unwrap();
    assert!(
        child.wait_with_output().unwrap().status.code() == Some(130) && fs::exists(folder.path("stopped")).unwrap()
    );
    assert_nothing_left(&folder);
}

#[test]
fn a_program_outlives_its_capture_and_its_failure_is_passed_on() {
    for flags in [&["--nsys-flag=--duration=1"][..], &[]] {
        let folder = Folder::new();
        let ran = record(&folder, &[flags, &["--", "sh", "-c", "sleep 1; touch checkpoint; exit 3"]].concat());
        assert!(ran.code == Some(3) && fs::exists(folder.path("checkpoint")).unwrap(), "{ran:?}");
    }
}

#[test]
fn a_timeout_sends_sigterm_first_during_the_capture_and_after_it() {
    for flags in [&["--nsys-flag=--duration=1"][..], &[]] {
        let (folder, program) = (Folder::new(), "trap 'touch checkpoint; exit' TERM; while :; do sleep 1; done");
        let ran = record(&folder, &[flags, &["--timeout", "2s", "--", "sh", "-c", program]].concat());
        assert!(fs::exists(folder.path("checkpoint")).unwrap(), "{ran:?}");
    }
}

#[test]
fn no_recording_is_deleted_or_replaced() {
    let folder = Folder::new();
    let ran = record(&folder, &["--nsys-flag=--capture-range-end=repeat", "--", "true"]);
    assert!(ran.err.contains("2 traces analysed"), "{ran:?}");
    assert_eq!(kept(&folder), ["run.1.nsys-rep", "run.1.sqlite", "run.2.nsys-rep", "run.2.sqlite"]);

    let folder = Folder::new();
    let (earlier, _) = (folder.write("kept/run.nsys-rep", "mine"), folder.write("fails", ""));
    assert!(record(&folder, &["--", "true"]).err.contains("run-2.nsys-rep: nsys could not export"));
    assert!(kept(&folder) == ["run-2.nsys-rep", "run.nsys-rep"] && fs::read(&earlier).unwrap() == b"mine");
    refused(&["record", "--nsys", &nsys(&folder), "--trace", &earlier, "--", "true"], "names the export");
}

#[test]
fn a_users_flag_replaces_ours_and_only_known_flags_are_passed() {
    let folder = Folder::new();
    let ran = record(&folder, &["--stacks", "--nsys-flag=-tcuda,osrt", "--", "true", "train.py"]);
    let flags = fs::read_to_string(folder.path("flags")).unwrap();
    assert!(flags.contains("-tcuda,osrt") && !flags.contains("--trace"), "{flags}");
    assert!(ran.code == Some(1) && ran.err.contains("cannot take Python stacks"), "{ran:?}");
}
