//! What is safe to repeat, and what each attempt looks like.

use axum::{Router, response::Redirect, routing::any};
use http::{HeaderName, Method, Request};
use support::{server::*, *};
use tower::{Layer, ServiceBuilder, ServiceExt};
use tower_keel::{
    StopReason, Summary,
    http::{Http, RetryOptions, summary},
    presets,
};

/// What a server that answers `statuses` sees of a request through hyper-util and through reqwest.
async fn seen(
    protocol: Http,
    statuses: &[u16],
    change: impl Fn(&mut Request<String>),
) -> [Vec<Seen>; 2] {
    let (first, second) = (Upstream::statuses(statuses).await, Upstream::statuses(statuses).await);
    let [hypers, reqwests] = [&first, &second].map(|upstream| {
        let mut request = request(Method::POST, &upstream.url, "data".to_owned());
        change(&mut request);
        request
    });
    retry(protocol.clone()).layer(hyper_client()).oneshot(hypers).await.unwrap();
    retry(protocol)
        .layer(reqwest_client())
        .oneshot(reqwest::Request::try_from(reqwests).unwrap())
        .await
        .unwrap();
    [first.seen.all(), second.seen.all()]
}

async fn attempts(statuses: &[u16], change: impl Fn(&mut Request<String>)) -> [usize; 2] {
    seen(Http::client(), statuses, change).await.map(|seen| seen.len())
}

fn key(value: &'static str) -> impl Fn(&mut Request<String>) {
    move |request| _ = request.headers_mut().insert("idempotency-key", value.parse().unwrap())
}

fn options(options: RetryOptions) -> impl Fn(&mut Request<String>) {
    move |request| _ = request.extensions_mut().insert(options.clone())
}

fn header(seen: &[Seen], name: &str) -> Vec<String> {
    seen.iter()
        .flat_map(|seen| seen.headers.get_all(name))
        .map(|value| value.to_str().unwrap().into())
        .collect()
}

#[tokio::test]
async fn a_key_makes_a_post_safe_to_repeat_and_a_409_worth_waiting_for() {
    assert_eq!(attempts(&[500, 409, 200], key("\"k\"")).await, [3, 3]);
    assert_eq!(attempts(&[500], key("")).await, [1, 1]);
    assert_eq!(attempts(&[409], options(RetryOptions::new().idempotent())).await, [1, 1]);
}

#[tokio::test]
async fn a_generated_key_is_quoted_new_for_each_call_and_the_same_on_each_attempt() {
    let generating = || Http::client().generate_idempotency_keys();
    let [first, second] =
        seen(generating(), &[500, 200], |_| ()).await.map(|seen| header(&seen, "idempotency-key"));
    assert!(first[0] == first[1] && second[0] == second[1] && first[0] != second[0]);
    assert!(first[0].len() == 38 && first[0].starts_with('"') && first[0].ends_with('"'));

    let [own, _] = seen(generating(), &[200], key("mine")).await;
    assert_eq!(header(&own, "idempotency-key"), ["mine"]);
    let [get, _] = seen(generating(), &[200], |request| *request.method_mut() = Method::GET).await;
    assert!(header(&get, "idempotency-key").is_empty());
}

#[tokio::test]
async fn a_request_can_override_attempts_and_idempotency() {
    assert_eq!(attempts(&[429], options(RetryOptions::new().max_retries(0))).await, [1, 1]);
    assert_eq!(attempts(&[429], options(RetryOptions::new().max_retries(6))).await, [7, 7]);
    assert_eq!(attempts(&[500], options(RetryOptions::new().idempotent())).await, [4, 4]);
}

#[tokio::test]
async fn options_attach_to_a_reqwest_request_and_leave_the_rest_of_it_alone() {
    let url =
        serve(Router::new().fallback(std::future::pending::<()>)).await + "/a%20b?q=|#fragment";
    let mut request = reqwest_client().post(&url).timeout(ms(10)).build().unwrap();
    RetryOptions::new().idempotent().max_retries(1).attach(&mut request);
    assert!(request.url().as_str() == url && request.body().is_none());

    let error =
        soon(retry(Http::client()).detailed_errors().layer(reqwest_client()).oneshot(request))
            .await
            .unwrap_err();
    assert_eq!(error.summary().attempts(), 2);
    assert!(error.into_source().downcast::<reqwest::Error>().unwrap().is_timeout());
}

#[tokio::test]
async fn the_attempt_header_is_opt_in() {
    let numbering = Http::client().attempt_header(HeaderName::from_static("x-attempt"));
    for seen in seen(numbering, &[429, 429, 200], |_| ()).await {
        assert_eq!(header(&seen, "x-attempt"), ["1", "2", "3"]);
    }
    for seen in seen(Http::client(), &[429, 200], |_| ()).await {
        assert_eq!(seen[0].headers, seen[1].headers);
    }
}

#[tokio::test]
async fn a_layer_inside_the_retry_sees_a_clean_request_each_time() {
    let (upstream, signed) = (Upstream::statuses(&[503, 503, 200]).await, Notes::default());
    let client = ServiceBuilder::new()
        .layer(retry(Http::client()))
        .map_request(|mut request: Request<String>| {
            assert_eq!(request.extensions_mut().insert(7_u8), None);
            request.headers_mut().append("x-signature", signed.add(()).into());
            request
        })
        .service(hyper_client());
    client.oneshot(request(Method::GET, &upstream.url, String::new())).await.unwrap();
    assert_eq!(header(&upstream.seen.all(), "x-signature"), ["1", "2", "3"]);
}

#[tokio::test]
async fn the_final_response_carries_the_summary() {
    for (statuses, expected) in [
        (&[503][..], (4, ms(3), StopReason::Exhausted)),
        (&[503, 200], (2, ms(1), StopReason::Succeeded)),
        (&[404], (1, ms(0), StopReason::NotRetryable)),
    ] {
        let upstream = Upstream::statuses(statuses).await;
        let call = retry(Http::client()).layer(hyper_client()).oneshot(request(
            Method::GET,
            &upstream.url,
            String::new(),
        ));
        let summary: Summary = call.await.unwrap().extensions_mut().remove().unwrap();
        // A real timer is late by a little.
        assert_eq!(
            (summary.attempts(), summary.waited().min(expected.1), summary.reason()),
            expected
        );
        assert_eq!(summary.timeline().len() as u32, 2 * summary.attempts() - 1);
    }
}

#[tokio::test]
async fn a_post_that_was_redirected_is_not_repeated_for_the_second_hops_429() {
    let app = Router::new().route("/pay", any(Redirect::to("/receipt"))).fallback(status(429));
    let (url, client) = (serve(app).await, retry(Http::client()).layer(reqwest_client()));
    for (method, path, reason) in [
        (Method::POST, "/pay", StopReason::UnsafeToRepeat),
        (Method::GET, "/pay", StopReason::Exhausted),
        (Method::POST, "/receipt?a=b#c", StopReason::Exhausted),
    ] {
        let response =
            send(&client, reqwest_request(method, &format!("{url}{path}"))).await.unwrap();
        assert_eq!(summary(&response).reason(), reason);
    }
}

#[tokio::test]
async fn the_llm_preset_repeats_a_post_but_not_for_an_exhausted_quota() {
    let no_quota = r#"{"error":{"type":"insufficient_quota"}}"#;
    for (code, body, attempts) in
        [(529, "overloaded", 4), (429, "rate_limit_exceeded", 4), (429, no_quota, 1)]
    {
        let upstream = Upstream::start(move |_| (status(code), body)).await;
        let client = presets::llm().policy(quick().build().unwrap()).layer(reqwest_client());
        let response =
            client.oneshot(reqwest_request(Method::POST, &upstream.chat())).await.unwrap();
        assert_eq!(
            (response.text().await.unwrap().as_str(), upstream.seen.count()),
            (body, attempts)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn the_llm_preset_waits_between_1_and_30_seconds() {
    let overloaded = || http::Response::builder().status(500).body(String::new()).unwrap();
    let backend = tower_keel_sim::Scripted::<_, Failure>::from_fn(move |_| {
        tower_keel_sim::Step::ok(overloaded())
    });
    presets::llm()
        .layer(backend.clone())
        .oneshot(request(Method::POST, "/v1/messages", ()))
        .await
        .unwrap();
    assert_eq!(
        backend.gaps().into_iter().filter(|gap| (secs(1)..=secs(30)).contains(gap)).count(),
        3
    );
}

#[tokio::test]
async fn the_hint_on_a_409_is_honoured() {
    let upstream =
        Upstream::start(|n| (status(if n == 1 { 409 } else { 200 }), [("retry-after-ms", "20")]))
            .await;
    let client = retry(Http::client().generate_idempotency_keys()).layer(reqwest_client());
    let summary =
        summary(&client.oneshot(reqwest_request(Method::POST, &upstream.url)).await.unwrap());
    assert_eq!(
        summary.timeline()[1].kind(),
        tower_keel::timeline::StepKind::Wait(tower_keel::timeline::WaitCause::Hint)
    );
    assert!(summary.waited() >= ms(20));
}

#[tokio::test]
async fn a_query_signed_beneath_the_retry_is_no_redirect() {
    let upstream = Upstream::statuses(&[429, 200]).await;
    let sign = |mut request: reqwest::Request| {
        request.url_mut().set_query(Some("signature"));
        request
    };
    let client = retry(Http::client()).layer(own_client().map_request(sign));
    assert_eq!(
        client.oneshot(reqwest_request(Method::POST, &upstream.url)).await.unwrap().status(),
        200
    );
}
