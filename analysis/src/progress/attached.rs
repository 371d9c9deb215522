//! A program that was only looked at from outside: its threads' samples, what NVML says, and perhaps its kernels.

use unstall_ingest::Attached;

use super::silence::{Silence, Why};
use super::{Alarm, Scene, Stance, host_hang, hung_kernel};
use crate::base::{Span, time};
use crate::diagnosis::Worth;
use crate::report::{Confidence, Severity};
use crate::timeline::{Place, Timeline};

/// NVML's use of the GPU, in percent, above which a kernel always runs, and below which none does. A kernel that waits in
/// a loop reads only from the cache.
const ALWAYS: u32 = 95;
const NEVER: u32 = 5;
const NO_MEMORY: u32 = 1;

pub(crate) fn gpu_state(timeline: &Timeline) -> Option<&'static str> {
    Some(match timeline.capture.attached.as_ref()?.gpu? {
        [ALWAYS..=100, 0..=NO_MEMORY] => "spins",
        [0..NEVER, _] => "idles",
        _ => "works",
    })
}

fn gpu_words(scene: &Scene, attached: &Attached) -> String {
    let shared = if attached.is_shared { ", other processes included" } else { "" };
    gpu_state(scene).zip(attached.gpu).map_or(
        "it uses no GPU that NVML knows".to_owned(),
        |(state, [kernels, memory])| {
            format!("the GPU {state}: kernels run for {kernels}% of the time, and use its memory for {memory}%{shared}")
        },
    )
}

/// The alarms of `hung-kernel`, `host-hang` and `incomplete-capture`. One of them has any.
pub(super) fn check(scene: &Scene, attached: &Attached, silence: Option<&Silence>) -> [Vec<Alarm>; 3] {
    let all = Stance::all(scene.timeline);
    let is_own = |stance: &&Stance| scene.processes[scene.threads[stance.thread].process].pid == attached.pid;
    let own: Vec<&Stance> = all.iter().filter(is_own).collect();
    let main = own.iter().find(|stance| scene.threads[stance.thread].tid == attached.pid).or(own.first());
    let deed = main.map_or("no thread could be sampled".to_owned(), |main| main.sentence(main.thread));
    let (gpu, looked) = (gpu_words(scene, attached), Span::new(0, scene.capture.end));
    let is_still = !own.is_empty() && own.iter().all(|stance| stance.stands_still() || stance.user_frame().is_none());
    // Another process may be what keeps the GPU busy. A thread that waits for the GPU spins.
    let is_on_gpu = !attached.is_shared || scene.remains.dump.is_some() || own.iter().any(|stance| stance.is_busy);
    let state = gpu_state(scene).filter(|_| is_on_gpu);
    if is_still && state == Some("spins") {
        let unknown = || Alarm {
            title: "a kernel spins, and the program waits for it".to_owned(),
            evidence: Vec::from_iter(attached.no_kernel.clone()),
            fix: "for the kernel and its line, put cuda-gdb on PATH and attach again, or start the program under \
                  `unstall run --dump --timeout 30s`"
                .to_owned(),
            count: 1,
            place: main.and_then(|main| main.user_frame()).map(Place::of_frame),
            ..Alarm::default()
        };
        let mut kernels = hung_kernel::of_dump(scene);
        kernels.extend(kernels.is_empty().then(unknown));
        for alarm in &mut kernels {
            alarm.evidence.push(gpu.clone());
            alarm.waiting = Some(alarm.waiting.take().map_or(deed.clone(), |blocks| format!("{blocks}; {deed}")));
            alarm.assumes = vec![format!(
                "the kernel is stuck, and not just slow: one that computes for over {} without using memory looks the same",
                time(looked.length())
            )];
            (alarm.confidence, alarm.worth) = (Confidence::Medium, Worth::Hung(None));
        }
        return [kernels, Vec::new(), Vec::new()];
    }
    if state.is_none_or(|state| state == "idles") && silence.is_some_and(|silence| matches!(silence.why, Why::Hung(..)))
    {
        let mut hangs = host_hang::find(scene, silence);
        hangs.iter_mut().for_each(|alarm| alarm.worth = Worth::Hung(None));
        return [Vec::new(), hangs, Vec::new()];
    }
    let moves =
        if is_still { "it stayed at one line, but need not hang" } else { "it is not hung, as its threads move" };
    let unclear = Alarm {
        title: "no hang was seen".to_owned(),
        evidence: vec![format!("{moves}; {deed}"), gpu],
        fix: "attach again in a while, and compare the lines; to judge its speed, start it under `unstall run`"
            .to_owned(),
        count: 1,
        worth: Worth::Fixed(Severity::Warning),
        ..Alarm::default()
    };
    [Vec::new(), Vec::new(), vec![unclear]]
}
