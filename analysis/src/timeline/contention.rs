//! How kernels share a GPU and copies an engine, and what each would have taken alone.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use unstall_ingest::{Device, Direction, Kind, NONE, Shape};

use super::{CLOCK_SLACK, Cause, Draft, LATE};
use crate::occupancy::Load;

/// Smaller copies do not go through a copy engine.
const ENGINE_BYTES: u64 = 64 << 10;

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
    /// Each process with running kernels, and their number. Processes take turns.
    processes: Vec<(u32, u32)>,
    now: i64,
    progress: f64,
}

impl Sharing {
    /// How many times slower than alone each kernel runs.
    pub(crate) fn slowdown(&self) -> f64 {
        (self.demand as f64 / f64::from(Load::FULL)).max(self.processes.len().max(1) as f64)
    }

    /// Moves to `time`, and returns the progress so far, in nanoseconds of running alone.
    pub(crate) fn advance(&mut self, time: i64) -> f64 {
        self.progress =
            if self.processes.is_empty() { 0.0 } else { self.progress + (time - self.now) as f64 / self.slowdown() };
        self.now = time;
        self.progress
    }

    pub(crate) fn has_room(&self, process: u32) -> bool {
        self.slots < Load::FULL.into() && self.processes.iter().all(|&(running, _)| running == process)
    }

    pub(crate) fn add(&mut self, process: u32, load: Load) {
        (self.slots, self.demand) = (self.slots + u64::from(load.slots), self.demand + u64::from(load.demand));
        match self.processes.iter_mut().find(|(running, _)| *running == process) {
            Some((_, count)) => *count += 1,
            None => self.processes.push((process, 1)),
        }
    }

    pub(crate) fn remove(&mut self, process: u32, load: Load) {
        (self.slots, self.demand) = (self.slots - u64::from(load.slots), self.demand - u64::from(load.demand));
        self.processes.iter_mut().filter(|(running, _)| *running == process).for_each(|(_, count)| *count -= 1);
        self.processes.retain(|&(_, count)| count > 0);
    }
}

#[derive(Clone, Default)]
struct Gpu {
    sharing: Sharing,
    /// By end: the kernel, its load, and the progress at its start, as bits.
    running: BinaryHeap<Reverse<(i64, u32, Load, u64)>>,
    /// The last to end of the kernels, and of each engine's copies.
    last: [Option<u32>; 3],
    /// When a kernel last ended while half the block slots or more were taken.
    last_full: Option<i64>,
}

impl Gpu {
    fn finish_until(&mut self, time: i64, draft: &mut Draft) {
        while let Some(&Reverse((end, op, load, began))) = self.running.peek().filter(|next| next.0.0 <= time) {
            self.running.pop();
            if self.sharing.slots >= (Load::FULL / 2).into() {
                self.last_full = Some(end);
            }
            draft.links.alone[op as usize] = (self.sharing.advance(end) - f64::from_bits(began)).round() as i64;
            self.sharing.remove(draft.stream(op).process, load);
        }
    }
}

/// Fills in `alone`, and explains late starts: by capacity, or else by the work that ended just then.
pub(super) fn undo(draft: &mut Draft) {
    let work = draft.trace.work.clone();
    draft.links.alone = work.start.iter().zip(work.end.iter()).map(|(start, end)| end - start).collect();
    let mut gpus = vec![Gpu::default(); draft.trace.devices.len()];
    let mut engines = vec![None; draft.trace.shapes.len()];
    for row in 0..work.len() {
        let (op, call) = (row as u32, draft.links.call[row]);
        let (process, device) = (draft.stream(op).process, draft.stream(op).device);
        let engine = match &mut engines[work.shape[row] as usize] {
            Some((on, engine)) if *on == device => *engine,
            unknown => unknown.insert((device, Engine::of(draft.shape(op), &draft.trace.devices[device as usize]))).1,
        };
        // With programmatic dependent launch, a kernel starts before the one ahead of it has ended.
        let ahead = if draft.links.cause[row] == Cause::Stream as u32 {
            draft.op_end(draft.links.after[row])
        } else {
            i64::MIN
        };
        let start = work.start[row];
        let gpu = &mut gpus[device as usize];
        let (slot, had_room) = match engine {
            Engine::Sms(load) => {
                gpu.finish_until(start, draft);
                let had_room = gpu.sharing.has_room(process);
                if ahead > start {
                    draft.links.alone[row] = (work.end[row] - ahead).max(0);
                } else {
                    let began = gpu.sharing.advance(start).to_bits();
                    gpu.sharing.add(process, load);
                    gpu.running.push(Reverse((work.end[row], op, load, began)));
                }
                (2, had_room || ahead > start)
            }
            Engine::Copy(engine) => (engine, draft.op_end(gpu.last[engine].unwrap_or(NONE)) <= start),
            Engine::None => continue,
        };
        let last = gpu.last[slot].unwrap_or(NONE);
        let is_late = draft.links.cause[row] == Cause::Unexplained as u32;
        let was_full = slot < 2 || !had_room || gpu.last_full.is_some_and(|time| time > start - 4 * LATE);
        let is_foreign = last != NONE && draft.stream(last).process != process;
        if is_late && (was_full || is_foreign) && draft.op_end(last) > start - 4 * LATE {
            (draft.links.cause[row], draft.links.after[row]) = (Cause::Capacity as u32, last);
        } else if is_late && draft.calls.op.get(call as usize) == Some(&op) {
            // A dependency that the export does not show, such as a wait on a value or on an unlisted event.
            let is_earlier =
                |&other: &u32| draft.links.call[other as usize] < call && draft.stream(other).process == process;
            let ended = draft.ended_in((start - CLOCK_SLACK, start)).find(is_earlier);
            if let Some(other) = ended {
                (draft.links.after[row], draft.calls.target[call as usize]) = (other, draft.links.call[other as usize]);
            }
        } else if !had_room && draft.op_end(last) > start + LATE {
            draft.rare.admitted.insert(call);
        }
        gpu.last[slot] = Some(draft.later(last, op));
    }
    gpus.iter_mut().for_each(|gpu| gpu.finish_until(i64::MAX, draft));
}
