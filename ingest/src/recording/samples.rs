//! The sampler's log, which is about all processes.

use rustc_hash::FxHashMap;
use unstall_recorder::format::Record;

use super::entries::text;
use super::log::Numbers;
use super::shared::Shared;
use crate::builder::append;
use crate::{Doing, Glimpse, NONE};

const MOST_FRAMES: usize = 128;

#[derive(Default)]
pub(super) struct Sampled {
    /// By thread id: its process id, its program and its name. It gets a place in the trace with its first sample.
    about: FxHashMap<u32, (u32, u32, String)>,
    threads: FxHashMap<u32, u32>,
    /// The caller, the function, the file and the line.
    frames: FxHashMap<u32, [u32; 4]>,
    stacks: FxHashMap<u32, u32>,
    /// The samples from before the first GPU work show imports, and have the most stacks.
    first_work: Option<i64>,
}

impl Sampled {
    pub(super) fn add(&mut self, shared: &mut Shared, numbers: &Numbers, record: Record, tail: &[u8]) {
        match record {
            Record::Sampled { pid, tid, program } => {
                _ = self.about.insert(tid, (pid, numbers.text(program), text(tail)))
            }
            Record::Frame { id, caller, function, file, line } => {
                self.frames.insert(id, [caller, numbers.text(function), numbers.text(file), line]);
            }
            Record::Sample { tid, time, stack, doing, holder } => {
                let first =
                    *self.first_work.get_or_insert_with(|| shared.trace.work.start.iter().copied().min().unwrap_or(0));
                if let (time, Some(doing)) = (shared.time(time), Doing::of(doing))
                    && time >= first
                    && let Some(thread) = self.thread(shared, tid)
                {
                    let (stack, holder) = (self.stack(shared, stack), self.thread(shared, holder).unwrap_or(NONE));
                    shared.trace.samples.push(Glimpse { time, thread, stack, doing, holder });
                    shared.other_bytes += 2 * size_of::<Glimpse>() as u64;
                }
            }
            _ => {}
        }
    }

    fn thread(&mut self, shared: &mut Shared, tid: u32) -> Option<u32> {
        let Some((pid, program, name)) = self.about.remove(&tid) else { return self.threads.get(&tid).copied() };
        let (program, trace) = (shared.text(program).to_owned(), &mut shared.trace);
        let process = trace.processes.iter().rposition(|process| process.pid == pid).map_or_else(
            || append(&mut trace.processes, crate::Process { pid, name: program, ..Default::default() }),
            |process| process as u32,
        );
        let known = trace.threads.iter().rposition(|thread| (thread.process, thread.tid) == (process, tid));
        let thread = known.map_or_else(|| trace.add_thread(process, tid), |thread| thread as u32);
        // PyTorch's names for its threads say more than Python's.
        if !trace.threads[thread as usize].name.starts_with("pt_") || tid == pid {
            trace.threads[thread as usize].name = name;
        }
        Some(*self.threads.entry(tid).or_insert(thread))
    }

    fn stack(&mut self, shared: &mut Shared, id: u32) -> u32 {
        let chain =
            std::iter::successors(self.frames.get(&id), |[caller, ..]| self.frames.get(caller)).take(MOST_FRAMES);
        *self.stacks.entry(id).or_insert_with(|| match self.frames.get(&id) {
            None => NONE,
            Some([_, NONE, ..]) => {
                let stack = append(&mut shared.trace.stacks, Vec::new());
                shared.native_stacks.push((stack, chain.map(|&[.., binary, address]| (binary, address)).collect()));
                stack
            }
            Some(_) => {
                let frames = chain.map(|&[_, function, file, line]| shared.frame(function, file, line)).collect();
                append(&mut shared.trace.stacks, frames)
            }
        })
    }
}
