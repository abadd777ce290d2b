use axum::{Router, routing::post};
use tower_keel::{CircuitBreakerLayer, http::Http};

async fn pay() {}

fn main() {
    let breaker = CircuitBreakerLayer::new(Http::client());
    let _: Router = Router::new().route("/pay", post(pay).layer(breaker));
}
