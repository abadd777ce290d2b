use tower::{ServiceBuilder, ServiceExt};
use tower_keel::{AnyError, CircuitBreakerLayer};

fn main() {
    let client = ServiceBuilder::new()
        .layer(CircuitBreakerLayer::new(AnyError).per_host())
        .service(tower::service_fn(async |n: u32| Ok::<_, std::io::Error>(n)));
    let _ = client.oneshot(1);
}
