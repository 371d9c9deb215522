//! Measures the delays of a machine in its recordings, as plain data for a trace generator.

use std::collections::BTreeMap;

use unstall_ingest::{Class, Device, Direction, Kind, Trace};

use crate::base::{CallId, Id, Ids, LONG_GAP, Span};
use crate::libraries::CUDA;
use crate::replay::Samples;
use crate::timeline::{Block, Timeline, Trigger};

/// A copy from this size on shows the bandwidth, and one up to this size the fixed cost.
const LARGE_COPY: u64 = 1 << 20;
const SMALL_COPY: u64 = 4096;
/// No recording counts for more samples than this, so that a long one does not decide alone.
const PER_TRACE: usize = 5000;
/// The same for a framework's, whose calls carry more arguments and run with colder caches than the generator's.
const PER_FRAMEWORK_TRACE: usize = 100;

/// Samples of each quantity, in nanoseconds, or for the `_per_mib` ones in nanoseconds a MiB.
#[derive(Default)]
pub struct Measurements {
    /// Of the first recording that describes its GPU.
    pub device: Option<Device>,
    pub gpus: Vec<String>,
    pub samples: BTreeMap<&'static str, Vec<i64>>,
}

impl Measurements {
    /// False if the trace is of no use.
    pub fn add(&mut self, trace: Trace) -> bool {
        let (timeline, _) = Timeline::new(trace);
        self.device = self.device.take().or_else(|| timeline.devices.iter().find(|device| device.sms > 0).cloned());
        self.gpus.extend(timeline.devices.iter().map(|device| device.name.clone()).filter(|name| !name.is_empty()));
        self.gpus.sort();
        self.gpus.dedup();
        // Taking stacks slows every call down.
        if timeline.has_native_stacks() {
            return false;
        }
        let limit = if timeline.framework == CUDA { PER_TRACE } else { PER_FRAMEWORK_TRACE };
        for (name, samples) in measure(&timeline) {
            self.samples.entry(name).or_default().extend(samples.iter().step_by(samples.len().div_ceil(limit).max(1)));
        }
        true
    }
}

fn measure(timeline: &Timeline) -> BTreeMap<&'static str, Vec<i64>> {
    let Samples { issue, latency, gap, handover, wake, idle_sync, .. } = Samples::measure(timeline);
    let ([_, graph_launch, copy_call, _], [launch_latency, _, copy_latency, _]) = (issue, latency);
    let [[kernel_gap, _, to_copy, _], _, [from_copy, ..], _] = gap;
    let mut found = BTreeMap::from([
        ("graph_launch_call", graph_launch),
        ("copy_call", copy_call),
        ("launch_latency", launch_latency),
        ("copy_latency", copy_latency),
        ("kernel_gap", kernel_gap),
        ("copy_gap", [to_copy, from_copy].concat()),
        ("stream_handover", handover.concat()),
        ("sync_wake", wake),
        ("idle_sync_call", idle_sync),
    ]);
    let mut add = |name: &'static str, value: i64| found.entry(name).or_default().push(value);
    let mut has_freed = false;
    // Between the calls of a framework lies its own dispatch, which is not the machine's timing.
    let is_native = timeline.framework == CUDA;
    for call in timeline.calls.ids().iter() {
        let (Span { start, end }, class, wait) =
            (timeline.calls[call].span, timeline.calls[call].class, timeline.wait_of(call));
        let own = end - start - wait.map_or(0, |wait| wait.blocked);
        has_freed |= matches!(class, Class::Free | Class::HostFree);
        match class {
            // Before the first free, allocations also pay for setting the context up.
            Class::Alloc if has_freed => add("alloc_call", own),
            Class::HostAlloc if has_freed => add("host_alloc_call", own),
            Class::Free => add("free_call", own),
            Class::HostFree => add("host_free_call", own),
            Class::Record | Class::WaitEvent => add("event_call", own),
            _ => {}
        }
        let previous = timeline.calls[call].previous;
        let is_plain = wait.is_none() && !timeline.calls[call].loads && timeline.rare.backlogs.is_empty();
        if let Some(op) = timeline.calls[call].op.filter(|_| class == Class::Launch && is_plain) {
            let last = timeline.calls_before(call).take(8).find(|&other| timeline.calls[other].class == class);
            let pause = last.map_or(i64::MAX, |last| start - timeline.calls[last].span.end);
            if last.is_some() && last == previous && pause < CUDA.longest_dispatch {
                if is_native {
                    add("call_gap", pause);
                }
                add(
                    if timeline.ops[op].cause == Trigger::Launch { "launch_call_idle" } else { "launch_call_queued" },
                    own,
                );
            } else {
                add(if pause < LONG_GAP { "launch_call_warm" } else { "launch_call_cold" }, own);
            }
        }
        match timeline.wakeups.get(&call).filter(|wakeup| is_native && timeline.calls[wakeup.by].class.is_sync()) {
            Some(wakeup) if previous.is_some() => add("thread_wake", wakeup.delay),
            _ if previous.is_none() && is_native && class == Class::Launch => {
                let synced = Ids::<CallId>::new(0..call.index()).iter().rev().find(|&other| {
                    timeline.calls[other].class.is_sync() && timeline.process(other) == timeline.process(call)
                });
                synced.into_iter().for_each(|synced| add("thread_start", start - timeline.calls[synced].span.end));
            }
            _ => {}
        }
        let Some(op) = timeline.calls[call].op else { continue };
        let (shape, time) = (timeline.shape(op), timeline.duration(op));
        let per_mib = (time as f64 * (1 << 20) as f64 / shape.bytes.max(1) as f64) as i64;
        match shape.direction {
            Direction::Upload | Direction::Download if shape.bytes <= SMALL_COPY => add("small_copy", time),
            Direction::Upload if shape.bytes >= LARGE_COPY && !shape.pageable => add("upload_per_mib", per_mib),
            Direction::Download if shape.bytes >= LARGE_COPY && !shape.pageable => add("download_per_mib", per_mib),
            _ if shape.kind == Kind::Kernel && shape.blocks == 1 && time < 2 * crate::base::US => {
                add("empty_kernel", time)
            }
            _ => {}
        }
        if shape.pageable && wait.is_some_and(|wait| wait.block == Block::Own) && shape.bytes < LARGE_COPY {
            add("pageable_return", own);
        }
    }
    found
}
