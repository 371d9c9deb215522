//! What signals do: end unstall without leaving a partial file, or wait in a queue while it runs a program.

use std::collections::VecDeque;
use std::io;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use signal_hook::consts::{SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGURG, SIGUSR1, SIGUSR2, SIGVTALRM, SIGXCPU};
use signal_hook::iterator::{Handle, Signals};
use unstall_ingest::litter;

/// These ask a program to end.
pub const ENDING: [i32; 4] = [SIGINT, SIGTERM, SIGHUP, SIGQUIT];
/// A scheduler sends these for a program's own purposes, such as to save before its time is up.
const OTHERS: [i32; 6] = [SIGUSR1, SIGUSR2, SIGALRM, SIGVTALRM, SIGXCPU, SIGURG];

static WATCHER: OnceLock<Handle> = OnceLock::new();
/// Set while they are caught.
static QUEUE: Mutex<Option<VecDeque<i32>>> = Mutex::new(None);

fn queue() -> MutexGuard<'static, Option<VecDeque<i32>>> {
    QUEUE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// One that is ignored, as under nohup, must stay so for unstall and for the program that it runs.
fn heeded(signals: &[i32]) -> Vec<i32> {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    signals.iter().copied().filter(|signal| mask.unwrap_or(0) >> (signal - 1) & 1 == 0).collect()
}

pub fn watch() -> io::Result<()> {
    let mut signals = Signals::new(heeded(&ENDING))?;
    _ = WATCHER.set(signals.handle());
    std::thread::spawn(move || {
        for signal in &mut signals {
            match &mut *queue() {
                Some(queue) => queue.push_back(signal),
                None if signal == SIGURG => {}
                None => {
                    let _swept = litter::sweep();
                    _ = signal_hook::low_level::emulate_default_handler(signal);
                }
            }
        }
    });
    Ok(())
}

/// While it exists, signals only wait to be taken.
pub struct Caught(());

impl Caught {
    pub fn new() -> io::Result<Self> {
        *queue() = Some(VecDeque::new());
        let caught = Self(());
        if let Some(watcher) = WATCHER.get() {
            heeded(&OTHERS).into_iter().try_for_each(|signal| watcher.add_signal(signal))?;
        }
        Ok(caught)
    }

    pub fn take(&self) -> Option<i32> {
        queue().as_mut()?.pop_front()
    }
}

impl Drop for Caught {
    fn drop(&mut self) {
        *queue() = None;
    }
}
