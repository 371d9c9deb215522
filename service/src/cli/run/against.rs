//! `unstall run --against`.

use anyhow::Result;
use serde::Serialize;
use unstall_analysis::Report;
use unstall_analysis::job::Member;
use unstall_analysis::views::diff::{Diff, compare};

use crate::cli::output::Output;
use crate::cli::print::{Format, Judged, print};
use crate::render;

#[derive(Serialize)]
struct Compared<'a> {
    against: &'a Diff,
    #[serde(flatten)]
    report: &'a Report,
}

/// Prints the comparison and then the report, and gates both.
pub fn show(before: &Report, report: &Report, output: &Output) -> Result<Judged> {
    let mut before = before.clone();
    output.accept.iter().for_each(|accepted| _ = accepted.apply(&mut before));
    let (mut diff, (fail_over, fail_on_new_warning, own_gates)) = (compare(&before, report), output.gates.split());
    let wants_gate = fail_over.is_some() || fail_on_new_warning;
    if wants_gate {
        diff.judge(fail_over, fail_on_new_warning);
    }
    print(&match output.format {
        Format::Text => render::text::against(&diff, report),
        Format::Json => render::json(&Compared { against: &diff, report })?,
        Format::Markdown => render::markdown::against(&diff, report),
    })?;
    output.point_to_page();
    let own = own_gates.check(&Member::new(String::new(), report));
    Ok(Judged { outcome: own.outcome.max(crate::cli::diff::outcome(&diff, wants_gate)?), ..own })
}
