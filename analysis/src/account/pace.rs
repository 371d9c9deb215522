//! What a usual step of some stretch of a loop consists of, in a form that outlasts its trace.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::{Account, Entry, Subject};
use crate::base::{Id, SiteId};
use crate::report::{Cause, PortionKind};
use crate::steps::Loop;

/// So many steps are enough for the mean of each row.
const MOST_STEPS: usize = 64;

#[derive(Clone, Debug)]
pub struct Pace {
    /// The median.
    pub(crate) step: i64,
    /// How many pieces of GPU work a step has.
    pub(crate) work: usize,
    /// The mean time in a step, by [`Labels`].
    pub(crate) rows: FxHashMap<String, i64>,
}

/// A pace from before a trace, and the step from which its program has been slower.
#[derive(Clone, Debug)]
pub struct Earlier {
    pub(crate) pace: Pace,
    /// By the clock of the trace, and by the count of the whole run.
    pub(crate) since: i64,
    pub(crate) step: u64,
}

impl Pace {
    /// Whether both are of one loop. An evaluation has a third of a training step's work.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        2 * self.work.max(other.work) <= 3 * self.work.min(other.work)
    }
}

/// The label of all GPU work that has no times.
pub(crate) const WAITS: &str = "the time in which the host waits for the GPU";

/// Names rows as a reader would.
#[derive(Default)]
pub(crate) struct Labels(FxHashMap<(Cause, SiteId, Option<usize>), String>);

impl Labels {
    pub(crate) fn of(&mut self, account: &Account, row: &Entry) -> &str {
        let (timeline, site) = (&*account.timeline, account.site(row));
        let name = match row.subject {
            Subject::Work(op) => Some(timeline.ops[op].shape.index()),
            Subject::Call(call) => Some(timeline.calls[call].name.index()),
            _ => account.activity(row).map(|activity| activity.index()),
        };
        self.0.entry((row.cause, site, name)).or_insert_with(|| {
            let (name, place) = (account.name(row), timeline.places[site].source());
            let at = place.map_or(String::new(), |place| format!(" at {place}"));
            match row.cause.kind() {
                PortionKind::Kernel | PortionKind::Copy if timeline.is_untimed() => WAITS.to_owned(),
                PortionKind::Kernel => format!("kernel {name}"),
                PortionKind::Copy => name,
                PortionKind::Host if account.activity(row).is_some() => format!("host code in {name}{at}"),
                PortionKind::Host => format!("host code {name}"),
                _ if matches!(row.cause, Cause::Allocating | Cause::OtherCall) => format!("{name}{at}"),
                _ => format!("the time in which {}", row.cause.words().1),
            }
        })
    }
}

impl Account {
    /// The fastest and the slowest tenth are left out. There must be a step.
    pub(crate) fn pace(&self, found: &Loop, steps: Range<usize>) -> Pace {
        let mut by_time: Vec<usize> = steps.clone().collect();
        by_time.sort_by_key(|&step| found.span(step).length());
        let outliers = by_time.len().div_ceil(10).min(by_time.len() / 3);
        let usual = &by_time[outliers..by_time.len() - outliers];
        let chosen: Vec<usize> = usual.iter().copied().step_by(usual.len().div_ceil(MOST_STEPS)).collect();
        let (mut rows, mut labels, mut work) = (FxHashMap::<String, i64>::default(), Labels::default(), 0);
        for &step in &chosen {
            work += self.timeline.ops_in(found.span(step)).count();
            for row in self.within(found.span(step)) {
                *rows.entry(labels.of(self, row).to_owned()).or_default() += row.span.length();
            }
        }
        rows.values_mut().for_each(|time| *time = self.mean(*time) / chosen.len() as i64);
        Pace { step: found.usual(steps), work: work / chosen.len(), rows }
    }
}
