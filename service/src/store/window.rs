//! The part of an uploaded trace that is judged, as its user typed it.

use serde::{Deserialize, Serialize};
use unstall_analysis::Selection;
use unstall_ingest::printable;
use utoipa::{IntoParams, ToSchema};

use crate::values;

/// With none of them, the steady steps of the program's loop.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Window {
    /// Judge from the first NVTX range of this name to the last, with all that lies between.
    pub nvtx: Option<String>,
    /// Judge these steps, such as `10..20`.
    pub steps: Option<String>,
    /// Judge from this time after the capture's start, such as `1.5s`.
    pub from: Option<String>,
    pub to: Option<String>,
    /// Judge from the first GPU work to the last.
    #[serde(default)]
    pub whole: bool,
}

impl Window {
    /// Without the fields that were left empty.
    pub fn cleaned(self) -> Self {
        let [nvtx, steps, from, to] = [self.nvtx, self.steps, self.from, self.to]
            .map(|text| text.filter(|text| !text.is_empty()).map(|text| printable(&text)));
        Self { nvtx, steps, from, to, whole: self.whole }
    }

    /// `steps 5 to 10`, or none for the default.
    pub fn words(&self) -> Option<String> {
        Some(match self.selection() {
            Ok(Selection::Steady) => return None,
            Ok(Selection::Work) => "whole".to_owned(),
            Ok(Selection::Nvtx(name)) => format!("range {name}"),
            Ok(Selection::Steps { from: Some(from), to: Some(to) }) if to - from == 1 => format!("step {from}"),
            Ok(Selection::Steps { from, to }) => {
                let [from, to] =
                    [from, to.map(|to| to.saturating_sub(1))].map(|step| step.map(|step| step.to_string()));
                format!(
                    "steps {} to {}",
                    from.as_deref().unwrap_or("the first steady"),
                    to.as_deref().unwrap_or("the last")
                )
            }
            _ => format!("{} to {}", self.from.as_deref().unwrap_or("start"), self.to.as_deref().unwrap_or("end")),
        })
    }

    pub fn selection(&self) -> Result<Selection, String> {
        let time = |text: &Option<String>| text.as_deref().map(values::duration).transpose();
        Ok(match (&self.nvtx, &self.steps, (time(&self.from)?, time(&self.to)?), self.whole) {
            (None, None, (None, None), false) => Selection::Steady,
            (None, None, (None, None), true) => Selection::Work,
            (Some(name), None, (None, None), false) => Selection::Nvtx(name.clone()),
            (None, Some(steps), (None, None), false) => values::steps(steps)?,
            (None, None, (Some(from), Some(to)), false) if from >= to => {
                return Err("the window must end after it begins; swap the two times".to_owned());
            }
            (None, None, (from, to), false) => Selection::Between { from, to },
            _ => return Err("choose only one of a range, steps, times and the whole trace".to_owned()),
        })
    }
}
