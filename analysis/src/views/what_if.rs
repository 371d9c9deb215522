//! A replay with chosen fixes and faster kernels.

use serde::Serialize;
use unstall_ingest::{Kind, Trace};

use crate::ranking::{Ranking, rank};
use crate::replay::Edit;
use crate::report::{Replay, SCHEMA_VERSION};
use crate::scope::Scope;
use crate::timeline::Timeline;
use crate::units::list;
use crate::{Error, Selection};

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
    /// The replayed time less the predicted. Negative if the changes cost time.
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

    pub(super) fn edits(&self, timeline: &Timeline, ranking: &Ranking) -> Result<Vec<Edit>, Error> {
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
        let shapes = &timeline.trace.shapes;
        let kernels = || (0..).zip(shapes).filter(|(_, shape)| matches!(shape.kind, Kind::Kernel | Kind::Graph));
        for Speedup { kernel, factor } in &self.speedups {
            let named: Vec<u32> = kernels()
                .filter(|(_, shape)| shape.name == *kernel || shape.full_name == *kernel)
                .map(|(index, _)| index)
                .collect();
            if named.is_empty() {
                let mut ops: Vec<u32> = timeline
                    .trace
                    .work
                    .shape
                    .iter()
                    .zip(0..)
                    .filter(|(shape, _)| matches!(shapes[**shape as usize].kind, Kind::Kernel | Kind::Graph))
                    .map(|(_, op)| op)
                    .collect();
                ops.truncate(10_000);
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

pub fn predict(trace: Trace, window: &Selection, changes: Changes) -> Result<Prediction, Error> {
    let timeline = Timeline::new(trace, false);
    let scope = Scope::new(&timeline, window)?;
    let ranking = rank(&scope, &[])?;
    let replay = ranking.replay.ok_or(Error::NothingToReplay)?;
    let predicted_ns = scope.graph.replay(&scope.window, &changes.edits(&timeline, &ranking)?).length(&scope.window);
    Ok(Prediction {
        schema_version: SCHEMA_VERSION,
        replay,
        predicted_ns,
        saving_ns: replay.replayed_ns - predicted_ns,
        faithful: replay.is_faithful(),
        changes,
    })
}
