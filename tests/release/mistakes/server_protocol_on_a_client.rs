use hyper::{Request, Response, body::Incoming};
use tower::{ServiceBuilder, ServiceExt};
use tower_keel::{CircuitBreakerLayer, http::Http};

async fn send(_: Request<String>) -> Result<Response<Incoming>, hyper::Error> {
    std::future::pending().await
}

fn main() {
    let client = ServiceBuilder::new().layer(CircuitBreakerLayer::new(Http::server())).service_fn(send);
    let _ = client.oneshot(Request::default());
}
