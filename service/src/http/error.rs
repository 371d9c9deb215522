//! Every error names its cause: in JSON, or to a browser that asked for a page, in a page.

use std::io;

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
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

    pub fn cause(&self) -> &str {
        &self.error
    }
}

pub fn is_out_of_space(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded | io::ErrorKind::FileTooLarge)
}

impl From<io::Error> for ApiError {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::NotFound {
            Self::new(StatusCode::NOT_FOUND, "the file is gone from the server's data folder; upload the trace again")
        } else if is_out_of_space(&error) {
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
        let advice = match self.status {
            StatusCode::SERVICE_UNAVAILABLE => Some([(header::RETRY_AFTER, RETRY_SECONDS)]),
            StatusCode::UNAUTHORIZED => Some([(header::WWW_AUTHENTICATE, "Bearer")]),
            _ => None,
        };
        (self.status, advice, Extension(self.clone()), Json(self)).into_response()
    }
}
