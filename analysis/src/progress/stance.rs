//! Where each thread stood when the recording ended.

use unstall_ingest::{Doing, Frame};

use crate::base::{ActivityId, Id, MIN_STUCK, SiteId, Span, ThreadId, time};
use crate::libraries::{Duty, library_function, library_tail, user_frames};
use crate::report::Thread;
use crate::timeline::{Stage, Timeline, frame_label, is_busy};

/// A thread whose last sample is older than the last of all by this much had ended.
const RECENT: i64 = 700_000_000;
/// Whether it works is judged by this much of its past.
const LATELY: i64 = 3_000_000_000;
const MOST_THREADS: usize = 512;
const MOST_FRAMES: usize = 64;

pub(crate) struct Stance<'a> {
    timeline: &'a Timeline,
    pub thread: ThreadId,
    pub activity: ActivityId,
    /// For as long as it has been at this place in the user's code.
    pub span: Span,
    pub is_busy: bool,
}

impl<'a> Stance<'a> {
    pub(crate) fn all(timeline: &'a Timeline) -> Vec<Self> {
        let end = timeline.samples.last().map_or(0, |sample| sample.time);
        let of = |(thread, moments): (ThreadId, &Vec<(i64, ActivityId)>)| {
            let &(last, latest) = moments.last().filter(|(time, _)| end - time < RECENT)?;
            // A stack that could not be unwound says nothing either way.
            let known = |&(_, activity): &(i64, ActivityId)| {
                Some(timeline.activity(activity).site).filter(|&site| site != SiteId::new(0))
            };
            let latest =
                moments.iter().rev().take(16).find(|moment| known(moment).is_some()).map_or(latest, |moment| moment.1);
            let site = timeline.activity(latest).site;
            let here =
                moments.iter().rev().take_while(|moment| known(moment).is_none_or(|known| known == site)).last()?;
            // A thread that waits with a time-out runs for a moment now and then.
            let lately = timeline.moments(thread, Span::new(last - LATELY, last + 1));
            let busy = lately
                .windows(2)
                .filter(|pair| is_busy(timeline.activity(pair[1].1).doing))
                .map(|pair| (pair[1].0 - pair[0].0).min(RECENT / 7));
            let is_busy = 3 * busy.sum::<i64>() > last - lately[0].0;
            let usual = lately
                .iter()
                .rev()
                .filter(|moment| known(moment).is_some() || site == SiteId::new(0))
                .take(4)
                .find(|&&(_, activity)| crate::timeline::is_busy(timeline.activity(activity).doing) == is_busy);
            Some(Self {
                timeline,
                thread,
                activity: usual.map_or(latest, |&(_, activity)| activity),
                span: Span::new(here.0, end),
                is_busy,
            })
        };
        timeline.activities.moments.entries().filter(|_| !timeline.samples.is_empty()).filter_map(of).collect()
    }

    pub(crate) fn frames(&self) -> &'a [Frame] {
        self.timeline.frames(self.timeline.activity(self.activity).stack)
    }

    pub(crate) fn user_frame(&self) -> Option<&'a Frame> {
        user_frames(self.frames()).next()
    }

    pub(crate) fn doing(&self) -> Doing {
        self.timeline.activity(self.activity).doing
    }

    pub(crate) fn duty(&self) -> Option<Duty> {
        self.timeline.activity(self.activity).habit.map(|habit| habit.duty)
    }

    /// It waits for a lock itself, and not for a queue or an event that a library builds on one.
    pub(crate) fn is_at_lock(&self) -> bool {
        self.doing() == Doing::Locked
            && (self.timeline.activity(self.activity).holder.is_some() || self.frames().first() == self.user_frame())
    }

    pub(crate) fn stands_still(&self) -> bool {
        self.span.length() >= 2 * MIN_STUCK
    }

    pub(crate) fn awaits_requests(&self) -> bool {
        *self.timeline.stage(self.activity) == Stage::Requests
    }

    /// In one word, and as it reads after the thread's name.
    fn state(&self) -> (&'static str, &'static str) {
        let is_programs = self.user_frame().is_some() || self.timeline.is_main(self.thread);
        match self.doing() {
            _ if self.awaits_requests() && is_programs => ("requests", "waits for requests"),
            // CUDA's waits keep their core busy.
            Doing::Running
                if self
                    .frames()
                    .iter()
                    .any(|frame| frame.function.starts_with("cu") && frame.function.ends_with("Synchronize")) =>
            {
                ("running", "waits for the GPU")
            }
            Doing::Running | Doing::HoldsGil | Doing::Collecting => ("running", "computes"),
            Doing::AwaitsGil => ("gil", "waits for Python's lock"),
            Doing::Locked => ("lock", if self.is_at_lock() { "waits for a lock" } else { "waits" }),
            Doing::Sleeping => ("sleep", "sleeps"),
            Doing::Accepting | Doing::Polling | Doing::Receiving => ("io", "waits for a pipe or a socket"),
            Doing::Disk => ("io", "reads or writes a file"),
            Doing::AwaitsChild => ("child", "waits for a child process"),
            Doing::Blocked => ("blocked", "waits"),
        }
    }

    /// `waits for a lock at solver.cu:28 in main, inside pthread_mutex_lock (libc)`.
    pub(crate) fn deed(&self) -> String {
        let at = self.user_frame().map_or(String::new(), |frame| format!(" at {}", frame_label(frame)));
        let inside = library_function(library_tail(self.frames()))
            .map_or(String::new(), |function| format!(", inside {function}"));
        format!("{}{at}{inside}", self.state().1)
    }

    /// With its name, its process where that is not `home`'s, and for how long.
    pub(crate) fn sentence(&self, home: ThreadId) -> String {
        let (timeline, process) = (self.timeline, self.timeline.threads[self.thread].process);
        let of = (process != timeline.threads[home].process)
            .then(|| format!(" of process {}", timeline.processes[process].pid));
        let held = timeline
            .activity(self.activity)
            .holder
            .map(|holder| format!("; {} has that lock", timeline.thread_name(holder)));
        let (name, long) = (timeline.thread_name(self.thread), time(self.span.length()));
        let least = if timeline.capture.attached.is_some() { "at least " } else { "" };
        format!("{name}{} {}, for {least}{long}{}", of.unwrap_or_default(), self.deed(), held.unwrap_or_default())
    }
}

/// For the report. Those in the user's code come first.
pub(crate) fn threads(timeline: &Timeline) -> Vec<Thread> {
    let mut all = Stance::all(timeline);
    all.sort_by_key(|stance| stance.user_frame().is_none());
    let describe = |stance: &Stance| {
        let thread = &timeline.threads[stance.thread];
        let mut stack: Vec<String> = stance.frames().iter().map(frame_label).collect();
        stack.dedup();
        stack.truncate(MOST_FRAMES);
        Thread {
            pid: timeline.processes[thread.process].pid,
            tid: thread.tid,
            name: crate::base::clip(&thread.name, 60),
            state: stance.state().0.to_owned(),
            stack,
            own: user_frames(stance.frames()).take(MOST_FRAMES).map(frame_label).collect(),
            // A library's idle thread may have been sampled only at the end.
            moves: !stance.stands_still()
                && (stance.is_busy || timeline.activities.moments[stance.thread][0].0 < stance.span.start),
        }
    };
    all.iter().take(MOST_THREADS).map(describe).collect()
}
