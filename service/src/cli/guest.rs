//! unstall inside another program, such as Python. It takes the command line's flags and gives its messages, but
//! returns what the command line would print, and leaves signals alone.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Result, anyhow};
use clap::Parser;
pub use unstall_analysis::Stop;
use unstall_analysis::views::query::Answer;
use unstall_analysis::{Analysis, Report};

use super::input::{Input, load};
use super::output::Output;
use crate::load::file_name;
pub use crate::messages::describe;
use crate::{render, report_files};

#[derive(Parser)]
#[command(no_binary_name = true)]
struct Open {
    trace: PathBuf,
    #[arg(long)]
    name: Option<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    input: Input,
}

#[derive(Parser)]
#[command(no_binary_name = true)]
struct Compare {
    #[command(flatten)]
    args: super::diff::Args,
}

/// A mistake without the usage that clap puts under it.
fn parse<T: Parser>(flags: Vec<OsString>) -> Result<T> {
    T::try_parse_from(flags).map_err(|error| {
        let text = error.to_string();
        let cause = text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
        anyhow!(cause.split_whitespace().collect::<Vec<_>>().join(" "))
    })
}

/// One result in each of its forms.
pub struct Forms {
    pub json: String,
    pub text: String,
    pub markdown: String,
}

/// An analysed trace, which stays in memory for further questions.
pub struct Opened {
    analysis: Analysis,
    report: Report,
    page: OnceLock<String>,
}

impl Opened {
    pub fn new(flags: Vec<OsString>, stop: Stop) -> Result<Self> {
        let Open { trace, name, output, input } = parse(flags)?;
        let request =
            Input { guest: Some(stop), ..input }.request(name.unwrap_or_else(|| file_name(&trace)), &output.ignore);
        load(&request, &trace, |analysis| {
            let examined = output.examine(&analysis)?;
            output.accept.iter().for_each(|entries| _ = entries.point_out(examined.accepted.as_slice()));
            Ok(Self { report: examined.report, analysis, page: OnceLock::new() })
        })
    }

    pub fn forms(&self) -> Result<Forms> {
        let (report, text) = (&self.report, render::text::report(&self.report));
        Ok(Forms { json: render::json(report)?, text: plain(&text), markdown: render::markdown::report(report) })
    }

    pub fn page(&self) -> Result<&str> {
        if let Some(page) = self.page.get() {
            return Ok(page);
        }
        let page = render::html::report(&self.report, &self.analysis.explorer(&self.report))?;
        Ok(self.page.get_or_init(|| page))
    }

    /// With what `unstall merge` needs, so that the reports of a job's ranks can be put together.
    pub fn save(&self, folder: &Path) -> Result<()> {
        let ledgers = self.analysis.ledgers()?;
        report_files::write(folder, &self.report, || self.analysis.explorer(&self.report), Some(&ledgers))
    }

    pub fn query(&self, sql: &str) -> Result<Answer> {
        Ok(self.analysis.query(sql)?)
    }
}

fn plain(coloured: &str) -> String {
    anstream::adapter::strip_str(coloured).to_string()
}

/// A comparison, and its page.
pub fn compare(flags: Vec<OsString>, stop: Stop) -> Result<(Forms, String)> {
    let Compare { mut args } = parse(flags)?;
    args.input.guest = Some(stop);
    let diff = super::diff::compare(&args)?;
    let (text, markdown) = (plain(&render::text::diff(&diff)), render::markdown::diff(&diff));
    Ok((Forms { json: render::json(&diff)?, text, markdown }, render::html::comparison(&diff)))
}

/// Runs a command line, which begins with the program's name, and returns the exit status. `launcher` is the command
/// that starts unstall anew.
pub fn main(launcher: Vec<OsString>, words: Vec<OsString>) -> u8 {
    _ = crate::launcher::INTERPRETER.set(launcher);
    super::status(words)
}
