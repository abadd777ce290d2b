//! One layer gives each axum route its own circuit, and one route gets retries too.

mod loopback;

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use axum::{Router, http::StatusCode, routing::get};
use tower::BoxError;
use tower_keel::{
    CircuitBreaker, CircuitBreakerLayer, RetryLayer,
    http::{Http, matched_route},
};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    // A touchy breaker, so that it shows in a few calls.
    let breaker = CircuitBreaker::classic(2, Duration::from_secs(30), 1)?;
    let app = Router::new()
        .route("/reports/{id}", get(StatusCode::INTERNAL_SERVER_ERROR))
        .route("/search", get(fails_once).layer(RetryLayer::new(Http::server())))
        .route_layer(
            CircuitBreakerLayer::new(Http::server())
                .breaker(breaker.clone())
                .per_key(matched_route),
        );

    let (url, client) = (loopback::serve(app).await?, loopback::client()?);
    for path in ["/reports/1", "/reports/2", "/reports/3", "/search"] {
        println!("GET {path}: {}", client.get(format!("{url}{path}")).send().await?.status());
    }
    for (route, state) in breaker.states() {
        println!("the circuit of {route} is {state}");
    }
    Ok(())
}

async fn fails_once() -> StatusCode {
    static FAILED: AtomicBool = AtomicBool::new(false);
    if FAILED.swap(true, Ordering::Relaxed) { StatusCode::OK } else { StatusCode::BAD_GATEWAY }
}
