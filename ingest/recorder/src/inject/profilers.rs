//! Notices that the program starts a profiler of its own. CUPTI serves only its first subscriber, and tells that one
//! nothing of a second, so the sign is a CUDA call from inside the function that starts the profiler.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::recorder::Recorder;
use crate::OTHER_PROFILER;
use crate::format::Trouble;

/// The profiler's name, the end of its file's path, and the ends of its functions' names.
const STARTS: [(&str, &str, &[&str]); 2] = [
    ("torch.profiler", "torch/autograd/profiler.py", &["_prepare_trace", "_start_trace", "profile.__exit__"]),
    ("jax.profiler", "jax/_src/profiler.py", &["start_trace"]),
];

/// For each frame of a new Python stack.
pub fn notice(recorder: &Recorder, function: &str, file: &str) {
    static IS_NOTICED: AtomicBool = AtomicBool::new(false);
    let started = STARTS
        .iter()
        .find(|(_, end, functions)| file.ends_with(end) && functions.iter().any(|name| function.ends_with(name)));
    if let Some((name, ..)) = started.filter(|_| !IS_NOTICED.swap(true, Relaxed)) {
        recorder.complain(Trouble::OtherProfiler, name.as_bytes());
        _ = std::fs::write(recorder.log.folder().join(OTHER_PROFILER), name);
    }
}
