//! A small curl on the default stack.
//!
//! ```text
//! cargo run --example fetch -- [-X METHOD] [-H 'Name: value']... [-d BODY] [--resume] URL
//! ```

mod logging;

use std::{
    io::{self, Write},
    iter,
    process::ExitCode,
    time::Duration,
};

use clap::Parser;
use reqwest::{
    Method, StatusCode, Url,
    header::{HeaderName, HeaderValue},
};
use tower::{BoxError, Layer, ServiceBuilder, ServiceExt};
use tower_keel::{
    CircuitBreakerLayer, RetryBudgetLayer, RetryLayer,
    http::{Http, ReqwestClient, ResumeLayer},
};

const TIMEOUT: Duration = Duration::from_secs(30);

/// Fetches a URL with retries. The body goes to stdout and the log to stderr.
/// Exits with 0 only for a 2xx status.
#[derive(Parser)]
#[command(name = "fetch")]
struct Args {
    /// The method [default: GET, or POST with -d]
    #[arg(short = 'X', long = "request")]
    method: Option<Method>,
    /// A header, as 'Name: value'; may be repeated
    #[arg(short = 'H', long = "header", value_parser = parse_header)]
    headers: Vec<(HeaderName, HeaderValue)>,
    /// The request body
    #[arg(short = 'd', long = "data", allow_hyphen_values = true)]
    body: Option<String>,
    /// Carry on with a GET whose body is cut or stalls
    #[arg(long)]
    resume: bool,
    /// An http or https URL
    #[arg(value_parser = parse_url)]
    url: Url,
}

#[tokio::main]
async fn main() -> ExitCode {
    let args = Args::parse();
    logging::init("tower_keel=debug");

    match fetch(args).await {
        Ok(status) if status.is_success() => return ExitCode::SUCCESS,
        Ok(status) => eprintln!("fetch: the server answered {status}"),
        Err(error) => eprintln!("fetch: {}", describe(error)),
    }
    ExitCode::FAILURE
}

async fn fetch(args: Args) -> Result<StatusCode, BoxError> {
    let method =
        args.method.unwrap_or(if args.body.is_some() { Method::POST } else { Method::GET });
    // The read timeout covers the body.
    let http = ReqwestClient::from_builder(reqwest::Client::builder().read_timeout(TIMEOUT))?;

    let mut request = http.request(method, args.url).headers(args.headers.into_iter().collect());
    if let Some(body) = args.body {
        request = request.body(body);
    }

    let client = ServiceBuilder::new()
        .layer(RetryBudgetLayer::default())
        .layer(RetryLayer::new(Http::client()))
        .layer(CircuitBreakerLayer::new(Http::client()).per_host())
        .timeout(TIMEOUT)
        .service(http);
    let mut response = match args.resume {
        true => ResumeLayer::new(Http::client()).layer(client).oneshot(request.build()?).await?,
        false => client.oneshot(request.build()?).await?,
    };

    let mut stdout = io::stdout();
    while let Some(chunk) = response.chunk().await? {
        stdout.write_all(&chunk)?;
        stdout.flush()?;
    }
    Ok(response.status())
}

/// The error and its causes.
fn describe(error: BoxError) -> String {
    let causes = iter::successors(Some(&*error as &dyn std::error::Error), |error| error.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

fn parse_header(text: &str) -> Result<(HeaderName, HeaderValue), BoxError> {
    let (name, value) = text.split_once(':').ok_or("expected 'Name: value'")?;
    Ok((name.trim().parse()?, value.trim().parse()?))
}

fn parse_url(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or("expected a URL that starts with http:// or https://")
}
