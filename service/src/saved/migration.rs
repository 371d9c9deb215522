//! Brings a report that an earlier release saved to today's shape. `tests/saved` has such reports.

use serde_json::{Value, json};
use unstall_analysis::rules;

pub(super) fn migrate(report: &mut Value) {
    add_typed_fields(report);
    // Before the account had causes, the host's portions were named `in step`.
    for portion in report.get_mut("account").and_then(Value::as_array_mut).into_iter().flatten() {
        let name = portion["name"].as_str().filter(|_| portion["cause"].is_null() && portion["kind"] == "host");
        if let Some(name) = name.and_then(|name| name.strip_prefix("in ")) {
            portion["name"] = json!(name);
        }
    }
}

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
        let role = rules().into_iter().find(|rule| finding["rule"] == rule.id).map(|rule| rule.role);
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn an_old_portion_of_the_host_gets_todays_name() {
        let portion = |cause: Option<&str>| json!({"kind": "host", "cause": cause, "name": "in step"});
        let mut report = json!({"account": [portion(None), portion(Some("host-code"))]});
        super::migrate(&mut report);
        assert_eq!([&report["account"][0]["name"], &report["account"][1]["name"]], ["step", "in step"]);
    }
}
