//! Progress on a terminal.

use std::sync::mpsc;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

/// Work that is done sooner shows nothing.
const PATIENCE: Duration = Duration::from_secs(1);
pub const TICK: Duration = Duration::from_millis(120);

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar()).progress_chars("=> ")
}

pub fn bar(length: u64, template: &str) -> ProgressBar {
    ProgressBar::new(length).with_style(style(template)).with_finish(ProgressFinish::AndClear)
}

/// Does some work, and if that takes long, shows what it is doing and for how long. The work may change the message.
pub fn during<T>(doing: &'static str, work: impl FnOnce(&ProgressBar) -> T) -> T {
    let line = ProgressBar::hidden().with_style(style("{spinner} {msg} ({elapsed})")).with_message(doing);
    let (line, (working, ended)) = (&line.with_finish(ProgressFinish::AndClear), mpsc::channel::<()>());
    std::thread::scope(move |scope| {
        scope.spawn(move || {
            if ended.recv_timeout(PATIENCE) == Err(mpsc::RecvTimeoutError::Timeout) {
                line.set_draw_target(ProgressDrawTarget::stderr());
                line.enable_steady_tick(TICK);
            }
        });
        let _working = working;
        work(line)
    })
}
