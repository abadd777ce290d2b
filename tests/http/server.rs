//! `Http::server()` in front of handlers.

use axum::{Router, routing::post};
use http::{Method, StatusCode};
use support::{server::*, *};
use tower::{Layer, ServiceExt};
use tower_keel::{CircuitBreaker, CircuitBreakerLayer, CircuitState, http::Http};
use tower_keel_sim::{Scripted, Step};

#[tokio::test]
async fn an_open_route_answers_503_with_retry_after_on_every_connection() {
    async fn pay() -> StatusCode {
        StatusCode::INTERNAL_SERVER_ERROR
    }
    let layer = CircuitBreakerLayer::new(Http::server())
        .breaker(&CircuitBreaker::classic(2, secs(600), 1).unwrap());
    let url = serve(Router::new().route("/pay", post(pay).layer(layer))).await + "/pay";
    let on_a_new_connection = async || reqwest_client().post(&url).send().await.unwrap();

    assert_eq!(on_a_new_connection().await.status(), 500);
    assert_eq!(on_a_new_connection().await.status(), 500);
    let rejected = on_a_new_connection().await;
    assert_eq!(rejected.status(), 503);
    assert!(rejected.headers().contains_key("retry-after"));
}

#[tokio::test(start_paused = true)]
async fn retry_after_is_rounded_up_and_a_rejection_does_not_trip_an_outer_breaker() {
    let [outer, inner] = [(); 2].map(|()| CircuitBreaker::classic(1, ms(2001), 1).unwrap());
    let guard = |breaker| CircuitBreakerLayer::new(Http::server()).breaker(breaker);
    let handler =
        guard(&inner).layer(Scripted::new([Step::<http::Response<()>, _>::err(std::fmt::Error)]));
    send(&handler, ()).await.unwrap_err();

    let response = guard(&outer).layer(handler).oneshot(()).await.unwrap();
    assert_eq!((response.status(), &response.headers()["retry-after"]), (status(503), &3.into()));
    assert_eq!(outer.state(), CircuitState::Closed);
}

#[tokio::test(start_paused = true)]
async fn an_impatient_client_does_not_open_a_route() {
    let breaker = CircuitBreaker::classic(1, secs(600), 1).unwrap();
    let slow = post(std::future::pending::<()>)
        .layer(CircuitBreakerLayer::new(Http::server()).breaker(&breaker));
    let call = Router::new().route("/", slow).oneshot(request(Method::POST, "/", String::new()));
    tokio::time::timeout(secs(60), call).await.unwrap_err();
    assert_eq!(breaker.state(), CircuitState::Closed);
}
