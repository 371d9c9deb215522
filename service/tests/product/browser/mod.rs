//! The pages in a real browser.

mod account;
mod app;
mod driver;
mod list;
mod proxied;
mod reports;
mod switch;
mod timeline;

use driver::Browser;

use crate::support::{Folder, ok};

const ENTER: &str = "\u{e007}";

/// Analyses traces, and opens their page.
fn page_of(args: &[&str]) -> (Folder, Browser) {
    let (folder, browser) = (Folder::new(), Browser::start());
    ok(&[&["analyze", "--out", &folder.path("out")], args].concat());
    let index = folder.path("out/index.html");
    browser.open(&if std::fs::exists(&index).unwrap() { index } else { folder.path("out/report.html") });
    (folder, browser)
}

/// Of a recording that `unstall run` made, such as `run/torch_item`.
fn page_of_own(name: &str) -> (Folder, Browser) {
    page_of(&[&format!("fixtures/recordings/{name}.unstall")])
}
