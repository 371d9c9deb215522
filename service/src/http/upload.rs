//! Streams an upload to disk.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{FromRequest, Multipart, Path, Query, Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::Response;
use futures_util::StreamExt;
use serde::Deserialize;
use tempfile::TempDir;
use tokio::io::{AsyncWriteExt, BufWriter};
use tokio::time::timeout;
use unstall_analysis::units::{bytes, clip};
use unstall_ingest::{Cause, declared_size, is_nsys_report, printable};
use utoipa::{IntoParams, ToSchema};

use super::error::ApiError;
use super::traces::{self, Accepted};
use super::{Service, Settings, Shared, worker};
use crate::store::{Record, TRACE, Window, now};

/// An upload that sends nothing for this long is given up.
const SILENCE: Duration = Duration::from_secs(60);
/// The most of a multipart body that may be anything but the file. The parser keeps such parts in memory.
const FORM_OVERHEAD: u64 = 16 << 20;
/// What is needed of a file's start to tell what it is.
const HEAD: usize = 32;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Options {
    /// What to call the trace. By default, the multipart file's name.
    name: Option<String>,
    /// Answer only once it is analysed.
    #[serde(default)]
    wait: bool,
}

#[derive(ToSchema)]
#[schema(value_type = String, format = Binary)]
#[allow(dead_code, reason = "it only describes a body")]
pub struct Binary(Vec<u8>);

#[derive(ToSchema)]
#[allow(dead_code, reason = "it only describes a body")]
struct Form {
    file: Binary,
}

pub fn too_large(limit: u64) -> ApiError {
    ApiError::new(
        StatusCode::PAYLOAD_TOO_LARGE,
        format!(
            "the upload is larger than the server's limit of {}; compress it with zstd if it is plain, or else use `unstall analyze`",
            bytes(limit)
        ),
    )
}

fn broken(cause: impl std::fmt::Display) -> ApiError {
    ApiError::new(StatusCode::BAD_REQUEST, format!("the upload is incomplete or malformed: {cause}; send it again"))
}

fn stalled(_: tokio::time::error::Elapsed) -> ApiError {
    ApiError::new(
        StatusCode::REQUEST_TIMEOUT,
        format!("the upload sent nothing for {} seconds; send it again", SILENCE.as_secs()),
    )
}

/// A file on its way in. Dropping it leaves nothing behind.
struct Incoming<'a> {
    settings: &'a Settings,
    name: String,
    file: BufWriter<tokio::fs::File>,
    folder: TempDir,
    hasher: blake3::Hasher,
    head: Vec<u8>,
    written: Arc<AtomicU64>,
    began: String,
}

impl<'a> Incoming<'a> {
    async fn new(service: &'a Service) -> Result<Self, ApiError> {
        let (began, folder) = (now(), service.jobs.store.scratch()?);
        let file = BufWriter::with_capacity(1 << 18, tokio::fs::File::create(folder.path().join(TRACE)).await?);
        Ok(Self {
            settings: &service.settings,
            name: "trace".to_owned(),
            file,
            folder,
            hasher: blake3::Hasher::new(),
            head: Vec::new(),
            written: Arc::default(),
            began,
        })
    }

    /// A name is only ever shown; files are named by id.
    fn call_it(&mut self, name: Option<&str>) {
        if let Some(name) = name.map(str::trim).filter(|name| !name.is_empty()) {
            self.name = clip(&printable(name), 200);
        }
    }

    async fn write(&mut self, chunk: &[u8]) -> Result<(), ApiError> {
        let limits = &self.settings.limits;
        if self.written.fetch_add(chunk.len() as u64, Ordering::Relaxed) + chunk.len() as u64 > self.settings.max_upload
        {
            return Err(too_large(self.settings.max_upload));
        }
        self.head.extend(chunk.iter().take(HEAD - self.head.len()));
        if declared_size(&self.head) > Some(limits.unpacked) {
            return Err(ApiError::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                Cause::UnpacksTooLarge(limits.unpacked).to_string(),
            ));
        } else if is_nsys_report(&self.head) && limits.nsys.is_none() {
            return Err(ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, worker::needs_export(&self.name)));
        }
        self.hasher.update(chunk);
        Ok(self.file.write_all(chunk).await?)
    }

    async fn read_raw(&mut self, body: Body) -> Result<(), ApiError> {
        let mut chunks = body.into_data_stream();
        while let Some(chunk) = timeout(SILENCE, chunks.next()).await.map_err(stalled)? {
            if let Err(refusal) = self.write(&chunk.map_err(broken)?).await {
                drain(chunks).await;
                return Err(refusal);
            }
        }
        Ok(())
    }

    async fn read_form(&mut self, request: Request, is_named: bool) -> Result<(), ApiError> {
        let (written, mut received) = (self.written.clone(), 0);
        let bounded = move |chunk: Result<Bytes, axum::Error>| {
            received += chunk.as_ref().map_or(0, |chunk| chunk.len() as u64);
            if received > written.load(Ordering::Relaxed) + FORM_OVERHEAD {
                Err(axum::Error::new("too much of the form is not the file"))
            } else {
                chunk
            }
        };
        let request = request.map(|body| Body::from_stream(body.into_data_stream().map(bounded)));
        let mut form = Multipart::from_request(request, &()).await.map_err(broken)?;
        let mut has_file = false;
        while let Some(mut field) =
            timeout(SILENCE, form.next_field()).await.map_err(stalled)?.map_err(|error| broken(error.body_text()))?
        {
            if field.name() != Some("file") {
                continue;
            } else if std::mem::replace(&mut has_file, true) {
                return Err(ApiError::new(
                    StatusCode::BAD_REQUEST,
                    "the form has several files; send one trace a request",
                ));
            }
            self.call_it(field.file_name().filter(|_| !is_named));
            while let Some(chunk) =
                timeout(SILENCE, field.chunk()).await.map_err(stalled)?.map_err(|error| broken(error.body_text()))?
            {
                if let Err(refusal) = self.write(&chunk).await {
                    drain(field).await;
                    return Err(refusal);
                }
            }
        }
        if has_file {
            Ok(())
        } else {
            Err(ApiError::new(
                StatusCode::BAD_REQUEST,
                "the form has no field named `file`; send the trace in one, as with `curl -F file=@TRACE`",
            ))
        }
    }

    async fn submit(mut self, service: &Service, window: Window, wait: bool) -> Result<Response, ApiError> {
        self.file.flush().await?;
        self.file.get_ref().sync_all().await?;
        let (bytes, digest) = (self.written.load(Ordering::Relaxed), self.hasher.finalize().to_string());
        let record = Record { uploaded_at: self.began, ..Record::queued(self.name, window, bytes, digest)? };
        traces::accept(service, self.folder, record, wait).await
    }
}

/// Reads on for a moment before a refusal. A client that is still sending would get a reset, and not the answer.
async fn drain<E>(mut chunks: impl futures_util::Stream<Item = Result<Bytes, E>> + Unpin) {
    _ = timeout(Duration::from_millis(500), async { while let Some(Ok(_)) = chunks.next().await {} }).await;
}

/// A client that asked before sending is not told to go ahead.
pub async fn discard(request: Request) {
    if !request.headers().contains_key(header::EXPECT) {
        drain(request.into_body().into_data_stream()).await;
    }
}

fn is_form(headers: &HeaderMap) -> bool {
    headers
        .get(header::CONTENT_TYPE)
        .is_some_and(|kind| kind.as_bytes().to_ascii_lowercase().starts_with(b"multipart/"))
}

/// Upload a trace: plain, gzip or zstd.
///
/// Once this has answered with an id, the trace survives a crash of the server. The same file with the same
/// window gets the same id, and is analysed once.
#[utoipa::path(
    post, path = "/api/traces", params(Options, Window),
    request_body(content((Binary = "application/octet-stream"), (Form = "multipart/form-data"))),
    responses(
        (status = 202, description = "Stored and queued", body = Accepted),
        (status = 200, description = "Analysed (with `wait`)", body = Accepted),
        (status = 400, description = "The request is malformed or was broken off", body = ApiError),
        (status = 413, description = "Above a limit on size or memory", body = ApiError),
        (status = 422, description = "No readable export (with `wait`), or a report that must be exported first", body = ApiError),
        (status = 503, description = "The queue is full; see Retry-After", body = ApiError),
        (status = 507, description = "The disk is full", body = ApiError),
    )
)]
pub async fn upload(
    State(service): Shared,
    Query(options): Query<Options>,
    Query(window): Query<Window>,
    request: Request,
) -> Result<Response, ApiError> {
    let (limit, is_form) = (service.settings.max_upload, is_form(request.headers()));
    let length =
        request.headers().get(header::CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse::<u64>().ok());
    let fits = if length > Some(limit.saturating_add(if is_form { 1 << 16 } else { 0 })) {
        Err(too_large(limit))
    } else {
        Ok(())
    };
    let window = match fits.and_then(|()| service.jobs.check_room()).and_then(|()| traces::checked(window)) {
        Ok(window) => window,
        Err(refusal) => {
            discard(request).await;
            return Err(refusal);
        }
    };
    let mut incoming = Incoming::new(&service).await?;
    incoming.call_it(options.name.as_deref());
    if is_form {
        incoming.read_form(request, options.name.is_some()).await?
    } else {
        incoming.read_raw(request.into_body()).await?
    }
    incoming.submit(&service, window, options.wait).await
}

/// Add a bundled recording, as if it had been uploaded.
#[utoipa::path(
    post, path = "/api/samples/{name}", params(("name" = String, Path)),
    responses((status = 202, description = "Stored and queued", body = Accepted), (status = 404, description = "No such sample", body = ApiError))
)]
pub async fn sample(State(service): Shared, Path(name): Path<String>) -> Result<Response, ApiError> {
    let sample = unstall_fixtures::samples().iter().find(|sample| sample.name == name);
    let sample = sample
        .ok_or_else(|| ApiError::new(StatusCode::NOT_FOUND, "there is no such sample; /api/samples lists them"))?;
    let mut incoming = Incoming::new(&service).await?;
    incoming.call_it(Some(sample.name));
    incoming.write(sample.export).await?;
    incoming.submit(&service, Window::default(), false).await
}
