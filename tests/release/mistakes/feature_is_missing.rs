use tower::{ServiceBuilder, ServiceExt};
use tower_keel::{CircuitBreakerLayer, RetryBudgetLayer, RetryLayer, http::Http};

fn send(request: reqwest::Request) {
    let client = ServiceBuilder::new()
        .layer(RetryBudgetLayer::default())
        .layer(RetryLayer::new(Http::client()))
        .layer(CircuitBreakerLayer::new(Http::client()).per_host())
        .service(reqwest::Client::new());
    let _ = client.oneshot(request);
}

fn main() {}
