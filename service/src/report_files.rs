//! The files in a report's folder.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use unstall_analysis::Report;
use unstall_analysis::job::Ledgers;
use unstall_analysis::views::explorer::Explorer;

use crate::files::{self, Mark, Partial};
use crate::render;

pub const REPORT_JSON: &str = "report.json";
pub const REPORT_HTML: &str = "report.html";
pub const REPORT_PNG: &str = "report.png";
/// What a job's merge needs of a trace. Batches and the service keep it beside the report.
pub const LEDGERS: &str = "collectives.json";
/// In a batch: what the report was made from, or why there is none.
pub const STAMP: &str = ".stamp";
pub const FAILURE: &str = ".failure";

/// The picture is told by its width.
pub const MARKS: [(&str, Mark); 4] = [
    (REPORT_JSON, b"\"unstall_version\""),
    (REPORT_HTML, files::PAGE),
    (REPORT_PNG, b"IHDR\0\0\x06\x18"),
    (LEDGERS, files::VERSIONED),
];

/// Creates the folder, and checks that a report would replace nothing else. In a batch's own, even a damaged file is ours.
pub fn claim(folder: &Path, with_ledgers: bool) -> Result<()> {
    files::create_folder(folder)?;
    let mut marks = MARKS.iter().take(3 + usize::from(with_ledgers)).filter(|_| !folder.join(STAMP).exists());
    marks.try_for_each(|(name, mark)| files::claim(&folder.join(name), mark))
}

/// Claims the folder and empties it of an earlier report, which could be taken for that of a run that fails.
pub fn clear(folder: &Path) -> Result<()> {
    claim(folder, false)?;
    let earlier = MARKS.iter().map(|(name, mark)| (folder.join(name), mark));
    // The JSON goes first, since it vouches for the others.
    for (path, _) in earlier.filter(|(path, mark)| path.is_file() && files::is_free(path, mark)) {
        fs::remove_file(&path).with_context(|| format!("could not replace {}", path.display()))?;
    }
    Ok(())
}

/// All are written before any replaces an earlier run's. The JSON comes last, so where it exists the others do too.
/// The page's `explorer` is made while the picture is drawn.
pub fn write(
    folder: &Path,
    report: &Report,
    explorer: impl FnOnce() -> Explorer + Send,
    ledgers: Option<&Ledgers>,
) -> Result<()> {
    claim(folder, ledgers.is_some())?;
    let partial = |name: &str, content: &[u8]| Partial::with(&folder.join(name), content);
    let picture = || partial(REPORT_PNG, &render::png::sheet(report)?);
    let page = || partial(REPORT_HTML, render::html::report(report, &explorer())?.as_bytes());
    let json = || partial(REPORT_JSON, render::json(report)?.as_bytes());
    let (picture, (page, json)) = rayon::join(picture, || rayon::join(page, json));
    let ledgers = ledgers.map(|ledgers| partial(LEDGERS, &serde_json::to_vec(ledgers)?));
    let partials = ledgers.into_iter().chain([page, picture, json]).collect::<Result<Vec<_>>>()?;
    // What a batch left here describes another report.
    if fs::remove_file(folder.join(STAMP)).is_ok() {
        _ = fs::remove_file(folder.join(LEDGERS));
    }
    files::put_in_place(&partials)
}
