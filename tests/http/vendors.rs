//! Which of the vendors' answers are retried, over hyper-util and over reqwest.

use http::Method;
use support::{server::*, *};
use tower::{Layer, ServiceExt};
use tower_keel::{
    CircuitBreakerLayer, RetryLayer, Verdict,
    http::{BufferResponseLayer, Http},
    presets,
};

type Headers = &'static [(&'static str, &'static str)];

async fn answering(code: u16, headers: Headers, body: &str) -> Upstream {
    let body = body.to_owned();
    let headers = axum::response::AppendHeaders(headers.iter().copied());
    Upstream::start(move |_| (status(code), headers.clone(), body.clone())).await
}

/// The attempts of a POST under the LLM preset, which must hand over the whole answer.
async fn llm_attempts(code: u16, headers: Headers, body: &str) -> usize {
    let upstream = answering(code, headers, body).await;
    let preset = || presets::llm().policy(quick().build().unwrap());
    let call =
        preset().layer(reqwest_client()).oneshot(reqwest_request(Method::POST, &upstream.chat()));
    assert_eq!(call.await.unwrap().text().await.unwrap(), body);
    let attempts = upstream.seen.count();

    let hypers = request(Method::POST, &upstream.chat(), String::new());
    assert_eq!(preset().layer(hyper_client()).oneshot(hypers).await.unwrap().status(), code);
    assert_eq!(upstream.seen.count(), 2 * attempts);
    attempts
}

#[tokio::test]
async fn the_llm_preset_retries_the_statuses_that_the_official_sdks_do() {
    assert_eq!(llm_attempts(408, &[], "").await, 2, "a timeout");
    for code in [409, 429, 498, 500, 501, 505, 507, 520, 525, 529, 599] {
        assert_eq!(llm_attempts(code, &[], "").await, 4, "{code}");
    }
    for code in [400, 401, 402, 403, 404, 413, 422] {
        assert_eq!(llm_attempts(code, &[], "").await, 1, "{code}");
    }

    let upstream = Upstream::statuses(&[498]).await;
    let plain = retry(Http::client()).layer(reqwest_client());
    plain.oneshot(reqwest_request(Method::GET, &upstream.url)).await.unwrap();
    assert_eq!(upstream.seen.count(), 1, "to other servers, 498 is an invalid token");

    let upstream = Upstream::statuses(&[507]).await;
    let chosen = retry(Http::llm().retry_statuses([status(503)])).layer(reqwest_client());
    chosen.oneshot(reqwest_request(Method::POST, &upstream.chat())).await.unwrap();
    assert_eq!(upstream.seen.count(), 1);
}

fn gemini_quota(id: &str) -> String {
    format!(
        r#"{{"error": {{"code": 429, "details": [{{
            "@type": "type.googleapis.com/google.rpc.QuotaFailure",
            "violations": [{{"quotaId": "GenerateTokensPerMinute"}}, {{"quotaId": "{id}"}}]
        }}]}}}}"#
    )
}

fn spent_quotas() -> Vec<String> {
    let openai = [
        "insufficient_quota",
        "credit_balance_exhausted",
        "organization_usage_limit_exceeded",
        "organization_spend_limit_exceeded",
        "project_spend_limit_exceeded",
        "api_key_spend_limit_exceeded",
    ];
    let daily = gemini_quota("GenerateRequestsPerDayPerProjectPerModel-FreeTier");
    let others = [
        r#"{"error": {"type": "insufficient\u005fquota", "code": null}}"#.to_owned(),
        r#"{"error": {"type": "usage_limit_reached", "resets_in_seconds": 7140}}"#.to_owned(),
        r#"{"type": "error", "error": {"type": "billing_error"}}"#.to_owned(),
        r#"{"error": {"details": {"error_code": "enforced_spend_limit_reached"}}}"#.to_owned(),
        format!("[{daily}]"),
        daily,
    ];
    openai
        .iter()
        .map(|code| format!(r#"{{"error": {{"code": "{code}"}}}}"#))
        .chain(others)
        .collect()
}

#[tokio::test]
async fn a_spent_quota_ends_the_call_unless_a_wait_is_stated() {
    for body in spent_quotas() {
        assert_eq!(llm_attempts(429, &[], &body).await, 1, "{body}");
        assert_eq!(llm_attempts(429, &[("x-ratelimit-reset-tokens", "9s")], &body).await, 1);
        assert_eq!(llm_attempts(429, &[("retry-after-ms", "2")], &body).await, 4, "{body}");
    }
    let wait = r#"[{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "0.002s"},"#;
    let daily_with_wait = gemini_quota("RequestsPerDay").replacen('[', wait, 1);
    assert_eq!(llm_attempts(429, &[], &daily_with_wait).await, 4);
    let only_daily = daily_with_wait.replace("PerMinute", "PerDay");
    assert_eq!(llm_attempts(429, &[], &only_daily).await, 1);
    assert_eq!(llm_attempts(429, &[("retry-after-ms", "2")], &only_daily).await, 1);

    assert_eq!(llm_attempts(402, &[], "").await, 1);
    assert_eq!(llm_attempts(402, &[("retry-after", "0.002")], "").await, 4);
}

#[tokio::test]
async fn a_quotas_marker_counts_only_in_its_own_field() {
    for body in [
        r#"{"error": {"code": "rate_limit_exceeded", "message": "not insufficient_quota"}}"#,
        r#"{"error": {"code": 429, "param": "insufficient_quota"}}"#,
        r#"{"error": "insufficient_quota"}"#,
        "<html>insufficient_quota</html>",
        &gemini_quota("GenerateRequestsPerMinutePerProjectPerModel"),
        r#"{"error": {"details": [{"@type": "/google.rpc.QuotaFailure", "violations": []}]}}"#,
        "[]",
    ] {
        assert_eq!(llm_attempts(429, &[], body).await, 4, "{body}");
    }
}

#[tokio::test]
async fn stripe_should_retry_overrides_the_status() {
    let cases: [(u16, Headers, usize); 3] = [
        (500, &[("stripe-should-retry", "true")], 4),
        (429, &[("stripe-should-retry", "false")], 1),
        (429, &[("stripe-should-retry", "false"), ("x-should-retry", "true")], 1),
    ];
    for (code, headers, attempts) in cases {
        let upstream = answering(code, headers, "").await;
        let client = retry(Http::client()).layer(reqwest_client());
        client.oneshot(reqwest_request(Method::POST, &upstream.chat())).await.unwrap();
        assert_eq!(upstream.seen.count(), attempts, "{headers:?}");
    }
}

/// The recipe in the API docs of `Http`.
#[tokio::test]
async fn a_classifier_finds_githubs_secondary_rate_limit_in_the_body() {
    let github = Http::client().classify_response(|response, verdict| {
        let text = String::from_utf8_lossy(response.body().unwrap_or_default());
        if text.contains("secondary rate limit") && !response.headers().contains_key("retry-after")
        {
            Verdict::throttled().with_hint(secs(60))
        } else {
            verdict
        }
    });
    let limited = r#"{"message": "You have exceeded a secondary rate limit."}"#;
    let cases: [(Http, _, Headers, _, _); 5] = [
        (github.clone(), 429, &[], limited, Some(secs(60))),
        (github.clone(), 403, &[("x-ratelimit-remaining", "4000")], limited, Some(secs(60))),
        (github.clone(), 403, &[("retry-after", "7")], limited, Some(secs(7))),
        (github, 403, &[], r#"{"message": "Resource not accessible"}"#, None),
        (Http::client(), 403, &[], limited, None),
    ];
    for (protocol, code, headers, body, wait) in cases {
        let upstream = answering(code, headers, body).await;
        let (delays, mut planned) = tokio::sync::mpsc::unbounded_channel();
        let policy = quick().on_retry(move |retry| delays.send(retry.delay()).unwrap());
        let client = (
            RetryLayer::new(protocol).policy(policy.build().unwrap()),
            BufferResponseLayer::new(16 << 10).only(|status| status == 403 || status == 429),
        )
            .layer(reqwest_client());
        tokio::spawn(client.oneshot(reqwest_request(Method::POST, &upstream.chat())));
        assert_eq!(soon(planned.recv()).await, wait);
    }
}

#[tokio::test]
async fn a_classifier_never_sees_a_rejection() {
    let seen = Notes::default();
    let notes = seen.clone();
    let protocol = Http::client().classify_error(move |_, _| {
        notes.add(());
        Verdict::unsent()
    });
    let ((_port, url), breaker) = (closed_port(), CircuitBreakerLayer::new(Http::client()));
    let client = (retry(protocol), breaker.clone()).layer(reqwest_client());
    send(&client, reqwest_request(Method::GET, &url)).await.unwrap_err();
    assert_eq!(seen.count(), 4);

    breaker.handle().force_open();
    send(&client, reqwest_request(Method::GET, &url)).await.unwrap_err();
    assert_eq!(seen.count(), 4);
}
