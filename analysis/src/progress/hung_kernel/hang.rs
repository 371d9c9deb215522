//! Which launch without work is a hang, and since when.

use unstall_ingest::{Class, Damage, StreamKind};

use super::identity::{Identity, identify};
use crate::base::{CallId, Id, Ids, MIN_SILENCE, OpId, ProcessId, StreamId, TIMES_ANY, TIMES_OWN, distinct, grouped};
use crate::libraries::JAX;
use crate::progress::Scene;
use crate::timeline::{Block, Load, Pending};

pub(super) struct Hang {
    pub launch: CallId,
    pub identity: Option<Identity>,
    /// Known only from an earlier run of the same kernel.
    pub stream: Option<StreamId>,
    pub since: i64,
    /// When its process was last seen.
    pub until: i64,
    /// A host function or a wait for a value that comes straight before it in its stream.
    pub obstacle: Option<CallId>,
    /// Later calls of the process whose work never ran either.
    pub behind: Vec<CallId>,
    /// Later kernels that may be the one that hangs, because their times were lost.
    pub suspects: Vec<Pending>,
    /// The first unfinished kernel of each other stream.
    pub beside: Vec<Pending>,
}

/// At most one for each process.
pub(super) fn all(scene: &Scene) -> Vec<Hang> {
    if scene.remains.damage.contains_key(&Damage::CoreTables) {
        return Vec::new();
    }
    let launches = scene.remains.unfinished.iter().copied().filter(|&call| scene.calls[call].class.launches());
    let by_process = grouped(launches, |&call| scene.process(call));
    by_process.iter().filter_map(|launches| judge(scene, first_unfinished(scene, launches)?)).collect()
}

/// Of one process's launches without work, the first that the trace does not show to have finished.
fn first_unfinished(scene: &Scene, launches: &[CallId]) -> Option<CallId> {
    let process = scene.process(launches[0]);
    let is_whole = || !scene.ops.is_empty() && scene.calls.iter().all(|call| call.class != Class::Unrecorded);
    let is_counted = scene.capture.has_diagnostics || !is_whole();
    let unfinished = if is_counted { scene.processes[process].unfinished as usize } else { launches.len() };
    // Launches beyond the profiler's count of unfinished work have merely lost their rows.
    let (counted, drained) = (&launches[launches.len().saturating_sub(unfinished)..], last_drain(scene, process));
    counted.iter().copied().find(|&launch| Some(launch) >= drained)
}

/// The last sync that covered all of a process's work.
fn last_drain(scene: &Scene, process: ProcessId) -> Option<CallId> {
    let own = scene.streams.iter().filter(|stream| stream.process == process);
    let is_drain = |&call: &CallId| scene.process(call) == process && scene.calls[call].class == Class::DeviceSync;
    let last = scene.waits.iter().rev().map(|wait| wait.call).find(is_drain);
    last.filter(|_| distinct(own.map(|stream| stream.context)).len() <= 1)
}

/// Whether the trace shows that a stream went on after a launch, so that the launch cannot be stuck in it.
fn went_on(scene: &Scene, stream: StreamId, launch: CallId) -> bool {
    let returned = scene.calls[launch].span.end;
    scene.calls.ids().starting_at(launch).iter().any(|id| {
        let call = &scene.calls[id];
        call.op.is_some() && call.stream == Some(stream)
            || call.span.start > returned && scene.wait_of(id).is_some_and(|wait| wait.block == Block::Stream(stream))
    })
}

/// Whether nothing ties a stream to others, so that its work waits only for its own.
fn is_independent(scene: &Scene, stream: StreamId, launch: CallId) -> bool {
    let mut recent = Ids::<CallId>::new(0..launch.index()).iter().rev().take(10_000).map(|call| &scene.calls[call]);
    scene.streams[stream].kind == StreamKind::NonBlocking
        && !recent.any(|call| call.class == Class::WaitEvent && call.stream == Some(stream))
}

/// Neither kind of call leaves a row when it completes, so work that finished behind it is the only sign that it did.
pub(super) fn obstacle(scene: &Scene, launch: CallId, stream: Option<StreamId>) -> Option<CallId> {
    let earlier = scene.calls_before(launch).take(64).map(|call| (call, &scene.calls[call]));
    let mut since_work = earlier
        .filter(|(_, call)| stream.is_none() || call.stream.is_none() || call.stream == stream)
        .take_while(|(_, call)| call.op.is_none() && !call.class.is_sync());
    // XLA's host functions are its own, and only ever signal.
    let can_hold = |class: Class| class == Class::WaitValue || class == Class::HostFunction && scene.framework != JAX;
    since_work.find(|(_, call)| can_hold(call.class)).map(|(id, _)| id)
}

/// From when a launch's kernel was free to run.
pub(super) fn free_from(scene: &Scene, launch: CallId, stream: Option<StreamId>) -> i64 {
    // It may have waited for anything issued before it, unless its stream is independent and the GPU had room.
    let only = stream.filter(|&stream| is_independent(scene, stream, launch));
    // Under `CUDA_LAUNCH_BLOCKING` the launch itself lasts as long as the hang.
    let call = scene.calls[launch].span;
    let issued = if call.length() >= MIN_SILENCE { call.start } else { call.end };
    let is_ahead = |&op: &OpId| {
        scene.stream(op).process == scene.process(launch)
            && scene.ops[op].call.is_some_and(|call| call <= launch)
            && (only.is_none_or(|stream| scene.ops[op].stream == stream)
                || Load::of(scene.shape(op), scene.device(op)).slots >= Load::FULL)
    };
    scene.ops.ids().iter().filter(is_ahead).map(|op| scene.end_of(op)).fold(issued, i64::max)
}

/// A hang, if the launch stood for long enough.
fn judge(scene: &Scene, launch: CallId) -> Option<Hang> {
    let (process, identity) = (scene.process(launch), identify(scene, launch));
    let twin = identity.as_ref().and_then(|identity| identity.twin);
    let stream = twin.map(|op| scene.ops[op].stream).filter(|&stream| !went_on(scene, stream, launch));
    let (since, until) = (free_from(scene, launch, stream), scene.capture.end);
    let own = scene.ops.ids().iter().filter(|&op| scene.stream(op).process == process);
    let alike = own.filter(|&op| twin.is_none_or(|twin| scene.shape(twin).name == scene.shape(op).name));
    let usual =
        alike.map(|op| scene.duration(op)).max().unwrap_or(0) * if twin.is_some() { TIMES_OWN } else { TIMES_ANY };
    let later = scene.remains.unfinished.iter().copied().filter(|&call| call > launch);
    let behind = later.filter(|&call| scene.process(call) == process).collect();
    (until - since >= MIN_SILENCE.max(usual)).then_some(Hang {
        launch,
        identity,
        stream,
        since,
        until,
        obstacle: obstacle(scene, launch, stream),
        behind,
        suspects: Vec::new(),
        beside: Vec::new(),
    })
}
