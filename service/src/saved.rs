//! Reads a saved report, of this release or an earlier one.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use unstall_analysis::job::{LEDGER_VERSION, Ledger, Ledgers};
use unstall_analysis::report::{SCHEMA_VERSION, Steps};
use unstall_analysis::views::job::Member;
use unstall_analysis::{Report, rules};
use unstall_ingest::printable;

/// The first release lacked the typed fields, but wrote the same facts into its texts in fixed words.
fn add_typed_fields(report: &mut Value) {
    if let Some(window) = report["window"].as_object_mut().filter(|window| !window.contains_key("kind")) {
        let label = window.get("label").and_then(Value::as_str).unwrap_or_default();
        let range = label.strip_prefix("NVTX range \"").and_then(|name| name.strip_suffix('"')).map(str::to_owned);
        let kind = match label {
            "from the first GPU work to the last" | "the whole capture" => "whole",
            _ if range.is_some() => "range",
            _ => "times",
        };
        window.extend([("kind".to_owned(), json!(kind)), ("range".to_owned(), json!(range))]);
    }
    let findings = report["findings"].as_array_mut().into_iter().flatten();
    for finding in findings.filter(|finding| finding["site"].is_object() && finding["role"].is_null()) {
        let role = rules().iter().find(|rule| finding["rule"] == rule.id).map(|rule| rule.role);
        let starts = |text: &Value, prefix: &str| text.as_str().is_some_and(|text| text.starts_with(prefix));
        let site = &finding["site"];
        let kind = match () {
            () if site["source"].is_string() => "line",
            () if site["function"].is_string() => "function",
            () if site["label"] == site["neighbours"] => "neighbours",
            () if starts(&site["label"], "thread ") => "thread",
            () if site["nvtx"].is_string() => "range",
            () => "unknown",
        };
        finding["site"]["kind"] = json!(kind);
        finding["role"] = json!(role.unwrap_or_default());
        finding["in_collective"] = json!(starts(&finding["title"], "nccl"));
    }
}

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
    add_typed_fields(&mut value);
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
