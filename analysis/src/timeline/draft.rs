//! A timeline while its passes fill it in, with what only they need.

use std::ops::{Deref, DerefMut};
use std::sync::OnceLock;

use unstall_ingest::{NONE, Samples, Targets, Trace};

use super::{OpenCall, Sample, Stream, Thread, Timeline};
use crate::base::{ById, CallId, Id, OpId, ProcessId, Span, StreamId, TargetId};
use crate::libraries::tell_apart;
use crate::timeline::Remains;

/// What a sync, a query, an event record or an event wait was aimed at.
#[derive(Clone, Copy)]
pub(super) struct Target {
    pub process: ProcessId,
    /// None for an event record.
    pub span: Option<Span>,
    pub stream: StreamId,
    pub event: Option<u32>,
    /// Which record of the event. 0 means that it was never recorded.
    pub record: u32,
}

pub(super) struct Draft {
    timeline: Timeline,
    pub remains: Remains,
    pub targets: Targets,
    pub call_targets: ById<CallId, Option<TargetId>>,
    by_end: OnceLock<Vec<OpId>>,
}

fn samples(samples: &Samples) -> Vec<Sample> {
    let sample = |row: usize| Sample {
        time: samples.time[row],
        thread: Id::known(samples.thread[row]),
        stack: Id::from_column(samples.stack[row]),
    };
    (0..samples.len()).map(sample).collect()
}

impl Draft {
    /// With all of the trace but its calls and its work.
    pub(super) fn new(trace: Trace) -> Self {
        let thread = |thread: unstall_ingest::Thread| Thread {
            process: Id::known(thread.process),
            tid: thread.tid,
            name: thread.name,
        };
        let stream = |stream: unstall_ingest::Stream| Stream {
            process: Id::known(stream.process),
            context: Id::known(stream.context),
            device: Id::known(stream.device),
            number: (stream.id != NONE).then_some(stream.id),
            kind: stream.kind,
        };
        let open_call = |call: &unstall_ingest::OpenCall| OpenCall {
            start: call.start,
            thread: Id::known(call.thread),
            name: Id::known(call.name),
            stack: Id::from_column(call.stack),
        };
        let timeline = Timeline {
            source: trace.source,
            ranges: trace.ranges,
            python: samples(&trace.python),
            samples: trace.samples,
            overheads: trace.overheads,
            call_names: trace.call_names.into(),
            range_names: trace.range_names.into(),
            shapes: trace.shapes.into_iter().map(tell_apart).collect(),
            stacks: trace.stacks.into(),
            processes: trace.processes.into(),
            threads: trace.threads.into_iter().map(thread).collect(),
            streams: trace.streams.into_iter().map(stream).collect(),
            devices: trace.devices.into(),
            capture: trace.capture,
            totals: trace.totals,
            requests: trace.requests,
            lines: trace.lines,
            ..Timeline::default()
        };
        let open_calls = trace.open_calls.iter().map(open_call).collect();
        let remains = Remains {
            open_calls,
            allocations: trace.allocations,
            dump: trace.dump,
            damage: trace.damage,
            ..Remains::default()
        };
        Self { timeline, remains, targets: trace.targets, call_targets: ById::default(), by_end: OnceLock::new() }
    }

    pub(super) fn target(&self, target: TargetId) -> Target {
        let (targets, row) = (&self.targets, target.index());
        Target {
            process: Id::known(targets.process[row]),
            span: Some(Span::new(targets.start[row], targets.end[row])).filter(|span| span.end != 0),
            stream: Id::known(targets.stream[row]),
            event: Some(targets.event[row]).filter(|&event| event != NONE),
            record: targets.record[row],
        }
    }

    pub(super) fn target_of(&self, call: CallId) -> Option<Target> {
        self.call_targets[call].map(|target| self.target(target))
    }

    /// The work that ended in a span, latest first.
    pub(super) fn ended_in(&self, span: Span) -> impl Iterator<Item = OpId> {
        let order = self.by_end.get_or_init(|| {
            let mut order: Vec<OpId> = self.ops.ids().iter().collect();
            order.sort_by_key(|&op| self.end_of(op));
            order
        });
        let ended = &order[..order.partition_point(|&op| self.end_of(op) <= span.end)];
        ended.iter().rev().copied().take_while(move |&op| self.end_of(op) >= span.start)
    }

    pub(super) fn finish(self) -> (Timeline, Remains) {
        (self.timeline, self.remains)
    }
}

impl Deref for Draft {
    type Target = Timeline;

    fn deref(&self) -> &Timeline {
        &self.timeline
    }
}

impl DerefMut for Draft {
    fn deref_mut(&mut self) -> &mut Timeline {
        &mut self.timeline
    }
}
