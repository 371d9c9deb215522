//! A program that was ended long after it last used the GPU, and what its threads say of that.

use unstall_ingest::{Doing, Loss, Source};

use super::Scene;
use super::stance::Stance;
use crate::base::{CallId, MIN_ABSENCE, MIN_STUCK, OpId, Span, TIMES_ANY};
use crate::libraries::Duty;

pub(super) enum Why<'a> {
    /// There are no samples to tell.
    Unseen,
    Idle,
    /// This thread works, or stands where a healthy program may too.
    Unclear(Stance<'a>),
    /// The launching thread waits, and none of the others works.
    Hung(Stance<'a>, Vec<Stance<'a>>),
}

pub(super) struct Silence<'a> {
    pub span: Span,
    /// The last call that issued work.
    pub last: Option<CallId>,
    pub why: Why<'a>,
}

fn explain<'a>(scene: &Scene<'a>, last: Option<CallId>, least: i64) -> Option<Why<'a>> {
    let mut all = Stance::all(scene.timeline);
    let launcher = last.map(|last| scene.calls[last].thread);
    let pid = scene.capture.attached.as_ref().map(|attached| attached.pid);
    let first = all.iter().map(|stance| stance.thread).min_by_key(|&thread| Some(scene.threads[thread].tid) != pid);
    let process = scene.threads[launcher.or(first)?].process;
    let is_main = |stance: &Stance| scene.threads[stance.thread].tid == scene.processes[process].pid;
    let own = all.iter().position(|stance| Some(stance.thread) == launcher && stance.user_frame().is_some());
    let own = all.remove(own.or_else(|| all.iter().position(is_main))?);
    let holder = |stance: &Stance| scene.activity(stance.activity).holder;
    let mut chain =
        std::iter::successors(holder(&own), |&thread| holder(all.iter().find(|other| other.thread == thread)?));
    let is_circle = chain.by_ref().take(64).any(|thread| thread == own.thread);
    // The libraries' own threads spin while they wait. So do the job's other ranks.
    let may_deliver = |other: &Stance| match scene.threads[other.thread].process {
        same if same == process => other.user_frame().is_some() || other.duty().is_some(),
        other => scene.processes[other].last_seen.is_none(),
    };
    let worker = all.iter().position(|other| other.is_busy && may_deliver(other)).filter(|_| !is_circle);
    let waits = match own.doing() {
        Doing::Locked | Doing::AwaitsChild => true,
        Doing::Polling | Doing::Receiving | Doing::Blocked | Doing::Sleeping => {
            matches!(own.duty(), Some(Duty::Loads | Duty::AwaitsPeer))
        }
        _ => false,
    };
    let is_in_cuda = scene
        .remains
        .open_calls
        .iter()
        .any(|call| scene.threads[call.thread].process == process && scene.capture.end - call.start >= MIN_ABSENCE);
    Some(match worker {
        _ if is_in_cuda => Why::Unseen,
        _ if own.awaits_requests() => Why::Idle,
        _ if own.is_busy || !waits || own.span.length() < least => Why::Unclear(own),
        Some(worker) => Why::Unclear(all.remove(worker)),
        None => Why::Hung(own, all),
    })
}

pub(super) fn find<'a>(scene: &Scene<'a>) -> Option<Silence<'a>> {
    let is_running = scene.remains.pending.iter().any(|work| scene.calls[work.call].class.launches())
        || scene.source != Source::Recorder && scene.processes.iter().any(|process| process.unfinished > 0);
    let is_whole = scene.capture.losses.iter().all(|loss| !matches!(loss, Loss::OverLimit(_) | Loss::DiskFull(_)));
    (scene.was_stopped() && !is_running && is_whole && super::stuck::records_stop(scene).is_none()).then_some(())?;
    let last = scene.calls.ids().iter().rfind(|&call| scene.calls[call].class.issues_work());
    let since = last.map_or(0, |last| scene.calls[last].span.end).max(scene.op_reach.last_end().unwrap_or(0));
    let span = Span::new(since, scene.capture.ended_at.unwrap_or(scene.capture.end));
    let steady = scene.steps.as_ref().map_or(Span::default(), |found| found.span_of(found.steady()));
    let pause = |reached: &mut i64, op: OpId| {
        let before = std::mem::replace(reached, scene.end_of(op).max(*reached));
        Some(scene.ops[op].span.start - before)
    };
    let longest = scene.ops_in(steady).scan(steady.start, pause).max().unwrap_or(0);
    (span.length() >= MIN_ABSENCE.max(longest * 3 / 2)).then_some(())?;
    let why = explain(scene, last, MIN_STUCK.max(TIMES_ANY * longest)).unwrap_or(Why::Unseen);
    (last.is_some() || matches!(why, Why::Hung(..))).then_some(Silence { span, last, why })
}
