use tower::{Service, ServiceBuilder};
use tower_keel::{AnyError, CircuitBreakerLayer};

fn main() {
    let mut client = ServiceBuilder::new()
        .layer(CircuitBreakerLayer::new(AnyError).per_host())
        .service(tower::service_fn(async |n: u32| Ok::<_, std::io::Error>(n)));
    let _ = client.call(1);
}
