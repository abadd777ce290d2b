//! Refreshing a token once on 401, with a second retry inside the usual stack.

mod loopback;

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    http::{HeaderMap, StatusCode, header::AUTHORIZATION},
    routing::post,
};
use reqwest::Request;
use tokio::sync::Mutex;
use tower::{BoxError, ServiceBuilder, ServiceExt};
use tower_keel::{RetryBudget, RetryLayer, RetryPolicy, Retryable, http::Http, presets};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let url = loopback::serve(
        Router::new().route("/token", post("fresh")).route("/orders", post(orders)),
    )
    .await?;
    let (http, token) = (loopback::client()?, Arc::new(Mutex::new("expired".to_owned())));

    // A 401 was not processed, so even a POST may go again. The server is still healthy.
    let on_401 = Http::client().classify_response(|response, verdict| {
        let expired = response.status() == StatusCode::UNAUTHORIZED;
        verdict.with_retryable(if expired { Retryable::Always } else { Retryable::Never })
    });
    let on_401 = on_401.classify_error(|_, verdict| verdict.with_retryable(Retryable::Never));
    let once = RetryPolicy::builder().max_attempts(2).fixed_delay(Duration::ZERO).build()?;

    // Every call in flight meets an expired token, which is more than the usual budget allows.
    let refresh = RetryLayer::new(on_401).policy(once).budget(RetryBudget::ratio(1.0).build()?);

    let client = ServiceBuilder::new().layer(presets::client()).layer(refresh).service_fn(
        // Each attempt arrives here as the caller made it, without the last one's token.
        async |mut request: Request| -> Result<_, BoxError> {
            let used = token.lock().await.clone();
            request.headers_mut().insert(AUTHORIZATION, format!("Bearer {used}").parse()?);
            let response = http.execute(request).await?;
            println!("with the {used} token: {}", response.status());

            if response.status() == StatusCode::UNAUTHORIZED {
                let mut token = token.lock().await;
                // Of many calls that fail together, only the first refreshes.
                if *token == used {
                    *token = http
                        .post(format!("{url}/token"))
                        .send()
                        .await?
                        .error_for_status()?
                        .text()
                        .await?;
                }
            }
            Ok(response)
        },
    );

    client
        .oneshot(http.post(format!("{url}/orders")).body("one keel").build()?)
        .await?
        .error_for_status()?;
    Ok(())
}

async fn orders(headers: HeaderMap) -> StatusCode {
    let fresh = headers.get(AUTHORIZATION).is_some_and(|token| token == "Bearer fresh");
    if fresh { StatusCode::CREATED } else { StatusCode::UNAUTHORIZED }
}
