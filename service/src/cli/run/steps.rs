//! Counts a program's steps while it is recorded: for `--stop-after`, and for the user to see.

use std::io::{IsTerminal, Write, stderr};
use std::time::Duration;

use crate::recorder::inject::Logs;
use crate::watch::look::Counter;

/// The count goes into the terminal's title, the one place that a program's output never uses. These keep and restore it.
const KEEP_TITLE: &str = "\x1b[22;2t";
const RESTORE_TITLE: &str = "\x1b[23;2t";

pub struct Steps {
    counter: Counter,
    wanted: Option<usize>,
    is_shown: bool,
    /// The count and the step time of the look before.
    last: (u64, i64),
    pub are_enough: bool,
}

impl Steps {
    pub fn new(wanted: Option<usize>) -> Self {
        let is_shown =
            stderr().is_terminal() && std::env::var_os("TERM").is_some_and(|kind| kind != "dumb" && kind != "linux");
        _ = is_shown.then(|| stderr().write_all(KEEP_TITLE.as_bytes()));
        let counter = Counter::every(Duration::from_millis(if wanted.is_some() { 500 } else { 2000 }));
        Self { counter, wanted, is_shown, last: (0, 0), are_enough: false }
    }

    /// Says whether there are enough.
    pub fn count(&mut self, logs: &Logs) -> bool {
        if !(self.is_shown || self.wanted.is_some())
            || !self.counter.is_due()
            || logs.last_progress().is_none()
            || self.counter.look(logs).is_err()
        {
            return false;
        }
        let (steps, step) = (self.counter.pulse.steps, self.counter.pulse.step_ns.unwrap_or(0));
        if self.is_shown && steps > 0 {
            let of = self.wanted.map_or(String::new(), |wanted| format!(" of {wanted}"));
            _ = stderr().write_all(format!("\x1b]2;unstall: {steps} steps{of}\x07").as_bytes());
        }
        let (before, earlier_step) = std::mem::replace(&mut self.last, (steps, step));
        let Some(wanted) = self.wanted.filter(|&wanted| steps > before.max(wanted as u64)) else { return false };
        // What looked like steps in the first pass may be its layers, and only a look at all can tell the warm-up.
        let is_settled = step < 2 * earlier_step && earlier_step < 2 * step;
        let mut whole = Counter::of_all();
        self.are_enough =
            is_settled && whole.look(logs).is_ok() && (whole.pulse.steady > wanted + wanted / 10 + 1 || whole.is_cut);
        self.are_enough
    }
}

impl Drop for Steps {
    fn drop(&mut self) {
        _ = self.is_shown.then(|| stderr().write_all(RESTORE_TITLE.as_bytes()));
    }
}
