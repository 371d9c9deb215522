//! Runs `nsys export` on a report.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::{Cause, Converter};

/// Python stacks are exported only with `--include-json`.
const EXPORT: [&str; 4] = ["export", "--type", "sqlite", "--include-json=true"];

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

/// The shell command with which a user exports `report`.
pub fn command_for(report: &Path) -> String {
    let name = report.to_string_lossy();
    format!("nsys {} {}", EXPORT.join(" "), shlex::try_quote(&name).unwrap_or_default())
}

/// Exports `report` to `target`.
pub fn export(nsys: &Path, report: &Path, target: &Path) -> Result<(), Cause> {
    let output = Command::new(nsys)
        .args(EXPORT)
        .args(["--force-overwrite=true", "--output"])
        .args([target, report])
        .stdin(Stdio::null())
        .output()
        .map_err(|error| Cause::ExportFailed(format!("{}: {error}", nsys.display())))?;
    if output.status.success() && target.exists() {
        return Ok(());
    }
    let said = String::from_utf8_lossy(if output.stderr.is_empty() { &output.stdout } else { &output.stderr });
    let words: Vec<&str> = said.split_whitespace().collect();
    Err(Cause::ExportFailed(words[words.len().saturating_sub(40)..].join(" ")))
}
