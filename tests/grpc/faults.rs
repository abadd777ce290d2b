//! Failures beneath gRPC: of the connection, of the stream, and answers from proxies.

use support::{h2::*, server::*, *};
use tonic::{
    Code,
    transport::{Endpoint, Server, server::TcpIncoming},
};
use tower::{Layer, ServiceExt};
use tower_keel::{CircuitBreaker, CircuitBreakerLayer, CircuitState, RetryBudget, grpc::Grpc};

use crate::echo::*;

/// What `h2::speak` answers when it has no fault to play.
const ANSWERED: Code = Code::AlreadyExists;

/// A server that meets its first streams, over all connections, with `fault`.
async fn faulty(fault: Fault, times: usize) -> (String, Notes<()>) {
    let streams = Notes::default();
    let notes = streams.clone();
    let script = move |_| (notes.add(()) <= times).then_some(fault);
    (serve_raw(move |_, socket| speak(socket, script.clone())).await.0, streams)
}

#[tokio::test]
async fn a_failed_connect_follows_the_policy() {
    let (_port, url) = closed_port();
    for (protocol, attempts) in [(Grpc::client(), 4), (Grpc::client().retry_codes([]), 1)] {
        let stats = tower_keel::RetryStats::new();
        let channel = retry(protocol)
            .policy(quick().stats(stats.clone()).build().unwrap())
            .layer(connect(&url));
        assert_eq!(
            (code_of(&channel, UNARY).await, stats.attempts()),
            (Code::Unavailable, attempts)
        );
    }
}

#[tokio::test]
async fn an_unseen_stream_gets_one_free_retry_whatever_the_policy() {
    for fault in [Fault::Reset(REFUSED_STREAM), Fault::GoAway { last_stream: 0, code: NO_ERROR }] {
        let budget = RetryBudget::grpc_throttling(3.0, 1.0).build().unwrap();
        let never = retry(Grpc::client().retry_codes([]))
            .policy(quick().max_attempts(1).build().unwrap())
            .budget(budget.clone());
        assert_eq!(
            code_of(&never.layer(connect(&faulty(fault, 1).await.0)), UNARY).await,
            ANSWERED
        );
        assert_eq!(budget.balance(), 1);
    }
}

#[tokio::test]
async fn after_the_free_retry_the_policy_applies() {
    for (protocol, streams) in [(Grpc::client(), 5), (Grpc::client().retry_codes([]), 2)] {
        let (url, seen) = faulty(Fault::Reset(REFUSED_STREAM), 99).await;
        assert_eq!(
            (code_of(&stack(protocol, connect(&url)), UNARY).await, seen.count()),
            (Code::Unavailable, streams)
        );
    }
}

#[tokio::test]
async fn a_reset_or_lost_stream_keeps_the_status_it_has_without_the_layers() {
    let lost = Fault::GoAway { last_stream: 1, code: NO_ERROR };
    for (fault, attempts) in
        [(Fault::Reset(INTERNAL_ERROR), 1), (Fault::Reset(8), 1), (Fault::Reset(11), 1), (lost, 4)]
    {
        let bare = code_of(&connect(&faulty(fault, 99).await.0), UNARY).await;
        let (url, seen) = faulty(fault, 99).await;
        assert_eq!(
            (code_of(&stack(repeating(), connect(&url)), UNARY).await, seen.count()),
            (bare, attempts)
        );
    }
}

#[tokio::test]
async fn a_proxys_answer_is_judged_by_the_code_that_it_maps_to() {
    use Code::*;
    let mapping = [
        (429, Unavailable),
        (502, Unavailable),
        (503, Unavailable),
        (504, Unavailable),
        (400, Internal),
        (401, Unauthenticated),
        (403, PermissionDenied),
        (404, Unimplemented),
        (500, Unknown),
    ];
    for (http_status, code) in mapping {
        let proxy = Upstream::statuses(&[http_status]).await;
        assert_eq!(
            code_of(&stack(Grpc::client().retry_codes([code]), connect(&proxy.url)), UNARY).await,
            code
        );
        assert_eq!(proxy.seen.count(), 4, "{http_status}");
    }
}

#[tokio::test]
async fn details_that_are_not_base64_are_no_hint() {
    let proxy = Upstream::start(|n| {
        let details = if n == 1 { "!" } else { "" };
        [("grpc-status", if n == 1 { "14" } else { "5" }), ("grpc-status-details-bin", details)]
    })
    .await;
    assert_eq!(code_of(&stack(repeating(), connect(&proxy.url)), UNARY).await, Code::NotFound);
}

#[tokio::test]
async fn a_timeout_of_the_server_or_the_channel_keeps_its_status_and_trips_the_breaker() {
    let (hangs, (listener, address)) =
        (Echo::new(|_| tower_keel_sim::Step::hang()), listen().await);
    tokio::spawn(
        Server::builder()
            .timeout(ms(200))
            .serve_with_incoming(hangs.backend(), TcpIncoming::from(listener)),
    );
    let endpoint = Endpoint::from_shared(format!("http://{address}")).unwrap();
    for channel in [endpoint.connect_lazy(), endpoint.timeout(ms(10)).connect_lazy()] {
        let breaker = CircuitBreaker::classic(1, secs(600), 1).unwrap();
        let guarded = (
            retry(Grpc::client()),
            CircuitBreakerLayer::new(Grpc::client()).breaker(breaker.clone()),
        )
            .layer(channel);
        assert_eq!(
            (code_of(&guarded, UNARY).await, breaker.state()),
            (Code::Cancelled, CircuitState::Open)
        );
    }
}

#[tokio::test]
async fn the_free_retry_is_not_a_previous_attempt() {
    let (numbers, (url, _)) = (Notes::default(), faulty(Fault::Reset(REFUSED_STREAM), 3).await);
    let notes = numbers.clone();
    let note = move |request: http::Request<tonic::body::Body>| {
        notes.add(request.headers().get("grpc-previous-rpc-attempts").cloned());
        request
    };
    code_of(&retry(Grpc::client()).layer(connect(&url).map_request(note)), UNARY).await;
    assert_eq!(numbers.all(), [None, None, Some(1.into()), Some(2.into())]);
}

#[tokio::test]
async fn the_free_retry_has_no_delay() {
    let delays = Notes::default();
    let notes = delays.clone();
    let policy = quick().on_retry(move |report| _ = notes.add(report.delay())).build().unwrap();
    let (url, _) = faulty(Fault::Reset(REFUSED_STREAM), 2).await;
    code_of(&retry(Grpc::client()).policy(policy).layer(connect(&url)), UNARY).await;
    assert_eq!(delays.all(), [ms(0), ms(1)]);
}

#[tokio::test]
async fn an_unseen_stream_does_not_use_up_one_of_a_hedges_attempts() {
    let config = r#"{ "methodConfig": [{ "name": [{}], "hedgingPolicy": {
        "maxAttempts": 2, "hedgingDelay": "60s", "nonFatalStatusCodes": ["UNAVAILABLE", "ALREADY_EXISTS"] } }] }"#;
    let layers = config.parse::<tower_keel::grpc::ServiceConfig>().unwrap().to_layers().unwrap();
    let (url, seen) = faulty(Fault::Reset(REFUSED_STREAM), 1).await;
    assert_eq!((code_of(&layers.layer(connect(&url)), UNARY).await, seen.count()), (ANSWERED, 3));
}
