//! Facts about the capture: its clock, the few settings that rules need, and the profiler's diagnostics.

use std::collections::HashMap;

use super::db::{Db, Select};
use super::ids::process_key;
use crate::builder::MISSING;
use crate::{Capture, Ending};

const SEVERITY_ERROR: u32 = 3;

/// Turns the export's timestamps into times from the capture's start.
#[derive(Clone, Copy)]
pub(super) struct Clock {
    pub shift: i64,
}

impl Clock {
    pub(super) fn time(self, raw: Option<i64>) -> i64 {
        raw.and_then(|raw| raw.checked_sub(self.shift)).unwrap_or(MISSING)
    }

    /// A start and an end. nsys writes two zeros where it never learned them.
    pub(super) fn span(self, start: Option<i64>, end: Option<i64>) -> (i64, i64) {
        if start == Some(0) && end == Some(0) { (MISSING, MISSING) } else { (self.time(start), self.time(end)) }
    }
}

pub(super) fn read(db: &Db) -> (Capture, Clock) {
    let (mut capture, mut shift) = (Capture::default(), 0);
    for table in ["EXPORT_META_DATA", "META_DATA_EXPORT"] {
        db.each(Select::new(table, &["name", "value"]), |row| match (row.text(0).as_deref(), row.text(1)) {
            (Some("EXPORT_PRODUCT_VERSION"), Some(value)) => capture.exporter = Some(value.into_owned()),
            (Some("EXPORT_CONFIG_TIME_SHIFT"), Some(value)) => shift = value.parse().unwrap_or(0),
            _ => {}
        });
    }
    db.each(Select::new("ANALYSIS_DETAILS", &["duration"]), |row| {
        capture.end = capture.end.max(row.int(0).unwrap_or(0));
    });
    db.each(Select::new("TARGET_INFO_SESSION_START_TIME", &["utcEpochNs"]), |row| capture.utc_start_ns = row.int(0));
    let numbers = numeric_settings(db);
    capture.launch_blocking = numbers.get("CUDA_LAUNCH_BLOCKING") == Some(&1);
    capture.connections = numbers.get("CUDA_DEVICE_MAX_CONNECTIONS").copied().filter(|count| (1..=32).contains(count));
    if let Some((rank, ranks)) = unstall_recorder::rank_by(|name| numbers.get(name).copied()) {
        (capture.rank, capture.ranks) = (Some(rank), ranks);
    }
    (capture, Clock { shift })
}

/// The environment holds secrets, so only numbers are kept of it, and the caller picks from those by name.
fn numeric_settings(db: &Db) -> HashMap<String, u32> {
    let mut numbers = HashMap::new();
    let mut keep = |setting: &str| {
        if let Some((name, value)) = setting.split_once('=')
            && let Ok(number) = value.trim_matches('"').parse()
        {
            numbers.insert(name.to_owned(), number);
        }
    };
    // The program's own variables come last, so that they win over those of the shell that started nsys.
    db.each_where(Select::new("TARGET_INFO_SYSTEM_ENV", &["value"]), "name = 'DeviceEnvironment'", |row| {
        row.text(0).unwrap_or_default().split(';').for_each(&mut keep);
    });
    db.each_where(Select::new("META_DATA_CAPTURE", &["value"]), "name LIKE '%ENVIRONMENT_VARIABLE%'", |row| {
        keep(&row.text(0).unwrap_or_default());
    });
    numbers
}

#[derive(Clone, Copy, Default)]
pub(super) struct Diagnostics {
    pub unfinished: u64,
    pub interrupted: bool,
}

/// 0 if the text lacks the label.
fn number_after(text: &str, label: &str) -> u64 {
    let digits =
        text.split_once(label).and_then(|(_, rest)| rest.trim_start().split(|c: char| !c.is_ascii_digit()).next());
    digits.and_then(|digits| digits.parse::<u32>().ok()).map_or(0, u64::from)
}

/// What the profiler said of each process. Its errors go into `capture`.
pub(super) fn diagnostics(db: &Db, capture: &mut Capture) -> HashMap<i64, Diagnostics> {
    let mut found: HashMap<i64, Diagnostics> = HashMap::new();
    let (mut collected, mut produced, mut has_failed, mut is_range) = (0, 0, false, false);
    db.each(Select::new("DIAGNOSTIC_EVENT", &["text", "severity", "globalPid"]), |row| {
        let text = row.text(0).unwrap_or_default();
        let process = found.entry(process_key(row.int(2).unwrap_or(0))).or_default();
        process.unfinished += number_after(&text, "incomplete CUPTI events dropped:");
        collected += number_after(&text, "Number of CUDA events collected:");
        produced += number_after(&text, "Number of CUPTI events produced:");
        is_range |= text.starts_with("Profiling started due to");
        has_failed |= text.starts_with("Error when processing events");
        process.interrupted |= text.starts_with("Not all CUDA events might have been collected");
        if row.small(1) == SEVERITY_ERROR && (text.contains("CUDA") || text.contains("CUPTI")) {
            capture.errors.push(text.lines().next().unwrap_or_default().to_owned());
        }
    });
    // The two counts differ in sound captures too, so they only say how bad a failure was.
    capture.kept = has_failed.then(|| (collected as f64 / produced.max(1) as f64).min(1.0));
    // A capture that the program starts is ended by it too, unless it lasts the whole seconds of a `--duration`.
    let is_timed = capture.end % 1_000_000_000 < 1_000_000;
    if found.values().any(|process| process.interrupted) && (!is_range || is_timed) {
        capture.ending = Ending::Stopped(None);
    }
    capture.has_diagnostics = db.has("DIAGNOSTIC_EVENT");
    capture.errors.sort();
    capture.errors.dedup();
    found
}
