//! `unstall upload`.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use serde_json::Value;
use ureq::http::Response;
use ureq::{Agent, Body, RequestBuilder, SendBody};

use super::print::{Outcome, print};
use super::{progress, serve};
use crate::load::file_name;
use crate::messages::{complain, tell};
use crate::store::{Record, Status};

const POLL: Duration = Duration::from_millis(250);
/// How often a full queue is tried again.
const RETRIES: u32 = 150;

#[derive(clap::Args)]
#[command(after_help = "If the server needs a token, set UNSTALL_TOKEN.")]
pub struct Args {
    #[arg(required = true, value_name = "TRACE")]
    traces: Vec<PathBuf>,
    #[arg(long, value_name = "URL", env = "UNSTALL_SERVER", default_value = "http://127.0.0.1:7878")]
    server: String,
    /// What to call the trace [default: its file's name]
    #[arg(long)]
    name: Option<String>,
    /// Judge only the NVTX ranges of this name
    #[arg(long, value_name = "NAME")]
    nvtx: Option<String>,
    /// Print the address at once, without waiting for the verdict
    #[arg(long)]
    no_wait: bool,
}

struct Client {
    agent: Agent,
    traces: String,
}

fn authorized<B>(request: RequestBuilder<B>) -> RequestBuilder<B> {
    match serve::token() {
        Some(token) => request.header("authorization", format!("Bearer {token}")),
        None => request,
    }
}

fn record_of(mut response: Response<Body>) -> Result<Record> {
    let (status, body) = (response.status(), response.body_mut().read_json::<Value>().unwrap_or_default());
    let refusal = body["error"].as_str().filter(|_| !status.is_success()).map(|cause| anyhow!("{cause}"));
    refusal.map_or_else(
        || serde_json::from_value(body).map_err(|_| anyhow!("the answer ({status}) is not that of an unstall server")),
        Err,
    )
}

impl Client {
    #[expect(deprecated, reason = "the provider that replaces ring adds minutes to the build")]
    fn new(server: &str, time_limit: Option<Duration>) -> Self {
        let tls = ureq::tls::TlsConfig::builder()
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()))
            .build();
        let config = Agent::config_builder()
            .http_status_as_error(false)
            .max_redirects(0)
            .tls_config(tls)
            .timeout_global(time_limit)
            .timeout_connect(Some(Duration::from_secs(20)));
        let scheme = if server.contains("://") { "" } else { "http://" };
        Self {
            agent: config.build().into(),
            traces: format!("{scheme}{}/api/traces", server.trim().trim_end_matches('/')),
        }
    }

    fn send(&self, path: &Path, args: &Args) -> Result<Record> {
        for _ in 0..RETRIES {
            let file = File::open(path)?;
            let length = file.metadata()?.len();
            let mut reader = progress::bar(length, "[{bar:40}] {bytes}/{total_bytes}, {eta} left").wrap_read(file);
            let request = authorized(self.agent.post(&self.traces))
                .query("name", args.name.clone().unwrap_or_else(|| file_name(path)));
            // Asking first spares sending gigabytes that would be refused.
            let request = request
                .query_pairs(args.nvtx.iter().map(|name| ("nvtx", name)))
                .header("content-length", length)
                .header("expect", "100-continue");
            let response = request
                .send(SendBody::from_reader(&mut reader))
                .with_context(|| format!("could not send it to {}", args.server))?;
            match response.headers().get("retry-after").and_then(|seconds| seconds.to_str().ok()?.parse::<u64>().ok()) {
                Some(seconds) => sleep(Duration::from_secs(seconds.min(60))),
                None => return record_of(response),
            }
        }
        bail!("the server's queue stayed full")
    }

    fn upload(&self, path: &Path, args: &Args) -> Result<()> {
        let mut record = self.send(path, args)?;
        let address = unstall_ingest::printable(&format!("{}/{}", self.traces, record.id));
        while !args.no_wait && !record.is_settled() {
            sleep(POLL);
            record = record_of(
                authorized(self.agent.get(&address))
                    .call()
                    .with_context(|| format!("it is stored as {address}, but the server no longer answers"))?,
            )?;
        }
        if record.status == Status::Failed {
            bail!("{}", record.error.unwrap_or_default());
        }
        record.verdict.iter().for_each(|verdict| tell(&format!("{}: {verdict}", record.name)));
        print(&format!("{address}/report.html\n")).map(drop)
    }
}

/// Sends one trace without waiting for its analysis, and returns its report's address.
pub fn send(server: &str, path: &Path, name: &str) -> Result<String> {
    let args =
        Args { traces: Vec::new(), server: server.to_owned(), name: Some(name.to_owned()), nvtx: None, no_wait: true };
    let client = Client::new(server, Some(Duration::from_secs(120)));
    Ok(format!("{}/{}/report.html", client.traces, client.send(path, &args)?.id))
}

pub fn run(args: &Args) -> Result<Outcome> {
    let client = Client::new(&args.server, None);
    let failures = args
        .traces
        .iter()
        .filter_map(|path| client.upload(path, args).with_context(|| path.display().to_string()).err());
    Ok(if failures.inspect(complain).count() == 0 { Outcome::Done } else { Outcome::CouldNot })
}
