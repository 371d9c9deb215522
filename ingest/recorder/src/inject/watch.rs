//! The recorder's two threads. One fetches the GPU's times. CUPTI blocks it while any thread waits in a plain copy,
//! so another shows that the process is alive, and ends the recording when it is asked to.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::thread::sleep;
use std::time::{Duration, Instant};

use super::cupti::{self, Cupti};
use super::recorder::{self, Recorder};
use super::{activity, devices, signature, streams, sys};
use crate::GO;
use crate::format::{Header, State};

const PERIOD: Duration = Duration::from_millis(10);
/// A fetch slows the threads that launch, so while they do, only every so many periods have one.
const PERIODS_WHILE_BUSY: u32 = 5;
/// How long the last fetch may be blocked.
const PATIENCE: Duration = Duration::from_secs(2);
/// It also returns unfinished work, whose times are then lost for good. So only the last fetch is forced.
const FORCED: u32 = 1;

static IS_ENDING: AtomicBool = AtomicBool::new(false);
static HAS_ALL_TIMES: AtomicBool = AtomicBool::new(false);

pub fn start(recorder: &'static Recorder, cupti: &'static Cupti) {
    recorder.has_cuda.store(true, Release);
    sys::spawn(move || fetch(recorder, cupti));
    sys::spawn(move || {
        let go = recorder.log.folder().join(GO);
        while !recorder.log.is_closed() && go.exists() {
            recorder.log.mark_alive();
            recorder.log.prepare();
            sleep(PERIOD);
        }
        end(State::Stopped);
    });
    extern "C" fn at_exit() {
        end(State::Exited);
    }
    sys::atexit(at_exit);
}

fn fetch(recorder: &Recorder, cupti: &Cupti) {
    let (mut knows_devices, mut length) = (false, 0);
    loop {
        let is_quiet = (0..PERIODS_WHILE_BUSY).any(|_| {
            sleep(PERIOD);
            std::mem::replace(&mut length, recorder.log.length()) == length || IS_ENDING.load(Acquire)
        });
        let (is_last, began) = (IS_ENDING.load(Acquire), sys::now());
        // A stream shows that the driver has started.
        let has_started = streams::exist();
        knows_devices = knows_devices || has_started && devices::describe(recorder).is_some();
        if !activity::is_on() && !is_last && recorder.is_asked_for_times() {
            activity::enable(recorder, cupti);
            signature::enable(cupti);
        }
        if !has_started || !activity::is_on() || (cupti.flush)(if is_last { FORCED } else { 0 }) == 0 {
            // While the program makes calls, CUPTI may be writing into the buffers that it keeps.
            if is_last || !activity::is_on() || is_quiet && activity::peek(cupti) {
                recorder.log.mark_fetched(if is_last { Header::ALL_FETCHED } else { began });
            }
        }
        if is_last {
            return HAS_ALL_TIMES.store(true, Release);
        }
    }
}

/// Fetches the last times, and closes the log.
fn end(state: State) {
    let (Some(recorder), Some(cupti)) = (recorder::of_cuda(), cupti::get()) else { return };
    let (is_first, began) = (!IS_ENDING.swap(true, AcqRel), Instant::now());
    while !HAS_ALL_TIMES.load(Acquire) && began.elapsed() < PATIENCE {
        sleep(PERIOD / 10);
    }
    if is_first && !HAS_ALL_TIMES.load(Acquire) {
        activity::salvage(cupti);
    }
    recorder.log.close(state);
}
