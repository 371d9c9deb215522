//! `unstall explain`.

use anyhow::Result;
use unstall_analysis::rules;

use super::print::{Outcome, print};
use crate::render::{markdown, text};
use crate::values;

#[derive(clap::Args)]
pub struct Args {
    /// Without one, all rules are listed
    #[arg(value_parser = values::rule(), hide_possible_values = true)]
    rule: Option<String>,
    /// Print the manual's page of all rules
    #[arg(long, conflicts_with = "rule")]
    markdown: bool,
}

pub fn run(args: &Args) -> Result<Outcome> {
    print(&match rules().iter().find(|rule| Some(rule.id) == args.rule.as_deref()) {
        Some(rule) => text::rule(rule),
        None if args.markdown => markdown::rules(&rules()),
        None => text::rule_list(&rules()),
    })
}
