//! Every error is JSON that names the cause.

use std::io;

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use utoipa::ToSchema;

use crate::store::Failure;

const RETRY_SECONDS: &str = "2";

#[derive(Clone, Debug, Serialize, ToSchema)]
#[schema(as = Error)]
pub struct ApiError {
    #[serde(skip)]
    status: StatusCode,
    /// The cause, for people.
    error: String,
}

impl ApiError {
    pub fn new(status: StatusCode, error: impl Into<String>) -> Self {
        Self { status, error: error.into() }
    }
}

pub fn is_out_of_space(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded | io::ErrorKind::FileTooLarge)
}

impl From<io::Error> for ApiError {
    fn from(error: io::Error) -> Self {
        if is_out_of_space(&error) {
            Self::new(
                StatusCode::INSUFFICIENT_STORAGE,
                format!("the server's disk is full ({}); delete some traces and try again", error.kind()),
            )
        } else {
            Self::new(
                StatusCode::INTERNAL_SERVER_ERROR,
                format!("the server could not use its data folder: {}", error.kind()),
            )
        }
    }
}

impl From<Failure> for StatusCode {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Unreadable | Failure::NotExported | Failure::TimedOut => Self::UNPROCESSABLE_ENTITY,
            Failure::TooLarge => Self::PAYLOAD_TOO_LARGE,
            Failure::NoSpace => Self::INSUFFICIENT_STORAGE,
            Failure::Internal => Self::INTERNAL_SERVER_ERROR,
        }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        match self.status {
            StatusCode::SERVICE_UNAVAILABLE => {
                (self.status, [(header::RETRY_AFTER, RETRY_SECONDS)], Json(self)).into_response()
            }
            StatusCode::UNAUTHORIZED => {
                (self.status, [(header::WWW_AUTHENTICATE, "Bearer")], Json(self)).into_response()
            }
            status => (status, Json(self)).into_response(),
        }
    }
}
