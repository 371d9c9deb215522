//! Threads that sat in a CUDA call until the capture ended. Such a call has no row; only CPU samples show it.

use unstall_ingest::Frame;

use crate::api::Class;
use crate::candidate::{OpenBar, OpenPlace};
use crate::scope::grouped;
use crate::timeline::{Timeline, user_frame};
use crate::units::{MS, shorten, time};

const MIN_SAMPLES: usize = 5;
/// A thread whose last sample is older than this had gone to sleep or ended.
const RECENT: i64 = 250 * MS;

pub(super) struct Stuck {
    pub thread: u32,
    pub call: String,
    pub caller: Option<String>,
    pub since: i64,
    pub samples: usize,
}

impl Stuck {
    pub(super) fn sentence(&self, timeline: &Timeline) -> String {
        let caller =
            self.caller.as_ref().map_or(String::new(), |caller| format!(", called from {},", shorten(caller, 80)));
        format!(
            "{} is stuck in {}{caller} since {} ({} CPU samples)",
            timeline.thread_name(self.thread),
            self.call,
            time(self.since),
            self.samples
        )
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

/// Longest stuck first.
pub(super) fn threads(timeline: &Timeline) -> Vec<Stuck> {
    let (samples, stacks) = (&timeline.trace.samples, &timeline.trace.stacks);
    let stuck = |rows: Vec<u32>| {
        let (mut found, mut since, mut count) = (None, 0, 0);
        let mut last_seen = timeline.trace.capture.end;
        for row in rows.into_iter().rev().map(|row| row as usize) {
            if last_seen - samples.time[row] > RECENT.max(timeline.trace.capture.end / 50) {
                break;
            }
            last_seen = samples.time[row];
            let Some(stack) = stacks.get(samples.stack[row] as usize) else { continue };
            // A stack that could not be unwound says nothing either way.
            match call_on(stack) {
                Some(call)
                    if found.is_none_or(|(known, _): ((&str, Option<&str>), u32)| {
                        known.0 == call.0 && (known.1 == call.1 || call.1.is_none())
                    }) =>
                {
                    (found, since, count) = (found.or(Some((call, samples.thread[row]))), samples.time[row], count + 1);
                }
                None if !stack.iter().any(user_frame) => {}
                _ => break,
            }
        }
        let ((call, caller), thread) = found.filter(|_| count >= MIN_SAMPLES)?;
        // Samples are sparse. The call began when the thread's last recorded one returned, if that was just before.
        let returned =
            timeline.calls.thread.iter().rposition(|&other| other == thread).map(|call| timeline.calls.end[call]);
        let since = returned.filter(|returned| since - returned < RECENT / 5).unwrap_or(since);
        Some(Stuck { thread, call: call.to_owned(), caller: caller.map(str::to_owned), since, samples: count })
    };
    let mut found: Vec<Stuck> =
        grouped(0..samples.len() as u32, |row| samples.thread[row as usize]).into_iter().filter_map(stuck).collect();
    found.sort_by_key(|stuck| stuck.since);
    found
}
