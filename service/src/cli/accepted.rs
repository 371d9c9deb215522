//! The file in which a team accepts findings.

use serde::Deserialize;
use unstall_analysis::Report;
use unstall_analysis::views::accept::{Acceptance, apply};
use unstall_ingest::printable;

use crate::messages::tell;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Accepted {
    #[serde(default, rename = "accept")]
    entries: Vec<Acceptance>,
}

impl Accepted {
    /// For clap, so that a mistake in the file shows before a long run.
    pub fn read(path: &str) -> Result<Self, String> {
        let text = std::fs::read_to_string(path).map_err(|error| format!("cannot read it as UTF-8 text: {error}"))?;
        let accepted: Self = toml::from_str(&text).map_err(|error| error.to_string())?;
        for entry in &accepted.entries {
            if unstall_analysis::rules().iter().all(|rule| rule.id != entry.rule) {
                return Err(format!("there is no rule \"{}\"; `unstall explain` lists them", printable(&entry.rule)));
            }
            if entry.reason.trim().is_empty() {
                return Err(format!("the entry for {} needs a reason", entry.rule));
            }
        }
        Ok(accepted)
    }

    /// Returns which entries matched.
    pub fn apply(&self, report: &mut Report) -> Vec<bool> {
        apply(report, &self.entries);
        self.entries.iter().map(|entry| report.findings.iter().any(|finding| entry.matches(finding))).collect()
    }

    /// Says on standard error which entries matched in none of some reports, and returns those sentences.
    pub fn point_out(&self, matches: &[Vec<bool>]) -> Vec<String> {
        let unused = self.entries.iter().enumerate().filter(|(at, _)| matches.iter().all(|matched| !matched[*at]));
        let sentence = |(_, entry): (usize, &Acceptance)| {
            format!(
                "The accepted {} at \"{}\" matches no finding; correct the entry or remove it.",
                entry.rule,
                printable(&entry.site)
            )
        };
        unused.map(sentence).inspect(|sentence| tell(sentence)).collect()
    }
}
