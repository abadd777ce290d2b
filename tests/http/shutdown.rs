//! Shutting HTTP clients and servers down.

use std::{convert::Infallible, sync::Arc};

use axum::{Router, body::Body, routing::get};
use futures_util::stream;
use http::{Method, Request, Response};
use support::{server::*, *};
use tokio::time::{Instant, sleep};
use tower::{BoxError, Layer, ServiceExt, service_fn};
use tower_keel::{
    ConcurrencyLayer, Member, RejectReason, Rejected, RetryLayer, RetryPolicy, StopReason,
    config::Config,
    http::{EndpointLayer, Http, summary},
    presets,
};
use tower_keel_sim::Scripted;

/// A call to `url` whose stack is shut down during its first backoff.
async fn interrupted(method: Method, url: &str) -> Result<reqwest::Response, BoxError> {
    let (preset, planned) = (presets::client(), Arc::new(tokio::sync::Notify::new()));
    let (handle, hook) = (preset.handle(), Arc::clone(&planned));
    let policy = RetryPolicy::builder().fixed_delay(secs(600)).on_retry(move |_| hook.notify_one());
    let call = tokio::spawn(
        preset
            .policy(policy.build().unwrap())
            .layer(own_client())
            .oneshot(reqwest_request(method, url)),
    );
    planned.notified().await;
    handle.shutdown();
    soon(call).await.unwrap()
}

#[tokio::test]
async fn a_short_failure_is_returned_whole() {
    let upstream = Upstream::start(|_| (status(503), "busy")).await;
    let response = interrupted(Method::GET, &upstream.url).await.unwrap();
    assert_eq!(
        (response.status(), summary(&response).reason()),
        (status(503), StopReason::ShuttingDown)
    );
    assert_eq!((response.text().await.unwrap(), upstream.seen.count()), ("busy".into(), 1));
}

#[tokio::test]
async fn one_that_would_hold_its_connection_is_a_rejection_unless_a_write_may_have_been_processed()
{
    let endless = || Body::from_stream(stream::pending::<Result<String, Infallible>>());
    let upstream = Upstream::start(move |_| (status(503), endless())).await;
    let error = interrupted(Method::GET, &upstream.url).await.unwrap_err();
    assert_eq!(Rejected::find(&*error).unwrap().reason(), RejectReason::ShuttingDown);
    assert!(error.to_string().contains("status 503"));

    let result = interrupted(Method::PUT, &upstream.url).await;
    assert!(Http::client().may_have_been_processed(&result));
    assert!(Rejected::find(&*result.unwrap_err()).is_none());
}

#[tokio::test]
async fn nor_is_it_a_rejection_if_another_member_may_have_processed_the_write() {
    let endless = || Body::from_stream(stream::pending::<Result<String, Infallible>>());
    let (a, b) = (
        Upstream::statuses(&[500]).await,
        Upstream::start(move |_| (status(429), endless())).await,
    );
    let preset = presets::client();
    let handle = preset.handle();
    let policy = RetryPolicy::builder().fixed_delay(secs(600)).on_retry(move |_| handle.shutdown());
    let member = |url: &str| Member::new(url, EndpointLayer::new(url).unwrap().layer(own_client()));
    let client = preset
        .policy(policy.build().unwrap())
        .failover([member(&a.url), member(&b.url).priority(1)]);
    let error =
        soon(client.unwrap().send(reqwest_request(Method::PUT, "http://any"))).await.unwrap_err();
    assert!(
        Rejected::find(&*error).is_none() && error.to_string().contains("may have been processed"),
        "{error}"
    );
}

#[tokio::test]
async fn a_failure_that_is_held_has_no_permit() {
    let (upstream, bulkhead) = (
        Upstream::start(|_| (status(503), "busy")).await,
        ConcurrencyLayer::new(Http::client()).max(1).unwrap(),
    );
    let retries = Notes::default();
    let notes = retries.clone();
    let policy = RetryPolicy::builder().fixed_delay(secs(600)).on_retry(move |_| _ = notes.add(()));
    let client = (presets::client().policy(policy.build().unwrap()), bulkhead).layer(own_client());
    for _ in 0..2 {
        tokio::spawn(client.clone().oneshot(reqwest_request(Method::GET, &upstream.url)));
    }
    soon(async {
        while retries.count() < 2 {
            sleep(ms(1)).await;
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_server_turns_its_queue_away_and_lets_a_handler_retry_its_own_calls() {
    let handler = || {
        let policy = RetryPolicy::builder().fixed_delay(secs(5)).build().unwrap();
        let client =
            RetryLayer::new(tower_keel::AnyError).policy(policy).layer(Scripted::failing(1));
        Router::new()
            .route("/", get(async move || client.oneshot(()).await.map_err(|_| status(500))))
    };
    let preset = presets::server().concurrency(|it| it.max(1).unwrap());
    let config = toml::from_str::<Config>("preset = 'server'\nconcurrency.max = 1")
        .unwrap()
        .to_layer(Http::server());
    for (handle, app) in
        [(preset.handle(), handler().layer(preset)), (config.handle(), handler().layer(config))]
    {
        let start = Instant::now();
        let [running, queued] =
            [(); 2].map(|()| tokio::spawn(app.clone().oneshot(Request::new(Body::empty()))));
        sleep(secs(1)).await;
        handle.shutdown();
        let queued = queued.await.unwrap().unwrap();
        assert_eq!((queued.status(), start.elapsed()), (status(503), secs(1)));
        assert!(queued.headers().contains_key("x-not-processed"));
        assert_eq!(
            (running.await.unwrap().unwrap().status(), start.elapsed()),
            (status(200), secs(5))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_download_that_is_cut_does_not_wait_to_ask_again() {
    let requests = Notes::default();
    let notes = requests.clone();
    let cut = service_fn(move |_: Request<Body>| {
        notes.add(());
        let body =
            Body::from_stream(stream::iter([Ok("half"), Err(std::io::Error::other("reset"))]));
        std::future::ready(
            Response::builder().header("etag", "\"1\"").header("content-length", 8).body(body),
        )
    });
    let layer = toml::from_str::<Config>("retry.fixed_delay = '20s'\n[resume]")
        .unwrap()
        .to_layer(Http::client());
    let response = layer.layer(cut).oneshot(Request::new(Body::empty())).await.unwrap();
    let (start, reading) =
        (Instant::now(), tokio::spawn(axum::body::to_bytes(response.into_body(), 99)));
    sleep(secs(1)).await;
    layer.handle().shutdown();
    let error = reading.await.unwrap().unwrap_err().to_string();
    assert!(
        error.contains("shutting down") && start.elapsed() == secs(1) && requests.count() == 1,
        "{error}"
    );
}
