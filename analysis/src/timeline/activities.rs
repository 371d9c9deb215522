//! What each thread did between its CUDA calls: from samples where there are any, and else from its ranges.

use rustc_hash::{FxHashMap, FxHashSet};
use unstall_ingest::{Doing, Frame};

use super::{Place, Timeline};
use crate::base::{ActivityId, ById, CallId, Id, LONG_GAP, SiteId, Span, StackId, StageId, ThreadId, shorten};
use crate::libraries::{Duty, Habit, is_users, library_function, library_tail, user_frames};
use crate::timeline::Call;

/// A pause is looked at in at most so many of its ranges.
const MOST_PROBES: i64 = 32;
/// The ranges round a call are looked for among so many before it.
const MOST_RANGES: usize = 500;
/// A thread that has no sample for this long has ended.
const SAMPLES_APART: i64 = 1_500_000_000;

/// What a thread is seen to do.
#[derive(Clone, Copy)]
pub(crate) struct Activity {
    /// The innermost place in the user's own code, or the best that there is.
    pub site: SiteId,
    pub stack: Option<StackId>,
    pub ranges: SiteId,
    pub doing: Doing,
    pub holder: Option<ThreadId>,
    pub habit: Option<&'static Habit>,
    pub stage: StageId,
    /// How many of its innermost frames launch nothing, and whether the user's innermost function launches.
    idle_frames: usize,
    pub is_in_driver: bool,
}

impl Activity {
    pub(crate) fn says_anything(&self) -> bool {
        self.stack.is_some() || self.ranges != SiteId::new(0) || self.doing == Doing::AwaitsGil
    }
}

/// Activities that are one thing to the user: all under one line that launches nothing, or all of one duty.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Stage {
    Duty(Duty),
    /// The thread waits for requests.
    Requests,
    /// The outermost frame that launches nothing, or else the ranges.
    Frame(Frame),
    Ranges(SiteId),
    /// It is a place that makes CUDA calls, so this may be no more than the cost of making them.
    Dispatch(SiteId),
}

#[derive(Default)]
pub(crate) struct Activities {
    pub all: ById<ActivityId, Activity>,
    pub stages: ById<StageId, Stage>,
    /// By time.
    pub moments: ById<ThreadId, Vec<(i64, ActivityId)>>,
    /// For a thread that runs no Python, its process's main thread, if that does.
    pub masters: ById<ThreadId, Option<ThreadId>>,
}

/// A thread at an instant, with its places.
pub(super) struct Probe {
    pub time: i64,
    pub thread: ThreadId,
    pub stack: Option<StackId>,
    pub doing: Doing,
    pub holder: Option<ThreadId>,
    pub site: SiteId,
    pub ranges: SiteId,
}

pub(crate) fn is_busy(doing: Doing) -> bool {
    matches!(doing, Doing::Running | Doing::HoldsGil | Doing::AwaitsGil | Doing::Collecting | Doing::Disk)
}

/// The samples, and instants in the long pauses of the threads that have none. By time.
pub(super) fn probes(timeline: &Timeline) -> Vec<Probe> {
    let (mut is_sampled, nowhere) = (timeline.threads.each_with(false), SiteId::new(0));
    let probe = |time, thread| Probe {
        time,
        thread,
        stack: None,
        doing: Doing::Running,
        holder: None,
        site: nowhere,
        ranges: nowhere,
    };
    let mut probes = Vec::new();
    for sample in timeline.samples.iter() {
        let (thread, stack) = (ThreadId::known(sample.thread), Id::from_column(sample.stack));
        // While a generator is being resumed, it has no caller.
        let stack = stack.filter(|&stack| {
            !timeline.frames(Some(stack)).last().is_some_and(|frame| frame.function.ends_with("<genexpr>"))
        });
        is_sampled[thread] |= stack.is_some();
        // A profiler may take a stack with only some of its samples.
        let says_more =
            stack.is_some() || sample.doing != Doing::Running || timeline.source == unstall_ingest::Source::Recorder;
        probes.extend(says_more.then(|| Probe {
            stack,
            doing: sample.doing,
            holder: Id::from_column(sample.holder),
            ..probe(sample.time, thread)
        }));
    }
    for (id, call) in
        timeline.calls.entries().filter(|(_, call)| timeline.ranges().len() > 0 && !is_sampled[call.thread])
    {
        if let Some(pause) = timeline.pause_before(id).filter(|pause| pause.length() >= LONG_GAP) {
            let count = (pause.length() / LONG_GAP).min(MOST_PROBES);
            probes.extend(
                (0..count).map(|at| probe(pause.start + pause.length() / count * (2 * at + 1) / 2, call.thread)),
            );
        }
    }
    probes.sort_by_key(|probe| probe.time);
    probes
}

/// A library's lines are not sampled, so its frames go by their functions.
fn mark(frame: &Frame) -> (&str, &str, Option<u32>) {
    (
        &frame.function,
        if frame.line.is_some() || frame.file.ends_with(".py") { &frame.file } else { "" },
        frame.line.filter(|_| is_users(frame)),
    )
}

/// The frames and the ranges within which kernels are launched, and the innermost frames of all calls.
struct Drivers<'a> {
    frames: FxHashSet<(&'a str, &'a str, Option<u32>)>,
    callers: FxHashSet<(&'a str, &'a str, Option<u32>)>,
    functions: FxHashSet<&'a str>,
    paths: FxHashSet<&'a str>,
    labels: FxHashSet<&'a str>,
}

impl<'a> Drivers<'a> {
    fn of(timeline: &'a Timeline) -> Self {
        let (mut sites, mut stacks) = (timeline.places.each_with(false), timeline.stacks.each_with([false; 2]));
        for (id, call) in timeline.calls.entries() {
            sites[call.site] |= call.class.launches();
            timeline
                .any_stack(id)
                .into_iter()
                .for_each(|stack| stacks[stack][usize::from(call.class.launches())] = true);
        }
        let with = |kind: usize| {
            timeline.stacks.iter().zip(stacks.iter()).filter(move |(_, kinds)| kinds[kind]).map(|(stack, _)| stack)
        };
        // A call with a native stack has no ranges in its place, so the first ranges of each name are searched.
        let mut tries = timeline.range_names.each_with(if timeline.has_native_stacks() { 3u8 } else { 0 });
        let launches = |range: &super::Range| {
            let is_launch =
                |call: CallId| timeline.calls[call].thread == range.thread && timeline.calls[call].class.launches();
            let left = tries[range.name];
            tries[range.name] = left.saturating_sub(1);
            left > 0 && timeline.calls_in(range.span).iter().any(is_launch)
        };
        Self {
            labels: timeline
                .ranges()
                .filter(launches)
                .filter_map(|range| timeline.range_labels[range.name].as_deref())
                .collect(),
            frames: with(1).flatten().map(mark).collect(),
            functions: with(1).flatten().map(|frame| &*frame.function).collect(),
            callers: with(0).filter_map(|stack| stack.first()).map(mark).collect(),
            paths: timeline
                .places
                .iter()
                .zip(sites.iter())
                .filter(|(_, launches)| **launches)
                .map(|(place, _)| place.path())
                .collect(),
        }
    }

    fn stage(&self, timeline: &Timeline, probe: &Probe, duty: Option<Duty>) -> Stage {
        let (stack, path) = (timeline.frames(probe.stack), timeline.places[probe.ranges].path());
        let is_known = |frame: &&Frame| is_users(frame) || frame.file.ends_with(".py") || frame.file.starts_with('<');
        let apart = stack.iter().rev().filter(is_known).find(|frame| !self.frames.contains(&mark(frame)));
        let is_in_call = stack.first().is_some_and(|frame| self.callers.contains(&mark(frame)) && frame.line.is_some());
        match (probe.doing, duty, apart) {
            (_, Some(duty @ (Duty::Compiles | Duty::Tunes)), _) => Stage::Duty(duty),
            (Doing::Collecting, ..) => Stage::Duty(Duty::Collects),
            (Doing::AwaitsGil, ..) => Stage::Duty(Duty::AwaitsGil),
            (_, Some(duty @ (Duty::AwaitsGil | Duty::Saves | Duty::Loads | Duty::Collects)), _) => Stage::Duty(duty),
            (_, Some(Duty::Backward), _) => Stage::Dispatch(probe.site),
            (_, Some(Duty::Reports | Duty::Computes | Duty::Formats), Some(frame)) if !is_users(frame) => {
                // The user's function that the library calls back, or else the line that calls the library.
                let called_back = user_frames(stack).rfind(|frame| !self.frames.contains(&mark(frame)));
                Stage::Frame(called_back.or(user_frames(stack).next()).unwrap_or(frame).clone())
            }
            (_, _, Some(frame)) if !is_in_call => Stage::Frame(frame.clone()),
            _ if self.paths.contains(path)
                || path.is_empty()
                || path.rsplit(" > ").next().is_some_and(|last| self.labels.contains(last)) =>
            {
                Stage::Dispatch(probe.site)
            }
            _ => Stage::Ranges(probe.ranges),
        }
    }
}

/// Which threads listen for requests, and which work, as of the latest probe of each.
#[derive(Default)]
struct Crowd {
    listeners: FxHashMap<ThreadId, i64>,
    workers: FxHashMap<ThreadId, i64>,
}

impl Crowd {
    /// A thread waits for requests if it listens itself, or waits for a lock while only a server's loop is alive.
    fn awaits_requests(&mut self, timeline: &Timeline, probe: &Probe, duty: Option<Duty>) -> bool {
        let stack = timeline.frames(probe.stack);
        let accepts = stack
            .first()
            .is_some_and(|frame| frame.function.ends_with("accept") || frame.file.ends_with("selectors.py"));
        let may_listen =
            matches!(probe.doing, Doing::Accepting | Doing::Polling) || probe.doing == Doing::Blocked && accepts;
        let listens = may_listen && duty.is_none() && !stack.is_empty();
        let is_server = listens
            && (timeline.is_main(probe.thread)
                || probe.doing == Doing::Accepting && stack.iter().take(2).any(is_users));
        let works = is_busy(probe.doing) && stack.iter().any(is_users);
        for (threads, is_one) in [(&mut self.listeners, is_server), (&mut self.workers, works)] {
            threads.retain(|&other, seen| other != probe.thread && probe.time - *seen < SAMPLES_APART);
            threads.extend(is_one.then_some((probe.thread, probe.time)));
        }
        let is_queue = probe.doing == Doing::Locked
            && probe.holder.is_none()
            && duty.is_none()
            && stack.first().is_some_and(|frame| !is_users(frame));
        listens || is_queue && !self.listeners.is_empty() && self.workers.is_empty()
    }
}

fn masters(timeline: &Timeline, probes: &[Probe]) -> ById<ThreadId, Option<ThreadId>> {
    let (mut runs_python, mut mains) = (timeline.threads.each_with(false), timeline.processes.each_with(None));
    for probe in probes
        .iter()
        .filter(|probe| timeline.frames(probe.stack).first().is_some_and(|frame| frame.file.ends_with(".py")))
    {
        let thread = &timeline.threads[probe.thread];
        runs_python[probe.thread] = true;
        mains[thread.process] = mains[thread.process].or(timeline.is_main(probe.thread).then_some(probe.thread));
    }
    let works_for_main = |(id, thread): (ThreadId, &super::Thread)| {
        mains[thread.process].filter(|_| !runs_python[id] && !crate::libraries::is_autograd(&thread.name))
    };
    timeline.threads.entries().map(works_for_main).collect()
}

pub(super) fn find(timeline: &Timeline, probes: Vec<Probe>) -> Activities {
    let mut found = Activities {
        moments: timeline.threads.each_with(Vec::new()),
        masters: masters(timeline, &probes),
        ..Activities::default()
    };
    let Some(drivers) = (!probes.is_empty()).then(|| Drivers::of(timeline)) else { return found };
    let (mut habits, mut known, mut stages, mut crowd) =
        (FxHashMap::default(), FxHashMap::default(), FxHashMap::default(), Crowd::default());
    for probe in probes {
        let Probe { site, stack, ranges, doing, holder, .. } = probe;
        let first = || {
            Habit::all_in(timeline.frames(stack), timeline.places[ranges].path())
                .into_iter()
                .find(|habit| habit.is_host_work())
        };
        let habit = *habits.entry((stack, ranges)).or_insert_with(first);
        let duty = habit.map(|habit| habit.duty);
        let is_idle = crowd.awaits_requests(timeline, &probe, duty);
        let activity = *known.entry((stack, ranges, doing, holder, is_idle)).or_insert_with(|| {
            let stage = if is_idle { Stage::Requests } else { drivers.stage(timeline, &probe, duty) };
            let stage = *stages.entry(stage).or_insert_with_key(|stage| found.stages.push(stage.clone()));
            let frames = timeline.frames(stack);
            let idle_frames = frames
                .iter()
                .rposition(|frame| !drivers.frames.contains(&mark(frame)))
                .map_or(1, |outermost| outermost + 1);
            let is_in_driver =
                user_frames(frames).next().is_some_and(|frame| drivers.functions.contains(&*frame.function));
            found.all.push(Activity { site, stack, ranges, doing, holder, habit, stage, idle_frames, is_in_driver })
        });
        found.moments[probe.thread].push((probe.time, activity));
    }
    found
}

impl Timeline {
    pub(crate) fn frames(&self, stack: Option<StackId>) -> &[Frame] {
        stack.map_or(&[], |stack| &self.stacks[stack])
    }

    pub(crate) fn activity(&self, activity: ActivityId) -> &Activity {
        &self.activities.all[activity]
    }

    pub(crate) fn stage(&self, activity: ActivityId) -> &Stage {
        &self.activities.stages[self.activity(activity).stage]
    }

    pub(crate) fn stage_of(&self, pause: &super::Pause) -> Option<&Stage> {
        pause.stage.map(|stage| &self.activities.stages[stage])
    }

    pub(crate) fn moments(&self, thread: ThreadId, span: Span) -> &[(i64, ActivityId)] {
        let all = &self.activities.moments[thread];
        &all[all.partition_point(|&(time, _)| time < span.start)
            ..all.partition_point(|&(time, _)| time < span.end.max(span.start))]
    }

    /// The library's function, or the operator, that an activity is spent in. Where the user's line runs the library's
    /// whole loop, it is the first function that launches nothing.
    pub(crate) fn inside(&self, activity: ActivityId) -> Option<String> {
        let (own, tail) = (self.activity(activity), library_tail(self.frames(self.activity(activity).stack)));

        let operator = self.places[own.ranges].path().rsplit(" > ").next().filter(|last| last.contains("::"));
        let operator = operator.filter(|_| matches!(self.places[own.site], Place::Line { .. })).map(str::to_owned);
        operator.or_else(|| library_function(&tail[..own.idle_frames.min(tail.len())]))
    }

    /// Whether the user's line only runs a library's loop, which does this between its own launches.
    pub(crate) fn is_in_librarys_loop(&self, activity: ActivityId) -> bool {
        let (own, tail) = (self.activity(activity), library_tail(self.frames(self.activity(activity).stack)));
        tail.len() > own.idle_frames && tail.iter().any(|frame| frame.file.ends_with(".py"))
    }

    /// For a row of the account: the user's function, unless that only runs a library.
    pub(crate) fn activity_name(&self, activity: ActivityId) -> String {
        let (own, stage) = (self.activity(activity), self.stage(activity));
        let is_library = self.is_in_librarys_loop(activity);
        match (stage, &self.places[own.site]) {
            (Stage::Duty(Duty::Collects), _) => "garbage collection".to_owned(),
            (Stage::Duty(Duty::AwaitsGil), _) => "a wait for Python's lock".to_owned(),
            (Stage::Duty(_), _)
                if let Some(habit) = own.habit.filter(|_| {
                    !library_tail(self.frames(own.stack)).is_empty() && user_frames(self.frames(own.stack)).count() < 2
                }) =>
            {
                habit.is.to_owned()
            }
            (_, Place::Line { function, .. }) if !is_library => shorten(function, 60),
            (_, place) => self
                .inside(activity)
                .filter(|_| is_library || *place == Place::Unknown)
                .unwrap_or_else(|| place.label()),
        }
    }

    /// What the kernel that comes next says of the pause before a call.
    pub(crate) fn habit_before(&self, call: CallId) -> Option<&'static Habit> {
        let next = [call].into_iter().chain(self.calls_after(call)).take(16).find_map(|call| self.launched(call))?;
        Habit::all_in(&[], &format!("before {}", self.shape(next).name))
            .into_iter()
            .find(|habit| habit.duty == Duty::Unasked)
    }

    /// What most of some calls are a part of.
    pub(crate) fn habits_of(&self, calls: &[CallId]) -> Vec<&'static Habit> {
        let of = |&call: &CallId| {
            let is_backward = crate::libraries::is_autograd(&self.threads[self.calls[call].thread].name);
            let Call { span, thread, .. } = self.calls[call];
            let earlier = (0..self.ranges_before(span.start + 1)).rev().take(MOST_RANGES).map(|row| self.range(row));
            let open = earlier
                .filter(|range| range.thread == thread && range.span.end >= span.end)
                .map(|range| &*self.range_names[range.name].text);
            let ranges = open
                .chain([self.places[self.calls[call].site].path()])
                .chain(is_backward.then_some("autograd's thread"))
                .collect::<Vec<_>>()
                .join(" ");
            let sampled = || self.activity(self.moments(thread, span).last()?.1).stack;
            let stack = self.frames(self.any_stack(call).or_else(sampled));
            let code = user_frames(stack).next().and_then(|frame| self.line_text(&frame.file, frame.line?));
            Habit::all_at(stack, &ranges, code.map_or("", String::as_str))
        };
        let each: Vec<Vec<&Habit>> = calls.iter().step_by(calls.len().div_ceil(40) | 1).map(of).collect();
        let is_common = |habit: &&Habit| {
            2 * each.iter().filter(|own| own.iter().any(|other| std::ptr::eq(*other, *habit))).count() >= each.len()
        };
        let mut common: Vec<&Habit> = each.iter().flatten().copied().filter(is_common).collect();
        common.sort_by_key(|habit| habit.duty);
        common
    }
}
