//! The files in a report's folder.

use std::fs;
use std::path::Path;

use anyhow::Result;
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

/// All are written before any replaces an earlier run's. The JSON comes last, so where it exists the others do too.
/// The page's `explorer` is made while the picture is drawn.
pub fn write(
    folder: &Path,
    report: &Report,
    explorer: impl FnOnce() -> Explorer + Send,
    ledgers: Option<&Ledgers>,
) -> Result<()> {
    claim(folder, ledgers.is_some())?;
    let (html, png) = rayon::join(|| render::html::report(report, &explorer()), || render::png::sheet(report));
    let ledgers = ledgers.map(serde_json::to_vec).transpose()?.map(|content| (LEDGERS, content));
    let contents = [(REPORT_HTML, html?.into()), (REPORT_PNG, png?), (REPORT_JSON, render::json(report)?.into())];
    let partials =
        ledgers.into_iter().chain(contents).map(|(name, content)| Partial::with(&folder.join(name), &content));
    let partials = partials.collect::<Result<Vec<_>>>()?;
    // What a batch left here describes another report.
    if fs::remove_file(folder.join(STAMP)).is_ok() {
        _ = fs::remove_file(folder.join(LEDGERS));
    }
    files::put_in_place(&partials)
}
