mod collective;
mod dumped;
mod hang;
mod history;
mod identity;
mod obstacle;
mod recorded;
pub(super) mod untimed;

use unstall_ingest::Source;

use super::stuck::{self, OWN_STREAMS, SYMPTOMS, Stuck, TAKE_A_DUMP};
use crate::base::{CallId, MIN_SILENCE, MS, OpId, Span, counted, shorten, time};
use crate::diagnosis::{Example, OpenBar, OpenPlace, Rule, SPIN_AND_HANG, Worth};
use crate::progress::{Alarm, Scene};
use crate::report::{Confidence, Role};
use crate::timeline::Place;
use hang::Hang;

pub(super) use dumped::describe as of_dump;

pub(super) const RULE: Rule = Rule {
    id: "hung-kernel",
    family: SPIN_AND_HANG,
    summary: "A launch never finished, and its stream stood still until the capture ended.",
    explanation: "A kernel that never ends leaves no row in a trace. What is left is a successful launch with no work \
                  behind it, and the profiler's count of unfinished work. A healthy run that is stopped early has \
                  both too, so unstall also requires that no later sync covered the launch, and that it stood for a \
                  quarter of a second and far longer than any kernel that finished. `unstall run` records the \
                  kernel's name. In an export it comes from the launch's backtrace, else from the repeating pattern \
                  of launches. If a host function or a wait for a value comes straight before it, that is blamed. In \
                  a GPU core dump, each resident kernel is reported with the lines at which its threads stand: first \
                  those that run, then those that wait for them at a barrier.",
    fix: "Look inside the kernel, for a loop that waits for another block, another kernel or the host. More syncs on \
          the host cannot help. `unstall run --dump` shows the line.",
    ignore_when: "The kernel is meant to run that long, as a persistent kernel is. A trace cannot tell endless from \
                  very long.",
    role: Role::Hang,
    methods: &[],
};

/// A launch without a stack has the place of its kernel's first launch.
fn first_launch_place(scene: &Scene, launch: CallId) -> Option<Place> {
    let work = scene.remains.pending.iter().find(|work| work.call == launch)?;
    let is_same = |op: &&crate::timeline::Op| scene.shapes[op.shape].full_name == scene.shapes[work.shape].full_name;
    let of_call = |call: CallId| Some(scene.places[scene.calls[call].site].clone()).filter(Place::is_exact);
    let earlier = || scene.ops.iter().filter(is_same).find_map(|op| of_call(op.call?));
    of_call(launch).or_else(|| scene.origin(work)).or_else(earlier)
}

pub(super) fn find(scene: &Scene) -> Vec<Alarm> {
    let hangs = match scene.source {
        Source::CoreDump => return dumped::describe(scene),
        Source::Recorder => recorded::all(scene),
        _ => hang::all(scene),
    };
    hangs.iter().map(|hang| describe(scene, hang)).collect()
}

/// What to try first, and what if that does not apply. A kernel that has ended before does not need later work to end.
fn advice(hang: &Hang) -> (String, String) {
    const BLOCKS: &str = "if one block waits for another, use a cooperative launch (cudaLaunchCooperativeKernel and \
                          grid.sync()) or two kernels: blocks run in no promised order, and need not be resident \
                          together";
    let inside = format!("look inside the kernel, as more syncs cannot help: {TAKE_A_DUMP}");
    let has_ended_before = hang.identity.as_ref().is_some_and(|identity| identity.twin.is_some());
    match hang.identity {
        _ if hang.behind.len() + hang.suspects.len() > 0 && !has_ended_before => {
            (OWN_STREAMS.to_owned(), format!("{inside}; {BLOCKS}"))
        }
        Some(_) => (inside, BLOCKS.to_owned()),
        None => (format!("the kernel is unknown: {TAKE_A_DUMP} and the name"), BLOCKS.to_owned()),
    }
}

fn describe(scene: &Scene, hang: &Hang) -> Alarm {
    let (end, launch, process) = (hang.until, hang.launch, scene.process(hang.launch));
    let name = hang.identity.as_ref().map_or("a kernel".to_owned(), |identity| shorten(&identity.name, 60));
    let on = hang.stream.map_or(String::new(), |stream| format!(" on {}", scene.stream_name(stream)));
    let state = if hang.suspects.is_empty() { "still unfinished" } else { "not known to have finished" };
    let mut evidence = vec![format!(
        "{} queued it{on} at {}, and it was {state} {} later, when the capture ended",
        scene.call_name(launch),
        time(scene.calls[launch].span.start),
        time(end - hang.since)
    )];
    evidence.extend(history::lines(scene, hang));
    let mut open =
        vec![OpenBar { place: OpenPlace::Stream(hang.stream), since: hang.since, label: format!("{name} never ends") }];
    let mut waiting = Vec::new();
    if let Some(&next) = hang.behind.first() {
        let queued = format!("{} ({})", counted(hang.behind.len(), "later call"), history::names_behind(scene, hang));
        evidence.push(format!(
            "the work of {queued} never finished either: it queues behind, because a stream, the default stream too, \
             runs one thing at a time"
        ));
        open.push(OpenBar {
            place: OpenPlace::Queue,
            since: scene.calls[next].span.end.max(hang.since),
            label: format!("{queued} queued"),
        });
        waiting.push(format!("{queued}, queued behind it"));
    }
    let running: Vec<OpId> = (scene.ops.ids().iter())
        .rev()
        .take(1000)
        .filter(|&op| scene.ops[op].span.start > (hang.since + end) / 2 && scene.stream(op).process == process)
        .collect();
    if !running.is_empty() {
        evidence.push(format!("the GPU itself is fine: work on {} ran on meanwhile", scene.streams_of(running)));
    }
    // A thread that is in a call at the end, as any busy one may be, is stuck only if it has been for long.
    let stuck: Vec<_> = stuck::threads(scene)
        .into_iter()
        .filter(|stuck| scene.threads[stuck.thread].process == process && end - stuck.since >= MIN_SILENCE / 2)
        .take(3)
        .collect();
    evidence.extend(stuck.iter().map(|stuck| stuck.sentence(scene)));
    open.extend(stuck.iter().map(Stuck::bar));
    waiting.splice(..0, stuck.iter().map(|stuck| stuck.who(scene)));
    let last = scene.calls_after(launch).last().unwrap_or(launch);
    if stuck.is_empty() && scene.source != Source::Recorder && end - scene.calls[last].span.end >= MIN_SILENCE {
        evidence.push(format!(
            "{} returned from no CUDA call after {} at {}; a cudaMemcpy or a sync behind the kernel would be stuck, \
             and only CPU samples could show it",
            scene.thread_of(last),
            scene.call_name(last),
            time(scene.calls[last].span.end)
        ));
        let (place, since) = (OpenPlace::Thread(scene.calls[last].thread), scene.calls[last].span.end);
        open.push(OpenBar { place, since, label: "stuck or asleep: no CUDA call returns".to_owned() });
        waiting.insert(0, format!("most likely {}, which returned from no later CUDA call", scene.thread_of(last)));
    }
    evidence.push(SYMPTOMS.to_owned());
    let first_work = scene.ops.first().map_or(hang.since, |op| op.span.start);
    let recent = scene.calls_before(launch).take(12).map(|call| scene.calls[call].span.start);
    let lead_in = recent.take_while(|&start| start >= first_work).last().unwrap_or(scene.calls[launch].span.start);
    let (fix, otherwise) = advice(hang);
    let found = Alarm {
        title: format!(
            "{name}{} never finished",
            if history::has_other_suspects(scene, hang) { ", or a kernel after it," } else { "" }
        ),
        evidence,
        fix,
        waiting: (!waiting.is_empty()).then(|| waiting.join("; ")),
        otherwise: Some(otherwise),
        assumes: vec!["it would not have ended later: a trace cannot tell endless from very long".to_owned()],
        confidence: if !scene.capture.has_diagnostics {
            Confidence::Low
        } else if history::has_other_suspects(scene, hang) {
            Confidence::Medium
        } else if scene.source == Source::Recorder
            || hang.identity.as_ref().is_some_and(|identity| identity.twin.is_some())
        {
            Confidence::High
        } else {
            Confidence::Medium
        },
        count: 1,
        worth: Worth::Hung(Some(Span::new(hang.since, end))),
        calls: vec![launch],
        place: first_launch_place(scene, launch),
        example: Some(Example {
            call: Some(launch),
            stretch: Span::new(lead_in, hang.since + (hang.since - lead_in).max(MS / 10)),
            arrow: None,
            open,
        }),
        ..Alarm::default()
    };
    if scene.processes[process].is_untimed {
        let found = untimed::retell(scene, hang, &stuck, found);
        return if let Some(call) = hang.obstacle { obstacle::blame(scene, hang, call, &name, found) } else { found };
    }
    match (collective::of(scene, hang), hang.obstacle) {
        (Some(name), _) => collective::retell(scene, hang, &name, &stuck, found),
        (None, Some(call)) => obstacle::blame(scene, hang, call, &name, found),
        (None, None) => found,
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::{check, once};

    #[test]
    fn a_launch_never_finishes() {
        check!(once(|t| t.times(5, |t| t.launch("step", 1000).sync()).call("cudaLaunchKernel", 10).host(2_000_000).stop(1)), @"
        hung, 5.0 ms
        error[hung-kernel] ×1, held 2.00 s
        note[excess-sync] ×4, saves 36 µs
        ");
    }

    #[test]
    fn a_capture_that_stops_mid_kernel_is_no_hang() {
        check!(once(|t| t.times(5, |t| t.launch("step", 1000).sync()).call("cudaLaunchKernel", 10).host(500).stop(1)), @"
        healthy, 5.0 ms
        note[excess-sync] ×4, saves 36 µs
        ");
    }

    #[test]
    fn the_kernel_behind_a_host_function_is_a_victim() {
        let program = once(|t| {
            t.times(5, |t| t.launch("step", 1000).sync())
                .call("cudaLaunchHostFunc", 10)
                .call("cudaLaunchKernel", 10)
                .host(2_000_000)
                .stop(1)
        });
        let report = program.report();
        assert_eq!(report.findings[0].title, "the default stream stands at a host function (cudaLaunchHostFunc)");
    }
}
