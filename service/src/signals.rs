//! What Ctrl-C, SIGTERM and SIGHUP do: end unstall without leaving a partial file, or tell a recording to stop.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use unstall_ingest::litter;

static CATCHERS: AtomicUsize = AtomicUsize::new(0);
static HAS_COME: AtomicBool = AtomicBool::new(false);

/// As under nohup.
fn ignores_hangups() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (SIGHUP - 1) & 1 == 1)
}

pub fn watch() -> io::Result<()> {
    let mut signals = Signals::new([SIGINT, SIGTERM].into_iter().chain((!ignores_hangups()).then_some(SIGHUP)))?;
    std::thread::spawn(move || {
        for signal in &mut signals {
            HAS_COME.store(true, Ordering::Relaxed);
            if CATCHERS.load(Ordering::Relaxed) == 0 {
                let _swept = litter::sweep();
                _ = signal_hook::low_level::emulate_default_handler(signal);
            }
        }
    });
    Ok(())
}

/// While one exists, a signal is only noted.
pub struct Interrupts(());

impl Interrupts {
    pub fn catch() -> Self {
        CATCHERS.fetch_add(1, Ordering::Relaxed);
        Self(())
    }

    /// Whether one has come since the last time.
    pub fn take(&self) -> bool {
        HAS_COME.swap(false, Ordering::Relaxed)
    }
}

impl Drop for Interrupts {
    fn drop(&mut self) {
        CATCHERS.fetch_sub(1, Ordering::Relaxed);
    }
}
