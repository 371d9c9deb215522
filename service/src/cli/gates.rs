//! The gates that a trace or a job must pass.

use clap::ValueEnum;
use unstall_analysis::job::number_ranges;
use unstall_analysis::job::{Job, Member};
use unstall_analysis::report::{Severity, Status};
use unstall_analysis::units::{percent, share};

use super::print::{Judged, Outcome};
use crate::messages::tell;
use crate::values;

#[derive(clap::Args, Clone, Default)]
pub struct Gates {
    /// Exit with 1 if there is a finding this severe
    #[arg(long, value_enum, value_name = "SEVERITY")]
    fail_on: Option<Level>,
    /// Exit with 1 if the fixes together save more than this share of the window, such as 10%
    #[arg(long, value_name = "PERCENT", value_parser = values::percentage)]
    fail_over: Option<f64>,
    /// Exit with 1 if the GPU is idle for more than this share of the window; a host-bound run fails 15%
    #[arg(long, value_name = "PERCENT", value_parser = values::percentage)]
    fail_idle: Option<f64>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Level {
    Warning,
    Error,
    /// With nothing to compare with, every warning is new.
    #[value(hide = true)]
    NewWarning,
}

fn fail(name: &str, why: &str) -> Outcome {
    tell(&format!("gate failed: {name}: {why}"));
    Outcome::GateFailed
}

impl Gates {
    pub fn are_set(&self) -> bool {
        self.fail_on.is_some() || self.fail_over.is_some() || self.fail_idle.is_some()
    }

    /// Beside a comparison: the share by which the run may be slower, whether a new warning fails, and the other gates.
    pub fn split(&self) -> (Option<f64>, bool, Self) {
        let fail_on = self.fail_on.filter(|&level| level != Level::NewWarning);
        (self.fail_over, fail_on != self.fail_on, Self { fail_on, fail_over: None, ..self.clone() })
    }

    /// Why warnings whose fixes save this share fail.
    fn of_warnings(&self, any: bool, saving: f64) -> Option<String> {
        let over = self.fail_over.filter(|&limit| saving > limit);
        (any && matches!(self.fail_on, Some(Level::Warning | Level::NewWarning)))
            .then(|| "it has a warning".to_owned())
            .or(over.map(|limit| format!("its fixes save {}, more than {}", percent(saving), percent(limit))))
    }

    /// Says on standard error why a gate fails. A rank's warnings are for its job to judge.
    fn of_member(&self, trace: &Member, is_rank: bool) -> Outcome {
        let warned = self.of_warnings(trace.is_warned, share(trace.combined_saving_ns, trace.window_ns));
        let idle = share(trace.window_ns - trace.busy_ns, trace.window_ns);
        match (warned.filter(|_| !is_rank), self.fail_idle) {
            _ if !self.are_set() => Outcome::Done,
            _ if trace.errors > 0 => fail(&trace.name, "it has an error"),
            (Some(why), _) => fail(&trace.name, &why),
            _ if trace.status == Status::CannotTell => {
                tell(&format!(
                    "error: {}: a gate cannot pass a run that was not judged. {}",
                    trace.name, trace.verdict
                ));
                Outcome::CouldNot
            }
            (_, Some(limit)) if idle > limit => {
                fail(&trace.name, &format!("its GPU is idle for {}, more than {}", percent(idle), percent(limit)))
            }
            _ => Outcome::Done,
        }
    }

    pub fn check(&self, trace: &Member) -> Judged {
        Judged { outcome: self.of_member(trace, false), status: trace.status }
    }

    /// Where the ranks' collectives are matched, it is the job's findings and saving that count, as its report shows
    /// them.
    pub fn check_job(&self, job: &Job) -> Judged {
        let warned = job
            .findings
            .iter()
            .any(|shared| shared.severity != Severity::Note && !unstall_analysis::is_estimate(&shared.rule));
        let saving = job.ranks.as_ref().map(|ranks| share(job.saving_ns(), ranks.window_ns));
        let missing = (self.are_set() && !job.missing_ranks.is_empty())
            .then(|| format!("it has no report for rank {}", number_ranges(&job.missing_ranks)));
        let own =
            missing.or(saving.and_then(|saving| self.of_warnings(warned, saving))).map(|why| fail("the job", &why));
        let outcomes = job.members.iter().map(|member| self.of_member(member, saving.is_some())).chain(own);
        let status = job.members.iter().map(|member| member.status).min().unwrap_or(Status::CannotTell);
        Judged { outcome: outcomes.max().unwrap_or(Outcome::Done), status }
    }
}
