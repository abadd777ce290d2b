//! Exact delays and deadlines. These need paused time, so the server is called with no socket.

use std::time::Duration;

use support::*;
use tokio::time::Instant;
use tonic::{Code, Request, Status};
use tonic_types::{ErrorDetails, StatusExt};
use tower::Layer;
use tower_keel::{RetryLayer, RetryPolicy, grpc::Grpc};
use tower_keel_sim::Step;

use crate::echo::*;

/// The delays of one call through `layer`, and its code.
pub async fn delays(
    layer: &RetryLayer<Grpc>,
    script: Vec<Step<(), Status>>,
) -> (Vec<Duration>, Code) {
    let arrivals = Notes::default();
    let notes = arrivals.clone();
    let server =
        Echo::new(move |_| script[notes.add(Instant::now()).min(script.len()) - 1].clone());
    let code = code_of(&layer.layer(server.backend()), UNARY).await;
    (arrivals.all().windows(2).map(|pair| pair[1] - pair[0]).collect(), code)
}

pub fn unavailable() -> Step<(), Status> {
    pushback(Code::Unavailable, &[])
}

pub fn within_a_fifth(delay: Duration, of: Duration) -> bool {
    (of.mul_f64(0.8)..=of.mul_f64(1.2) + ms(1)).contains(&delay)
}

fn seeded() -> RetryLayer<Grpc> {
    RetryLayer::new(repeating())
        .policy(RetryPolicy::builder().seed(1).max_attempts(5).build().unwrap())
}

#[tokio::test(start_paused = true)]
async fn a_pushback_is_exact_and_starts_the_backoff_over() {
    let layer = seeded();
    for _ in 0..20 {
        let script =
            vec![unavailable(), unavailable(), pushback(Code::Unavailable, &["70"]), unavailable()];
        let (delays, _) = delays(&layer, script).await;
        assert!(
            within_a_fifth(delays[0], ms(500)) && within_a_fifth(delays[1], secs(1)),
            "{delays:?}"
        );
        assert!(delays[2] == ms(70) && within_a_fifth(delays[3], ms(500)), "{delays:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_pushback_overrides_neither_the_attempts_nor_the_codes() {
    assert_eq!(delays(&seeded(), vec![pushback(Code::Unavailable, &["0"])]).await.0, [ms(0); 4]);
    assert_eq!(delays(&seeded(), vec![pushback(Code::Internal, &["5"])]).await.0, []);
}

#[tokio::test(start_paused = true)]
async fn with_no_service_config_a_pushback_past_the_longest_hint_ends_the_call() {
    assert_eq!(delays(&seeded(), vec![pushback(Code::Unavailable, &["3600000"])]).await.0, []);
}

#[tokio::test(start_paused = true)]
async fn a_negative_unparsable_or_repeated_pushback_means_stop() {
    for values in [&["-1"][..], &["soon"], &["1.5"], &[""], &["5", "5"]] {
        assert_eq!(
            delays(&seeded(), vec![pushback(Code::Unavailable, values)]).await,
            (vec![], Code::Unavailable)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn retry_info_is_a_least_wait() {
    let info = |wait| {
        Step::err(Status::with_error_details(
            Code::Unavailable,
            "",
            ErrorDetails::with_retry_info(Some(wait)),
        ))
    };
    let (delays, _) = delays(&seeded(), vec![info(secs(10)), info(ms(1)), Step::ok(())]).await;
    assert!(
        (secs(10)..=secs(12)).contains(&delays[0]) && within_a_fifth(delays[1], secs(1)),
        "{delays:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn one_deadline_covers_all_attempts_and_each_carries_what_is_left() {
    let (start, server) = (Instant::now(), Echo::new(|_| unavailable().after(secs(3))));
    let layer = RetryLayer::new(repeating()).policy(quick().fixed_delay(secs(1)).build().unwrap());
    let mut request = Request::new(String::new());
    request.set_timeout(secs(10));

    let status = unary(&layer.layer(server.backend()), UNARY, request).await.unwrap_err();

    assert_eq!((status.code(), start.elapsed()), (Code::DeadlineExceeded, secs(10)));
    assert_eq!(
        server.header("grpc-timeout"),
        ["10000000u", "6000000u", "2000000u"].map(|left| Some(left.into()))
    );
}

#[tokio::test(start_paused = true)]
async fn a_retry_that_is_due_after_the_deadline_is_not_slept_for() {
    let (start, mut request) = (Instant::now(), Request::new(String::new()));
    request.set_timeout(ms(300));
    let status = unary(&seeded().layer(Echo::new(|_| unavailable()).backend()), UNARY, request)
        .await
        .unwrap_err();
    assert_eq!((status.code(), start.elapsed()), (Code::Unavailable, ms(0)));
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_came_in_time_survives_a_late_poll() {
    let (channel, mut request) = (
        seeded().layer(Echo::new(|_| Step::ok(()).after(ms(5))).backend()),
        Request::new("hi".into()),
    );
    request.set_timeout(ms(100));
    let mut call = Box::pin(unary(&channel, UNARY, request));
    assert!(futures_util::FutureExt::now_or_never(&mut call).is_none());
    tokio::time::sleep(secs(1)).await;
    assert_eq!(call.await.unwrap(), "hi");
}

#[tokio::test(start_paused = true)]
async fn the_deadline_ends_a_response_that_stalls() {
    let (start, mut request) = (Instant::now(), Request::new(String::new()));
    request.set_timeout(secs(1));
    let channel = seeded().layer(Echo::failing(Code::Ok, 0).backend());
    let status = server::soon(unary(&channel, "/test.Echo/Stalls", request)).await.unwrap_err();
    assert_eq!((status.code(), start.elapsed()), (Code::DeadlineExceeded, secs(1)));
}

#[tokio::test(start_paused = true)]
async fn a_vast_retry_info_ends_the_call_and_a_negative_one_is_no_hint() {
    use prost::Message;
    let config: tower_keel::grpc::ServiceConfig =
        crate::service_config::with("/retryThrottling", serde_json::Value::Null).unwrap();
    for (seconds, retries) in [(i64::MAX, 0), (i64::MIN, 4)] {
        let mut info = tonic_types::pb::RetryInfo::default();
        info.retry_delay.get_or_insert_default().seconds = seconds;
        let mut details =
            tonic_types::pb::Status { details: vec![Default::default()], ..Default::default() };
        details.details[0].type_url = "type.googleapis.com/google.rpc.RetryInfo".into();
        details.details[0].value = info.encode_to_vec();
        let status = Status::with_details(Code::Unavailable, "", details.encode_to_vec().into());
        assert_eq!(
            delays(&config.to_layers().unwrap().0, vec![Step::err(status)]).await.0.len(),
            retries
        );
    }
}
