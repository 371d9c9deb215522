//! What changed between two reports.

mod likeness;
mod noise;
mod pairs;
mod parts;

use std::collections::BTreeMap;

use serde::Serialize;

use crate::base::{percent, share};
use crate::report::{Finding, Mask, Report, SCHEMA_VERSION, Severity, Status, TableRow, WindowKind};

pub use noise::Spread;
pub use parts::Part;

/// A kernel's total must change by this share of itself, and by a tenth of this of the window, to be listed.
const NOTICEABLE: f64 = 0.05;

#[derive(Debug, Serialize)]
pub struct Diff {
    pub schema_version: u32,
    pub before: Side,
    pub after: Side,
    /// Negative if it got slower. Null unless both windows hold a run that ended and can be judged.
    pub measured_gain_ns: Option<i64>,
    /// What the first report predicted for the warnings that are gone. Null if none is.
    pub predicted_gain_ns: Option<i64>,
    pub gone: Vec<Brief>,
    pub new: Vec<Brief>,
    pub changed: Vec<Changed>,
    pub unchanged: Vec<Brief>,
    /// Over the whole traces, whatever the windows. Largest change first.
    pub kernels: Vec<KernelChange>,
    /// How the work of a step differs, if it does. A shorter step is then a gain only if the results are the same.
    pub work_changed: Option<String>,
    /// What makes the runs hard to compare.
    pub caveats: Vec<String>,
    /// Largest change first. Their changes sum to the opposite of `measured_gain_ns`. Empty if that is null.
    pub parts: Vec<Part>,
    /// How large a gain or loss chance can give, from the spread of the steps and of the baselines.
    pub noise_ns: i64,
    pub is_noise: bool,
    /// How many runs stand behind `before`, which is their median.
    pub baselines: usize,
    /// Null if none was asked for.
    pub gate: Option<Gate>,
}

#[derive(Debug, Serialize)]
pub struct Gate {
    pub passed: bool,
    /// The share by which the run may be slower.
    pub fail_over: Option<f64>,
    pub fail_on_new_warning: bool,
    /// Why it failed.
    pub reasons: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Side {
    pub name: String,
    pub status: Status,
    /// Without the recorder's cost, if both runs give that.
    pub window_ns: i64,
    pub gpus: Vec<String>,
    /// The mean time of a step, if the runs are compared by their steps.
    pub step_ns: Option<i64>,
    pub spread: Option<Spread>,
}

#[derive(Debug, Serialize)]
pub struct Brief {
    pub id: String,
    pub rule: String,
    pub severity: Severity,
    pub title: String,
    pub site: String,
    pub count: u64,
    pub saving_ns: Option<i64>,
    pub masked_by: Option<Mask>,
    pub why: Vec<String>,
    pub fix: String,
}

#[derive(Debug, Serialize)]
pub struct Changed {
    pub before: Brief,
    pub after: Brief,
}

#[derive(Debug, Serialize)]
pub struct KernelChange {
    pub name: String,
    pub before_count: u64,
    pub after_count: u64,
    pub before_ns: i64,
    pub after_ns: i64,
}

impl Brief {
    /// What its fix saves, once another that hides it is made.
    pub fn worth_ns(&self) -> i64 {
        self.masked_by.as_ref().map_or(self.saving_ns.unwrap_or(0), |mask| mask.adds_ns)
    }
}

fn brief(finding: &Finding) -> Brief {
    let Finding { rule, severity, title, site, count, saving_ns, .. } = finding;
    Brief {
        id: finding.id.clone(),
        rule: rule.clone(),
        severity: *severity,
        title: title.clone(),
        site: site.label.clone(),
        count: *count,
        saving_ns: *saving_ns,
        masked_by: finding.masked_by.clone(),
        why: finding.evidence.clone(),
        fix: finding.fix.clone(),
    }
}

fn kernel_changes(before: &Report, after: &Report) -> Vec<KernelChange> {
    let mut by_name: BTreeMap<&str, [Option<&TableRow>; 2]> = BTreeMap::new();
    for (side, report) in [before, after].into_iter().enumerate() {
        report.tables.kernels.iter().for_each(|row| by_name.entry(&row.name).or_default()[side] = Some(row));
    }
    let change = |(name, rows): (&str, [Option<&TableRow>; 2])| {
        let [(before_count, before_ns), (after_count, after_ns)] =
            rows.map(|row| row.map_or((0, 0), |row| (row.count, row.total_ns)));
        KernelChange { name: name.to_owned(), before_count, after_count, before_ns, after_ns }
    };
    let size = |change: &KernelChange| (change.after_ns - change.before_ns).abs();
    let is_noticeable = |change: &KernelChange| {
        size(change) as f64 > NOTICEABLE * (change.before_ns as f64).max(before.window_ns() as f64 / 10.0)
    };
    let mut changes: Vec<KernelChange> = by_name.into_iter().map(change).filter(is_noticeable).collect();
    changes.sort_by_key(|change| -size(change));
    changes
}

/// Whether a step is the same thing in both runs. A fix can join many steps into one, as a CUDA graph does, and then
/// both the time in a step's kernels and their number change.
fn have_like_steps(before: &Report, after: &Report) -> bool {
    let is_within = |a: f64, b: f64, times: f64| a.max(b) <= times * a.min(b);
    before.window_steps().zip(after.window_steps()).is_some_and(|(a, b)| {
        let [old, new] = [(before, a), (after, b)].map(|(run, steps)| run.totals.kernels as f64 / steps.total as f64);
        a.total.abs_diff(b.total) <= 1
            || is_within(a.kernel_ns as f64, b.kernel_ns as f64, 3.0)
            || old > 0.0 && is_within(old, new, 1.5)
    })
}

/// Whether two reports judge the same part of their runs.
pub fn have_like_windows(before: &Report, after: &Report) -> bool {
    let (old, new) = (&before.window, &after.window);
    have_like_steps(before, after) || old.kind != WindowKind::Steps && (old.kind, &old.range) == (new.kind, &new.range)
}

/// Why the windows' lengths say nothing of the runs' speeds, if so.
fn why_unlike(before: &Report, after: &Report) -> Option<String> {
    let (old, new) = (&before.window, &after.window);
    let why = match old.kind {
        _ if have_like_steps(before, after) => return None,
        _ if !have_like_windows(before, after) => {
            format!("The runs are not timed, as their windows differ: {} before, and {} after.", old.label, new.label)
        }
        WindowKind::Times if old.from_ns != new.from_ns || !old.reaches_end || !new.reaches_end => {
            "The runs are not timed, as the length of a window that was chosen by times says nothing of their speed."
                .to_owned()
        }
        WindowKind::Range => return None,
        _ if before.trace.was_stopped || after.trace.was_stopped => {
            "The runs are not timed: they have no steps in common, and were not both left to do all their work."
                .to_owned()
        }
        _ => return None,
    };
    Some(format!("{why} Compare their steps, or one range."))
}

/// Where steps are compared, the gains are those over the first run's steps.
pub fn compare(before: &Report, after: &Report) -> Diff {
    let by_steps = have_like_steps(before, after);
    let counts = before.window_steps().zip(after.window_steps()).filter(|_| by_steps);
    let scale = counts.map_or(1.0, |(before, after)| before.count as f64 / after.count as f64);
    let scaled = |time: i64| (time as f64 * scale).round() as i64;
    // Both runs lose their recorder's cost, or neither.
    let is_unprofiled =
        [before, after].iter().all(|run| run.replay.is_some_and(|replay| replay.unprofiled_ns.is_some()));
    let length = |report: &Report| if is_unprofiled { report.run_ns() } else { report.window_ns() };
    let side = |report: &Report| Side {
        name: report.trace.name.clone(),
        status: report.verdict.status,
        window_ns: length(report),
        gpus: report.trace.gpus.clone(),
        step_ns: report.window_steps().filter(|_| by_steps).map(|steps| length(report) / steps.count as i64),
        spread: report.window_steps().filter(|_| by_steps).map(Spread::of),
    };
    let is_timed = |report: &Report| !matches!(report.verdict.status, Status::Hung | Status::CannotTell);
    let are_timed = is_timed(before) && is_timed(after);
    let unlike = why_unlike(before, after).filter(|_| are_timed);
    let mut diff = Diff {
        schema_version: SCHEMA_VERSION,
        before: side(before),
        after: side(after),
        measured_gain_ns: (are_timed && unlike.is_none()).then(|| length(before) - scaled(length(after))),
        predicted_gain_ns: None,
        gone: Vec::new(),
        new: Vec::new(),
        changed: Vec::new(),
        unchanged: Vec::new(),
        kernels: kernel_changes(before, after),
        work_changed: before
            .window_steps()
            .zip(after.window_steps())
            .and_then(|(old, new)| likeness::of_work(old, new)),
        caveats: unlike.into_iter().chain(likeness::caveats(before, after)).collect(),
        parts: Vec::new(),
        noise_ns: 0,
        is_noise: false,
        baselines: 1,
        gate: None,
    };
    if let Some(gain) = diff.measured_gain_ns {
        diff.parts = parts::compare(before, after, is_unprofiled, scale, -gain);
        (diff.noise_ns, diff.is_noise) = counts.map_or((0, false), |(a, b)| noise::between(a, b));
    }
    for pair in pairs::pair_up(before, after) {
        match pair {
            (Some(old), Some(new)) => {
                let moved = share(scaled(new.saving_ns.unwrap_or(0)) - old.saving_ns.unwrap_or(0), before.window_ns())
                    .abs()
                    > NOTICEABLE / 2.0;
                if moved
                    || (old.count as f64 - new.count as f64 * scale).abs()
                        > if by_steps { NOTICEABLE * old.count as f64 } else { 0.0 }
                    || old.severity != new.severity
                {
                    diff.changed.push(Changed { before: brief(old), after: brief(new) });
                } else {
                    diff.unchanged.push(brief(new));
                }
            }
            (old, new) => {
                diff.gone.extend(old.map(brief));
                diff.new.extend(new.map(brief));
            }
        }
    }
    diff.changed.sort_by_key(|pair| -(scaled(pair.after.worth_ns()) - pair.before.worth_ns()).abs());
    // A report prices each fix alone and all together. For some of several, their sum is the best that it offers.
    let savings: Vec<i64> = diff.gone.iter().filter_map(|gone| gone.saving_ns).collect();
    let are_all = savings.len() == before.alarms().filter(|finding| finding.saving_ns.is_some()).count();
    diff.predicted_gain_ns = (!savings.is_empty()).then(|| {
        if are_all { before.combined_saving_ns } else { savings.iter().sum::<i64>().min(before.combined_saving_ns) }
    });
    diff
}

/// Compares with the median of several runs, and takes the differences between those as noise. There must be one.
pub fn compare_with_many(baselines: &[Report], after: &Report) -> Diff {
    let slowdown = |diff: &Diff| diff.slowdown().unwrap_or(f64::INFINITY);
    let mut diffs: Vec<Diff> = baselines.iter().map(|before| compare(before, after)).collect();
    let mut caveats = crate::base::distinct(diffs.iter().flat_map(|diff| diff.caveats.clone()));
    diffs.sort_by(|a, b| slowdown(a).total_cmp(&slowdown(b)));
    // Each baseline's time, as a share of the new run's, from the slowest.
    let times: Vec<f64> = diffs.iter().filter_map(Diff::slowdown).map(|slowdown| 1.0 / (1.0 + slowdown)).collect();
    let (middle, usual) = (times.len() / 2, noise::usual_runs(&times));
    let odd = (0..diffs.len()).filter(|at| !usual.contains(at) && !times.is_empty());
    caveats
        .extend(odd.map(|at| format!("The baseline {} is unlike the others, and is left out.", diffs[at].before.name)));
    // A warning comes and goes round its threshold, so it is known if any usual baseline has it. An error needs most.
    let key = |brief: &Brief| (brief.rule.clone(), brief.site.clone(), brief.title.clone());
    let has = |diff: &Diff, new: &Brief| diff.new.iter().all(|other| key(other) != key(new));
    let is_known = |new: &Brief| match new.severity {
        Severity::Error => 2 * diffs.iter().filter(|diff| has(diff, new)).count() > diffs.len(),
        _ => diffs[usual.clone()].iter().any(|diff| has(diff, new)),
    };
    let known: Vec<_> = diffs[middle].new.iter().filter(|new| is_known(new)).map(key).collect();
    let mut diff = diffs.swap_remove(middle);
    if let Some(gain) = diff.measured_gain_ns.filter(|_| usual.len() > 1) {
        let between =
            ((times[usual.start] - times[usual.end - 1]) / times[middle] * diff.before.window_ns as f64) as i64;
        (diff.noise_ns, diff.is_noise) = (diff.noise_ns.max(between), diff.is_noise || gain.abs() <= between);
    }
    diff.unchanged.extend(diff.new.extract_if(.., |new| known.contains(&key(new))));
    Diff {
        baselines: baselines.len(),
        caveats: if baselines.len() > 1 { caveats } else { diff.caveats.clone() },
        ..diff
    }
}

impl Diff {
    /// A new hang or failed call fails either gate. It leaves no gate where one would pass what was not judged.
    pub fn judge(&mut self, fail_over: Option<f64>, fail_on_new_warning: bool) {
        let fails = |new: &&Brief| new.severity == Severity::Error || fail_on_new_warning;
        let tell = |new: &Brief| format!("new {} {}: {}", new.severity.name(), new.rule, new.title);
        let mut reasons: Vec<String> = self.new.iter().filter(fails).map(tell).collect();
        let over = self.slowdown().zip(fail_over).filter(|(slowdown, limit)| slowdown > limit && !self.is_noise);
        reasons.extend(
            over.map(|(slowdown, limit)| format!("{} slower, more than {}", percent(slowdown), percent(limit))),
        );
        let is_judged = [self.before.status, self.after.status].iter().all(|&status| status != Status::CannotTell)
            && (fail_over.is_none() || self.measured_gain_ns.is_some());
        let gate = Gate { passed: reasons.is_empty(), fail_over, fail_on_new_warning, reasons };
        self.gate = Some(gate).filter(|gate| is_judged || !gate.passed);
    }

    /// By what share the window grew, if both were timed.
    pub fn slowdown(&self) -> Option<f64> {
        self.measured_gain_ns.map(|gain| share(-gain, self.before.window_ns))
    }
}
