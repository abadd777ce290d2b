//! The queue of a `ConcurrencyLayer`, and priorities. How it finds a limit is in the storms.

use std::time::Duration;

use futures_util::future::join_all;
use support::*;
use tokio::time::{Instant, sleep, timeout};
use tower::{BoxError, Layer, Service, ServiceExt, service_fn};
use tower_keel::{
    AnyError, ConcurrencyLayer, CooldownLayer, DeadlineLayer, Priority, Rate, RejectReason,
    Rejected,
};

use Priority::{High, Low, Normal};

/// Takes a second, and notes each call that it starts.
fn worker(
    started: &Notes<u32>,
) -> impl Service<u32, Response = u32, Error = BoxError, Future: Send> + Clone + Send + Sync + use<>
{
    let started = started.clone();
    service_fn(move |n: u32| {
        started.add(n);
        async move {
            sleep(secs(1)).await;
            Ok(n)
        }
    })
}

fn one_at_a_time() -> ConcurrencyLayer<AnyError> {
    ConcurrencyLayer::new(AnyError).max(1).unwrap()
}

fn is_shed(outcome: &Result<u32, BoxError>) -> bool {
    let rejected = outcome.as_ref().err().and_then(|error| Rejected::find(&**error));
    rejected.is_some_and(|it| it.reason() == RejectReason::Overloaded)
}

#[tokio::test(start_paused = true)]
async fn waiters_go_by_priority_and_then_in_order() {
    let started = Notes::default();
    let service = one_at_a_time().layer(worker(&started));
    let calls = [Normal, Low, Normal, High, Low, High, Normal].into_iter().zip(0..);
    let outcomes = join_all(calls.map(|(priority, n)| priority.scope(send(&service, n)))).await;
    assert!(outcomes.iter().all(Result::is_ok));
    assert_eq!(started.all(), [0, 3, 5, 2, 6, 1, 4]);
}

#[tokio::test(start_paused = true)]
async fn each_key_has_its_own_max_and_zero_is_refused() {
    let service = one_at_a_time().per_key(|n: &u32| n % 3).layer(worker(&Notes::default()));
    let start = Instant::now();
    join_all((0..6).map(|n| send(&service, n))).await;
    assert_eq!(start.elapsed(), secs(2));
    assert!(ConcurrencyLayer::new(AnyError).max(0).unwrap_err().to_string().contains("max"));
}

#[tokio::test(start_paused = true)]
async fn a_waiter_that_has_left_or_run_out_of_time_is_never_started() {
    let started = Notes::default();
    let service = one_at_a_time().layer(worker(&started));
    // Its turn comes just as its time is up.
    let hurried = DeadlineLayer::new(AnyError, secs(1)).layer(service.clone());
    let (_, left, late, last) = tokio::join!(
        send(&service, 0),
        timeout(ms(500), send(&service, 1)),
        send(&hurried, 2),
        send(&service, 3)
    );
    assert!(left.is_err() && is_shed(&late) && last.is_ok());
    assert_eq!(started.all(), [0, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_wait_ends_at_max_wait() {
    for (max_wait, served) in [(Duration::ZERO, 1), (ms(2500), 3), (Duration::MAX, 5)] {
        let service = one_at_a_time().max_wait(max_wait).layer(worker(&Notes::default()));
        let outcomes = join_all((0..5).map(|n| send(&service, n))).await;
        assert_eq!(outcomes.iter().position(is_shed).unwrap_or(5), served);
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_sheds_the_lowest_priority_and_the_handle_shows_it() {
    let (layer, started) = (one_at_a_time().max_queue(2), Notes::default());
    let service = layer.layer(worker(&started));
    let calls = [Normal, Low, Low, High, Low, Normal, Normal].into_iter().zip(0..);
    let look = async {
        sleep(ms(500)).await;
        let key = &layer.handle().keys()[0];
        (key.limit(), Priority::ALL.map(|it| (key.in_flight(it), key.waiting(it), key.shed(it))))
    };
    let (_, seen) = tokio::join!(join_all(calls.map(|(it, n)| it.scope(send(&service, n)))), look);
    assert_eq!(started.all(), [0, 3, 5]);
    assert_eq!(seen, (Some(1), [(0, 0, 3), (1, 1, 1), (0, 1, 0)]));
}

#[tokio::test(start_paused = true)]
async fn a_waiter_that_nobody_polls_does_not_hold_up_the_rest() {
    let service = one_at_a_time().layer(worker(&Notes::default()));
    let (first, mut forgotten) =
        (tokio::spawn(service.clone().oneshot(0)), Box::pin(send(&service, 1)));
    sleep(ms(1)).await;
    assert!(futures_util::poll!(&mut forgotten).is_pending());
    assert!(timeout(secs(10), send(&service, 2)).await.is_ok());
    assert!(first.await.unwrap().is_ok() && forgotten.await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_bulkhead_loses_no_patient_call_because_other_callers_leave() {
    let service = one_at_a_time().layer(worker(&Notes::default()));
    let call = async |n: u32| {
        sleep(ms(100) * n).await;
        timeout(secs(if n.is_multiple_of(50) { 1000 } else { 3 }), send(&service, n)).await
    };
    let outcomes = join_all((0..600).map(call)).await;
    assert!(outcomes.iter().step_by(50).all(|it| matches!(it, Ok(Ok(_)))));
    // In order, each would be started just as its caller leaves.
    let served = outcomes.iter().filter(|it| matches!(it, Ok(Ok(_)))).count();
    assert!(served > 55, "{served}");
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_at_a_rate_makes_room_for_a_higher_priority() {
    let (rate, started) = (Rate::per_second(1).unwrap(), Notes::default());
    let service = CooldownLayer::new(AnyError).rate(rate).max_queue(2).layer(worker(&started));
    let calls = [Low, Low, Low, High, Low].into_iter().zip(0..);
    join_all(calls.map(|(priority, n)| priority.scope(send(&service, n)))).await;
    assert_eq!(started.all(), [0, 3, 1]);
}

#[tokio::test]
async fn the_innermost_scope_holds_and_none_leaks() {
    let inner = async {
        tokio::task::yield_now().await;
        (Priority::current(), High.scope(async { Priority::current() }).await)
    };
    let beside = async { Priority::current() };
    assert_eq!(tokio::join!(Low.scope(inner), beside), ((Low, High), Normal));
}
