//! Reports as text, Markdown, HTML, PNG, CSV and Chrome trace JSON.

mod account_words;
mod canvas;
mod charts;
mod diff_words;
pub mod html;
pub mod job_words;
pub mod markdown;
pub mod perfetto;
pub mod png;
pub mod tabular;
pub mod text;
mod thread_words;
pub mod words;

pub fn json(value: &impl serde::Serialize) -> anyhow::Result<String> {
    Ok(serde_json::to_string_pretty(value)? + "\n")
}
