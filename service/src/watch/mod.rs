//! Stays beside a program for days: keeps its status current, and writes an incident when it hangs, slows or crashes.

mod incidents;
pub mod look;
mod machine;
pub mod status;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::Result;
pub use incidents::{Incidents, RECORDING};
use look::{Counter, Findings};
use machine::Machine;
use status::{Incident, Kind, State, Status};
use unstall_analysis::report::Status as Verdict;
use unstall_ingest::Ending;

use crate::messages::{describe, tell};
use crate::recorder::inject::Logs;

/// Unless the user says, a hang takes this long, and so many times the longest pause that the job has come back from.
const HANG_AFTER: Duration = Duration::from_secs(300);
const TIMES_A_PAUSE: u32 = 3;
const LOOK_PERIOD: Duration = Duration::from_secs(3);
const STATUS_PERIOD: Duration = Duration::from_secs(2);
/// The ranks of a job write their reports at the same whole multiples of this, so that those hold the same collectives.
const REPORT_SECONDS: i64 = 60;
/// The logs of so many processes that have ended are kept.
const ENDED_PROCESSES: usize = 16;
/// NVML's answers of so many looks are kept, the oldest of which is from before a slowdown.
const MACHINES: usize = 40;

/// Whether a process reads or writes anything within a second, as it does while it saves.
fn moves_data(pid: u32) -> bool {
    let counts = || std::fs::read(format!("/proc/{pid}/io")).ok();
    let before = counts();
    std::thread::sleep(Duration::from_secs(1));
    counts() != before
}

pub struct Watcher<'a> {
    logs: &'a Logs,
    name: String,
    incidents: Incidents,
    hang_after: Option<Duration>,
    status: Status,
    counter: Counter,
    /// There has been progress since the steps were last counted.
    is_behind: bool,
    machines: VecDeque<Machine>,
    /// On the recordings' clock.
    progress: u64,
    longest_pause: Duration,
    /// How long the present silence was when it was last examined.
    examined: Duration,
    written: Option<Instant>,
    reported: i64,
    /// What went wrong last, which is not said twice.
    trouble: String,
}

impl<'a> Watcher<'a> {
    pub fn new(
        logs: &'a Logs,
        name: String,
        incidents: Incidents,
        hang_after: Option<Duration>,
        rank: Option<u32>,
    ) -> Self {
        Self {
            logs,
            name,
            incidents,
            hang_after,
            status: Status { format_version: 1, rank, ..Status::default() },
            counter: Counter::every(LOOK_PERIOD),
            is_behind: false,
            machines: VecDeque::new(),
            progress: unstall_recorder::now(),
            longest_pause: Duration::ZERO,
            examined: Duration::ZERO,
            written: None,
            reported: chrono::Utc::now().timestamp() / REPORT_SECONDS,
            trouble: String::new(),
        }
    }

    fn silence(&self) -> Duration {
        Duration::from_nanos(unstall_recorder::now().saturating_sub(self.progress))
    }

    fn hang_after(&self) -> Duration {
        self.hang_after.unwrap_or(HANG_AFTER.max(TIMES_A_PAUSE * self.longest_pause))
    }

    /// Nothing that goes wrong here may touch the program.
    fn try_to(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) {
        if let Some(trouble) = work(self).err().map(|error| describe(&error)).filter(|trouble| *trouble != self.trouble)
        {
            tell(&format!("unstall: {trouble}. The program is not affected."));
            self.trouble = trouble;
        }
    }

    /// Says whether the program hangs.
    pub fn tend(&mut self) -> bool {
        let progress =
            self.logs.last_progress().filter(|&time| time > self.progress && time <= unstall_recorder::now());
        if let Some(time) = progress {
            if !matches!(self.status.state, State::Starting | State::Idle) {
                self.longest_pause = self.longest_pause.max(Duration::from_nanos(time - self.progress));
            }
            (self.progress, self.status.state, self.examined) = (time, State::Running, Duration::ZERO);
            self.is_behind = true;
        }
        if self.status.state != State::Hung && self.silence() >= self.examined + self.hang_after() {
            self.examined = self.silence();
            self.try_to(Self::examine_silence);
        } else if self.is_behind && self.counter.is_due() {
            self.try_to(Self::follow_steps);
        }
        let period = chrono::Utc::now().timestamp() / REPORT_SECONDS;
        if std::mem::replace(&mut self.reported, period) != period
            && self.status.rank.is_some()
            && self.status.state == State::Running
        {
            self.try_to(|watcher| watcher.report(Ending::Stopped(None)).map(drop));
        }
        if self.written.is_none_or(|written| written.elapsed() >= STATUS_PERIOD) {
            self.try_to(Self::write_status);
        }
        self.status.state == State::Hung
    }

    fn write_status(&mut self) -> Result<()> {
        self.written = Some(Instant::now());
        self.status.steps = self.counter.pulse.steps;
        self.status.step_seconds = self.counter.pulse.step_ns.map(|step| step as f64 / 1e9);
        self.status.seconds_since_progress = self.silence().as_millis() as f64 / 1e3;
        self.status.hang_after_seconds = self.hang_after().as_secs_f64();
        self.status.write(&self.incidents.folder)
    }

    /// Replaces the report in the folder itself, which is the one that `unstall merge` reads.
    fn report(&mut self, ending: Ending) -> Result<Findings> {
        let found = Findings::of_logs(self.logs, &self.name, ending)?;
        self.try_to(|watcher| found.write(&watcher.incidents.folder));
        Ok(found)
    }

    fn examine_silence(&mut self) -> Result<()> {
        let found = self.report(Ending::Stopped(None))?;
        if self.logs.last_progress() > Some(self.progress) {
            return Ok(());
        }
        // A read that never returns looks like a server's wait for a request, and unseen threads may do anything.
        let may_hang = found.report.verdict.status == Verdict::CannotTell
            && self.status.state != State::Starting
            && found
                .report
                .threads
                .iter()
                .all(|thread| thread.own.is_empty() || !thread.moves && thread.state != "running")
            && found
                .report
                .threads
                .first()
                .is_none_or(|first| ["io", "blocked"].contains(&&*first.state) && !moves_data(first.pid));
        let is_stuck = found.report.verdict.status == Verdict::Hung;
        let (state, kind) = match self.status.state {
            _ if is_stuck && self.silence() >= found.sharers() * self.hang_after() => (State::Hung, Some(Kind::Hang)),
            state if is_stuck || may_hang => (State::Stalled, (state != State::Stalled).then_some(Kind::Stall)),
            State::Starting => (State::Starting, None),
            _ => (State::Idle, None),
        };
        self.status.state = state;
        kind.map_or(Ok(()), |kind| self.raise(kind, &found))
    }

    fn follow_steps(&mut self) -> Result<()> {
        self.is_behind = false;
        self.logs.prune(ENDED_PROCESSES);
        self.machines.truncate(MACHINES - 1);
        self.machines.push_front(Machine::now(&self.logs.pids()));
        let Some((recording, slowdown)) = self.counter.look(self.logs)? else {
            return if self.counter.pulse.affords_times { self.logs.time_gpu() } else { Ok(()) };
        };
        let mut found = Findings::of_slowdown(recording, &self.name, slowdown)?;
        let Some(finding) = found.report.findings.iter_mut().find(|finding| finding.rule == "slowdown") else {
            return Ok(());
        };
        finding.evidence.extend(self.machines[0].since(&self.machines[self.machines.len() - 1]));
        // All that the ring holds, so that the recording shows the steps before it too.
        found.recording = self.logs.snapshot(Ending::Stopped(None), u64::MAX)?;
        self.raise(Kind::Slowdown, &found)
    }

    fn raise(&mut self, kind: Kind, found: &Findings) -> Result<()> {
        let verdict = match (kind, found.report.verdict.status, found.report.findings.first()) {
            (Kind::Stall, Verdict::Hung, Some(first)) => {
                format!("It may hang, or its launches may be long: {}.", first.title)
            }
            _ => found.report.verdict.text.clone(),
        };
        self.status.counts[kind as usize] += 1;
        tell(&format!("unstall: {}. {verdict}", kind.name()));
        let folder = self.incidents.save(found)?;
        tell(&format!(
            "unstall: see {}",
            self.incidents.folder.join(&folder).join(crate::report_files::REPORT_HTML).display()
        ));
        self.status.incidents.retain(|old| self.incidents.folder.join(&old.folder).join(RECORDING).exists());
        self.status.incidents.push(Incident { folder: folder.clone(), kind, time: status::now(), verdict });
        self.try_to(Self::write_status);
        self.incidents.announce(&folder, &format!("{}, {}", self.name, kind.name()));
        Ok(())
    }

    /// A job that is cancelled in a hang, sooner than a hang takes, still gets its incident.
    pub fn finish(mut self, ending: Ending, exit_status: u8) {
        if self.status.state != State::Hung && !self.logs.is_empty() {
            self.try_to(|watcher| {
                let found = watcher.report(ending)?;
                match (found.report.verdict.status, ending) {
                    (Verdict::Hung, _) => watcher.raise(Kind::Hang, &found),
                    (Verdict::Failed, _) | (_, Ending::Exited(1..) | Ending::Killed(_)) => {
                        watcher.raise(Kind::Crash, &found)
                    }
                    _ => Ok(()),
                }
            });
        } else if self.logs.is_empty() {
            tell("unstall: nothing was watched, as the program never started CUDA here.");
        }
        (self.status.state, self.status.exit_status) = (State::Ended, Some(exit_status));
        self.try_to(Self::write_status);
    }
}
