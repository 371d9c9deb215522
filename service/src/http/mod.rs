//! The HTTP service: upload a trace, get its report, lose nothing.

mod error;
mod guard;
mod jobs;
mod page;
pub mod peer;
mod reports;
mod session;
mod traces;
mod upload;
pub mod worker;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::extract::{DefaultBodyLimit, State};
use axum::http::StatusCode;
use axum::routing::get;
use axum::serve::Listener;
use axum::{Json, Router, middleware};
use hyper::server::conn::http1;
use hyper::service::{Service as _, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{InfoBuilder, OpenApiBuilder};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::messages::tell;
use crate::store::Store;
use error::ApiError;
pub use guard::TOKEN_VARIABLE;
use jobs::Jobs;

/// How long uploads that are under way may go on after SIGTERM.
const GRACE: Duration = Duration::from_secs(5);
/// How long a request may take to send its headers.
const HEADERS: Duration = Duration::from_secs(20);

pub struct Settings {
    pub token: Option<String>,
    pub max_upload: u64,
    /// Analyses at once, and traces that may wait for one.
    pub jobs: usize,
    pub queue: usize,
    pub limits: worker::Limits,
}

struct Service {
    settings: Arc<Settings>,
    jobs: Arc<Jobs>,
    sessions: session::Sessions,
}

type Shared = State<Arc<Service>>;

/// Whether the server is up.
#[utoipa::path(get, path = "/healthz", security(()), responses((status = 200, description = "It is")))]
async fn health() -> Json<Value> {
    Json(json!({ "status": "ok" }))
}

fn router(service: Arc<Service>) -> Router {
    let info = InfoBuilder::new()
        .title("unstall")
        .version(env!("CARGO_PKG_VERSION"))
        .description(Some(env!("CARGO_PKG_DESCRIPTION")));
    let (router, mut api) = OpenApiRouter::with_openapi(OpenApiBuilder::new().info(info).build())
        .routes(routes!(upload::upload, traces::list))
        .routes(routes!(traces::show, traces::delete))
        .routes(routes!(traces::add_window))
        .routes(routes!(reports::timeline))
        .routes(routes!(reports::json))
        .routes(routes!(reports::html))
        .routes(routes!(reports::png))
        .routes(routes!(reports::diff_json))
        .routes(routes!(reports::diff_html))
        .routes(routes!(reports::job_json))
        .routes(routes!(reports::job_html))
        .routes(routes!(page::samples))
        .routes(routes!(upload::sample))
        .routes(routes!(page::terms))
        .routes(routes!(session::sign_in, session::sign_out))
        .routes(routes!(health))
        .split_for_parts();
    api.components
        .get_or_insert_default()
        .add_security_scheme("token", SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)));
    api.security = Some(vec![SecurityRequirement::new("token", [""; 0]), SecurityRequirement::default()]);
    router
        .route("/openapi.json", get(Json(api)))
        .merge(page::routes())
        .fallback(ApiError::new(StatusCode::NOT_FOUND, "there is no such route; /openapi.json lists them"))
        .layer(DefaultBodyLimit::disable())
        .layer(middleware::from_fn_with_state(service.clone(), guard::guard))
        .with_state(service)
}

/// Serves until SIGTERM or Ctrl-C.
pub async fn serve(address: SocketAddr, store: Store, settings: Settings) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut listener =
        tokio::net::TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
    let settings = Arc::new(settings);
    let sessions = session::Sessions(store.signed_out()?.into());
    let jobs = Jobs::resume(store, settings.clone())?;
    tell(&format!("Listening on http://{}", listener.local_addr()?));
    let has_token = settings.token.is_some();
    let service = TowerToHyperService::new(router(Arc::new(Service { settings, jobs: jobs.clone(), sessions })));
    // `axum::serve` sets no timer, so a client that never finishes its headers would keep its connection for ever.
    let (mut http, connections) = (http1::Builder::new(), GracefulShutdown::new());
    http.timer(TokioTimer::new()).header_read_timeout(HEADERS);
    loop {
        let (stream, client) = tokio::select! {
            accepted = Listener::accept(&mut listener) => accepted,
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
        };
        _ = stream.set_nodelay(true);
        let (server, service, http, watcher) =
            (stream.local_addr(), service.clone(), http.clone(), connections.watcher());
        tokio::spawn(async move {
            let find = move || peer::owner(client, server.ok()?);
            let owner = if has_token { None } else { tokio::task::spawn_blocking(find).await.ok().flatten() };
            let answer = service_fn(move |mut request: hyper::Request<hyper::body::Incoming>| {
                owner.map(|owner| request.extensions_mut().insert(owner));
                service.call(request)
            });
            watcher.watch(http.serve_connection(TokioIo::new(stream), answer)).await
        });
    }
    drop(listener);
    jobs.stop().await;
    _ = tokio::time::timeout(GRACE, connections.shutdown()).await;
    tell("Stopped. Unfinished analyses resume at the next start.");
    Ok(())
}
