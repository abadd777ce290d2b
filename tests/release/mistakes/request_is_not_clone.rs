use tower::{ServiceBuilder, ServiceExt};
use tower_keel::{AnyError, RetryLayer};

struct Order;

fn main() {
    let client = ServiceBuilder::new()
        .layer(RetryLayer::new(AnyError))
        .service_fn(async |_: Order| Ok::<_, std::io::Error>(()));
    let _ = client.oneshot(Order);
}
