use futures_util::{StreamExt, stream};
use support::{server::*, *};
use tonic::{Code, Request, Status};
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};
use tower::{Layer, ServiceBuilder};
use tower_keel::{
    CircuitBreaker, CircuitBreakerLayer, CircuitState, Rejected, RetryBudgetLayer, RetryLayer,
    grpc::Grpc,
};
use tower_keel_sim::Step;

use crate::echo::*;

#[tokio::test]
async fn the_front_door_takes_a_generated_client_into_a_task_and_under_a_buffer() {
    let (_reporter, health) = tonic_health::server::health_reporter();
    let channel = ServiceBuilder::new()
        .layer(RetryBudgetLayer::default())
        .layer(RetryLayer::new(Grpc::client()))
        .layer(CircuitBreakerLayer::new(Grpc::client()))
        .service(serve_grpc(health).await);
    let mut buffered = HealthClient::new(ServiceBuilder::new().buffer(1).service(channel.clone()));
    let mut client = HealthClient::new(channel);

    let check = tokio::spawn(async move { client.check(HealthCheckRequest::default()).await });
    assert_eq!(check.await.unwrap().unwrap().into_inner().status, 1);
    let check = tokio::spawn(async move { buffered.check(HealthCheckRequest::default()).await });
    assert_eq!(check.await.unwrap().unwrap().into_inner().status, 1);
}

#[tokio::test]
async fn every_kind_of_call_is_replayed_and_numbered() {
    for kind in KINDS {
        let server = Echo::failing(Code::Unavailable, 2);
        let channel = stack(repeating(), server.channel().await);
        assert_eq!(
            echo(&channel, kind, "one two three").await.unwrap(),
            "one two three",
            "{kind:?}"
        );
        assert_eq!(
            server.header("grpc-previous-rpc-attempts"),
            [None, Some("1".into()), Some("2".into())]
        );
    }
}

#[tokio::test]
async fn a_request_past_the_limit_is_sent_once() {
    for (protocol, length, attempts) in [
        (repeating(), 1_000_000, 4),
        (repeating(), 1 << 20, 1),
        (repeating().replay_limit(9), 9, 1),
    ] {
        for kind in [Kind::Unary, Kind::ClientStreaming] {
            let server = Echo::failing(Code::Unavailable, 9);
            let status =
                echo(&stack(protocol.clone(), server.channel().await), kind, &"x".repeat(length))
                    .await
                    .unwrap_err();
            assert_eq!((status.code(), server.attempts.count()), (Code::Unavailable, attempts));
        }
    }
}

#[tokio::test]
async fn an_open_stream_is_retried_and_its_headers_are_not_held_back() {
    let (server, (words, mut to_send)) =
        (Echo::failing(Code::Unavailable, 1), tokio::sync::mpsc::unbounded_channel());
    let channel = stack(repeating(), server.channel().await);
    let requests = stream::poll_fn(move |cx| to_send.poll_recv(cx)).boxed();
    let mut replies =
        soon(streaming(&channel, "/test.Echo/Bidirectional", requests)).await.unwrap();
    for word in ["ping", "pong"] {
        words.send(word.to_owned()).unwrap();
        assert_eq!(soon(replies.next()).await.unwrap().unwrap(), word);
    }
    assert_eq!(server.attempts.count(), 2);
}

#[tokio::test]
async fn a_failure_after_the_headers_is_not_retried() {
    let server = Echo::failing(Code::Ok, 0);
    let channel = stack(repeating(), server.channel().await);
    let replies =
        streaming(&channel, "/test.Echo/FailsLate", stream::iter([String::new()]).boxed())
            .await
            .unwrap();
    let last = replies.collect::<Vec<_>>().await.pop().unwrap();
    assert_eq!((last.unwrap_err().code(), server.attempts.count()), (Code::Unavailable, 1));
}

#[tokio::test]
async fn each_code_keeps_its_status_and_has_its_verdict() {
    use Code::*;
    for code in (1..=16).map(Code::from_i32) {
        let server =
            Echo::new(move |_| Step::err(Status::with_details(code, "why", "details".into())));
        let breaker = CircuitBreaker::classic(4, secs(600), 1).unwrap();
        let channel =
            (retry(repeating()), CircuitBreakerLayer::new(Grpc::client()).breaker(breaker.clone()))
                .layer(server.channel().await);
        for _ in 0..if code == Unavailable { 1 } else { 4 } {
            let status = echo(&channel, Kind::Unary, "hi").await.unwrap_err();
            assert_eq!(
                (status.code(), status.message(), status.details()),
                (code, "why", &b"details"[..])
            );
        }
        let trips = [Unknown, DeadlineExceeded, Internal, Unavailable, DataLoss].contains(&code);
        assert_eq!(
            (server.attempts.count(), breaker.state() == CircuitState::Open),
            (4, trips),
            "{code:?}"
        );
    }
}

#[tokio::test]
async fn codes_are_chosen_by_the_most_specific_name() {
    let protocol = Grpc::client()
        .retry_codes([Code::Aborted])
        .retry_codes_for("test.Echo", [Code::Internal])
        .unwrap()
        .retry_codes_for("/test.Echo/Special", [Code::NotFound])
        .unwrap();
    for (path, retried) in [
        ("/other.Service/Special", Code::Aborted),
        (UNARY, Code::Internal),
        ("/prefix/test.Echo/Special", Code::NotFound),
    ] {
        for code in [Code::Aborted, Code::Internal, Code::NotFound, Code::Unavailable] {
            let channel = stack(protocol.clone(), Echo::failing(code, 1).channel().await);
            assert_eq!(
                code_of(&channel, path).await,
                if code == retried { Code::Ok } else { code },
                "{path}"
            );
        }
    }
}

#[tokio::test]
async fn an_open_circuit_is_unavailable_with_the_rejection_as_its_source() {
    let (server, breaker) = (Echo::failing(Code::Ok, 0), CircuitBreakerLayer::new(Grpc::client()));
    breaker.handle().force_open();
    let (policy, reasons) = with_reasons(quick());
    let channel = (retry(Grpc::client()).policy(policy), breaker).layer(server.channel().await);
    let status = echo(&channel, Kind::Unary, "hi").await.unwrap_err();
    assert!(status.code() == Code::Unavailable && Rejected::find(&status).is_some());
    assert_eq!(
        (server.attempts.count(), reasons.all()),
        (0, vec![tower_keel::StopReason::CircuitOpen])
    );
}

#[tokio::test]
async fn an_expired_deadline_is_deadline_exceeded_and_a_breaker_failure() {
    let channel = Echo::new(|_| Step::hang()).channel().await;
    for _ in 0..20 {
        let breaker = CircuitBreaker::classic(1, secs(600), 1).unwrap();
        let guarded = (
            retry(Grpc::client()),
            CircuitBreakerLayer::new(Grpc::client()).breaker(breaker.clone()),
        )
            .layer(channel.clone());
        let mut request = Request::new(String::new());
        request.set_timeout(ms(10));
        assert_eq!(
            soon(unary(&guarded, UNARY, request)).await.unwrap_err().code(),
            Code::DeadlineExceeded
        );
        assert_eq!(breaker.state(), CircuitState::Open);
    }
}
