//! Query answers and the batch summary, as an aligned table, CSV or JSON.

use std::io::Write;

use anyhow::Result;
use serde_json::Value;
use textwrap::core::display_width;
use unstall_analysis::job::Job;
use unstall_analysis::units::{clip, share};
use unstall_analysis::views::query::{Answer, Cell};
use unstall_ingest::printable;

const TABLE_ROWS: usize = 1000;

/// A spreadsheet runs a cell that begins like a formula, unless an apostrophe comes first.
fn inert(text: &str) -> String {
    if text.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{text}") } else { text.to_owned() }
}

fn show(cell: &Cell, text: impl Fn(&str) -> String) -> String {
    match cell {
        Cell::Null => String::new(),
        Cell::Bool(value) => value.to_string(),
        Cell::Integer(value) => value.to_string(),
        Cell::Float(value) => value.to_string(),
        Cell::Text(value) => text(value),
    }
}

pub fn csv(answer: &Answer, out: &mut dyn Write) -> std::io::Result<()> {
    let mut writer = csv::Writer::from_writer(out);
    let unwrap = |error: csv::Error| match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => std::io::Error::other(format!("{other:?}")),
    };
    writer.write_record(answer.columns().iter().map(|name| inert(name))).map_err(unwrap)?;
    answer.rows().try_for_each(|row| writer.write_record(row.iter().map(|cell| show(cell, inert)))).map_err(unwrap)?;
    writer.flush()
}

/// An array of objects, one a line, with their keys in the query's order.
pub fn json(answer: &Answer, out: &mut dyn Write) -> std::io::Result<()> {
    let names: Vec<Value> = answer.columns().into_iter().map(Value::from).collect();
    write!(out, "[")?;
    for (at, row) in answer.json_rows().enumerate() {
        let fields: Vec<String> = names.iter().zip(row).map(|(name, value)| format!("{name}:{value}")).collect();
        write!(out, "{}\n{{{}}}", if at == 0 { "" } else { "," }, fields.join(","))?;
    }
    writeln!(out, "\n]")
}

pub fn table(answer: &Answer, out: &mut dyn Write) -> std::io::Result<()> {
    let cell = |cell: Cell| match cell {
        Cell::Float(value) if value.abs() >= 0.001 => (format!("{value:.3}"), true),
        _ => (show(&cell, |text| clip(&printable(text), 80)), matches!(cell, Cell::Integer(_) | Cell::Float(_))),
    };
    let mut rows: Vec<Vec<(String, bool)>> =
        answer.rows().take(TABLE_ROWS + 1).map(|row| row.into_iter().map(cell).collect()).collect();
    let is_cut = rows.len() > TABLE_ROWS;
    rows.truncate(TABLE_ROWS);
    let header = answer
        .columns()
        .iter()
        .enumerate()
        .map(|(at, name)| (printable(name), rows.iter().any(|row| row[at].1)))
        .collect();
    rows.insert(0, header);
    let widths: Vec<usize> =
        (0..rows[0].len()).map(|at| rows.iter().map(|row| display_width(&row[at].0)).max().unwrap_or(0)).collect();
    for row in &rows {
        let padded = row.iter().zip(&widths).map(|((text, is_number), width)| {
            let pad = " ".repeat(width - display_width(text));
            if *is_number { pad + text } else { format!("{text}{pad}") }
        });
        writeln!(out, "{}", padded.collect::<Vec<_>>().join("  ").trim_end())?;
    }
    if is_cut { writeln!(out, "(the first {TABLE_ROWS} rows; --format csv gives all)") } else { Ok(()) }
}

/// One row for each trace of a batch. `problems` are the inputs without a report, each with the cause.
pub fn summary(job: &Job, problems: &[(String, String)]) -> Result<Vec<u8>> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    let header = [
        "trace",
        "rank",
        "status",
        "window_ns",
        "gpu_busy",
        "combined_saving_ns",
        "errors",
        "warnings",
        "first_rule",
        "report",
        "verdict",
    ];
    writer.write_record(header)?;
    for member in &job.members {
        writer.write_record([
            inert(&member.name),
            member.rank.map(|rank| rank.to_string()).unwrap_or_default(),
            member.status.name().to_owned(),
            member.window_ns.to_string(),
            format!("{:.4}", share(member.busy_ns, member.window_ns)),
            member.combined_saving_ns.to_string(),
            member.errors.to_string(),
            member.warnings.to_string(),
            inert(member.first_rule.as_deref().unwrap_or_default()),
            inert(&format!("{}/report.html", member.folder)),
            inert(&member.verdict),
        ])?;
    }
    for (name, cause) in problems {
        writer.write_record([&inert(name), "", "no-report", "", "", "", "", "", "", "", &inert(cause)])?;
    }
    Ok(writer.into_inner()?)
}
