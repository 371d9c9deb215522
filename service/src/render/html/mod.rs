//! Pages that are one file each and work offline. maud escapes every name.

mod comparison;
mod job;
mod report;
mod tables;

use maud::{DOCTYPE, Markup, PreEscaped, html};

pub use comparison::comparison;
pub use job::job;
pub use report::report;

pub const STYLE: &str = include_str!("../../assets/style.css");
/// The page loads nothing and sends nothing.
pub const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:; \
                          base-uri 'none'; form-action 'none'";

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
                script { (PreEscaped(include_str!("../../assets/sort.js"))) }
            }
        }
    };
    page.into_string()
}
