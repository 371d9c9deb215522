//! What a report says of its trace.

use unstall_ingest::{Class, Source};

use crate::base::{CallId, clip};
use crate::ranking::Scope;
use crate::report::{TraceFacts, TraceSource};
use crate::timeline::Timeline;

fn options(timeline: &Timeline) -> Vec<String> {
    let has_graphs = timeline.shapes.iter().any(|shape| shape.kind == unstall_ingest::Kind::Graph);
    let is_graph_launch = |call: CallId| timeline.calls[call].class == Class::GraphLaunch;
    let is_optional = timeline.source != Source::Recorder;
    let options = [
        (timeline.has_native_stacks() && is_optional, "native stacks"),
        (!timeline.python.is_empty(), "Python stacks"),
        // A run can be too short for its first sample.
        (!timeline.samples.is_empty() || !timeline.capture.own_costs.is_empty(), "CPU samples"),
        (!has_graphs && is_optional && timeline.other_calls(timeline.calls.ids()).any(is_graph_launch), "graph nodes"),
        (timeline.capture.launch_blocking, "CUDA_LAUNCH_BLOCKING"),
    ];
    options.into_iter().filter(|(is_on, _)| *is_on).map(|(_, name)| name.to_owned()).collect()
}

pub(super) fn describe(scope: &Scope, name: &str) -> TraceFacts {
    let timeline = &*scope.timeline;
    let collectives = timeline.collectives_in(scope.window.span).map(|(_, op)| op);
    let mut is_used =
        timeline.devices.each_with(timeline.source == Source::CoreDump || timeline.capture.attached.is_some());
    timeline.used_streams().for_each(|stream| is_used[stream.device] = true);
    let used = timeline.devices.entries().filter(|&(id, _)| is_used[id]);
    let mut gpus: Vec<_> = used.map(|(_, device)| (device.id, &device.name)).collect();
    gpus.sort_unstable();
    let model =
        |(_, name): (_, &String)| clip(if name.is_empty() { "GPU" } else { name.trim_start_matches("NVIDIA ") }, 40);
    let program = timeline.calls.ids().iter().next().map(|call| &timeline.processes[timeline.process(call)].name);
    TraceFacts {
        name: name.to_owned(),
        program: program.map(|name| clip(name, 80)).unwrap_or_default(),
        source: match timeline.source {
            Source::TorchProfiler => TraceSource::TorchProfiler,
            Source::Recorder if timeline.capture.attached.is_some() => TraceSource::Attached,
            Source::Recorder => TraceSource::Recorder,
            Source::CoreDump => TraceSource::CoreDump,
            Source::Nsight => TraceSource::Nsight,
        },
        framework: timeline.framework.name.to_owned(),
        gpus: gpus.into_iter().take(4096).map(model).collect(),
        duration_ns: timeline.capture.end,
        was_stopped: timeline.was_stopped(),
        utc_start_ns: timeline.capture.utc_start_ns,
        exporter: timeline.capture.exporter.as_deref().map(|version| clip(version, 40)),
        unchecked: timeline.advice().never_recorded.map(|(what, _)| what.to_owned()),
        is_untimed: timeline.is_untimed(),
        options: Some(options(timeline)),
        rank: timeline.capture.rank,
        collectives: collectives.clone().count() as u64,
        collective_ns: collectives.map(|op| timeline.duration(op)).sum(),
    }
}
