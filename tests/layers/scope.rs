//! How the layers of one call find each other.

use std::time::Duration;

use support::*;
use tokio::time::{Instant, sleep, timeout};
use tower::{BoxError, Service, ServiceBuilder, ServiceExt, util::BoxCloneService};
use tower_keel::{
    CircuitBreaker, CircuitBreakerLayer, Rejected, RetryBudget, RetryBudgetLayer, RetryLayer,
    StopReason,
};
use tower_keel_sim::Scripted;

fn reserve(retries: u32) -> RetryBudget {
    RetryBudget::ratio(0.0).reserve(retries).build().unwrap()
}

fn funds(budget: &RetryBudget) -> RetryBudgetLayer {
    RetryBudgetLayer::new(budget.clone())
}

fn retry(attempts: u32) -> RetryLayer<AsTold> {
    RetryLayer::new(as_told()).policy(quick().max_attempts(attempts).build().unwrap())
}

fn trips_at_once(open_for: Duration) -> CircuitBreakerLayer<AsTold> {
    CircuitBreakerLayer::new(as_told()).breaker(CircuitBreaker::classic(1, open_for, 1).unwrap())
}

/// The attempts that one call through `stack` makes at a dead backend.
async fn attempts<L>(stack: ServiceBuilder<L>) -> usize
where
    L: tower::Layer<Scripted<(), Failure>, Service: Service<()>>,
{
    let backend = Scripted::new([FAIL]);
    assert!(stack.service(backend.clone()).oneshot(()).await.is_err());
    backend.attempts()
}

fn stack() -> ServiceBuilder<tower::layer::util::Identity> {
    ServiceBuilder::new()
}

#[tokio::test(start_paused = true)]
async fn a_budget_works_outside_or_inside_the_retry() {
    assert_eq!(attempts(stack().layer(funds(&reserve(2))).layer(retry(9))).await, 3);
    assert_eq!(attempts(stack().layer(retry(9)).layer(funds(&reserve(2)))).await, 3);
}

#[tokio::test(start_paused = true)]
async fn a_budget_works_through_boxing_and_buffer() {
    let boxed = BoxCloneService::layer;
    assert_eq!(attempts(stack().layer(funds(&reserve(2))).layer(boxed()).layer(retry(9))).await, 3);
    assert_eq!(
        attempts(stack().layer(retry(9)).layer(BoxCloneService::layer()).layer(funds(&reserve(2))))
            .await,
        3
    );
    assert_eq!(attempts(stack().layer(funds(&reserve(2))).buffer(1).layer(retry(9))).await, 3);
    assert_eq!(attempts(stack().layer(retry(9)).buffer(1).layer(funds(&reserve(2)))).await, 3);
}

#[tokio::test(start_paused = true)]
async fn an_inside_budget_counts_when_a_timeout_cuts_it_short() {
    let backend = Scripted::new([HANG]);
    let service =
        stack().layer(retry(9)).timeout(secs(1)).layer(funds(&reserve(2))).service(backend.clone());
    service.oneshot(()).await.unwrap_err();
    assert_eq!(backend.attempts(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_retry_with_no_budget_inherits_the_outer_retrys() {
    assert_eq!(
        attempts(stack().layer(funds(&reserve(5))).layer(retry(3)).layer(retry(3)).layer(retry(3)))
            .await,
        6
    );
}

#[tokio::test(start_paused = true)]
async fn a_retry_with_its_own_budget_leaves_the_outer_ones_alone() {
    let (outer, inner) = (reserve(10), reserve(10));
    let nested = stack().layer(funds(&outer)).layer(retry(2)).layer(funds(&inner)).layer(retry(3));
    assert_eq!(attempts(nested).await, 6);
    assert_eq!((outer.balance(), inner.balance()), (9, 6));

    let (outer, inner) = (reserve(10), reserve(10));
    let nested = stack().layer(funds(&outer)).layer(retry(2)).layer(retry(3)).layer(funds(&inner));
    assert_eq!(attempts(nested).await, 6);
    assert_eq!((outer.balance(), inner.balance()), (9, 6));
}

#[tokio::test(start_paused = true)]
async fn a_budget_claimed_late_from_behind_a_buffer_is_not_the_outer_retrys() {
    let budget = reserve(10);
    assert_eq!(
        attempts(stack().layer(retry(2)).layer(funds(&budget)).buffer(1).layer(retry(3))).await,
        6
    );
    assert_eq!(budget.balance(), 6);
}

#[tokio::test(start_paused = true)]
async fn a_call_makes_one_deposit_wherever_the_budget_is() {
    let rich = || RetryBudget::ratio(100.0).reserve(0).build().unwrap();
    let (inside, nested, twice) = (rich(), rich(), rich());
    attempts(stack().layer(retry(4)).layer(funds(&inside))).await;
    attempts(stack().layer(retry(2)).layer(retry(2)).layer(funds(&nested))).await;
    attempts(stack().layer(funds(&twice)).layer(retry(4)).layer(funds(&twice))).await;
    assert_eq!([inside.balance(), nested.balance(), twice.balance()], [97, 98, 97]);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_never_polled_makes_no_deposit() {
    let budget = RetryBudget::ratio(1.0).reserve(0).build().unwrap();
    let mut service = stack().layer(funds(&budget)).service(puppet());
    drop(service.ready().await.unwrap().call(OK));
    assert_eq!(budget.balance(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_withdrawal_is_all_or_nothing() {
    let (rich, poor) = (reserve(10), reserve(1));
    assert_eq!(attempts(stack().layer(funds(&rich)).layer(funds(&poor)).layer(retry(9))).await, 2);
    assert_eq!((rich.balance(), poor.balance()), (9, 0));
}

#[tokio::test(start_paused = true)]
async fn a_retry_dropped_in_its_sleep_is_refunded_but_not_one_in_flight() {
    for (patience, balance) in [(secs(1), 5), (secs(3), 4)] {
        let budget = reserve(5);
        let slow = RetryLayer::new(as_told()).policy(quick().fixed_delay(secs(2)).build().unwrap());
        let service =
            stack().layer(funds(&budget)).layer(slow).service(Scripted::new([FAIL, HANG]));
        timeout(patience, service.oneshot(())).await.unwrap_err();
        assert_eq!(budget.balance(), balance);
    }
}

#[tokio::test(start_paused = true)]
async fn a_circuit_that_opens_during_the_sleep_rejects_and_refunds_the_retry() {
    let (budget, breaker) = (reserve(5), CircuitBreakerLayer::new(as_told()));
    let handle = breaker.handle();
    let (policy, reasons) = with_reasons(quick().fixed_delay(secs(2)));
    let service = stack()
        .layer(funds(&budget))
        .layer(retry(4).policy(policy))
        .layer(breaker)
        .service(puppet());

    let call = tokio::spawn(service.oneshot(FAIL));
    sleep(secs(1)).await;
    handle.force_open();

    // The first attempt may have been processed, so its failure is the outcome.
    assert!(call.await.unwrap().unwrap_err().is::<Failure>());
    assert_eq!((budget.balance(), reasons.all()), (5, vec![StopReason::CircuitOpen]));
}

#[tokio::test(start_paused = true)]
async fn a_success_funds_a_bucket_once_under_nested_retries() {
    let bucket = RetryBudget::token_bucket(3.0).success_refill(1.0).build().unwrap();
    attempts(stack().layer(funds(&bucket)).layer(retry(9))).await;
    stack()
        .layer(funds(&bucket))
        .layer(retry(2))
        .layer(retry(2))
        .service(puppet())
        .oneshot(OK)
        .await
        .unwrap();
    assert_eq!(bucket.balance(), 1);
}

#[tokio::test(start_paused = true)]
async fn the_failure_that_opens_the_circuit_comes_back_at_once() {
    let (policy, reasons) = with_reasons(quick().fixed_delay(secs(1)));
    let service = stack()
        .layer(retry(4).policy(policy))
        .buffer(1)
        .layer(trips_at_once(secs(30)))
        .service(puppet());
    let start = Instant::now();
    assert!(service.oneshot(FAIL).await.unwrap_err().is::<Failure>());
    assert_eq!((start.elapsed(), reasons.all()), (Duration::ZERO, vec![StopReason::CircuitOpen]));
}

#[tokio::test(start_paused = true)]
async fn the_timeout_that_opens_the_circuit_comes_back_at_once() {
    let service =
        stack().layer(retry(4)).timeout(secs(2)).layer(trips_at_once(secs(30))).service(puppet());
    assert!(service.oneshot(HANG).await.unwrap_err().is::<tower::timeout::error::Elapsed>());
}

#[tokio::test(start_paused = true)]
async fn a_retry_that_is_due_after_the_open_time_goes_ahead() {
    let slow = RetryLayer::new(as_told()).policy(quick().fixed_delay(secs(2)).build().unwrap());
    assert_eq!(attempts(stack().layer(slow).layer(trips_at_once(secs(2)))).await, 4);
}

#[tokio::test(start_paused = true)]
async fn a_rejection_is_not_retried_even_from_another_task() {
    let breaker = CircuitBreakerLayer::new(as_told());
    breaker.handle().force_open();
    let guarded = stack().layer(breaker).service(puppet());
    let service = stack().layer(retry(4).detailed_errors()).service_fn(async |play| {
        let error = tokio::spawn(guarded.clone().oneshot(play)).await.unwrap().unwrap_err();
        Err::<(), BoxError>(std::io::Error::other(error).into())
    });
    let error = service.oneshot(OK).await.unwrap_err();
    assert_eq!(
        (error.summary().attempts(), error.summary().reason()),
        (1, StopReason::CircuitOpen)
    );
    assert!(Rejected::find(&error).is_some());
}

#[tokio::test(start_paused = true)]
async fn the_earliest_deadline_flows_down() {
    let within = |attempts, limit| {
        let policy = quick().max_attempts(attempts).fixed_delay(secs(1)).max_elapsed(limit);
        RetryLayer::new(as_told()).policy(policy.build().unwrap())
    };
    assert_eq!(
        attempts(
            stack().layer(within(1, ms(3500))).layer(within(1, secs(9))).layer(within(99, secs(9)))
        )
        .await,
        4
    );
    assert_eq!(attempts(stack().layer(within(1, secs(9))).layer(within(99, ms(2500)))).await, 3);
}

#[tokio::test(start_paused = true)]
async fn a_spawned_task_is_out_of_scope_but_can_be_given_the_budget() {
    let budget = RetryBudget::ratio(1.0).reserve(0).build().unwrap();
    let spawned = || stack().map_future(async |call| tokio::spawn(call).await.unwrap());
    assert_eq!(
        attempts(stack().layer(funds(&reserve(0))).layer(spawned()).layer(retry(4))).await,
        4
    );
    assert_eq!(attempts(spawned().layer(retry(4).budget(budget.clone()))).await, 2);
}

#[tokio::test(start_paused = true)]
async fn a_panic_leaves_nothing_in_the_scope() {
    let panics = stack()
        .layer(funds(&reserve(0)))
        .layer(retry(2))
        .service_fn(async |()| -> Result<(), Failure> { panic!("expected by the test") });
    assert!(tokio::spawn(panics.oneshot(())).await.unwrap_err().is_panic());
    assert_eq!(attempts(stack().layer(retry(4))).await, 4);
}

#[tokio::test(start_paused = true)]
async fn protocols_see_through_a_detailed_error() {
    let breaker = trips_at_once(secs(30));
    let guarded = stack().layer(retry(1).detailed_errors()).layer(&breaker).service(puppet());
    let outer =
        stack().layer(RetryLayer::new(tower_keel::AnyError).detailed_errors()).service(guarded);
    breaker.handle().force_open();
    assert_eq!(outer.oneshot(OK).await.unwrap_err().summary().attempts(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_failure_under_a_circuit_that_was_forced_open_meanwhile_comes_back_at_once() {
    let breaker = trips_at_once(secs(30));
    let call = stack().layer(retry(4)).layer(&breaker).service(puppet()).oneshot(FAIL.after(ms(9)));
    let (result, ()) = tokio::join!(biased; call, async { breaker.handle().force_open() });
    assert!(result.unwrap_err().is::<Failure>());
}

#[tokio::test(start_paused = true)]
async fn failures_drain_an_inherited_bucket() {
    let bucket = RetryBudget::grpc_throttling(6.0, 0.1).build().unwrap();
    assert_eq!(attempts(stack().layer(funds(&bucket)).layer(retry(1)).layer(retry(9))).await, 3);
}
