//! The manual's generated parts are current. `UPDATE_DOCS=1` rewrites them.

use std::fs;
use std::sync::Mutex;

use crate::support::*;

/// Several tests rewrite parts of one page.
static PAGES: Mutex<()> = Mutex::new(());

#[track_caller]
pub fn check_file(path: &str, wanted: &str) {
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(root().join(path), wanted).unwrap();
    }
    assert!(
        fs::read_to_string(root().join(path)).unwrap() == wanted,
        "{path} is stale; run the tests with UPDATE_DOCS=1"
    );
}

/// Checks what lies between two comments with this name.
#[track_caller]
pub fn check_section(path: &str, name: &str, wanted: &str) {
    let _alone = PAGES.lock();
    let (text, mark) = (fs::read_to_string(root().join(path)).unwrap(), format!("<!-- {name} -->\n"));
    let [before, _, after] = text.split(&mark).collect::<Vec<_>>()[..] else {
        panic!("{path} lacks the section {name}")
    };
    check_file(path, &format!("{before}{mark}\n{wanted}\n{mark}{after}"));
}

#[test]
fn the_rule_pages_and_the_schema_are_current() {
    check_file("docs/rules.md", &ok(&["explain", "--markdown"]));
    check_file("docs/report.schema.json", &ok(&["schema"]));
}

fn pages() -> Vec<String> {
    let manual =
        files_in(root().join("docs")).into_iter().filter(|path| path.extension().is_some_and(|end| end == "md"));
    let manual = manual.map(|path| format!("docs/{}", path.file_name().unwrap().display()));
    manual.chain(["README.md", "CONTRIBUTING.md", "CHANGELOG.md"].map(str::to_owned)).collect()
}

/// Every `console` block is one command and its output.
#[test]
fn the_commands_in_the_manual_print_what_it_shows() {
    for path in pages() {
        let _alone = PAGES.lock();
        let text = fs::read_to_string(root().join(&path)).unwrap();
        assert_eq!(text.matches("```console").count(), text.matches("```console\n$ unstall ").count(), "{path}");
        let mut parts = text.split("```console\n$ unstall ");
        let mut wanted = parts.next().unwrap().to_owned();
        for part in parts {
            let (command, rest) = (part.lines().next().unwrap(), part.split_once("```").unwrap().1);
            let ran = finish(unstall(&[]).args(shlex::split(command).unwrap()).env("COLUMNS", "110"));
            assert_eq!(ran.code, Some(0), "{command}: {}", ran.err);
            wanted += &format!("```console\n$ unstall {command}\n{}```{rest}", ran.out);
        }
        check_file(&path, &wanted);
    }
}
