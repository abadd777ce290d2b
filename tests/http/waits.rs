//! Waits and rate limits as vendors write them, through the whole LLM preset in paused time.

use std::time::Duration;

use http::{Method, Response};
use support::{server::*, *};
use tokio::time::{Instant, sleep};
use tower::{Layer, ServiceExt};
use tower_keel::{
    DeadlineLayer, Jitter, RetryLayer, RetryPolicy, RetryPolicyBuilder, StopReason,
    http::{Http, summary},
    presets,
};
use tower_keel_sim::{Scripted, Step};

type Provider = Scripted<Response<String>, Failure>;

/// The `Date` of every answer, and 30 s after it as an epoch time.
const NOW: &str = "Tue, 14 Nov 2023 22:13:20 GMT";
const IN_30_SECONDS: &str = "1700000030";

fn refusal(headers: &[(&str, &str)], body: &str) -> Response<String> {
    let head = Response::builder().status(429).header("date", NOW);
    let head = headers.iter().fold(head, |head, &(name, value)| head.header(name, value));
    head.body(body.to_owned()).unwrap()
}

/// Answers with `refuse(time so far)` until `clears`, and with 200 from then on.
fn provider(
    clears: Duration,
    refuse: impl Fn(Duration) -> Response<String> + Send + Sync + 'static,
) -> Provider {
    let start = Instant::now();
    Scripted::from_fn(move |_| match start.elapsed() {
        elapsed if elapsed < clears => Step::ok(refuse(elapsed)),
        _ => Step::ok(Response::default()),
    })
}

/// A bucket of tokens that refuses until `clears`, and says that it is full at `full`.
fn bucket(clears: Duration, full: Duration) -> Provider {
    provider(clears, move |elapsed| {
        let reset = format!("{}s", full.saturating_sub(elapsed).as_secs_f64());
        let headers =
            [("x-ratelimit-remaining-tokens", "1446"), ("x-ratelimit-reset-tokens", &reset)];
        refusal(&headers, "")
    })
}

fn prompt() -> http::Request<()> {
    request(Method::POST, "https://llm.test/v1/messages", ())
}

fn seeded(seed: u64) -> RetryPolicyBuilder {
    RetryPolicy::standard().to_builder().seed(seed)
}

async fn call(policy: RetryPolicyBuilder, provider: &Provider) -> StopReason {
    let client = presets::llm().policy(policy.build().unwrap()).layer(provider.clone());
    summary(&client.oneshot(prompt()).await.unwrap()).reason()
}

/// The waits of a call whose first answer is `first`.
async fn waits_after(first: Response<String>) -> Vec<Duration> {
    let provider = Scripted::new([Step::ok(first), Step::ok(Response::default())]);
    call(seeded(1).jitter(Jitter::None), &provider).await;
    provider.gaps()
}

#[tokio::test(start_paused = true)]
async fn retry_after_may_have_a_unit_or_be_an_epoch_time() {
    for value in ["30s", "30 seconds", "0.5m", "30000ms", IN_30_SECONDS, "1700000030000"] {
        assert_eq!(
            waits_after(refusal(&[("retry-after", value)], "")).await,
            [secs(30)],
            "{value}"
        );
    }
    assert_eq!(waits_after(refusal(&[("retry-after", "1699999000")], "")).await, [secs(2)]);
    assert!(waits_after(refusal(&[("retry-after", "999999999")], "")).await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn only_a_plans_rejected_window_sets_the_wait() {
    let headers = [
        ("anthropic-ratelimit-unified-5h-status", "rejected"),
        ("anthropic-ratelimit-unified-5h-reset", IN_30_SECONDS),
        ("anthropic-ratelimit-unified-7d-status", "allowed"),
        ("anthropic-ratelimit-unified-7d-reset", "1700400000"),
        ("anthropic-ratelimit-unified-overage-status", "rejected"),
        ("anthropic-ratelimit-unified-overage-reset", "1702000000"),
    ];
    assert_eq!(waits_after(refusal(&headers, "")).await, [secs(30)]);
    assert_eq!(waits_after(refusal(&headers[2..], "")).await, [secs(2)]);

    let mut overloaded = refusal(&headers, "");
    *overloaded.status_mut() = status(529);
    assert_eq!(waits_after(overloaded).await, [secs(2)]);
}

#[tokio::test(start_paused = true)]
async fn a_ratelimit_items_name_may_hold_an_escaped_quote() {
    for value in [r#""a\"b";r=0;t=30"#, r#""a\";r=0;t=50, \"b";r=5;t=9, "c\\";r=0;t=30"#] {
        assert_eq!(waits_after(refusal(&[("ratelimit", value)], "")).await, [secs(30)], "{value}");
    }
}

#[tokio::test(start_paused = true)]
async fn geminis_wait_is_read_from_the_body_unless_a_header_states_one() {
    let body = r#"{"error": {"code": 429, "status": "RESOURCE_EXHAUSTED", "details": [
        {"@type": "type.googleapis.com/google.rpc.Help", "retryDelay": "9s"},
        {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "45.8s"}]}}"#;
    assert_eq!(waits_after(refusal(&[], body)).await, [ms(45_800)]);
    assert_eq!(waits_after(refusal(&[], &format!("[{body}]"))).await, [ms(45_800)]);
    assert_eq!(waits_after(refusal(&[("retry-after", "5")], body)).await, [secs(5)]);
    for garbage in [&body.replace("45.8s", "-4s"), &body[..150], &"[".repeat(9000)] {
        assert_eq!(waits_after(refusal(&[], garbage)).await, [secs(2)]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_preset_honours_a_hint_of_two_minutes_and_no_more() {
    let busy = provider(secs(120), |_| refusal(&[("retry-after", "120")], ""));
    let client = presets::llm().layer(busy.clone());
    let later = async {
        sleep(secs(1)).await;
        send(&client, prompt()).await
    };
    let (first, second) = tokio::join!(send(&client, prompt()), later);
    assert_eq!([first.unwrap().status(), second.unwrap().status()], [200, 200]);
    assert_eq!(busy.attempts(), 4);

    let busier = provider(secs(121), |_| refusal(&[("retry-after", "121")], ""));
    let response = presets::llm().layer(busier).oneshot(prompt()).await.unwrap();
    assert_eq!(summary(&response).reason(), StopReason::HintTooLong);
}

#[tokio::test(start_paused = true)]
async fn attempts_are_spread_until_a_bucket_is_full() {
    let even = bucket(Duration::MAX, ms(51_300));
    assert_eq!(call(seeded(1).jitter(Jitter::None), &even).await, StopReason::Exhausted);
    assert_eq!(even.gaps(), [ms(17_100); 3]);

    let mut last_attempts = Vec::new();
    for seed in 0..50 {
        let early = bucket(secs(20), ms(51_300));
        assert_eq!(call(seeded(seed), &early).await, StopReason::Succeeded);
        assert!(early.arrivals().last() < Some(&secs(42)));

        let late = bucket(ms(51_300), ms(51_300));
        assert_eq!(call(seeded(seed), &late).await, StopReason::Succeeded);
        last_attempts.push(late.arrivals()[3]);
    }
    last_attempts.sort();
    assert!(last_attempts[49] - last_attempts[0] > secs(2) && last_attempts[49] <= secs(60));
}

#[tokio::test(start_paused = true)]
async fn a_distant_reset_is_waited_for_no_longer_than_max_hint_in_all() {
    let even = bucket(Duration::MAX, secs(360));
    call(seeded(1).jitter(Jitter::None), &even).await;
    assert_eq!(even.gaps(), [secs(20); 3]);

    for seed in 0..50 {
        let never = bucket(Duration::MAX, Duration::MAX);
        assert_eq!(call(seeded(seed), &never).await, StopReason::Exhausted);
        assert!((secs(50)..=ms(60_003)).contains(&never.arrivals()[3]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_reset_past_the_deadline_spreads_the_attempts_before_it() {
    let provider = bucket(secs(25), ms(51_300));
    let retry =
        RetryLayer::new(Http::llm()).policy(seeded(1).jitter(Jitter::None).build().unwrap());
    let client = (DeadlineLayer::new(Http::llm(), secs(40)), retry).layer(provider.clone());
    assert_eq!(client.oneshot(prompt()).await.unwrap().status(), 200);
    assert_eq!(provider.gaps(), [secs(10); 3]);
}

#[tokio::test(start_paused = true)]
async fn an_empty_bucket_is_retried_and_holds_back_nobody_else() {
    for headers in [
        [("x-ratelimit-remaining-requests", "0"), ("x-ratelimit-reset-requests", "6m0s")],
        [
            ("anthropic-ratelimit-input-tokens-remaining", "0"),
            ("anthropic-ratelimit-input-tokens-reset", "2023-11-14T22:19:20Z"),
        ],
    ] {
        let provider = provider(secs(1), move |_| refusal(&headers, ""));
        let client = presets::llm().layer(provider.clone());
        let later = async {
            sleep(secs(2)).await;
            send(&client, prompt()).await
        };
        let (first, second) = tokio::join!(send(&client, prompt()), later);
        assert_eq!([first.unwrap().status(), second.unwrap().status()], [200, 200]);
        assert_eq!(provider.arrivals()[1], secs(2));
    }
}
