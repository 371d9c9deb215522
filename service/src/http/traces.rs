//! Listing, showing and deleting traces.

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::Shared;
use super::error::ApiError;
use crate::store::Record;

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
    /// Only those whose name, verdict or error holds this text, in any case.
    q: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Page {
    /// Newest first.
    traces: Vec<Record>,
    /// How many match, on all pages.
    total: usize,
    offset: usize,
    limit: usize,
}

/// List the traces.
#[utoipa::path(get, path = "/api/traces", params(Paging), responses((status = 200, description = "One page", body = Page)))]
pub async fn list(State(service): Shared, Query(paging): Query<Paging>) -> Json<Page> {
    let wanted = paging.q.unwrap_or_default().trim().to_lowercase();
    let mut found = service.jobs.matching(|record| {
        [Some(&record.name), record.verdict.as_ref(), record.error.as_ref()]
            .into_iter()
            .flatten()
            .any(|text| text.to_lowercase().contains(&wanted))
    });
    found.sort_by(|a, b| (&b.uploaded_at, &b.id).cmp(&(&a.uploaded_at, &a.id)));
    let (total, offset, limit) = (found.len(), paging.offset, paging.limit.unwrap_or(DEFAULT_LIMIT).min(MAX_LIMIT));
    Json(Page { traces: found.into_iter().skip(offset).take(limit).collect(), total, offset, limit })
}

/// A trace's status, with the verdict or the cause.
#[utoipa::path(
    get, path = "/api/traces/{id}", params(("id" = String, Path)),
    responses((status = 200, description = "The trace", body = Record), (status = 404, description = "No such trace", body = ApiError))
)]
pub async fn show(State(service): Shared, Path(id): Path<String>) -> Result<Json<Record>, ApiError> {
    service.jobs.get(&id).map(Json)
}

/// Remove a trace and its reports. An analysis that is running is stopped.
#[utoipa::path(
    delete, path = "/api/traces/{id}", params(("id" = String, Path)),
    responses((status = 204, description = "Removed"), (status = 404, description = "No such trace", body = ApiError))
)]
pub async fn delete(State(service): Shared, Path(id): Path<String>) -> Result<StatusCode, ApiError> {
    service.jobs.delete(id).await.map(|()| StatusCode::NO_CONTENT)
}
