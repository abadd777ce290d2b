//! Failures after the headers.

use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::HeaderMap;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use support::{server::retry, *};
use tokio::time::{Instant, sleep};
use tonic::{Code, Status, body::Body};
use tower::{Layer, service_fn};
use tower_keel::{
    CircuitBreaker, CircuitBreakerLayer, CircuitState, RetryLayer, RetryStats, StopReason,
    grpc::{AwaitMessageLayer, Grpc, ServiceConfig},
};

use crate::echo::*;

#[derive(Clone, Copy, Debug)]
enum Beat {
    Send(&'static [u8]),
    Wait(Duration),
    End(Code),
    /// Trailers with no status.
    Unsaid,
    Lost,
}
use Beat::*;

/// The string "hi".
const HI: &[u8] = b"\0\0\0\0\x04\x0a\x02hi";

/// Sends its headers at once, and then plays the nth of `scripts`, or the last.
fn late(scripts: &[&[Beat]]) -> (Backend, Notes<()>) {
    let (scripts, attempts) =
        (scripts.iter().map(|it| it.to_vec()).collect::<Vec<_>>(), Notes::default());
    let notes = attempts.clone();
    let answer = move |_| {
        let frames = stream::iter(scripts[notes.add(()).min(scripts.len()) - 1].clone())
            .filter_map(async |beat| {
                let mut trailers = HeaderMap::new();
                match beat {
                    Send(data) => return Some(Ok(Frame::data(Bytes::from_static(data)))),
                    Wait(time) => sleep(time).await,
                    End(code) => Status::new(code, "late").add_header(&mut trailers).unwrap(),
                    Unsaid => _ = trailers.insert("x-served-by", "proxy".parse().unwrap()),
                    Lost => {
                        return Some(Err(std::io::Error::from(
                            std::io::ErrorKind::ConnectionReset,
                        )));
                    }
                }
                (!trailers.is_empty()).then(|| Ok(Frame::trailers(trailers)))
            });
        let response = http::Response::builder().header("content-type", "application/grpc");
        std::future::ready(Ok(response.body(Body::new(StreamBody::new(frames))).unwrap()))
    };
    (Backend::new(service_fn(answer)), attempts)
}

fn guarded(breaker: &CircuitBreaker, backend: Backend) -> impl Transport + use<> {
    CircuitBreakerLayer::new(Grpc::client()).breaker(breaker.clone()).layer(backend)
}

#[tokio::test]
async fn a_backend_that_fails_every_call_in_its_trailers_opens_the_circuit_and_shows_no_success() {
    let (server, stats, breaker) =
        (Echo::failing(Code::Ok, 0), RetryStats::new(), CircuitBreaker::default());
    let (policy, reasons) = with_reasons(quick().stats(stats.clone()));
    let layers = (
        RetryLayer::new(repeating()).policy(policy),
        CircuitBreakerLayer::new(Grpc::client()).breaker(breaker.clone()),
    );
    let channel = layers.layer(server.channel().await);
    while breaker.state() == CircuitState::Closed && stats.calls() < 100 {
        assert_eq!(code_of(&channel, "/test.Echo/FailsLate").await, Code::Unavailable);
        skip(ms(50)).await;
    }
    assert_eq!(
        (breaker.state(), stats.successes(), stats.failures()),
        (CircuitState::Open, 0, stats.calls())
    );
    assert_eq!(
        (server.attempts.count() as u64, reasons.all()[0]),
        (stats.calls(), StopReason::Committed)
    );
}

#[tokio::test(start_paused = true)]
async fn what_each_ending_counts_as() {
    for (script, opens) in [
        (&[Send(HI), End(Code::Ok)][..], false),
        (&[Send(HI), End(Code::NotFound)], false),
        (&[Send(HI), End(Code::DeadlineExceeded)], false),
        (&[End(Code::DeadlineExceeded)], true),
        (&[Send(HI), End(Code::Internal)], true),
        (&[Send(HI), Lost], true),
        (&[Send(HI), Unsaid], true),
        (&[Send(HI)], true),
    ] {
        let breaker = CircuitBreaker::classic(1, secs(60), 1).unwrap();
        code_of(&guarded(&breaker, late(&[script]).0), UNARY).await;
        assert_eq!(breaker.state() == CircuitState::Open, opens, "{script:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_lasts_is_not_held_back_and_closes_a_half_open_circuit() {
    let watch = [Send(HI), Wait(secs(3600)), End(Code::Ok)];
    let (breaker, stats) = (CircuitBreaker::classic(1, secs(5), 1).unwrap(), RetryStats::new());
    let guard = CircuitBreakerLayer::new(Grpc::client()).breaker(breaker.clone());
    let counting =
        RetryLayer::new(Grpc::client()).policy(quick().stats(stats.clone()).build().unwrap());
    let channel = (counting, guard).layer(late(&[&[End(Code::Internal)], &watch]).0);
    code_of(&channel, UNARY).await;
    sleep(secs(5)).await;

    let start = Instant::now();
    let mut body = send(&channel, http::Request::new(Body::empty())).await.unwrap().into_body();
    assert!(body.frame().await.unwrap().is_ok() && start.elapsed().is_zero());
    sleep(secs(10)).await;
    assert_eq!((breaker.state(), stats.successes()), (CircuitState::Closed, 0));
    drop(body);
    assert_eq!((stats.successes(), stats.failures()), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_retryable_code_in_the_trailers_takes_a_token_and_earns_none() {
    for (code, attempts) in [(Code::Aborted, 1), (Code::Internal, 4)] {
        let throttling = serde_json::json!({ "maxTokens": 8, "tokenRatio": 1 });
        let config: ServiceConfig =
            crate::service_config::with("/retryThrottling", throttling).unwrap();
        let channel = config.to_layers().unwrap().layer(late(&[&[End(code)]]).0);
        for _ in 0..3 {
            assert_eq!(code_of(&channel, UNARY).await, code);
        }
        let server = Echo::failing(Code::Unavailable, 9);
        code_of(&config.to_layers().unwrap().layer(server.backend()), UNARY).await;
        assert_eq!(server.attempts.count(), attempts);
    }
}

#[tokio::test(start_paused = true)]
async fn an_awaited_method_is_retried_if_it_fails_before_its_message_wherever_that_is_split_or_cut()
{
    let good = [Send(HI), End(Code::Ok)];
    let mut cases = vec![
        (vec![Wait(secs(9)), End(Code::Unavailable)], Code::Ok, 2),
        (vec![Lost], Code::Ok, 2),
        (vec![End(Code::NotFound)], Code::NotFound, 1),
        (vec![Wait(secs(61)), End(Code::Unavailable)], Code::Unavailable, 1),
    ];
    for at in 1..=HI.len() {
        cases.push((vec![Send(&HI[..at]), Send(&HI[at..]), End(Code::Ok)], Code::Ok, 1));
        cases.push((vec![Send(&HI[..at]), Lost], Code::Unknown, 1));
    }
    for (first, code, attempts) in cases {
        let (backend, seen) = late(&[&first, &good]);
        let channel =
            (retry(repeating()), AwaitMessageLayer::new(["test.Echo"]).unwrap()).layer(backend);
        let result = unary(&channel, UNARY, tonic::Request::new(String::new())).await;
        assert_eq!(
            (result.map_err(|it| it.code()), seen.count()),
            (if code == Code::Ok { Ok("hi".into()) } else { Err(code) }, attempts),
            "{first:?}"
        );
    }
}

#[tokio::test]
async fn only_the_methods_named_are_awaited_over_a_socket() {
    for (path, attempts) in [(UNARY, 4), ("/test.Echo/Other", 1)] {
        let (backend, seen) = late(&[&[Wait(ms(1)), End(Code::Unavailable)]]);
        let channel = (retry(repeating()), AwaitMessageLayer::new([UNARY]).unwrap())
            .layer(serve_grpc(backend).await);
        let status = unary(&channel, path, tonic::Request::new(String::new())).await.unwrap_err();
        assert_eq!(
            (status.code(), status.message(), seen.count()),
            (Code::Unavailable, "late", attempts)
        );
    }
}

#[tokio::test]
async fn trailers_with_no_status_are_a_failure_over_a_socket() {
    for (script, attempts) in [(&[Send(HI), Unsaid][..], 1), (&[Wait(ms(1)), Unsaid], 4)] {
        let ((backend, seen), stats) = (late(&[script]), RetryStats::new());
        let retry = RetryLayer::new(Grpc::client().retry_codes([Code::Unknown]))
            .policy(quick().stats(stats.clone()).build().unwrap());
        let channel =
            (retry, AwaitMessageLayer::new([UNARY]).unwrap()).layer(serve_grpc(backend).await);
        assert_eq!(code_of(&channel, UNARY).await, Code::Unknown);
        assert_eq!((stats.successes(), stats.failures(), seen.count()), (0, 1, attempts));
    }
}

#[test]
fn a_name_that_can_never_match_does_not_pass_in_silence() {
    for name in
        ["Check", "shop.Orders.Get", "shop.Orders/Get/More", "shop.Orders/*", " shop.Orders"]
    {
        let errors = [
            Grpc::client().idempotent(name).unwrap_err(),
            Grpc::client().retry_codes_for(name, []).unwrap_err(),
            AwaitMessageLayer::new([name]).unwrap_err(),
        ];
        assert!(errors.iter().all(|error| error.to_string().contains(name)));
    }
    for name in
        ["Greeter/", "Greeter/Hi", "grpc.health.v1.Health", "/shop.Orders/Get", "My.Shop.Orders/"]
    {
        assert!(Grpc::client().idempotent(name).is_ok(), "{name}");
    }
    let config =
        r#"{ "methodConfig": [{ "name": [{ "service": "shop.Orders", "method": "*" }] }] }"#;
    let error = config.parse::<ServiceConfig>().unwrap().to_layers().unwrap_err();
    assert_eq!(error.field(), "methodConfig[0].name[0]");
}

#[tokio::test(start_paused = true)]
async fn a_hang_after_the_headers_is_a_failure_once_the_deadline_ends_it() {
    let (breaker, (policy, reasons)) =
        (CircuitBreaker::classic(1, secs(60), 1).unwrap(), with_reasons(quick()));
    let layers = (
        tower_keel::DeadlineLayer::new(Grpc::client(), secs(5)),
        RetryLayer::new(Grpc::client()).policy(policy),
        CircuitBreakerLayer::new(Grpc::client()).breaker(breaker.clone()),
    );
    assert_eq!(
        code_of(&layers.layer(late(&[&[Wait(secs(99))]]).0), UNARY).await,
        Code::DeadlineExceeded
    );
    assert_eq!((breaker.state(), reasons.all()), (CircuitState::Open, vec![StopReason::Committed]));
}

#[tokio::test(start_paused = true)]
async fn a_config_file_chooses_the_codes_and_the_awaited_methods() {
    let text =
        "grpc.retry_codes = ['aborted']\nroutes.'/test.Echo/Unary'.grpc.await_message = true";
    let layer =
        toml::from_str::<tower_keel::config::Config>(text).unwrap().to_layer(Grpc::client());
    for (path, attempts) in [(UNARY, 4), ("/test.Echo/Other", 1)] {
        let (backend, seen) = late(&[&[End(Code::Aborted)]]);
        assert_eq!(
            (code_of(&layer.layer(backend), path).await, seen.count()),
            (Code::Aborted, attempts)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_config_file_gives_each_method_a_circuit() {
    let text = "breaker = { per_route = true, consecutive_failures = 1, open_for = '1h' }";
    let layer =
        toml::from_str::<tower_keel::config::Config>(text).unwrap().to_layer(Grpc::client());
    let (backend, seen) = late(&[&[End(Code::Internal)]]);
    let client = layer.layer(backend);
    for (path, sent) in [(UNARY, 1), (UNARY, 1), ("/test.Echo/Other", 2)] {
        code_of(&client, path).await;
        assert_eq!(seen.count(), sent, "{path}");
    }
}

#[tokio::test]
async fn a_body_that_is_watched_still_tells_its_size() {
    let answer = |_| {
        let response = http::Response::builder().header("content-type", "application/grpc");
        let body = Body::new(http_body_util::Full::new(Bytes::from_static(HI)));
        std::future::ready(Ok(response.body(body).unwrap()))
    };
    let client = CircuitBreakerLayer::new(Grpc::client()).layer(Backend::new(service_fn(answer)));
    let mut body = send(&client, http::Request::new(Body::empty())).await.unwrap().into_body();
    assert_eq!(http_body::Body::size_hint(&body).exact(), Some(HI.len() as u64));
    body.frame().await.unwrap().unwrap();
    assert!(http_body::Body::is_end_stream(&body));
}
