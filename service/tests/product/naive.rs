//! The guess that needs no replay: a fix saves the time for which the GPU idles after each call that it blames.

use serde_json::Value;

use crate::support::*;

/// A gap that begins this soon after a call or a kernel, in microseconds, counts as following it.
const SOON: f64 = 20.0;

fn spans(events: &[Value], is_wanted: impl Fn(&Value) -> bool) -> Vec<(f64, f64)> {
    let span = |event: &Value| Some((event["ts"].as_f64()?, event["ts"].as_f64()? + event["dur"].as_f64()?));
    let mut spans: Vec<_> = events.iter().filter(|event| is_wanted(event)).filter_map(span).collect();
    spans.sort_by(|a, b| a.0.total_cmp(&b.0));
    spans
}

/// In nanoseconds, for these findings of the range `work`. `launch-bound` blames every launch, and so every gap.
pub fn saving(trace: &str, findings: &[&Value]) -> f64 {
    let folder = Folder::new();
    ok(&["export", trace, "--nvtx", "work", "--perfetto", &folder.path("events.json")]);
    let file = read_json(folder.path("events.json"));
    let events = items(&file["traceEvents"]);
    let blamed = spans(events, |event| {
        event["cat"] == "finding" && findings.iter().any(|finding| finding["title"] == event["name"])
    });
    let blames_all = findings.iter().any(|finding| finding["rule"] == "launch-bound");
    let (mut reached, mut idle) = (None::<f64>, 0.0);
    for (start, end) in spans(events, |event| event["cat"] == "gpu") {
        let follows = |from: f64| blames_all || blamed.iter().any(|&(_, ended)| (from - SOON..start).contains(&ended));
        idle += reached.filter(|&from| from < start && follows(from)).map_or(0.0, |from| start - from);
        reached = Some(reached.map_or(end, |reached| reached.max(end)));
    }
    1000.0 * idle
}
