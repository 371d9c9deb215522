//! `unstall record`, with a stand-in for nsys.

use std::fs;
use std::process::{Command, Stdio};

use crate::server::is_alive;
use crate::support::*;

/// Runs the program, and logs whether it was alive when the capture was stopped. With the file `blocks`, stopping
/// lasts until the program has gone. A stopping nsys must survive the program's death, so it does not fork.
fn nsys(folder: &Folder) -> String {
    let (here, export) = (folder.path(""), folder.write("export", unpacked("stall_in_loop")));
    let body = format!(
        r#"cd {here}
        case $1 in
        profile) until [ "$1" = --output ]; do shift; done; report=$2.nsys-rep; shift 2; "$@"; echo > "$report" ;;
        stop) kill -0 $(cat program) && echo alive > stopped; while [ -e blocks ] && kill -0 $(cat program) 2>&-; do sleep 0.1; done ;;
        export) cp {export} "$7" ;;
        esac"#
    );
    folder.script("bin/nsys", &body)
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
    assert!(child.wait_with_output().unwrap().status.success() && fs::exists(folder.path("stopped")).unwrap());
    assert_nothing_left(&folder);
}
