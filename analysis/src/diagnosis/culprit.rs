//! What fills some pauses: the user's function and line, the library under it, and whom it waits for.

use unstall_ingest::{Doing, Frame};

use super::Pauses;
use crate::base::{ActivityId, StackId, ThreadId, counted, distinct, grouped, percent, share, shorten};
use crate::libraries::{Duty, Habit, user_frames};
use crate::timeline::{Place, Timeline, frame_label, is_busy};

/// So many pauses are searched for the threads that they wait for.
const MOST_SEARCHED: usize = 400;
const FEWEST_SAMPLES: usize = 3;

type Spent = (ActivityId, i64);

#[derive(Clone)]
pub(crate) struct Culprit {
    pub place: Place,
    pub stack: Option<StackId>,
    /// The function, the operator or the range.
    pub name: String,
    /// The user's innermost function, if that launches no kernels.
    pub helper: Option<String>,
    /// It is a library's code, inside that library's own loop.
    pub is_librarys: bool,
    pub habit: Option<&'static Habit>,
    /// The library's function that most of it is spent in, with its share.
    pub inside: Option<(String, f64)>,
    /// The share in which it keeps Python's lock.
    pub gil: f64,
    /// If it runs elsewhere: where the launching thread waits for it, and in how many threads it runs.
    pub awaited: Option<(String, usize)>,
}

fn weight(spent: &[Spent]) -> i64 {
    spent.iter().map(|&(_, time)| time).sum()
}

fn heaviest<K: std::hash::Hash + Eq>(spent: &[Spent], key: impl Fn(ActivityId) -> K) -> Vec<Spent> {
    grouped(spent.iter().copied(), |&(activity, _)| key(activity))
        .into_iter()
        .max_by_key(|same| weight(same))
        .unwrap_or_default()
}

/// Goes inwards through the user's functions while one has half of the time, and takes the last one's heaviest line.
fn narrow<'a>(timeline: &'a Timeline, all: &[Spent]) -> Option<(&'a Frame, Vec<Spent>)> {
    let frame = |activity: ActivityId, depth: usize| {
        user_frames(timeline.frames(timeline.activity(activity).stack)).nth_back(depth)
    };
    let (mut found, mut spent) = (None, all.to_vec());
    for depth in 0.. {
        spent.retain(|&(activity, _)| frame(activity, depth).is_some());
        spent = heaviest(&spent, |activity| frame(activity, depth).map(|frame| (&frame.file, &frame.function)));
        if 2 * weight(&spent) < weight(all).max(1) {
            break;
        }
        let at_line = heaviest(&spent, |activity| frame(activity, depth).map(|frame| frame.line));
        found = frame(at_line[0].0, depth).map(|frame| (frame, at_line));
    }
    found
}

impl Culprit {
    /// None if nothing shows what the host did.
    pub(crate) fn of(timeline: &Timeline, spent: &[Spent]) -> Option<Self> {
        let whole = weight(spent);
        let part = |is_one: &dyn Fn(ActivityId) -> bool| {
            share(spent.iter().filter(|row| is_one(row.0)).map(|row| row.1).sum(), whole)
        };
        let (frame, at_line) = narrow(timeline, spent).unzip();
        let at_place = at_line.unwrap_or_else(|| heaviest(spent, |activity| timeline.activity(activity).site));
        let (usual, _) = *heaviest(&at_place, |activity| activity).first()?;
        let inside = heaviest(spent, |activity| timeline.inside(activity));
        let inside = timeline
            .inside(inside[0].0)
            .map(|name| (name, share(weight(&inside), whole)))
            .filter(|&(_, part)| part >= 0.3);
        let habit = heaviest(spent, |activity| timeline.activity(activity).habit.map(std::ptr::from_ref));
        let (site, is_innermost) = (&timeline.places[timeline.activity(usual).site], |frame: &Frame| {
            user_frames(timeline.frames(timeline.activity(usual).stack)).next() == Some(frame)
        });
        let name = match frame {
            Some(frame) if !is_innermost(frame) => shorten(&frame.function, 60),
            _ => timeline.activity_name(usual),
        };
        // The name of a script's top, or of a step that does much else, says little.
        let is_driver = frame.is_some_and(is_innermost)
            && timeline.activity(usual).is_in_driver
            && timeline.activity(usual).habit.is_some();
        let name = if name == "<module>" || name == "main" || is_driver {
            inside.clone().map_or(site.label(), |(inside, _)| inside)
        } else {
            name
        };
        (!name.is_empty()).then(|| Self {
            place: frame.filter(|frame| !is_innermost(frame)).map_or_else(|| site.clone(), Place::of_frame),
            stack: timeline.activity(usual).stack,
            name,
            helper: frame.filter(|_| !timeline.activity(usual).is_in_driver).map(|frame| frame.function.clone()),
            is_librarys: part(&|activity| timeline.is_in_librarys_loop(activity)) > 0.5,
            habit: timeline.activity(habit[0].0).habit.filter(|_| 5 * weight(&habit) >= 2 * whole),
            inside,
            gil: part(&|activity| timeline.activity(activity).doing == Doing::HoldsGil),
            awaited: None,
        })
    }

    pub(crate) fn duty(&self) -> Option<Duty> {
        self.habit.map(|habit| habit.duty)
    }

    /// What to say of it, beyond its name and its place.
    pub(crate) fn evidence(&self) -> impl Iterator<Item = String> {
        let awaited = self.awaited.iter().map(|(at, threads)| {
            format!(
                "the loop waits at {at}, while {} it",
                if *threads == 1 || self.duty() != Some(Duty::Loads) {
                    "another thread or process runs".to_owned()
                } else {
                    format!("{} run", counted(*threads, "worker"))
                }
            )
        });
        let inside = self
            .inside
            .iter()
            .filter(|(name, _)| *name != self.name)
            .map(|(name, part)| format!("{} of it is inside {name}", percent(*part)));
        let habit = self
            .habit
            .iter()
            .filter(|habit| !habit.is.is_empty() && habit.is != self.name)
            .map(|habit| format!("this is {}", habit.is));
        awaited.chain(inside).chain(habit)
    }
}

impl Pauses<'_> {
    pub(crate) fn spent(&self) -> Vec<Spent> {
        let all = grouped(self.ids.iter().flat_map(|&id| self.view.account.spent_in(id)), |&(activity, _)| activity);
        all.iter().map(|same| (same[0].0, weight(same))).collect()
    }

    /// What these threads did meanwhile, a sample at a time.
    pub(crate) fn meanwhile(&self, threads: &[ThreadId]) -> Vec<(ThreadId, ActivityId)> {
        let spans = distinct(self.iter().step_by(self.len().div_ceil(MOST_SEARCHED)).map(|pause| pause.span));
        let of = |thread: ThreadId| {
            spans
                .iter()
                .flat_map(move |&span| self.view.timeline.moments(thread, span))
                .map(move |&(_, activity)| (thread, activity))
        };
        threads.iter().copied().flat_map(of).collect()
    }

    /// Follows a wait to the threads that work meanwhile, in its own process or in one that does not use the GPU.
    fn awaited(&self, own: &Culprit) -> Option<Culprit> {
        let (timeline, spent) = (self.view.timeline, self.spent());
        let waits = |&&(activity, _): &&Spent| {
            !is_busy(timeline.activity(activity).doing) && timeline.activity(activity).doing != Doing::Sleeping
        };
        (2 * spent.iter().filter(waits).map(|row| row.1).sum::<i64>() > weight(&spent)).then_some(())?;
        let waiter = timeline.calls[self.typical().call].thread;
        let holders = distinct(spent.iter().filter_map(|&(activity, _)| timeline.activity(activity).holder));
        let is_near = |&other: &ThreadId| {
            let process = timeline.threads[other].process;
            other != waiter
                && Some(other) != timeline.activities.masters[waiter]
                && (process == timeline.threads[waiter].process || timeline.processes[process].last_seen.is_none())
        };
        let mut seen = self.meanwhile(&if holders.is_empty() {
            timeline.threads.ids().iter().filter(is_near).collect()
        } else {
            holders
        });
        seen.retain(|&(_, activity)| {
            user_frames(timeline.frames(timeline.activity(activity).stack)).any(|frame| frame.line.is_some())
        });
        let loads =
            |activity: ActivityId| timeline.activity(activity).habit.is_some_and(|habit| habit.duty == Duty::Loads);
        let kinds: [&dyn Fn(ActivityId) -> bool; 3] = [
            &|activity| own.duty() == Some(Duty::Loads) && loads(activity),
            &|activity| is_busy(timeline.activity(activity).doing),
            &|activity| {
                matches!(timeline.activity(activity).doing, Doing::Sleeping | Doing::Receiving | Doing::AwaitsChild)
            },
        ];
        let of_kind =
            kinds.map(|is_one| seen.iter().copied().filter(|&(_, activity)| is_one(activity)).collect::<Vec<_>>());
        let most = of_kind.iter().map(Vec::len).max()?;
        let seen = of_kind.into_iter().find(|seen| seen.len() >= FEWEST_SAMPLES.max(most / 4))?;
        let found = Culprit::of(timeline, &seen.iter().map(|&(_, activity)| (activity, 1)).collect::<Vec<_>>())?;
        let at = user_frames(timeline.frames(own.stack)).next().map_or(own.name.clone(), frame_label);
        let threads = distinct(seen.iter().map(|&(thread, _)| thread)).len();
        Some(Culprit { habit: own.habit.or(found.habit), awaited: Some((at, threads)), ..found })
    }

    pub(crate) fn culprit(&self) -> Option<Culprit> {
        let spent = self.spent();
        let own = Culprit::of(self.view.timeline, &spent)
            .filter(|_| 2 * weight(&spent) >= self.iter().map(|pause| pause.idle).sum())?;
        let habit = own.habit.or_else(|| self.view.timeline.habit_before(self.typical().call));
        self.awaited(&own).or(Some(Culprit { habit, ..own }))
    }
}
