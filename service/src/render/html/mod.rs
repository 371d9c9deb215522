//! Pages that are one file each and work offline. maud escapes every name.

mod account;
mod comparison;
mod findings;
mod job;
mod prose;
mod report;
mod tables;
mod threads;
mod timeline;

use maud::{DOCTYPE, Markup, PreEscaped, html};

pub use comparison::comparison;
pub use job::{job, part_in_job};
pub use report::report;

pub const STYLE: &str = include_str!("../../assets/style.css");
/// The page loads nothing and sends nothing. Only where a server serves it does it fetch stretches of its timeline.
pub const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:; \
                          connect-src 'self'; base-uri 'none'; form-action 'none'";

/// Every body begins with its header.
fn page(title: &str, body: &Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                link rel="icon" href="data:,";
                title { (title) " · unstall" }
                style { (PreEscaped(STYLE)) }
            }
            body {
                main { (body) }
                script { (PreEscaped(include_str!("../../assets/sort.js"))) (PreEscaped(include_str!("../../assets/links.js"))) }
            }
        }
    };
    page.into_string()
}

/// A finished page, of any release, with `context` above its header in place of what stood there. A report is
/// written before its job is known, and without knowing that it will be served.
pub fn with_context(page: &str, context: &Markup) -> String {
    let parts = page.split_once("<main>").and_then(|(head, rest)| Some((head, &rest[rest.find("<header")?..])));
    parts.map_or_else(|| page.to_owned(), |(head, rest)| format!("{head}<main>{}{rest}", context.0))
}

/// What a browser is shown in place of an error's JSON.
pub fn refusal(title: &str, cause: &str) -> String {
    page(title, &html! { header { h1 { (title) } p { (prose::prose(&super::words::sentence(cause))) } } })
}
