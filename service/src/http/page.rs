//! The web page, which is static files that use the API.

use std::sync::Arc;

use axum::http::header::CONTENT_TYPE;
use axum::response::Html;
use axum::routing::get;
use axum::{Json, Router};
use serde::Serialize;
use utoipa::ToSchema;

use super::Service;
use crate::render::html::STYLE;

pub fn routes() -> Router<Arc<Service>> {
    let asset = |kind: &'static str, content: &'static str| {
        get(([(CONTENT_TYPE, format!("text/{kind}; charset=utf-8"))], content))
    };
    Router::new()
        .route("/", get(Html(include_str!("../assets/app.html"))))
        .route("/assets/style.css", asset("css", STYLE))
        .route("/assets/app.css", asset("css", include_str!("../assets/app.css")))
        .route("/assets/app.js", asset("javascript", include_str!("../assets/app.js")))
        .route("/assets/sign-in.js", asset("javascript", include_str!("../assets/sign-in.js")))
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
