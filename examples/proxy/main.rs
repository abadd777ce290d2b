//! A streaming reverse proxy on the default stack.
//!
//! ```text
//! cargo run --example proxy -- --listen 127.0.0.1:8080 --upstream http://127.0.0.1:3000
//!     [--config FILE] [--metrics ADDR]
//! ```

mod forward;
#[path = "../logging.rs"]
mod logging;
mod metrics;
mod settings;
#[cfg(test)]
mod tests;
mod upstream;

use std::{path::PathBuf, process::ExitCode};

use axum::serve::ListenerExt;
use clap::Parser;
use tokio::net::TcpListener;
use tower::BoxError;
use upstream::Upstream;

/// Forwards every request to one upstream, with retries, a circuit breaker and a retry budget.
#[derive(Parser)]
#[command(name = "proxy")]
struct Args {
    /// The address to listen on, such as 127.0.0.1:8080
    #[arg(long, value_name = "ADDR")]
    listen: String,
    /// The http or https URL to forward to
    #[arg(long, value_name = "URL")]
    upstream: Upstream,
    /// A TOML file of settings, such as examples/proxy/proxy.toml
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The address on which to serve Prometheus metrics, at /metrics
    #[arg(long, value_name = "ADDR")]
    metrics: Option<String>,
    /// Forward with only the timeout, to measure what the other layers cost
    #[arg(long, conflicts_with = "config")]
    bare: bool,
}

#[tokio::main]
async fn main() -> ExitCode {
    let args = Args::parse();
    logging::init("info");
    match run(args).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("proxy: {error}");
            ExitCode::FAILURE
        }
    }
}

async fn run(args: Args) -> Result<(), BoxError> {
    let config = args.config.as_deref().map(settings::read).transpose()?;
    let app =
        if args.bare { forward::bare(args.upstream) } else { forward::app(args.upstream, config) }?;
    if let Some(address) = &args.metrics {
        let listener = bind(address).await?;
        eprintln!("metrics on http://{}/metrics", listener.local_addr()?);
        tokio::spawn(axum::serve(listener, metrics::install()?).into_future());
    }
    let listener = bind(&args.listen).await?;
    eprintln!("listening on http://{}", listener.local_addr()?);
    Ok(axum::serve(listener.tap_io(|socket| _ = socket.set_nodelay(true)), app).await?)
}

async fn bind(address: &str) -> Result<TcpListener, String> {
    TcpListener::bind(address).await.map_err(|error| format!("can't listen on {address}: {error}"))
}
