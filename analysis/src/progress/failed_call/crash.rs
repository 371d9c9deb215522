//! The exception in the core dump of a crash.

use unstall_ingest::{Fault, Resident};

use crate::base::{Id, ShapeId, counted, shorten};
use crate::diagnosis::Worth;
use crate::progress::spots::{self, NO_LINES};
use crate::progress::{Alarm, Scene};
use crate::report::{Confidence, Severity};
use crate::timeline::Place;

const SANITIZE: &str = "compute-sanitizer finds the first bad access";

fn error(title: String, evidence: Vec<String>, fix: String) -> Alarm {
    Alarm { title, evidence, fix, count: 1, worth: Worth::Fixed(Severity::Error), ..Alarm::default() }
}

fn describe(scene: &Scene, kernel: &Resident, fault: &Fault) -> Alarm {
    let (shape, frames) = (&scene.shapes[ShapeId::known(kernel.shape)], spots::frames(scene, &fault.spot));
    let (innermost, exception) = (frames.first().copied(), fault.exception);
    let line = innermost.filter(|frame| frame.line.is_some());
    let mut evidence = vec![
        format!("{} failed {}", spots::who(&fault.spot), spots::describe(scene, &frames, innermost)),
        format!(
            "the exception is on {}, in a grid of {} of {}",
            counted(fault.spot.threads as usize, "thread"),
            counted(shape.blocks as usize, "block"),
            counted(shape.threads as usize, "thread")
        ),
    ];
    evidence.extend(line.is_none().then(|| NO_LINES.to_owned()));
    let at = line.map_or(String::new(), |frame| format!(" {}", spots::at(frame)));
    let title = format!("{} crashed with {exception}{at}", shorten(&shape.name, 60));
    let found = error(
        title,
        evidence,
        format!("check that thread's indexes and pointers, and the kernel's inputs; {SANITIZE}"),
    );
    let inexact = "the threads had not gone far: the GPU did not keep the instruction that failed, so it may be on an \
                   earlier line";
    Alarm {
        place: innermost.map(Place::of_frame),
        assumes: (!fault.is_exact).then(|| inexact.to_owned()).into_iter().collect(),
        confidence: if fault.is_exact { Confidence::High } else { Confidence::Medium },
        ..found
    }
}

pub(super) fn find(scene: &Scene) -> Vec<Alarm> {
    let Some(dump) = &scene.remains.dump else { return Vec::new() };
    let loose = dump.exception.map(|exception| {
        let why = "the thread that failed had left the GPU before the dump was taken, so its line is not known";
        error(format!("a kernel crashed with {exception}"), vec![why.to_owned()], SANITIZE.to_owned())
    });
    dump.kernels
        .iter()
        .filter_map(|kernel| Some(describe(scene, kernel, kernel.fault.as_ref()?)))
        .chain(loose)
        .collect()
}
