use std::time::Duration;

use support::*;
use tokio::time::Instant;
use tower::{Layer, ServiceBuilder, ServiceExt};
use tower_keel::{
    CircuitBreaker, CircuitBreakerLayer, CircuitState, HedgeLayer, RetryBudget, RetryBudgetLayer,
    RetryLayer, Verdict,
};
use tower_keel_sim::Scripted;

fn hedge() -> HedgeLayer<AsTold> {
    HedgeLayer::new(as_told(), secs(2))
}

/// Whether the call succeeds, after how long, and with how many attempts.
async fn race(script: impl IntoIterator<Item = Play>) -> (bool, Duration, usize) {
    let (start, backend) = (Instant::now(), Scripted::new(script));
    (hedge().layer(backend.clone()).oneshot(()).await.is_ok(), start.elapsed(), backend.attempts())
}

#[tokio::test(start_paused = true)]
async fn an_answer_within_the_delay_is_not_hedged_good_or_not() {
    assert_eq!(race([OK.after(secs(1))]).await, (true, secs(1), 1));
    assert_eq!(race([FAIL.after(secs(1))]).await, (false, secs(1), 1));
}

#[tokio::test(start_paused = true)]
async fn the_first_good_answer_wins() {
    assert_eq!(race([HANG, OK.after(secs(1))]).await, (true, secs(3), 2));
    assert_eq!(race([OK.after(secs(3)), HANG]).await, (true, secs(3), 2));
    assert_eq!(race([HANG, fail(Verdict::permanent())]).await, (false, secs(2), 2));
}

#[tokio::test(start_paused = true)]
async fn a_failure_waits_for_the_other_attempt() {
    assert_eq!(race([OK.after(secs(9)), FAIL]).await, (true, secs(9), 2));
    assert_eq!(race([FAIL.after(secs(3)), OK.after(secs(7))]).await, (true, secs(9), 2));
    assert_eq!(race([FAIL.after(secs(9)), FAIL]).await, (false, secs(9), 2));
}

#[tokio::test(start_paused = true)]
async fn a_loser_is_not_held_against_the_backend() {
    for script in [[HANG, OK.after(secs(5))], [OK.after(secs(9)), HANG]] {
        let breaker = CircuitBreaker::classic(1, secs(9), 1).unwrap();
        let guard = CircuitBreakerLayer::new(as_told()).breaker(breaker.clone());
        (hedge(), guard).layer(Scripted::new(script)).oneshot(()).await.unwrap();
        assert_eq!(breaker.state(), CircuitState::Closed);
    }
}

#[tokio::test(start_paused = true)]
async fn a_rejected_copy_is_refunded_and_the_real_failure_is_returned() {
    let (budget, guard) =
        (RetryBudget::ratio(0.0).build().unwrap(), CircuitBreakerLayer::new(as_told()));
    let handle = guard.handle();
    let call = tokio::spawn(
        (RetryBudgetLayer::new(budget.clone()), hedge(), guard)
            .layer(puppet())
            .oneshot(FAIL.after(secs(5))),
    );
    tokio::time::sleep(secs(1)).await;
    handle.force_open();
    assert!(call.await.unwrap().unwrap_err().is::<Failure>());
    assert_eq!(budget.balance(), 10);
}

#[tokio::test(start_paused = true)]
async fn hedges_and_retries_share_one_budget_and_deposit_nothing() {
    let one_and_two = || RetryBudgetLayer::new(RetryBudget::ratio(1.0).reserve(2).build().unwrap());
    let (outside, inside) =
        (Scripted::new([FAIL.after(ms(2100))]), Scripted::new([FAIL.after(ms(2100))]));
    let retry = RetryLayer::new(as_told()).policy(quick().build().unwrap());
    (one_and_two(), retry, hedge()).layer(outside.clone()).oneshot(()).await.unwrap_err();
    assert_eq!(outside.attempts(), 4);

    let empty = RetryBudgetLayer::new(RetryBudget::ratio(0.5).reserve(0).build().unwrap());
    let service = (hedge(), empty).layer(inside.clone());
    for attempts in [1, 3, 4] {
        send(&service, ()).await.unwrap_err();
        assert_eq!(inside.attempts(), attempts);
    }
}

#[tokio::test(start_paused = true)]
async fn the_copy_waits_for_capacity_without_holding_up_the_first() {
    let backend = Scripted::new([OK.after(secs(5))]);
    let service =
        ServiceBuilder::new().layer(hedge()).concurrency_limit(1).service(backend.clone());
    tokio::spawn(async move { service.oneshot(()).await }).await.unwrap().unwrap();
    assert_eq!(backend.attempts(), 1);
}

#[tokio::test(start_paused = true)]
async fn of_two_failures_the_one_that_holds_a_retry_back_is_returned() {
    for telling in [
        Verdict::transient().with_retryable(tower_keel::Retryable::Declined),
        Verdict::throttled().with_hint(secs(9)),
    ] {
        let backend = Scripted::new([fail(telling).after(secs(3)), FAIL.after(secs(3))]);
        assert_eq!(hedge().layer(backend).oneshot(()).await, Err(Failure(telling)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_copys_409_does_not_beat_the_keyed_request_that_is_still_running() {
    let answer = |status| {
        tower_keel_sim::Step::ok(http::Response::builder().status(status).body(()).unwrap())
    };
    let backend = Scripted::<_, Failure>::from_fn(move |n| {
        if n == 1 { answer(201).after(secs(5)) } else { answer(409) }
    });
    let request = http::Request::post("/").header("idempotency-key", "k").body(()).unwrap();
    let response = HedgeLayer::new(tower_keel::http::Http::client().repeat_any_method(), secs(1))
        .layer(backend.clone())
        .oneshot(request)
        .await;
    assert_eq!((response.unwrap().status().as_u16(), backend.attempts()), (201, 2));
}

#[tokio::test(start_paused = true)]
async fn more_copies_go_one_for_each_delay_until_one_is_asked_to_wait() {
    let slow_down = fail(tower_keel::Verdict::throttled().with_hint(secs(5)));
    let declined = fail(Verdict::transient().with_retryable(tower_keel::Retryable::Declined));
    for (second, copies) in [(HANG, 3), (FAIL, 3), (slow_down, 1), (declined, 1)] {
        let backend = Scripted::new([OK.after(secs(10)), second, HANG]);
        let layer = HedgeLayer::new(as_told(), secs(1)).max_attempts(4).unwrap();
        send(&layer.layer(backend.clone()), ()).await.unwrap();
        assert_eq!(backend.gaps(), vec![secs(1); copies]);
    }
    assert!([1, 11].iter().all(|&count| HedgeLayer::new((), secs(1)).max_attempts(count).is_err()));
}
