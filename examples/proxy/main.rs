//! A streaming reverse proxy on the default stack.
//!
//! ```text
//! cargo run --example proxy -- --listen 127.0.0.1:8080 --upstream http://127.0.0.1:3000
//!     [--upstream URL]... [--fallback URL]... [--config FILE] [--metrics ADDR] [--redis URL]
//! cargo run --example proxy -- --listen 127.0.0.1:8080 --config examples/proxy/gateway.toml
//! ```

mod call_log;
mod forward;
mod gateway;
#[path = "../logging.rs"]
mod logging;
mod metrics;
mod signals;
#[cfg(test)]
mod tests;
mod upstream;

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
};

use axum::{Json, Router, routing::get, serve::ListenerExt};
use clap::Parser;
use tokio::net::TcpListener;
use tower::BoxError;
use tower_keel::{
    StackHandle,
    config::{Config, FileError},
    presets,
    redis::RedisStore,
};
use upstream::Upstream;

/// Forwards every request to an upstream, with retries, a circuit breaker and a retry budget.
#[derive(Parser)]
#[command(name = "proxy")]
struct Args {
    /// The address to listen on, such as 127.0.0.1:8080
    #[arg(long, value_name = "ADDR")]
    listen: String,
    /// The http or https URL to forward to. Several are replicas, which take turns and share idempotency keys
    #[arg(long, value_name = "URL", required_unless_present = "config")]
    upstream: Vec<Upstream>,
    /// A URL to forward to only when no upstream can answer. Several take turns. They get the callers'
    /// credentials too
    #[arg(long, value_name = "URL", requires = "upstream")]
    fallback: Vec<Upstream>,
    /// A TOML, JSON or YAML file of settings, such as examples/proxy/proxy.toml. With no --upstream, its [members] are the
    /// upstreams. SIGHUP reloads it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The address on which to serve Prometheus metrics at /metrics, and the circuits as JSON at /circuits
    #[arg(long, value_name = "ADDR")]
    metrics: Option<String>,
    /// A Redis or Valkey URL. The budget and the file's cooldown are shared with every proxy that has the
    /// same URL, and the same `name` in its file
    #[arg(long, value_name = "URL")]
    redis: Option<String>,
    /// How many proxies to assume until Redis has been reached
    #[arg(long, value_name = "N", requires = "redis", default_value_t = 1)]
    processes: u32,
    /// Forward with only the timeout, to measure what the other layers cost
    #[arg(long, conflicts_with_all = ["config", "redis"])]
    bare: bool,
}

#[tokio::main]
async fn main() -> ExitCode {
    let args = Args::parse();
    // Spans are for a trace. In a log they would lengthen every line.
    logging::init("info,tower_keel::attempt=off");
    match run(args).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("proxy: {error}");
            ExitCode::FAILURE
        }
    }
}

async fn run(args: Args) -> Result<(), BoxError> {
    let mut config = args.config.as_ref().map_or(Ok(Config::default()), Config::from_path)?;
    if let Some(url) = &args.redis {
        let fleet = RedisStore::new(url).processes(args.processes).fleet();
        config = config.shared(&fleet.map_err(|error| format!("--redis: {error}"))?);
    }
    let (app, handle, reload) = match args.upstream.is_empty() {
        true => to_members(&config)?,
        false => to_upstreams(&args, config)?,
    };
    #[cfg(unix)]
    if let Some(path) = &args.config {
        signals::reload_on_sighup(reload, path.clone())?;
    }
    let shutdown = signals::shutdown(handle.clone())?;
    if let Some(address) = &args.metrics {
        let listener = bind(address).await?;
        eprintln!("metrics on http://{}/metrics", listener.local_addr()?);
        let circuits =
            async move || Json(handle.iter().flat_map(StackHandle::circuits).collect::<Vec<_>>());
        let pages = metrics::install()?.route("/circuits", get(circuits));
        tokio::spawn(axum::serve(listener, pages).into_future());
    }
    let listener = bind(&args.listen).await?;
    eprintln!("listening on http://{}", listener.local_addr()?);
    let listener = listener.tap_io(|socket| _ = socket.set_nodelay(true));
    tokio::spawn(call_log::flush_every_second());
    axum::serve(listener, app).with_graceful_shutdown(shutdown).await?;
    call_log::flush();
    tracing::info!("drained");
    Ok(())
}

/// The routes, the handle to their layers if they have any, and what applies a new file.
type App = (Router, Option<StackHandle>, Reload);
type Reload = Box<dyn Fn(&Path) -> Result<(), FileError> + Send>;

fn to_members(config: &Config) -> Result<App, BoxError> {
    let layers = config.to_layer(forward::protocol());
    let app = gateway::router(&layers)?;
    Ok((app, Some(layers.handle()), Box::new(move |path| layers.reload_from(path))))
}

fn to_upstreams(args: &Args, config: Config) -> Result<App, BoxError> {
    let (preset, layers) =
        (presets::client().protocol(forward::protocol()), forward::layers(config));
    let (app, handle) = match (&args.upstream[..], &args.fallback[..]) {
        ([only], []) if args.bare => (forward::bare(only.clone())?, None),
        ([only], []) if args.config.is_none() && args.redis.is_none() => {
            (forward::plain(only.clone(), &preset)?, Some(preset.handle()))
        }
        ([only], []) => (forward::configured(only.clone(), &layers)?, Some(layers.handle())),
        _ if args.bare => return Err("--bare takes one upstream and no fallback".into()),
        (equals, fallbacks) => {
            (forward::failover(equals, fallbacks, &layers)?, Some(layers.handle()))
        }
    };
    Ok((app, handle, Box::new(move |path| layers.reload_from(path))))
}

async fn bind(address: &str) -> Result<TcpListener, String> {
    TcpListener::bind(address).await.map_err(|error| format!("can't listen on {address}: {error}"))
}
