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
