//! `Http::client()` over reqwest and hyper-util.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::{Method, StatusCode};
use http_body_util::Full;
use support::{server::*, *};
use tower::{Layer, ServiceBuilder, ServiceExt};
use tower_keel::{
    CircuitBreaker, CircuitBreakerLayer, CircuitState, Rejected, RetryBudgetLayer, RetryLayer,
    StopReason, Verdict, http::Http,
};

/// The requests that reach a server which always answers `code`.
async fn requests(protocol: Http, method: Method, code: u16) -> usize {
    let upstream = Upstream::statuses(&[code]).await;
    let client = RetryLayer::new(protocol).policy(quick().build().unwrap()).layer(reqwest_client());
    assert_eq!(
        client.oneshot(reqwest_request(method, &upstream.url)).await.unwrap().status(),
        code
    );
    upstream.seen.count()
}

#[tokio::test]
async fn the_front_door_carries_reqwest_through_a_blip() {
    let upstream = Upstream::statuses(&[503, 200]).await;
    let client = ServiceBuilder::new()
        .layer(RetryBudgetLayer::default())
        .layer(RetryLayer::new(Http::client()))
        .layer(CircuitBreakerLayer::new(Http::client()).per_host())
        .service(reqwest_client());
    let request =
        reqwest_client().put(&upstream.url).header("x-id", "7").body("data").build().unwrap();

    let response =
        tokio::spawn(async move { client.oneshot(request).await }).await.unwrap().unwrap();

    assert_eq!(
        (response.status(), response.url().as_str()),
        (StatusCode::OK, &*format!("{}/", upstream.url))
    );
    let seen = upstream.seen.all();
    assert!(
        seen.len() == 2
            && seen.iter().all(|seen| seen.body == "data" && seen.headers["x-id"] == "7")
    );
}

#[tokio::test]
async fn the_front_door_carries_hyper_through_a_blip() {
    let upstream = Upstream::statuses(&[503, 200]).await;
    let client = ServiceBuilder::new()
        .layer(RetryBudgetLayer::default())
        .layer(RetryLayer::new(Http::client()))
        .layer(CircuitBreakerLayer::new(Http::client()).per_host())
        .service(hyper_client());
    let mut request = request(Method::PUT, &upstream.url, Full::<Bytes>::from("data"));
    request.headers_mut().insert("x-id", 7.into());

    let response =
        tokio::spawn(async move { client.oneshot(request).await }).await.unwrap().unwrap();

    assert_eq!(response.status(), 200);
    let seen = upstream.seen.all();
    assert!(
        seen.len() == 2
            && seen.iter().all(|seen| seen.body == "data" && seen.headers["x-id"] == "7")
    );
}

#[tokio::test]
async fn a_get_is_retried_on_exactly_the_retryable_statuses() {
    for code in [200, 304].into_iter().chain(400..=431).chain(500..=530) {
        let expected = if matches!(code, 408 | 425 | 429 | 500 | 502..=504 | 520..=524 | 527 | 529)
        {
            4
        } else {
            1
        };
        assert_eq!(requests(Http::client(), Method::GET, code).await, expected, "{code}");
    }
}

#[tokio::test]
async fn only_idempotent_methods_are_repeated_after_a_503() {
    for method in
        ["GET", "HEAD", "OPTIONS", "TRACE", "QUERY", "PUT", "DELETE", "POST", "PATCH", "PURGE"]
    {
        let expected = if ["POST", "PATCH", "PURGE"].contains(&method) { 1 } else { 4 };
        assert_eq!(
            requests(Http::client(), method.parse().unwrap(), 503).await,
            expected,
            "{method}"
        );
    }
}

#[tokio::test]
async fn a_post_is_repeated_when_it_was_not_processed_or_on_opt_in() {
    for (code, expected) in [(408, 1), (425, 4), (429, 4), (500, 1), (502, 1), (504, 1), (529, 1)] {
        assert_eq!(requests(Http::client(), Method::POST, code).await, expected, "{code}");
    }
    assert_eq!(requests(Http::client().repeat_any_method(), Method::POST, 500).await, 4);
}

#[tokio::test]
async fn the_statuses_can_be_chosen() {
    let only_404 = Http::client().retry_statuses([StatusCode::NOT_FOUND]);
    assert_eq!(requests(only_404.clone(), Method::GET, 404).await, 4);
    assert_eq!(requests(only_404.clone(), Method::POST, 404).await, 1);
    assert_eq!(requests(only_404, Method::GET, 503).await, 1);
    for code in [503, 525] {
        assert_eq!(requests(Http::client().also_retry(status(525)), Method::GET, code).await, 4);
    }
    let custom =
        Http::client().classify_response(|response, verdict| match response.status().as_u16() {
            202 => Verdict::throttled(),
            _ => verdict,
        });
    assert_eq!(requests(custom, Method::POST, 202).await, 4);
}

#[tokio::test]
async fn only_the_servers_own_failures_trip_the_breaker() {
    let healthy = [200, 400, 404, 425, 429, 501, 505].map(|code| (code, CircuitState::Closed));
    for (code, state) in
        healthy.into_iter().chain([408, 500, 503, 507].map(|code| (code, CircuitState::Open)))
    {
        let (upstream, breaker) =
            (Upstream::statuses(&[code]).await, CircuitBreaker::classic(1, secs(600), 1).unwrap());
        let client = CircuitBreakerLayer::new(Http::client())
            .breaker(breaker.clone())
            .layer(reqwest_client());
        client.oneshot(reqwest_request(Method::GET, &upstream.url)).await.unwrap();
        assert_eq!(breaker.state(), state, "{code}");
    }
}

#[tokio::test]
async fn retry_after_in_seconds_or_as_a_date_sets_the_delay() {
    // The server's clock is a day behind.
    let now = SystemTime::now() - secs(86_400);
    for retry_after in ["40".to_owned(), httpdate::fmt_http_date(now + secs(40))] {
        let headers = [("retry-after", retry_after), ("date", httpdate::fmt_http_date(now))];
        let upstream = Upstream::start(move |_| (status(429), headers.clone())).await;
        let (delays, mut planned) = tokio::sync::mpsc::unbounded_channel::<Duration>();
        let policy =
            quick().on_retry(move |retry| delays.send(retry.delay()).unwrap()).build().unwrap();
        let client = RetryLayer::new(Http::client()).policy(policy).layer(reqwest_client());
        tokio::spawn(client.oneshot(reqwest_request(Method::GET, &upstream.url)));
        assert_eq!(planned.recv().await, Some(secs(40)));
    }
}

#[tokio::test]
async fn a_refused_post_is_retried_and_its_error_keeps_its_type() {
    let (_port, url) = closed_port();
    let (policy, reasons) = with_reasons(quick());
    let protocol = Http::client().no_redirects();
    let layers =
        (RetryLayer::new(protocol.clone()).policy(policy), CircuitBreakerLayer::new(protocol));

    let error = layers
        .layer(reqwest_client())
        .oneshot(reqwest_request(Method::POST, &url))
        .await
        .unwrap_err();
    assert!(error.downcast_ref::<reqwest::Error>().unwrap().is_connect());
    let error = layers
        .0
        .layer(reqwest_client())
        .oneshot(reqwest_request(Method::POST, &url))
        .await
        .unwrap_err();
    assert!(error.is_connect());
    let error = layers
        .0
        .layer(hyper_client())
        .oneshot(request(Method::POST, &url, String::new()))
        .await
        .unwrap_err();
    assert!(error.is_connect());

    assert_eq!(reasons.all(), [StopReason::Exhausted; 3]);
}

#[tokio::test]
async fn a_timeout_is_retried_for_a_get_but_not_for_a_post() {
    let url = serve(axum::Router::new().fallback(std::future::pending::<()>)).await;
    let (policy, reasons) = with_reasons(quick());
    let retry = RetryLayer::new(Http::client()).policy(policy);
    let towers = ServiceBuilder::new().layer(&retry).timeout(ms(20)).service(reqwest_client());
    let reqwests = retry.layer(reqwest_builder().timeout(ms(20)).build().unwrap());
    for method in [Method::GET, Method::POST] {
        send(&towers, reqwest_request(method.clone(), &url)).await.unwrap_err();
        assert!(send(&reqwests, reqwest_request(method, &url)).await.unwrap_err().is_timeout());
    }
    use StopReason::{Exhausted, UnsafeToRepeat};
    assert_eq!(reasons.all(), [Exhausted, Exhausted, UnsafeToRepeat, UnsafeToRepeat]);
}

#[tokio::test]
async fn a_circuit_opens_for_one_host_and_the_caller_sees_the_real_503() {
    let (down, up) = (Upstream::statuses(&[503]).await, Upstream::statuses(&[200]).await);
    let breaker = CircuitBreaker::classic(2, secs(600), 1).unwrap();
    let client = ServiceBuilder::new()
        .layer(RetryLayer::new(Http::client()).policy(quick().build().unwrap()))
        .layer(CircuitBreakerLayer::new(Http::client()).breaker(breaker.clone()).per_host())
        .service(reqwest_client());
    let get = |url: &str| client.clone().oneshot(reqwest_request(Method::GET, url));

    assert_eq!(get(&down.url).await.unwrap().status(), 503);
    assert!(get(&format!("{}/other?path", down.url)).await.unwrap_err().is::<Rejected>());
    assert_eq!(get(&up.url).await.unwrap().status(), 200);
    assert_eq!((down.seen.count(), breaker.circuit(&down.url).state()), (2, CircuitState::Open));
}

#[tokio::test]
async fn a_host_is_its_scheme_name_and_port() {
    let layer = CircuitBreakerLayer::new(Http::client()).per_host();
    let service = layer.layer(tower_keel_sim::Scripted::<_, Failure>::from_fn(|_| {
        tower_keel_sim::Step::ok(http::Response::new(()))
    }));
    for url in [
        "https://a.test/x",
        "https://user:pw@A.TEST:443/?q",
        "http://a.test:80",
        "https://a.test:80",
        "http://[::1]:8",
    ] {
        send(&service, request(Method::GET, url, ())).await.unwrap();
        send(&service, reqwest_request(Method::GET, url)).await.unwrap();
    }
    let keys: Vec<_> = layer.handle().states().into_iter().map(|(key, _)| key).collect();
    assert_eq!(keys, ["http://[::1]:8", "http://a.test", "https://a.test", "https://a.test:80"]);
}
