//! What is known of one uploaded trace. It is both stored and served, so a field that is added needs a default.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Window;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Trace)]
pub struct Record {
    pub id: String,
    pub name: String,
    /// The other names that it was uploaded under.
    #[serde(default)]
    pub also_named: Vec<String>,
    /// The trace that this window was made from, unless it was uploaded with it.
    #[serde(default)]
    pub made_from: Option<String>,
    #[serde(flatten)]
    pub window: Window,
    /// Of the upload.
    pub bytes: u64,
    /// The BLAKE3 hash of the upload.
    pub digest: String,
    /// When its upload began. RFC 3339, in UTC.
    pub uploaded_at: String,
    pub status: Status,
    /// While it is running: from 0 to 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub progress: Option<f64>,
    /// When it is done: the report's verdict.
    pub verdict: Option<String>,
    /// When it is done: the status of that verdict, such as `slow` or `healthy`.
    pub verdict_status: Option<String>,
    /// When it is done: the GPU, and the time of the window or of a step.
    pub headline: Option<String>,
    /// When it is done: when the program ran, if the trace tells. RFC 3339, in UTC.
    pub recorded_at: Option<String>,
    /// When it is done: it is a core dump, which has no windows.
    #[serde(default)]
    pub is_dump: bool,
    /// When it has failed: the cause.
    pub error: Option<String>,
    pub failure: Option<Failure>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    Queued,
    Running,
    Done,
    Failed,
}

/// Why an analysis failed. A trace that failed for any reason but `unreadable` is tried anew when it is uploaded again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Failure {
    /// It is no export, or lacks the window's range.
    Unreadable,
    /// It is a report, and nsys was missing or could not export it.
    NotExported,
    /// It passed the limit on unpacked size or on memory.
    TooLarge,
    TimedOut,
    NoSpace,
    Internal,
}

pub fn now() -> String {
    chrono::Utc::now().to_rfc3339_opts(chrono::SecondsFormat::Micros, true)
}

pub fn new_id() -> std::io::Result<String> {
    let mut id = [0; 16];
    getrandom::fill(&mut id).map_err(|error| std::io::Error::other(error.to_string()))?;
    Ok(format!("{:032x}", u128::from_le_bytes(id)))
}

impl Record {
    /// A new upload, with a new id.
    pub fn queued(name: String, window: Window, bytes: u64, digest: String) -> std::io::Result<Self> {
        Ok(Self {
            id: new_id()?,
            also_named: Vec::new(),
            made_from: None,
            is_dump: false,
            name,
            window,
            bytes,
            digest,
            uploaded_at: now(),
            status: Status::Queued,
            progress: None,
            verdict: None,
            verdict_status: None,
            headline: None,
            recorded_at: None,
            error: None,
            failure: None,
        })
    }

    /// Its name, and its window if one was chosen.
    pub fn title(&self) -> String {
        self.window.words().map_or(self.name.clone(), |words| format!("{} ({words})", self.name))
    }

    /// Whether it holds another's upload, and so must go when that does.
    pub fn is_window_of(&self, other: &Self) -> bool {
        let is_its = other.window.words().is_none() || self.made_from.as_ref() == Some(&other.id);
        self.digest == other.digest && self.id != other.id && is_its
    }

    pub fn is_settled(&self) -> bool {
        matches!(self.status, Status::Done | Status::Failed)
    }
}
