//! Listing, showing and deleting traces, and judging another window of one.

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;
use utoipa::{IntoParams, ToSchema};

use super::error::ApiError;
use super::jobs::blocking;
use super::{Service, Shared};
use crate::store::{Record, Status, TRACE, Window};

const DEFAULT_LIMIT: usize = 50;
const MAX_LIMIT: usize = 1000;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Paging {
    /// How many to pass over.
    #[serde(default)]
    offset: usize,
    /// How many to list: 50 by default, 1000 at most.
    limit: Option<usize>,
    /// Only those that have all these words, in any case, in a name, the window, a status, the verdict, the headline, the error or the upload's date.
    q: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Shown {
    #[serde(flatten)]
    trace: Record,
    /// Its name, and its window if one was chosen.
    title: String,
    /// How many windows of it would be deleted with it.
    windows: usize,
    /// The trace that it is a window of, if that has a report.
    original: Option<String>,
}

impl Shown {
    fn of(service: &Service, trace: Record) -> Self {
        let kin = service.jobs.matching(|other| other.digest == trace.digest);
        let originals = kin.iter().filter(|other| trace.is_window_of(other) && other.status == Status::Done);
        let original = originals.min_by_key(|other| other.window.words()).map(|other| other.id.clone());
        let windows = kin.iter().filter(|other| other.is_window_of(&trace)).count();
        Self { title: trace.title(), windows, original, trace }
    }
}

/// All that the page's list shows of a trace.
fn searched(record: &Record) -> String {
    let status = match record.status {
        Status::Queued => "queued, waiting for its turn",
        Status::Running => "running, analysing",
        Status::Done => "done",
        Status::Failed => "failed, not analysed:",
    };
    let texts = [&record.verdict_status, &record.verdict, &record.headline, &record.error].into_iter().flatten();
    let names = record.also_named.iter().map(|name| format!("also named {name},"));
    let texts: Vec<String> = texts.cloned().chain(names).collect();
    format!(
        "{} {status} {} · uploaded {:.19} UTC",
        record.title(),
        texts.join(" "),
        record.uploaded_at.replace('T', " ")
    )
}

#[derive(Serialize, ToSchema)]
pub struct Page {
    /// Newest first.
    traces: Vec<Shown>,
    /// How many match, on all pages.
    total: usize,
    offset: usize,
    limit: usize,
}

/// List the traces.
#[utoipa::path(get, path = "/api/traces", params(Paging), responses((status = 200, description = "One page", body = Page)))]
pub async fn list(State(service): Shared, Query(paging): Query<Paging>) -> Json<Page> {
    let wanted = paging.q.unwrap_or_default().to_lowercase();
    let mut found = service.jobs.matching(|record| {
        let text = searched(record).to_lowercase();
        // The page shows what stands in backticks as code.
        let shown = text.replace('`', "");
        wanted.split_whitespace().all(|word| text.contains(word) || shown.contains(word))
    });
    found.sort_by(|a, b| (&b.uploaded_at, &b.id).cmp(&(&a.uploaded_at, &a.id)));
    let (total, offset, limit) = (found.len(), paging.offset, paging.limit.unwrap_or(DEFAULT_LIMIT).min(MAX_LIMIT));
    Json(Page {
        traces: found.into_iter().skip(offset).take(limit).map(|trace| Shown::of(&service, trace)).collect(),
        total,
        offset,
        limit,
    })
}

/// A trace's status, with the verdict or the cause.
#[utoipa::path(
    get, path = "/api/traces/{id}", params(("id" = String, Path)),
    responses((status = 200, description = "The trace", body = Shown), (status = 404, description = "No such trace", body = ApiError))
)]
pub async fn show(State(service): Shared, Path(id): Path<String>) -> Result<Json<Shown>, ApiError> {
    Ok(Json(Shown::of(&service, service.jobs.get(&id)?)))
}

/// Remove a trace, its reports and its windows. An analysis that is running is stopped.
#[utoipa::path(
    delete, path = "/api/traces/{id}", params(("id" = String, Path)),
    responses((status = 204, description = "Removed"), (status = 404, description = "No such trace", body = ApiError))
)]
pub async fn delete(State(service): Shared, Path(id): Path<String>) -> Result<StatusCode, ApiError> {
    service.jobs.delete(id).await.map(|()| StatusCode::NO_CONTENT)
}

#[derive(Serialize, ToSchema)]
pub struct Accepted {
    #[serde(flatten)]
    trace: Shown,
    /// The same file with the same window was here already, and has kept its name.
    is_known: bool,
}

pub fn checked(window: Window) -> Result<Window, ApiError> {
    let window = window.cleaned();
    window.selection().map(|_| window).map_err(|cause| ApiError::new(StatusCode::BAD_REQUEST, cause))
}

/// Queues the trace in a scratch folder, and answers at once or when it is settled.
pub async fn accept(service: &Service, folder: TempDir, record: Record, wait: bool) -> Result<Response, ApiError> {
    let (record, is_known) = service.jobs.submit(folder, record).await?;
    let trace = if wait { service.jobs.settled(&record.id).await? } else { record };
    let status = if wait && trace.is_settled() {
        trace.failure.map_or(StatusCode::OK, Into::into)
    } else {
        StatusCode::ACCEPTED
    };
    let location = [(header::LOCATION, format!("/api/traces/{}", trace.id))];
    Ok((status, location, Json(Accepted { trace: Shown::of(service, trace), is_known })).into_response())
}

/// Judge another window of a trace, as if it had been uploaded again. The result has an id of its own.
#[utoipa::path(
    post, path = "/api/traces/{id}/windows", params(("id" = String, Path), Window),
    responses(
        (status = 202, description = "Queued", body = Accepted),
        (status = 400, description = "The window is malformed", body = ApiError),
        (status = 404, description = "No such trace", body = ApiError),
    )
)]
pub async fn add_window(
    State(service): Shared,
    Path(id): Path<String>,
    Query(window): Query<Window>,
) -> Result<Response, ApiError> {
    let (known, window, folder) = (service.jobs.get(&id)?, checked(window)?, service.jobs.store.scratch()?);
    let (from, to) = (service.jobs.store.file(&known, TRACE), folder.path().join(TRACE));
    // Not every file system has links.
    let copy = move || {
        std::fs::hard_link(&from, &to)
            .or_else(|_| std::fs::copy(&from, &to).and_then(|_| std::fs::File::open(&to)?.sync_all()))
    };
    blocking(move || Ok(copy()?)).await?;
    let made_from = known.made_from.or(Some(known.id));
    let record = Record { made_from, ..Record::queued(known.name, window, known.bytes, known.digest)? };
    accept(&service, folder, record, false).await
}
