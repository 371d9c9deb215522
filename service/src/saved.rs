//! Reads a saved report, of this release or an earlier one.

mod migration;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use unstall_analysis::Report;
use unstall_analysis::job::Member;
use unstall_analysis::job::{LEDGER_VERSION, Ledger, Ledgers};
use unstall_analysis::report::{SCHEMA_VERSION, Steps};
use unstall_ingest::printable;

fn has_possible_times(report: &Report) -> bool {
    const LONGEST: i64 = 1 << 52;
    let (from, to) = (report.window.from_ns, report.window.to_ns);
    let is_sound = |steps: &Steps| {
        let mut times = [steps.mean_ns, steps.median_ns].into_iter().chain(steps.times_ns.iter().copied());
        (1..=steps.total).contains(&steps.count) && times.all(|time| (0..=to - from).contains(&time))
    };
    -LONGEST < from && from <= to && to < LONGEST && report.steps.iter().all(is_sound)
}

/// A saved report may come from anyone, so its texts are made as safe as a trace's names are.
pub fn read_report(path: &Path) -> Result<Report> {
    fn clean(value: &mut Value) {
        match value {
            Value::String(text) => *text = printable(text),
            Value::Array(items) => items.iter_mut().for_each(clean),
            Value::Object(fields) => fields.values_mut().for_each(clean),
            _ => {}
        }
    }
    let text = fs::read_to_string(path).with_context(|| path.display().to_string())?;
    let not_a_report = || format!("{}: this is not a report of unstall", path.display());
    let mut value: Value = serde_json::from_str(text.trim_start_matches('\u{feff}')).with_context(not_a_report)?;
    let version = value["schema_version"].as_u64().with_context(not_a_report)?;
    ensure!(
        version <= SCHEMA_VERSION.into(),
        "{}: this report has format version {version}; update unstall to read it",
        path.display()
    );
    clean(&mut value);
    migration::migrate(&mut value);
    let report: Report = serde_json::from_value(value).with_context(not_a_report)?;
    ensure!(
        has_possible_times(&report),
        "{}: this report's times are impossible; analyse its trace again",
        path.display()
    );
    Ok(report)
}

/// A saved report as a member of a job. An earlier release saved no ledgers beside it.
pub fn read_member(report: &Path, ledgers: &Path, folder: String) -> Result<Member> {
    let mut member = Member::new(folder, &read_report(report)?);
    if ledgers.exists() {
        let damaged = || format!("{} is damaged; analyse its trace again", ledgers.display());
        let saved: Ledgers = serde_json::from_slice(&fs::read(ledgers)?).with_context(damaged)?;
        ensure!(saved.format_version <= LEDGER_VERSION, "{}: update unstall to read it", ledgers.display());
        member.ledgers =
            saved.processes.into_iter().map(Ledger::checked).collect::<Option<_>>().with_context(damaged)?;
    }
    Ok(member)
}
