//! A client of an LLM API that is overloaded, then rate limited, then out of quota.

mod loopback;

use std::sync::atomic::{AtomicU32, Ordering};

use axum::{
    Router,
    http::StatusCode,
    response::{IntoResponse, Response},
    routing::post,
};
use tower::{BoxError, Layer, ServiceExt};
use tower_keel::{http::summary, presets};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let url = loopback::serve(Router::new().route("/v1/messages", post(provider))).await?;
    let http = loopback::client()?;
    let client = presets::llm().layer(http.clone());

    for prompt in ["Hello", "Hello again"] {
        let request = http.post(format!("{url}/v1/messages")).body(prompt).build()?;
        let response = client.clone().oneshot(request).await?;
        let call = summary(&response);
        println!(
            "{prompt:?}: {} on attempt {}, {:.1} s waited",
            call.reason(),
            call.attempts(),
            call.waited().as_secs_f32()
        );
        println!("  {}", response.text().await?);
    }
    Ok(())
}

async fn provider() -> Response {
    static REQUESTS: AtomicU32 = AtomicU32::new(0);
    let too_many = StatusCode::TOO_MANY_REQUESTS;
    match REQUESTS.fetch_add(1, Ordering::Relaxed) {
        0 => StatusCode::SERVICE_UNAVAILABLE.into_response(),
        1 => (too_many, [("retry-after-ms", "1500")]).into_response(),
        2 => r#"{"content":"Hello to you"}"#.into_response(),
        _ => (too_many, r#"{"error":{"type":"insufficient_quota"}}"#).into_response(),
    }
}
