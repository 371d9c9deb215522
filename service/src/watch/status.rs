//! `status.json` and `metrics.prom`.

use std::fmt::Write;
use std::path::Path;

use anyhow::Result;
use serde::Serialize;

use crate::files::{self, Mark, Partial};

pub const FILES: [(&str, Mark); 2] =
    [("status.json", b"\"seconds_since_progress\""), ("metrics.prom", b"# HELP unstall_")];

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    /// It has issued no GPU work yet.
    #[default]
    Starting,
    Running,
    /// It has left the GPU alone for as long as a hang takes, but waits for requests, sleeps or computes.
    Idle,
    Stalled,
    Hung,
    Ended,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Hang,
    /// No progress, in a wait that could be a hang or a server's.
    Stall,
    Slowdown,
    Crash,
}

impl Kind {
    const ALL: [(Self, &str); 4] =
        [(Self::Hang, "hang"), (Self::Stall, "stall"), (Self::Slowdown, "slowdown"), (Self::Crash, "crash")];

    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].1
    }
}

#[derive(Serialize)]
pub struct Incident {
    pub folder: String,
    pub kind: Kind,
    pub time: String,
    pub verdict: String,
}

#[derive(Default, Serialize)]
pub struct Status {
    pub format_version: u32,
    pub state: State,
    pub updated: String,
    pub rank: Option<u32>,
    pub steps: u64,
    pub step_seconds: Option<f64>,
    pub seconds_since_progress: f64,
    pub hang_after_seconds: f64,
    pub exit_status: Option<u8>,
    /// Those of this run whose folders are kept.
    pub incidents: Vec<Incident>,
    #[serde(skip)]
    pub counts: [u64; 4],
}

pub fn now() -> String {
    chrono::Utc::now().to_rfc3339_opts(chrono::SecondsFormat::Secs, true)
}

impl Status {
    fn metrics(&self) -> String {
        let (mut text, rank) = (String::new(), self.rank.map(|rank| format!("rank=\"{rank}\"")));
        let mut add = |name: &str, help: &str, values: &[(Option<String>, f64)]| {
            let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
            _ = writeln!(text, "# HELP unstall_{name} {help}\n# TYPE unstall_{name} {kind}");
            for (label, value) in values {
                let labels = rank.iter().chain(label).cloned().reduce(|rank, label| format!("{rank},{label}"));
                _ = writeln!(
                    text,
                    "unstall_{name}{} {value}",
                    labels.map_or(String::new(), |labels| format!("{{{labels}}}"))
                );
            }
        };
        add("steps_total", "Steps that have ended.", &[(None, self.steps as f64)]);
        add("step_seconds", "The median of the latest steps.", self.step_seconds.map(|step| (None, step)).as_slice());
        add(
            "seconds_since_progress",
            "Since GPU work was last issued or ended.",
            &[(None, self.seconds_since_progress)],
        );
        add("hung", "1 while the program hangs.", &[(None, f64::from(self.state == State::Hung))]);
        let counts =
            Kind::ALL.map(|(kind, name)| (Some(format!("kind=\"{name}\"")), self.counts[kind as usize] as f64));
        add("incidents_total", "Incidents of this run.", &counts);
        add(
            "updated_timestamp_seconds",
            "When this file was written.",
            &[(None, chrono::Utc::now().timestamp() as f64)],
        );
        text
    }

    pub fn write(&mut self, folder: &Path) -> Result<()> {
        self.updated = now();
        let [(json, _), (metrics, _)] = FILES;
        files::put_in_place(&[
            Partial::with(&folder.join(json), crate::render::json(self)?.as_bytes())?,
            Partial::with(&folder.join(metrics), self.metrics().as_bytes())?,
        ])
    }
}
