//! Follows a running program's steps from one look at its recording to the next, in bounded memory.

use crate::account::{Earlier, Pace};
use crate::base::{LASTING, LASTING_STEPS, MS, SLOWDOWN, Selection, Span, US};
use crate::ranking::Scope;
use crate::timeline::Timeline;

/// A pace is taken over at least so many steps.
const FEWEST_STEPS: usize = 5;
/// A loop's usual pace is the median of its first so many. Were later ones added, a slow drift would never show.
const MOST_PACES: usize = 15;
const MOST_LOOPS: usize = 8;
/// About what GPU times add to a launch from Python.
const TIMING: i64 = 4 * US;
/// A launch or a wait that finds the GPU ready takes less.
const UNHINDERED: i64 = 15 * US;
/// A loop that is shorter may be a part of the start-up.
pub const LONG_ENOUGH: i64 = 2000 * MS;

#[derive(Default)]
pub struct Pulse {
    /// How many steps have ended. Those between two looks that neither holds are estimated.
    pub steps: u64,
    /// The median of the latest, as recorded.
    pub step_ns: Option<i64>,
    /// How many steady steps the latest look held.
    pub steady: usize,
    /// How long they took.
    pub steady_ns: i64,
    /// The job has no GPU times yet, and would not be slowed by them.
    pub affords_times: bool,
    was_untimed: bool,
    /// When the last step ended, in nanoseconds since 1970.
    reached: Option<i64>,
    /// For each loop, such as training and evaluation, from the fastest.
    usual: Vec<Vec<Pace>>,
    /// Since when, and since which step, the steps have been slow.
    slow: Option<(i64, u64)>,
}

/// What it takes to report a slowdown from the trace that showed it.
pub struct Slowdown {
    pub earlier: Earlier,
    pub window: Selection,
}

/// Whether GPU times would cost this stretch under 1%, or the host waits for the GPU so much that they would be hidden.
fn affords_times(timeline: &Timeline, span: Span) -> bool {
    let (mut cost, mut slack) = (0, 0);
    for id in timeline.calls_in(span).iter() {
        let call = &timeline.calls[id];
        let may_wait = call.class.launches() || call.class.is_sync() || timeline.call_name(id).contains("DtoH");
        cost += if call.class.issues_work() { TIMING } else { 0 };
        slack += if may_wait { (call.span.length() - UNHINDERED).max(0) } else { 0 };
    }
    100 * cost <= span.length() || slack >= (2 * cost).max(span.length() / 5)
}

impl Pulse {
    /// Returns a slowdown once, when it has lasted. From then on the new pace is the usual one.
    pub(crate) fn take(&mut self, scope: &Scope) -> Option<Slowdown> {
        self.steady = scope.steps.as_ref().map_or(0, |found| found.steady().len());
        let (found, origin) = (scope.steps.as_deref()?, scope.timeline.capture.utc_start_ns?);
        let (steady, is_untimed) = (found.span_of(found.steady()), scope.timeline.is_untimed());
        self.steady_ns = steady.length();
        // Paces with GPU times and without have other rows.
        if std::mem::replace(&mut self.was_untimed, is_untimed) != is_untimed {
            (self.usual, self.slow) = (Vec::new(), None);
        }
        // The last may not be whole.
        let (start, end) = (found.warm_up, found.len() - 1);
        let since = |time: i64| found.steady_in(Span::new(time - origin, Span::ALL.end)).start;
        let new = self.reached.map_or(start, since);
        (new < end).then_some(())?;
        let pace = scope.account.pace(found, new.min(end.saturating_sub(FEWEST_STEPS)).max(start)..end);
        let mean = (found.span(end).start - found.span(start).start) / (end - start) as i64;
        self.steps += (end - new) as u64
            + match self.reached.map(|reached| reached - origin) {
                Some(reached) if reached < found.span(0).start => {
                    new as u64 + ((found.span(0).start - reached) / mean.max(1)) as u64
                }
                Some(reached) => (new - found.at(reached).unwrap_or(new).min(new)) as u64,
                None => start as u64,
            };
        let now = *self.reached.insert(origin + found.span(end).start);
        self.step_ns = Some(pace.step);
        (end - start >= FEWEST_STEPS).then_some(())?;

        let is_cheap = is_untimed && affords_times(&scope.timeline, steady);
        self.affords_times = is_cheap && steady.length() >= LONG_ENOUGH;
        let Some(paces) = self.usual.iter_mut().find(|paces| paces[0].is_like(&pace)) else {
            // Until its queue is full, a host that does not wait gives steps that are far too short.
            if !is_untimed || !is_cheap && steady.length() >= LONG_ENOUGH / 8 {
                self.usual.truncate(MOST_LOOPS - 1);
                self.usual.push(vec![pace]);
            }
            return None;
        };
        let usual = paces[paces.len() / 2].clone();
        if (pace.step as f64) < SLOWDOWN * usual.step as f64 {
            if SLOWDOWN * pace.step as f64 <= usual.step as f64 {
                paces.clear();
            }
            paces.extend((paces.len() < MOST_PACES).then_some(pace));
            paces.sort_by_key(|pace| pace.step);
            self.slow = None;
            return None;
        }
        // The paces before and after must be alike in kind.
        self.affords_times = false;
        let is_slow =
            |step: usize| 2 * found.usual(step.saturating_sub(2).max(start)..step + 1) > usual.step + pace.step;
        let first = (start..end - 1).rfind(|&step| !is_slow(step)).unwrap_or(start);
        let (began, step) = *self
            .slow
            .get_or_insert((origin + found.span(first).start, self.steps.saturating_sub((end - first) as u64)));
        (now - began >= LASTING && self.steps - step >= LASTING_STEPS as u64).then_some(())?;
        (*paces, self.slow) = (vec![pace], None);
        let from = since(began).saturating_sub((end - since(began)) / 2).max(start);
        Some(Slowdown {
            earlier: Earlier { pace: usual, since: began - origin, step },
            window: Selection::Steps { from: Some(from), to: None },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::rounds;
    use crate::{Analysis, Options};

    /// Looks at the last 30 steps of a run after every 20, and returns the first slow step of each slowdown.
    fn watch(steps: usize, kernels_and_ms: fn(usize) -> (usize, i64)) -> (Vec<u64>, u64) {
        let (mut pulse, mut found) = (Pulse::default(), Vec::new());
        let micros = |step: usize| kernels_and_ms(step).1 * 1000;
        for end in (20..=steps).step_by(20) {
            let first = end.saturating_sub(30);
            let mut tiny = rounds(end - first, |tiny, step| {
                let kernels = kernels_and_ms(first + step).0;
                (0..kernels)
                    .fold(tiny, |tiny, at| tiny.launch(&format!("k{at}"), micros(first + step) / kernels as i64))
            });
            tiny.trace.capture.utc_start_ns = Some((0..first).map(micros).sum::<i64>() * 1000);
            let analysis = Analysis::new(tiny.finish(), &Options::default()).unwrap();
            found.extend(analysis.look(&mut pulse).map(|slowdown| slowdown.earlier.step));
        }
        (found, pulse.steps)
    }

    #[test]
    fn a_lasting_slowdown_comes_once_with_its_step_although_no_look_holds_both_paces() {
        let (found, steps) = watch(400, |step| (2, if step < 100 { 120 } else { 240 }));
        assert!(found.len() == 1 && found[0].abs_diff(100) <= 2 && steps.abs_diff(400) <= 2, "{found:?}, {steps}");
    }

    #[test]
    fn steps_between_two_looks_are_counted_at_the_mean_pace() {
        let mut pulse = Pulse::default();
        // Every fourth step takes five times as long, so that 400 take 800 ms.
        for began_ms in [0, 800] {
            let mut tiny =
                rounds(41, |tiny, step| tiny.launch("a", if step % 4 == 3 { 4500 } else { 500 }).launch("b", 500));
            tiny.trace.capture.utc_start_ns = Some(began_ms * 1_000_000);
            Analysis::new(tiny.finish(), &Options::default()).unwrap().look(&mut pulse);
        }
        assert!(pulse.steps.abs_diff(440) <= 15, "{}", pulse.steps);
    }

    #[test]
    fn a_short_spell_and_another_loop_are_none() {
        assert_eq!(watch(400, |step| (2, if (100..140).contains(&step) { 240 } else { 120 })).0, [0; 0]);
        assert_eq!(watch(400, |step| if step < 100 { (2, 120) } else { (6, 360) }).0, [0; 0]);
    }
}
