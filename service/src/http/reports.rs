//! Serving a trace's reports, comparing two, and merging a job's.

use std::path::PathBuf;

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use unstall_analysis::job::{Job, Member, merge};
use unstall_analysis::views::diff::{Diff, compare};
use utoipa::IntoParams;

use super::error::ApiError;
use super::jobs::{blocking, no_such_trace};
use super::page::served;
use super::session::timeline_key;
use super::upload::Binary;
use super::{Service, Shared};
use crate::render;
use crate::report_files::{LEDGERS, REPORT_HTML, REPORT_JSON, REPORT_PNG};
use crate::saved::{read_member, read_report};
use crate::store::{Status, tiles};

const UNREADABLE: &str = "a stored report could not be read; upload its trace again";

fn location(service: &Service, id: &str, file: &str) -> Result<PathBuf, ApiError> {
    let record = service.jobs.get(id)?;
    match record.status {
        Status::Done => Ok(service.jobs.store.file(&record, file)),
        Status::Failed => Err(ApiError::new(
            StatusCode::UNPROCESSABLE_ENTITY,
            format!("there is no report: {}", record.error.unwrap_or_default()),
        )),
        Status::Queued | Status::Running => {
            Err(ApiError::new(StatusCode::CONFLICT, "the analysis has not finished yet; try again shortly"))
        }
    }
}

macro_rules! report {
    ($(#[$doc:meta])* $name:ident, $path:literal, $kind:literal, $body:ty, $file:expr) => {
        $(#[$doc])*
        #[utoipa::path(get, path = $path, params(("id" = String, Path)), responses(
            (status = 200, description = "The report", content_type = $kind, body = $body),
            (status = 404, description = "No such trace", body = ApiError),
            (status = 409, description = "Not analysed yet", body = ApiError),
            (status = 422, description = "The analysis failed", body = ApiError),
        ))]
        pub async fn $name(State(service): Shared, Path(id): Path<String>) -> Result<Response, ApiError> {
            let content = tokio::fs::read(location(&service, &id, $file)?).await?;
            Ok(([(header::CONTENT_TYPE, $kind)], content).into_response())
        }
    };
}

report!(
    /// The report as JSON; `unstall schema` prints its schema.
    json, "/api/traces/{id}/report.json", "application/json", Object, REPORT_JSON
);
report!(
    /// The report as one picture.
    png, "/api/traces/{id}/report.png", "image/png", Binary, REPORT_PNG
);

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Company {
    /// The ids of the traces of its job, with commas between them. The page then says its part in that.
    job: Option<String>,
}

/// The report as a page.
#[utoipa::path(
    get, path = "/api/traces/{id}/report.html", params(("id" = String, Path), Company),
    responses(
        (status = 200, description = "The report", content_type = "text/html", body = String),
        (status = 404, description = "No such trace", body = ApiError),
        (status = 409, description = "Not analysed yet", body = ApiError),
        (status = 422, description = "The analysis failed", body = ApiError),
    )
)]
pub async fn html(
    State(service): Shared,
    Path(id): Path<String>,
    Query(company): Query<Company>,
) -> Result<Response, ApiError> {
    let content = tokio::fs::read_to_string(location(&service, &id, REPORT_HTML)?).await?;
    let mut part = maud::html! {};
    // A report opens even if another trace of its job has gone.
    if let Some(ids) = company.job
        && let Ok(job) = job(&service, &ids).await
        && let Some(place) = job.members.iter().position(|member| member.folder == id)
    {
        let ids = ids_of(&job);
        part =
            render::html::part_in_job(&job, place, &format!("/api/job.html?ids={ids}"), &|member| link(member, &ids));
    }
    let key = timeline_key(service.settings.token.as_deref(), &id);
    Ok(served(&content, Some(format!("/api/timelines/{id}?key={key}")), &part))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Wanted {
    /// The served page has it.
    key: String,
    /// Nanoseconds from the capture's start.
    at: i64,
}

/// The stretch of a report's timeline around an instant. It serves the page, and its format may change.
#[utoipa::path(
    get, path = "/api/timelines/{id}", params(("id" = String, Path), Wanted), security(()),
    responses((status = 200, description = "Its bars", body = Object), (status = 404, description = "No such trace, or a wrong key", body = ApiError))
)]
pub async fn timeline(State(service): Shared, Path(id): Path<String>, Query(wanted): Query<Wanted>) -> Response {
    let has_key =
        blake3::Hash::from_hex(&wanted.key).ok() == Some(timeline_key(service.settings.token.as_deref(), &id));
    let stretch = blocking(move || {
        let record = service.jobs.get(&id).ok().filter(|_| has_key).ok_or_else(no_such_trace)?;
        Ok(([(header::CONTENT_TYPE, "application/json")], tiles::read(&service.jobs.store.folder(&record), wanted.at)?))
    });
    ([(header::ACCESS_CONTROL_ALLOW_ORIGIN, "null")], stretch.await).into_response()
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Pair {
    /// The ids of two analysed traces.
    before: String,
    after: String,
}

const ONE_RUN: &str =
    "these are two windows of one run, so nothing has changed between them; compare it with another run";

fn is_one_run(service: &Service, pair: &Pair) -> Result<bool, ApiError> {
    Ok(pair.before != pair.after && service.jobs.get(&pair.before)?.digest == service.jobs.get(&pair.after)?.digest)
}

async fn diff(service: &Service, pair: &Pair) -> Result<Diff, ApiError> {
    let (before, after) = (location(service, &pair.before, REPORT_JSON)?, location(service, &pair.after, REPORT_JSON)?);
    let read =
        |path: PathBuf| read_report(&path).map_err(|_| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, UNREADABLE));
    blocking(move || Ok(compare(&read(before)?, &read(after)?))).await
}

/// Compare two traces, as `unstall diff --format json` does.
#[utoipa::path(get, path = "/api/diff.json", params(Pair), responses((status = 200, description = "The comparison", body = Object), (status = 404, description = "No such trace", body = ApiError)))]
pub async fn diff_json(State(service): Shared, Query(pair): Query<Pair>) -> Result<Json<Diff>, ApiError> {
    let mut diff = diff(&service, &pair).await?;
    if is_one_run(&service, &pair)? {
        diff.caveats.insert(0, render::words::sentence(ONE_RUN));
        (diff.measured_gain_ns, diff.parts) = (None, Vec::new());
    }
    Ok(Json(diff))
}

/// Compare two traces, as a page.
#[utoipa::path(
    get, path = "/api/diff.html", params(Pair),
    responses((status = 200, description = "The comparison", content_type = "text/html", body = String), (status = 404, description = "No such trace", body = ApiError))
)]
pub async fn diff_html(State(service): Shared, Query(pair): Query<Pair>) -> Result<Response, ApiError> {
    if is_one_run(&service, &pair)? {
        return Err(ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, ONE_RUN));
    }
    let page = render::html::comparison(&diff(&service, &pair).await?);
    let swap = format!("/api/diff.html?before={}&after={}", pair.after, pair.before);
    Ok(served(&page, None, &maud::html! { a #swap href=(swap) { "Swap before and after" } }))
}

/// Their ids still fit into an address. Larger jobs are for `unstall merge`.
const MOST_MEMBERS: usize = 256;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Members {
    /// The ids of up to 256 analysed traces, with commas between them.
    ids: String,
}

fn ids_of(job: &Job) -> String {
    job.members.iter().map(|member| member.folder.as_str()).collect::<Vec<_>>().join(",")
}

fn link(member: &Member, ids: &str) -> String {
    format!("/api/traces/{}/report.html?job={ids}", member.folder)
}

async fn job(service: &Service, ids: &str) -> Result<Job, ApiError> {
    let ids: std::collections::BTreeSet<&str> = ids.split(',').map(str::trim).collect();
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
        let unreadable = |_| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, UNREADABLE);
        let mut members: Vec<_> = members.collect::<Result<_, _>>().map_err(unreadable)?;
        members.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(merge(members))
    })
    .await
}

/// The traces of one job together, as in a batch's job.json.
#[utoipa::path(get, path = "/api/job.json", params(Members), responses((status = 200, description = "The job", body = Object), (status = 404, description = "No such trace", body = ApiError)))]
pub async fn job_json(State(service): Shared, Query(members): Query<Members>) -> Result<Json<Job>, ApiError> {
    job(&service, &members.ids).await.map(Json)
}

/// The traces of one job together, as a page.
#[utoipa::path(
    get, path = "/api/job.html", params(Members),
    responses((status = 200, description = "The job", content_type = "text/html", body = String), (status = 404, description = "No such trace", body = ApiError))
)]
pub async fn job_html(State(service): Shared, Query(members): Query<Members>) -> Result<Response, ApiError> {
    let job = job(&service, &members.ids).await?;
    let ids = ids_of(&job);
    let page = render::html::job(&job, &[], &|member| link(member, &ids))
        .map_err(|_| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, "the page could not be drawn"))?;
    Ok(served(&page, None, &maud::html! {}))
}
