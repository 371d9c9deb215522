//! Samples the stacks of other processes from outside. It never stops a thread and sends no signal, so the program
//! cannot notice it.

mod journal;
mod native;
mod process;
mod python;
mod unwind;
mod waits;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use journal::Journal;
use process::Process;

/// Between two samples of a process that does not use CUDA, on average.
const OTHERS_PERIOD: Duration = Duration::from_millis(25);
/// Between two searches for new processes that use CUDA, and for others.
const SEARCHES: [Duration; 2] = [Duration::from_millis(40), Duration::from_millis(400)];

/// The process and all below it.
pub fn family(pid: u32) -> Vec<u32> {
    let children = remoteprocess::Process::new(pid as i32).and_then(|process| process.child_processes());
    [pid].into_iter().chain(children.into_iter().flatten().map(|(child, _)| child as u32)).collect()
}

/// Dropping it takes a last look at every thread, and ends the sampling.
pub struct Sampler {
    is_over: Arc<AtomicBool>,
    journal: Arc<Mutex<Journal>>,
    threads: Vec<JoinHandle<()>>,
}

impl Sampler {
    /// Samples `root` and its descendants into a log in `folder`. Those that `uses_cuda` lists have a thread to
    /// themselves, so that a crowd of workers does not thin their samples, which are a `period` apart on average.
    pub fn start(
        folder: &Path,
        limit: usize,
        period: Duration,
        root: u32,
        uses_cuda: impl Fn() -> Vec<u32> + Clone + Send + 'static,
    ) -> Option<Self> {
        let (is_over, journal) =
            (Arc::new(AtomicBool::new(false)), Arc::new(Mutex::new(Journal::create(folder, limit)?)));
        let spawn = |kind: usize| {
            let (is_over, journal, uses_cuda) = (is_over.clone(), journal.clone(), uses_cuda.clone());
            let search = move || {
                let first = uses_cuda();
                if kind == 0 { first } else { family(root).into_iter().filter(|pid| !first.contains(pid)).collect() }
            };
            std::thread::Builder::new()
                .spawn(move || sample(kind, [period, OTHERS_PERIOD][kind], &search, &journal, &is_over))
                .ok()
        };
        let threads = (0..2).filter_map(spawn).collect();
        Some(Self { is_over, journal, threads })
    }

    /// Why some stacks cannot be sampled, if that is so.
    pub fn trouble(&self) -> Option<&'static str> {
        self.journal.lock().ok()?.trouble
    }
}

impl Drop for Sampler {
    fn drop(&mut self) {
        self.is_over.store(true, Relaxed);
        self.threads.drain(..).for_each(|thread| _ = thread.join());
    }
}

fn sample(
    kind: usize,
    period: Duration,
    search: &dyn Fn() -> Vec<u32>,
    journal: &Mutex<Journal>,
    is_over: &AtomicBool,
) {
    let (mut processes, mut searched) = (BTreeMap::<u32, Process>::new(), None::<Instant>);
    loop {
        let is_last = is_over.load(Relaxed);
        if is_last || searched.is_none_or(|searched| searched.elapsed() > SEARCHES[kind]) {
            let found = search();
            processes.retain(|pid, _| found.contains(pid));
            for pid in found {
                if !processes.contains_key(&pid) {
                    processes.extend(Process::new(pid).map(|process| (pid, process)));
                }
            }
            searched = Some(Instant::now());
        }
        let began = Instant::now();
        for process in processes.values_mut() {
            if !process.is_same_program() {
                *process = match Process::new(process.pid) {
                    Some(next) => next,
                    None => continue,
                };
            }
            let seen = process.look(is_last);
            journal.lock().unwrap_or_else(PoisonError::into_inner).write(process, seen, is_last);
        }
        if is_last {
            return;
        }
        // At a fixed pace it could fall in step with the program's loop. It takes at most a third of a core.
        let jitter = 0.5 + f64::from(getrandom::u32().unwrap_or(0)) / f64::from(u32::MAX);
        let spent = began.elapsed().min(Duration::from_millis(50));
        std::thread::sleep(period.saturating_sub(spent).max(2 * spent).mul_f64(jitter));
    }
}
