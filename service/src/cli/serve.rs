//! `unstall serve`.

use std::net::{SocketAddr, ToSocketAddrs};
use std::num::NonZeroU16;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::print::Outcome;
use crate::http::worker::Limits;
use crate::http::{self, Settings, TOKEN_VARIABLE};
use crate::store::Store;
use crate::values;

#[derive(clap::Args)]
#[command(
    after_help = "With UNSTALL_TOKEN set, the API and the page require that token. Without it, only your own user gets \
                  in, over loopback."
)]
pub struct Args {
    /// Address and port
    #[arg(long, default_value = "127.0.0.1:7878", value_name = "ADDRESS", value_parser = address)]
    listen: SocketAddr,
    /// Where traces and reports are kept [default: `unstall` in the user's data folder]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// Accept .nsys-rep files, and export them with this nsys
    #[arg(long, value_name = "PATH", num_args = 0..=1, default_missing_value = "nsys")]
    nsys: Option<PathBuf>,
    /// Analyses at once
    #[arg(long, value_name = "N", default_value = "2")]
    jobs: NonZeroU16,
    /// Traces that may wait for their analysis; more get 503
    #[arg(long, value_name = "N", default_value = "1000")]
    queue: u32,
    /// The largest upload
    #[arg(long, value_name = "SIZE", default_value = "32GiB", value_parser = values::size)]
    max_upload: u64,
    /// The most that an upload may unpack to
    #[arg(long, value_name = "SIZE", default_value = "64GiB", value_parser = values::size)]
    max_unpacked: u64,
    /// Memory for each analysis [default: nine tenths of the machine's]
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    max_memory: Option<u64>,
    /// Time for each analysis
    #[arg(long, value_name = "TIME", default_value = "20min", value_parser = values::duration)]
    time_limit: i64,
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let port_alone = text.parse().map(|port: u16| SocketAddr::from(([127, 0, 0, 1], port)));
    port_alone
        .ok()
        .or_else(|| text.to_socket_addrs().ok()?.next())
        .ok_or("expected an address and a port, such as 127.0.0.1:7878")
}

pub fn token() -> Option<String> {
    std::env::var(TOKEN_VARIABLE).ok().map(|token| token.trim().to_owned()).filter(|token| !token.is_empty())
}

pub fn run(args: Args) -> Result<Outcome> {
    let token = token();
    ensure!(
        token.is_some() || args.listen.ip().is_loopback(),
        "{} can be reached from other machines, so set {TOKEN_VARIABLE} first, for example to the output of `openssl \
         rand -hex 16`",
        args.listen
    );
    ensure!(
        token.is_some() || http::peer::can_be_told(),
        "this system does not say which user connects, so set {TOKEN_VARIABLE} first, for example to the output of \
         `openssl rand -hex 16`"
    );
    ensure!(token.iter().all(|token| token.is_ascii()), "{TOKEN_VARIABLE} must be ASCII, as it travels in a header");
    if let Some(nsys) = &args.nsys {
        std::process::Command::new(nsys)
            .arg("--version")
            .output()
            .with_context(|| format!("cannot run {}", nsys.display()))?;
    }
    let data = args
        .data
        .or_else(|| Some(dirs::data_local_dir()?.join("unstall")))
        .context("this user has no data folder; give one with --data")?;
    let memory = args.max_memory.unwrap_or_else(|| crate::memory::available() / 10 * 9);
    let limits = Limits {
        time: Duration::from_nanos(args.time_limit as u64),
        memory,
        unpacked: args.max_unpacked,
        nsys: args.nsys,
    };
    let settings = Settings {
        token,
        max_upload: args.max_upload,
        jobs: args.jobs.get().into(),
        queue: args.queue as usize,
        limits,
    };
    tokio::runtime::Runtime::new()?.block_on(http::serve(args.listen, Store::open(&data)?, settings))?;
    Ok(Outcome::Done)
}
