//! What a server says about retrying, beyond its status.

use std::time::Duration;

use http::Method;
use support::{server::*, *};
use tower::{Layer, ServiceBuilder, ServiceExt};
use tower_keel::{
    CooldownLayer, RejectReason, Rejected, RetryLayer, StopReason,
    http::{Http, summary},
};

/// How a POST ends, and after how long a wait, when the first answer is this one.
async fn after<const N: usize>(
    code: u16,
    headers: [(&'static str, &'static str); N],
) -> (StopReason, Duration) {
    let upstream =
        Upstream::start(move |n| (status(if n == 1 { code } else { 200 }), headers)).await;
    let delays = Notes::default();
    let planned = delays.clone();
    let policy = quick().on_retry(move |retry| _ = planned.add(retry.delay())).build().unwrap();
    let response = retry(Http::client())
        .policy(policy)
        .layer(reqwest_client())
        .oneshot(reqwest_request(Method::POST, &upstream.url));
    let summary = summary(&response.await.unwrap());
    assert_eq!(summary.attempts() as usize, upstream.seen.count());
    let delay = delays.all().into_iter().sum();
    assert!(summary.waited() >= delay);
    (summary.reason(), delay)
}

#[tokio::test]
async fn a_hint_sets_the_wait_and_garbage_leaves_the_backoff() {
    assert_eq!(after(429, [("retry-after-ms", "20")]).await, (StopReason::Succeeded, ms(20)));
    for garbage in ["soon", "-1", "0", "Sun, 06 Nov 1994 08:49:37 GMT"] {
        assert_eq!(after(429, [("retry-after", garbage)]).await, (StopReason::Succeeded, ms(1)));
    }
    let vast = "99999999999999999999999999";
    assert_eq!(after(429, [("retry-after", vast)]).await, (StopReason::HintTooLong, ms(0)));
}

#[tokio::test]
async fn a_403_is_retried_only_when_it_is_a_rate_limit() {
    let github = |remaining| [("x-ratelimit-remaining", remaining), ("x-ratelimit-reset", "0.02")];
    assert_eq!(after(403, github("0")).await, (StopReason::Succeeded, ms(20)));
    assert_eq!(after(403, [("retry-after", "0.02")]).await, (StopReason::Succeeded, ms(20)));
    assert_eq!(after(403, github("59")).await, (StopReason::NotRetryable, ms(0)));
}

#[tokio::test]
async fn x_should_retry_overrides_the_status_of_a_failure() {
    assert_eq!(after(400, [("x-should-retry", "true")]).await, (StopReason::Succeeded, ms(1)));
    assert_eq!(after(429, [("x-should-retry", "False")]).await, (StopReason::Declined, ms(0)));
    assert_eq!(after(200, [("x-should-retry", "true")]).await, (StopReason::Succeeded, ms(0)));
    assert_eq!(after(400, [("x-should-retry", "maybe")]).await, (StopReason::NotRetryable, ms(0)));
}

#[tokio::test]
async fn a_429_or_503_with_a_hint_cools_its_host_down() {
    for code in [429, 503] {
        let busy = Upstream::start(move |_| (status(code), [("retry-after", "600")])).await;
        let other = Upstream::statuses(&[200]).await;
        let client = ServiceBuilder::new()
            .layer(RetryLayer::new(Http::client()).policy(quick().build().unwrap()))
            .layer(CooldownLayer::new(Http::client()))
            .service(reqwest_client());
        let get = |url| send(&client, reqwest_request(Method::GET, url));

        for _ in 0..2 {
            assert_eq!(get(&busy.url).await.unwrap().status(), code);
        }
        let error = get(&busy.url).await.unwrap_err();
        assert_eq!(Rejected::find(&*error).unwrap().reason(), RejectReason::Cooldown);
        assert_eq!((get(&other.url).await.unwrap().status(), busy.seen.count()), (status(200), 2));
    }
}
