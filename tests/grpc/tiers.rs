//! Deadlines, the no-retry signal and hedging in gRPC.

use std::convert::Infallible;

use support::{server::*, *};
use tokio::time::Instant;
use tonic::{Code, Request, Status, body::Body};
use tower::{Layer, service_fn};
use tower_keel::{CooldownLayer, DeadlineLayer, HedgeLayer, NoRetrySignalLayer, grpc::Grpc};
use tower_keel_sim::Step;

use crate::echo::*;

/// A server whose handler calls `beneath`, and fails with a status of its own.
fn calling(beneath: impl Transport<Future: Send> + Send + Sync + 'static) -> Backend {
    Backend::new(service_fn(move |_| {
        let mut beneath = beneath.clone();
        async move {
            assert!(std::future::poll_fn(|cx| beneath.poll_ready(cx)).await.is_ok());
            let _ = beneath.call(request(http::Method::POST, UNARY, Body::empty())).await.is_ok();
            Ok::<_, Infallible>(Status::unavailable("the tier beneath failed").into_http())
        }
    }))
}

fn unavailable_leaf() -> (Backend, Notes<http::HeaderMap>) {
    let seen = Notes::default();
    let notes = seen.clone();
    let leaf = service_fn(move |request: http::Request<Body>| {
        notes.add(request.headers().clone());
        std::future::ready(Ok(Status::unavailable("down").into_http()))
    });
    (Backend::new(leaf), seen)
}

#[tokio::test]
async fn a_negative_pushback_is_passed_up_through_the_tiers() {
    let (leaf, attempts) = unavailable_leaf();
    let mut channel = serve_grpc(leaf).await;
    for _ in 0..2 {
        let handler = calling(retry(repeating()).layer(channel));
        channel = serve_grpc(NoRetrySignalLayer::new(Grpc::server()).layer(handler)).await;
    }
    assert_eq!(
        (code_of(&stack(repeating(), channel), UNARY).await, attempts.count()),
        (Code::Unavailable, 4)
    );
}

#[tokio::test(start_paused = true)]
async fn a_server_takes_grpc_timeout_and_its_clients_pass_on_what_is_left() {
    let (leaf, attempts) = unavailable_leaf();
    let client =
        retry(repeating()).policy(quick().fixed_delay(secs(2)).build().unwrap()).layer(leaf);
    let server = DeadlineLayer::new(Grpc::server(), secs(60)).honor_caller().layer(calling(client));
    let mut request = Request::new(String::new());
    request.set_timeout(secs(3));

    assert_eq!(unary(&server, UNARY, request).await.unwrap_err().code(), Code::Unavailable);
    assert!(
        attempts.all().iter().map(|headers| &headers["grpc-timeout"]).eq(["3000000u", "1000000u"])
    );
}

#[tokio::test]
async fn an_expired_deadline_is_deadline_exceeded_on_either_side() {
    let hangs = Echo::new(|_| Step::hang());
    let client = (DeadlineLayer::new(Grpc::client(), ms(10)), retry(Grpc::client()))
        .layer(hangs.channel().await);
    let server =
        serve_grpc(DeadlineLayer::new(Grpc::server(), ms(10)).layer(hangs.backend())).await;
    assert_eq!(
        [code_of(&client, UNARY).await, code_of(&server, UNARY).await],
        [Code::DeadlineExceeded; 2]
    );
    let stalls = DeadlineLayer::new(Grpc::client(), ms(200))
        .layer(Echo::failing(Code::Ok, 0).channel().await);
    assert_eq!(soon(code_of(&stalls, "/test.Echo/Stalls")).await, Code::DeadlineExceeded);
}

#[tokio::test(start_paused = true)]
async fn only_the_named_methods_are_hedged() {
    for (path, took) in [(UNARY, secs(1)), ("/test.Echo/Other", secs(9))] {
        let server =
            Echo::new(|number| Step::ok(()).after(if number == 1 { secs(9) } else { secs(0) }));
        let hedged =
            HedgeLayer::new(Grpc::client().idempotent("test.Echo/Unary").unwrap(), secs(1))
                .layer(server.backend());
        let start = Instant::now();
        assert_eq!((code_of(&hedged, path).await, start.elapsed()), (Code::Ok, took));
    }
}

#[tokio::test(start_paused = true)]
async fn a_hedge_keeps_to_the_requests_timeout_under_a_longer_deadline() {
    let (start, server) = (Instant::now(), Echo::new(|_| Step::hang()));
    let hedge = HedgeLayer::new(Grpc::client().idempotent("test.Echo").unwrap(), ms(400));
    let channel = (DeadlineLayer::new(Grpc::client(), secs(10)), hedge).layer(server.backend());
    let mut request = Request::new(String::new());
    request.set_timeout(secs(1));

    let status = unary(&channel, UNARY, request).await.unwrap_err();
    assert_eq!(
        server.header("grpc-timeout"),
        ["1000000u", "600000u"].map(|left| Some(left.into()))
    );
    assert_eq!((status.code(), start.elapsed()), (Code::DeadlineExceeded, secs(1)));
}

#[tokio::test(start_paused = true)]
async fn previous_attempts_count_the_copies_of_a_hedge() {
    let server = Echo::new(|_| pushback(Code::Unavailable, &[]).after(secs(2)));
    let protocol = Grpc::client().idempotent("test.Echo").unwrap();
    let twice = retry(protocol.clone()).policy(quick().max_attempts(2).build().unwrap());
    code_of(&(twice, HedgeLayer::new(protocol, secs(1))).layer(server.backend()), UNARY).await;
    assert_eq!(
        server.header("grpc-previous-rpc-attempts"),
        [None, Some("1".into()), Some("2".into()), Some("3".into())]
    );
}

#[tokio::test(start_paused = true)]
async fn after_a_cooldown_the_timeout_is_what_is_left_then() {
    let server =
        Echo::new(
            |n| if n <= 2 { pushback(Code::ResourceExhausted, &["5000"]) } else { Step::ok(()) },
        );
    let channel =
        (retry(Grpc::client()), CooldownLayer::new(Grpc::client())).layer(server.backend());
    for _ in 0..2 {
        assert_eq!(code_of(&channel, UNARY).await, Code::ResourceExhausted);
    }
    let mut request = Request::new("hi".into());
    request.set_timeout(secs(6));

    assert_eq!(unary(&channel, UNARY, request).await.unwrap(), "hi");
    assert_eq!(server.header("grpc-timeout")[2].as_deref(), Some("1000000u"));
    assert_eq!(server.header("grpc-previous-rpc-attempts"), [None, None, None]);
}
