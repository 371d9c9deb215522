//! Runs a user's program: under the recorder, armed for a core dump, or under nsys.

pub mod dump;
mod family;
pub mod inject;
pub mod keeper;
pub mod nsys;
pub mod program;
mod witness;

use std::time::{Duration, Instant};

/// Waits until something holds or the time is up, and says whether it held.
pub fn wait_until(limit: Option<Duration>, mut holds: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !holds() {
        if limit.is_some_and(|limit| start.elapsed() >= limit) {
            return false;
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    true
}
