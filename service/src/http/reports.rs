//! Serving a trace's reports, comparing two, and merging a job's.

use std::path::PathBuf;

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use unstall_analysis::views::diff::{Diff, compare};
use unstall_analysis::views::job::{Job, merge};
use utoipa::IntoParams;

use super::error::ApiError;
use super::jobs::blocking;
use super::upload::Binary;
use super::{Service, Shared};
use crate::files::{LEDGERS, REPORT_HTML, REPORT_JSON, REPORT_PNG};
use crate::render;
use crate::saved::{read_member, read_report};
use crate::store::Status;

fn location(service: &Service, id: &str, file: &str) -> Result<PathBuf, ApiError> {
    let record = service.jobs.get(id)?;
    match record.status {
        Status::Done => Ok(service.jobs.store.file(&record, file)),
        Status::Failed => Err(ApiError::new(
            StatusCode::UNPROCESSABLE_ENTITY,
            format!("there is no report: {}", record.error.unwrap_or_default()),
        )),
        Status::Queued | Status::Running => {
            Err(ApiError::new(StatusCode::CONFLICT, "the analysis has not finished yet"))
        }
    }
}

/// A report has an inline script, so it is sandboxed: it gets an origin of its own, which the API refuses.
fn sandboxed(page: impl IntoResponse) -> Response {
    let policy = format!("{}; frame-ancestors 'none'; sandbox allow-scripts", render::html::POLICY);
    ([(header::CONTENT_TYPE, "text/html; charset=utf-8".to_owned()), (header::CONTENT_SECURITY_POLICY, policy)], page)
        .into_response()
}

macro_rules! report {
    ($(#[$doc:meta])* $name:ident, $path:literal, $kind:literal, $body:ty, $file:expr, $respond:expr) => {
        $(#[$doc])*
        #[utoipa::path(get, path = $path, params(("id" = String, Path)), responses(
            (status = 200, description = "The report", content_type = $kind, body = $body),
            (status = 404, description = "No such trace", body = ApiError),
            (status = 409, description = "Not analysed yet", body = ApiError),
            (status = 422, description = "The analysis failed", body = ApiError),
        ))]
        pub async fn $name(State(service): Shared, Path(id): Path<String>) -> Result<Response, ApiError> {
            let content = tokio::fs::read(location(&service, &id, $file)?).await?;
            Ok($respond(([(header::CONTENT_TYPE, $kind)], content)))
        }
    };
}

report!(
    /// The report as JSON; `unstall schema` prints its schema.
    json, "/api/traces/{id}/report.json", "application/json", Object, REPORT_JSON, IntoResponse::into_response
);
report!(
    /// The report as a page.
    html, "/api/traces/{id}/report.html", "text/html", String, REPORT_HTML, sandboxed
);
report!(
    /// The report as one picture.
    png, "/api/traces/{id}/report.png", "image/png", Binary, REPORT_PNG, IntoResponse::into_response
);

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Pair {
    /// The ids of two analysed traces.
    before: String,
    after: String,
}

async fn diff(service: &Service, pair: &Pair) -> Result<Diff, ApiError> {
    let (before, after) = (location(service, &pair.before, REPORT_JSON)?, location(service, &pair.after, REPORT_JSON)?);
    let read = |path: PathBuf| {
        read_report(&path)
            .map_err(|_| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, "a stored report could not be read"))
    };
    blocking(move || Ok(compare(&read(before)?, &read(after)?))).await
}

/// Compare two traces, as `unstall diff --format json` does.
#[utoipa::path(get, path = "/api/diff.json", params(Pair), responses((status = 200, description = "The comparison", body = Object), (status = 404, description = "No such trace", body = ApiError)))]
pub async fn diff_json(State(service): Shared, Query(pair): Query<Pair>) -> Result<Json<Diff>, ApiError> {
    diff(&service, &pair).await.map(Json)
}

/// Compare two traces, as a page.
#[utoipa::path(
    get, path = "/api/diff.html", params(Pair),
    responses((status = 200, description = "The comparison", content_type = "text/html", body = String), (status = 404, description = "No such trace", body = ApiError))
)]
pub async fn diff_html(State(service): Shared, Query(pair): Query<Pair>) -> Result<Response, ApiError> {
    Ok(sandboxed(render::html::comparison(&diff(&service, &pair).await?)))
}

/// Their ids still fit into an address. Larger jobs are for `unstall merge`.
const MOST_MEMBERS: usize = 256;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Members {
    /// The ids of up to 256 analysed traces, with commas between them.
    ids: String,
}

async fn job(service: &Service, members: &Members) -> Result<Job, ApiError> {
    let ids: std::collections::BTreeSet<&str> = members.ids.split(',').map(str::trim).collect();
    if ids.len() > MOST_MEMBERS {
        return Err(ApiError::new(
            StatusCode::BAD_REQUEST,
            format!("a job may have {MOST_MEMBERS} traces; for more, use `unstall merge`"),
        ));
    }
    let files = |id: &str| Ok((location(service, id, REPORT_JSON)?, location(service, id, LEDGERS)?, id.to_owned()));
    let files: Vec<_> = ids.into_iter().map(files).collect::<Result<_, ApiError>>()?;
    blocking(move || {
        let members = files.into_iter().map(|(report, ledgers, id)| read_member(&report, &ledgers, id));
        let unreadable = |_| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, "a stored report could not be read");
        let mut members: Vec<_> = members.collect::<Result<_, _>>().map_err(unreadable)?;
        members.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(merge(members))
    })
    .await
}

/// The traces of one job together, as in a batch's job.json.
#[utoipa::path(get, path = "/api/job.json", params(Members), responses((status = 200, description = "The job", body = Object), (status = 404, description = "No such trace", body = ApiError)))]
pub async fn job_json(State(service): Shared, Query(members): Query<Members>) -> Result<Json<Job>, ApiError> {
    job(&service, &members).await.map(Json)
}

/// The traces of one job together, as a page.
#[utoipa::path(
    get, path = "/api/job.html", params(Members),
    responses((status = 200, description = "The job", content_type = "text/html", body = String), (status = 404, description = "No such trace", body = ApiError))
)]
pub async fn job_html(State(service): Shared, Query(members): Query<Members>) -> Result<Response, ApiError> {
    let page = render::html::job(&job(&service, &members).await?, &[], |member| {
        format!("traces/{}/report.html", member.folder)
    });
    page.map(sandboxed).map_err(|_| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, "the page could not be drawn"))
}
