use std::thread;

use support::*;
use tokio::time::advance;
use tower::{Layer, ServiceBuilder, ServiceExt};
use tower_keel::{
    Retrier, RetryBudget, RetryBudgetLayer, RetryLayer, RetryPolicy, RetryStats, Verdict,
};
use tower_keel_sim::Scripted;

/// The retries that `calls` calls get, of up to `attempts` attempts, when each follows `script`.
async fn retries(budget: &RetryBudget, calls: usize, attempts: u32, script: &[Play]) -> usize {
    let mut retries = 0;
    for _ in 0..calls {
        let backend = Scripted::new(script.to_vec());
        let service = ServiceBuilder::new()
            .layer(RetryBudgetLayer::new(budget.clone()))
            .layer(
                RetryLayer::new(as_told()).policy(quick().max_attempts(attempts).build().unwrap()),
            )
            .service(backend.clone());
        let _ = service.oneshot(()).await;
        retries += backend.attempts() - 1;
    }
    retries
}

#[tokio::test(start_paused = true)]
async fn the_default_is_a_tenth_plus_ten() {
    assert_eq!(retries(&RetryBudget::default(), 1000, 4, &[FAIL]).await, 110);
}

#[tokio::test(start_paused = true)]
async fn the_ratio_is_exact() {
    for (ratio, expected) in [(0.0, 0), (0.29, 87), (1.0 / 3.0, 100), (0.6, 180), (2.5, 750)] {
        let budget = RetryBudget::ratio(ratio).reserve(0).build().unwrap();
        assert_eq!(retries(&budget, 300, 4, &[FAIL]).await, expected, "{ratio}");
    }
}

#[tokio::test(start_paused = true)]
async fn spent_retries_age_out_with_the_window() {
    let budget = RetryBudget::ratio(0.0).reserve(3).window(secs(20)).build().unwrap();
    assert_eq!(retries(&budget, 2, 4, &[FAIL]).await, 3);
    advance(secs(19)).await;
    assert_eq!(budget.balance(), 0);
    advance(secs(1)).await;
    assert_eq!(retries(&budget, 2, 4, &[FAIL]).await, 3);
}

#[tokio::test(start_paused = true)]
async fn old_traffic_funds_nothing() {
    let budget = RetryBudget::ratio(0.5).reserve(0).build().unwrap();
    retries(&budget, 100, 4, &[OK]).await;
    assert_eq!(budget.balance(), 50);
    advance(secs(10)).await;
    assert_eq!(retries(&budget, 4, 4, &[FAIL]).await, 2);
}

#[tokio::test(start_paused = true)]
async fn it_is_not_enforced_below_the_minimum_of_calls() {
    let budget = RetryBudget::ratio(0.1).reserve(0).min_calls(5).build().unwrap();
    assert_eq!(retries(&budget, 4, 4, &[FAIL]).await, 12);
    assert_eq!(retries(&budget, 1, 4, &[FAIL]).await, 0);
}

#[tokio::test(start_paused = true)]
async fn only_a_throttled_attempt_that_waits_out_its_hint_is_free() {
    let empty = RetryBudget::ratio(0.0).reserve(0).build().unwrap();
    let paced = fail(Verdict::throttled().with_hint(secs(1)));
    assert_eq!(retries(&empty, 1, 4, &[paced]).await, 3);
    assert_eq!(retries(&empty, 1, 4, &[fail(Verdict::throttled())]).await, 0);
    assert_eq!(retries(&empty, 1, 4, &[fail(Verdict::transient().with_hint(secs(1)))]).await, 0);

    let bucket = RetryBudget::token_bucket(1.0).build().unwrap();
    assert_eq!(retries(&bucket, 1, 4, &[paced]).await, 1);
}

#[test]
fn a_race_never_overdraws() {
    let ratio = RetryBudget::ratio(0.25).reserve(0).window(secs(3600)).build().unwrap();
    for budget in [ratio, RetryBudget::token_bucket(4000.0).build().unwrap()] {
        let stats = RetryStats::new();
        let policy =
            RetryPolicy::builder().fixed_delay(secs(0)).max_attempts(u32::MAX).stats(stats.clone());
        let retrier =
            Retrier::new(as_told()).policy(policy.build().unwrap()).budget(budget.clone());
        let calls = || {
            (0..2000).for_each(|_| {
                _ = retrier.run_blocking(|| Err::<(), _>(Failure(Verdict::transient())))
            })
        };
        thread::scope(|threads| (0..8).for_each(|_| _ = threads.spawn(calls)));
        assert_eq!((stats.calls(), stats.retries()), (16_000, 4000));
    }
}

#[tokio::test(start_paused = true)]
async fn grpc_throttling_charges_failures_and_stops_at_half() {
    let budget = RetryBudget::grpc_throttling(10.0, 0.1).build().unwrap();
    assert_eq!(budget.balance(), 4);
    // 9, 8, 7 and 6 tokens allow a retry; 5 do not.
    assert_eq!(retries(&budget, 1, 99, &[FAIL]).await, 4);
    retries(&budget, 5, 99, &[fail(Verdict::permanent())]).await;
    retries(&budget, 10, 99, &[OK]).await;
    assert_eq!(budget.balance(), 0);
    retries(&budget, 1, 99, &[OK]).await;
    assert_eq!(retries(&budget, 1, 99, &[FAIL]).await, 1);
}

#[tokio::test(start_paused = true)]
async fn the_aws_quota_charges_retries_and_refunds_those_that_succeed() {
    let budget = RetryBudget::aws_quota().build().unwrap();
    assert_eq!(retries(&budget, 200, 2, &[FAIL, OK]).await, 200);
    assert_eq!(budget.balance(), 100);
    assert_eq!(retries(&budget, 200, 2, &[FAIL]).await, 100);
    retries(&budget, 9, 2, &[OK]).await;
    assert_eq!(budget.balance(), 1);
}

#[tokio::test(start_paused = true)]
async fn keys_have_their_own_balance_and_a_debt_outlives_a_flood_of_them() {
    let budget = RetryBudget::ratio(0.0).reserve(2).max_keys(4).build().unwrap();
    let service = ServiceBuilder::new()
        .layer(RetryBudgetLayer::new(budget.clone()).per_key(|(key, _): &(u32, Play)| *key))
        .layer(RetryLayer::new(as_told()).policy(quick().build().unwrap()))
        .service_fn(|(_, play): (u32, Play)| play.into_future());

    send(&service, (0, FAIL)).await.unwrap_err();
    for key in 1..100 {
        send(&service, (key, OK)).await.unwrap();
    }
    assert_eq!((budget.for_key(0).balance(), budget.for_key(1).balance()), (0, 2));
}

#[test]
fn a_buckets_amounts_count_to_three_decimals() {
    let balance = |capacity, cost| {
        RetryBudget::token_bucket(capacity).retry_cost(cost).build().unwrap().balance()
    };
    assert_eq!([balance(0.0039, 0.0019), balance(1.001, 0.001)], [3, 1001]);
}

#[tokio::test(start_paused = true)]
async fn a_reset_fills_a_bucket() {
    let budget = RetryBudget::token_bucket(10.0).retry_cost(1.0).build().unwrap();
    let service = (RetryBudgetLayer::new(budget.clone()), server::retry(as_told())).layer(puppet());
    send(&service, FAIL).await.unwrap_err();
    assert_eq!(budget.balance(), 7);
    budget.reset();
    assert_eq!(budget.balance(), 10);
}
