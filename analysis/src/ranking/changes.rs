//! A replay with chosen fixes and faster kernels.

use glob::{MatchOptions, Pattern};
use serde::Serialize;
use unstall_ingest::{Kind, Shape};

use crate::base::{Error, is_shortened, list, shorten};
use crate::libraries::bare_name;
use crate::ranking::{Ranking, Scope};
use crate::replay::Edit;
use crate::report::{Replay, SCHEMA_VERSION};
use crate::timeline::Timeline;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Changes {
    /// Rules whose findings are fixed.
    pub fixes: Vec<String>,
    pub speedups: Vec<Speedup>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Speedup {
    pub kernel: String,
    pub factor: f64,
}

#[derive(Debug, Serialize)]
pub struct Prediction {
    pub schema_version: u32,
    #[serde(flatten)]
    pub replay: Replay,
    pub predicted_ns: i64,
    /// The replayed time, or the unprofiled one where that is given, less the predicted. Negative if the changes cost time.
    pub saving_ns: i64,
    /// Whether the unchanged replay is within 3% of the recording.
    pub faithful: bool,
    #[serde(flatten)]
    pub changes: Changes,
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        self.fixes.is_empty() && self.speedups.is_empty()
    }

    pub(crate) fn edits(&self, timeline: &Timeline, ranking: &Ranking) -> Result<Vec<Edit>, Error> {
        let fixable = || ranking.findings.iter().filter(|found| !found.edits().is_empty());
        let mut edits = Vec::new();
        for rule in &self.fixes {
            if !fixable().any(|found| found.rule.id == rule) {
                let mut known: Vec<String> = fixable().map(|found| found.rule.id.to_owned()).collect();
                known.dedup();
                let known = if known.is_empty() {
                    "this trace has none".to_owned()
                } else {
                    format!("this trace has {}", list(&known))
                };
                return Err(Error::NoSuchFix { rule: rule.clone(), known });
            }
            edits.extend(fixable().filter(|found| found.rule.id == rule).flat_map(|found| found.edits().to_vec()));
        }
        let shapes = &timeline.shapes;
        let kernels = || shapes.entries().filter(|(_, shape)| matches!(shape.kind, Kind::Kernel | Kind::Graph));
        for Speedup { kernel, factor } in &self.speedups {
            // A name such as `fill(float*)` can hold a star itself, so the pattern comes second.
            let is_exact = |shape: &Shape| {
                let names = [shape.name.as_str(), &shape.full_name, bare_name(shape)];
                names.iter().any(|name| name == kernel || is_shortened(kernel, name))
                    || shorten(&shape.full_name, usize::MAX) == *kernel
            };
            let pattern = Pattern::new(kernel).ok().filter(|_| !kernels().any(|(_, shape)| is_exact(shape)));
            let fits = |name: &str| {
                pattern.as_ref().is_some_and(|pattern| pattern.matches_with(name, MatchOptions::default()))
            };
            let named: Vec<_> = kernels()
                .filter(|(_, shape)| is_exact(shape) || fits(&shape.name) || fits(&shape.full_name))
                .map(|(index, _)| index)
                .collect();
            if named.is_empty() {
                let ops: Vec<_> = timeline.ops.ids().iter().filter(|&op| timeline.computes(op)).take(10_000).collect();
                return Err(Error::NoSuchKernel {
                    name: kernel.clone(),
                    known: if ops.is_empty() { "none".to_owned() } else { timeline.op_names(ops) },
                });
            }
            edits.push(Edit::Speedup(named, *factor));
        }
        Ok(edits)
    }
}

impl Ranking {
    pub(crate) fn predict(&self, scope: &Scope, changes: Changes) -> Result<Prediction, Error> {
        let replay = self.replay.ok_or(Error::NothingToReplay)?;
        let length = |edits: &[Edit]| scope.model.replay(&scope.window, edits).length(&scope.window);
        Ok(Prediction::new(replay, length(&[]) - length(&changes.edits(&scope.timeline, self)?), changes))
    }
}

impl Prediction {
    pub(crate) fn new(replay: Replay, saving_ns: i64, changes: Changes) -> Self {
        let (predicted_ns, faithful) =
            (replay.unprofiled_ns.unwrap_or(replay.replayed_ns) - saving_ns, replay.is_faithful());
        Self { schema_version: SCHEMA_VERSION, replay, predicted_ns, saving_ns, faithful, changes }
    }
}
