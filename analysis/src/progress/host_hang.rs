use super::silence::{Silence, Why};
use super::stance::Stance;
use super::{Alarm, Scene};
use crate::base::{Span, grouped, time};
use crate::diagnosis::{Example, OpenBar, OpenPlace, Rule, SPIN_AND_HANG, Worth};
use crate::libraries::Duty;
use crate::report::{Confidence, Role};
use crate::timeline::Place;

pub(super) const RULE: Rule = Rule {
    id: "host-hang",
    family: SPIN_AND_HANG,
    summary: "The program stopped outside any CUDA call.",
    explanation: "The GPU has nothing to do, and the thread that launched its work waits for a lock, a queue, a worker \
                  or another rank. `unstall run` reports this if, when the run is ended, that wait has lasted a second \
                  and three times the longest pause of the steady steps, and no thread or worker is computing or \
                  writing. It gives the line of each thread that stands in your code. A program that waits for \
                  requests is idle. One that computes, sleeps or reads from a socket is not called hung either: the \
                  verdict is then `cannot-tell`, with its line.",
    fix: "Look at the line where the awaited thread stands. Take locks in one order everywhere, and give each wait for \
          a worker or a server a time-out.",
    ignore_when: "What it waits for comes from outside the program, and may take that long.",
    role: Role::Hang,
    methods: &[],
};

const MOST_DESCRIBED: usize = 4;

pub(super) fn find(scene: &Scene, silence: Option<&Silence>) -> Vec<Alarm> {
    let Some(&Silence { span, last, why: Why::Hung(ref own, ref all) }) = silence else { return Vec::new() };
    let holder = scene.activity(own.activity).holder;
    let mut others: Vec<&Stance> =
        all.iter().filter(|other| other.user_frame().is_some() && !other.awaits_requests()).collect();
    // A thread that stopped when the GPU did is more likely the cause than one that has always waited.
    others.sort_by_key(|other| {
        (Some(other.thread) != holder, other.duty() != Some(Duty::Loads), other.span.start.abs_diff(span.start))
    });
    let (partner, worker) = (
        others.first().filter(|other| own.is_at_lock() && other.is_at_lock()),
        others.first().filter(|_| !own.is_at_lock()),
    );
    let place = |stance: &Stance| stance.user_frame().map_or(Place::Unknown, Place::of_frame);
    let (title, fix) = match (partner, worker) {
        (Some(other), _) => ("two threads wait for each other's locks", format!("take the locks in the same order at {} and at {}, or release the first before you take the second", place(own).label(), place(other).label())),
        (_, Some(other)) => (
            if own.duty() == Some(Duty::Loads) { "a worker of the data loader never delivers" } else { "the program waits for a thread or a process that stands still" },
            format!("find why {} never returns, and give that wait a time-out", place(other).label()),
        ),
        _ if own.is_at_lock() => ("the program waits for a lock that is never released", "find who took that lock last: it may be this thread itself, or one that has ended".to_owned()),
        _ => ("the program waits for something that never comes", "no thread of yours is left to deliver it: look in the program's output for a worker or a rank that died or ended early".to_owned()),
    };
    let culprit = worker.copied().unwrap_or(own);
    let described = grouped(&others, |other| other.user_frame()).into_iter().take(MOST_DESCRIBED).map(|same| {
        let more = if same.len() > 1 { format!(" (and {} more at that line)", same.len() - 1) } else { String::new() };
        same[0].sentence(own.thread) + &more
    });
    let idle =
        format!("the GPU has had nothing to do for {}, and no thread or worker is computing", time(span.length()));
    let bar = OpenBar { place: OpenPlace::Thread(own.thread), since: span.start, label: own.deed() };
    vec![Alarm {
        title: title.to_owned(),
        evidence: described.chain([idle]).collect(),
        waiting: Some(own.sentence(own.thread)),
        fix,
        assumes: vec!["the wait would not have ended later: a recording cannot tell endless from very long".to_owned()],
        confidence: if partner.is_some() && holder.is_some() { Confidence::High } else { Confidence::Medium },
        count: 1,
        worth: Worth::Hung(Some(span)),
        place: Some(place(culprit)),
        stack: scene.activity(culprit.activity).stack,
        example: last.map(|last| Example {
            call: None,
            stretch: Span::new(scene.calls[last].span.start - span.length() / 4, span.end),
            arrow: None,
            open: vec![bar],
        }),
        ..Alarm::default()
    }]
}
