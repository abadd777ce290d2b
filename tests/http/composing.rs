//! Tower's and tower-http's layers on either side of ours, over hyper-util and over reqwest.

use std::future::pending;

use axum::{Router, response::Redirect, routing::any};
use http::{HeaderValue, Method, header::USER_AGENT};
use http_body_util::BodyExt;
use support::{server::*, *};
use tower::{Service, ServiceBuilder, ServiceExt};
use tower_http::{
    compression::CompressionLayer, decompression::DecompressionLayer,
    follow_redirect::FollowRedirectLayer, set_header::SetRequestHeaderLayer, trace::TraceLayer,
};
use tower_keel::{
    CircuitBreakerLayer, RetryBudget, RetryBudgetLayer,
    http::{Http, IntoReqwestLayer},
};

/// Fails once at `/`, then echoes the body, compressed if asked. `/moved` redirects there,
/// and `/hang` hangs once.
async fn server() -> String {
    let (requests, hangs) = (Notes::default(), Notes::default());
    let echo =
        async move |body: String| (status(if requests.add(()) == 1 { 503 } else { 200 }), body);
    let hang = async move |body: String| if hangs.add(()) == 1 { pending().await } else { body };
    let moved = any(Redirect::to("/"));
    serve(
        Router::new()
            .route("/", any(echo))
            .route("/hang", any(hang))
            .route("/moved", moved)
            .layer(CompressionLayer::new()),
    )
    .await
}

const BODY: &str = "long enough for the server to find it worth compressing";

/// Sends `$method $path` through `$outer`, our three layers and `$inner`, over both clients.
macro_rules! survives {
    ($method:ident $path:literal -> $expected:expr, [$($outer:tt)*], [$($inner:tt)*]) => {
        survives!(@over hyper_client::<axum::body::Body>(), axum::body::Body, $method $path $expected, [$($outer)*], [$($inner)*]);
        let reqwests = reqwest_builder().redirect(reqwest::redirect::Policy::none()).build().unwrap();
        survives!(@over tower::Layer::layer(&IntoReqwestLayer::new(), reqwests), reqwest::Body, $method $path $expected, [$($outer)*], [$($inner)*]);
    };
    (@over $client:expr, $body:ty, $method:ident $path:literal $expected:expr, [$($outer:tt)*], [$($inner:tt)*]) => {
        let budget = RetryBudget::ratio(0.0).build().unwrap();
        let mut client = ServiceBuilder::new()
            $($outer)*
            .layer(RetryBudgetLayer::new(budget.clone()))
            .layer(retry(Http::client()))
            .layer(CircuitBreakerLayer::new(Http::client()).per_host())
            $($inner)*
            .service($client);
        let request = request(Method::$method, &(server().await + $path), <$body>::from($expected));
        let call = tokio::spawn(async move { client.ready().await.unwrap().call(request).await.unwrap() });
        let response = soon(call).await.unwrap();
        assert_eq!((response.status(), budget.balance()), (status(200), 9));
        assert_eq!(response.into_body().collect().await.unwrap().to_bytes(), $expected);
    };
}

macro_rules! on_either_side {
    ($($name:ident: $method:ident $path:literal -> $expected:expr, [$($layers:tt)*];)+) => {$(
        #[tokio::test]
        async fn $name() {
            survives!($method $path -> $expected, [$($layers)*], []);
            survives!($method $path -> $expected, [], [$($layers)*]);
        }
    )+};
}

fn user_agent() -> SetRequestHeaderLayer<HeaderValue> {
    SetRequestHeaderLayer::appending(USER_AGENT, HeaderValue::from_static("test"))
}

on_either_side! {
    trace: PUT "/" -> BODY, [.layer(TraceLayer::new_for_http())];
    decompression: PUT "/" -> BODY, [.layer(DecompressionLayer::new())];
    redirect: GET "/moved" -> "", [.layer(FollowRedirectLayer::new())];
    header: PUT "/" -> BODY, [.layer(user_agent())];
    timeout: PUT "/" -> BODY, [.timeout(secs(30))];
    buffer: PUT "/" -> BODY, [.buffer(1)];
    concurrency_limit: PUT "/" -> BODY, [.concurrency_limit(1)];
    // A rate limit is not `Clone`, so it takes a buffer to be shared.
    rate_limit: PUT "/" -> BODY, [.buffer(1).rate_limit(1, ms(5))];
    all_together: GET "/moved" -> "", [
        .buffer(1)
        .rate_limit(9, ms(5))
        .concurrency_limit(1)
        .timeout(secs(30))
        .layer(TraceLayer::new_for_http())
        .layer(DecompressionLayer::new())
        .layer(FollowRedirectLayer::new())
        .layer(user_agent())
    ];
}

#[tokio::test]
async fn a_timeout_inside_is_retried_also_through_a_buffer() {
    survives!(PUT "/hang" -> BODY, [], [.buffer(1).timeout(secs(1))]);
}
