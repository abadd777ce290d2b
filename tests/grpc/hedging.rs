//! A service config's `hedgingPolicy`.

use serde_json::{Value, json};
use support::*;
use tokio::time::Instant;
use tonic::{Code, Status};
use tower::Layer;
use tower_keel::grpc::ServiceConfig;
use tower_keel_sim::Step;

use crate::{echo::*, timing::unavailable};

fn config(policy: Value, tokens: u32) -> ServiceConfig {
    let methods = json!([{ "name": [{ "service": "test.Echo" }], "timeout": "30s", "hedgingPolicy": policy }]);
    let throttling = json!({ "maxTokens": tokens, "tokenRatio": 0.001 });
    json!({ "methodConfig": methods, "retryThrottling": throttling }).to_string().parse().unwrap()
}

fn policy() -> Value {
    json!({ "maxAttempts": 4, "hedgingDelay": "2s", "nonFatalStatusCodes": ["UNAVAILABLE"] })
}

/// The call's code, the second at which each attempt came, and the one at which the call ended.
async fn call(
    config: &ServiceConfig,
    path: &str,
    steps: Vec<Step<(), Status>>,
) -> (Code, Vec<u64>, u64) {
    let (start, arrivals) = (Instant::now(), Notes::default());
    let notes = arrivals.clone();
    let server = Echo::new(move |_| {
        steps[notes.add(start.elapsed().as_secs()).min(steps.len()) - 1].clone()
    });
    let backend = server.backend();
    // As a channel does, it reads the request whatever the answer.
    let reading = tower::service_fn(move |request: http::Request<tonic::body::Body>| {
        let backend = backend.clone();
        async move {
            let (head, body) = request.into_parts();
            let body = http_body_util::BodyExt::collect(body).await.unwrap();
            send(&backend, http::Request::from_parts(head, tonic::body::Body::new(body))).await
        }
    });
    let code = code_of(&config.to_layers().unwrap().layer(reading), path).await;
    let numbers: Vec<_> =
        (0..arrivals.count()).map(|before| (before > 0).then(|| before.to_string())).collect();
    assert_eq!(server.header("grpc-previous-rpc-attempts"), numbers);
    (code, arrivals.all(), start.elapsed().as_secs())
}

#[tokio::test(start_paused = true)]
async fn copies_go_by_a6s_rules() {
    let (hang, ok) = (Step::hang, |seconds| Step::ok(()).after(secs(seconds)));
    let fatal = || Step::err(Status::internal(""));
    for (steps, expected) in [
        (vec![ok(1)], (Code::Ok, vec![0], 1)),
        (vec![hang(), hang(), ok(1)], (Code::Ok, vec![0, 2, 4], 5)),
        (vec![hang()], (Code::DeadlineExceeded, vec![0, 2, 4, 6], 30)),
        (vec![hang(), fatal()], (Code::Internal, vec![0, 2], 2)),
        (vec![unavailable().after(secs(1)), hang(), ok(0)], (Code::Ok, vec![0, 1, 3], 3)),
        (vec![unavailable()], (Code::Unavailable, vec![0; 4], 0)),
        (vec![pushback(Code::Unavailable, &["7000"]), ok(0)], (Code::Ok, vec![0, 7], 7)),
        (vec![pushback(Code::Unavailable, &["70000"])], (Code::Unavailable, vec![0], 0)),
        (vec![ok(9), pushback(Code::Unavailable, &["-1"])], (Code::Ok, vec![0, 2], 9)),
        (vec![ok(9), pushback(Code::Internal, &["-1"])], (Code::Internal, vec![0, 2], 2)),
    ] {
        assert_eq!(call(&config(policy(), 1000), UNARY, steps).await, expected);
    }
    assert_eq!(
        call(&config(json!({ "maxAttempts": 9 }), 1000), UNARY, vec![hang()]).await.1,
        [0; 5]
    );
    assert_eq!(call(&config(policy(), 1000), "/other.Echo/Unary", vec![ok(9)]).await.1, [0]);
}

#[tokio::test(start_paused = true)]
async fn each_non_fatal_failure_takes_one_token_and_copies_go_only_above_half() {
    let config = config(policy(), 13);
    // From 13 tokens to 9, and then to 6, which is no more than half.
    for attempts in [4, 3] {
        assert_eq!(call(&config, UNARY, vec![unavailable()]).await.1.len(), attempts);
    }
    assert_eq!(
        call(&config, UNARY, vec![Step::ok(()).after(secs(9))]).await,
        (Code::Ok, vec![0], 9)
    );
}

#[test]
fn a_faulty_policy_still_loads_but_can_not_be_used_and_a_layer_that_ignores_one_says_so() {
    for (policy, field) in [
        (json!({ "maxAttempts": 1 }), "maxAttempts"),
        (json!({ "maxAttempts": 2, "hedgingDelay": "5ms" }), "hedgingDelay"),
        (json!({ "maxAttempts": 2, "nonFatalStatusCodes": ["NOPE"] }), "nonFatalStatusCodes[0]"),
    ] {
        let error = config(policy, 10).to_layers().unwrap_err();
        assert_eq!(error.field(), format!("methodConfig[0].hedgingPolicy.{field}"));
    }
}

#[tokio::test]
async fn copies_that_go_at_once_all_arrive_whole_over_a_socket() {
    let server = Echo::new(|_| Step::ok(()).after(ms(20)));
    let channel = config(json!({ "maxAttempts": 5 }), 1000)
        .to_layers()
        .unwrap()
        .layer(server.channel().await);
    for _ in 0..20 {
        assert_eq!(echo(&channel, Kind::Unary, "hi").await.unwrap(), "hi");
    }
    assert!(server.attempts.count() > 2 * 20);
}

#[tokio::test(start_paused = true)]
async fn a_copy_that_is_due_goes_as_soon_as_another_task_has_sent_the_whole_request() {
    let (start, arrivals) = (Instant::now(), Notes::default());
    let backend = tower::service_fn(|request: http::Request<tonic::body::Body>| {
        arrivals.add(start.elapsed());
        tokio::spawn(async {
            // Not a round time, at which the layer would look again unasked.
            tokio::time::sleep(ms(3001)).await;
            http_body_util::BodyExt::collect(request.into_body()).await.map(drop)
        });
        std::future::pending::<Result<http::Response<tonic::body::Body>, Status>>()
    });
    let config = config(json!({ "maxAttempts": 2, "hedgingDelay": "2s" }), 1000);
    let message = tonic::body::Body::new(String::from("hi"));
    let request = http::Request::post(UNARY).body(message).unwrap();
    let _ = send(&config.to_layers().unwrap().layer(backend), request).await;
    assert_eq!(arrivals.all(), [ms(0), ms(3001)]);
}
