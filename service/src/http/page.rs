//! The web page, which is static files that use the API, and the frame around every other page.

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use maud::{Markup, html};
use serde::Serialize;
use utoipa::ToSchema;

use super::{Service, Shared, upload};
use crate::render::html::{self, POLICY, STYLE};

macro_rules! scripts {
    ($($name:literal),+) => { [$((concat!("/assets/", $name), include_str!(concat!("../assets/", $name)))),+] };
}

pub fn routes() -> Router<Arc<Service>> {
    let asset = |kind: &'static str, content: &'static str| {
        get(([(CONTENT_TYPE, format!("text/{kind}; charset=utf-8"))], content))
    };
    let router = Router::new()
        .route("/", get(Html(include_str!("../assets/app.html"))))
        .route("/assets/style.css", asset("css", STYLE))
        .route("/assets/app.css", asset("css", include_str!("../assets/app.css")));
    let scripts = scripts!(
        "dom.js",
        "sign-in.js",
        "app/api.js",
        "app/list.js",
        "app/main.js",
        "app/ticked.js",
        "app/uploads.js",
        "app/windows.js",
        "app/words.js"
    );
    scripts.into_iter().fold(router, |router, (path, script)| router.route(path, asset("javascript", script)))
}

/// A rendered page, with a link back to the list and `more` beside that. `timeline` is where it fetches stretches.
///
/// It has inline scripts, so it is sandboxed: it gets an origin of its own, which the API refuses.
pub fn served(page: &str, timeline: Option<String>, more: &Markup) -> Response {
    let context = html! { nav #context data-timeline=[timeline] { a href="/" { "All traces" } (more) } };
    let policy = format!("{POLICY}; frame-ancestors 'none'; sandbox allow-scripts");
    ([(CONTENT_SECURITY_POLICY, policy)], Html(html::with_context(page, &context))).into_response()
}

pub fn refusal(status: StatusCode, cause: &str) -> Response {
    let title = if status == StatusCode::NOT_FOUND { "Not here" } else { "This cannot be shown" };
    served(&html::refusal(title, cause), None, &html! {})
}

/// Shown in place of any page until the browser has given the token.
pub fn sign_in() -> Html<&'static str> {
    Html(include_str!("../assets/sign-in.html"))
}

#[derive(Serialize, ToSchema)]
pub struct Sample {
    name: &'static str,
    description: &'static str,
}

/// List the bundled recordings.
#[utoipa::path(get, path = "/api/samples", responses((status = 200, description = "The samples", body = [Sample])))]
pub async fn samples() -> Json<Vec<Sample>> {
    Json(
        unstall_fixtures::samples()
            .iter()
            .map(|sample| Sample { name: sample.name, description: sample.description })
            .collect(),
    )
}

#[derive(Serialize, ToSchema)]
pub struct Terms {
    /// In bytes, and as people read it.
    max_upload: u64,
    max_upload_text: String,
    /// The error for a larger upload.
    too_large: String,
    /// Whether it exports `.nsys-rep` files itself, and the command that does so otherwise.
    takes_nsys_reports: bool,
    export_command: String,
    needs_token: bool,
}

/// What this server takes.
#[utoipa::path(get, path = "/api/terms", responses((status = 200, description = "Its terms", body = Terms)))]
pub async fn terms(State(service): Shared) -> Json<Terms> {
    let settings = &service.settings;
    Json(Terms {
        max_upload: settings.max_upload,
        max_upload_text: unstall_analysis::units::bytes(settings.max_upload),
        too_large: upload::too_large(settings.max_upload).cause().to_owned(),
        takes_nsys_reports: settings.limits.nsys.is_some(),
        export_command: unstall_ingest::export_command("FILE.nsys-rep".as_ref()),
        needs_token: settings.token.is_some(),
    })
}
