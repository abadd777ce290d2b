//! gRPC health checks through the layers.
//!
//! ```text
//! cargo run --example grpc_health -- URL [--service-config FILE] [--calls N] [--timeout-ms N]
//!     [--retry-trailers]
//! ```

mod logging;

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use clap::Parser;
use tonic::{
    Code, Request,
    body::Body,
    client::GrpcService,
    transport::{Channel, Uri},
};
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};
use tower::{BoxError, Layer, ServiceBuilder};
use tower_keel::{
    CircuitBreakerLayer, HedgeLayer, RetryBudgetLayer, RetryLayer,
    grpc::{AwaitMessageLayer, Grpc, ServiceConfig},
};

/// Makes health checks one after another on one channel, and prints each one's final code.
/// Exits with 0 if they could be made, whatever their codes.
#[derive(Parser)]
#[command(name = "grpc_health")]
struct Args {
    /// The server, such as http://127.0.0.1:50051
    #[arg(value_parser = parse_url)]
    url: Uri,
    /// Do exactly what this service config says, instead of using the default layers
    #[arg(long, value_name = "FILE")]
    service_config: Option<PathBuf>,
    /// How many checks to make
    #[arg(long, value_name = "N", default_value_t = 1)]
    calls: u64,
    /// The deadline of each check, over all its attempts
    #[arg(long, value_name = "N")]
    timeout_ms: Option<u32>,
    /// Also retry a check that fails after its headers
    #[arg(long)]
    retry_trailers: bool,
}

#[tokio::main]
async fn main() -> ExitCode {
    let args = Args::parse();
    logging::init("tower_keel=debug");
    match run(&args).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("grpc_health: {error}");
            ExitCode::FAILURE
        }
    }
}

async fn run(args: &Args) -> Result<(), BoxError> {
    // Lazily, so that a failed connect is an attempt like any other.
    let channel = Channel::builder(args.url.clone()).connect_lazy();
    let awaited = args.retry_trailers.then_some("grpc.health.v1.Health/Check");
    let channel = AwaitMessageLayer::new(awaited)?.layer(channel);
    if let Some(path) = &args.service_config {
        let layers = read_config(path).map_err(|error| format!("{}: {error}", path.display()))?;
        return check(ServiceBuilder::new().layer(layers).service(channel), args).await;
    }
    let stack = ServiceBuilder::new()
        .layer(RetryBudgetLayer::default())
        .layer(RetryLayer::new(Grpc::client()))
        .layer(CircuitBreakerLayer::new(Grpc::client()))
        .service(channel);
    check(stack, args).await
}

async fn check(
    channel: impl GrpcService<Body, ResponseBody = Body>,
    args: &Args,
) -> Result<(), BoxError> {
    let mut client = HealthClient::new(channel);
    for _ in 0..args.calls {
        let mut request = Request::new(HealthCheckRequest::default());
        if let Some(millis) = args.timeout_ms {
            request.set_timeout(Duration::from_millis(millis.into()));
        }
        let code = client.check(request).await.map_or_else(|status| status.code(), |_| Code::Ok);
        writeln!(io::stdout(), "{}", name_of(code))?;
    }
    Ok(())
}

fn read_config(path: &Path) -> Result<(RetryLayer<Grpc>, HedgeLayer<Grpc>), BoxError> {
    Ok(fs::read_to_string(path)?.parse::<ServiceConfig>()?.to_layers()?)
}

fn parse_url(text: &str) -> Result<Uri, &'static str> {
    let url = text.parse::<Uri>().ok().filter(|url| url.scheme_str() == Some("http"));
    url.ok_or("expected a URL that starts with http:// (this example has no TLS)")
}

/// gRPC's spelling of a code, such as `NOT_FOUND` for tonic's `NotFound`.
fn name_of(code: tonic::Code) -> String {
    let letters = format!("{code:?}");
    let words: String = letters
        .chars()
        .flat_map(|c| c.is_uppercase().then_some('_').into_iter().chain([c]))
        .collect();
    words[1..].to_uppercase()
}
