//! The default recovery, and the calls that it has no place for yet.

use futures_util::future::join_all;
use http::{Method, Request, Response};
use support::*;
use tokio::time::{advance, sleep};
use tower::{BoxError, Layer, service_fn};
use tower_keel::{
    CircuitBreaker, CircuitBreakerBuilder, CircuitBreakerLayer, CircuitState::*, Rejected, Retrier,
    RetryBudget, RetryBudgetLayer, RetryLayer, RetryPolicyBuilder, StopReason, grpc::Grpc,
    http::Http,
};

/// Opened by attempts that end as `failure` does.
async fn half_open(builder: CircuitBreakerBuilder, failure: Play) -> Rig {
    let rig = Rig::new(builder.open_for(secs(5)));
    while rig.play([failure]).await == Closed {
        sleep(ms(10)).await;
        if rig.breaker.state() == Open {
            break;
        }
    }
    advance(secs(5)).await;
    assert_eq!(rig.breaker.state(), HalfOpen);
    rig
}

async fn recovering() -> Rig {
    half_open(CircuitBreaker::builder(), FAIL).await
}

/// Begins calls until one is rejected or 100 are out, and counts those that are out.
async fn fill(rig: &Rig, play: Play) -> usize {
    for out in 0..100 {
        if rig.start(play).await.is_finished() {
            return out;
        }
    }
    100
}

fn once_a_second() -> RetryPolicyBuilder {
    quick().fixed_delay(secs(1))
}

#[tokio::test(start_paused = true)]
async fn probes_that_outlive_the_failures_bring_more_calls_in_and_close_it() {
    let rig = recovering().await;
    assert_eq!(fill(&rig, HANG).await, 3);
    advance(ms(999)).await;
    assert_eq!(fill(&rig, HANG).await, 0);
    advance(ms(1)).await;
    assert_eq!((fill(&rig, HANG).await, rig.breaker.state()), (12, HalfOpen));
    advance(secs(1)).await;
    assert_eq!(rig.breaker.state(), Closed);
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_is_as_slow_as_the_failures_were_is_no_sign_of_life() {
    let rig =
        half_open(CircuitBreaker::builder().probe_timeout(secs(10)), FAIL.after(secs(2))).await;
    assert_eq!(fill(&rig, FAIL.after(secs(2))).await, 3);
    sleep(ms(1999)).await;
    assert_eq!(fill(&rig, HANG).await, 0);
    sleep(ms(2)).await;
    assert_eq!(rig.breaker.state(), Open);
}

#[tokio::test(start_paused = true)]
async fn one_failure_among_slow_probes_does_not_reopen_it() {
    let rig = recovering().await;
    rig.start(OK.after(secs(60))).await;
    assert_eq!(rig.play([FAIL]).await, HalfOpen);
    advance(secs(1)).await;
    assert_eq!(rig.play([OK, FAIL, OK, OK, OK]).await, Closed);
}

#[tokio::test(start_paused = true)]
async fn after_a_hang_probes_count_that_succeed_once_it_has_opened_again() {
    let default = CircuitBreaker::builder().consecutive_failures(1);
    for (builder, late, state) in [
        (default.clone(), OK, Closed),
        (default.clone(), FAIL, HalfOpen),
        (default.probes(3), OK, HalfOpen),
    ] {
        let rig = half_open(builder, FAIL.after(secs(100))).await;
        // The first was sent into the hang. The others reach a backend that may be well again.
        rig.start(FAIL.after(secs(50))).await;
        for _ in 0..3 {
            advance(secs(11)).await;
            assert!(!rig.start(late.after(secs(60))).await.is_finished());
        }
        sleep(secs(18)).await;
        assert_eq!(rig.breaker.state(), Open);
        sleep(secs(43)).await;
        assert_eq!(rig.breaker.state(), state);
    }
}

#[tokio::test(start_paused = true)]
async fn successes_from_before_the_outage_do_not_close_it() {
    let rig = Rig::new(CircuitBreaker::builder().consecutive_failures(1).open_for(secs(5)));
    for _ in 0..10 {
        rig.start(OK.after(secs(6))).await;
    }
    assert_eq!(rig.play([FAIL]).await, Open);
    sleep(secs(7)).await;
    assert_eq!(rig.breaker.state(), HalfOpen);
}

#[tokio::test(start_paused = true)]
async fn a_dead_backend_gets_one_round_of_probes() {
    assert_eq!(recovering().await.play([FAIL]).await, Open);
}

#[tokio::test(start_paused = true)]
async fn a_number_of_probes_that_was_asked_for_stays_that_number() {
    let rig = half_open(CircuitBreaker::builder().probes(3), FAIL).await;
    assert_eq!(fill(&rig, HANG).await, 3);
    advance(secs(9)).await;
    assert_eq!((fill(&rig, HANG).await, rig.breaker.state()), (0, HalfOpen));
}

#[tokio::test(start_paused = true)]
async fn a_call_that_finds_no_place_is_retried_and_costs_no_budget() {
    for (builder, successes) in
        [(CircuitBreaker::builder(), 100), (CircuitBreaker::builder().probes(3), 3)]
    {
        let rig = half_open(builder, FAIL).await;
        let empty = RetryBudget::ratio(0.0).reserve(0).build().unwrap();
        let retry = RetryLayer::new(as_told()).policy(once_a_second().build().unwrap());
        let client = (RetryBudgetLayer::new(empty), retry).layer(rig.service.clone());
        let results = join_all((0..100).map(|_| send(&client, OK.after(ms(10))))).await;
        assert_eq!(results.iter().flatten().count(), successes);
    }
}

#[tokio::test(start_paused = true)]
async fn so_is_a_post_a_grpc_call_and_a_closure() {
    let post =
        || Request::builder().method(Method::POST).uri("/a.B/C").body(String::new()).unwrap();
    let ok = || Response::builder().header("grpc-status", "0").body(String::new()).unwrap();
    let backend = service_fn(async |_: Request<String>| Ok::<_, BoxError>(ok()));
    let policy = once_a_second().build().unwrap();
    let full = async || {
        let rig = recovering().await;
        fill(&rig, OK.after(ms(10))).await;
        rig.breaker
    };

    let breaker = CircuitBreakerLayer::new(Http::client()).breaker(full().await);
    let http = (RetryLayer::new(Http::client()).policy(policy.clone()), breaker).layer(backend);
    send(&http, post()).await.unwrap();

    let breaker = CircuitBreakerLayer::new(Grpc::client()).breaker(full().await);
    let grpc = (RetryLayer::new(Grpc::client()).policy(policy.clone()), breaker)
        .layer(service_fn(async |_| Ok::<_, BoxError>(ok().map(tonic::body::Body::new))));
    send(&grpc, post().map(tonic::body::Body::new)).await.unwrap();

    let retrier = Retrier::new(as_told()).policy(policy).breaker(full().await);
    retrier.run(|| OK.into_future()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_call_that_never_finds_a_place_ends_with_the_rejection() {
    let rig = recovering().await;
    fill(&rig, HANG).await;
    let (policy, reasons) = with_reasons(quick());
    let client = RetryLayer::new(as_told()).policy(policy).layer(rig.service.clone());
    assert!(send(&client, OK).await.unwrap_err().is::<Rejected>());
    assert_eq!(reasons.all(), [StopReason::CircuitOpen]);
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_hangs_keeps_the_next_out_for_only_a_second() {
    let rig = half_open(CircuitBreaker::builder(), FAIL.after(secs(20))).await;
    assert_eq!(fill(&rig, HANG).await, 3);
    sleep(secs(1)).await;
    assert_eq!(fill(&rig, HANG).await, 3);
}

#[tokio::test(start_paused = true)]
async fn one_failed_probe_reopens_it_only_if_there_was_no_sign_of_life_before() {
    for (second, state) in [(FAIL, Open), (OK, HalfOpen)] {
        let rig = Rig::new(CircuitBreaker::builder().open_for(secs(5)));
        rig.play([FAIL, second].into_iter().chain([FAIL; 100])).await;
        advance(secs(1)).await;
        assert!(rig.rejection().await.is_some());
        advance(secs(5)).await;
        assert_eq!(rig.play([FAIL]).await, state);
    }
}

#[tokio::test(start_paused = true)]
async fn a_backend_that_came_back_unwell_takes_more_failures_to_open_it_again() {
    for (failed_probes, state) in [(1, Open), (6, Closed)] {
        let rig = recovering().await;
        let probes = [OK].into_iter().chain(vec![FAIL; failed_probes]).chain([OK; 3]);
        assert_eq!(rig.play(probes).await, Closed);
        rig.play([FAIL; 30]).await;
        advance(secs(1)).await;
        assert_eq!(rig.breaker.state(), state);
    }
}

#[tokio::test(start_paused = true)]
async fn a_sign_of_life_in_one_round_of_probes_counts_in_the_next() {
    // With one sign of life, it takes 19 failures to make 95%.
    for (first_round, state) in [(vec![FAIL], Open), ([&[OK][..], &[FAIL; 19]].concat(), HalfOpen)]
    {
        let rig = recovering().await;
        assert_eq!(rig.play(first_round).await, Open);
        advance(secs(5)).await;
        assert_eq!(rig.play([FAIL]).await, state);
    }
}
