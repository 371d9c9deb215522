//! The verdict, for a trace, a window and a rank of a job alike. It is the first status that applies:
//!
//! | Status | If |
//! |---|---|
//! | `hung`, `failed` | Progress says so |
//! | `cannot-tell` | The end was silent or unseen, or too much is missing |
//! | `slow` | Claimed rows are worth a warning, also one that is accepted or ignored |
//! | `cannot-tell` | A fault could lie in a corrupt table, or in what the replay misses |
//! | `host-bound` | The GPU idles for 15% or more |
//! | `healthy` | None of these |

use crate::base::{HOST_BOUND, MAIN_CAUSE, NEARLY_EMPTY, counted, grouped, list, percent, share, time};
use crate::report::{Cause, Finding, Portion, PortionKind, Report, Role, ShareGroup, Status, TraceSource, Verdict};
use crate::rules::is_estimate;

/// A rank's part in its job.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Part {
    Absent,
    Stuck,
    /// The job hangs elsewhere.
    Aside,
    Late,
    LateInTurn,
    Waiting,
    InStep,
}

fn status_of(role: Role) -> Status {
    match role {
        Role::Hang => Status::Hung,
        Role::Failure => Status::Failed,
        Role::Capture => Status::CannotTell,
        Role::Slowdown | Role::HostTime => Status::Slow,
    }
}

fn by_idle(busy: i64, window: i64) -> Status {
    if share(window - busy, window) >= HOST_BOUND { Status::HostBound } else { Status::Healthy }
}

/// `hidden` are the errors and warnings that the report does not list as such, and `hider` says what hides them.
pub(crate) fn judge(report: &Report, hidden: &[Finding], hider: &str, is_corrupt: bool) -> Verdict {
    let cannot_tell = |why: &str| (Status::CannotTell, format!("This trace cannot tell: {why}."));
    let worst =
        report.alarms().chain(hidden).map(|alarm| (status_of(alarm.role), alarm)).min_by_key(|&(status, _)| status);
    let (status, text) = match (worst, report.replay) {
        (Some((Status::Hung, first)), _) => {
            let at = first.since_ns.map_or(String::new(), |since| format!(" at {}", time(since)));
            (Status::Hung, format!("The program hung{at}: {}.", first.title))
        }
        (Some((Status::Failed, first)), _) => {
            let what = if report.trace.source == TraceSource::CoreDump { "The program" } else { "A CUDA call" };
            (Status::Failed, format!("{what} failed: {}.", first.title))
        }
        (Some((Status::CannotTell, first)), _) => cannot_tell(first.evidence.first().unwrap_or(&first.title)),
        (Some((_, first)), _) if report.alarms().next().is_none() => {
            (Status::Slow, format!("It is slower than it need be, for a cause that {hider}: {}.", first.title))
        }
        (Some((_, first)), _) => (Status::Slow, slow(report, first)),
        _ if report.trace.is_untimed => cannot_tell(
            "it shows no hang and no slowdown, but has no GPU times, which would have slowed the job. `unstall run` \
             judges its speed",
        ),
        (None, None) => cannot_tell("the window holds no GPU work"),
        _ if is_corrupt => cannot_tell("no rule found a fault, but a part of the file is corrupt"),
        (_, Some(replay)) if replay.is_off() => cannot_tell(&format!(
            "no rule found a fault, but the replay misses the recording by {}, so the run has waits that the trace \
             does not explain",
            percent(replay.error())
        )),
        _ => match by_idle(report.needed_ns(), report.run_ns()) {
            status if let Some(cold) = report.cold_start_ns() => (status, after_cold_start(report, cold)),
            Status::HostBound => (Status::HostBound, host_bound(report)),
            status => (status, healthy(report)),
        },
    };
    let text = match report.cold_start_ns().filter(|_| status >= Status::Slow) {
        Some(cold) => format!("{} {text} {WARM_UP}", cold_start(report, cold)),
        None => text,
    };
    Verdict { status, text }
}

/// By itself a rank that only waits looks slow, and the one that it waits for can look healthy.
pub(crate) fn of_rank(own: Status, (busy, window): (i64, i64), part: Part, has_warning: bool) -> Verdict {
    let (status, text) = match part {
        Part::Absent => (Status::Hung, "The others wait for it"),
        Part::Stuck => (Status::Hung, "It hangs because it waits for a peer"),
        Part::Aside => (own, "It is not among those that hang"),
        Part::Late => (Status::Slow, "It is late, and the others wait for it"),
        Part::LateInTurn => (Status::Slow, "The ranks wait for each other in turn"),
        Part::Waiting => (Status::Slow, "It waits for another, so its own savings count only once that is fixed"),
        Part::InStep => {
            (if has_warning { Status::Slow } else { by_idle(busy, window) }, "It keeps pace with the others")
        }
    };
    let is_grave = own < Status::Slow && !(status == Status::Hung && own == Status::CannotTell);
    Verdict { status: if is_grave { own } else { status }, text: format!("{text}.") }
}

fn worth(finding: &Finding) -> i64 {
    finding.masked_by.as_ref().map(|mask| mask.adds_ns).or(finding.saving_ns).or(finding.held_ns).unwrap_or(0)
}

/// The idle time that no warning claims, largest first.
fn unclaimed(report: &Report) -> impl Iterator<Item = &Portion> {
    report.account.iter().filter(|portion| portion.is_idle() && portion.rule.is_none())
}

fn slow(report: &Report, first: &Finding) -> String {
    let (window, fixes) = (
        report.run_ns(),
        counted(report.alarms().filter(|found| found.saving_ns.is_some() && !is_estimate(&found.rule)).count(), "fix"),
    );
    let lead = if share(worth(first), window) >= MAIN_CAUSE { "The main cause" } else { "Worth fixing" };
    let gain =
        report.prediction().map(|fixed| format!(" With {fixes}, {} would become {fixed}.", report.per_step(window)));
    let host: i64 =
        unclaimed(report).filter(|portion| portion.kind == PortionKind::Host).map(|portion| portion.time_ns).sum();
    let is_host_bound = 2 * host > window - report.combined_saving_ns;
    let rest = if is_host_bound { " Most of the rest is the GPU waiting for the host's own code." } else { "" };
    format!("{lead}: {}.{}{rest}", first.title, gain.unwrap_or_default())
}

/// A note that saves as much as a warning must, but not for sure, or not enough in all.
fn large_note(report: &Report) -> Option<String> {
    let part = |note: &Finding| share(note.saving_ns.unwrap_or(0), report.run_ns());
    let notes = report.findings.iter().filter(|note| part(note) >= 0.05 && note.covered_by.is_none());
    notes
        .max_by_key(|note| note.saving_ns)
        .map(|note| format!("No sure fix, though {} may save up to {}", note.rule, percent(part(note))))
}

const WARM_UP: &str = "To judge warm steps, run a few before the capture begins, as torch.profiler's \
    schedule(warmup=3) does, or record ten or more with `unstall run`.";

fn cold_start(report: &Report, cold: i64) -> String {
    let first =
        report.account.iter().filter(|portion| portion.cause == Some(Cause::FirstUse) && !portion.name.is_empty());
    let first = first.filter(|portion| 20 * portion.time_ns >= cold);
    let costs: Vec<String> = first.map(|portion| format!("{} ({})", portion.name, time(portion.time_ns))).collect();
    let part = percent(share(cold, report.run_ns()));
    format!("This is a cold start: {part} of it goes into first uses, which are paid once: {}.", list(&costs))
}

fn after_cold_start(report: &Report, cold: i64) -> String {
    let rest = report.run_ns() - cold;
    let found = large_note(report).unwrap_or("No fix found".to_owned());
    format!(
        "{found} in the other {}, in which the GPU is busy for {}.",
        time(rest),
        percent(share(report.gpu.busy_ns, rest))
    )
}

/// A window that was cut too short for the rules, which look for what recurs, says nothing by their silence.
pub(crate) fn of_short_window(verdict: &mut Verdict, has_most_of_a_step: bool) {
    if verdict.status == Status::HostBound || verdict.status == Status::Healthy && !has_most_of_a_step {
        let text = "This trace cannot tell: the window is too short to judge. Choose more steps.".to_owned();
        *verdict = Verdict { status: Status::CannotTell, text };
    }
}

fn host_bound(report: &Report) -> String {
    let (window, lead) =
        (report.run_ns(), large_note(report).map_or("No fix found, but the".to_owned(), |note| format!("{note}. The")));
    let mostly = report.breakdown.iter().find(|share| share.group == ShareGroup::Idle).map_or("", |share| &share.label);
    let named = unclaimed(report).filter(|portion| !portion.name.is_empty() && 20 * portion.time_ns >= window).take(2);
    let named: Vec<String> =
        named.map(|portion| format!("{} ({})", portion.label(), report.per_step(portion.time_ns))).collect();
    let most = if named.is_empty() { String::new() } else { format!("; the most is lost to: {}", list(&named)) };
    format!(
        "{lead} GPU idles for {} of the time, mostly while {mostly}{most}.",
        percent(share(window - report.gpu.busy_ns, window))
    )
}

fn healthy(report: &Report) -> String {
    let work =
        grouped(report.account.iter().filter(|portion| !portion.is_idle() && !portion.name.is_empty()), |portion| {
            &portion.name
        });
    let time_of = |same: &Vec<&Portion>| same.iter().map(|portion| portion.time_ns).sum::<i64>();
    let top = work.iter().take(3).filter(|same| 5 * time_of(same) >= time_of(&work[0]));
    let top: Vec<String> =
        top.map(|same| format!("{} ({})", same[0].name, percent(share(time_of(same), report.gpu.busy_ns)))).collect();
    let unasked = share(report.needed_ns() - report.gpu.busy_ns, report.run_ns());
    let busy = if unasked >= HOST_BOUND {
        format!(" The program waits for requests for {} of the time.", percent(unasked))
    } else if top.is_empty() {
        String::new()
    } else {
        format!(" The GPU is busy, most of all with {}.", list(&top))
    };
    let fill = report.gpu.sm_fill.filter(|&fill| fill < NEARLY_EMPTY && unasked < HOST_BOUND);
    let lead = fill.map_or("Nothing worth fixing".to_owned(), |fill| {
        format!("Nothing stalls, but the grids leave the GPU nearly empty: they fill {} of it", percent(fill))
    });
    let kernel = work.iter().find(|same| same[0].cause == Some(Cause::Kernel)).filter(|_| unasked < HOST_BOUND);
    let word = kernel.and_then(|same| same[0].name.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next());
    let next = word.filter(|word| !word.is_empty()).map(|word| {
        format!(" The kernels themselves were not judged; for that, run `ncu --set full -c 3 -k regex:{word} PROGRAM`.")
    });
    format!(
        "{}.{busy}{}",
        large_note(report).filter(|_| unasked < HOST_BOUND).unwrap_or(lead),
        next.unwrap_or_default()
    )
}

#[cfg(test)]
mod tests {
    use crate::report::Status;
    use crate::testing::{once, rounds};

    #[test]
    fn a_wait_that_nothing_explains_rules_out_healthy_once_it_is_worth_a_warning() {
        let status = |wait: i64| {
            let program = once(|t| t.launch("first", 50_000).launch_at("second", 50_000, 50_000 + wait));
            program.report().verdict.status
        };
        assert_eq!([2_000, 8_000].map(status), [Status::Healthy, Status::CannotTell]);
    }

    #[test]
    fn a_gpu_that_idles_for_15_percent_is_host_bound() {
        let status = |pause: i64| rounds(40, |t, _| t.host(pause).launch("step", 1000)).report().verdict.status;
        assert_eq!([1150, 1190].map(status), [Status::Healthy, Status::HostBound]);
    }

    /// The window lasts under a millisecond, so no fix is worth a warning.
    #[test]
    fn a_short_idle_window_is_not_healthy_and_its_large_note_is_named() {
        let verdict = rounds(90, |t, _| t.launch("step", 1)).report().verdict;
        assert_eq!(verdict.status, Status::HostBound);
        assert!(verdict.text.starts_with("No sure fix, though launch-bound may save up to 90%"), "{}", verdict.text);
    }

    #[test]
    fn a_small_fault_is_not_the_main_cause() {
        let lead = |pause: i64| rounds(40, |t, _| t.host(pause).launch("step", 1000).sync()).report().verdict.text;
        assert!(lead(70).starts_with("Worth fixing") && lead(500).starts_with("The main cause"));
    }
}
