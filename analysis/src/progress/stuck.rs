//! Threads that sat in a CUDA call until the capture ended. `unstall run` records such a call. In an export it has no
//! row, and only CPU samples show it.

use rustc_hash::FxHashSet;
use unstall_ingest::{Class, Frame, Source};

use crate::base::{Id, MIN_STUCK, MS, REPEATED, Span, ThreadId, grouped, time};
use crate::diagnosis::{OpenBar, OpenPlace};
use crate::libraries::user_frame;
use crate::progress::Scene;
use crate::timeline::{Place, Range, Sample, place_of};

/// What a user sees of a kernel that never ends.
pub(super) const SYMPTOMS: &str = "device printf prints nothing meanwhile, as it is flushed only at a sync; and near \
                                   100% \"GPU utilization\" means only that some kernel is running, not that the SMs \
                                   are full";

pub(super) const TAKE_A_DUMP: &str = "`unstall run --dump --timeout 30s -- PROGRAM` shows the line";

pub(super) const OWN_STREAMS: &str = "if the kernel waits for a later kernel or copy, or is meant to run for ever, \
                                      give them non-blocking streams of their own, copy with cudaMemcpyAsync, and load \
                                      the kernels beforehand (cudaFuncGetAttributes)";

const MIN_SAMPLES: usize = 5;
/// A thread whose last sample is older than this had gone to sleep or ended.
const RECENT: i64 = 250 * MS;

pub(super) struct Stuck {
    pub thread: ThreadId,
    pub call: String,
    pub caller: Option<Place>,
    pub since: i64,
    /// None if the call itself was recorded.
    pub samples: Option<usize>,
}

impl Stuck {
    pub(super) fn sentence(&self, scene: &Scene) -> String {
        let caller = self.caller.as_ref().map_or(String::new(), |caller| format!(", called from {},", caller.label()));
        let samples = self.samples.map_or(String::new(), |count| format!(" ({count} CPU samples)"));
        format!(
            "{} is stuck in {}{caller} since {}{samples}",
            scene.thread_name(self.thread),
            self.call,
            time(self.since)
        )
    }

    /// `thread 12, in cudaMemcpy at main.cu:28`.
    pub(super) fn who(&self, scene: &Scene) -> String {
        let caller = self.caller.as_ref().map_or(String::new(), |caller| format!(" at {}", caller.label()));
        format!("{}, in {}{caller}", scene.thread_name(self.thread), self.call)
    }

    /// From the call's start until its process was last seen.
    pub(super) fn span(&self, scene: &Scene) -> Span {
        Span::new(self.since, scene.end_of_process(scene.threads[self.thread].process))
    }

    pub(super) fn bar(&self) -> OpenBar {
        OpenBar {
            place: OpenPlace::Thread(self.thread),
            since: self.since,
            label: format!("{} never returns", self.call),
        }
    }
}

/// The outermost CUDA call on a stack that can wait, and the user's function above it.
fn call_on(stack: &[Frame]) -> Option<(&str, Option<&str>)> {
    let can_wait = |frame: &Frame| {
        !matches!(Class::of(frame.function.split("_v").next().unwrap_or_default()), Class::Other | Class::FindKernel)
    };
    let depth = stack.iter().rposition(can_wait)?;
    Some((
        &stack[depth].function,
        stack[depth..].iter().find(|frame| user_frame(frame)).map(|frame| frame.function.as_str()),
    ))
}

/// The call that a thread's last samples all show, if there is one.
fn stuck_in(scene: &Scene, samples: &[Sample]) -> Option<Stuck> {
    let (mut found, mut since, mut count) = (None::<(&str, Option<&str>)>, 0, 0);
    let mut last_seen = scene.capture.end;
    for sample in samples.iter().rev() {
        if std::mem::replace(&mut last_seen, sample.time) - sample.time > RECENT.max(scene.capture.end / 50) {
            break;
        }
        let Some(stack) = sample.stack.map(|stack| &scene.stacks[stack]) else { continue };
        match call_on(stack) {
            Some((call, caller))
                if found.is_none_or(|known| known.0 == call && (known.1 == caller || caller.is_none())) =>
            {
                found.get_or_insert((call, caller));
                (since, count) = (sample.time, count + 1);
            }
            // A stack that could not be unwound says nothing either way.
            None if !stack.iter().any(user_frame) => {}
            _ => break,
        }
    }
    let ((call, caller), thread) = (found.filter(|_| count >= MIN_SAMPLES)?, samples[0].thread);
    // Samples are sparse. The call began when the thread's last recorded one returned, if that was just before.
    let returned = scene.calls.iter().rfind(|call| call.thread == thread).map(|call| call.span.end);
    let since = returned.filter(|returned| since - returned < RECENT / 5).unwrap_or(since);
    Some(Stuck {
        thread,
        call: call.to_owned(),
        caller: caller.map(|name| Place::Function(name.to_owned())),
        since,
        samples: Some(count),
    })
}

/// From the last CUDA call to the last range, if ranges that used to hold calls go on without any. Then the profiler has
/// stopped, and not the program.
pub(super) fn records_stop(scene: &Scene) -> Option<Span> {
    let last = scene.calls.last().filter(|_| scene.source == Source::Nsight)?.span.start;
    let first_later = scene.ranges_before(last + 1);
    (scene.ranges().len() - first_later >= REPEATED).then_some(())?;
    let label = |range: &Range| (range.thread, scene.range_labels[range.name].as_deref());
    let launches = |range: &Range| scene.calls_in(range.span).iter().any(|call| scene.calls[call].op.is_some());
    let working: FxHashSet<_> = scene.ranges().take(first_later).filter(launches).map(|range| label(&range)).collect();
    let later = || scene.ranges().skip(first_later).filter(|range| working.contains(&label(range)));
    let end = later().map(|range| range.span.start).max()?;
    (later().count() >= REPEATED && end - last >= MIN_STUCK).then(|| Span::new(last, end))
}

/// Longest stuck first.
pub(super) fn threads(scene: &Scene) -> Vec<Stuck> {
    let mut returned = scene.threads.each_with(i64::MIN);
    let sampled = scene.samples.iter().filter(|_| scene.source == Source::Nsight);
    if sampled.clone().next().is_some() {
        scene.calls.iter().for_each(|call| returned[call.thread] = call.span.end.max(returned[call.thread]));
    }
    let sampled = sampled.map(|sample| Sample {
        time: sample.time,
        thread: Id::known(sample.thread),
        stack: Id::from_column(sample.stack),
    });
    let by_thread = grouped(sampled.filter(|sample| sample.time > returned[sample.thread]), |sample| sample.thread);
    let mut found: Vec<Stuck> = by_thread.iter().filter_map(|samples| stuck_in(scene, samples)).collect();
    found.extend(scene.remains.open_calls.iter().map(|call| Stuck {
        thread: call.thread,
        call: scene.call_names[call.name].clone(),
        caller: call.stack.and_then(|stack| place_of(&scene.stacks[stack], false, &[])),
        since: call.start,
        samples: None,
    }));
    found.sort_by_key(|stuck| stuck.since);
    found
}
