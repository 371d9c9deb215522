//! The frames about what the host does between the calls that issue work.

use std::sync::Arc;

use polars::prelude::{LazyFrame, PolarsResult};
use unstall_ingest::Class;

use crate::base::{
    BookkeepingId, ById, CallId, CallNameId, ExchangeId, Frame, Ids, PauseId, SURE_SAMPLE, Span, distinct,
};
use crate::libraries::Duty;
use crate::steps::Loop;
use crate::timeline::{Activity, Pause, Stage, Timeline, is_exchange};

/// None if the program has no loop.
pub(super) type Stepping = Option<Arc<Loop>>;

/// Adds the steady `step`, and `in_loop`, which is also true of every row of a program that has no loop.
fn with_steps<R: Copy + Send + Sync + 'static>(
    frame: Frame<Timeline, R>,
    steps: &Stepping,
    time: fn(R) -> i64,
) -> Frame<Timeline, R> {
    let (for_step, for_flag) = (steps.clone(), steps.clone());
    let at = move |found: &Loop, row: R| found.at(time(row)).filter(|&step| step >= found.warm_up);
    frame
        .with("step", move |_, row| for_step.as_ref().and_then(|found| at(found, row)).map(|step| step as u32))
        .with("in_loop", move |_, row| for_flag.as_ref().is_none_or(|found| at(found, row).is_some()))
}

#[derive(Clone, Copy)]
struct Described {
    id: PauseId,
    pause: Pause,
    uploaded: u64,
    downloaded: u64,
    compiles: bool,
    /// It is the program's own work: not a compilation, not short CUDA calls, and not time in page faults.
    is_plain: bool,
}

pub(super) fn pauses(
    timeline: &Arc<Timeline>,
    pauses: &ById<PauseId, Pause>,
    steps: &Stepping,
) -> PolarsResult<LazyFrame> {
    let describe = |(id, &pause): (PauseId, &Pause)| {
        let compiles = timeline.compiles_in(&pause);
        Described {
            id,
            pause,
            uploaded: timeline.uploaded_after(&pause),
            downloaded: timeline.bytes_of(timeline.fetched_before(&pause)),
            compiles,
            is_plain: !compiles
                && ![Duty::Collects, Duty::AwaitsGil, Duty::Tunes]
                    .iter()
                    .any(|&duty| timeline.stage_of(&pause) == Some(&Stage::Duty(duty)))
                && !timeline.is_bookkeeping(&pause)
                && 2 * timeline.migrations.overlap(pause.span) < pause.span.length(),
        }
    };
    // Between a download and an upload, the larger one tells what the host was busy with.
    let follows_download = |row: Described| row.uploaded < row.downloaded / 2;
    let feeds_upload =
        move |row: Described| row.uploaded > 0 && !follows_download(row) && !is_exchange(row.downloaded, row.uploaded);
    let has_duty = |t: &Timeline, row: Described, duty: Duty| t.stage_of(&row.pause) == Some(&Stage::Duty(duty));
    // A sample takes a while, so one in a short pause may be of the call beside it. Less will do where a
    // library is known to work.
    let is_known = |activity: &&Activity| activity.habit.is_some_and(|habit| habit.duty == Duty::Unasked);
    let known = distinct(timeline.activities.all.iter().filter(is_known).map(|activity| Some(activity.stage)));
    let is_named = move |t: &Timeline, row: Described| match t.stage_of(&row.pause) {
        Some(&Stage::Dispatch(site)) => {
            let least = if known.contains(&row.pause.stage) { SURE_SAMPLE / 3 } else { SURE_SAMPLE };
            t.places[site].source().is_some() && row.pause.length >= least
        }
        _ => true,
    };
    let mut rows: Vec<Described> = pauses.entries().filter(|(_, pause)| pause.idle > 0).map(describe).collect();
    rows.sort_by_key(|row| row.pause.call);
    let frame = Frame::<_, Described>::new(timeline, |_| rows)
        .with("pause", |_, row| row.id)
        .with("process", |t, row| t.process(row.pause.call))
        .with("site", |t, row| t.calls[row.pause.call].site)
        .with("next_work", |t, row| t.calls[row.pause.call].op.map(|op| t.ops[op].shape))
        .with("length", |_, row| row.pause.span.length())
        .with("all_idle", |_, row| row.pause.all_idle)
        .with("stage", move |t, row| row.pause.stage.filter(|_| is_named(t, row)))
        .with("loads", move |t, row| has_duty(t, row, Duty::Loads))
        .with("saves", move |t, row| has_duty(t, row, Duty::Saves))
        .with("collects", move |t, row| has_duty(t, row, Duty::Collects))
        .with("awaits_gil", move |t, row| has_duty(t, row, Duty::AwaitsGil))
        .with("is_plain", |_, row| row.is_plain)
        .with("idle", |_, row| row.pause.idle)
        .with("uploaded", |_, row| row.uploaded as i64)
        // Batches differ a little in size, so this goes by powers of four.
        .with("upload_size", |_, row| row.uploaded.max(1).ilog(4))
        .with("feeds_upload", move |_, row| row.is_plain && feeds_upload(row))
        .with("follows_download", move |_, row| row.is_plain && follows_download(row))
        .with("compiles", |_, row| row.compiles);
    with_steps(frame, steps, |row| row.pause.span.end - 1).finish()
}

#[derive(Clone, Copy)]
struct HostCall {
    call: Option<CallId>,
    short: Option<BookkeepingId>,
    name: CallNameId,
    class: Class,
    span: Span,
}

pub(super) fn calls(
    timeline: &Arc<Timeline>,
    issued: Ids<CallId>,
    window: Span,
    steps: &Stepping,
) -> PolarsResult<LazyFrame> {
    let long = timeline.other_calls(issued).filter_map(|id| {
        let call = &timeline.calls[id];
        let is_host_work =
            call.class.is_bookkeeping() || matches!(call.class, Class::Module | Class::Alloc | Class::HostAlloc);
        let row = HostCall { call: Some(id), short: None, name: call.name, class: call.class, span: call.span };
        (is_host_work && call.op.is_none() && call.status == 0).then_some(row)
    });
    let short = timeline.bookkeeping.entries().filter(|(_, call)| call.span().meets(window)).map(|(id, call)| {
        HostCall { call: None, short: Some(id), name: call.name, class: Class::Other, span: call.span() }
    });
    let (all, mut totals) = (long.chain(short), timeline.call_names.each_with(0));
    all.clone().for_each(|row| totals[row.name] += row.span.length());
    // The profiler itself asks for each kernel's name, and marks its own start and stop.
    let is_profilers = timeline.call_names.map(|name| name == "cuKernelGetName" || name.contains("Profiler"));
    let matters = |name: CallNameId| 500 * totals[name] >= window.length() && !is_profilers[name];
    let any_matters = totals.ids().iter().any(matters);
    let rows: Vec<HostCall> = if any_matters { all.filter(|row| matters(row.name)).collect() } else { Vec::new() };

    let count = |classes: &[Class]| {
        timeline.other_calls(issued).filter(|&call| classes.contains(&timeline.calls[call].class)).count()
    };
    let is_freed = |alloc: Class, frees: &[Class]| {
        rows.iter().any(|row| row.class == alloc) && 2 * count(frees) >= count(&[alloc])
    };
    let (device, host) =
        (is_freed(Class::Alloc, &[Class::Free, Class::Unmap]), is_freed(Class::HostAlloc, &[Class::HostFree]));
    let frame = Frame::new(timeline, |_| rows)
        .with("call", |_, row| row.call)
        .with("short_call", |_, row| row.short)
        .with("name", |_, row| row.name)
        .with("time", |_, row| row.span.length())
        .with("sets_up", |_, row| !row.class.is_bookkeeping())
        .with("is_freed_again", move |_, row| {
            row.class == Class::Alloc && device || row.class == Class::HostAlloc && host
        });
    with_steps(frame, steps, |row| row.span.start).finish()
}

pub(super) fn exchanges(timeline: &Arc<Timeline>, issued: Ids<CallId>) -> PolarsResult<LazyFrame> {
    let is_issued = move |t: &Timeline, id: ExchangeId| issued.contains(t.exchanges[id].calls[0]);
    Frame::new(timeline, move |t| t.exchanges.ids().iter().filter(|&id| is_issued(t, id)).collect())
        .with("exchange", |_, id: ExchangeId| id)
        .with("process", |t, id| t.process(t.exchanges[id].calls[0]))
        .with("downloaded", |t, id| t.exchanges[id].downloaded as i64)
        .with("host_time", |t, id| t.exchanges[id].host_time)
        .with("copy_time", |t, id| t.exchanges[id].copy_time)
        .with("kernel_time", |t, id| t.exchanges[id].kernel_time)
        .finish()
}
