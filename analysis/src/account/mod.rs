//! The account: one table that gives every nanosecond of the window, on each GPU, to exactly one row.

mod build;
mod claims;
mod frames;
mod pace;
mod pieces;
mod stacks;
mod sums;

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::base::{
    ActivityId, ById, CallId, DeviceId, Frame, Id, OpId, PauseId, SiteId, Span, WaitId, is_cold, shorten,
};
use crate::report::{Cause, PortionKind};
use crate::timeline::{FirstUse, Pause, Stage, Timeline};

pub(crate) use claims::{Claim, Claims};
pub(crate) use frames::Frames;
pub use pace::Earlier;
pub(crate) use pace::{Labels, Pace, WAITS};
pub(crate) use sums::Sums;

/// What a row's time was spent in.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Subject {
    Work(OpId),
    /// The call, or the short pause before it.
    Call(CallId),
    Pause(PauseId, Option<ActivityId>),
    Nothing,
}

/// It lies within one step.
#[derive(Clone, Copy)]
pub(crate) struct Entry {
    pub span: Span,
    pub cause: Cause,
    pub subject: Subject,
    /// For idle time: the wait that came before it in the same gap, and so kept the host from running ahead.
    pub wait: Option<WaitId>,
}

pub(crate) struct Account {
    pub timeline: Arc<Timeline>,
    /// GPU by GPU, and then by time.
    pub rows: Vec<Entry>,
    /// Each GPU that has work in the window, and its rows. There is one even if none has.
    pub gpus: Vec<(Option<DeviceId>, std::ops::Range<usize>)>,
    pub pauses: ById<PauseId, Pause>,
    /// The idle time of the pauses, by activity. In the order of the pauses.
    spent: Vec<(PauseId, ActivityId, i64)>,
    first_use: FirstUse,
    /// By cause, over all GPUs.
    times: BTreeMap<Cause, i64>,
}

/// Which cost of a first use a row is, if it is one.
fn first_use(
    timeline: &Timeline,
    costs: &FirstUse,
    pauses: &ById<PauseId, Pause>,
    row: &Entry,
) -> Option<&'static str> {
    match row.subject {
        Subject::Call(call) => costs.of_call(timeline, call),
        Subject::Pause(pause, _) => costs.of_pause(timeline, &pauses[pause]),
        Subject::Work(_) | Subject::Nothing => None,
    }
}

impl Account {
    /// The time in first uses, if that makes a window of this length a cold start, and otherwise 0.
    pub(crate) fn cold_start(&self, window: i64) -> i64 {
        Some(self.time_of(|cause| cause == Cause::FirstUse)).filter(|&time| is_cold(time, window)).unwrap_or(0)
    }

    /// A sum over the rows, as a part of the window.
    pub(crate) fn mean(&self, sum: i64) -> i64 {
        sum / self.gpus.len() as i64
    }

    pub(crate) fn time_of(&self, is_wanted: impl Fn(Cause) -> bool) -> i64 {
        self.mean(self.times.iter().filter(|&(&cause, _)| is_wanted(cause)).map(|(_, time)| time).sum())
    }

    pub(crate) fn busy(&self) -> i64 {
        self.time_of(|cause| !cause.is_idle())
    }

    /// The rows that start in a span.
    pub(crate) fn within(&self, span: Span) -> impl Iterator<Item = &Entry> {
        self.gpus.iter().flat_map(move |(_, rows)| {
            let rows = &self.rows[rows.clone()];
            let first_from = |time: i64| rows.partition_point(|row| row.span.start < time);
            &rows[first_from(span.start)..first_from(span.end)]
        })
    }

    /// The call that issued a row's work, that it was spent in, or that ended its pause.
    pub(crate) fn call(&self, row: &Entry) -> Option<CallId> {
        match row.subject {
            Subject::Work(op) => self.timeline.ops[op].call,
            Subject::Call(call) => Some(call),
            Subject::Pause(pause, _) => Some(self.pauses[pause].call),
            Subject::Nothing => None,
        }
    }

    /// What the host did in a pause while the GPU idled, and for how long.
    pub(crate) fn spent_in(&self, pause: PauseId) -> impl Iterator<Item = (ActivityId, i64)> {
        let later = &self.spent[self.spent.partition_point(|&(earlier, ..)| earlier < pause)..];
        later.iter().take_while(move |row| row.0 == pause).map(|&(_, activity, time)| (activity, time))
    }

    /// What the host was seen to do in a row, if that tells where it was.
    pub(crate) fn activity(&self, row: &Entry) -> Option<ActivityId> {
        let Subject::Pause(_, Some(activity)) = row.subject else { return None };
        let is_vague = *self.timeline.stage(activity) == Stage::Dispatch(SiteId::new(0));
        (!is_vague).then_some(activity)
    }

    pub(crate) fn site(&self, row: &Entry) -> SiteId {
        let of_call = || self.call(row).map_or(SiteId::new(0), |call| self.timeline.calls[call].site);
        self.activity(row).map_or_else(of_call, |activity| self.timeline.activity(activity).site)
    }

    /// Of its work, its call or the host's function. Without a site, the work that came next tells where the host was.
    pub(crate) fn name(&self, row: &Entry) -> String {
        let timeline = &*self.timeline;
        match row.subject {
            _ if row.cause == Cause::FirstUse => {
                first_use(timeline, &self.first_use, &self.pauses, row).unwrap_or_default().to_owned()
            }
            Subject::Work(op) => timeline.op_name(op),
            Subject::Call(call) if row.cause.kind() != PortionKind::Gap => shorten(timeline.call_name(call), 60),
            Subject::Pause(pause, _) => self.activity(row).map_or_else(
                || timeline.whereabouts(self.pauses[pause].call),
                |activity| timeline.activity_name(activity),
            ),
            _ => String::new(),
        }
    }

    /// The table, with each row's number in `row`.
    fn table(self: &Arc<Self>) -> Frame<Self, u32> {
        let row = |account: &Self, at: u32| account.rows[at as usize];
        Frame::new(self, |account| (0..account.rows.len() as u32).collect())
            .with("row", |_, at| at)
            .with("time", move |a, at| row(a, at).span.length())
            .with("cause", move |a, at| row(a, at).cause)
            .with("site", move |a, at| a.site(&row(a, at)))
            .with("call", move |a, at| a.call(&row(a, at)))
            .with("op", move |a, at| if let Subject::Work(op) = row(a, at).subject { Some(op) } else { None })
    }
}

#[cfg(test)]
mod tests {
    use unstall_ingest::Direction::Upload;

    use crate::base::US;
    use crate::testing::once;

    /// The copy runs from 10 to 1,010, and a kernel from 320 to 520. The next launch comes 2,000 after the sync.
    #[test]
    fn work_is_counted_once_and_idle_time_goes_to_what_the_host_did() {
        let report = once(|t| {
            t.on(1).copy_async(Upload, 1 << 24, 1000).host(300).on(2).launch("first", 200);
            t.drain("cudaDeviceSynchronize").host(2000).launch("second", 100)
        })
        .report();
        let rows: Vec<_> = report.account.iter().map(|row| (&*row.name, row.time_ns / US)).collect();
        let pause = ("before the launch of second", 2000);
        assert_eq!(rows, [pause, ("upload", 800), ("first", 200), ("second", 100), ("cudaLaunchKernel", 10)]);
    }
}
