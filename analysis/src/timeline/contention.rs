//! How kernels share a GPU and copies an engine, and what each would have taken alone.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use unstall_ingest::{Device, Direction, Kind, Shape};

use super::draft::Draft;
use super::{CLOCK_SLACK, LATE, Trigger};
use crate::base::{Id, OpId, ProcessId, Span};
use crate::timeline::Load;

/// Smaller copies do not go through a copy engine.
pub(crate) const ENGINE_BYTES: u64 = 64 << 10;

/// The part of a GPU that a piece of work occupies.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Engine {
    Sms(Load),
    /// One of the GPU's two copy engines, which serve one copy at a time.
    Copy(usize),
    None,
}

impl Engine {
    pub(crate) fn of(shape: &Shape, device: &Device) -> Self {
        match (shape.kind, shape.direction) {
            (Kind::Kernel | Kind::Graph, _) => Self::Sms(Load::of(shape, device)),
            (_, Direction::Upload | Direction::Download) if shape.bytes > ENGINE_BYTES => {
                Self::Copy(usize::from(shape.direction == Direction::Download && device.copy_engines != 1))
            }
            _ => Self::None,
        }
    }
}

/// The kernels that run on one GPU. All advance at one rate, so one clock measures the progress of each.
#[derive(Clone, Default)]
pub(crate) struct Sharing {
    slots: u64,
    demand: u64,
    /// How many kernels each process has running, and how many processes have any. Processes take turns.
    kernels: Vec<u32>,
    processes: u32,
    now: i64,
    progress: f64,
}

impl Sharing {
    /// How many times slower than alone each kernel runs.
    pub(crate) fn slowdown(&self) -> f64 {
        (self.demand as f64 / f64::from(Load::FULL)).max(self.processes.max(1).into())
    }

    /// Moves to `time`, and returns the progress so far, in nanoseconds of running alone.
    pub(crate) fn advance(&mut self, time: i64) -> f64 {
        self.progress =
            if self.processes == 0 { 0.0 } else { self.progress + (time - self.now) as f64 / self.slowdown() };
        self.now = time;
        self.progress
    }

    pub(crate) fn has_room(&self, process: ProcessId) -> bool {
        let is_running = self.kernels.get(process.index()).is_some_and(|&count| count > 0);
        self.slots < Load::FULL.into() && self.processes == u32::from(is_running)
    }

    pub(crate) fn add(&mut self, process: ProcessId, load: Load) {
        (self.slots, self.demand) = (self.slots + u64::from(load.slots), self.demand + u64::from(load.demand));
        self.kernels.resize(self.kernels.len().max(process.index() + 1), 0);
        self.processes += u32::from(self.kernels[process.index()] == 0);
        self.kernels[process.index()] += 1;
    }

    pub(crate) fn remove(&mut self, process: ProcessId, load: Load) {
        (self.slots, self.demand) = (self.slots - u64::from(load.slots), self.demand - u64::from(load.demand));
        self.kernels[process.index()] -= 1;
        self.processes -= u32::from(self.kernels[process.index()] == 0);
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Running {
    end: i64,
    op: OpId,
    load: Load,
    /// The GPU's progress when it began, as bits, so that it can be ordered.
    began: u64,
}

#[derive(Clone, Default)]
struct Gpu {
    sharing: Sharing,
    running: BinaryHeap<Reverse<Running>>,
    /// The last to end of the kernels, and of each engine's copies.
    last_kernel: Option<OpId>,
    last_copies: [Option<OpId>; 2],
    /// When a kernel last ended while half the block slots or more were taken.
    last_full: Option<i64>,
}

impl Gpu {
    fn finish_until(&mut self, time: i64, draft: &mut Draft) {
        while let Some(&Reverse(Running { end, op, load, began })) =
            self.running.peek().filter(|next| next.0.end <= time)
        {
            self.running.pop();
            if self.sharing.slots >= (Load::FULL / 2).into() {
                self.last_full = Some(end);
            }
            draft.ops[op].set_alone((self.sharing.advance(end) - f64::from_bits(began)).round() as i64);
            self.sharing.remove(draft.stream(op).process, load);
        }
    }

    /// Returns whether there was room for it. Those that ended before it must have been finished.
    fn start_kernel(&mut self, id: OpId, load: Load, draft: &mut Draft) -> bool {
        let (op, process) = (draft.ops[id], draft.stream(id).process);
        // With programmatic dependent launch, a kernel starts before the one ahead of it has ended.
        let ahead = draft.end_of(op.after.filter(|_| op.cause == Trigger::Stream));
        if ahead > op.span.start {
            draft.ops[id].set_alone((op.span.end - ahead).max(0));
            return true;
        }
        // Most kernels meet no other, and so took what they would alone.
        if self.running.is_empty() && draft.ops.get(id.index() + 1).is_none_or(|next| next.span.start >= op.span.end) {
            self.last_full = (load.slots >= Load::FULL / 2).then_some(op.span.end).or(self.last_full);
            return true;
        }
        let had_room = self.sharing.has_room(process);
        let began = self.sharing.advance(op.span.start).to_bits();
        self.sharing.add(process, load);
        self.running.push(Reverse(Running { end: op.span.end, op: id, load, began }));
        had_room
    }
}

/// Ties a late start to the work that ended just then: a dependency that the export does not show, such as a wait
/// on a value or on an unlisted event. Returns whether there was any.
fn tie_to_last_end(draft: &mut Draft, id: OpId, within: i64) -> bool {
    let (start, process) = (draft.ops[id].span.start, draft.stream(id).process);
    let Some(call) = draft.ops[id].call.filter(|&call| draft.calls[call].op == Some(id)) else { return false };
    let is_earlier = |&other: &OpId| {
        draft.ops[other].call.is_some_and(|issuer| issuer < call) && draft.stream(other).process == process
    };
    let ended = draft.ended_in(Span::new(start - within, start)).find(is_earlier);
    if let Some(other) = ended {
        (draft.ops[id].after, draft.calls[call].follows) = (Some(other), draft.ops[other].call);
    }
    ended.is_some()
}

/// Fills in `alone`, and explains late starts: by capacity, or else by the work that ended just then.
pub(super) fn undo(draft: &mut Draft) {
    let mut gpus = draft.devices.each_with(Gpu::default());
    let mut engines = draft.shapes.each_with(None);
    for id in draft.ops.ids().iter() {
        let (op, stream) = (draft.ops[id], *draft.stream(id));
        let engine = match &mut engines[op.shape] {
            Some((on, engine)) if *on == stream.device => *engine,
            unknown => unknown.insert((stream.device, Engine::of(draft.shape(id), draft.device(id)))).1,
        };
        let (gpu, recently) = (&mut gpus[stream.device], op.span.start - 4 * LATE);
        let (had_room, was_full, last) = match engine {
            Engine::Sms(load) => {
                gpu.finish_until(op.span.start, draft);
                let was_full = gpu.last_full > Some(recently);
                let had_room = gpu.start_kernel(id, load, draft);
                (had_room, !had_room || was_full, &mut gpu.last_kernel)
            }
            Engine::Copy(engine) => {
                (draft.end_of(gpu.last_copies[engine]) <= op.span.start, true, &mut gpu.last_copies[engine])
            }
            Engine::None => continue,
        };
        let is_foreign = last.is_some_and(|last| draft.stream(last).process != stream.process);
        let is_late = op.cause == Trigger::Unexplained;
        let waited = op.call.map_or(0, |call| op.span.start - draft.calls[call].span.end);
        // Where event waits name no stream, one of them is the likelier cause.
        if is_late && draft.rare.inferred_waits > 0 && tie_to_last_end(draft, id, (waited / 20).max(4 * LATE)) {
            draft.ops[id].cause = Trigger::Event;
        } else if is_late && (was_full || is_foreign) && draft.end_of(*last) > recently {
            (draft.ops[id].cause, draft.ops[id].after) = (Trigger::Capacity, *last);
        } else if is_late {
            tie_to_last_end(draft, id, CLOCK_SLACK);
        } else if let Some(call) = op.call.filter(|_| !had_room && draft.end_of(*last) > op.span.start + LATE) {
            draft.calls[call].admitted = true;
        }
        *last = draft.later(*last, Some(id));
    }
    gpus.iter_mut().for_each(|gpu| gpu.finish_until(i64::MAX, draft));
}

#[cfg(test)]
mod tests {
    use crate::testing::once;

    #[test]
    fn two_full_kernels_side_by_side_would_each_take_half_alone() {
        let timeline = once(|t| t.on(1).launch_grid("a", 800, 1010).on(2).launch_grid("b", 800, 1000)).timeline();
        assert_eq!(timeline.ops.iter().map(|op| op.alone()).collect::<Vec<_>>(), [510_000, 500_000]);
    }
}
