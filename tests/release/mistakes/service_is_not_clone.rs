use std::time::Duration;

use tower::{ServiceBuilder, ServiceExt};
use tower_keel::{AnyError, RetryLayer};

fn main() {
    let client = ServiceBuilder::new()
        .layer(RetryLayer::new(AnyError))
        .rate_limit(5, Duration::from_secs(1))
        .service(tower::service_fn(async |n: u32| Ok::<_, std::io::Error>(n)));
    let _ = client.oneshot(1);
}
