use axum::{Router, routing::get};
use tower_keel::{http::Http, *};
fn main() {
    let layers = tower::ServiceBuilder::new()
        .layer(RetryBudgetLayer::default())
        .layer(CircuitBreakerLayer::new(Http::server()))
        .timeout(std::time::Duration::from_secs(1));
    let _: Router = Router::new().route("/", get(async || "")).layer(layers);
}
