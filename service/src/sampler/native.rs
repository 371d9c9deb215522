//! Native threads. The kernel samples one that runs. One that waits has its registers in /proc, and a still stack.

use perf_event::events::Software;
use perf_event::{Builder, Clock, SampleFlag, data};
use remoteprocess::ProcessMemory;
use rustc_hash::FxHashMap;
use unstall_recorder::format::Doing;

use super::process::Seen;
use super::unwind::Unwinder;
use super::waits;

const NO_PERF: &str = "the system does not allow perf events, so native code is sampled only while it waits; set \
                       kernel.perf_event_paranoid to 2, and in a container add the capability PERFMON";
const STACK_BYTES: usize = 16 << 10;
const PERIOD_NS: u64 = 2_900_000;
/// Each takes locked memory, of which a user has little.
const MOST_CLOCKS: usize = 16;
/// On x86: the frame pointer, the stack pointer and the instruction.
const REGISTERS: u64 = 0b111 << 6;

pub(super) struct Native {
    process: remoteprocess::Process,
    unwinder: Unwinder,
    clocks: FxHashMap<u32, perf_event::Sampler>,
    pub trouble: Option<&'static str>,
}

fn open_clock(tid: u32) -> std::io::Result<perf_event::Sampler> {
    let mut clock = Builder::new(Software::CPU_CLOCK);
    clock.observe_pid(tid as i32).any_cpu().enabled(true).clockid(Clock::MONOTONIC).sample_period(PERIOD_NS);
    clock.sample(SampleFlag::TIME | SampleFlag::REGS_USER | SampleFlag::STACK_USER);
    clock.sample_regs_user(REGISTERS).sample_stack_user(STACK_BYTES as u32);
    // Time in system calls and page faults takes a right that most users lack.
    clock.include_kernel().build().or_else(|_| clock.exclude_kernel(true).build())?.sampled(8 * STACK_BYTES)
}

/// The time, the registers and the stack of the latest sample.
fn latest(clock: &mut perf_event::Sampler) -> Option<(u64, [u64; 3], Vec<u8>)> {
    let mut latest = None;
    while let Some(record) = clock.next_record() {
        if let Ok(data::Record::Sample(sample)) = record.parse_record() {
            let read =
                || Some((sample.time()?, *sample.regs_user()?.regs.first_chunk()?, sample.stack_user()?.to_vec()));
            latest = read().or(latest);
        }
    }
    latest
}

impl Native {
    pub(super) fn new(pid: u32) -> Self {
        let process = remoteprocess::Process { pid: pid as i32 };
        Self { process, unwinder: Unwinder::new(pid), clocks: FxHashMap::default(), trouble: None }
    }

    pub(super) fn look(&mut self, tids: &[u32]) -> Vec<Seen> {
        self.clocks.retain(|tid, _| tids.contains(tid));
        tids.iter().filter_map(|&tid| self.look_at(tid)).collect()
    }

    fn look_at(&mut self, tid: u32) -> Option<Seen> {
        let (wait, now) = (waits::of(&self.process, tid)?, unstall_recorder::now());
        let seen =
            Seen { tid, name: String::new(), time: now, frames: Vec::new(), doing: wait.doing, holder: wait.holder };
        let sampled = self.clocks.get_mut(&tid).and_then(latest);
        if let Some([pointer, instruction]) = wait.registers {
            // The stack may end before that.
            let stack = (0..7).find_map(|halved| self.process.copy(pointer as usize, STACK_BYTES >> halved).ok())?;
            return Some(Seen { frames: self.unwinder.unwind(instruction, pointer, None, &stack), ..seen });
        }
        if wait.doing == Doing::Running
            && !self.clocks.contains_key(&tid)
            && self.clocks.len() < MOST_CLOCKS
            && self.trouble.is_none()
        {
            match open_clock(tid) {
                Ok(clock) => _ = self.clocks.insert(tid, clock),
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) || !self.clocks.is_empty() => {}
                Err(_) => self.trouble = Some(NO_PERF),
            }
        }
        let Some((time, [frame, pointer, instruction], stack)) = sampled else { return Some(seen) };
        Some(Seen { time, frames: self.unwinder.unwind(instruction, pointer, Some(frame), &stack), ..seen })
    }
}
