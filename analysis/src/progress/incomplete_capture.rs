use unstall_ingest::{Class, Damage, Ending, Loss, StreamKind};

use super::silence::{Silence, Why};
use crate::base::{CallId, MS, REPEATED, Span, clip, counted, distinct, list, number, percent, time};
use crate::diagnosis::{Rule, TRUST, Worth};
use crate::progress::{Alarm, Scene};
use crate::report::{Role, Severity};

pub(super) const RULE: Rule = Rule {
    id: "incomplete-capture",
    family: TRUST,
    summary: "Records are missing or damaged.",
    explanation: "A program that dies of a signal loses all its CUDA records. A driver newer than nsys, or WSL, can \
                  lose the GPU rows. An export can be a slice, or have damaged rows. This is a warning if there is no \
                  GPU work, if the host's and the GPU's clocks disagree, or if a fifth of the calls or of the work is \
                  affected, since the other findings then cannot be trusted. Otherwise it is a note that counts the \
                  loss. A program that fails under `unstall run` is a warning too. So is one whose end was not \
                  recorded, or that was ended after it had left the GPU alone for half a second, and for 1.5 times \
                  its longest pause in a step: it may have hung.",
    fix: "Record again with `unstall run` or `unstall record`. For a program that hangs or runs forever, add \
          `--timeout`, which stops the capture before it stops the program.",
    ignore_when: "It is a note, and the rows that it counts lie outside what you care about.",
    role: Role::Capture,
    methods: &[],
};

/// One thing that is missing.
struct Gap {
    text: String,
    rows: usize,
    is_grave: bool,
    /// What was recorded is sound, but the program may have hung afterwards.
    hides_end: bool,
    fix: &'static str,
}

/// Whether rows with impossible times lie beside the steps that are judged, and are fewer than those that are `kept`.
fn spares_the_steps(scene: &Scene, rows: usize, kept: usize) -> bool {
    let issued = || Some((scene.window.calls.iter().next()?, scene.window.calls.iter().next_back()?));
    scene.capture.damaged.zip(issued()).is_some_and(|((from, to), (first, last))| {
        let issued = Span::new(scene.calls[first].span.start, scene.calls[last].span.start);
        let is_beside = Span::new(from, to.max(from)).overlap(issued) <= issued.length() / 10;
        is_beside && rows < kept && scene.window.steps.len() >= REPEATED
    })
}

fn missing_records(scene: &Scene) -> Vec<Gap> {
    let advice = scene.advice();
    let gap = |text: String, rows: usize, is_grave: bool, fix: &'static str| Gap {
        text,
        rows,
        is_grave,
        hides_end: false,
        fix,
    };
    let rowless: Vec<CallId> =
        scene.remains.unfinished.iter().copied().filter(|&call| scene.calls[call].class.launches()).collect();
    // Work that the capture's end cut off is no loss: `hung-kernel` judges that.
    let lost = rowless.len().saturating_sub(scene.processes.iter().map(|process| process.unfinished as usize).sum());
    // A hang in a recording is told from its calls, and needs no GPU times.
    if lost > 0 && scene.remains.open_calls.iter().any(|call| scene.capture.end - call.start >= 1000 * MS) {
        let text = format!(
            "the GPU times of {} are lost, as when a program is killed or blocks in a copy",
            counted(lost, "finished launch")
        );
        return vec![gap(text, lost, false, advice.stop_first)];
    }
    if scene.ops.is_empty() && scene.remains.damage.contains_key(&Damage::CutOff) {
        return Vec::new();
    }
    if scene.ops.is_empty() && scene.capture.part.is_none() && (lost > 0 || rowless.is_empty()) {
        return vec![match () {
            () if lost > 0 => gap(
                format!("the trace has {} and no GPU work at all: the GPU records were lost", counted(lost, "launch")),
                lost,
                true,
                advice.newer_profiler,
            ),
            () if scene.processes.iter().any(|process| process.interrupted) => gap(
                "the CUDA records were lost: the program was killed by a signal, or was stuck in a call such as \
                 cudaMemcpy when the capture stopped"
                    .to_owned(),
                1,
                true,
                advice.stop_first,
            ),
            () if scene.calls.is_empty() => gap(
                "the trace has no CUDA calls and no GPU work: CUDA was not traced, or not used".to_owned(),
                1,
                true,
                advice.record_again,
            ),
            () => gap(
                "the trace has CUDA calls but no GPU work: none was issued while it recorded".to_owned(),
                1,
                true,
                advice.record_again,
            ),
        }];
    }
    let mut gaps = Vec::new();
    let is_much = |rows: usize| 5 * rows > scene.ops.len() && !spares_the_steps(scene, rows, scene.ops.len());
    let calls = if scene.capture.part.is_some() { scene.window.calls } else { scene.calls.ids() };
    let orphans = scene.other_calls(calls).filter(|&call| scene.calls[call].class == Class::Unrecorded).count();
    let orphans = orphans.saturating_sub(scene.capture.earlier_work as usize);
    if orphans > 0 {
        let text = format!(
            "{} of {} pieces of GPU work have no launch call, so the trace cannot tell why they started when they did",
            number(orphans as u64),
            number(scene.ops.len() as u64)
        );
        gaps.push(gap(text, orphans, is_much(orphans), advice.export_again));
    }
    let mut has_work = scene.processes.each_with(false);
    scene.used_streams().for_each(|stream| has_work[stream.process] = true);
    let owners = rowless.iter().map(|&call| scene.process(call));
    let bare = distinct(owners.filter(|&process| !has_work[process]).map(|process| scene.processes[process].pid));
    if lost > 0 && !bare.is_empty() && scene.capture.part.is_none() {
        let pids = list(&bare.iter().map(u32::to_string).collect::<Vec<_>>());
        let text = format!(
            "all GPU records of {} ({pids}) are lost, {} in all",
            counted(bare.len(), "process"),
            counted(lost, "launch")
        );
        gaps.push(gap(text, lost, is_much(lost), advice.let_workers_exit));
    } else if lost > 0 {
        let are_graphs = rowless.iter().all(|&call| scene.calls[call].class == Class::GraphLaunch);
        let fix = if are_graphs { advice.record_graphs } else { advice.export_again };
        gaps.push(gap(format!("the GPU work of {} is missing", counted(lost, "launch")), lost, is_much(lost), fix));
    }
    if !scene.streams.is_empty() && scene.streams.iter().all(|stream| stream.kind == StreamKind::Unknown) {
        gaps.push(gap(
            "the export does not say which streams block, so fences of the default stream cannot be found".to_owned(),
            1,
            false,
            advice.export_again,
        ));
    }
    gaps
}

fn of_loss(loss: &Loss, scene: &Scene) -> Gap {
    let (capture, advice) = (&scene.capture, scene.advice());
    let unseen = |at: i64| {
        let length = capture.ended_at.map_or(String::new(), |end| format!(" for {}", time((end - at).max(0))));
        let end = if capture.ending == Ending::Exited(0) { "ended well" } else { "may have hung" };
        format!("the program ran on without it{length}, and {end}")
    };
    let (text, fix) = match loss {
        Loss::NoCupti(why) => (format!("some processes were not recorded, since {why}"), advice.newer_profiler),
        Loss::OverLimit(at) => (
            format!("the recording reached its size limit at {}; {}", time(*at), unseen(*at)),
            "record again: the end of a run is now always kept",
        ),
        Loss::DiskFull(at) => (
            format!("the recording could not grow after {}, as on a full disk; {}", time(*at), unseen(*at)),
            "set TMPDIR to a folder with room",
        ),
        Loss::Unclosed => (
            "the recording was never closed, so it lacks symbols and how the program ended".to_owned(),
            advice.record_again,
        ),
        Loss::NoSamples(why) => {
            (format!("some stacks were not sampled: {}", clip(why, 300)), "allow that, and record again")
        }
        Loss::Dropped => ("CUPTI dropped some GPU times".to_owned(), advice.newer_profiler),
        Loss::UnknownPython(version) => (
            format!("the stacks of Python {} cannot be read, so findings have no Python lines", clip(version, 40)),
            "for lines, use a standard build of Python 3.8 to 3.15",
        ),
        Loss::OtherProfiler(name) => (
            format!("the program started {}, which got no GPU events, and slows the host down", clip(name, 40)),
            "turn it off, or run without unstall and give its trace to `unstall analyze`",
        ),
    };
    let hides_end = matches!(loss, Loss::OverLimit(_) | Loss::DiskFull(_) | Loss::Unclosed);
    Gap { text, rows: 1, is_grave: matches!(loss, Loss::NoCupti(_)), hides_end, fix }
}

fn failure(ending: Ending) -> Option<Gap> {
    let text = match ending {
        Ending::Exited(status @ 1..) => format!("the program failed, with exit status {status}"),
        Ending::Killed(signal) => format!("the program was killed by signal {signal}"),
        _ => return None,
    };
    let fix = "see the program's own output for the cause, and record again";
    Some(Gap { text, rows: 1, is_grave: true, hides_end: false, fix })
}

/// Unless the program is known to be idle, or hung.
fn of_silence(scene: &Scene, silence: &Silence) -> Option<Gap> {
    let last = &scene.calls[silence.last?];
    let (seen, fix) = match &silence.why {
        Why::Idle | Why::Hung(..) => return None,
        Why::Unclear(stance) => (
            format!("; {}", stance.sentence(last.thread)),
            "if that should have ended by now, the fault is at that line; otherwise record for longer, or end the run \
             while it uses the GPU",
        ),
        Why::Unseen => (
            String::new(),
            "if it should have been working, it hangs on the host: `unstall run` shows where its threads stand, if it \
             may sample. If it was waiting for requests or busy with something else, end it while it uses the GPU",
        ),
    };
    let site = Some(scene.places[last.site].label())
        .filter(|site| !site.is_empty())
        .map_or(String::new(), |site| format!(", in {site}"));
    let (length, at) = (time(silence.span.length()), time(last.span.start));
    let text = format!(
        "nothing had happened on the GPU for {length} when the program was ended; its last work was issued at \
         {at}{site}{seen}"
    );
    Some(Gap { text, rows: 1, is_grave: false, hides_end: true, fix })
}

fn idle_dump() -> Alarm {
    Alarm {
        title: "no kernel was running".to_owned(),
        evidence: vec![
            "no kernel was running when the dump was taken, so if the program hung, it was not inside a kernel"
                .to_owned(),
        ],
        fix: "record with `unstall run --timeout 30s -- PROGRAM`, which shows a CUDA call that never returns; if \
              there is none, look at the host's threads with gdb or py-spy"
            .to_owned(),
        count: 1,
        worth: Worth::Fixed(Severity::Warning),
        ..Alarm::default()
    }
}

pub(super) fn find(scene: &Scene, silence: Option<&Silence>) -> Vec<Alarm> {
    let advice = scene.advice();
    if let Some(dump) = &scene.remains.dump {
        return (dump.kernels.is_empty() && dump.exception.is_none()).then(idle_dump).into_iter().collect();
    }
    let (failed, silent) = (failure(scene.capture.ending), silence.and_then(|silence| of_silence(scene, silence)));
    let (has_failed, is_silent) = (failed.is_some(), silent.is_some());
    let mut gaps: Vec<Gap> = failed.into_iter().chain(silent).collect();
    gaps.extend(scene.capture.losses.iter().map(|loss| of_loss(loss, scene)));
    gaps.extend(super::stuck::records_stop(scene).map(|span| Gap {
        text: format!(
            "the CUDA records stop at {}, while the program's ranges go on until {}",
            time(span.start),
            time(span.end)
        ),
        rows: 1,
        is_grave: false,
        hides_end: false,
        fix: "record a shorter stretch, so that the profiler keeps all of it",
    }));
    let after_losses = gaps.len();
    gaps.extend(missing_records(scene));
    gaps.extend(scene.skew(MS.max(scene.window.length() / 100)).map(|skew| {
        let what = match skew.is_early {
            true => format!("{} before being launched", counted(skew.count, "piece") + " of work started"),
            false => format!("{} returned before the work ahead ended", counted(skew.count, "device sync")),
        };
        let text = format!("the host's and the GPU's clocks disagree by about {}: {what}", time(skew.by));
        Gap { text, rows: skew.count, is_grave: true, hides_end: false, fix: advice.newer_profiler }
    }));
    for (&kind, &rows) in &scene.remains.damage {
        let rows = rows as usize;
        let is_much = |kept: usize| 4 * rows > kept && !spares_the_steps(scene, rows, kept);
        let (noun, what, is_grave) = match kind {
            Damage::Calls => ("call", "with impossible times or no thread left out", is_much(scene.calls.len())),
            Damage::Work => ("GPU row", "with impossible times left out", is_much(scene.ops.len())),
            Damage::Labels => ("event", "with a garbled name of a Python frame or a range left out", false),
            Damage::Ranges => ("NVTX range", "with impossible times left out", false),
            Damage::Names => ("name", "missing from the string table", false),
            Damage::CallNames => ("name", "of calls missing from the string table", false),
            Damage::CoreTables => ("table", "of calls, GPU work or names corrupt, and read only in part", true),
            Damage::Events => ("event", "malformed, and left out", 4 * rows > scene.calls.len()),
            Damage::Launches => ("launch", "not recorded, and placed between the calls before and after", false),
            Damage::CutOff => ("file", "cut off among its events; what came before the cut is analysed", true),
            Damage::PythonFrames => ("Python stack", "exported without frames", false),
            _ => ("table", "corrupt, and read only in part", false),
        };
        let fix = match kind {
            Damage::Launches => advice.newer_profiler,
            Damage::PythonFrames => "export the report again with `nsys export --type sqlite --include-json=true`",
            _ => advice.export_again,
        };
        // A cut is the cause of whatever else is missing.
        let (place, text) = match kind {
            Damage::CutOff => (after_losses, format!("the {noun} is {what}")),
            _ => (gaps.len(), format!("{} {what}", counted(rows, noun))),
        };
        gaps.insert(place, Gap { text, rows, is_grave, hides_end: false, fix });
    }
    gaps.extend(scene.capture.kept.map(|kept| Gap {
        text: format!("the profiler failed while it processed its records, and kept {} of them", percent(kept)),
        rows: 1,
        is_grave: kept < 0.8,
        hides_end: false,
        fix: advice.newer_profiler,
    }));
    let errors = scene.capture.errors.iter().take(3);
    gaps.extend(errors.map(|error| Gap {
        text: format!("the profiler reported: {}", clip(error, 300)),
        rows: 1,
        is_grave: false,
        hides_end: false,
        fix: advice.newer_profiler,
    }));
    let is_grave = gaps.iter().any(|gap| gap.is_grave);
    // A recording that stopped early is the cause of whatever else it lacks.
    gaps[usize::from(has_failed)..].sort_by_key(|gap| (!gap.hides_end, !gap.is_grave));
    let candidate = gaps.first().map(|worst| Alarm {
        title: if has_failed {
            "the program did not run to its end"
        } else if is_grave {
            "too much of the capture is missing to judge it"
        } else if is_silent {
            "the program had stopped using the GPU when it was ended"
        } else if worst.hides_end {
            "the end of the run was not recorded"
        } else {
            "some records are missing or damaged"
        }
        .to_owned(),
        evidence: gaps.iter().map(|gap| gap.text.clone()).collect(),
        fix: worst.fix.to_owned(),
        count: gaps.iter().map(|gap| gap.rows).sum(),
        worth: match (is_grave, worst.hides_end) {
            (true, _) => Worth::Fixed(Severity::Warning),
            (_, true) => Worth::Unseen,
            _ => Worth::Fixed(Severity::Note),
        },
        ..Alarm::default()
    });
    candidate.into_iter().collect()
}

#[cfg(test)]
mod tests {
    use crate::testing::{check, rounds};

    #[test]
    fn launches_have_no_gpu_rows() {
        check!(rounds(10, |t, _| t.call("cudaLaunchKernel", 10)), @"
        cannot-tell, 100 µs
        warning[incomplete-capture] ×10
        ");
    }

    #[test]
    fn one_missing_row_is_a_note() {
        check!(rounds(10, |t, n| t.launch("step", 1000).when(n == 3, |t| t.call("cudaLaunchKernel", 10))), @"
        healthy, 10 ms
        note[incomplete-capture] ×1
        ");
    }
}
