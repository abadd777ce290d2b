//! A server that calls another: deadlines go down, and the no-retry signal comes up.

use std::{convert::Infallible, future::pending};

use axum::{Router, body::Body, routing::get};
use futures_util::{StreamExt, stream};
use http::{HeaderName, Method};
use support::{server::*, *};
use tower::{Layer, ServiceExt, service_fn};
use tower_keel::{DeadlineLayer, Failover, HedgeLayer, NoRetrySignalLayer, RetryLayer, http::Http};

use crate::failover::members;

const LEFT: HeaderName = HeaderName::from_static("x-time-left-ms");

#[tokio::test]
async fn a_handlers_client_passes_on_the_callers_deadline_under_the_servers_maximum() {
    let leaf = Upstream::start(|_| (status(503), [("retry-after", "50")])).await;
    let (url, client) =
        (leaf.url.clone(), retry(Http::client().deadline_header(LEFT)).layer(reqwest_client()));
    let handler =
        async move || client.oneshot(reqwest_request(Method::GET, &url)).await.unwrap().status();
    let deadline =
        DeadlineLayer::new(Http::server().deadline_header(LEFT), secs(40)).honor_caller();
    let url = serve(Router::new().fallback(handler).layer(deadline)).await;

    for (asked, at_most) in [("20000", 20_000), ("90000", 40_000), ("soon", 40_000)] {
        // The hint is past the deadline, so the real 503 comes back with no wait.
        assert_eq!(
            soon(reqwest_client().get(&url).header(LEFT, asked).send()).await.unwrap().status(),
            503
        );
        let left: u32 =
            leaf.seen.all().last().unwrap().headers[LEFT].to_str().unwrap().parse().unwrap();
        assert!((at_most - 15_000..=at_most).contains(&left), "{asked}: {left}");
    }
    assert_eq!(leaf.seen.count(), 3);
}

#[tokio::test]
async fn an_expired_deadline_is_504_and_the_callers_counts_only_on_request() {
    let deadline = |limit| DeadlineLayer::new(Http::server().deadline_header(LEFT), limit);
    let app = Router::new()
        .route("/honors", get(pending::<()>).layer(deadline(secs(600)).honor_caller()))
        .route(
            "/ignores",
            get(async || tokio::time::sleep(ms(30)).await).layer(deadline(secs(600))),
        );
    let url = serve(app).await;
    for (path, expected) in [("/honors", 504), ("/ignores", 200)] {
        assert_eq!(
            soon(reqwest_client().get(format!("{url}{path}")).header(LEFT, 5).send())
                .await
                .unwrap()
                .status(),
            expected
        );
    }
}

#[tokio::test]
async fn only_a_failure_after_a_call_that_gave_up_carries_the_signal() {
    for (beneath, own, signal) in [
        (&[503][..], 500, true),
        (&[503], 200, false),
        (&[503], 404, false),
        (&[503, 200], 500, false),
        (&[503, 404], 500, false),
        (&[507], 500, false),
    ] {
        let (url, client) =
            (Upstream::statuses(beneath).await.url, retry(Http::client()).layer(reqwest_client()));
        let handler = async move || {
            client.oneshot(reqwest_request(Method::GET, &url)).await.unwrap();
            tokio::task::yield_now().await;
            status(own)
        };
        let app = Router::new().route("/", get(handler)).route("/own", get(status(500)));
        let url = serve(app.layer(NoRetrySignalLayer::new(Http::server()))).await;
        for (url, signal) in [(url.clone(), signal), (url + "/own", false)] {
            let response = reqwest_client().get(url).send().await.unwrap();
            assert_eq!(
                response.headers().get("x-should-retry").is_some_and(|value| value == "false"),
                signal,
                "{beneath:?} {own}"
            );
        }
    }
}

#[tokio::test]
async fn only_a_safe_request_is_hedged_once_its_body_has_gone_out() {
    let slow_body = || {
        let late = stream::once(async { tokio::time::sleep(ms(400)).await })
            .map(|()| Ok::<_, Infallible>("ta"));
        Body::from_stream(stream::iter([Ok("da")]).chain(late))
    };
    for (method, body, requests) in [
        (Method::QUERY, Body::from("data"), 2),
        (Method::PUT, Body::from("data"), 1),
        (Method::DELETE, Body::from("data"), 1),
        (Method::POST, Body::from("data"), 1),
        (Method::QUERY, slow_body(), 2),
    ] {
        let bodies = Notes::default();
        let notes = bodies.clone();
        let handler = async move |body: String| {
            if notes.add(body) == 1 {
                tokio::time::sleep(ms(400)).await;
            }
        };
        let url = serve(Router::new().fallback(handler)).await;
        HedgeLayer::new(Http::client(), ms(150))
            .layer(hyper_client())
            .oneshot(request(method, &url, body))
            .await
            .unwrap();
        assert_eq!(bodies.all(), vec!["data"; requests]);
    }
}

#[tokio::test]
async fn a_retry_with_no_hooks_passes_on_a_signal_that_it_got_at_once() {
    let answer =
        |head: http::response::Builder| Ok::<_, Failure>(head.status(503).body(()).unwrap());
    let backend = service_fn(async |_: http::Request<()>| {
        answer(http::Response::builder().header("x-should-retry", "false"))
    });
    let handler = service_fn(async |request| {
        RetryLayer::new(Http::client()).layer(backend).oneshot(request).await?;
        answer(http::Response::builder())
    });
    let server = NoRetrySignalLayer::new(Http::server()).layer(handler);
    assert_eq!(
        server.oneshot(http::Request::new(())).await.unwrap().headers()["x-should-retry"],
        "false"
    );
}

#[tokio::test]
async fn a_call_that_failed_on_two_members_carries_the_signal_though_it_was_not_retried() {
    let failing = Upstream::statuses(&[503]).await;
    let failover = Failover::new(Http::client(), members(&[&failing.url, &failing.url])).unwrap();
    let once = RetryLayer::new(Http::client()).policy(quick().max_attempts(1).build().unwrap());
    let client = once.layer(failover);
    let handler = service_fn(async |_: http::Request<()>| {
        send(&client, reqwest_request(Method::GET, "http://any/")).await?;
        Ok::<_, tower::BoxError>(http::Response::builder().status(500).body(())?)
    });
    let server = NoRetrySignalLayer::new(Http::server()).layer(handler);
    let response = server.oneshot(http::Request::new(())).await.unwrap();
    assert_eq!(response.headers()["x-should-retry"], "false");
    assert_eq!(failing.seen.count(), 2);
}
