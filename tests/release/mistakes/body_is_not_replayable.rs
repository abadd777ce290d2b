use hyper::{Request, Response, body::Incoming};
use tower::{ServiceBuilder, ServiceExt};
use tower_keel::{CircuitBreakerLayer, RetryBudgetLayer, RetryLayer, http::Http};

fn forward(request: Request<Incoming>) {
    let client = ServiceBuilder::new()
        .layer(RetryBudgetLayer::default())
        .layer(RetryLayer::new(Http::client()))
        .layer(CircuitBreakerLayer::new(Http::client()).per_host())
        .service_fn(async |_: Request<Incoming>| Ok::<_, hyper::Error>(Response::new(())));
    let _ = client.oneshot(request);
}

fn main() {}
