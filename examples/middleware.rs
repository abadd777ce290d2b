//! The default stack inside reqwest-middleware, where `client.get(url).send()` keeps working.

mod loopback;

use std::sync::atomic::{AtomicU32, Ordering};

use axum::{Router, http::StatusCode};
use tower::BoxError;
use tower_keel::{KeelMiddleware, http::summary};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let url = loopback::serve(Router::new().fallback(fails_twice)).await?;
    let client = KeelMiddleware::default().over(loopback::client()?).build();

    let response = client.get(url).send().await?;
    println!("{} on attempt {}", response.status(), summary(&response).attempts());
    Ok(())
}

async fn fails_twice() -> StatusCode {
    static REQUESTS: AtomicU32 = AtomicU32::new(0);
    if REQUESTS.fetch_add(1, Ordering::Relaxed) < 2 {
        StatusCode::SERVICE_UNAVAILABLE
    } else {
        StatusCode::OK
    }
}
