//! Is the program still moving, and if not, who waits for whom? This reasons about rows that are missing, which no query
//! on the account can select.

mod attached;
mod failed_call;
mod host_hang;
mod hung_call;
mod hung_kernel;
mod incomplete_capture;
mod late_rank;
mod silence;
mod spots;
mod stance;
mod stuck;

use unstall_ingest::Damage;

use crate::account::Claim;
use crate::base::{CallId, StackId};
use crate::diagnosis::{Diagnosis, Example, Rule, Words, Worth};
use crate::report::Confidence;
use crate::steps::{Loop, Window};
use crate::timeline::{Pending, Place, Remains, Timeline, place_of};

pub(crate) use attached::gpu_state;
pub(crate) use hung_kernel::untimed::untried_launches;
pub(crate) use stance::{Stance, threads};

pub(crate) const RULES: &[Rule] = &[
    hung_kernel::RULE,
    hung_call::RULE,
    host_hang::RULE,
    late_rank::RULE,
    failed_call::RULE,
    incomplete_capture::RULE,
];

pub(crate) const LATE_RANK: &str = late_rank::RULE.id;

/// The whole capture, with what was left unfinished.
pub(crate) struct Scene<'a> {
    pub timeline: &'a Timeline,
    pub remains: &'a Remains,
    pub steps: Option<&'a Loop>,
    pub window: &'a Window,
}

impl std::ops::Deref for Scene<'_> {
    type Target = Timeline;

    fn deref(&self) -> &Timeline {
        self.timeline
    }
}

impl Scene<'_> {
    /// Where its kernel was first launched.
    fn origin(&self, work: &Pending) -> Option<Place> {
        place_of(&self.stacks[work.origin?], true, std::slice::from_ref(&self.shapes[work.shape]))
    }
}

/// A hang, a failure or a gap in the capture. The fields are those of [`Words`] and [`Diagnosis`].
#[derive(Default)]
struct Alarm {
    title: String,
    evidence: Vec<String>,
    fix: String,
    waiting: Option<String>,
    otherwise: Option<String>,
    assumes: Vec<String>,
    confidence: Confidence,
    count: usize,
    worth: Worth,
    calls: Vec<CallId>,
    place: Option<Place>,
    stack: Option<StackId>,
    in_collective: bool,
    example: Option<Example>,
}

impl From<Alarm> for Diagnosis {
    fn from(alarm: Alarm) -> Self {
        let Alarm { title, evidence, fix, waiting, otherwise, assumes, .. } = alarm;
        let Alarm { confidence, count, worth, calls, place, stack, in_collective, example, .. } = alarm;
        let words = Words { title, evidence, fix, waiting, otherwise, assumes, ..Words::default() };
        let claim = Claim { calls, ..Claim::default() };
        Self { confidence, count, worth, claim, place, stack, in_collective, example, ..Self::of(words) }
    }
}

pub(crate) fn check(scene: &Scene) -> [(&'static Rule, Vec<Diagnosis>); 5] {
    let silence = silence::find(scene);
    // Whatever was under way where a file was cut off, or where the profiler stopped, has no end.
    let is_whole = !scene.remains.damage.contains_key(&Damage::CutOff) && stuck::records_stop(scene).is_none();
    let [kernels, hosts, gaps] = match &scene.capture.attached {
        Some(attached) => attached::check(scene, attached, silence.as_ref()),
        None => [
            if is_whole { hung_kernel::find(scene) } else { Vec::new() },
            host_hang::find(scene, silence.as_ref()),
            incomplete_capture::find(scene, silence.as_ref()),
        ],
    };
    [
        (&hung_kernel::RULE, kernels),
        (&hung_call::RULE, if is_whole { hung_call::find(scene) } else { Vec::new() }),
        (&host_hang::RULE, hosts),
        (&failed_call::RULE, failed_call::find(scene)),
        (&incomplete_capture::RULE, gaps),
    ]
    .map(|(rule, alarms)| (rule, alarms.into_iter().map(Diagnosis::from).collect()))
}

/// Whether the program had left the GPU alone for long when it was ended.
pub(crate) fn is_silent(scene: &Scene) -> bool {
    silence::find(scene).is_some()
}
