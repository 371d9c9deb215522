//! Files that appear whole or not at all, and the three files of a report.

use std::fs;
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result};
use tempfile::NamedTempFile;
use unstall_analysis::Report;
use unstall_analysis::job::Ledgers;
use unstall_analysis::views::explorer::Explorer;

use crate::render;

pub const REPORT_JSON: &str = "report.json";
pub const REPORT_HTML: &str = "report.html";
pub const REPORT_PNG: &str = "report.png";
/// What a job's merge needs of a trace. Batches and the service keep it beside the report.
pub const LEDGERS: &str = "collectives.json";
/// What the name of a file begins with while it is being written.
pub const PARTIAL: &str = ".unstall-partial-";

/// A file in the target's folder, which is deleted unless it is persisted.
pub fn partial(target: &Path) -> std::io::Result<NamedTempFile> {
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
    builder
        .prefix(PARTIAL)
        .tempfile_in(target.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new(".")))
}

pub fn write_with(path: &Path, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let failure = || format!("could not write {}", path.display());
    let mut writer = BufWriter::new(partial(path).with_context(failure)?);
    fill(&mut writer)?;
    writer.flush().with_context(failure)?;
    writer.into_parts().0.persist(path).map_err(|error| error.error).with_context(failure)?;
    Ok(())
}

pub fn write(path: &Path, content: &[u8]) -> Result<()> {
    write_with(path, |file| file.write_all(content).with_context(|| format!("could not write {}", path.display())))
}

pub fn create_folder(folder: &Path) -> Result<()> {
    fs::create_dir_all(folder).with_context(|| format!("could not create the folder {}", folder.display()))
}

/// The JSON comes last, so where it exists the others do too.
pub fn write_report(folder: &Path, report: &Report, explorer: &Explorer) -> Result<()> {
    create_folder(folder)?;
    let (html, png) = rayon::join(|| render::html::report(report, explorer), || render::png::sheet(report));
    write(&folder.join(REPORT_HTML), html?.as_bytes())?;
    write(&folder.join(REPORT_PNG), &png?)?;
    write(&folder.join(REPORT_JSON), render::json(report)?.as_bytes())
}

pub fn write_ledgers(folder: &Path, ledgers: &Ledgers) -> Result<()> {
    write_with(&folder.join(LEDGERS), |file| Ok(serde_json::to_writer(file, ledgers).map_err(std::io::Error::from)?))
}
