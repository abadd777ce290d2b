//! A batch under a rate limit that the client is not told: plain retries beside the LLM preset.

mod loopback;

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{Router, extract::State, http::StatusCode, routing::post};
use futures_util::{StreamExt, stream};
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use tokio::time::Instant;
use tower::{BoxError, Layer, Service, ServiceExt};
use tower_keel::{RetryLayer, http::Http, presets};

const CALLS: usize = 600;
const AT_A_TIME: usize = 100;
const PER_SECOND: f64 = 40.0;
const BURST: f64 = 10.0;
const ANSWER_TIME: Duration = Duration::from_millis(200);

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    println!("{CALLS} calls, {AT_A_TIME} at a time. Each provider allows {PER_SECOND} a second.");
    let (http, bars) = (loopback::client()?, MultiProgress::new());
    let plain = RetryLayer::new(Http::llm()).layer(http.clone());
    let preset = presets::llm().layer(http.clone());
    let rows = tokio::try_join!(
        run_batch("plain retries", plain, &http, &bars),
        run_batch("presets::llm()", preset, &http, &bars),
    )?;
    println!("{:14} {:>6} {:>6} {:>8}\n{}\n{}", "", "lost", "429s", "time", rows.0, rows.1);
    Ok(())
}

/// Sends the batch to a provider of its own, and returns a row of the table.
async fn run_batch(
    name: &'static str,
    client: impl Service<reqwest::Request, Response = reqwest::Response> + Clone,
    http: &reqwest::Client,
    bars: &MultiProgress,
) -> Result<String, BoxError> {
    let bucket = Arc::new(Mutex::new(Bucket { left: BURST, as_of: Instant::now(), refused: 0 }));
    let provider =
        Router::new().route("/v1/completions", post(complete)).with_state(Arc::clone(&bucket));
    let url = loopback::serve(provider).await? + "/v1/completions";
    let prompt =
        |n| http.post(&url).body(format!(r#"{{"model": "small", "input": "{n}"}}"#)).build();
    let requests: Vec<_> = (0..CALLS).map(prompt).collect::<Result<_, _>>()?;

    let style = ProgressStyle::with_template("{prefix:14} {bar:40} {pos}/{len}")?;
    let bar = bars.add(ProgressBar::new(CALLS as u64).with_style(style).with_prefix(name));
    let (start, mut lost) = (Instant::now(), 0);
    let calls = stream::iter(requests).map(|request| client.clone().oneshot(request));
    let mut results = calls.buffer_unordered(AT_A_TIME);
    while let Some(result) = results.next().await {
        lost += usize::from(!result.is_ok_and(|response| response.status().is_success()));
        bar.inc(1);
    }
    bar.finish();
    let (refused, seconds) = (bucket.lock().unwrap().refused, start.elapsed().as_secs_f64());
    Ok(format!("{name:14} {lost:>6} {refused:>6} {seconds:>6.1} s"))
}

struct Bucket {
    left: f64,
    as_of: Instant,
    refused: usize,
}

impl Bucket {
    fn take(&mut self) -> bool {
        let now = Instant::now();
        self.left = (self.left + PER_SECOND * (now - self.as_of).as_secs_f64()).min(BURST);
        self.as_of = now;
        let has_room = self.left >= 1.0;
        if has_room {
            self.left -= 1.0
        } else {
            self.refused += 1
        }
        has_room
    }
}

async fn complete(State(bucket): State<Arc<Mutex<Bucket>>>, _prompt: String) -> StatusCode {
    if !bucket.lock().unwrap().take() {
        return StatusCode::TOO_MANY_REQUESTS;
    }
    tokio::time::sleep(ANSWER_TIME).await;
    StatusCode::OK
}
