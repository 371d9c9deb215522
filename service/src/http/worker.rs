//! One analysis in a child process, so that no trace can take the server down.
//!
//! The server writes a [`Task`] to the child's standard input and keeps that open; if the server dies, the child
//! sees it close, and ends. The child answers with one JSON [`Message`] a line.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_current_process_group, kill_process_group};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use unstall_analysis::units::{bytes, time};
use unstall_analysis::{Analysis, Error};
use unstall_ingest::{Cause, Converter, export_command};

use super::TOKEN_VARIABLE;
use super::error::is_out_of_space;
use crate::launcher::INTERPRETER;
use crate::load::Request;
use crate::render::words;
use crate::store::{Failure, Window, tiles};
use crate::{memory, report_files};

const SHORTER: &str = "choose a short window, by a range or by times, or record a shorter run";

#[derive(Clone, Serialize, Deserialize)]
pub struct Limits {
    pub time: Duration,
    pub memory: u64,
    pub unpacked: u64,
    pub nsys: Option<PathBuf>,
}

#[derive(Serialize, Deserialize)]
pub struct Task {
    pub trace: PathBuf,
    /// For the reports, and for temporary files.
    pub out: PathBuf,
    pub name: String,
    pub window: Window,
    pub limits: Limits,
}

#[derive(Serialize, Deserialize)]
pub enum Outcome {
    Done { status: String, verdict: String, headline: String, recorded_at: Option<String>, is_dump: bool },
    Failed { failure: Failure, cause: String },
}

#[derive(Serialize, Deserialize)]
enum Message {
    Progress(f64),
    End(Outcome),
}

/// Kills a child, and whatever it started, when dropped.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        _ = self.0.map(|group| kill_process_group(group, Signal::KILL));
    }
}

/// The server's side.
pub async fn supervise(task: &Task, progress: impl Fn(f64)) -> io::Result<Outcome> {
    // On Linux this names the running binary even after an upgrade has replaced its file.
    let binary = if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
    let mut command = tokio::process::Command::new(INTERPRETER.get().map_or(binary, |words| words[0].clone().into()));
    match INTERPRETER.get() {
        Some(words) => command.args(&words[1..]),
        None => command.arg0("unstall"),
    };
    command.arg("worker").env_remove(TOKEN_VARIABLE).env("TMPDIR", &task.out).process_group(0);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let group = Group(child.id().and_then(|id| Pid::from_raw(id as i32)));
    // The server must stay quick to answer while analyses keep every core busy.
    _ = group.0.map(|group| rustix::process::setpriority_pgrp(Some(group), 10));
    let (mut input, output) = child.stdin.take().zip(child.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
    input.write_all(&[serde_json::to_vec(task)?, vec![b'\n']].concat()).await?;
    let listen = async {
        let mut lines = BufReader::new(output).lines();
        while let Ok(Some(line)) = lines.next_line().await {
            match serde_json::from_str(&line) {
                Ok(Message::Progress(share)) => progress(share),
                Ok(Message::End(outcome)) => return Some(outcome),
                Err(_) => {}
            }
        }
        None
    };
    let answer = tokio::time::timeout(task.limits.time, listen).await;
    drop(group);
    let status = child.wait().await?;
    Ok(match answer {
        Ok(Some(outcome)) => outcome,
        Ok(None) => Outcome::Failed {
            failure: Failure::Internal,
            cause: format!("the analysis crashed ({status}); try `unstall analyze` on the file"),
        },
        Err(_) => Outcome::Failed {
            failure: Failure::TimedOut,
            cause: format!(
                "the analysis passed the server's time limit of {}; {SHORTER}",
                time(task.limits.time.as_nanos() as i64)
            ),
        },
    })
}

fn send(message: &Message) {
    _ = writeln!(io::stdout(), "{}", serde_json::json!(message));
}

/// How to export a report that a user calls `name`.
pub fn needs_export(name: &str) -> String {
    Cause::NeedsExport(export_command(name.as_ref())).to_string()
}

/// No cause holds a path of the server.
fn analyse(task: &Task) -> Result<Outcome, (Failure, String)> {
    let mut request = Request {
        converter: task.limits.nsys.clone().map_or(Converter::Never, Converter::Given),
        max_memory: Some(task.limits.memory),
        max_unpacked: Some(task.limits.unpacked),
        ..Request::default()
    };
    request.analysis.name = task.name.clone();
    request.analysis.window = task.window.selection().map_err(|cause| (Failure::Unreadable, cause))?;
    let mut options = request.reading();
    options.progress =
        Some(Box::new(|read, rows| send(&Message::Progress(read.min(rows) as f64 / rows.max(1) as f64 / 2.0))));
    let trace = request.open(&task.trace, &options).map_err(|error| match error.cause {
        Cause::NeedsExport(_) => (Failure::NotExported, needs_export(&task.name)),
        Cause::ExportFailed(_) => {
            (Failure::NotExported, format!("the server's nsys could not export it; {}", needs_export(&task.name)))
        }
        Cause::NoRoom(_) => (
            Failure::NoSpace,
            "the server's disk is too full to unpack it; delete some traces, and upload it again".to_owned(),
        ),
        Cause::TooLarge { needs, limit, .. } => (
            Failure::TooLarge,
            format!(
                "it needs about {} of memory, above the server's limit of {}; {SHORTER}",
                bytes(needs),
                bytes(limit)
            ),
        ),
        Cause::TooManyEvents(limit) => (
            Failure::TooLarge,
            format!("its events need more than the server's memory limit of {}; profile fewer steps", bytes(limit)),
        ),
        cause @ Cause::UnpacksTooLarge(_) => (Failure::TooLarge, cause.to_string()),
        cause => (Failure::Unreadable, cause.to_string()),
    })?;
    let is_dump = trace.dump.is_some();
    let unreadable = |error: Error| (Failure::Unreadable, error.to_string());
    let analysis = Analysis::new(trace, &request.analysis).map_err(unreadable)?;
    let (report, ledgers) = (analysis.report().map_err(unreadable)?, analysis.ledgers().map_err(unreadable)?);
    send(&Message::Progress(0.9));
    let explorer = analysis.explorer(&report);
    let write = || {
        tiles::write(&task.out, analysis.tiles(&explorer))?;
        report_files::write(&task.out, &report, || explorer, Some(&ledgers))
    };
    write().map_err(|error| match error.downcast_ref::<io::Error>() {
        Some(error) if is_out_of_space(error) => (
            Failure::NoSpace,
            "the server's disk is too full for the report; delete some traces, and upload it again".to_owned(),
        ),
        _ => (Failure::Internal, "the server could not write the report; upload it again".to_owned()),
    })?;
    let recorded = report.trace.utc_start_ns.map(chrono::DateTime::from_timestamp_nanos);
    Ok(Outcome::Done {
        status: report.verdict.status.name().to_owned(),
        headline: words::headline(&report).join(" · "),
        recorded_at: recorded.map(|time| time.to_rfc3339_opts(chrono::SecondsFormat::Micros, true)),
        verdict: report.verdict.text,
        is_dump,
    })
}

/// The child's side.
pub fn work() -> anyhow::Result<()> {
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    let task: Task = serde_json::from_str(&line)?;
    std::thread::spawn(|| {
        _ = io::copy(&mut io::stdin(), &mut io::sink());
        if rustix::process::getpgrp() == rustix::process::getpid() {
            _ = kill_current_process_group(Signal::KILL);
        }
    });
    let limit = task.limits.memory;
    memory::watch(limit, move || {
        let cause = format!("the analysis passed the server's memory limit of {}; {SHORTER}", bytes(limit));
        send(&Message::End(Outcome::Failed { failure: Failure::TooLarge, cause }));
        std::process::exit(2);
    });
    send(&Message::End(analyse(&task).unwrap_or_else(|(failure, cause)| Outcome::Failed { failure, cause })));
    Ok(())
}
