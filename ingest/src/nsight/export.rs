//! Runs `nsys export` on a report.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::{Cause, Converter};

/// What every version takes.
const EXPORT: [&str; 3] = ["export", "--type", "sqlite"];

/// Whether the help of one of nsys's commands lists a flag. A wrapper that gives no help counts as a new version.
pub fn takes(nsys: &Path, command: &str, flag: &str) -> bool {
    let help = Command::new(nsys).args([command, "--help"]).stdin(Stdio::null()).output();
    help.is_ok_and(|help| help.stdout.is_empty() || String::from_utf8_lossy(&help.stdout).contains(flag))
}

/// Whether a file that begins like this must be exported first.
pub fn is_nsys_report(head: &[u8]) -> bool {
    head.starts_with(b"NVIDIA Tegra Profiler Report")
}

/// The nsys to run, if there is one.
pub fn find(converter: &Converter) -> Option<PathBuf> {
    match converter {
        Converter::OnPath => which::which("nsys").ok(),
        Converter::Given(path) => Some(path.clone()),
        Converter::Never => None,
    }
}

/// The shell command with which a user exports `report`. nsys reads no packed file.
pub fn command_for(report: &Path) -> String {
    let quoted = |path: &Path| {
        let name = path.to_string_lossy();
        shlex::try_quote(&format!("{}{name}", if name.starts_with('-') { "./" } else { "" }))
            .unwrap_or_default()
            .into_owned()
    };
    let export = |report: &Path| format!("nsys {} {}", EXPORT.join(" "), quoted(report));
    match report.extension().and_then(|ending| ending.to_str()) {
        Some("gz") => format!("gunzip -k {} && {}", quoted(report), export(&report.with_extension(""))),
        Some("zst" | "zstd") => format!("unzstd {} && {}", quoted(report), export(&report.with_extension(""))),
        _ => export(report),
    }
}

/// Exports `report` to `target`.
pub fn export(nsys: &Path, report: &Path, target: &Path) -> Result<(), Cause> {
    let output = Command::new(nsys)
        .args(EXPORT)
        // From 2025 on, Python stacks are exported only with this flag. Earlier versions reject it.
        .args(takes(nsys, "export", "--include-json").then_some("--include-json=true"))
        .args(["--force-overwrite=true", "--output"])
        .args([target, report])
        .stdin(Stdio::null())
        .output()
        .map_err(|error| Cause::ExportFailed(format!("{}: {error}", nsys.display())))?;
    if output.status.success() && target.metadata().is_ok_and(|file| file.len() > 0) {
        return Ok(());
    }
    let said = String::from_utf8_lossy(if output.stderr.is_empty() { &output.stdout } else { &output.stderr });
    let words: Vec<&str> = said.split_whitespace().collect();
    Err(Cause::ExportFailed(words[words.len().saturating_sub(40)..].join(" ")))
}
