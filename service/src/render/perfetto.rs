//! Chrome's trace event format, which ui.perfetto.dev opens.

use std::io::{self, Write};

use serde_json::{Map, Value, json};
use unstall_analysis::views::events::{Event, Span, Track};

pub const HEAD: &str = r#"{"displayTimeUnit":"ns","traceEvents":["#;

pub struct Writer<'a> {
    out: &'a mut dyn Write,
    written: u64,
    failure: Option<io::Error>,
}

fn microseconds(ns: i64) -> f64 {
    ns as f64 / 1e3
}

impl<'a> Writer<'a> {
    pub fn new(out: &'a mut dyn Write) -> io::Result<Self> {
        out.write_all(HEAD.as_bytes())?;
        Ok(Self { out, written: 0, failure: None })
    }

    /// Viewers take process 0 for the idle task, and want a thread's id to be unique across processes.
    fn put(&mut self, track: Track, mut event: Value) {
        (event["pid"], event["tid"]) =
            (json!(track.group + 1), json!(u64::from(track.group + 1) * 100_000 + u64::from(track.row)));
        if self.failure.is_none() {
            self.failure = write!(self.out, "{}\n{event}", if self.written == 0 { "" } else { "," }).err();
        }
        self.written += 1;
    }

    pub fn add(&mut self, event: Event) {
        match event {
            Event::Track { track, group, row } => {
                self.put(track, json!({ "ph": "M", "name": "process_name", "args": { "name": group } }));
                self.put(track, json!({ "ph": "M", "name": "thread_name", "args": { "name": row } }));
            }
            Event::Slice { track, span: Span { start, end }, name, category, details } => {
                let args: Map<String, Value> =
                    details.into_iter().map(|(key, value)| (key.to_owned(), value.into())).collect();
                self.put(track, json!({ "ph": "X", "name": name, "cat": category, "ts": microseconds(start), "dur": microseconds(end - start), "args": args }));
            }
            Event::Wait { from, to } => {
                let id = self.written;
                self.put(
                    from.0,
                    json!({ "ph": "s", "name": "wait", "cat": "wait", "id": id, "ts": microseconds(from.1) }),
                );
                self.put(
                    to.0,
                    json!({ "ph": "f", "bp": "e", "name": "wait", "cat": "wait", "id": id, "ts": microseconds(to.1) }),
                );
            }
        }
    }

    pub fn finish(self) -> io::Result<()> {
        self.failure.map_or_else(|| writeln!(self.out, "\n]}}"), Err)
    }
}
