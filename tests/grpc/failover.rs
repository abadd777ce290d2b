use support::{server::*, *};
use tonic::{Code, Request};
use tower_keel::{Member, grpc::Grpc, presets};
use tower_keel_sim::Step;

use crate::echo::*;

#[tokio::test]
async fn every_kind_of_call_moves_to_the_next_channel() {
    for kind in KINDS {
        let (bad, good) =
            (Echo::failing(Code::Unavailable, usize::MAX), Echo::failing(Code::Ok, 0));
        let members =
            [Member::new("bad", bad.channel().await), Member::new("good", good.channel().await)];
        let channel = presets::client().protocol(repeating()).failover(members).unwrap();
        let call = tokio::spawn(async move { echo(&channel, kind, "a b").await });
        assert_eq!(call.await.unwrap().unwrap(), "a b");
        assert_eq!(good.header("grpc-previous-rpc-attempts"), [Some("1".into())]);
    }
}

#[tokio::test]
async fn a_method_that_is_never_retried_moves_only_from_a_failed_connect() {
    let (_port, closed) = closed_port();
    let (bad, good) = (Echo::failing(Code::Unavailable, 1), Echo::failing(Code::Ok, 0));
    let channels = [connect(&closed), bad.channel().await, good.channel().await];
    let members = (0..).zip(channels).map(|(at, it)| Member::new(at.to_string(), it).priority(at));
    let channel =
        presets::client().protocol(Grpc::client().retry_codes([])).failover(members).unwrap();
    assert_eq!(code_of(&channel, UNARY).await, Code::Unavailable);
    assert_eq!((bad.attempts.count(), good.attempts.count()), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn the_requests_timeout_covers_all_members_with_no_retry_above() {
    let slow = Echo::new(|_| Step::err(tonic::Status::unavailable("")).after(secs(3)));
    let hanging = Echo::new(|_| Step::hang());
    let members = [Member::new("slow", slow.backend()), Member::new("hanging", hanging.backend())];
    let (channel, mut request) =
        (tower_keel::Failover::new(repeating(), members).unwrap(), Request::new("hi".to_owned()));
    request.set_timeout(secs(5));
    let start = tokio::time::Instant::now();
    assert_eq!(unary(&channel, UNARY, request).await.unwrap_err().code(), Code::DeadlineExceeded);
    assert_eq!(
        (start.elapsed(), hanging.header("grpc-timeout")),
        (secs(5), vec![Some("2000000u".into())])
    );
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_stuck_moves_at_its_attempts_limit_if_it_may_be_repeated() {
    for (protocol, expected) in
        [(Grpc::client().all_idempotent(), Code::Ok), (Grpc::client(), Code::DeadlineExceeded)]
    {
        let (hanging, good) = (Echo::new(|_| Step::hang()), Echo::failing(Code::Ok, 0));
        let members = [
            Member::new("hanging", hanging.backend()),
            Member::new("good", good.backend()).priority(1),
        ];
        let channel = presets::client().protocol(protocol).failover(members).unwrap();
        assert_eq!(code_of(&channel, UNARY).await, expected);
    }
}

#[tokio::test]
async fn behind_one_name_a_bad_replica_loses_no_call_and_each_gets_the_services_authority() {
    let (authorities, mut addresses) = (Notes::default(), Vec::new());
    for code in [Code::Unavailable, Code::Ok, Code::Ok] {
        let (backend, notes) = (
            Echo::failing(code, if code == Code::Ok { 0 } else { usize::MAX }).backend(),
            authorities.clone(),
        );
        let noting =
            tower::ServiceExt::map_request(backend, move |request: axum::extract::Request| {
                notes.add(request.uri().authority().unwrap().to_string());
                request.map(tonic::body::Body::new)
            });
        let (listener, address) = listen().await;
        let listener =
            axum::serve::ListenerExt::tap_io(listener, |socket| _ = socket.set_nodelay(true));
        tokio::spawn(
            axum::serve(listener, axum::Router::new().fallback_service(noting)).into_future(),
        );
        addresses.push(address);
    }
    let dns =
        tower_keel::Dns::tonic(tonic::transport::Endpoint::from_static("http://echo.test:50051"))
            .unwrap();
    let dns = dns.resolver(move |_, _| std::future::ready(Ok(addresses.clone())));
    let channel = presets::client().protocol(repeating()).discover(dns).unwrap();
    for _ in 0..600 {
        assert_eq!(code_of(&channel, UNARY).await, Code::Ok);
    }
    assert!(
        authorities.count() < 630 && authorities.all().iter().all(|it| it == "echo.test:50051")
    );
}
