//! A stream that stands at a host function or at a wait for a value. The kernel behind it is a victim.

use unstall_ingest::Class;

use super::hang::Hang;
use crate::base::{CallId, counted, time};
use crate::diagnosis::OpenPlace;
use crate::progress::{Alarm, Scene};
use crate::report::Confidence;

/// Retells the finding about the kernel `victim`.
pub(super) fn blame(scene: &Scene, hang: &Hang, obstacle: CallId, victim: &str, mut found: Alarm) -> Alarm {
    let (call, name) = (&scene.calls[obstacle], scene.call_name(obstacle));
    let (what, fix) = if name.contains("Semaphore") {
        (
            "a wait for a semaphore",
            "find what should signal that semaphore, in Vulkan, Direct3D or another process, and why it does not: it \
             may wait for this stream, or signal another value",
        )
    } else if call.class == Class::WaitValue {
        (
            "a wait for a value",
            "find what should write that value, and why it does not: the writer may be queued behind this wait, or \
             not have been issued",
        )
    } else {
        (
            "a host function",
            "look at what the callback waits for. It must take no lock that a thread holds while it syncs, and make \
             no CUDA call; let it only hand its work to another thread",
        )
    };
    let stream = call.stream.map_or("its stream".to_owned(), |stream| scene.stream_name(stream));
    found.title = format!("{stream} stands at {what} ({name})");
    found.evidence = vec![
        format!(
            "{name} was queued at {}, and nothing behind it had finished {} later, when the capture ended",
            time(call.span.start),
            time(hang.until - hang.since)
        ),
        format!(
            "{victim} comes next, so it most likely never started; {} wait in all",
            counted(1 + hang.behind.len(), "piece") + " of work"
        ),
    ];
    (found.fix, found.otherwise) = (fix.to_owned(), None);
    found.waiting = Some([victim.to_owned()].into_iter().chain(found.waiting).collect::<Vec<_>>().join("; "));
    found.assumes =
        vec![format!("it is {what} that holds the stream, and not {victim}: a trace shows the end of neither")];
    found.confidence = found.confidence.min(Confidence::Medium);
    let open = found.example.iter_mut().flat_map(|example| &mut example.open);
    open.filter(|bar| matches!(bar.place, OpenPlace::Stream(_)))
        .for_each(|bar| bar.label = format!("{name} never ends"));
    found
}
